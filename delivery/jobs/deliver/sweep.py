"""A worker's periodic upkeep: lost leases, expired jobs, regrouping, notices and purging."""

import asyncio
from collections.abc import Callable

from django.conf import settings

from delivery.jobs.deliver import results
from delivery.jobs.deliver.claims import CLAIM_ABANDONED, CLAIM_EXPIRED, Claimed, claim
from delivery.jobs.deliver.notifier import send_notices
from delivery.jobs.deliver.recorder import Recorder
from delivery.jobs.manage import regrouping
from delivery.storage import sql
from delivery.storage.connections import Pool, fetch
from delivery.storage.upkeep import repeat

_SWEEP_EVERY_S = 0.8
_PURGE_EVERY_S = 5
_ROWS_A_STEP = 1000


class Sweep:
    """Its statements skip what another worker has locked, so any number may run at once."""

    def __init__(self, pool: Pool, recorder: Recorder) -> None:
        self._pool, self._recorder = pool, recorder

    async def run(self) -> None:
        await asyncio.gather(
            repeat(self.fold_counts, _SWEEP_EVERY_S),
            repeat(self.end_overdue_jobs, _SWEEP_EVERY_S),
            repeat(self.regroup, _SWEEP_EVERY_S),
            repeat(self.notify, _SWEEP_EVERY_S),
            repeat(self.purge, _PURGE_EVERY_S),
        )

    async def fold_counts(self) -> None:
        await fetch(self._pool, sql.fold_counts)

    async def end_overdue_jobs(self) -> None:
        await self._end(CLAIM_ABANDONED, results.abandoned)
        while await self._end(CLAIM_EXPIRED, results.expired) == _ROWS_A_STEP:
            await self._end(CLAIM_ABANDONED, results.abandoned)

    async def regroup(self) -> None:
        if await fetch(self._pool, sql.any_regrouping):
            while await asyncio.to_thread(regrouping.take_step):
                pass

    async def notify(self) -> None:
        await send_notices(self._pool)

    async def purge(self) -> None:
        for status, keep_days in (
            ("delivered", settings.RELAY_KEEP_DELIVERED_DAYS),
            ("cancelled", settings.RELAY_KEEP_DELIVERED_DAYS),
            ("failed", settings.RELAY_KEEP_FAILED_DAYS),
        ):
            await self._in_steps(sql.purge_jobs, status=status, keep_days=float(keep_days))
        for statement in (sql.purge_keys, sql.purge_lanes, sql.purge_counts):
            await self._in_steps(statement)

    async def _end(self, statement: str, result_of: Callable[[Claimed], results.Result]) -> int:
        jobs = await claim(self._pool, statement, limit=_ROWS_A_STEP)
        await self._recorder.record([result_of(job) for job in jobs])
        return len(jobs)

    async def _in_steps(self, statement: str, **parameters: object) -> None:
        rows = _ROWS_A_STEP
        while rows >= _ROWS_A_STEP:
            rows = len(await fetch(self._pool, statement, limit=_ROWS_A_STEP, **parameters))

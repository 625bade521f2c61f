"""Finding out whether a job's failure is its own or its lane's. `blame` has the rules."""

import asyncio
import time
from contextlib import suppress

from msgspec import Struct
from psycopg import OperationalError

from delivery.gate import GateUnavailable, Health, Lane
from delivery.jobs.deliver.blame import DEAD_LANE_S, FailingEndpoints, Streak, neighbours_succeed
from delivery.jobs.deliver.claims import Claimed
from delivery.services import Services
from delivery.storage import sql
from delivery.storage.connections import fetch
from delivery.verdicts import Cause, Verdict
from routes_app.config import RouteConfig
from routes_app.snapshot import snapshot

# Time for a refused credential's other jobs to be refused too, or to be submitted.
_HEARING_S = 1

_failing_endpoints = FailingEndpoints()


class Inquiry(Struct):
    """Into one attempt."""

    services: Services
    job: Claimed
    route: RouteConfig
    lane: Lane
    health: Health  # when its ticket was granted
    # A cause that this job, or its endpoint, met while the rest of the lane succeeded.
    singled_out_for: str | None = None

    @property
    def lane_is_dead(self) -> bool:
        return self.health.unserved_for_s > DEAD_LANE_S

    def streaks(self) -> list[Streak]:
        """Before the attempt: how the job and its endpoint have been failing, on a working lane."""
        job = self.job
        if self.health.breaker_open or (
            job.failing_for_s is None and not _failing_endpoints.failing
        ):
            return []
        of_endpoint = _failing_endpoints.streak((job.lane_id, job.endpoint), time.monotonic())
        return list(filter(None, (job.streak, of_endpoint)))

    async def own_failure(self, streaks: list[Streak]) -> str | None:
        """A cause that would say nothing about the lane if it came again."""
        for streak in streaks:
            if neighbours_succeed(self.health, streak.length_s):
                self.singled_out_for = streak.cause
                return streak.cause
        is_lone_retry = self.job.tries and not await self._has_backlog()
        return streaks[0].cause if is_lone_retry else None

    def note(self, verdict: Verdict) -> None:
        endpoint = self.job.lane_id, self.job.endpoint
        _failing_endpoints.note(endpoint, verdict.cause, time.monotonic())

    async def is_lane_held(self, verdict: Verdict) -> bool:
        """Whether the job should wait with its lane, since any other would have failed too."""
        if self.health.breaker_open:
            return True
        if verdict.cause in (Cause.RATE_LIMITED, Cause.REJECTED):
            return False
        if await self._breaker_is_open():
            return True
        if not verdict.blames_account:
            return False
        await asyncio.sleep(_HEARING_S)
        if await self._breaker_is_open() or await self._credential_has_changed():
            return True
        return verdict.cause != self.singled_out_for and await self._has_backlog()

    async def _breaker_is_open(self) -> bool:
        with suppress(GateUnavailable):
            return (await self.services.gate.health(self.lane)).breaker_open
        return False

    async def _credential_has_changed(self) -> bool:
        used, now = self.route, snapshot.routes.get(self.route.id)
        if used.account:
            with suppress(OperationalError):
                now = (await self.services.accounts.by_id([used.account.id])).get(used.account.id)
        return now is None or (now.headers, now.destination) != (used.headers, used.destination)

    async def _has_backlog(self) -> bool:
        if (job := self.job).pool_lane_id:
            return True  # the rest of the pool's jobs are on other lanes
        where = {"route": job.route_id, "lane": job.lane_id, "order_key": job.order_key}
        try:
            return bool(await fetch(self.services.pool, sql.other_jobs_wait, id=job.id, **where))
        except OperationalError:
            return True  # a job that is held is not lost

"""Committing submissions to PostgreSQL."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, nullcontext
from typing import NamedTuple

import psycopg
from psycopg.types.json import Json

from delivery.jobs.labels import Labels
from delivery.jobs.submit.batches import about_item
from delivery.jobs.submit.submission import Submission
from delivery.jobs.wake import waker
from delivery.storage import sql
from delivery.storage.batcher import Batcher
from delivery.storage.connections import Connection, Pool, fetch
from delivery.storage.idempotency import Earlier, claim_keys, key_reused, settle_keys
from routes_app import problems
from routes_app.problems import Problem

# A batch of so many jobs is written while the rest of it is read, as many at a time.
_LONG_BATCH = 150
# Each holds one of the pool's connections meanwhile, so any others are read first.
_LONG_BATCHES_AT_ONCE = 2
_INDEX_LANES = sql.index_lanes_of.format(index_lanes=sql.index_lanes)


class Accepted(NamedTuple):
    job_id: str
    # Its idempotency key had been used, so this is the earlier job.
    repeated: bool


class JobStore:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._together = Batcher(self._commit, lambda submission: len(submission.sealed_request))
        self._long_batches = asyncio.Semaphore(_LONG_BATCHES_AT_ONCE)

    async def submit(self, submission: Submission) -> Accepted:
        if isinstance(answer := await self._together(submission), Problem):
            raise answer
        return answer

    async def submit_all_or_none(self, parts: AsyncIterator[list[Submission]]) -> list[Accepted]:
        submissions: list[Submission] = []
        while True:
            try:
                answers = await self._commit_batch(parts, submissions)
            except psycopg.errors.DeadlockDetected:
                # A batch locks the lanes of its plain jobs and of its ordered ones in two
                # statements, so two batches can deadlock. PostgreSQL let the other one through.
                continue
            return [answer for answer in answers if isinstance(answer, Accepted)]

    async def batch_of(self, job_id: str) -> str | None:
        rows = await fetch(self._pool, sql.read_labels, id=job_id)
        return Labels.unseal(rows[0][0] if rows else None).batch

    async def _commit(
        self, submissions: Sequence[Submission], all_or_none: bool = False
    ) -> list[Accepted | Problem]:
        """A refused idempotency key is its submission's answer, and costs the others nothing."""
        # Plain jobs take one statement, which is a transaction by itself.
        async with self._connection(in_transaction=not _are_plain(submissions)) as connection:
            answers, new = await write_jobs(connection, submissions, all_or_none)
        waker.wake_all((s.job.route_id, s.job.delay_s) for s in new)
        return answers

    async def _commit_batch(
        self, parts: AsyncIterator[list[Submission]], read: list[Submission]
    ) -> list[Accepted | Problem]:
        """Adds the parts to `read`, which a second try goes on from."""
        async for part in parts:
            read += part
            if len(read) >= _LONG_BATCH and not self._long_batches.locked() and _are_plain(read):
                break
        else:
            return await self._commit(read, all_or_none=True)
        async with self._long_batches, self._connection(in_transaction=True) as connection:
            written = await _insert_while_reading(connection, parts, read)
            answers, new = await write_jobs(connection, read, True, written)
            delays = await _index_lanes(connection, new)
        waker.wake_all(delays)
        return answers

    @asynccontextmanager
    async def _connection(self, *, in_transaction: bool) -> AsyncIterator[Connection]:
        try:
            async with (
                self._pool.connection() as connection,
                connection.transaction() if in_transaction else nullcontext(),
            ):
                yield connection
        except psycopg.errors.ForeignKeyViolation:
            raise problems.route_not_found() from None


def _are_plain(submissions: Sequence[Submission]) -> bool:
    """Whether they need no lock but their lanes'."""
    return not any(s.claim or s.job.order_key is not None for s in submissions)


async def _insert_while_reading(
    connection: Connection, parts: AsyncIterator[list[Submission]], read: list[Submission]
) -> int:
    """Adds the parts to `read`. Returns how many at its start have been inserted."""
    written = 0
    async with connection.pipeline():  # so that no statement is waited for
        # A lane's row stays locked until the commit, and every other submission wants it.
        await connection.execute(sql.index_lanes_later)
        while _are_plain(unwritten := read[written:]):
            if len(unwritten) >= _LONG_BATCH:
                await insert_jobs(connection, unwritten)
                written = len(read)
            if (part := await anext(parts, None)) is None:
                break
            read += part
    async for part in parts:
        read += part
    return written


async def _index_lanes(
    connection: Connection, submissions: Sequence[Submission]
) -> set[tuple[int, float]]:
    """Does what the trigger was told to leave. Returns the jobs' routes, each with its delays."""
    jobs = (s.job for s in submissions)
    lanes = {(job.lane_id, job.priority, job.route_id, job.delay_s) for job in jobs}
    await connection.execute(_INDEX_LANES, {"lanes": Json(lanes)})
    return {(route_id, delay_s) for _, _, route_id, delay_s in lanes}


async def write_jobs(
    connection: Connection,
    submissions: Sequence[Submission],
    all_or_none: bool = False,
    written: int = 0,
) -> tuple[list[Accepted | Problem], list[Submission]]:
    """Each one's answer, and those that are new. The caller commits, and then wakes the routes.

    The first `written` are plain, and have been inserted already.
    """
    ordered = (s.job for s in submissions if s.job.order_key is not None)
    await lock_order(connection, (job.route_id for job in ordered))
    answers, new = await _deduplicate(connection, submissions), []
    for index, answer in enumerate(answers):
        if isinstance(answer, Problem):
            if all_or_none:
                raise about_item(answer, index)
        elif not answer.repeated:
            new.append(submissions[index])
    await insert_jobs(connection, new[written:])
    await promote_heads(connection, (s.job.order_key for s in new))
    return answers, new


async def insert_jobs(connection: Connection, submissions: Sequence[Submission]) -> None:
    if submissions:
        labels = [s.sealed_labels for s in submissions]
        parameters = {
            "jobs": Json([s.job for s in submissions]),
            "requests": [s.sealed_request for s in submissions],
            "labels": labels if any(labels) else None,
        }
        await connection.execute(sql.insert_jobs, parameters)


async def lock_order(connection: Connection, route_ids: Iterable[int]) -> None:
    if routes := set(route_ids):
        await connection.execute(sql.lock_order, {"routes": list(routes)})


async def promote_heads(connection: Connection, order_keys: Iterable[int | None]) -> None:
    if keys := {key for key in order_keys if key is not None}:
        await connection.execute(sql.promote_heads, {"keys": Json(keys)})


async def _deduplicate(
    connection: Connection, submissions: Sequence[Submission]
) -> list[Accepted | Problem]:
    accepted: list[Accepted | Problem] = [Accepted(s.job.id, False) for s in submissions]
    if handed_over := [(s.takes_over, None) for s in submissions if s.takes_over]:
        await settle_keys(connection, handed_over)
    if claims := {index: s.claim for index, s in enumerate(submissions) if s.claim}:
        holders = await claim_keys(connection, list(claims.values()))
        for (index, claim), earlier in zip(claims.items(), holders, strict=True):
            if earlier:
                try:
                    earlier.require_same(claim)
                    accepted[index] = Accepted(_job_of(earlier), True)
                except Problem as problem:
                    accepted[index] = problem
    return accepted


def _job_of(earlier: Earlier) -> str:
    if earlier.job_id is None:
        raise key_reused("a relay call, which was answered")
    return earlier.job_id

"""Committing results, together with all that follows from them: callbacks, and a key's next job."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from operator import attrgetter

from psycopg.types.json import Json

from delivery.jobs.deliver.agenda import Agenda
from delivery.jobs.deliver.callbacks import callback_for
from delivery.jobs.deliver.results import Result
from delivery.jobs.endings import Announcer
from delivery.jobs.submit.store import insert_jobs, lock_order, promote_heads
from delivery.jobs.submit.submission import Submission
from delivery.metering.meter import meter
from delivery.services import Services
from delivery.storage import sql
from delivery.storage.batcher import Batcher
from delivery.storage.connections import Connection
from routes_app.snapshot import snapshot

_REST_A_RESULT_S, _LONGEST_REST_S = 0.0005, 0.08
_ROUTE_AND_STATUS = attrgetter("job.route_id", "row.status")


class Recorder:
    def __init__(self, services: Services, agenda: Agenda) -> None:
        self._services, self._agenda = services, agenda
        self._announcer = Announcer(services.redis)
        self._together = Batcher(self._commit, _size_of, _rest_after)

    async def record(self, results: Sequence[Result]) -> None:
        await self._together.insist(results)

    async def _commit(self, results: list[Result]) -> list[None]:
        ended = [result.job for result in results if result.row.status != "queued"]
        ordered = [job for job in ended if job.order_key is not None]
        callback_routes = {job.callback_route_id for job in ended if job.callback_route_id}
        if not callback_routes <= snapshot.routes.keys():
            await self._services.refresh_snapshot(None)
        async with (
            self._services.pool.connection() as connection,
            connection.transaction() if ordered or callback_routes else nullcontext(),
        ):
            await lock_order(connection, (job.route_id for job in ordered))
            callbacks = await _write(connection, results)
            await promote_heads(connection, (job.order_key for job in ordered))
            await insert_jobs(connection, callbacks)
        self._announcer.announce([job.id for job in ended])
        self._agenda.look_at_all({job.route_id for job in ordered} | callback_routes)
        for result in results if len(ended) < len(results) else ():
            if (row := result.row).status == "queued":
                self._agenda.look_at(result.job.route_id, (row.wait_s or 0) - (row.age_s or 0))
        for (route_id, status), jobs in Counter(map(_ROUTE_AND_STATUS, results)).items():
            if status != "queued":
                meter.count(route_id, "jobs", status, jobs)
        return [None] * len(results)


def _size_of(result: Result) -> int:
    return result.reply.size if result.reply else 0


def _rest_after(results: list[Result]) -> float:
    """A commit costs as much as many results, so a busy worker lets more of them gather.

    Not so for ordered jobs, whose successors wait for it.
    """
    if any(result.job.order_key is not None for result in results):
        return 0
    return min((len(results) - 1) * _REST_A_RESULT_S, _LONGEST_REST_S)


async def _write(connection: Connection, results: list[Result]) -> list[Submission]:
    """Returns the callbacks of the results that counted."""
    now, rows, replies, at = time.monotonic(), [], [], 1
    for result in results:
        rows.append(row := result.row)
        row.age_s = now - result.decided_at
        if result.reply:
            replies.append(sealed := result.reply.seal())
            row.reply_at, row.reply_size = at, len(sealed)
            at += row.reply_size
    parameters = {"results": Json(rows), "replies": b"".join(replies)}
    cursor = await connection.execute(sql.record_results, parameters)
    counted = {(id, lease): rest for id, lease, *rest in await cursor.fetchall()}
    callbacks = (
        callback_for(result, *counted[result.row.id, result.row.lease])
        for result in (results if counted else ())
        if (result.row.id, result.row.lease) in counted
    )
    return list(filter(None, callbacks))

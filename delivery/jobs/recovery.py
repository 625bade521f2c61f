"""Replaying, cancelling and rewriting jobs in bulk: a short transaction for each step."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from django.db import OperationalError, transaction
from psycopg.errors import DeadlockDetected
from psycopg.types.json import Json

from delivery import sql
from delivery.jobs.queries import ROWS_A_STEP, JobFilter, ids_in_steps, run
from delivery.jobs.wake import waker
from delivery.models import Status
from delivery.request import Request, lane_id_of
from routes_app.config import RouteConfig
from routes_app.headers import on_the_wire

T = TypeVar("T")

_BYTES_A_STEP = 32 * 2**20

# A filter, or the very jobs that an operator picked.
Selection = JobFilter | Sequence[UUID]


class Tally(NamedTuple):
    done: int
    skipped: int


def replay(selection: Selection, *, include_unknown: bool = False) -> Tally:
    """Failed jobs start afresh, keeping their history and their idempotency key."""
    return _apply(sql.replay_jobs, selection, include_unknown, [Status.FAILED])


def cancel(selection: Selection, *, include_unknown: bool = False) -> Tally:
    """Cancels queued jobs and discards failed ones."""
    return _apply(sql.cancel_jobs, selection, include_unknown, [Status.QUEUED, Status.FAILED])


def rewrite(route: RouteConfig, lane_id: int | None, headers: Mapping[str, str]) -> Counter[int]:
    """Gives a lane's unsent jobs these headers, and moves each to the lane that it now belongs in.

    Returns how many jobs each lane got.
    """
    unsent = JobFilter(route_ids=[route.id], lane_id=lane_id).within(
        "queued", "delivering", "failed"
    )
    replacements = [(name, on_the_wire(value)) for name, value in headers.items()]
    lanes: Counter[int] = Counter()
    for ids in ids_in_steps(unsent):
        while ids:
            ids, moved = _retrying(partial(_rewrite_step, route, ids, replacements))
            lanes.update(moved)
            waker.wake(route.id)
    return lanes


def _apply(statement: str, selection: Selection, unknown: bool, statuses: list[Any]) -> Tally:
    if isinstance(selection, JobFilter):
        selection = selection.within(*statuses)
        steps, statuses = ids_in_steps(selection), list(selection.statuses)
    else:
        # Whoever names a job has looked at it.
        steps, unknown = _in_steps(sorted(set(selection))), True
    done = seen = 0
    for ids in steps:
        parameters = {"ids": ids, "include_unknown": unknown, "statuses": list(map(str, statuses))}
        changed = _retrying(partial(_change, statement, parameters))
        waker.wake_all((route_id, 0) for route_id in {route_id for route_id, _ in changed})
        done, seen = done + len(changed), seen + len(ids)
    return Tally(done, seen - done)


def _change(statement: str, parameters: dict[str, Any]) -> list[tuple[Any, ...]]:
    if routes := [route_id for (route_id,) in run(sql.ordered_routes, parameters)]:
        run(sql.lock_order, {"routes": routes})
    changed = run(statement, parameters)
    if routes:
        run(sql.promote_heads, {"keys": Json([key for _, key in changed if key is not None])})
    return changed


def _rewrite_step(
    route: RouteConfig, ids: list[UUID], headers: list[tuple[str, str]]
) -> tuple[list[UUID], list[int]]:
    """Returns the ids still to do, and the new lane of each job done."""
    rows = run(sql.lock_requests, {"ids": ids, "bytes": _BYTES_A_STEP})
    requests = {id: Request.unseal(sealed).with_headers(headers) for id, sealed in rows if sealed}
    lanes = [lane_id_of(route, request) for request in requests.values()]
    sealed = [request.seal() if headers else None for request in requests.values()]
    run(sql.rewrite_requests, {"ids": list(requests), "lanes": lanes, "requests": sealed})
    return [id for id in ids if rows and id > rows[-1][0]], lanes


def _retrying(step: Callable[[], T], tries: int = 5) -> T:
    """Workers lock the same jobs in another order, and PostgreSQL may have this side give way."""
    try:
        with transaction.atomic():
            return step()
    except OperationalError as error:
        if tries > 1 and isinstance(error.__cause__, DeadlockDetected):
            return _retrying(step, tries - 1)
        raise


def _in_steps(ids: list[UUID]) -> Iterator[list[UUID]]:
    return (ids[start : start + ROWS_A_STEP] for start in range(0, len(ids), ROWS_A_STEP))

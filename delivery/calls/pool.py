"""A call on a pool goes to whichever account can take it soonest."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from delivery.gate import Gate, GateShut, GateUnavailable, Ticket, account_lane_id
from delivery.sending.attempt import Errand
from delivery.sending.request import lane_of
from delivery.sending.tokens import NoToken
from routes_app.config import RouteConfig

Admit = Callable[[Errand], Awaitable[Ticket]]

_MOST_TRIED = 16
# An account that is free answers within this, so the next is asked only if it is not.
_HEAD_START_S = 0.003
# Calls pass a breaker, so each process lets one try a failing account this often.
_PROBE_EVERY_S = 10
_probed_at: dict[int, float] = {}


def errands_for(errand: Errand, members: list[RouteConfig]) -> list[Errand]:
    """The same request as some of the pool's accounts would send it, in a random order."""
    return [
        replace(
            errand,
            route=member,
            lane=lane_of(member, account_lane_id(errand.lane.id, id), errand.strand),
        )
        for member in random.sample(members, min(len(members), _MOST_TRIED))
        if member.account and (id := member.account.id)
    ]


async def soonest(gate: Gate, errands: list[Errand], admit: Admit) -> tuple[Errand, Ticket]:
    """Raises GateShut, with the shortest of their waits, if none can take it in time."""
    waiting = await _working(gate, errands)
    racing: dict[asyncio.Future[Ticket], Errand] = {}
    failures: list[BaseException] = []
    try:
        while waiting or racing:
            if waiting:
                errand = waiting.pop(0)
                racing[asyncio.ensure_future(admit(errand))] = errand
            timeout_s = _HEAD_START_S if waiting else None
            done, _ = await asyncio.wait(racing, timeout=timeout_s, return_when="FIRST_COMPLETED")
            for turn in done:
                errand = racing.pop(turn)
                if (failure := turn.exception()) is None:
                    return errand, turn.result()
                failures.append(failure)
    finally:
        for turn in racing:
            if not turn.cancel() and turn.exception() is None:
                gate.give_back(turn.result())
    raise min(failures, key=_wait_s)


def _wait_s(failure: BaseException) -> float:
    if isinstance(failure, NoToken):
        return math.inf  # an account that is merely busy has more to tell the caller
    return failure.retry_after_s if isinstance(failure, GateShut) else 0


async def _working(gate: Gate, errands: list[Errand]) -> list[Errand]:
    """Those whose breaker is closed or due a probe; or all, if that leaves none."""
    try:
        healths = await asyncio.gather(*(gate.health(errand.lane) for errand in errands))
    except GateUnavailable:
        return list(errands)
    working, now = [], time.monotonic()
    for errand, health in zip(errands, healths, strict=True):
        if not health.breaker_open:
            _probed_at.pop(errand.lane.id, None)
            working.append(errand)
        elif now - _probed_at.setdefault(errand.lane.id, now) > _PROBE_EVERY_S:
            _probed_at[errand.lane.id] = now
            working.insert(0, errand)
    return working or list(errands)

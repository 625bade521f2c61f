"""What operators see of lanes and do to them, on a synchronous client."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from typing import cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from redis import Redis

from delivery.gate import wire
from delivery.gate.chains import chain_of
from delivery.gate.link import MOST_LANES_A_TRIP
from delivery.gate.records import Record, key_of, record_from, text_of
from delivery.gate.script import SCRIPT
from delivery.gate.state import RECORD_LIFE_MS, StoredLane, TrackedBudget
from delivery.gate.summaries import learned_about
from delivery.gate.terms import Lane
from delivery.learning.scopes import ScopeMap

log = logging.getLogger(__name__)

_MOST_PARTS_SHOWN = 8


class BudgetState(Struct, frozen=True):
    name: str
    unit: str
    limit: float | None = None
    remaining: float | None = None
    reset_s: float | None = None
    window_s: float | None = None  # in which it gives its whole limit, once that is known
    refills: bool = False  # bit by bit, and not all at its reset


class LaneState(Struct, frozen=True):
    budgets: list[BudgetState]
    paused_for_s: float  # 0 if it is not paused
    breaker_open: bool
    failures: int  # lane faults in a row
    in_flight: int
    waiting_because: str  # what would hold a job back now, in plain words; empty if nothing
    learned_rate: float | None = None  # requests a second, learned from refusals
    next_probe_s: float | None = None  # while the breaker is open, or a hold outlasts its ceiling
    sharing: list[str] = []  # what is known of whose quota it draws on, in plain words
    named_wait_s: float = 0  # all that is left of it, where `paused_for_s` ends at the ceiling
    round_trip_s: float | None = None  # how long the upstream usually takes to answer

    @property
    def held_for_s(self) -> float:
        """How long the upstream holds the lane, by a named wait or by a spent budget."""
        spent = (b for b in self.budgets if f"'{b.name}'" in self.waiting_because and not b.refills)
        return max([self.named_wait_s, *(budget.reset_s or 0 for budget in spent)])


class _Description(Struct):
    lane: StoredLane | None = None  # None if the script could make nothing of it
    in_flight: int = 0
    reason: str = ""
    probe_at: float | None = None  # of a long hold
    fault: str | None = None


class _Descriptions(Struct):
    now: float
    lanes: list[msgspec.Raw]


def describe_lanes(
    redis: Redis, lanes: Sequence[Lane], *, now_s: float | None = None
) -> list[LaneState]:
    """The state of each lane, in the order given."""
    maps = _maps_of(redis, lanes)
    links = [_learning_links(lane, maps[lane.host]) for lane in lanes]
    notes = {link.id: wire.Note.about(link) for some in links for link in some}
    for lane, some in zip(lanes, links, strict=True):
        notes[lane.id] = wire.Note.about(lane)
        notes[lane.id].asks = [wire.Ask(1, 0, paced_from=1 if some else 0)]
    states: list[LaneState] = []
    for packed in _run(redis, "describe", list(notes.values()), now_s):
        answer = msgspec.msgpack.decode(packed, type=_Descriptions)
        states += (_state_of(raw, answer.now) for raw in answer.lanes)
    by_id = dict(zip(notes, states, strict=True))
    return [
        _together(by_id[lane.id], [by_id[link.id] for link in some], lane, maps[lane.host])
        for lane, some in zip(lanes, links, strict=True)
    ]


def forget_scopes(redis: Redis, lanes: Sequence[Lane], *, now_s: float | None = None) -> bool:
    """Drops their routes' divisions and their pools. Returns whether there were any."""
    now_ms, knew_any = (now_s or time.time()) * 1000, False
    for host, scopes in _maps_of(redis, lanes).items():
        if of_host := [lane for lane in lanes if lane.host == host != 0]:
            rest = scopes.forgetting(of_host[0].route_id, [lane.id for lane in of_host], now_ms)
            redis.set(key_of(host), text_of(Record(rest)), px=RECORD_LIFE_MS)
            knew_any |= (rest.pools, rest.divisions) != (scopes.pools, scopes.divisions)
    return knew_any


def _maps_of(redis: Redis, lanes: Sequence[Lane]) -> dict[int, ScopeMap]:
    hosts = list({lane.host for lane in lanes})
    texts = cast(list[bytes | None], redis.mget(map(key_of, hosts))) if hosts else []
    records = (record_from((text or b"").decode()) for text in texts)
    return {host: record.scopes for host, record in zip(hosts, records, strict=True)}


def _learning_links(lane: Lane, scopes: ScopeMap) -> list[Lane]:
    """Those that learn in the lane's place."""
    division = scopes.divisions.get(lane.route_id)
    endpoints = [0, *list(division.parts)[-_MOST_PARTS_SHOWN:]] if division else [0]
    chains = (chain_of(replace(lane, endpoint=endpoint), scopes) for endpoint in endpoints)
    return list({link.id: link for c in chains for link in (c.shared, c.own) if link}.values())


def _together(own: LaneState, links: list[LaneState], lane: Lane, scopes: ScopeMap) -> LaneState:
    if not links:
        return own
    probes = (state.next_probe_s for state in (own, *links) if state.next_probe_s is not None)
    return replace(
        own,
        budgets=[budget for link in links for budget in link.budgets],
        paused_for_s=max(link.paused_for_s for link in links),
        waiting_because=next((s.waiting_because for s in (own, *links) if s.waiting_because), ""),
        learned_rate=next((link.learned_rate for link in links if link.learned_rate), None),
        next_probe_s=max(probes, default=None),
        named_wait_s=max(link.named_wait_s for link in links),
        sharing=learned_about(lane, scopes),
    )


def active_lane_ids(
    redis: Redis, route_id: int, limit: int, *, now_s: float | None = None
) -> list[int]:
    """The route's lanes that the gate remembers: those held longest, then the latest used."""
    now_s = now_s or time.time()
    ids = redis.zrevrangebyscore(f"gate:lanes:{route_id}", "+inf", now_s * 1000, 0, limit)
    return [int(lane_id) for lane_id in cast(list[bytes], ids)]


def open_breakers(redis: Redis, route_ids: Sequence[int]) -> dict[int, int]:
    """For each route that has any, its lanes that have failed under one in the last hour."""
    pipeline = redis.pipeline(transaction=False)
    for route_id in route_ids:
        pipeline.zcount(f"gate:lanes:{route_id}:broken", time.time() * 1000, "+inf")
    return {id: lanes for id, lanes in zip(route_ids, pipeline.execute(), strict=True) if lanes}


def forget_lanes(
    redis: Redis, route_id: int, lane_ids: Sequence[int], *, now_s: float | None = None
) -> None:
    """Drops what was learned, the pause and the breaker. Configured limits keep their count."""
    _change(redis, "forget", route_id, lane_ids, now_s)
    if lane_ids:
        redis.zrem(f"gate:lanes:{route_id}:broken", *lane_ids)


def probe_now(
    redis: Redis, route_id: int, *, lane_ids: Sequence[int] = (), now_s: float | None = None
) -> None:
    """Lets the open breakers of these lanes, or of all the route's, probe at once."""
    lane_ids = lane_ids or active_lane_ids(redis, route_id, -1, now_s=now_s)
    _change(redis, "probe", route_id, lane_ids, now_s)


def _change(
    redis: Redis, command: wire.Command, route_id: int, ids: Sequence[int], now_s: float | None
) -> None:
    # These commands read none of the route's settings.
    notes = [wire.Note.about(Lane(route_id, id, (), None, 0)) for id in ids]
    list(_run(redis, command, notes, now_s))


def _run(
    redis: Redis, command: wire.Command, notes: list[wire.Note], now_s: float | None
) -> Iterator[bytes]:
    script = redis.register_script(SCRIPT)
    for start in range(0, len(notes), MOST_LANES_A_TRIP):
        some = notes[start : start + MOST_LANES_A_TRIP]
        yield cast(bytes, script(args=wire.script_arguments(command, some, now_s)))


def _state_of(packed: msgspec.Raw, now: float) -> LaneState:
    try:
        described = msgspec.msgpack.decode(packed, type=_Description)
    except msgspec.ValidationError as error:
        described = _Description(fault=str(error))
    if described.fault:
        log.error("The gate met a fault in describing a lane: %s", described.fault)
    lane = described.lane or StoredLane()
    usage = lane.learner and lane.learner.usage
    budgets = [_budget_state(budget, lane.sent, now) for budget in dict(lane.budgets).values()]
    probe_at = described.probe_at
    if lane.breaker:  # which must agree too
        probe_at = max(probe_at or 0, lane.breaker.probe_at)
    return LaneState(
        sorted(budgets, key=lambda budget: budget.name),
        max(lane.pause.ends_at - now, 0) / 1000 if lane.pause else 0,
        lane.breaker is not None,
        lane.failures,
        described.in_flight,
        described.reason if described.lane else wire.FAULT,
        usage.rate * 1000 if usage else None,
        None if probe_at is None else max(probe_at - now, 0) / 1000,
        named_wait_s=max(lane.pause.named_end - now, 0) / 1000 if lane.pause else 0,
        round_trip_s=lane.round_trip and lane.round_trip / 1000,
    )


def _budget_state(budget: TrackedBudget, sent: int, now: float) -> BudgetState:
    remaining = reset_s = None
    if budget.is_bucket:
        reset_s = max(budget.full_at - now, 0) / 1000
        remaining = float(max(math.floor(budget.limit - reset_s * 1000 * budget.refill), 0))
    elif budget.level is not None and budget.reset_at and now < budget.reset_at:
        remaining, reset_s = budget.level, (budget.reset_at - now) / 1000
    window = _window_of(budget, sent)
    window_s = window and window / 1000
    return BudgetState(
        budget.name, budget.unit, budget.limit, remaining, reset_s, window_s, budget.is_bucket
    )


def _window_of(budget: TrackedBudget, sent: int) -> float | None:
    if budget.is_bucket:
        return budget.limit / budget.refill if budget.refill else None
    # `span` is the longest reset seen, which is too short while only a window's end has been.
    is_known = sent > budget.limit or (budget.reading and budget.reading.window)
    return budget.span if is_known else None

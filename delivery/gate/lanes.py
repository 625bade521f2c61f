"""What operators see of lanes and do to them, on a synchronous client."""

import time
from collections.abc import Sequence
from typing import cast

import msgspec
from msgspec import Struct
from redis import Redis

from delivery.gate import wire
from delivery.gate.link import MOST_LANES_A_TRIP
from delivery.gate.terms import Lane


class BudgetState(Struct, frozen=True):
    name: str
    unit: str
    limit: float | None = None
    remaining: float | None = None
    reset_s: float | None = None


class LaneState(Struct, frozen=True):
    budgets: list[BudgetState]
    paused_for_s: float  # 0 if it is not paused
    breaker_open: bool
    failures: int  # lane faults in a row
    in_flight: int
    waiting_because: str  # what would hold a job back now, in plain words; empty if nothing
    learned_rate: float | None = None  # requests a second, learned from refusals
    next_probe_s: float | None = None  # while the breaker is open


def describe_lanes(
    redis: Redis, lanes: Sequence[Lane], *, now_s: float | None = None
) -> list[LaneState]:
    """The state of each lane, in the order given."""
    states = []
    for start in range(0, len(lanes), MOST_LANES_A_TRIP):
        packed = _run(redis, "describe", lanes[start : start + MOST_LANES_A_TRIP], now_s)
        states += msgspec.msgpack.decode(packed, type=list[LaneState])
    return states


def active_lane_ids(
    redis: Redis, route_id: int, limit: int, *, now_s: float | None = None
) -> list[int]:
    """The route's lanes that were used within the last hour, latest first."""
    now_s = now_s or time.time()
    # A member's score is the time at which it drops off the list.
    ids = redis.zrevrangebyscore(f"gate:lanes:{route_id}", "+inf", now_s * 1000, 0, limit)
    return [int(lane_id) for lane_id in cast(list[bytes], ids)]


def forget_lane(redis: Redis, lane: Lane, *, now_s: float | None = None) -> None:
    """Drops what was learned, the pause and the breaker. Configured limits keep their count."""
    _run(redis, "forget", [lane], now_s)


def probe_now(redis: Redis, route_id: int, *, now_s: float | None = None) -> None:
    """Lets the open breakers of a route's latest lanes probe at once."""
    if ids := active_lane_ids(redis, route_id, MOST_LANES_A_TRIP, now_s=now_s):
        # A probe reads none of the route's settings.
        _run(redis, "probe", [Lane(route_id, id, (), None, 0) for id in ids], now_s)


def _run(redis: Redis, command: wire.Command, lanes: Sequence[Lane], now_s: float | None) -> bytes:
    arguments = wire.script_arguments(command, [wire.Note.about(lane) for lane in lanes], now_s)
    return cast(bytes, redis.register_script(wire.SCRIPT)(args=arguments))

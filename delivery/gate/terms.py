"""The words in which the gate and its users talk."""

import math
from typing import Literal

from msgspec import Struct

from delivery.learning.scopes import Sighting
from delivery.learning.scopes.probes import Ration
from routes_app.limits import RateLimit

# Why a lane may wait for a moment, though its quota has room.
RAMPING_UP, TAKING_TURNS = "traffic ramping up", "other lanes' turns"


class Lane(Struct, frozen=True):
    """A route and one partition of its traffic, with the route's settings as they are now."""

    route_id: int
    id: int
    rate_limits: tuple[RateLimit, ...]
    max_concurrency: int | None  # None: no cap for calls, 100 for jobs
    pause_ceiling_s: float  # after this much of a named wait, one request tries
    host: int = 0  # a digest of its host and port; 0 if who shares its quota is not to be learned
    # These three are of the requests that are being asked for.
    endpoint: int = 0  # a digest; 0 if it is not known, or endpoints are not to be told apart
    credential: int = 0  # a digest, once refused or where a wait may cover all lanes that have it
    own_limits: tuple[RateLimit, ...] = ()  # that count these, and not all of the lane's
    serves: int = 0  # for a quota that is only kept as a lane is: the lane that it is asked for


# A request is answered when its reply's head has come. The body may still hold a slot.
Stage = Literal["booked", "sent", "answered", "ended"]


class Probe(Struct, frozen=True):
    """A request that is to go through a hold, since it is unlike the one that caused it."""

    cause: Sighting | None
    endpoint: int  # that it was asked for
    due_ms: float
    ration: Ration | None = None  # none for an audit, which tests whether it belongs to its pool
    is_alone: bool = False  # it draws on nothing that was learned of its host


class Ticket(Struct, eq=False, gc=False):
    """Permission to send one request."""

    lane: Lane
    waited_for: str = ""  # in plain words; empty if nothing held it
    is_call: bool = False
    size: int = 0
    send_at: float = 0.0  # on this process's clock
    stale_at: float = math.inf  # any later, and sending could break a configured limit
    granted_ms: float = 0.0  # on the gate's clock
    booked_ms: float = 0.0  # the send time, on the gate's clock
    serial: int = 0  # its place among the lane's sends; 0 if Redis never knew of it
    bytes_through: int = 0  # the lane's bytes sent, up to and with this one
    crowd: int = 0  # the lane's requests in flight, with this one
    late_ms: float = 0.0  # how long after `booked_ms` it left, at most
    lead_ms: float = 0.0  # how long before its send time it checks that it may still go
    batch: int = 1  # how many were granted with it
    rested_after: int = 0  # the serial of the last that left before its lane paused
    was_served: bool = False  # its lane, ever before
    is_repeat: bool = False  # it is a probe, or its lane has had no success since a refusal
    stage: Stage = "booked"
    links: tuple["Ticket", ...] = ()  # for the other quotas in its chain
    probe: Probe | None = None
    is_newcomers: bool = False  # it counts against the allowance of its host's new lanes
    has_backlog: bool = False  # its lane is new, and had other jobs due

    def gate_ms(self, local_s: float) -> float:
        return self.booked_ms + (local_s - self.send_at) * 1000

    def put_off(self, booked_ms: float) -> None:
        later_s = (booked_ms - self.booked_ms) / 1000
        self.booked_ms = booked_ms
        self.send_at += later_s
        self.stale_at += later_s


class Health(Struct, frozen=True):
    failures: int  # lane faults in a row
    breaker_open: bool
    served_ago_s: float | None  # since the latest request that the upstream served was sent
    unserved_for_s: float  # how long the lane has been tried with no success; 0 if it works


class Grant(Struct):
    tickets: list[Ticket]
    # 0 if all was given, or a full turn. None if only this process's own tickets hold it back.
    ask_again_s: float | None
    reason: str
    health: Health
    # The endpoint whose reply holds the lane. Jobs for any other are worth asking for by name.
    held_for: int = 0
    # The ticket may well be refused, so it is for the job that has been tried least.
    is_probe: bool = False


class GateShut(Exception):
    """The call cannot leave within its ceiling or its deadline."""

    def __init__(self, retry_after_s: float, reason: str) -> None:
        super().__init__(reason)
        self.retry_after_s = retry_after_s
        self.reason = reason


class GateUnavailable(Exception):
    """Redis does not answer."""

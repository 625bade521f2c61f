"""All that the gate keeps in Redis. Times and durations are milliseconds on the gate's clock.

    gate:lane:ID      a `StoredLane`, as MessagePack
    gate:route:ID     a `SharedQuota`, for the limits that a route's lanes share
    gate:shared:NAME  the same, for a limit that routes share or that counts only some requests
    gate:lanes:ID     a route's lanes, each scored by when its state expires
    gate:lanes:ID:broken  those of them whose breaker is open
    gate:host:ID      a version, and then the host's `Record` as JSON
    gate:seen:ID      a stream of the host's latest sightings, as JSON
    gate:clock        the last time that the gate's clock showed, and its lead over Redis's

Processes of two versions share these during an upgrade, and each saves the fields that it doesn't
know as it found them. So a field may be added, but never renamed or given another meaning.
The exception is the learner's state, which each version keeps under its own name and can do
without: raise VERSION to change it.
"""

from msgspec import Struct, field

from delivery.learning.terms import Block, Finding, Journal, Rule, SendLog, Usage

VERSION = 2
LEARNER = f"learner_v{VERSION}"
MOST_BUDGETS = 8
RECORD_LIFE_MS = 2 * 86_400_000  # since it last changed
RECORD_VERSION_LENGTH = 8

Time = float | None
Empty = tuple[()]  # how Lua packs a table with nothing in it


class Pause(Struct):
    ends_at: float
    named_end: float  # later than `ends_at` if the wait is past the route's ceiling


class Breaker(Struct):
    opened_at: float
    probe_at: float


class Outage(Struct):
    ended_at: float
    lasted: float


class LimitBucket(Struct):
    """One configured limit."""

    full_at: float  # GCRA's theoretical arrival time
    interval: float
    last_at: Time = None  # the latest send that it booked
    held_at: Time = None
    job_at: Time = None  # the latest that it booked for a job
    padding: float = 0  # added to the interval for a process that is far from Redis
    padded_until: Time = None


class Holder(Struct):
    """One process's part in a lane."""

    slots: int
    flying: int
    lapses_at: float
    jobs: int = 0  # of its slots
    waits_since: Time = None
    waits_until: Time = None
    has_calls: bool = False


class Booking(Struct):
    serial: int
    time: float
    lead: float = 0
    moves: int = 0  # how often it has given way to a call


class Debt(Struct):
    """What jobs are owed: tenth.lua."""

    calls: float  # that went ahead of them, and are not yet made up for
    asked_at: float
    lapses_at: float


class SlowStart(Struct):
    allowance: float  # of requests in flight
    used: int
    at: float  # when the allowance was last aged
    serial: int  # of the last send before it began
    calls_until: Time = None


class Reading(Struct, omit_defaults=True, gc=False):
    """What one reply said of one budget. The script adds the second group from the report."""

    remaining: float | None
    reset: float | None = None
    reset_at: Time = None  # on the upstream's clock
    window: float | None = None
    refill: float | None = None  # these two, if it has told the process's gauge anything of them
    price: float | None = None

    sent_at: float = 0
    serial: int = 0
    bytes_through: int = 0
    crowd: int = 0
    was_refused: bool = False


class TrackedBudget(Struct):
    name: str
    unit: str
    limit: float
    heard_at: float
    is_bucket: bool = False
    is_near: bool = False  # `limit_near` has been raised
    reading: Reading | None = None  # the latest request's
    price: float | None = None  # of a byte: costs.lua

    # A window: windows.lua and resets.lua.
    span: float | None = None
    level: float | None = None
    seen_at: Time = None
    earliest: Time = None
    reset_at: Time = None
    log: SendLog | None = None
    slides: bool = False
    shared_until: Time = None  # another client has been seen to spend it
    our_share: float | None = None  # of what has been spent
    surprised_at: Time = None
    clock_differs: bool = False
    guess: float | None = None  # at the reset, where none is shown
    least_ahead: float | None = None
    fresh_at: Time = None  # when the latest window began
    true_span: float | None = None
    was_tried: bool = False
    carries_since: int | None = None  # this serial, it is taken for a sliding counter: counters.lua
    opens_late: bool = False
    is_hidden: bool = False  # replies show a nearer budget in its place
    spent_at_serial: float | None = None  # if it has started afresh since it was last shown

    # A bucket: buckets.lua.
    full_at: float = 0
    refill: float = 0
    cushion: float = 0
    last_at: Time = None
    job_at: Time = None
    held_at: Time = None
    is_measured: bool = False  # its refill is no longer a guess


class Alarm(Struct):
    score: float
    run: int  # refusals since the score was last 0
    least_crowd: float
    strays: float  # moving counts, and the share of strays that they give
    served: float
    noise: float
    is_doubtful: bool = False  # the last refusal was a bare 503


class Learner(Struct):
    journal: Journal
    began: float  # the present stretch of traffic
    before: float  # the journal's total then
    resumed_at: float  # after the last block
    refused_at: Time = None
    refusal_took: float | None = None
    backlog_at: Time = None  # when many jobs were last due
    pressed_at: Time = None  # when more were asked for than given
    deep_at: Time = None  # when more were due than one ask holds
    deep_count: int = 0
    limited_for: float | None = None  # bare 503s that last this long are still refusals
    alarm: Alarm | None = None
    block: Block | None = None
    rule: Rule | None = None
    usage: Usage | None = None
    memory: str | None = None

    # A review that is wanted: reviews.lua.
    question: int | None = None
    findings: list[Finding] = []
    handed: Time = None
    held_until: Time = None


class SharedQuota(Struct):
    buckets: dict[str, LimitBucket] | Empty = ()
    called_at: Time = None
    keep_until: Time = None


class StoredLane(SharedQuota):
    sent: int = 0  # requests and bytes, ever
    bytes: int = 0
    last_sent_at: Time = None
    rested_after: int = 0  # how many had been sent when it last paused
    crowded_at: Time = None  # when more than one request last wanted to be in flight
    halted_at: Time = None  # when a pause, a block or the breaker last stopped it
    listed_at: Time = None
    listed_until: Time = None

    round_trip: float | None = None  # moving averages: timing.lua
    unevenness: float | None = None
    answered_at: Time = None

    failures: int = 0  # in a row
    failing_since: Time = None
    flakiness: float | None = None
    served_at: Time = None
    unserved_since: Time = None
    breaker: Breaker | None = None
    outage: Outage | None = None  # the last that opened it
    pause: Pause | None = None
    retold_at: Time = None  # when it last heard of a request that it had not counted
    call_ceiling: float | None = None
    probe_serial: int | None = None  # of the last request that went through a long hold
    cause: str | None = None  # the latest `Sighting` that may be why it is held, as JSON

    holders: dict[str, Holder] | Empty = ()
    debt: Debt | None = None
    bookings: list[Booking] = []
    put_off: list[tuple[int, float]] = []
    slow_start: SlowStart | None = field(default=None, name="ramp")
    budgets: dict[str, TrackedBudget] | Empty = ()
    learner: Learner | None = field(default=None, name=LEARNER)

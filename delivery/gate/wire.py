"""What goes to the Lua script and what comes back, as MessagePack. Times are milliseconds."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from delivery.gate.quotas import Announced, Quota, quotas_of
from delivery.gate.terms import Lane
from delivery.learning import Revision

FAULT = "a fault in the gate, which Forget clears"

Command = Literal["exchange", "describe", "forget", "probe"]
# served: the upstream did the work or faulted the request. barred: a 401 or a spent quota.
# neutral: it says nothing of the lane, beyond any wait or budget that it carries.
# unavailable: a bare 503, which the script takes for a refusal or for a failure.
Outcome = Literal["served", "refused", "failed", "unavailable", "barred", "neutral"]


class Ask(Struct, omit_defaults=True, gc=False):
    count: int
    size: int
    for_calls: bool = False
    has_more: bool = False  # still more jobs are due
    gives_way: bool = False  # to jobs of a higher priority
    is_single: bool = False  # only one of the lane's requests may be in flight
    was_served: bool = False  # its pool's lanes were, before the pool began to count
    again: bool = False  # for a job that missed its send time
    ceiling: float | None = None  # the longest wait of the upstream's that these calls sit out
    host: str = ""
    version: str = ""  # of the host's record, which the chain follows from
    chain: list[str] = []  # if there is more to it than the lane
    paced_from: int = 0  # so many links come before those that the upstream's replies hold back


class Proposal(Struct):
    """A host's new record."""

    replaces: str  # a version
    text: str


class HostNote(Struct, omit_defaults=True, gc=False):
    """All that one process has to say about one host."""

    host: str
    cursor: str  # it has read the host's feed up to this post
    post: str | None = None
    proposal: Proposal | None = None


class Posts(Struct, gc=False):
    """Those of other processes."""

    cursor: str
    texts: list[str]


class Report(Struct, omit_defaults=True, gc=False):
    """How one request fared, or a run of plain successes under the ticket of the latest."""

    outcome: Outcome
    sent_at: float
    late: float  # how long after its booked time that was
    serial: int
    bytes_through: int
    crowd: int
    count: int
    wait: float | None = None
    budgets: list[Announced] | None = None
    cause: str | None = None  # its sighting, if it may be why the lane is held


class Referral(Struct, gc=False):
    """A lane's case, for this process's learner."""

    receipt: list[float]  # says which question it is; goes back with the answer
    case: msgspec.Raw


class Ruling(Struct, gc=False):
    receipt: list[float]
    revision: Revision


class Unused(Struct, gc=False):
    """Tickets given back unsent."""

    count: int
    bytes: int
    earliest: float


class Note(Struct, omit_defaults=True, gc=False):
    """All that one process has to say about one lane."""

    lane: str  # Lua's numbers cannot hold 63 bits
    route: str  # empty for a quota that is only kept as a lane is
    ceiling: float
    quotas: tuple[Quota, ...] = ()
    max_concurrency: int | None = None
    lead: int = 0
    # Totals, not changes: a lost message or an emptied Redis is mended by the next note.
    slots: int = 0
    jobs: int = 0
    flying: int = 0
    reports: list[Report] = []
    ruling: Ruling | None = None
    unused: Unused | None = None
    asks: list[Ask] = []

    @classmethod
    def about(cls, lane: Lane, distance_ms: int = 0) -> "Note":
        return cls(
            str(lane.id),
            "" if lane.serves else str(lane.route_id),
            lane.pause_ceiling_s * 1000,
            quotas_of(lane.route_id, lane.rate_limits, distance_ms) if lane.rate_limits else (),
            lane.max_concurrency,
            cls.lead_for(distance_ms),
        )

    @staticmethod
    def lead_for(distance_ms: int) -> int:
        """How long an answer may take: the trip that is under way, and then its own."""
        return 2 * distance_ms


class Mark(Struct, array_like=True, gc=False):
    """Where one link stood before the sends of an offer."""

    serial: int
    bytes: int
    crowd: int
    rested_after: int


class Offer(Struct, gc=False):
    """The script's answer to one ask."""

    count: int
    marks: list[Mark] = []  # for each link of the chain
    delays: list[float] = []  # one for each ticket, or none if all may go now
    grace: float | None = None  # how late a ticket may be sent
    reason: str = ""
    ask_again: float | None = None
    known_wait: float = 0  # nothing more can leave before this has passed
    imposed: bool = False  # that wait is the upstream's own
    spacing: float = 0  # and then one can leave this often at best
    is_probe: bool = False  # it tests a hold, and may well be refused
    is_stale: bool = False  # the ask must be made again, by the host's new map
    halted_at: float = 0  # when a pause, a block or the breaker last stopped the chain
    held_by: int = 0  # the link that gave the reason, counted from 1
    cause: str = ""  # if the upstream lets none go: see `Report`
    last_sent_at: float = 0  # and then, the latest send that the link has booked


class Event(Struct):
    name: str
    details: dict[str, object]


class Answer(Struct, gc=False):
    """The script's answer to one note."""

    failures: int = 0
    breaker_open: bool = False
    served_at: float | None = None
    unserved_since: float | None = None
    offers: list[Offer] = []
    put_off: list[tuple[int, float]] = []  # jobs that gave way to calls: serial and new send time
    events: list[Event] = []
    referral: Referral | None = None
    fault: str | None = None  # the script failed on this lane, and went on without what it learned


class Answers(Struct):
    now: float
    lanes: list[Answer]
    posts: list[Posts]  # for each note of a host
    records: dict[str, str] = {}  # by host, those that this process has shown itself not to know


encode = msgspec.msgpack.Encoder().encode
decode_answers = msgspec.msgpack.Decoder(Answers).decode


def script_arguments(
    command: Command,
    notes: list[Note],
    now_s: float | None,
    process: str = "",
    seed: int = 0,
    reckoned_ms: float = 0,
    hosts: Sequence[HostNote] = (),
) -> tuple[str | bytes | int | float, ...]:
    """With no time given, the script reads Redis's clock."""
    packed = encode(notes) + encode(hosts)
    return command, packed, process, seed, reckoned_ms, "" if now_s is None else now_s * 1000

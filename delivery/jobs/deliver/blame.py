"""Whose fault a failed attempt was, and what it costs the job. Pure."""

from collections import OrderedDict
from collections.abc import Hashable
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from delivery.gate import Health
from delivery.sending.retry import Decision, decide
from delivery.verdicts import Cause, Verdict
from routes_app.limits import RetryPolicy

DEAD_LANE_S = 7 * 86400
# Short, since another process may have seen the endpoint work in the meantime.
_STREAK_LAPSES_S = 60
_MOST_ENDPOINTS = 10_000


class Blame(Enum):
    # It may have caused the failure, which spends one of its attempts.
    JOB = auto()
    # A refusal or an outage. The job backs off, which uses up its retry window.
    UPSTREAM = auto()
    # Any job would have met the same. It keeps its place while the gate holds the lane.
    LANE = auto()


class Spent(Struct, frozen=True):
    """What a job has used since it was submitted or replayed."""

    requests: int = 0
    faults: int = 0
    probes: int = 0
    backoff_s: float = 0

    def counted(self, policy: RetryPolicy) -> int:
        """The requests that count towards `max_attempts`. One that an operator set counts all."""
        return self.requests - self.probes if policy.max_faults else self.requests


class Streak(NamedTuple):
    """Attempts in a row that ended with one cause."""

    cause: str
    length_s: float

    @property
    def tells_of_the_job(self) -> bool:
        """A refused credential of long ago has been replaced since, and may have expired again."""
        if self.cause in (Cause.UNAUTHORIZED, Cause.QUOTA_SPENT):
            return self.length_s < _STREAK_LAPSES_S
        return self.cause != Cause.RATE_LIMITED


class FailingEndpoints:
    """The endpoints that one worker has seen fail, so that each new job needn't show it again."""

    def __init__(self) -> None:
        # The cause, and the times of the first and the latest failure. The stalest comes first.
        self.failing: OrderedDict[Hashable, tuple[str, float, float]] = OrderedDict()

    def streak(self, endpoint: Hashable, now: float) -> Streak | None:
        if (known := self.failing.get(endpoint)) and now - known[2] < _STREAK_LAPSES_S:
            return Streak(known[0], now - known[1])
        return None

    def note(self, endpoint: Hashable, cause: Cause, now: float) -> None:
        if cause in (Cause.ACCEPTED, Cause.REJECTED):
            self.failing.pop(endpoint, None)
        elif cause is not Cause.RATE_LIMITED:
            before = self.streak(endpoint, now)
            length_s = before.length_s if before and before.cause == cause else 0
            self.failing[endpoint] = cause, now - length_s, now
            self.failing.move_to_end(endpoint)
            if len(self.failing) > _MOST_ENDPOINTS:
                self.failing.popitem(last=False)


def neighbours_succeed(health: Health, failing_for_s: float) -> bool:
    """Whether the lane has served a request that was sent after the failures began."""
    return health.served_ago_s is not None and health.served_ago_s < failing_for_s


def blame_for(verdict: Verdict, status: int | None, *, lane_is_held: bool) -> Blame:
    if lane_is_held and (verdict.retry or verdict.blames_account):
        return Blame.LANE
    return Blame.UPSTREAM if verdict.did_no_work or status == 503 else Blame.JOB


def charge(
    spent: Spent, blame: Blame, verdict: Verdict, policy: RetryPolicy, window_s: float
) -> tuple[Spent, Decision]:
    """What the job has spent with this failure, and its next step."""
    spent = replace(
        spent,
        requests=spent.requests + 1,
        faults=spent.faults + (blame is Blame.JOB),
        probes=spent.probes + (blame is Blame.LANE),
    )
    if blame is Blame.LANE and spent.counted(policy) < policy.max_attempts:
        return spent, _wait_for_lane(verdict, policy)
    decision = decide(
        policy,
        replace(verdict, retry=True) if blame is Blame.LANE else verdict,
        spent.counted(policy),
        faults=spent.faults,
        time_left_s=window_s - spent.backoff_s,
        waits_out_ceiling=True,
    )
    backoff_s = decision.wait_s or 0 if decision.retry else 0
    return replace(spent, backoff_s=spent.backoff_s + backoff_s), decision


def _wait_for_lane(verdict: Verdict, policy: RetryPolicy) -> Decision:
    reason = "The fault is not this job's, so it waits for its lane at no cost."
    # The gate keeps a named wait too, but Redis may lose it. A spent quota's is the gate's alone:
    # a new credential or a top-up ends it early.
    if verdict.wait_s and verdict.cause is not Cause.QUOTA_SPENT:
        return Decision(True, reason, min(verdict.wait_s, policy.ceiling_s))
    return Decision(True, reason)

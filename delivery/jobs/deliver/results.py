"""What becomes of a leased job."""

import time

from msgspec import Struct, field

from delivery import events
from delivery.jobs.deliver.blame import Spent
from delivery.jobs.deliver.claims import Claimed
from delivery.sending.attempt import Attempt
from delivery.sending.reply import StoredReply
from delivery.sending.request import lane_of
from delivery.sending.retry import Decision
from delivery.verdicts import Cause
from routes_app.config import RouteConfig
from routes_app.snapshot import snapshot

LANE_DEAD = "lane_dead"
# After this many deaths of its worker a job is quarantined, and after this many it fails.
_QUARANTINE_FROM, _POISON_FROM = 3, 5
_CONCLUSIVE = frozenset({Cause.ACCEPTED, Cause.REJECTED, Cause.SERVER_ERROR})


class Row(Struct, omit_defaults=True, gc=False):
    """For `record_results`. None leaves a column as it is. With no duration, it adds no attempt."""

    id: str
    lease: int
    status: str
    lost_leases: int
    outcome_unknown: bool
    pool_lane_id: int | None = None  # written as it is, None too
    lane_id: int | None = None
    tries: int | None = None
    faults: int | None = None
    probes: int | None = None
    backoff_s: float | None = None
    failing_for_s: float | None = None
    cause: str | None = None
    error: str | None = None
    http_status: int | None = None
    duration_s: float | None = None
    wait_s: float | None = None
    wait_reason: str | None = None
    # How long ago this was decided, at the time of writing.
    age_s: float | None = None
    # Where its reply is, among those that are written together. The first byte is 1.
    reply_at: int | None = None
    reply_size: int | None = None


class Result(Struct, gc=False):
    job: Claimed
    row: Row
    reply: StoredReply | None = None
    decided_at: float = field(default_factory=time.monotonic)


def delivered(job: Claimed, attempt: Attempt, reply: StoredReply) -> Result:
    row = _after(attempt, job, "delivered")
    row.tries, row.error = job.tries + 1, ""
    return Result(job, row, reply)


def failed_attempt(job: Claimed, attempt: Attempt, spent: Spent, decision: Decision) -> Result:
    row = _after(attempt, job, "queued" if decision.retry else "failed")
    row.tries, row.faults, row.probes = spent.requests, spent.faults, spent.probes
    row.backoff_s, row.error = spent.backoff_s, attempt.verdict.reason
    streak = job.streak
    row.failing_for_s = streak.length_s if streak and streak.cause == row.cause else 0
    row.wait_s, row.wait_reason = decision.wait_s if decision.retry else None, decision.reason
    return Result(job, row)


def put_back(job: Claimed, wait_s: float | None = None) -> Result:
    """Unsent, and unless it has to wait, in its old place in the queue."""
    row = _row(job, "queued")
    row.wait_s = wait_s
    return Result(job, row)


def back_to_pool(result: Result) -> Result:
    """Lets any of a pool's accounts take a job that is queued again."""
    row = result.row
    if row.pool_lane_id and row.status == "queued":
        row.lane_id, row.pool_lane_id = row.pool_lane_id, None
    return result


def unless_sendable(job: Claimed, route: RouteConfig) -> Result | None:
    """The result of a job that its route's settings or its expiry keep from leaving now."""
    if job.has_expired:
        return expired(job)
    if job.tries and job.spent.counted(route.job_policy) >= route.job_policy.max_attempts:
        return unsent(job, "no_attempts_left", "max_attempts was lowered while it waited.")
    if job.backoff_s > route.retry_window_s:
        return unsent(job, "retry_window", "retry_window_ms was lowered while it waited.")
    return None


def unsent(job: Claimed, cause: str, error: str) -> Result:
    return _ended(put_back(job), cause, error)


def expired(job: Claimed) -> Result:
    return unsent(job, "expired", "It expired while it waited.")


def outcome_unknown(result: Result) -> Result:
    """Ends a job that may have been acted on, on a route that doesn't resend those."""
    result.row.outcome_unknown = True
    result.row.wait_reason = "The route's resend_unknown is false."
    what = result.row.error or "An earlier attempt was left with no clear answer."
    return _ended(result, "outcome_unknown", f"{what} It may have been acted on.")


def lane_dead(result: Result) -> Result:
    result.row.wait_reason = "Another attempt would not help."
    return _ended(result, LANE_DEAD, "Its lane has been tried for seven days with no success.")


def account_deleted(result: Result) -> Result:
    return _ended(result, "account_not_found", "Its account was deleted as it was submitted.")


def abandoned(job: Claimed) -> Result:
    """Its lease ran out. That costs no attempt, and it may or may not have been sent."""
    result = put_back(job)
    row = result.row
    # A quarantined job was counted as it started: this time it may only have been claimed.
    row.lost_leases += not may_be_poison(job)
    row.cause, row.error = "worker_lost", "Its worker stopped before it recorded a result."
    row.duration_s, row.outcome_unknown = 0.0, True
    if job.lost_leases < _POISON_FROM:
        row.wait_reason = "It goes back to its place in the queue."
        return result
    row.wait_reason = f"Its worker was lost {_POISON_FROM} times in a row."
    return _ended(result, row.cause, row.error)


def may_be_poison(job: Claimed) -> bool:
    return job.lost_leases >= _QUARANTINE_FROM


def _row(job: Claimed, status: str) -> Row:
    return Row(job.id, job.lease, status, job.lost_leases, job.outcome_unknown, job.pool_lane_id)


def _after(attempt: Attempt, job: Claimed, status: str) -> Row:
    verdict, row = attempt.verdict, _row(job, status)
    row.lost_leases = 0
    row.cause, row.http_status, row.duration_s = verdict.cause, attempt.status, attempt.duration_s
    # A request that was turned away unread says nothing of an earlier one that went unanswered.
    if verdict.cause in _CONCLUSIVE or verdict.unanswered:
        row.outcome_unknown = verdict.unanswered
    return row


def _ended(result: Result, cause: str, error: str) -> Result:
    job, row = result.job, result.row
    row.status, row.cause, row.error, row.wait_s = "failed", cause, error, None
    if route := snapshot.routes.get(job.route_id):
        details = {"kind": "job", "job_id": job.id, "cause": cause, "reason": error}
        events.emit("gave_up", lane_of(route, job.lane_id), {**details})
    return result

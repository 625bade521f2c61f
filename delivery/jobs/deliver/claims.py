"""Taking jobs under a lease. Whoever holds the lease alone may say what becomes of the job."""

import time
from typing import NamedTuple

from msgspec import Struct, field
from psycopg.types.json import Json

from delivery.jobs.deliver.blame import Spent, Streak
from delivery.sending.retry import may_have_acted
from delivery.sending.strands import Strand
from delivery.storage import sql
from delivery.storage.connections import Pool, fetch
from delivery.storage.leases import LEASE_S, new_token

CLAIM_DUE = sql.lease.format(picked=sql.pick_due.format(retries="", others=""))
CLAIM_IN_STRAND = sql.lease.format(
    picked=sql.pick_due.format(retries=sql.retries_in_strand, others=sql.others_in_strand)
)
CLAIM_PROBE = sql.lease.format(picked=sql.pick_probe)
CLAIM_ABANDONED = sql.lease.format(picked=sql.pick_abandoned)
CLAIM_EXPIRED = sql.lease.format(picked=sql.pick_expired)


class Portion(NamedTuple):
    """How much to claim of one lane, or of one of its strands."""

    lane_id: int
    jobs: int
    most_bytes: int | None = None  # the job that passes this is the last
    strand: Strand | None = None


class Claimed(Struct, eq=False, gc=False):
    """A row of the `lease` statement."""

    id: str
    lease: int
    route_id: int
    lane_id: int
    pool_lane_id: int | None
    endpoint: int
    limit_key: int
    api_key_id: int
    order_key: int | None
    callback_route_id: int | None
    size: int
    attempts_count: int
    tries: int
    faults: int
    probes: int
    backoff_s: float
    lost_leases: int
    outcome_unknown: bool
    last_cause: str
    last_status: int | None
    failing_for_s: float | None
    expires_in_s: float | None
    # Since it fell due, or since its last attempt.
    waiting_for_s: float | None
    sealed_request: bytes
    claimed_at: float = field(default_factory=time.monotonic)

    @property
    def strand(self) -> Strand:
        return Strand(self.endpoint, self.limit_key)

    @property
    def spent(self) -> Spent:
        return Spent(self.tries, self.faults, self.probes, self.backoff_s)

    @property
    def streak(self) -> Streak | None:
        if self.failing_for_s is None:
            return None
        streak = Streak(self.last_cause, self.failing_for_s + time.monotonic() - self.claimed_at)
        return streak if streak.tells_of_the_job else None

    @property
    def waited_s(self) -> float:
        return max(self.waiting_for_s or 0, 0) + time.monotonic() - self.claimed_at

    @property
    def has_expired(self) -> bool:
        left_s = self.expires_in_s
        return left_s is not None and time.monotonic() > self.claimed_at + left_s

    @property
    def may_have_been_acted_on(self) -> bool:
        """Whether its last attempt was left in doubt. A replay is leave to send it all the same."""
        if self.lost_leases:
            return True
        return self.tries > 0 and may_have_acted(self.last_cause, self.last_status)


async def claim_in_lanes(
    pool: Pool,
    statement: str,
    priority: int,
    portions: list[Portion],
    *,
    to_lane: int | None = None,
    with_request: bool = True,
) -> list[Claimed]:
    grants = Json(
        [
            {"lane_id": lane_id, "priority": priority, "jobs": jobs, "bytes": most_bytes}
            | (strand._asdict() if strand else {})
            for lane_id, jobs, most_bytes, strand in portions
        ]
    )
    return await claim(pool, statement, grants=grants, to_lane=to_lane, with_request=with_request)


async def claim(pool: Pool, statement: str, **parameters: object) -> list[Claimed]:
    lease = {"lease": new_token(), "lease_s": LEASE_S}
    parameters = {**lease, "to_lane": None, "with_request": False, **parameters}
    return [Claimed(*row) for row in await fetch(pool, statement, **parameters)]

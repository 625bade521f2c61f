"""Tests whether a lane that waits for its pool belongs there.

A pool that is paced well is hardly ever refused, so a separate tenant in it would never be found
out. Such a lane therefore sends on its own while the pool is full. A refusal at once proves that
it belongs, and a few successes that it doesn't. The pool's successes pay for the refusals, but
for one in each wait.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from delivery.learning.scopes.scope_map import MOST_MEMBERS, Audit, Pool, ScopeMap
from delivery.learning.scopes.sightings import ROUNDING, Sighting

_LEAST_WAIT = 250  # nearer its end, the quota may have opened already
_EARNED, _MOST_CREDIT = 0.005, 3.0  # refusals: for each success, and saved up
_PASSES = 4  # fewer may fit into what the pool's pace leaves unused
_WARY_PASSES = 32  # a shared bucket refills during an audit, and lets many through
_BACKLOG = 16  # a lane with so many jobs pays for its own refusal
_REFILLS_IN = 8000  # a suspect may have emptied a slow bucket of its own, so it is audited twice
_UNANSWERED_FOR, _NEXT_IN = 1000, 50


class Candidate(NamedTuple):
    lane: int
    waiting: int  # requests
    was_served: bool  # ever, by any process
    wait: float  # for which the pool surely has no room
    refused_at: float = 0  # when the pool last was
    went_last: bool = False  # so it may have filled a quota of its own


class Audits(Struct):
    """Those of one host. One request is out at a time."""

    credit: float = _MOST_CREDIT
    out_until: float = 0
    free_at: float = 0
    opens_at: float = 0  # the pool that is being audited

    def earn(self) -> None:
        self.credit = min(self.credit + _EARNED, _MOST_CREDIT)

    def due(
        self, scopes: ScopeMap, seen: Iterable[Sighting], candidate: Candidate, now: float
    ) -> float:
        """When one of the lane's requests is to go through its pool's hold, if ever."""
        if not self._is_wanted(scopes, seen, candidate, now):
            return math.inf
        return now + _NEXT_IN if now < self.out_until else now

    def _is_wanted(
        self, scopes: ScopeMap, seen: Iterable[Sighting], candidate: Candidate, now: float
    ) -> bool:
        pool = scopes.pool_of(lane := candidate.lane)
        if not pool or lane in pool.proven or (pool.trial and lane in pool.lanes):
            return False
        # An even pace leaves no long wait, and a suspect would be held to it for good.
        if candidate.wait < _LEAST_WAIT and not _is_unshown(pool, lane):
            return False
        if begun := scopes.audits.get(lane):
            return now >= begun.goes_on_at
        if candidate.went_last or (
            _is_trusted(pool, lane) and candidate.refused_at < pool.unsettled_until
        ):
            return False
        price = _price(pool, seen, candidate)
        return self.credit >= price or (price <= 1 and now >= self.free_at)

    def sent(self, now: float, wait: float) -> None:
        self.out_until, self.opens_at = now + _UNANSWERED_FOR, now + max(wait, ROUNDING)
        if self.credit < 1:
            self.free_at = now + wait

    def heard(self, scopes: ScopeMap, reply: Sighting) -> ScopeMap:
        lane, is_refused, now = reply.lane, reply.is_refused, reply.heard_at
        self.credit, self.out_until = max(self.credit - is_refused, 0), 0
        before, scopes = scopes.audits.get(lane, Audit()), scopes.with_audit(lane, None)
        passes = before.passes + (not is_refused)
        if not (pool := scopes.pool_of(lane)):
            return scopes
        had_rested = before.goes_on_at or (reply.follows_rest and not passes)
        if is_refused and had_rested and not reply.may_be_own_doing:
            if _is_unshown(pool, lane) and not before.was_refused:
                again_at = max(self.opens_at, now + _REFILLS_IN)
                return scopes.with_audit(lane, Audit(0, again_at, was_refused=True))
            proven = frozenset([*list(pool.proven)[1 - MOST_MEMBERS :], lane])
            return scopes.with_pool(replace(pool, proven=proven))
        if passes >= _passes_needed(scopes, pool, lane, now):
            return scopes.without_lanes(pool, [lane], now, afresh=False)
        goes_on_at = self.opens_at if is_refused or passes == _PASSES else 0
        return scopes.with_audit(lane, Audit(passes, goes_on_at, before.was_refused))


def is_owed_an_audit(scopes: ScopeMap, lane: int, now: float) -> bool:
    pool = scopes.pool_of(lane)
    if not pool or pool.trial or lane in pool.proven or not _is_unshown(pool, lane):
        return False
    return now >= scopes.audits.get(lane, Audit()).goes_on_at


def _passes_needed(scopes: ScopeMap, pool: Pool, lane: int, now: float) -> int:
    if now < scopes.wary_until:
        return _WARY_PASSES
    # The pool may only have opened early, so a member in good standing gets a second hold.
    return _PASSES * (1 + _is_trusted(pool, lane))


def _is_trusted(pool: Pool, lane: int) -> bool:
    return lane in pool.lanes and lane not in pool.suspects


def _is_unshown(pool: Pool, lane: int) -> bool:
    """Whether it is a suspect that no reading will ever clear or convict."""
    return lane in pool.suspects and not pool.counter


def _price(pool: Pool, seen: Iterable[Sighting], candidate: Candidate) -> float:
    """The credit that an audit needs. Some is kept for lanes that have shown nothing at all."""
    if candidate.lane in pool.suspects:
        return 0
    if candidate.lane in pool.lanes:
        return math.inf if pool.counter else _MOST_CREDIT
    if pool.counter:
        readings = [sighting for sighting in seen if sighting.lane == candidate.lane]
        if any(r.is_foreign for r in readings) or (candidate.was_served and not readings):
            return math.inf
    if candidate.waiting >= _BACKLOG:
        return 0
    # It may be one of an issuer's endless tokens, which send once.
    return 1 if candidate.was_served or candidate.waiting > 1 else math.inf

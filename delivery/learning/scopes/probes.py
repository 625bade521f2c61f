"""When a request that is unlike those behind a hold may go through it, to see how wide it is.

Providers punish requests that come during a wait, so each "no" makes the next probe rarer.
"""

import math
from collections.abc import Sequence
from typing import TypeVar

from msgspec import Struct

from delivery.learning.scopes.scope_map import Pool, ScopeMap, Trial
from delivery.learning.scopes.sightings import Sighting, end_together

_FIRST_GAP, _LONGEST_GAP = 250, 120_000  # between the probes of one route or pool
_FIRST_REST, _LONGEST_REST = 8000, 3_600_000  # between those of one endpoint or lane
_UNANSWERED_FOR, _VERDICT_SOON = 1000, 50
_BARE_HOLD = 60_000  # how long a refusal that names no wait may be why a quota is held
_WORTH_CHECKING = 10_000  # a shorter hold is not, for a lane whose readings showed it to belong
_NEARBY = 20
_WITNESSES = 3
_MOST_REMEMBERED = 128

# What a probe is rationed by: its route or pool, and its endpoint or lane.
Ration = tuple[str, str]
_Value = TypeVar("_Value")


class Probes(Struct):
    """Those of one host."""

    noes: dict[str, tuple[int, float]] = {}  # how many, and the latest
    last_at: dict[str, float] = {}
    latest: list[tuple[str, float]] = []  # whose, and when

    def due(
        self,
        scopes: ScopeMap,
        seen: Sequence[Sighting],
        cause: Sighting,
        asker: Sighting,
        has_backlog: bool,
    ) -> tuple[float, Ration]:
        """When `asker` may test the hold that `cause` began. Endlessly late if it never may."""
        pool, now = scopes.pool_of(asker.lane), asker.sent_at
        if pool and asker.lane != cause.lane:
            ration = f"{'backlogs' if has_backlog else 'pool'} {pool.id}", f"lane {asker.lane}"
            return self._due_in_pool(pool, seen, cause, asker, ration), ration
        ration = f"route {asker.route}", f"endpoint {asker.route} {asker.endpoint}"
        if asker.endpoint in (0, cause.endpoint) or scopes.is_full(asker.route):
            return math.inf, ration
        if any(other.member == asker.member and _bears_out(other, cause) for other in seen):
            if self._rested(ration[1], _FIRST_REST, _LONGEST_REST) < now:
                self._count_no(ration[1], now)  # as good as a probe, and free
            return math.inf, ration
        return self._rationed(ration, cause, now), ration

    def _due_in_pool(
        self, pool: Pool, seen: Sequence[Sighting], cause: Sighting, asker: Sighting, ration: Ration
    ) -> float:
        now, last_at = asker.sent_at, self.last_at.get(ration[0], -math.inf)
        if trial := pool.trial:
            if trial.is_called and self._may_testify(trial, cause, asker, ration):
                return now
            return max(now + _VERDICT_SOON, 0 if trial.is_called else trial.ends)
        served = {other.lane for other in seen if not other.is_refused}
        is_credible = cause.lane in served or not (cause.is_refused and pool.counter)
        are_known = is_credible and all(
            lane in pool.lanes or lane in served for lane in (asker.lane, cause.lane)
        )
        is_brief = are_known and cause.open_by < now + _WORTH_CHECKING
        if is_brief and (pool.counter or asker.lane in pool.proven):
            return math.inf
        agreeing = {other.lane for other in seen if _bears_out(other, cause)}
        if asker.lane in agreeing:
            return math.inf
        if not is_brief and agreeing <= {cause.lane} and last_at < cause.heard_at:
            return now  # one lane's word alone must not hold another
        return self._rationed(ration, cause, now)

    def _may_testify(self, trial: Trial, cause: Sighting, asker: Sighting, ration: Ration) -> bool:
        """One success settles little: the wait may be brief, or only some of the lanes share."""
        now, lane = asker.sent_at, asker.lane
        asked = [other for other, at in self.latest if now < at + _UNANSWERED_FOR]
        are_more_wanted = (trial.is_failing or cause.shut_until < now) and len(asked) < _WITNESSES
        return (lane == trial.witness or are_more_wanted) and ration[1] not in asked

    def _rationed(self, ration: Ration, cause: Sighting, now: float) -> float:
        last_at = self.last_at.get(ration[0], -math.inf)
        # A success that proved nothing is worth repeating once the hold has been confirmed.
        soonest = last_at + _UNANSWERED_FOR if last_at > cause.heard_at else now
        gap_ends = self._rested(ration[0], _FIRST_GAP, _LONGEST_GAP)
        return max(soonest, gap_ends, self._rested(ration[1], _FIRST_REST, _LONGEST_REST))

    def sent(self, ration: Ration, now: float) -> None:
        _remember(self.last_at, ration[0], now)
        self.latest = [*self.latest[-_WITNESSES:], (ration[1], now)]

    def settled(self, ration: Ration) -> None:
        """It showed the hold to be too wide, which others may be too."""
        self.last_at.pop(ration[0], None)
        self.noes.pop(ration[0], None)

    def refused(self, ration: Ration, now: float) -> None:
        for key in ration:
            self._count_no(key, now)

    def _count_no(self, key: str, now: float) -> None:
        _remember(self.noes, key, (self.noes.get(key, (0, 0))[0] + 1, now))

    def _rested(self, key: str, first: float, longest: float) -> float:
        noes, at = self.noes.get(key, (0, -math.inf))
        return at + min(first * 4.0 ** min(noes - 1, 10), longest)


def _remember(recent: dict[str, _Value], key: str, value: _Value) -> None:
    recent.pop(key, None)
    recent[key] = value
    if len(recent) > _MOST_REMEMBERED:
        del recent[next(iter(recent))]


def is_current(cause: Sighting, now: float) -> bool:
    if cause.counter and not cause.is_refused:
        return now < cause.counter.resets_by
    return now < (cause.open_by or cause.heard_at + _BARE_HOLD)


def _bears_out(other: Sighting, cause: Sighting) -> bool:
    """Whether it met the same hold."""
    ours, theirs = other.counter, cause.counter
    if ours and theirs and theirs.is_low and (cause.is_explained or not cause.is_refused):
        is_short = theirs.resets_by < cause.heard_at + _WORTH_CHECKING
        near = theirs.limit / 2 if is_short else min(theirs.limit / 4, _NEARBY)
        is_near = abs(ours.remaining - theirs.remaining) <= near
        is_fresh = not ours.refill or abs(other.heard_at - cause.heard_at) < _UNANSWERED_FOR
        return ours.is_like(theirs) and is_near and is_fresh
    return other.is_refused and end_together(other, cause)

"""Signs that a lane of a pool has a quota of its own. They prove nothing, so it is audited."""

from collections.abc import Sequence
from statistics import fmean

from msgspec.structs import replace

from delivery.learning.scopes.scope_map import Pool, ScopeMap
from delivery.learning.scopes.sightings import ON_ITS_WAY, Sighting, runs_before

_UNLUCKY_FOR_EACH = 3  # lanes that were only refused, for each other one that was lucky
_LEAST_UNLUCKY = 2
_A_BURST = 5  # requests
_FAR_AHEAD = 3  # times the successes of a new pool's other lanes
_BRISK = 16  # a bucket that has just served the unlucky so many has room again at once


def was_lucky(seen: Sequence[Sighting], lane: int) -> bool:
    """Whether its latest success came just after others were refused, and few others had one.

    That is mere luck where a bucket refills or a window has just ended, but then it befalls many.
    """
    own = next((s for s in reversed(seen) if s.lane == lane and not s.is_refused), None)
    near = [s for s in seen if own and abs(s.sent_at - own.sent_at) < ON_ITS_WAY]
    if not (holds := [s for s in near if s.may_be_anothers and s.lane != lane]):
        return False
    shut_at = min(hold.heard_at for hold in holds)
    lucky = {s.lane for s in near if not s.is_refused and s.sent_at >= shut_at}
    unlucky = {hold.lane for hold in holds} - lucky
    needed = max(_UNLUCKY_FOR_EACH * (len(lucky) - 1), _LEAST_UNLUCKY)
    is_brisk = sum(s.lane in unlucky and not s.is_refused for s in near) >= _BRISK
    return lane in lucky and len(unlucky) >= needed and not is_brisk


def with_suspect(scopes: ScopeMap, seen: Sequence[Sighting], latest: Sighting) -> ScopeMap:
    pool = scopes.pool_of(lane := latest.lane)
    if not pool or lane in pool.proven or lane in pool.suspects:
        return scopes
    if pool.counter:
        is_suspect = lane in pool.lanes and _explains_its_readings(seen, lane)
    else:
        is_suspect = was_lucky(seen, lane) or _began_far_ahead(pool, seen, latest)
    suspects = pool.suspects | {lane}
    return scopes.with_pool(replace(pool, suspects=suspects)) if is_suspect else scopes


def _began_far_ahead(pool: Pool, seen: Sequence[Sighting], latest: Sighting) -> bool:
    """Whether its lane got far more than the others, before the refusals that made their pool."""
    if not pool.trial or latest.heard_at > pool.trial.begins:
        return False
    runs = runs_before(s for s in seen if s.is_refused and s.lane in pool.lanes)
    own = runs.pop(latest.lane, 0)
    return own >= _FAR_AHEAD * max(fmean(runs.values() or [own]), 1)


def _explains_its_readings(seen: Sequence[Sighting], lane: int) -> bool:
    """Whether, with hindsight, the lane had sent all that it saw spent before it joined.

    A request that was overtaken by another process's burst seems to show other spenders.
    """
    alone = [s for s in seen if s.lane == lane and s.serial == s.sent]
    spent = [s.counter.limit - s.counter.remaining for s in alone if s.counter]
    return len(spent) >= _A_BURST and max(spent) <= max(s.issued for s in alone)

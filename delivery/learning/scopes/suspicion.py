"""A sign that a lane has a quota of its own: it was served just after others were refused.

That is mere luck where a bucket refills or a window has just ended, but then it befalls many lanes.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from delivery.learning.scopes.scope_map import ScopeMap
from delivery.learning.scopes.sightings import ON_ITS_WAY, Sighting

_UNLUCKY_FOR_EACH = 3  # lanes that were only refused, for each other one that was lucky
_LEAST_UNLUCKY = 2
_BRISK = 16  # a bucket that has just served the unlucky so many has room again at once


def was_lucky(seen: Sequence[Sighting], lane: int) -> bool:
    """Whether its latest success was such, and few other lanes had one at that time."""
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


def with_suspect(scopes: ScopeMap, seen: Sequence[Sighting], lane: int) -> ScopeMap:
    """Where no readings can tell, a lucky lane is audited."""
    pool = scopes.pool_of(lane)
    if not pool or pool.counter or lane in pool.proven or lane in pool.suspects:
        return scopes
    suspects = pool.suspects | {lane}
    return scopes.with_pool(replace(pool, suspects=suspects)) if was_lucky(seen, lane) else scopes

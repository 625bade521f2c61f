"""Sorts the lanes of several organisations, whose budgets were taken for one.

Organisations that start together count down together. Once two of a pool's readings disagree, the
lane that fits it worse moves to another pool. The two are then rivals, and are not joined again for
a while, so each disagreement leaves them purer.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from delivery.learning.scopes.scope_map import Pool, ScopeMap
from delivery.learning.scopes.sightings import Sighting, are_two_counters, is_counted_exactly

_APART_FOR, _APART_WAITS = 30_000, 2
_IF_BORNE_OUT = 20  # times as long, since one disagreement may be the upstream's slip


class _Move(NamedTuple):
    gain: int  # in lanes that it disagrees with
    lane: int
    to: Pool | None


def sorted_out(
    scopes: ScopeMap, pool: Pool, seen: Sequence[Sighting], held: Sighting, free: Sighting
) -> ScopeMap | None:
    """None if the two are better parted outright."""
    now = seen[-1].heard_at
    is_worth_sorting = pool.counter and (pool.is_rival(now) or len(pool.lanes) > 2)
    if not (is_worth_sorting and held.counter and are_two_counters(held, free)):
        return None
    rivals = [other for other in scopes.pools if other is not pool and other.is_rival(now)]
    moves = (_best_move(pool, rivals, seen, sighting) for sighting in (free, held))
    _, lane, home = max(moves, key=lambda move: move.gain)
    # A separate tenant would be no better off in another pool.
    shares = pool.is_rival(now) or any(s.lane == lane and s.is_foreign for s in seen)
    if not (shares and is_counted_exactly(seen)):
        return None
    lasts = max(_APART_FOR, _APART_WAITS * (held.counter.resets_by - now))
    until = now + lasts * (_IF_BORNE_OUT if pool.apart_until else 1)
    home = home or Pool(scopes.new_id(now), frozenset(), pool.counter, pool.turn)
    rest = replace(pool, lanes=pool.lanes - {lane}, apart_until=until)
    home = replace(home, lanes=home.lanes | {lane}, apart_until=until)
    return scopes.with_pool(rest).with_pool(home)


def _best_move(pool: Pool, rivals: list[Pool], seen: Sequence[Sighting], own: Sighting) -> _Move:
    """A third organisation's lane disagrees with all that it can be compared with, in any pool."""
    alike = [s for s in seen if s.counter and own.counter and s.counter.is_like(own.counter)]
    foes = {s.lane for s in alike if s.lane != own.lane and are_two_counters(own, s)}
    friends = {s.lane for s in alike} - foes
    homes = [rival for rival in rivals if rival.lanes & friends or not rival.lanes & foes]
    home = min(homes, key=lambda rival: len(rival.lanes & foes), default=None)
    return _Move(len(pool.lanes & foes) - (len(home.lanes & foes) if home else 0), own.lane, home)


def without_rivals(
    scopes: ScopeMap, seen: Sequence[Sighting], group: list[Sighting], latest: Sighting
) -> list[Sighting]:
    """Of the rivals that a group would join, one is kept: that of `latest`, if it is among them."""
    pools = (scopes.pool_of(sighting.lane) for sighting in (latest, *group))
    rivals = [pool for pool in pools if pool and pool.is_rival(latest.heard_at)]
    barred = [pool for pool in rivals if pool is not rivals[0]]
    if not (barred and is_counted_exactly(seen)):
        return group
    return [sighting for sighting in group if scopes.pool_of(sighting.lane) not in barred]

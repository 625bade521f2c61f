"""Sorts the lanes of several organisations, whose budgets were taken for one.

Organisations that start together count down together. Two lanes whose readings can't be of one
counter are foes, and the lanes are put into as few pools as keep foes apart. That is graph
colouring, done by Brélaz's rule, which is exact for two organisations.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations

from msgspec.structs import replace

from delivery.learning.scopes.scope_map import Pool, ScopeMap
from delivery.learning.scopes.sightings import Sighting, are_two_counters, is_counted_exactly

_READINGS_TO_REJOIN = 16


def sorted_out(
    scopes: ScopeMap, pool: Pool, seen: Sequence[Sighting], held: Sighting, free: Sighting
) -> ScopeMap | None:
    """None if the two are better parted outright."""
    is_worth_sorting = pool.counter and (pool.is_sorted or len(pool.lanes) > 2)
    if not (is_worth_sorting and are_two_counters(held, free) and is_counted_exactly(seen)):
        return None
    # A separate tenant would be no better off in another pool.
    sharing = {held.lane, *(sighting.lane for sighting in seen if sighting.is_foreign)}
    sharing = sharing.union(*(other.lanes for other in scopes.pools if other.is_sorted))
    if free.lane not in sharing:
        return None
    part = scopes.scope_of(held)[1]
    foes = _foes(s for s in seen if s.lane in sharing and scopes.scope_of(s)[1] == part)
    # Each side goes to the pool that has most of it already, and so keeps what that has learned.
    vacant = {other.id for other in scopes.pools if other.counter == pool.counter}
    for side in sorted(_sides(foes, held.lane), key=len, reverse=True):
        new = Pool(scopes.new_id(seen[-1].heard_at), frozenset(), pool.counter, pool.turn)
        homes = (other for other in scopes.pools if other.id in vacant)
        home = max([new, *homes], key=lambda home: len(home.lanes & side))
        vacant.discard(home.id)
        scopes = scopes.with_moved(side, replace(home, is_sorted=True))
    return scopes


def _foes(readings: Iterable[Sighting]) -> dict[int, set[int]]:
    foes = defaultdict(set)
    for one, other in combinations(readings, 2):
        if one.lane != other.lane and are_two_counters(one, other):
            foes[one.lane].add(other.lane)
            foes[other.lane].add(one.lane)
    return foes


def _sides(foes: dict[int, set[int]], first: int) -> list[set[int]]:
    """Of the lanes that a chain of foes links to the first. The hardest to place goes next."""
    sides, placed = [{first}], {first}

    def hardness(lane: int) -> tuple[int, int]:
        return sum(not foes[lane].isdisjoint(side) for side in sides), len(foes[lane])

    while left := {foe for lane in placed for foe in foes[lane]} - placed:
        lane = max(left, key=hardness)
        if not (side := next((side for side in sides if foes[lane].isdisjoint(side)), None)):
            sides.append(side := set())
        side.add(lane)
        placed.add(lane)
    return sides


def without_rivals(
    scopes: ScopeMap, seen: Sequence[Sighting], group: list[Sighting], latest: Sighting
) -> list[Sighting]:
    """Sorted pools are joined only by many readings, of which no two disagree.

    Short of that a group keeps one of them: that of `latest`, if it is among them.
    """
    pools = (scopes.pool_of(sighting.lane) for sighting in (latest, *group))
    rivals = [pool for pool in pools if pool and pool.is_sorted]
    barred = [pool for pool in rivals if pool is not rivals[0]]
    if not (barred and is_counted_exactly(seen)):
        return group
    is_ample = not latest.is_refused and len(group) >= _READINGS_TO_REJOIN
    if is_ample and not _foes(s for s in seen if scopes.pool_of(s.lane) in rivals):
        return group
    return [sighting for sighting in group if scopes.pool_of(sighting.lane) not in barred]

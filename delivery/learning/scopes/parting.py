"""Evidence that requests which are paced as one have separate quotas."""

import collections
import math
from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter

from delivery.learning.scopes.pooling import unpooled
from delivery.learning.scopes.scope_map import ScopeMap
from delivery.learning.scopes.sightings import (
    Sighting,
    followed_closely,
    has_more_left,
    is_counted_exactly,
    passed_through,
    repeat_a_count,
)
from delivery.learning.scopes.sorting import sorted_out

# Successes between two refusals that show as much as one success within a named wait.
SANDWICHES = 4
BRIEF_WAITS = 3  # so do successes at the start of this many waits of a second
_COMPARED = 16  # of the latest sightings, and all that show a wait


def parted(scopes: ScopeMap, seen: Sequence[Sighting], latest: Sighting) -> ScopeMap | None:
    if scopes.pool_of(latest.lane):
        scope = scopes.scope_of(latest)
        peers = [other for other in seen if scopes.scope_of(other) == scope]
    else:
        part = scopes.part_of(latest.route, latest.endpoint)
        peers = [other for other in seen if other.lane == latest.lane]
        if scopes.divisions:
            peers = [o for o in peers if scopes.part_of(o.route, o.endpoint) == part]
    served_at: dict[tuple[int, int], float] = {}
    for place, other in enumerate(reversed(peers)):
        if place >= _COMPARED and not other.shut_until:
            continue
        # A hold that its own kind has since passed through was lifted early.
        is_void = other.shut_until and served_at.get(other.member, 0) > other.heard_at
        if other.member != latest.member and not is_void and _disagree(scopes, seen, other, latest):
            return _set_apart(scopes, seen, peers, other, latest)
        if not other.is_refused:
            served_at.setdefault(other.member, other.sent_at)
    if latest.is_refused and (served := _served_between_refusals(scopes, peers, latest)):
        return _set_apart(scopes, seen, peers, latest, served)
    if hold := _hold_often_followed(scopes, peers, latest):
        return _set_apart(scopes, seen, peers, hold, latest)
    return None


def _disagree(
    scopes: ScopeMap, seen: Sequence[Sighting], earlier: Sighting, later: Sighting
) -> bool:
    if earlier.lane == later.lane:
        is_held = earlier.is_alarming and earlier.endpoint and later.endpoint
        return bool(is_held) and (passed_through(earlier, later) or has_more_left(earlier, later))
    pool = scopes.pool_of(later.lane)
    if not (pool and pool.covers(earlier)):
        return False
    if passed_through(earlier, later):
        return True
    before, after = earlier.counter, later.counter
    if not (before and after and before.name == after.name == pool.counter):
        return False
    if repeat_a_count(earlier, later):
        return is_counted_exactly(seen)
    is_unreset = later.heard_at < before.resets_from and earlier.heard_at < after.resets_from
    return has_more_left(earlier, later) or (is_unreset and not before.is_like(after))


def _served_between_refusals(
    scopes: ScopeMap, peers: list[Sighting], latest: Sighting
) -> Sighting | None:
    """A success that is unlike `latest`, if such keep passing while its like keep being refused.

    One shared quota would refuse those too, now and then.
    """
    pool = scopes.pool_of(latest.lane)
    if pool and not pool.covers(latest):
        peers = [other for other in peers if other.lane == latest.lane]
    refused = {other.member for other in peers if other.is_refused}
    tally: collections.Counter[object] = collections.Counter()
    filling: dict[object, Sighting] | None = None
    for other in sorted(peers, key=attrgetter("sent_at")):
        if other.member == latest.member:
            for kind, served in filling.items() if filling and other.is_refused else ():
                tally[kind] += 1
                if tally[kind] >= SANDWICHES:
                    return served
            filling = {} if other.is_refused else None
        elif filling is not None and other.member not in refused:
            filling[other.member if len(refused) > 1 else None] = other
    return None


def _hold_often_followed(
    scopes: ScopeMap, peers: list[Sighting], latest: Sighting
) -> Sighting | None:
    """A wait too short to prove anything, if the like of `latest` keep being served within it."""
    pool = scopes.pool_of(latest.lane)
    holds = [
        o for o in peers if o.open_by and (not pool or o.lane == latest.lane or pool.covers(o))
    ]
    if not (holds and followed_closely(hold := holds[-1], latest)):
        return None
    own = [other for other in peers if other.member == latest.member]
    refused_at = max((other.heard_at for other in own if other.is_refused), default=-math.inf)
    theirs = [
        other
        for other in holds
        if other.member == hold.member != latest.member and other.sent_at > refused_at
    ]
    followed = [o for o in theirs if any(followed_closely(o, success) for success in own)]
    waits = 1 + sum(later.sent_at >= o.open_by for o, later in pairwise(followed))
    return hold if waits >= BRIEF_WAITS else None


def _set_apart(
    scopes: ScopeMap,
    seen: Sequence[Sighting],
    peers: list[Sighting],
    held: Sighting,
    free: Sighting,
) -> ScopeMap | None:
    pool, now = scopes.pool_of(held.lane), peers[-1].heard_at
    endpoints_differ = held.route == free.route and held.endpoint != free.endpoint
    # Where every request has a new credential, only endpoints can be told apart.
    is_nameless = pool is not None and pool.is_open and held.sent == free.sent == 1
    if pool and held.lane != free.lane and not (endpoints_differ and is_nameless):
        mended = sorted_out(scopes, pool, seen, held, free)
        return mended or unpooled(scopes, pool, peers, held, free)
    if scopes.is_full(held.route) or not (held.endpoint and free.endpoint):
        return None
    division = scopes.divisions.get(held.route)
    parts = division.parts if division else {}
    return scopes.with_parts(held, {**parts, held.endpoint: scopes.new_id(now)}, now)

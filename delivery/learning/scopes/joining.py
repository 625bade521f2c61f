"""Evidence that requests which are paced apart share one quota."""

import collections
import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, pairwise, product

from delivery.learning.scopes.pooling import pooled, settled
from delivery.learning.scopes.scope_map import ScopeMap
from delivery.learning.scopes.sightings import (
    SEVERAL,
    Counter,
    Sighting,
    are_of_one_key,
    are_two_counters,
    end_together,
    got_unlike_shares,
    overdraw_a_bucket,
    passed_through,
    runs_before,
)
from delivery.learning.scopes.sorting import without_rivals
from delivery.learning.scopes.suspicion import was_lucky
from delivery.learning.scopes.trials import tried

_READINGS = 5  # that must count down as one; more are wanted where that has misled before
_NEARBY = 32  # readings further than this from the latest are left out
_WIDEST_STEP = 5  # the readings in between may not have been heard of
_HANDOVERS = 3  # how often the countdown must pass from one side to another
_SHORT_RUN = 4  # so few successes may be what others left over
_LONG_RUN = 8  # successes, beside which a refusal costs little
_ONE_WAVE = 250  # refusals this close together met one wait, however brief


def joined(scopes: ScopeMap, seen: Sequence[Sighting], latest: Sighting) -> ScopeMap | None:
    pool = scopes.pool_of(latest.lane)
    if pool and pool.trial and (further := tried(pool, seen, latest)):
        return scopes.with_pool(settled(scopes, further, latest.heard_at))
    if latest.is_refused:
        group = _refused_together(scopes, seen, latest) or _shut_at_one_moment(scopes, seen, latest)
    elif pool and pool.counter and len(scopes.pools) == 1 and not scopes.divisions:
        return None  # any lane that is yet to join does so by its own readings
    elif latest.counter and latest.is_foreign:
        group = _counting_down_together(scopes, seen, latest, latest.counter)
    else:
        return None
    if not group:
        return None
    group = without_rivals(scopes, seen, group, latest)
    sides = {scopes.scope_of(sighting) for sighting in group}
    if len(sides) < 2:
        return None
    if len({owner for owner, _ in sides}) > 1:
        return pooled(scopes, seen, group, latest)
    # Parts get no trial, and separate windows on the clock end together, so a wait is too little.
    is_mere_wait = latest.is_refused and (latest.is_brief or not latest.is_explained)
    return None if is_mere_wait else _with_one_part(scopes, group, latest)


def _counting_down_together(
    scopes: ScopeMap, seen: Sequence[Sighting], latest: Sighting, counter: Counter
) -> list[Sighting] | None:
    by_side = defaultdict(list)
    for other in reversed(seen):
        if not other.is_refused and _is_near(other.counter, counter):
            by_side[scopes.scope_of(other)].append(other)

    def is_shared(reading: Sighting) -> bool:
        return reading.is_foreign or bool((pool := scopes.pool_of(reading.lane)) and pool.counter)

    agreeing = by_side.pop(scopes.scope_of(latest))
    # Another tenant may be passing through the same numbers, which any of its readings can show.
    for readings in by_side.values():
        disagree = (are_two_counters(*pair) for pair in product(readings, agreeing))
        if any(map(is_shared, readings)) and not any(disagree):
            agreeing += readings
    group = list(filter(is_shared, agreeing))
    if len(group) < _READINGS + 2 * min(scopes.doubts, 4):
        return None
    counts = sorted((s.counter.remaining, scopes.scope_of(s)) for s in group if s.counter)
    handovers = sum(one[1] != other[1] for one, other in pairwise(counts))
    # A lane that slips into a pool's countdown takes it over once, and hands it back.
    has_pool = any(scopes.pool_of(other.lane) for other in group)
    needed = 1 + min(scopes.doubts, 2) if has_pool else _HANDOVERS
    is_dense = counts[-1][0] - counts[0][0] <= _WIDEST_STEP * (len(counts) - 1)
    return group if handovers >= needed and is_dense else None


def _is_near(other: Counter | None, counter: Counter) -> bool:
    return bool(
        other and abs(other.remaining - counter.remaining) <= _NEARBY and other.is_like(counter)
    )


def _has_two_counters(successes: list[Sighting], refusal: Sighting) -> bool:
    is_overdrawn = overdraw_a_bucket(successes, refusal.counter)
    return is_overdrawn or any(are_two_counters(*pair) for pair in combinations(successes, 2))


def _refused_together(
    scopes: ScopeMap, seen: Sequence[Sighting], latest: Sighting
) -> list[Sighting] | None:
    """Those that met its wait, from the sides that may have been shut together with its own."""
    is_doubted = latest.heard_at < scopes.doubts_until and not latest.is_explained
    if not latest.may_be_anothers or (is_doubted and not _waited_in_vain(seen, latest)):
        return None
    met, served = defaultdict(list), defaultdict(list)
    for other in seen:
        if other is latest or _met_the_same_wait(other, latest):
            met[scopes.scope_of(other)].append(other)
        if not other.is_refused:
            served[scopes.scope_of(other)].append(other)
    group = met.pop(own := scopes.scope_of(latest))
    sides = [side for side in met if _were_shut(group, met[side], served[own] + served[side])]
    successes = [success for side in (*sides, own) for success in served[side]]
    if not sides or (latest.is_explained and _has_two_counters(successes[-_NEARBY:], latest)):
        return None
    group += [other for side in sides for other in met[side]]
    apart = _best_left_apart(scopes, seen, group, successes)
    group = [sighting for sighting in group if sighting.lane not in apart]
    lanes = {sighting.lane for sighting in group}
    if latest.lane not in lanes:
        return None
    is_telling = latest.open_by or any(map(scopes.pool_of, lanes)) or _got_little(seen, group)
    return group if is_telling else None


def _shut_at_one_moment(
    scopes: ScopeMap, seen: Sequence[Sighting], latest: Sighting
) -> list[Sighting] | None:
    """The bare refusals of lanes that were being served, if none on the host has been since.

    They must be one key's busy routes, or have had unlike shares. Neither is trusted once a pool
    has proved wrong.
    """
    if latest.open_by or scopes.doubts or not (latest.may_be_anothers and latest.was_served):
        return None
    alike = [s for s in seen if s.may_be_anothers and s.was_served and end_together(s, latest)]
    of_its_key = [s for s in alike if s.credential == latest.credential and not s.follows_rest]
    if latest.run > _LONG_RUN and are_of_one_key(of_its_key):
        alike = of_its_key
    elif not got_unlike_shares(alike):
        return None
    served_at = max((s.sent_at for s in seen if not s.is_refused), default=-math.inf)
    return alike if latest in alike and all(served_at < s.heard_at for s in alike) else None


def _got_little(seen: Sequence[Sighting], group: list[Sighting]) -> bool:
    """Whether several lanes were refused after too few successes for quotas of their own.

    With no wait named, only that tells them from separate tenants, and that few others are served.
    """
    began = min(sighting.heard_at for sighting in group)
    had_long_runs = {s.lane for s in seen if s.run > _LONG_RUN}
    others = {s.lane for s in seen if not s.is_refused and s.heard_at > began and s.was_served}
    lanes = {sighting.lane for sighting in group}
    return len(lanes - had_long_runs) >= max(SEVERAL, len(others - lanes))


def _waited_in_vain(seen: Sequence[Sighting], refusal: Sighting) -> bool:
    """Whether its lane sat out a wait and has not been served since, so others spent its quota."""
    own = [other for other in seen if other.lane == refusal.lane and other is not refusal]
    return bool(own) and refusal.follows_rest and own[-1].is_refused


def _best_left_apart(
    scopes: ScopeMap, seen: Sequence[Sighting], group: list[Sighting], successes: list[Sighting]
) -> set[int]:
    """Lanes that do better alone than in a pool, and whose own requests may explain their refusals.

    One that leaves the others nothing is not among them.
    """
    pools = {pool for s in group if (pool := scopes.pool_of(s.lane))}
    outsiders = frozenset().union(*(pool.outsiders for pool in pools))
    served = collections.Counter(success.lane for success in successes)
    runs = {**served, **runs_before(group)}
    total, others = sum(runs.values()), len(set(runs).union(*(p.lanes for p in pools))) - 1
    # Where waits are brief a trial costs whole windows, and a long run pays for its refusals.
    long_run = _LONG_RUN if all(s.is_brief for s in group) else math.inf

    def is_well_off(lane: int, run: int) -> bool:
        if lane in outsiders:
            return served[lane] * others >= len(successes) - served[lane]
        rest = total - run
        has_large_share = min(run, rest) > _SHORT_RUN and run > min(2 * rest / others, long_run)
        return has_large_share or (served[lane] > 0 and was_lucky(seen, lane))

    free = {lane for lane in runs if lane in outsiders or not scopes.pool_of(lane)}
    apart = {lane for lane in free if is_well_off(lane, runs[lane])}
    return apart.union(*(pool.lanes for pool in pools if pool.lanes & apart))


def _were_shut(ours: list[Sighting], theirs: list[Sighting], successes: list[Sighting]) -> bool:
    """Whether neither of two sides was served since the other's last hold, or within any."""
    if any(success.sent_at >= theirs[-1].heard_at for success in successes):
        return False
    return not any(passed_through(*pair) for pair in product(ours + theirs, successes))


def _met_the_same_wait(other: Sighting, refusal: Sighting) -> bool:
    if other.is_refused:
        is_alike = other.is_explained == refusal.is_explained and other.may_be_anothers
        is_running = refusal.sent_at < max(other.shut_until, other.heard_at + _ONE_WAVE)
        return is_alike and is_running and end_together(other, refusal)
    # One lane may use a budget up with no refusal, and leave nothing for another.
    ours, theirs = other.counter, refusal.counter
    if not (ours and theirs and refusal.is_explained and ours.is_like(theirs)):
        return False
    return ours.remaining <= min(_WIDEST_STEP, ours.limit / 4) and ours.resets_by > refusal.sent_at


def _with_one_part(scopes: ScopeMap, group: list[Sighting], latest: Sighting) -> ScopeMap | None:
    """The parts of one lane or pool turn out to share a quota."""
    division = scopes.divisions.get(latest.route)
    if not division or any(sighting.route != latest.route for sighting in group):
        return None
    same = {scopes.scope_of(sighting)[1] for sighting in group}
    parts = {end: min(same) if part in same else part for end, part in division.parts.items()}
    kept = {endpoint: part for endpoint, part in parts.items() if part}
    return scopes.with_parts(latest, kept, latest.heard_at).doubted(latest.heard_at)

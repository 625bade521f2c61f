"""How a pool changes, once sightings have shown that lanes do or don't share a quota."""

from collections.abc import Sequence

from msgspec.structs import replace

from delivery.learning.scopes.scope_map import MOST_MEMBERS, Pool, ScopeMap
from delivery.learning.scopes.sightings import (
    ROUNDING,
    Sighting,
    are_of_one_key,
    end_together,
    got_unlike_shares,
)
from delivery.learning.scopes.trials import trial_after

_OPENS_AT, _OPENING_SHARE = 16, 0.8  # members, and their share of the lanes seen lately
_TRUSTED_FOR, _TRUSTED_WAITS = 900_000, 20  # with no readings to check it, a pool lapses
_TURNS = 16  # in which a budget is spent
_FEW = 8  # lanes, so that the limit that was learned without one of them is far too low


def pooled(
    scopes: ScopeMap, seen: Sequence[Sighting], group: list[Sighting], latest: Sighting
) -> ScopeMap | None:
    """With one pool for the lanes of the group, and for those that they were pooled with."""
    now, lanes = latest.heard_at, {sighting.lane for sighting in group}
    is_counted = latest.counter and (latest.is_explained or not latest.is_refused)
    counter = latest.counter.name if latest.counter and is_counted else ""
    pools = [pool for pool in scopes.pools if any(scopes.pool_of(id) is pool for id in lanes)]
    lanes = lanes.union(*(pool.lanes for pool in pools))
    if len(lanes) > MOST_MEMBERS or any(counter and p.counter not in ("", counter) for p in pools):
        return None
    joining = lanes.difference(*(pool.lanes for pool in pools))
    if not counter and any(pool.outsiders & joining for pool in scopes.pools):
        scopes = replace(scopes, wary_until=now + _TRUSTED_FOR)
    if pools:
        pool = max(pools, key=lambda pool: len(pool.lanes))
    else:
        trusted_for = max(_TRUSTED_FOR, _TRUSTED_WAITS * (latest.open_by - now))
        is_likely = are_of_one_key(group) or got_unlike_shares(group)
        trial = None if counter else trial_after(latest, is_likely)
        pool = Pool(scopes.new_id(now), frozenset(), until=now + trusted_for, trial=trial)
        pool = replace(pool, was_served=any(s.was_served or s.run for s in group))
    if counter and latest.counter:
        newcomers = [sighting for sighting in group if sighting.lane not in pool.lanes]
        pool = replace(pool, turn=max(int(latest.counter.limit / _TURNS), 1))
        unshown = {s.lane for s in newcomers} - {s.lane for s in newcomers if s.is_foreign}
        pool = replace(pool, counter=counter, until=None, suspects=pool.suspects | unshown)
    else:
        pool = settled(scopes, _with_refused(pool, lanes - pool.lanes, latest), now)
    # Where waits are brief, a stranger is slow to get out. So only endless tokens make a rule.
    is_sound = latest.is_one_off or not latest.is_brief
    is_open = any(p.is_open for p in pools) or (is_sound and _is_the_rule(scopes, seen, lanes))
    outsiders = frozenset().union(*(p.outsiders for p in pools)) - lanes
    pool = replace(pool, is_sorted=any(p.is_sorted for p in pools))
    pool = replace(pool, lanes=frozenset(lanes), is_open=is_open, outsiders=outsiders)
    return scopes.with_pool(pool)


def settled(scopes: ScopeMap, pool: Pool, now: float) -> Pool:
    """A small pool that has just grown learns its limit afresh, once it is not on trial."""
    is_outdated = pool.unsettled_until > now and len(pool.lanes) < _FEW and not pool.trial
    return replace(pool, id=scopes.new_id(now)) if is_outdated else pool


def _with_refused(pool: Pool, newcomers: set[int], latest: Sighting) -> Pool:
    """Latecomers are suspects: a quota of their own may have run out at the same time."""
    is_late = bool(pool.lanes)
    if trial := pool.trial:
        is_late &= latest.sent_at > (trial.begins if latest.was_served else pool.unsettled_until)
    suspects = pool.suspects | newcomers if is_late else pool.suspects
    until = max(latest.open_by, latest.heard_at + ROUNDING)
    return replace(pool, suspects=suspects, unsettled_until=until)


def _is_the_rule(scopes: ScopeMap, seen: Sequence[Sighting], lanes: set[int]) -> bool:
    """Whether credentials don't seem to divide this host's quota at all."""
    if len(lanes) < _OPENS_AT * (1 + scopes.doubts) or any(p.is_open for p in scopes.pools):
        return False
    # A lane that has yet to be served may only have been too soon, or too late, to join.
    witnesses = {s.lane for s in seen if s.lane in lanes or s.was_served}
    return len(witnesses & lanes) >= _OPENING_SHARE * len(witnesses)


def unpooled(
    scopes: ScopeMap, pool: Pool, peers: list[Sighting], held: Sighting, free: Sighting
) -> ScopeMap | None:
    """One of the pool's lanes had room while another had none."""
    now, both = peers[-1].heard_at, {held.lane, free.lane}
    if pool.counter and len(pool.lanes) > len(both) + 1:
        return scopes.without_lanes(pool, [free.lane], now, afresh=False)
    if pool.counter:  # whichever of the two belongs comes back with its next readings
        return scopes.without_lanes(pool, both, now).doubted(now)
    if strangers := both - pool.lanes:
        # They were only taken to belong, so this says nothing against those that showed it.
        return scopes.without_lanes(pool, strangers, now, afresh=held.lane in strangers)
    if (trial := pool.trial_at(now)) and trial.is_called:
        return None  # its witnesses are about to decide
    if not (pool.proven or trial) or pool.lanes == both:
        return scopes.without_pool(pool).doubted(now)
    # Some may well share, so only the odd one out leaves.
    refused = {other.lane for other in peers if other.is_refused and end_together(other, held)}
    is_alone = refused <= {held.lane}
    return scopes.without_lanes(pool, [held.lane if is_alone else free.lane], now, afresh=is_alone)

"""What has been learned of whose quota a lane draws on, in plain words."""

from delivery.gate.terms import Lane
from delivery.learning.scopes import ScopeMap


def learned_about(lane: Lane, scopes: ScopeMap) -> list[str]:
    sentences = []
    if (pool := scopes.pool_of(lane.id)) and (pool.is_open or len(pool.lanes) > 1):
        who = (
            "All credentials on this host share"
            if pool.is_open
            else f"These {len(pool.lanes)} lanes on this host share"
        )
        others = pool.outsiders.union(*(other.lanes for other in scopes.pools if other is not pool))
        if pool.is_open and others:
            who = f"All lanes on this host but {len(others)} share"
        how = (
            f"their replies count down the same budget, '{pool.counter}'"
            if pool.counter
            else "they are refused together"
        )
        sentences.append(f"{who} one quota: {how}.")
    if division := scopes.divisions.get(lane.route_id):
        count = len(division.parts)
        which = "1 endpoint is" if count == 1 else f"{count} endpoints are"
        sentences.append(f"{which} counted apart from the rest, which a hold there doesn't stop.")
    return sentences

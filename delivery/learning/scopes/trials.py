"""Tests a pool that only refusals have shown. `Trial` says how."""

from msgspec.structs import replace

from delivery.learning.scopes.scope_map import Pool, Trial
from delivery.learning.scopes.sightings import Sighting

_SHORTEST, _LONGEST = 1500, 5000
_OTHER_WITNESSES = 150  # how long they have, once the first was served


def trial_after(refusal: Sighting) -> Trial:
    lasts = min(max((refusal.open_by - refusal.heard_at) / 2, _SHORTEST), _LONGEST)
    needs_proof = refusal.is_brief and refusal.run > 0
    return Trial(refusal.lane, refusal.open_by, refusal.open_by + lasts, needs_proof)


def tried(pool: Pool, latest: Sighting) -> Pool | None:
    """None if the sighting doesn't move the pool's trial on."""
    now = latest.heard_at
    if not (trial := pool.trial_at(now)) or latest.sent_at < trial.begins:
        return None
    if not latest.is_refused:
        if trial.is_failing or not (trial.is_called and latest.lane == trial.witness):
            return None
        return replace(pool, trial=replace(trial, is_failing=True, ends=now + _OTHER_WITNESSES))
    if not pool.covers(latest):
        return None
    if _had_rested(pool, latest):
        return replace(pool, trial=None, proven=pool.proven | {latest.lane})
    if trial.is_called:
        return None
    return replace(pool, trial=replace(trial, is_called=True, ends=now + _SHORTEST))


def _had_rested(pool: Pool, refusal: Sighting) -> bool:
    """Whether it was its lane's only request since the wait, so a quota of its own had room."""
    has_waited = refusal.lane in pool.lanes or refusal.sent == 1
    return has_waited and refusal.follows_rest and refusal.serial == refusal.company == 1

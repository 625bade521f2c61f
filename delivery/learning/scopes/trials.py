"""Tests a pool that only refusals have shown. `Trial` says how."""

from collections.abc import Sequence

from msgspec.structs import replace

from delivery.learning.scopes.scope_map import Pool, Trial
from delivery.learning.scopes.sightings import ON_ITS_WAY, Sighting

_SHORTEST, _LONGEST = 1500, 5000
_LONGEST_SHUT = 70_000  # long enough for a quota of a minute
_OTHER_WITNESSES = 150  # how long they have, once the first was served


def trial_after(refusal: Sighting, is_likely: bool) -> Trial:
    """With no wait named, a likely pool stands unless the trial speaks against it."""
    if not refusal.open_by:
        begins, needs_proof = refusal.heard_at + ON_ITS_WAY, refusal.run > 0 and not is_likely
        return Trial(refusal.lane, begins, begins + _LONGEST, needs_proof, awaits_opening=True)
    lasts = min(max((refusal.open_by - refusal.heard_at) / 2, _SHORTEST), _LONGEST)
    needs_proof = refusal.is_brief and refusal.run > 0
    return Trial(refusal.lane, refusal.open_by, refusal.open_by + lasts, needs_proof)


def tried(pool: Pool, seen: Sequence[Sighting], latest: Sighting) -> Pool | None:
    """None if the sighting doesn't move the pool's trial on."""
    now = latest.heard_at
    if not (trial := pool.trial_at(now)) or latest.sent_at < trial.begins:
        return None
    if trial.awaits_opening:
        return replace(pool, trial=_after_try(trial, latest))
    # What left earlier may have had company: calls, or another process's burst of the same lane.
    is_testimony = trial.called_at is not None and latest.sent_at >= trial.called_at
    if not latest.is_refused:
        if trial.is_failing and _has_reopened(trial, seen, latest):  # so it has shown nothing
            return replace(pool, trial=replace(trial, is_failing=False, ends=now))
        if trial.is_failing or not (is_testimony and latest.lane == trial.witness):
            return None
        return replace(pool, trial=replace(trial, is_failing=True, ends=now + _OTHER_WITNESSES))
    if not pool.covers(latest):
        return None
    if (is_testimony or latest.is_one_off) and _was_left_nothing(pool, seen, latest):
        # A suspect may have rested for less than a window of its own, so its audit must decide.
        return replace(pool, trial=None, proven=pool.proven | ({latest.lane} - pool.suspects))
    if trial.is_called:
        return None
    return replace(pool, trial=replace(trial, called_at=now, ends=now + _SHORTEST))


def _has_reopened(trial: Trial, seen: Sequence[Sighting], success: Sighting) -> bool:
    """Whether a lane that met bare refusals in the trial is served too, just as the witness was."""
    own = (s for s in seen if s.lane == success.lane != trial.witness and s.sent_at >= trial.begins)
    return any(s.is_refused and not s.open_by and s.heard_at <= success.sent_at for s in own)


def _after_try(trial: Trial, reply: Sighting) -> Trial:
    """The witness waits for the quota to open only while others keep finding it shut."""
    ends = reply.heard_at + _LONGEST
    if not reply.is_refused:
        return replace(trial, begins=reply.sent_at, ends=ends, awaits_opening=False)
    shut_for = reply.heard_at - trial.begins  # their tries get rarer as this grows
    return replace(trial, ends=min(ends + shut_for, trial.begins + _LONGEST_SHUT))


def _was_left_nothing(pool: Pool, seen: Sequence[Sighting], refusal: Sighting) -> bool:
    """Whether all that its lane sent since the wait was refused. A quota of its own had room."""
    has_waited = refusal.lane in pool.lanes or not refusal.rested_after
    since = [s for s in seen if s.lane == refusal.lane and s.sent > refusal.rested_after]
    sent = max(refusal.issued - refusal.rested_after, refusal.company)
    return has_waited and refusal.serial <= sent <= sum(s.is_refused for s in since)

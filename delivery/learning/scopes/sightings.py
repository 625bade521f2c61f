"""What single replies show of a quota, and what two of them can prove."""

import math
from collections.abc import Iterable, Sequence
from operator import attrgetter

from msgspec import Struct

LOW_SHARE, LOW_COUNT = 0.15, 20
ROUNDING = 1000  # waits and resets are mostly given in whole seconds
ON_ITS_WAY = 250  # a request has reached the upstream this long after it left
_SAME_BLOCK = 1000  # of refusals that name no wait
SEVERAL = 3  # lanes
_BACKLOG_IN_FLIGHT = 8  # requests, when it starts
_ALIKE_SHARE = 0.75  # of the most that one lane was served
_REFILL_MARGIN = 1.2  # a bucket's refill is worked out from rounded readings


class Counter(Struct, frozen=True, gc=False):
    """A reading of a budget of requests."""

    name: str
    limit: float
    remaining: float
    resets_from: float  # a window gives nothing back before the first, and has by the second
    resets_by: float
    refill: float = 0  # of a bucket, each millisecond

    @property
    def is_low(self) -> bool:
        return self.remaining <= max(self.limit * LOW_SHARE, LOW_COUNT)

    def is_like(self, other: "Counter") -> bool:
        """Whether both could be readings of one window, or of one bucket."""
        if (self.name, self.limit) != (other.name, other.limit):
            return False
        overlap = self.resets_from <= other.resets_by and other.resets_from <= self.resets_by
        return overlap or bool(self.refill)


class Sighting(Struct, omit_defaults=True, gc=False):
    """A success or a refusal."""

    route: int
    lane: int
    endpoint: int  # 0 where endpoints are not told apart
    sent_at: float
    heard_at: float
    is_refused: bool = False
    shut_until: float = 0  # its quota surely has no room before the first
    open_by: float = 0  # and should have by the second
    counter: Counter | None = None
    credential: int = 0  # a digest, known of refusals
    sent: int = 0  # its lane's requests ever, with this one
    issued: int = 0  # the same when it was answered, as far as its process knew
    serial: int = 0  # as `sent`, for those that the lane counts as one with it
    company: int = 1  # the most of those that it may have overtaken or been overtaken by, and it
    run: int = 0  # those that its lane has surely been served since it last paused
    rested_after: int = 0  # `sent` before that pause
    was_served: bool = False  # its lane, before it was sent
    is_repeat: bool = False  # its lane had been turned away since then, or it tested a known limit
    is_one_off: bool = False  # its lane has had no other request, as where tokens are never reused
    is_foreign: bool = False  # its counter has fallen by more than those requests

    @property
    def member(self) -> tuple[int, int]:
        return self.lane, self.endpoint

    @property
    def follows_rest(self) -> bool:
        return self.sent == self.rested_after + 1

    @property
    def is_alarming(self) -> bool:
        """Whether it may be why a quota is held."""
        return self.is_refused or (self.counter is not None and self.counter.is_low)

    @property
    def is_explained(self) -> bool:
        """Whether it was refused for a budget that it shows to be spent."""
        return self.is_refused and self.counter is not None and self.counter.remaining < 1

    @property
    def is_brief(self) -> bool:
        """Whether its quota may have room again at once, for all that it shows."""
        ends = self.counter.resets_from if self.counter else 0
        return max(self.shut_until, ends) <= self.heard_at

    @property
    def may_be_own_doing(self) -> bool:
        """Whether its lane has lately been served all of the budget that it shows."""
        return self.counter is not None and not self.is_foreign and self.run >= self.counter.limit

    @property
    def may_be_anothers(self) -> bool:
        """Whether it is a refusal that other lanes may have caused, and that a trial could test."""
        # With no wait named, a lane that is refused again may only have asked too soon.
        is_news = self.open_by > 0 or not (self.is_repeat and self.was_served)
        return self.is_refused and is_news and (self.is_foreign or not self.is_explained)


def shows_other_spenders(latest: Sighting, earlier: Iterable[Sighting]) -> bool:
    """`earlier` are of the same lane and endpoint."""
    if not (counter := latest.counter):
        return False
    used = counter.limit - counter.remaining
    if used > latest.sent + latest.company:
        return True
    for other in earlier:
        if not other.counter or other.serial >= latest.serial:
            continue
        own_share = latest.serial - other.serial + latest.company + other.company
        if other.counter.is_like(counter):
            is_sure = other.is_foreign and not counter.refill
            if is_sure or other.counter.remaining - counter.remaining > own_share:
                return True
        elif (
            other.counter.resets_by < latest.sent_at and latest.is_refused and used > 2 * own_share
        ):
            return True  # it has hardly sent since an earlier window
    return False


def was_crowded_out(refusal: Sighting, seen: Iterable[Sighting]) -> bool:
    """Whether so few of its lane's requests can have been served that others spent the budget.

    One burst could explain any reading of a small budget, until most of it has been refused.
    """
    if not (refusal.counter and refusal.is_explained and refusal.company > 1):
        return False
    own = [other for other in seen if other.member == refusal.member]
    refused = 1 + sum(o.is_refused and refusal.sent_at < o.heard_at + ON_ITS_WAY for o in own)
    past = (o.issued for o in own if o.counter and o.counter.resets_by < refusal.sent_at)
    served_ever = refusal.issued - refused
    served_lately = served_ever - max(past, default=0)
    # A sliding window may still count as many again from before.
    return min(served_ever, 2 * served_lately) < refusal.counter.limit


def are_of_one_key(refusals: Sequence[Sighting]) -> bool:
    """Whether only their routes tell their lanes apart, so that they are not separate tenants."""
    routes, lanes = {s.route for s in refusals}, {s.lane for s in refusals}
    credentials = {s.credential for s in refusals}
    return 1 < len(routes) == len(lanes) and len(credentials) == 1 and 0 not in credentials


def got_unlike_shares(refusals: Sequence[Sighting]) -> bool:
    """Whether several lanes were served too unlike amounts to have met like limits of their own.

    Tenants that start together are refused together, but by then each has been served the same.
    Bursts don't count: their requests overtake each other, and all run out within a moment.
    """
    if len(runs := runs_before(refusals).values()) < SEVERAL:
        return False
    company = max(refusal.company for refusal in refusals)
    return company < _BACKLOG_IN_FLIGHT and min(runs) + company < _ALIKE_SHARE * max(runs)


def runs_before(refusals: Iterable[Sighting]) -> dict[int, int]:
    """By lane, what it sent between its last pause and the earliest of these. That was served."""
    latest_first = sorted(refusals, key=attrgetter("sent"), reverse=True)
    return {refusal.lane: refusal.sent - refusal.rested_after - 1 for refusal in latest_first}


def passed_through(hold: Sighting, later: Sighting) -> bool:
    """Whether `later` was served while the quota of `hold` had no room."""
    arrived_by = min(later.heard_at, later.sent_at + ON_ITS_WAY)
    return not later.is_refused and hold.heard_at <= later.sent_at and arrived_by < hold.shut_until


def followed_closely(hold: Sighting, later: Sighting) -> bool:
    """Whether `later` was served just after `hold` was refused, with a wait that may be brief."""
    is_soon = hold.sent_at < later.sent_at < hold.heard_at + ON_ITS_WAY
    return is_soon and later.sent_at < hold.open_by and not later.open_by and not later.is_refused


def has_more_left(earlier: Sighting, later: Sighting) -> bool:
    """Whether `later` shows more than the counter of `earlier` can hold by then."""
    before = earlier.counter
    if not before or later.sent_at < earlier.heard_at:
        return False
    if later.counter and later.counter.remaining > before.limit:
        return True
    if later.heard_at >= (before.resets_by if before.refill else before.resets_from):
        return False
    if not later.counter and later.is_refused:
        return False
    left = later.counter.remaining if later.counter else math.inf
    regained = _REFILL_MARGIN * before.refill * (later.heard_at - earlier.sent_at)
    return left > before.remaining + regained + 1


def are_two_counters(one: Sighting, other: Sighting) -> bool:
    """Whether two replies that look like readings of one counter cannot be."""
    if not (one.counter and other.counter and one.counter.is_like(other.counter)):
        return False
    return repeat_a_count(one, other) or has_more_left(one, other) or has_more_left(other, one)


def repeat_a_count(one: Sighting, other: Sighting) -> bool:
    """Whether two successes were left the same, though their window gave nothing back."""
    ours, theirs = one.counter, other.counter
    if not (ours and theirs and ours.remaining == theirs.remaining) or ours.refill:
        return False
    is_unreset = max(one.heard_at, other.heard_at) < min(ours.resets_from, theirs.resets_from)
    return is_unreset and ours.is_like(theirs) and not (one.is_refused or other.is_refused)


def overdraw_a_bucket(successes: Iterable[Sighting], bucket: Counter | None) -> bool:
    """Whether more were served than one such bucket held and regained in their time."""
    if not (bucket and bucket.refill):
        return False
    alike = [(s, s.counter.refill) for s in successes if s.counter and s.counter.is_like(bucket)]
    if len(alike) <= bucket.limit:
        return False
    span = max(s.heard_at for s, _ in alike) - min(s.sent_at for s, _ in alike)
    return len(alike) > bucket.limit + _REFILL_MARGIN * max(refill for _, refill in alike) * span


def is_counted_exactly(seen: Iterable[Sighting]) -> bool:
    """Some upstreams count loosely, so that even one lane is left the same twice."""
    latest: dict[object, Sighting] = {}
    for sighting in seen:
        key = sighting.member, sighting.counter and sighting.counter.remaining
        if key in latest and repeat_a_count(latest[key], sighting):
            return False
        latest[key] = sighting
    return True


def end_together(one: Sighting, other: Sighting) -> bool:
    """Whether two refusals could have met the same wait."""
    if not (one.open_by or other.open_by):
        return abs(one.heard_at - other.heard_at) < _SAME_BLOCK
    latest_start = max(one.sent_at, one.shut_until, other.sent_at, other.shut_until)
    return latest_start <= min(one.open_by, other.open_by)

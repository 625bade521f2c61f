"""What one process knows of one host: its copy of the record, and the replies that were seen."""

import math
from bisect import insort
from collections import OrderedDict
from collections.abc import Callable
from operator import attrgetter

from delivery.gate.feeds import Feed
from delivery.gate.newcomers import Newcomers
from delivery.gate.records import Edit, Record, Replica
from delivery.gate.terms import Lane, Probe
from delivery.gate.turns import Turns
from delivery.gate.wire import HostNote, Posts
from delivery.learning.scopes import Counter, ScopeMap, Sighting, revise
from delivery.learning.scopes.joining import joined
from delivery.learning.scopes.sightings import ROUNDING, shows_other_spenders, was_crowded_out

MOST_SIGHTINGS = 128
_MOST_LINES, _MOST_READERS = 64, 1024
_WATCHFUL_MS = 60_000  # for so long after an alarming reply, plain successes are evidence too
_HEARD_AT = attrgetter("heard_at")


class Host:
    def __init__(self, id: int, on_news: Callable[["Host"], None]) -> None:
        """`on_news` is called when it should be part of the next trip to Redis."""
        self.name, self._on_news = str(id), on_news
        self.replica, self.newcomers = Replica(), Newcomers()
        self.seen: list[Sighting] = []  # by any process
        self.watchful_until = 0.0
        self._feed = Feed()
        # By link and endpoint, the first reading of its window and the latest.
        self._readings: OrderedDict[tuple[int, int], tuple[Sighting, Sighting]] = OrderedDict()
        self._turns: dict[int, Turns] = {}
        self._alike = 0  # of the latest sightings, how many are of one lane and endpoint

    @property
    def record(self) -> Record:
        return self.replica.record

    @property
    def scopes(self) -> ScopeMap:
        return self.replica.record.scopes

    def is_calm_at(self, time_ms: float) -> bool:
        """Whether its lanes are all there is to its quotas, and nothing has put that in doubt."""
        scopes = self.replica.record.scopes
        return not (scopes.pools or scopes.divisions) and time_ms >= self.watchful_until

    def edit(self, edit: Edit, *, is_claim: bool = False) -> None:
        self.replica.edit(edit, is_claim=is_claim)
        self._on_news(self)

    def change(self, changed: Callable[[ScopeMap], ScopeMap]) -> None:
        """The function is called again if another process changes the map first."""
        before = self.scopes
        after = changed(before)

        def edit(record: Record) -> None:
            record.scopes = after if record.scopes is before else changed(record.scopes)

        if after is not before:
            self.edit(edit)

    def catch_up(self) -> None:
        """The next trip brings what other processes have seen."""
        self._on_news(self)

    def take_note(self) -> HostNote:
        proposal = self.replica.take_proposal()
        return HostNote(self.name, self._feed.cursor, self._feed.take_post(), proposal)

    def hear(self, text: str | None, posts: Posts | None, now_ms: float, now: float) -> None:
        """What a trip has brought: the record if it has changed, and the others' sightings."""
        before = self.scopes
        self.replica.settle(text)
        if self.replica.is_ahead:
            self._on_news(self)
        if (forgotten_at := self.scopes.forgotten_at) > before.forgotten_at:
            self.seen.clear()
        if told := posts and [s for s in self._feed.read(posts) if s.heard_at > forgotten_at]:
            self._take_in(told[-MOST_SIGHTINGS:], now_ms, now)

    def _take_in(self, told: list[Sighting], now_ms: float, now: float) -> None:
        for sighting in told:
            self._count(sighting)
            insort(self.seen, sighting, key=_HEARD_AT)
        fresh = (s for s in told if now_ms < (s.open_by or s.heard_at) + ROUNDING)
        refusals = [sighting for sighting in fresh if sighting.is_refused]
        for refusal in refusals:
            if self.scopes.pool_of(refusal.lane):
                self.newcomers.make_way(now)
        # Processes that were refused at the same moment each lacked the other's evidence.
        if refusals:
            seen = self.seen.copy()
            self.change(lambda scopes: joined(scopes, seen, refusals[-1]) or scopes)
        del self.seen[:-MOST_SIGHTINGS]

    def see(self, sighting: Sighting, link_id: int, cause: Sighting | None = None) -> None:
        """The link gave its `serial`. `cause` is of the hold that a probe went through."""
        if cause and cause not in self.seen:
            self.seen.append(cause)
        self._count(sighting)
        if sighting.is_refused:  # it is weighed against refusals that other processes met, too
            issued = (other.issued for other in self.seen if other.lane == sighting.lane)
            sighting.issued = max([sighting.issued, *issued])
        is_alone = self._alike > len(self.seen) and not self.scopes.pools
        if sighting.counter:
            self._check_for_others(sighting, sighting.counter, (link_id, sighting.endpoint))
        self.seen.append(sighting)
        del self.seen[:-MOST_SIGHTINGS]
        self._feed.tell(sighting)
        self._on_news(self)
        if not is_alone:
            seen, now_ms = self.seen.copy(), sighting.heard_at
            self.change(lambda scopes: revise(scopes.unexpired(now_ms), seen, sighting))

    def _count(self, sighting: Sighting) -> None:
        if not sighting.is_refused:
            self.record.audits.earn()
        if sighting.is_alarming:
            self.watchful_until = max(self.watchful_until, sighting.heard_at + _WATCHFUL_MS)
        is_alike = self.seen and self.seen[-1].member == sighting.member
        self._alike = self._alike + 1 if is_alike else 1

    def _check_for_others(
        self, sighting: Sighting, counter: Counter, reader: tuple[int, int]
    ) -> None:
        first, last = self._readings.pop(reader, (sighting, sighting))
        sighting.is_foreign = shows_other_spenders(sighting, (first, last))
        sighting.is_foreign |= was_crowded_out(sighting, self.seen)
        is_same_window = first.counter and first.counter.is_like(counter)
        self._readings[reader] = first if is_same_window else sighting, sighting
        if len(self._readings) > _MOST_READERS:
            self._readings.popitem(last=False)

    def count_starters(self, process: str, now_ms: float) -> int:
        """Counts this process among those that have a crowd of new lanes. How many have?"""
        if self.record.starters.get(process, 0) <= now_ms:
            self.edit(lambda record: record.add_starter(process, now_ms))
        return len(self.record.starters)

    def plan_probe(self, lane: Lane, cause: Sighting, now_ms: float, count: int) -> Probe | None:
        """When a request of this lane and endpoint may test the hold, if ever."""
        asker = Sighting(lane.route_id, lane.id, lane.endpoint, now_ms, now_ms)
        due_ms, ration = self.record.probes.due(self.scopes, self.seen, cause, asker, count > 1)
        return Probe(cause, lane.endpoint, due_ms, ration) if due_ms < math.inf else None

    def turns(self, quota_id: int) -> Turns:
        if (turns := self._turns.get(quota_id)) is None:
            if len(self._turns) >= _MOST_LINES:
                del self._turns[next(iter(self._turns))]
            turns = self._turns[quota_id] = Turns()
        return turns

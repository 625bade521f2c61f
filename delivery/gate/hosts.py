"""What one process knows of one host: its copy of the map, and the replies that it has seen."""

import math
import secrets
from collections import OrderedDict, deque
from collections.abc import Callable

import msgspec

from delivery.gate.newcomers import Newcomers
from delivery.gate.state import MAP_VERSION_LENGTH
from delivery.gate.terms import Lane, Probe
from delivery.gate.turns import Turns
from delivery.gate.wire import Proposal
from delivery.learning.scopes import Counter, ScopeMap, Sighting, revise
from delivery.learning.scopes.audits import Audits
from delivery.learning.scopes.joining import joined
from delivery.learning.scopes.probes import Probes
from delivery.learning.scopes.sightings import ROUNDING, shows_other_spenders, was_crowded_out

MOST_SIGHTINGS = 128
_MOST_LINES, _MOST_READERS = 64, 1024
_FEW_LANES = 4
_WATCHFUL_MS = 60_000  # for so long after an alarming reply, plain successes are evidence too


def key_of(host: int) -> str:
    return f"gate:host:{host}"


def map_from(text: str) -> ScopeMap:
    try:
        return msgspec.json.decode(text[MAP_VERSION_LENGTH:] or "{}", type=ScopeMap)
    except msgspec.DecodeError:  # another version's
        return ScopeMap()


def text_of(scopes: ScopeMap) -> str:
    return secrets.token_hex(MAP_VERSION_LENGTH // 2) + msgspec.json.encode(scopes).decode()


class Host:
    def __init__(self, id: int, on_change: Callable[["Host"], None]) -> None:
        self.name, self._on_change = str(id), on_change
        self.scopes, self.version = ScopeMap(), ""
        self.seen: deque[Sighting] = deque(maxlen=MOST_SIGHTINGS)
        self.watchful_until = 0.0
        self.newcomers, self.probes, self.audits = Newcomers(), Probes(), Audits()
        self._proposal: Proposal | None = None
        # By link and endpoint, the first reading of its window and the latest.
        self._readings: OrderedDict[tuple[int, int], tuple[Sighting, Sighting]] = OrderedDict()
        self._turns: dict[int, Turns] = {}
        self._alike = 0  # of the latest sightings, how many are of one lane and endpoint

    def adopt(self, text: str, now_ms: float) -> None:
        """Redis's map wins. What it lacks is found again from the next sightings."""
        before, self.scopes = self.scopes, map_from(text)
        self.version, self._proposal = text[:MAP_VERSION_LENGTH], None
        if self.scopes.forgotten_at > before.forgotten_at:
            self.seen.clear()
            self.probes, self.audits = Probes(), Audits()
        elif (told := self.scopes.refusal) and now_ms < told.open_by + ROUNDING:
            self._compare_refusals(told)

    def _compare_refusals(self, told: Sighting) -> None:
        if told not in self.seen:
            self.seen.append(told)
            self._alike = 0
            latest = {other.lane: other for other in self.seen if other.is_refused}
            for refusal in list(latest.values())[-_FEW_LANES - 1 :]:
                if refusal is not told:
                    self.change(joined(self.scopes, self.seen, refusal) or self.scopes)

    def change(self, scopes: ScopeMap) -> None:
        if scopes is not self.scopes:
            text = text_of(scopes)
            replaces = self._proposal.replaces if self._proposal else self.version
            self.scopes, self.version = scopes, text[:MAP_VERSION_LENGTH]
            self._proposal = Proposal(self.name, replaces, text)
            self._on_change(self)

    def take_proposal(self) -> Proposal | None:
        proposal, self._proposal = self._proposal, None
        return proposal

    def see(self, sighting: Sighting, link_id: int, cause: Sighting | None = None) -> None:
        """The link gave its `serial`. `cause` is of the hold that a probe went through."""
        seen = self.seen
        if cause and cause not in seen:
            seen.append(cause)
        if not sighting.is_refused:
            self.audits.earn()
        if sighting.is_alarming:
            self.watchful_until = sighting.heard_at + _WATCHFUL_MS
        self._alike = self._alike + 1 if seen and seen[-1].member == sighting.member else 1
        is_alone = self._alike > len(seen) and not self.scopes.pools
        if sighting.counter:
            self._check_for_others(sighting, sighting.counter, (link_id, sighting.endpoint))
        seen.append(sighting)
        scopes = self.scopes.unexpired(sighting.heard_at)
        scopes = scopes if is_alone else revise(scopes, seen, sighting)
        # A process that serves many lanes has evidence enough, and would change the map too often.
        if sighting.may_be_anothers and len({other.lane for other in seen}) <= _FEW_LANES:
            scopes = scopes.with_refusal(sighting)
        self.change(scopes)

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

    def plan_probe(self, lane: Lane, cause: Sighting, now_ms: float, count: int) -> Probe | None:
        """When a request of this lane and endpoint may test the hold, if ever."""
        asker = Sighting(lane.route_id, lane.id, lane.endpoint, now_ms, now_ms)
        due_ms, ration = self.probes.due(self.scopes, self.seen, cause, asker, count > 1)
        return Probe(cause, lane.endpoint, due_ms, ration) if due_ms < math.inf else None

    def turns(self, quota_id: int) -> Turns:
        if (turns := self._turns.get(quota_id)) is None:
            if len(self._turns) >= _MOST_LINES:
                del self._turns[next(iter(self._turns))]
            turns = self._turns[quota_id] = Turns()
        return turns

"""What all processes agree on about one host, and how each keeps its copy of that.

A process edits its copy at once, and proposes the result on its next trip to Redis. Of two
proposals that replace one version the first wins, and the loser's asks are sent back. It then
takes the winner's record, and makes its edits again.
"""

import secrets
from collections.abc import Callable

import msgspec
from msgspec import Struct, field

from delivery.gate.newcomers import NEW_FOR_S
from delivery.gate.state import RECORD_VERSION_LENGTH
from delivery.gate.terms import Lane, Probe
from delivery.gate.wire import Proposal
from delivery.learning.scopes import ScopeMap, Sighting
from delivery.learning.scopes.audits import Audits
from delivery.learning.scopes.probes import Probes

_PROBE_PATIENCE_MS = 5000


class Record(Struct):
    scopes: ScopeMap = field(default_factory=ScopeMap)
    probes: Probes = field(default_factory=Probes)
    audits: Audits = field(default_factory=Audits)
    probing: dict[str, float] = {}  # by lane and endpoint, until when a probe's reply is awaited
    starters: dict[str, float] = {}  # by process, until when it has a crowd of new lanes

    def send_probe(self, lane_id: int, probe: Probe, now_ms: float, wait_ms: float) -> None:
        """`wait_ms` is left of the hold."""
        if probe.ration:
            self.probes.sent(probe.ration, now_ms)
        else:
            self.audits.sent(now_ms, wait_ms)
        key = _probing_key(lane_id, probe.endpoint)
        self.probing = _running(self.probing, now_ms) | {key: now_ms + _PROBE_PATIENCE_MS}

    def end_probe(self, lane_id: int, probe: Probe) -> None:
        self.probing.pop(_probing_key(lane_id, probe.endpoint), None)

    def is_probing(self, lane: Lane, now_ms: float) -> bool:
        return now_ms < self.probing.get(_probing_key(lane.id, lane.endpoint), 0)

    def hear_audit(self, reply: Sighting) -> None:
        self.scopes = self.audits.heard(self.scopes, reply)

    def add_starter(self, process: str, now_ms: float) -> None:
        self.starters = _running(self.starters, now_ms) | {process: now_ms + NEW_FOR_S * 1000}


def _probing_key(lane_id: int, endpoint: int) -> str:
    return f"{lane_id} {endpoint}"


def _running(ends: dict[str, float], now_ms: float) -> dict[str, float]:
    return {key: end for key, end in ends.items() if end > now_ms}


Edit = Callable[[Record], None]


def key_of(host: int) -> str:
    return f"gate:host:{host}"


def record_from(text: str) -> Record:
    try:
        return msgspec.json.decode(text[RECORD_VERSION_LENGTH:] or "{}", type=Record)
    except msgspec.DecodeError:  # another version's
        return Record()


def text_of(record: Record, version: str = "") -> str:
    return (version or _new_version()) + msgspec.json.encode(record).decode()


def _new_version() -> str:
    return secrets.token_hex(RECORD_VERSION_LENGTH // 2)


class Replica:
    def __init__(self) -> None:
        self.record, self.version = Record(), ""
        self._base = ""  # the version in Redis, once the proposal that is on its way has won
        self._proposed: list[Edit] = []
        self._unsent: list[Edit] = []

    @property
    def is_ahead(self) -> bool:
        """Whether it has changes to propose."""
        return self.version != self._base

    def edit(self, edit: Edit, *, is_claim: bool = False) -> None:
        """A claim is made only once. It holds if the ask that goes with it is not sent back."""
        before = self.record.scopes
        edit(self.record)
        # Asks that wait for the same trip stay good, unless their chains may have changed.
        if not self.is_ahead or self.record.scopes is not before:
            self.version = _new_version()
        if not is_claim:
            self._unsent.append(edit)

    def take_proposal(self) -> Proposal | None:
        self._proposed, self._unsent = self._unsent, []
        if not self.is_ahead:
            return None
        replaces, self._base = self._base, self.version
        return Proposal(replaces, text_of(self.record, self.version))

    def settle(self, text: str | None) -> None:
        """Ends a trip. Redis sends its record if some ask or proposal showed it to be unknown."""
        edits, self._proposed = self._proposed + self._unsent, []
        if text is None or text[:RECORD_VERSION_LENGTH] == self._base:
            return
        before, self.record = self.record.scopes, record_from(text)
        self.version = self._base = text[:RECORD_VERSION_LENGTH]
        self._unsent = []
        if self.record.scopes.forgotten_at <= before.forgotten_at:
            for edit in edits:
                self.edit(edit)
        if self.record.scopes == before:  # so that `is` tells whether the map has changed
            self.record.scopes = before

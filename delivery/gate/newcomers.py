"""Lanes that start together on one host gather speed together.

Each alone would begin with a few requests, and many such would overrun a quota that they share
before the first reply could show it. Once a shared quota has refused some, the rest send one
request at a time: a single refusal is enough to join a lane to it.
"""

import math
from collections import OrderedDict, deque
from random import random

FIRST_ALLOWANCE = 16  # requests in flight, which the processes divide among them
# It grows gently until about a hundred requests have shown no small quota.
GENTLE_UP_TO, GENTLY, BRISKLY = 24, 1 / 8, 1 / 2
SILENCE_S = 0.15  # while replies take longer than this, it grows with time
DOUBLES_IN_S, HALVES_IN_S = 0.25, 5.0
NEW_FOR_S = 2.0  # so no lane is held back for longer, or twice that while a shared quota refuses
WARY_FOR_S = 1.0
CROWD = 5  # fewer lanes than this are left to their own slow starts
_SOONEST_S, _APART_S, _LATEST_S = 0.01, 0.001, 0.5
_MOST_KNOWN = 4096
_STEPS = 32  # in which a crowd is let go
_MOST_SHARES = 16  # smaller ones would have each of many lanes come back for every job


class Newcomers:
    def __init__(self) -> None:
        self.processes = 1  # those with a crowd, which are all taken to fare as this one does
        self._first_asked: OrderedDict[int, float] = OrderedDict()
        self._arrivals: deque[tuple[float, int]] = deque()
        self._given: dict[int, int] = {}  # to each lane of the crowd
        self._total = 0
        self._allowance, self._aged_at = float(FIRST_ALLOWANCE), -math.inf
        self._out, self._served_at = 0, -math.inf
        self._refused_at = -math.inf
        self._passed: set[int] = set()

    def is_new(self, lane_id: int, now: float) -> bool:
        if (since := self._first_asked.get(lane_id)) is None:
            # Were they all let go at one moment, their first bursts would be one flood.
            since = self._first_asked[lane_id] = now - lane_id % _STEPS / _STEPS * NEW_FOR_S / 2
            self._arrivals.append((now, lane_id))
            self._given.setdefault(lane_id, 0)
            if len(self._first_asked) > _MOST_KNOWN:
                self._first_asked.popitem(last=False)
        return now - since <= self._new_for_s(now)

    def is_crowded(self, now: float) -> bool:
        while self._arrivals and now - self._arrivals[0][0] > self._new_for_s(now):
            self._total -= self._given.pop(self._arrivals.popleft()[1], 0)
        return len(self._arrivals) >= CROWD

    def is_wary(self, now: float) -> bool:
        return now < self._refused_at + WARY_FOR_S

    def take(self, lane_id: int, count: int, now: float) -> int:
        """How many of its jobs a new lane may send."""
        self._age(now)
        if self.is_crowded(now):
            own = max(self._allowance / self.processes, 1)
            # Room is kept for lanes that are behind. One that ran ahead would seem to have a
            # quota of its own.
            is_ahead = self._given.get(lane_id, 0) * len(self._given) > self._total
            kept = own / 2 if is_ahead else 0
            room = max(int(own - kept) - self._out, 0)
            share = int(own) // min(len(self._arrivals), _MOST_SHARES)
            count = min(count, room, 1 if self.is_wary(now) else max(share, 1))
        if lane_id in self._given:
            self._given[lane_id] += count
            self._total += count
        self._out += count
        return count

    def poll_s(self) -> float:
        """When to ask again. A long line is spread out, so that asking costs little."""
        unserved = max(len(self._given) - self._total, 0)
        return _SOONEST_S + min(unserved * _APART_S, _LATEST_S) * random()

    def give_back(self, count: int, *, served: bool = False) -> None:
        if served and self._is_in_use():
            step = GENTLY if self._allowance < GENTLE_UP_TO else BRISKLY
            self._allowance += step * self.processes
            self._served_at = self._aged_at
        self._out -= count

    def note_pass(self, lane_id: int, now: float) -> None:
        """A lane that is served twice while a shared quota refuses is let go: it may not share."""
        if not self.is_wary(now) or len(self._passed) >= _MOST_KNOWN:
            self._passed.clear()
        elif lane_id in self._passed:
            self._first_asked[lane_id] = -math.inf
        else:
            self._passed.add(lane_id)

    def make_way(self, now: float) -> None:
        """A shared quota has refused one, and the lanes that haven't joined it yet may be next."""
        self._allowance, self._refused_at = max(self._allowance - 2, FIRST_ALLOWANCE), now

    def _is_in_use(self) -> bool:
        return self._out * self.processes >= self._allowance / 2

    def _new_for_s(self, now: float) -> float:
        return NEW_FOR_S * (2 if self.is_wary(now) else 1)

    def _age(self, now: float) -> None:
        elapsed, self._aged_at = min(now - self._aged_at, 60), now
        if not self._is_in_use():
            least = min(self._allowance * 2 ** (elapsed / DOUBLES_IN_S), FIRST_ALLOWANCE)
            self._allowance = max(self._allowance / 2 ** (elapsed / HALVES_IN_S), least)
            self._served_at = now
        elif now > self._served_at + SILENCE_S:
            grown = self._allowance * 2 ** (elapsed / DOUBLES_IN_S)
            self._allowance = min(grown, max(2 * self._out * self.processes + 1, self._allowance))

"""The lanes that wait for one shared quota, in one process. Each has one turn in a round.

That is fair to a small tenant beside a large one. Each lane in line has a slot of time to itself in
which to come back, which spares Redis a crowd that all ask at once.
"""

import math
from bisect import bisect_left, bisect_right

SLOT_S = 0.002
LONGEST_YIELD_S = 0.1  # a quota may open sooner than those in line were told
PATIENCE_S = 0.05  # a lane that is later than this may have gone to another process
_MOST_REMEMBERED = 4096


class Turns:
    def __init__(self) -> None:
        self._slots: list[int] = []  # those that are taken, in order
        self._lanes: list[int] = []  # and by whom
        self._slot_of: dict[int, int] = {}
        self._round = 0
        self._rounds: dict[int, int] = {}  # by lane, that of its next turn

    @property
    def has_line(self) -> bool:
        return bool(self._lanes)

    def yields_for_s(self, lane_id: int, now: float) -> float:
        """How long the lane is to wait for those of an earlier round that are about to ask."""
        for gone in (lane_id, *self._lanes[: self._place_at(now - PATIENCE_S)]):
            self._leave(gone)
        own = self._round_of(lane_id)
        for other in reversed(self._lanes[: self._place_at(now + LONGEST_YIELD_S)]):
            if self._round_of(other) < own:
                return self.line_up(lane_id, max(self._slot_of[other] * SLOT_S - now, SLOT_S), now)
        return 0

    def served(self, lane_id: int) -> None:
        self._round = self._round_of(lane_id)
        self._rounds[lane_id] = self._round + 1

    def line_up(self, lane_id: int, wait_s: float, now: float) -> float:
        """How long a lane is to wait, that the quota alone would let back after `wait_s`."""
        self._leave(lane_id)
        slots, wanted = self._slots, math.ceil((now + wait_s) / SLOT_S)
        # Up to the first free slot, slots and their places in the line rise together.
        first = bisect_left(slots, wanted)
        place = bisect_right(range(len(slots)), wanted - first, first, key=lambda n: slots[n] - n)
        slot = self._slot_of[lane_id] = wanted + place - first
        slots.insert(place, slot)
        self._lanes.insert(place, lane_id)
        return slot * SLOT_S - now

    def _round_of(self, lane_id: int) -> int:
        """A newcomer joins the next round, so that no stream of them starves a backlog."""
        if len(self._rounds) > _MOST_REMEMBERED:
            del self._rounds[next(iter(self._rounds))]
        return max(self._rounds.setdefault(lane_id, self._round + 1), self._round)

    def _place_at(self, time: float) -> int:
        return bisect_left(self._slots, time / SLOT_S)

    def _leave(self, lane_id: int) -> None:
        if (slot := self._slot_of.pop(lane_id, None)) is not None:
            place = bisect_left(self._slots, slot)
            del self._slots[place], self._lanes[place]

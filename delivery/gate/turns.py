"""The lanes that wait for one shared quota, in one process. Each has one turn in a round.

That is fair to a small tenant beside a large one. Each lane in line has a slot of time to itself in
which to come back. Slots follow the pace at which turns have been given, so that a job costs a few
asks however many lanes wait.
"""

import math
from bisect import bisect_left, insort
from collections import deque
from itertools import pairwise
from operator import itemgetter
from statistics import quantiles

SHORTEST_SLOT_S, LONGEST_SLOT_S = 0.002, 0.05  # sends are booked further ahead, so none is lost
ASKS_A_TURN = 3  # so that a quota which speeds up finds lanes to serve
FRONT = 16  # places, which are spaced by the turns of a burst; the rest are by the mean
LONG_LINE_S = 5  # beyond this slots shrink, since a quota may grow or prove not to be shared
LONGEST_YIELD_S = 0.1  # a quota may open sooner than those in line were told
PATIENCE_S = 0.05  # a lane that is later than this may have gone to another process
_FEW_TURNS, _TURNS_TIMED = 3, 128
_MOST_REMEMBERED = 4096


class Turns:
    def __init__(self) -> None:
        self._line: list[tuple[float, int]] = []  # when each lane is to come back, in order
        self._due_at: dict[int, float] = {}
        self._round = 0
        self._rounds: dict[int, int] = {}  # by lane, that of its next turn
        self._served_at: deque[float] = deque(maxlen=_TURNS_TIMED)
        self._burst_gap_s = self._mean_gap_s = 0.0

    @property
    def has_line(self) -> bool:
        return bool(self._line)

    def yields_for_s(self, lane_id: int, now: float) -> float:
        """How long the lane is to wait for those of an earlier round that are about to ask."""
        for gone in (lane_id, *map(itemgetter(1), self._line[: self._place_at(now - PATIENCE_S)])):
            self._leave(gone)
        own = self._round_of(lane_id)
        for due_at, other in reversed(self._line[: self._place_at(now + LONGEST_YIELD_S)]):
            if self._round_of(other) < own:
                return self.line_up(lane_id, max(due_at - now, SHORTEST_SLOT_S), now)
        return 0

    def served(self, lane_id: int, now: float) -> None:
        self._round = self._round_of(lane_id)
        self._rounds[lane_id] = self._round + 1
        self._served_at.append(now)
        if len(times := list(self._served_at)) > _FEW_TURNS:
            gaps = (later - earlier for earlier, later in pairwise(times[-FRONT:]))
            self._burst_gap_s = quantiles(gaps, method="inclusive")[0]
            self._mean_gap_s = (now - times[0]) / (len(times) - 1)

    def line_up(self, lane_id: int, wait_s: float, now: float) -> float:
        """How long a lane is to wait, that the quota alone would let back after `wait_s`."""
        self._leave(lane_id)
        soonest = now + wait_s
        if (due_at := self._free_in_front(soonest)) is not None:
            comes_at = due_at
        else:
            slot_s = self._slot_s(self._mean_gap_s)
            due_at = self._line[-1][0] + slot_s
            # A worker's look at a route costs far more than a lane, so these come back in groups.
            step_s = 2.0 ** math.floor(math.log2(FRONT * slot_s))
            comes_at = max(due_at // step_s * step_s, soonest)
        self._due_at[lane_id] = due_at
        insort(self._line, (due_at, lane_id))
        return comes_at - now

    def _free_in_front(self, time: float) -> float | None:
        slot_s, first = self._slot_s(self._burst_gap_s), self._place_at(time - SHORTEST_SLOT_S)
        for place in range(first, first + FRONT):
            if place == len(self._line) or self._line[place][0] >= time + slot_s:
                return time
            time = self._line[place][0] + slot_s
        return None

    def _slot_s(self, gap_s: float) -> float:
        longest_s = min(LONGEST_SLOT_S, LONG_LINE_S / (len(self._line) + 1))
        return max(min(gap_s / ASKS_A_TURN, longest_s), SHORTEST_SLOT_S)

    def _round_of(self, lane_id: int) -> int:
        """A newcomer joins the next round, so that no stream of them starves a backlog."""
        if len(self._rounds) > _MOST_REMEMBERED:
            del self._rounds[next(iter(self._rounds))]
        return max(self._rounds.setdefault(lane_id, self._round + 1), self._round)

    def _place_at(self, time: float) -> int:
        return bisect_left(self._line, (time,))

    def _leave(self, lane_id: int) -> None:
        if (due_at := self._due_at.pop(lane_id, None)) is not None:
            del self._line[bisect_left(self._line, (due_at, lane_id))]

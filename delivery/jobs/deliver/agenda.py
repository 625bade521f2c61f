"""When this process next looks at each route, and which lanes it leaves alone until then."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from delivery.jobs.deliver.backlogs import DueLane
from delivery.jobs.priority import PRIORITIES
from delivery.jobs.wake import waker

# A wait up to this long is timed in the process. A longer one becomes a Celery countdown.
LONGEST_OWN_WAIT_S = 1.0
_ROUTES_A_ROUND = 32
# Between the messages that share one backlog. The longer it lasts, the more workers have heard.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 2.0
# Replies come in bursts, and a round for each free slot would cost far more than its job.
_GATHER_S = 0.003

# Gives the Celery queues that this worker consumes from now.
Queues = Callable[[], Collection[str]]


class Round(NamedTuple):
    route_ids: list[int]  # to look at
    held: list[tuple[int, int]]  # their lanes to skip, each with its priority
    resumed: list[DueLane]  # if there is nothing to look at: lanes that are known to have due jobs


class Agenda:
    def __init__(self) -> None:
        self._look_at: dict[int, float] = {}
        # By lane and priority: when to ask the gate again at the latest.
        self._held: dict[tuple[int, int], tuple[DueLane, float]] = {}
        self._resumed: list[DueLane] = []
        self._freed_this_round: set[int] = set()
        self._changed = asyncio.Event()
        self._gathered = asyncio.Event()  # some lane has no more replies to wait for
        self._shared: dict[int, tuple[float, float]] = {}  # by route: when, and the pause after it
        self._closed = False

    def look_at(self, route_id: int, in_s: float = 0) -> None:
        """Every wait ends up here: a delay, a backoff, a Retry-After or the gate's pacing."""
        if in_s > LONGEST_OWN_WAIT_S or self._closed:
            waker.wake(route_id, in_s)
            return
        at = time.monotonic() + max(in_s, 0)
        if at < self._look_at.get(route_id, at + 1):
            self._look_at[route_id] = at
            self._changed.set()

    def look_at_all(self, route_ids: Iterable[int]) -> None:
        for route_id in route_ids:
            self.look_at(route_id)

    def hold(self, lane: DueLane, for_s: float) -> None:
        """Skips a lane that has due jobs, for so long or until one of its requests ends."""
        if lane.id in self._freed_this_round:
            self._resume(lane)
        else:
            self._held[lane.id, lane.priority] = lane, time.monotonic() + for_s
            self.look_at(lane.route_id, for_s)

    def free(self, lane_id: int, *, is_last: bool = False) -> None:
        """One of the lane's requests has ended, so the gate's answer may have changed."""
        if is_last:
            self._gathered.set()
        if lane_id in self._freed_this_round:
            return
        self._freed_this_round.add(lane_id)
        for priority in PRIORITIES:
            if held := self._held.pop((lane_id, priority), None):
                self._resume(held[0])

    def _resume(self, lane: DueLane) -> None:
        if lane.jobs_left and not self._closed:
            self._resumed.append(lane)
            self._changed.set()
        else:
            self.look_at(lane.route_id)

    def share(self, route_id: int) -> None:
        """Wakes another of the queue's workers, for a backlog that one round doesn't clear."""
        shared_at, pause_s = self._shared.get(route_id, (0, 0))
        if (now := time.monotonic()) >= shared_at + pause_s:
            has_lasted = now < shared_at + pause_s + _FIRST_PAUSE_S
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S) if has_lasted else _FIRST_PAUSE_S
            self._shared[route_id] = now, pause_s
            waker.wake(route_id)

    def close(self) -> None:
        """Hands this worker's waits, and any that arise while it drains, to the other workers."""
        self._closed, now = True, time.monotonic()
        self._look_at |= {lane.route_id: now for lane in self._resumed}
        waker.wake_all((route_id, at - now) for route_id, at in self._look_at.items())
        self._look_at, self._resumed = {}, []
        self._changed.set()

    async def next_round(self) -> Round:
        """Waits for something to change."""
        self._changed.clear()
        wait_s = min(self._look_at.values(), default=float("inf")) - time.monotonic()
        if wait_s > 0 and not self._resumed:
            await _wait(self._changed, min(wait_s, 60) + 0.001)  # timers round down to the ms
        if self._resumed and not self._gathered.is_set():
            await _wait(self._gathered, _GATHER_S)
        self._gathered.clear()
        now = time.monotonic()
        due = [route_id for route_id, at in self._look_at.items() if at <= now][:_ROUTES_A_ROUND]
        for route_id in due:
            del self._look_at[route_id]
        self._freed_this_round.clear()
        resumed, self._resumed = self._resumed, []
        if not due:
            return Round([], [], resumed)
        # What is found there may outrank them, so all are weighed together.
        due = list({*due, *(lane.route_id for lane in resumed)})
        return Round(due, self._still_held(set(due), now), [])

    def _still_held(self, route_ids: set[int], now: float) -> list[tuple[int, int]]:
        keys = []
        for key, (lane, until) in list(self._held.items()):
            if lane.route_id in route_ids:
                if until <= now:
                    del self._held[key]
                else:
                    keys.append(key)
                    self.look_at(lane.route_id, until - now)
        return keys


async def _wait(event: asyncio.Event, at_most_s: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(at_most_s):
            await event.wait()

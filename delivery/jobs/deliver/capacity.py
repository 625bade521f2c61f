"""How many jobs, and how many bytes of them, one worker process takes on."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import Protocol

from django.conf import settings

from delivery.jobs.deliver.claims import Claimed
from delivery.shares import Shares

_SLOTS = 6000
# A job that gets no room only waits, so a worker keeps more free than a web process does.
_RATIO = 3


class Backlog(Protocol):
    route_id: int
    id: int
    jobs: int
    largest_size: int


class Capacity:
    def __init__(self) -> None:
        self.held: set[Claimed] = set()
        self._slots = Shares(_SLOTS, ratio=_RATIO)
        self._bytes = Shares(settings.RELAY_MAX_HELD_BYTES, ratio=_RATIO)
        self.by_lane = self._slots.by_lane

    def allot(self, lanes: Sequence[Backlog]) -> list[int]:
        """How many jobs each lane may start, should they all start that many at once."""
        # A request is held twice over while it is claimed and decrypted.
        counts, spare_bytes = [], self._bytes.free // 2
        for lane in lanes:
            size = max(lane.largest_size, 1)
            count = min(
                lane.jobs,
                self._slots.room(lane.route_id, lane.id),
                # A job larger than the whole limit goes alone.
                self._bytes.room(lane.route_id, lane.id, min(size, self._bytes.total)),
                max(spare_bytes // (2 * size), int(spare_bytes > 0)),
            )
            spare_bytes -= count * size
            self._add(lane.route_id, lane.id, count, count * lane.largest_size)
            counts.append(count)
        for lane, count in zip(lanes, counts, strict=True):
            self._add(lane.route_id, lane.id, -count, -count * lane.largest_size)
        return counts

    def take(self, jobs: list[Claimed]) -> None:
        self.held.update(jobs)
        self._count(jobs, 1)

    def give_back(self, jobs: list[Claimed]) -> None:
        self.held.difference_update(jobs)
        self._count(jobs, -1)

    def _count(self, jobs: list[Claimed], sign: int) -> None:
        for (route_id, lane_id), run in groupby(jobs, attrgetter("route_id", "lane_id")):
            sizes = [job.size for job in run]
            self._add(route_id, lane_id, sign * len(sizes), sign * sum(sizes))

    def _add(self, route_id: int, lane_id: int, count: int, size: int) -> None:
        self._slots.add(route_id, lane_id, count)
        self._bytes.add(route_id, lane_id, size)

"""The due jobs that a round deals with: those of a lane, or of one of its strands."""

import math
import random
from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace
from psycopg.types.json import Json

from delivery.sending.strands import Strand
from delivery.storage import sql
from delivery.storage.connections import Pool, fetch

_MOST_STRANDS = 32  # of one lane, in one round
_OTHER_STRANDS_IN_S = 5


class DueLane(Struct):
    """A row of `due_lanes`: the jobs of one priority in one lane."""

    route_id: int
    due_in_s: float
    id: int
    priority: int
    version: int
    # More of its route's lanes are due than one round takes.
    crowded: bool
    jobs: int
    has_more: bool
    mean_size: int
    largest_size: int
    # If the counts are of one strand only.
    strand: Strand | None = None
    # The lane may have other jobs to send by then, whatever holds these.
    others_in_s: float = math.inf
    # It goes ahead of higher priorities, for the tenth that it is owed.
    at_most: int | None = None
    # A higher priority waits for the same quota.
    gives_way: bool = False
    # How many the next round may ask for without counting again.
    jobs_left: int = 0


async def strands_of(pool: Pool, lanes: list[DueLane], most_jobs: int) -> dict[int, list[DueLane]]:
    """By lane, its strands that have due jobs, in a random order. Sets each one's `others_in_s`."""
    by_id = {lane.id: lane for lane in lanes}
    # Where a lane has more strands than a round takes, each round begins somewhere else.
    starts = [
        {"id": lane.id, "priority": lane.priority, "start": random.getrandbits(31)}
        for lane in lanes
    ]
    rows = await fetch(
        pool, sql.due_strands, lanes=Json(starts), limit=_MOST_STRANDS, jobs=most_jobs
    )
    random.shuffle(rows)
    found, counts = defaultdict(list), defaultdict[int, int](int)
    for lane_id, endpoint, limit_key, due_in_s, jobs, mean_size, largest_size in rows:
        lane = by_id[lane_id]
        counts[lane_id] += 1
        if counts[lane_id] == _MOST_STRANDS:
            lane.others_in_s = min(lane.others_in_s, _OTHER_STRANDS_IN_S)
        if not jobs:
            lane.others_in_s = min(lane.others_in_s, due_in_s)
            continue
        sizes = {"mean_size": mean_size, "largest_size": largest_size}
        strand = Strand(endpoint, limit_key)
        found[lane_id].append(
            replace(lane, jobs=jobs, has_more=jobs == most_jobs, strand=strand, **sizes)
        )
    return found

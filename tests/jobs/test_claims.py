"""What one claim takes."""

import asyncio

import pytest

from delivery.jobs.deliver.claims import CLAIM_DUE, CLAIM_IN_STRAND, Portion, claim_in_lanes
from delivery.jobs.submit.options import Options
from delivery.jobs.submit.store import JobStore
from delivery.jobs.submit.submission import new_submission
from delivery.sending.request import Request
from delivery.sending.strands import Strand
from delivery.storage.connections import database_pool
from routes_app.config import Caller

SIZES = [10, 10, 1000, 1000, 10]


@pytest.mark.parametrize("statement", [CLAIM_DUE, CLAIM_IN_STRAND], ids=["lane", "strand"])
@pytest.mark.parametrize(
    ("jobs", "most_bytes", "taken"), [(9, None, 5), (4, 9000, 4), (9, 100, 3), (9, 0, 1)]
)
def test_it_ends_with_the_job_that_passes_its_bytes(
    stored_route, statement, jobs, most_bytes, taken
):
    async def claimed_sizes():
        async with database_pool(size=1) as pool:
            for size in SIZES:
                request = Request("POST", "", "", [], bytes(size))
                new = new_submission(stored_route, Caller(1, "send", None), request, Options())
                await JobStore(pool).submit(new)
            portion = Portion(new.job.lane_id, jobs, most_bytes, Strand(new.job.endpoint, 0))
            return [job.size for job in await claim_in_lanes(pool, statement, 0, [portion])]

    assert sorted(asyncio.run(claimed_sizes())) == sorted(SIZES[:taken])

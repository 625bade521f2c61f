"""When a worker counts a lane's due jobs again, and when it goes on with the count that it has."""

import pytest

from delivery.jobs.deliver.agenda import Agenda, Round
from delivery.jobs.deliver.backlogs import DueLane
from tests.simulation import virtual_time


def full_lane(jobs_left):
    return DueLane(1, 0, 7, 0, 1, False, 256, True, 10, 10, jobs_left=jobs_left)


def round_after_a_reply(lane, news_of=()):
    async def main():
        agenda = Agenda()
        agenda.hold(lane, 1)
        agenda.free(lane.id)
        agenda.look_at_all(news_of)
        return await agenda.next_round()

    return virtual_time.run(main())


def test_a_lane_that_is_known_to_have_more_is_resumed():
    lane = full_lane(200)
    assert round_after_a_reply(lane) == Round([], [], [lane])


@pytest.mark.parametrize(("jobs_left", "news_of", "routes"), [(0, [], [1]), (200, [2], [1, 2])])
def test_it_is_counted_again_once_used_up_or_if_other_work_may_outrank_it(
    jobs_left, news_of, routes
):
    round = round_after_a_reply(full_lane(jobs_left), news_of)
    assert (sorted(round.route_ids), round.resumed) == (routes, [])

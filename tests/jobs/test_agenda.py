"""When a worker counts a lane's due jobs again, and when it goes on with the count that it has."""

import asyncio
from types import SimpleNamespace

import pytest

from delivery.jobs.deliver import agenda as agenda_module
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


@pytest.mark.parametrize(("last_reply_s", "waits_s"), [(0, 0), (0.001, 0.001), (5, 0.003)])
def test_a_round_waits_a_little_for_the_rest_of_a_lanes_replies(last_reply_s, waits_s):
    async def main():
        agenda, loop = Agenda(), asyncio.get_running_loop()
        agenda.hold(lane := full_lane(200), 1)
        agenda.free(lane.id)
        loop.call_later(last_reply_s, lambda: agenda.free(lane.id, is_last=True))
        await agenda.next_round()
        return loop.time()

    assert virtual_time.run(main()) == pytest.approx(waits_s)


@pytest.mark.parametrize(("jobs_left", "news_of", "routes"), [(0, [], [1]), (200, [2], [1, 2])])
def test_it_is_counted_again_once_used_up_or_if_other_work_may_outrank_it(
    jobs_left, news_of, routes
):
    round = round_after_a_reply(full_lane(jobs_left), news_of)
    assert (sorted(round.route_ids), round.resumed) == (routes, [])


def test_a_lasting_backlog_is_shared_ever_more_seldom_and_a_new_one_promptly(monkeypatch):
    agenda, now, woken_at = Agenda(), 0, []
    monkeypatch.setattr(agenda_module, "time", SimpleNamespace(monotonic=lambda: 100 + now))
    monkeypatch.setattr(agenda_module.waker, "wake", lambda route_id: woken_at.append(now))
    for eighth in [*range(48), *range(80, 84)]:
        now = eighth / 8
        agenda.share(1)
    assert woken_at == [0, 0.25, 0.75, 1.75, 3.75, 5.75, 10, 10.25]

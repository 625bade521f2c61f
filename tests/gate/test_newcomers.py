import pytest

from delivery.gate.newcomers import FIRST_ALLOWANCE, Newcomers


def arrived(count):
    newcomers = Newcomers()
    assert all(newcomers.is_new(lane, 0) for lane in range(count))
    return newcomers


def test_a_crowd_of_new_lanes_begins_with_one_request_each():
    newcomers = arrived(1000)
    granted = [newcomers.take(lane, 5, 0) for lane in range(1000)]
    assert (max(granted), sum(granted)) == (1, FIRST_ALLOWANCE)


def test_once_the_host_has_served_many_a_new_lane_sends_its_few_jobs_at_once():
    newcomers, lanes, granted = arrived(4000), iter(range(4000)), []
    while max(granted, default=0) < 5:
        granted = [newcomers.take(next(lanes), 5, 0) for _ in range(64)]
        for _ in range(sum(granted)):
            newcomers.give_back(1, served=True)
    assert next(lanes) < 2000


@pytest.mark.parametrize(
    ("passes", "is_new"), [([0.1], True), ([0.1, 0.2], False), ([0.1, 1.5], True)]
)
def test_a_lane_that_is_served_twice_while_others_are_refused_is_let_go(passes, is_new):
    newcomers = arrived(20)
    newcomers.make_way(0)
    for now in passes:
        newcomers.note_pass(7, now)
    newcomers.make_way(1.6)
    assert (newcomers.is_new(7, 1.6), newcomers.is_new(8, 1.6)) == (is_new, True)


def test_a_crowd_is_let_go_little_by_little():
    newcomers = arrived(200)
    left = [sum(newcomers.is_new(lane, now) for lane in range(200)) for now in (1, 1.5, 2.001)]
    assert (left[0], left[2]) == (200, 0)
    assert 50 < left[1] < 150


def test_lanes_that_always_ask_first_do_not_run_ahead_of_the_crowd():
    newcomers, sent = arrived(20), dict.fromkeys(range(20), 0)
    for _ in range(100):
        for lane in sent:
            sent[lane] += newcomers.take(lane, 50, 0)
        newcomers.give_back(1)
    assert max(sent.values()) - min(sent.values()) <= 2

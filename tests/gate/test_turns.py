"""The line of lanes that wait for one shared quota."""

import random
from collections import Counter
from itertools import pairwise
from statistics import median

import pytest

from delivery.gate.turns import FRONT, LONGEST_YIELD_S, PATIENCE_S, SHORTEST_SLOT_S, Turns


def after_turns_at(times):
    turns = Turns()
    for time in times:
        turns.served(-1, time)
    return turns


@pytest.mark.parametrize("seed", range(5))
def test_no_lane_comes_back_too_soon_nor_in_front_with_another(seed):
    dice, turns, waits = random.Random(seed), Turns(), {}
    for _ in range(500):
        lane, wanted_s = dice.randrange(FRONT), dice.uniform(0, 0.05)
        waits[lane] = turns.line_up(lane, wanted_s, 0)
        assert waits[lane] >= wanted_s
        gaps = [later - earlier for earlier, later in pairwise(sorted(waits.values()))]
        assert min(gaps, default=1) > 0.99 * SHORTEST_SLOT_S


@pytest.mark.parametrize(("turn_s", "slot_s"), [(0.001, 0.002), (0.06, 0.02), (60, 0.05)])
def test_slots_follow_an_even_pace(turn_s, slot_s):
    turns = after_turns_at(n * turn_s for n in range(-50, 0))
    waits = [turns.line_up(lane, 1, 0) for lane in range(FRONT)]
    assert waits == pytest.approx([1 + place * slot_s for place in range(FRONT)])


def test_lanes_behind_the_front_come_back_in_groups_that_it_can_hold():
    turns = after_turns_at(n * 0.06 for n in range(-50, 0))
    groups = Counter([turns.line_up(lane, 1.1, 0) for lane in range(200)][FRONT:])
    assert min(groups) >= 1.1
    assert FRONT / 2 <= median(groups.values()) <= max(groups.values()) <= FRONT


def test_a_window_opens_to_a_close_front_and_the_rest_come_at_its_mean_pace():
    turns = after_turns_at(window + n / 1000 for window in range(-6, 0) for n in range(20))
    waits = [turns.line_up(lane, 1, 0) for lane in range(FRONT + 60)]
    assert waits[FRONT - 1] < 1.04
    assert waits[-1] == pytest.approx(1.9, abs=0.2)


def test_a_very_long_line_is_not_stretched_to_its_quotas_pace():
    turns = after_turns_at(range(-50, 0))
    assert max(turns.line_up(lane, 0, 0) for lane in range(5000)) < 30


def after_a_turn_of_lane_1(other_waits_s):
    turns = Turns()
    turns.yields_for_s(2, 0)
    turns.line_up(2, other_waits_s, 0)
    turns.served(1, 0)
    return turns


def test_a_lane_that_had_its_turn_goes_behind_one_that_had_none():
    turns = after_a_turn_of_lane_1(0.05)
    assert turns.yields_for_s(1, 0) > 0.05
    assert not turns.yields_for_s(2, 0.05)
    turns.served(2, 0.05)
    turns.line_up(2, 0.01, 0.05)
    assert not turns.yields_for_s(1, 0.055)


@pytest.mark.parametrize(("waits_s", "now"), [(2 * LONGEST_YIELD_S, 0), (0.01, 0.02 + PATIENCE_S)])
def test_nobody_waits_for_a_lane_that_is_far_off_or_overdue(waits_s, now):
    assert not after_a_turn_of_lane_1(waits_s).yields_for_s(1, now)


def test_a_stream_of_newcomers_starves_no_backlog():
    turns = after_a_turn_of_lane_1(0.01)
    turns.yields_for_s(2, 0.01)
    turns.served(2, 0.01)
    turns.yields_for_s(3, 0.01)
    turns.line_up(3, 0.01, 0.01)
    assert not turns.yields_for_s(1, 0.012)

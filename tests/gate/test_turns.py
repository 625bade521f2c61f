"""The line of lanes that wait for one shared quota."""

import random

import pytest

from delivery.gate.turns import LONGEST_YIELD_S, PATIENCE_S, SLOT_S, Turns


@pytest.mark.parametrize("seed", range(5))
def test_each_lane_gets_the_first_free_slot_after_its_wait(seed):
    dice, turns, taken = random.Random(seed), Turns(), {}
    for _ in range(500):
        lane, wanted = dice.randrange(60), dice.randrange(1, 100)
        taken.pop(lane, None)
        taken[lane] = min(set(range(wanted, 200)) - set(taken.values()))
        wait_s = turns.line_up(lane, (wanted - 0.5) * SLOT_S, 0)
        assert wait_s == pytest.approx(taken[lane] * SLOT_S)


def after_a_turn_of_lane_1(other_waits_s):
    turns = Turns()
    turns.yields_for_s(2, 0)
    turns.line_up(2, other_waits_s, 0)
    turns.served(1)
    return turns


def test_a_lane_that_had_its_turn_goes_behind_one_that_had_none():
    turns = after_a_turn_of_lane_1(0.05)
    assert turns.yields_for_s(1, 0) > 0.05
    assert not turns.yields_for_s(2, 0.05)
    turns.served(2)
    turns.line_up(2, 0.01, 0.05)
    assert not turns.yields_for_s(1, 0.055)


@pytest.mark.parametrize(("waits_s", "now"), [(2 * LONGEST_YIELD_S, 0), (0.01, 0.02 + PATIENCE_S)])
def test_nobody_waits_for_a_lane_that_is_far_off_or_overdue(waits_s, now):
    assert not after_a_turn_of_lane_1(waits_s).yields_for_s(1, now)


def test_a_stream_of_newcomers_starves_no_backlog():
    turns = after_a_turn_of_lane_1(0.01)
    turns.yields_for_s(2, 0.01)
    turns.served(2)
    turns.yields_for_s(3, 0.01)
    turns.line_up(3, 0.01, 0.01)
    assert not turns.yields_for_s(1, 0.012)

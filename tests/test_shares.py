from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from delivery.jobs.deliver.capacity import Capacity
from delivery.shares import Shares

MB = 2**20


def fill(shares, route, lane, size=1, most=10**9):
    count = 0
    while count < most and shares.room(route, lane, size):
        shares.add(route, lane, size)
        count += 1
    return count


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5), st.integers(1, 1200))))
def test_the_whole_is_never_exceeded_and_all_comes_back(asks):
    shares, taken = Shares(1000, ratio=3), []
    for route, lane, size in asks:
        lane += 10 * route
        taken.append((route, lane, shares.room(route, lane, size) * size))
        shares.add(*taken[-1])
        assert shares.free >= 0
    for route, lane, amount in taken:
        shares.add(route, lane, -amount)
    assert (shares.free, shares.by_route, shares.by_lane) == (1000, {}, {})


def test_three_hundred_hanging_lanes_leave_slots_for_their_route_and_for_others():
    shares = Shares(6000, ratio=3)
    assert all(fill(shares, 1, lane, most=100) for lane in range(300))
    assert shares.room(2, -1) >= 100


def test_a_hundred_hanging_routes_leave_slots_for_another():
    shares = Shares(6000, ratio=3)
    assert all(fill(shares, route, route) for route in range(100))


@pytest.mark.parametrize("size", [MB, 3 * MB, 10 * MB])
def test_hanging_lanes_of_large_bodies_leave_room_for_small_ones_and_for_a_batch(size):
    shares = Shares(256 * MB, ratio=3)
    for lane in range(300):
        fill(shares, 1, lane, size)
    assert shares.room(1, -1, 10_000)
    assert shares.room(2, None, 50 * MB)


def test_one_lane_may_have_ten_thousand_calls_waiting():
    assert Shares(16_000, ratio=7).room(1, 1) >= 10_000


def backlog(lane, size, jobs=100):
    return SimpleNamespace(route_id=lane, id=lane, jobs=jobs, largest_size=size)


def test_a_round_counts_what_it_has_allotted_and_keeps_none_of_it():
    capacity, lanes = Capacity(), [backlog(lane, 10 * MB) for lane in range(64)]
    counts = capacity.allot(lanes)
    assert 0 < sum(counts) * 10 <= 256 / 2 + 10
    assert capacity.allot(lanes) == counts


def test_a_job_larger_than_the_limit_goes_alone():
    assert Capacity().allot([backlog(1, 300 * MB), backlog(2, 300 * MB)]) == [1, 0]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.sampled_from([1, 3, 7]), st.integers(0, 1000), st.integers(1, 1000))
def test_the_quick_answer_is_the_full_one(ratio, held, size):
    shares = Shares(1000, ratio=ratio)
    shares.add(1, 1, held)
    assert shares.fits(1, 1, size) == bool(shares.room(1, 1, size))


def test_what_a_route_holds_fits_in_a_lane_just_as_if_it_were_new():
    shares = Shares(1000, ratio=3)
    while is_room := shares.fits(1, 7):
        shares.add(1, None, 1)
        assert shares.fits_in_lane(1, 7, 1) == is_room
        shares.assign(7, 1)
    shares.add(1, None, 1)
    assert (shares.fits_in_lane(1, 7, 1), shares.fits_in_lane(1, 8, 1)) == (False, True)

import asyncio
import random

import pytest

from tests.gate.bench import OK, in_virtual_time, lane, now, refused, until


async def serve(bench, count):
    """Lets in `count` jobs of a backlog, as quickly as the gate sends them."""
    while count:
        count -= await bench.exchange(lane(), OK, min(count, 50))
        await asyncio.sleep(0.005)


@in_virtual_time
async def test_a_burst_and_a_long_wait_teach_a_window(bench):
    await serve(bench, 60)
    await bench.exchange(lane(), refused(3), 8)
    await serve(bench, 1)
    assert bench.state(lane()).learned_rate == pytest.approx(20)


@in_virtual_time
async def test_a_refusal_that_never_recurs_is_soon_forgotten(bench):
    await serve(bench, 22)
    await bench.exchange(lane(), refused(10), 8)
    await serve(bench, 500)
    assert now() < 12.5
    assert bench.state(lane()).learned_rate is None


@in_virtual_time
async def test_a_doubtful_window_is_tested_though_the_lane_has_calls(bench):
    await bench.answer([await bench.call(lane())])
    await serve(bench, 101)
    await bench.exchange(lane(), refused(600), 8)
    await until(600)
    await serve(bench, 500)
    assert now() < 610


@in_virtual_time
async def test_a_served_try_ends_the_long_hold_of_a_learned_window(bench):
    await serve(bench, 41)
    await bench.exchange(lane(), refused(3600), 8)
    await until(3602)
    await serve(bench, 41)
    await until(now() + 901)
    assert await bench.exchange(lane(), OK, 9) == 1
    await until(now() + 1)
    assert await bench.jobs(lane(), 9)


@in_virtual_time
async def test_what_a_lane_remembers_of_its_traffic_stays_small(bench):
    for _ in range(1500):
        await bench.exchange(lane(), OK, random.choice([1, 8]))
        await asyncio.sleep(random.choice([0.01, 0.3, 5]))
    assert bench.redis.strlen("gate:lane:1") < 4000


@in_virtual_time
async def test_a_lone_request_that_is_refused_keeps_its_own_backoff(bench):
    for _ in range(10):
        assert await bench.exchange(lane(), refused()) == 1


@in_virtual_time
async def test_refusals_with_no_success_hold_a_backlog_but_not_calls(bench):
    await bench.exchange(lane(), refused(), 8)
    assert not await bench.jobs(lane(), 8)
    await bench.call(lane(), within_s=0.01)


@in_virtual_time
async def test_refusals_about_one_object_teach_nothing(bench):
    await serve(bench, 20)
    for _ in range(3):
        assert await bench.exchange(lane(), refused(about_one_object=True), 8) == 8

import asyncio

import pytest

from delivery.gate import probe_now
from delivery.verdicts import judge
from tests.gate.bench import FAILED, OK, UNAUTHORIZED, in_virtual_time, lane, now
from tests.simulation.virtual_time import clock


@pytest.mark.parametrize(
    ("verdict", "count", "opens"),
    [(FAILED, 4, False), (FAILED, 5, True), (UNAUTHORIZED, 1, False), (UNAUTHORIZED, 2, True)],
)
@in_virtual_time
async def test_how_long_a_run_opens_it(bench, verdict, count, opens):
    await bench.exchange(lane(), verdict, count)
    health = await bench.gate.health(lane())
    assert (health.failures, health.breaker_open) == (count, opens)


@in_virtual_time
async def test_jobs_that_were_slow_to_claim_are_a_crowd_all_the_same(bench):
    tickets = (await bench.gate.ask_jobs(lane(), 8, 0)).tickets
    await asyncio.sleep(0.15)
    assert all([await bench.gate.await_turn(ticket) for ticket in tickets])
    await bench.answer(tickets, FAILED)
    assert bench.events == ["breaker_opened"]


@in_virtual_time
async def test_a_lone_job_keeps_its_own_backoff(bench):
    for _ in range(10):
        assert await bench.exchange(lane(), FAILED) == 1


@in_virtual_time
async def test_failures_among_successes_do_not_open_it(bench):
    for run in (1, 2, 1, 3, 2, 4, 5, 6):
        await bench.exchange(lane(), FAILED, run)
        await bench.exchange(lane(), OK, 2)
    assert bench.events == []


@in_virtual_time
async def test_an_outage_costs_few_probes_and_is_announced_once(bench):
    sent = []
    while now() < 12:
        sent.append(await bench.exchange(lane(), FAILED, 100))
        await asyncio.sleep(0.02)
    assert max(sent[1:]) == 1
    assert 15 < sum(sent) < 30
    await asyncio.sleep(3)
    assert await bench.exchange(lane(), OK, 100) == 1
    assert await bench.exchange(lane(), OK, 100) == 8
    assert bench.events == ["breaker_opened", "breaker_closed"]


@in_virtual_time
async def test_calls_pass_and_count_as_probes(bench):
    await bench.exchange(lane(), FAILED, 8)
    assert "breaker" in bench.state(lane()).waiting_because
    await bench.answer([await bench.call(lane())])
    assert await bench.exchange(lane(), OK, 5) == 5


@in_virtual_time
async def test_an_operator_can_have_it_probe_at_once(bench):
    await bench.exchange(lane(), UNAUTHORIZED, 8)
    assert not await bench.jobs(lane())
    probe_now(bench.redis, lane().route_id, now_s=clock())
    assert len(await bench.jobs(lane(), 8)) == 1


@in_virtual_time
async def test_503s_that_stay_are_an_outage_and_teach_no_limit(bench):
    unavailable, sent = judge(503, [], now=0), 0
    for _ in range(20):
        await bench.exchange(lane(), OK, 8)
    while now() < 12:
        sent += await bench.exchange(lane(), unavailable, 8)
        await asyncio.sleep(0.02)
    assert sent < 40
    await asyncio.sleep(3)
    assert await bench.exchange(lane(), OK, 100) == 1
    assert await bench.exchange(lane(), OK, 100) == 8
    assert bench.events == ["breaker_opened", "breaker_closed"]
    assert bench.state(lane()).learned_rate is None

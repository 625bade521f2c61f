import asyncio
import random

import pytest

from delivery.gate import GateShut
from routes_app.limits import RateLimit
from tests.gate.bench import in_virtual_time, lane, now, until
from tests.simulation.virtual_time import clock


async def offsets_ms(gate, lane, count):
    grant = await gate.ask_jobs(lane, count, 0)
    times = [round((ticket.send_at - clock()) * 1000) for ticket in grant.tickets]
    for ticket in grant.tickets:
        ticket.send_at = 0
        assert await gate.await_turn(ticket)
        gate.release(ticket)
    return times


# Each row: the time in seconds, how many are asked for, and the send times given, in ms from then.
@pytest.mark.parametrize(
    ("limit", "table"),
    [
        (
            RateLimit(50, 1000, per="partition"),
            [(0, 8, [0, 21, 42, 62, 83]), (0.05, 8, [54, 75, 96]), (5, 1, [0])],
        ),
        (
            RateLimit(1, 1000, burst=3),
            [(0, 5, [0, 0, 0]), (0.5, 1, []), (0.95, 2, [50]), (3, 5, [0, 0]), (60, 5, [0, 0, 0])],
        ),
        (RateLimit(2, 60_000), [(0, 2, [0]), (30, 1, []), (30.25, 2, [0]), (60, 1, [])]),
    ],
)
@in_virtual_time
async def test_send_times(bench, limit, table):
    for time_s, count, expected in table:
        await until(time_s)
        assert await offsets_ms(bench.gate, lane(limit), count) == expected, time_s


@pytest.mark.parametrize(("per", "given"), [("route", 0), ("partition", 1)])
@in_virtual_time
async def test_lanes_share_only_a_limit_of_the_route(bench, per, given):
    limit = RateLimit(1, 1000, per=per)
    assert await bench.exchange(lane(limit, id=1)) == 1
    assert await bench.exchange(lane(limit, id=2)) == given


@in_virtual_time
async def test_an_edited_limit_applies_at_once_and_keeps_what_was_spent(bench):
    assert await bench.exchange(lane(RateLimit(1, 60_000))) == 1
    assert await bench.exchange(lane(RateLimit(2, 60_000))) == 0
    assert await bench.exchange(lane(RateLimit(6000, 60_000))) == 1


@in_virtual_time
async def test_unsent_tickets_go_back_into_the_bucket(bench):
    hourly = lane(RateLimit(5, 3_600_000, burst=5))
    for ticket in (await bench.gate.ask_jobs(hourly, 5, 0)).tickets:
        bench.gate.release(ticket)
    assert await bench.exchange(hourly, count=8) == 5


@in_virtual_time
async def test_a_lone_job_gets_its_turn_beside_another_lanes_backlog(bench):
    limit = RateLimit(10, 1000)
    backlog = asyncio.create_task(bench.drain(lane(limit, id=1), 3))
    await until(1)
    grant = await bench.gate.ask_jobs(lane(limit, id=2), 1, 0)
    if not grant.tickets:
        await asyncio.sleep(grant.ask_again_s)
        assert await bench.jobs(lane(limit, id=2))
    backlog.cancel()


@in_virtual_time
async def test_a_job_that_is_always_claimed_too_late_still_goes(bench):
    (ticket,) = (await bench.gate.ask_jobs(lane(RateLimit(1, 1000)), 1, 0)).tickets
    await asyncio.sleep(0.1)
    assert await bench.gate.await_turn(ticket)
    await until(1.05)
    await bench.answer([ticket])
    assert bench.state(ticket.lane).in_flight == 0
    assert await offsets_ms(bench.gate, ticket.lane, 1) == []


@pytest.mark.parametrize("seed", range(4))
@in_virtual_time
async def test_no_window_holds_more_than_its_limit(bench, seed):
    """Calls and jobs, in two processes that stall, on two lanes, with tickets given back."""
    dice = random.Random(seed)
    limits = RateLimit(dice.randint(5, 60), 1000), RateLimit(dice.randint(40, 200), 4000)
    sent = []

    async def send_jobs(gate, lane):
        while True:
            grant = await gate.ask_jobs(lane, dice.randint(1, 20), 0)
            for ticket in grant.tickets:
                await asyncio.sleep(dice.choice([0] * 20 + [0.02, 0.3]))
                if dice.random() < 0.95 and await gate.await_turn(ticket):
                    sent.append(now())
                gate.release(ticket)
            await asyncio.sleep(grant.ask_again_s or 0.001)

    async def send_calls(gate, lane):
        while True:
            await asyncio.sleep(dice.expovariate(2))
            gate.release(await bench.call(lane, gate=gate))
            sent.append(now())

    gates = bench.gate, bench.another_process()
    senders = [
        asyncio.create_task(send(gate, lane(*limits, id=lane_id)))
        for send in (send_jobs, send_calls)
        for lane_id, gate in enumerate(gates)
    ]
    await asyncio.wait(senders, timeout=10)
    assert all(sender.cancel() for sender in senders)
    assert len(sent) > 5 * min(limit.limit * 1000 / limit.window_ms for limit in limits)
    for limit in limits:
        spans = [later - first for first, later in zip(sent, sent[limit.limit :], strict=False)]
        assert min(spans, default=10) >= limit.window_ms / 1000


@in_virtual_time
async def test_a_call_whose_turn_came_but_which_did_not_leave_spends_nothing(bench):
    hourly = lane(RateLimit(1, 3_600_000, burst=1))
    bench.gate.give_back(await bench.call(hourly))
    await bench.answer([await bench.call(hourly, within_s=1)])
    with pytest.raises(GateShut):
        await bench.call(hourly, within_s=1)

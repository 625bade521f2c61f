import asyncio
import random

import pytest

from delivery.gate import GateShut
from delivery.verdicts import Budget, Cause, Verdict
from routes_app.limits import RateLimit
from tests.gate.bench import OK, announcing, in_virtual_time, lane, now, until
from tests.simulation.virtual_time import EPOCH_S


@in_virtual_time
async def test_what_is_in_flight_counts_against_the_budget(bench):
    first, *_ = await bench.jobs(lane(), 3)
    await bench.answer([first], announcing(limit=6, remaining=5, reset_s=30))
    assert len(await bench.drain(lane(), 1)) == 3


@in_virtual_time
async def test_others_who_spend_a_budget_are_left_room_for_what_they_have_in_flight(bench):
    await bench.exchange(lane(), announcing(limit=100, remaining=42, reset_s=30))
    assert len(await bench.drain(lane(), 1)) == 5


@in_virtual_time
async def test_a_lane_that_is_no_longer_new_takes_a_quarter_of_what_others_left(bench):
    for _ in range(100):
        await bench.exchange(lane(), OK)
    await bench.exchange(lane(), announcing(limit=100, remaining=99, reset_s=30))
    await bench.exchange(lane(), announcing(limit=100, remaining=20, reset_s=30))
    assert len(await bench.drain(lane(), 1)) == 5


@in_virtual_time
async def test_an_overtaken_reply_gives_nothing_back(bench):
    first, second = await bench.jobs(lane(), 2)
    await bench.answer([second], announcing(limit=100, remaining=0, reset_s=30))
    await bench.answer([first], announcing(limit=100, remaining=1, reset_s=30))
    assert not await bench.jobs(lane())


@in_virtual_time
async def test_a_spent_budget_holds_until_its_reset_and_then_probes(bench):
    await bench.exchange(lane(), announcing(limit=5000, remaining=0, reset_s=800))
    assert (await bench.gate.ask_jobs(lane(), 9, 0)).ask_again_s == pytest.approx(799.5, abs=0.1)
    with pytest.raises(GateShut, match="quota"):
        await bench.call(lane(), within_s=5000)
    await until(799.9)
    assert not await bench.jobs(lane())
    await until(800.1)
    assert await bench.exchange(lane(), OK, 5) >= 1
    assert bench.state(lane()).budgets == []  # the last reply no longer announced it


@in_virtual_time
async def test_a_reset_in_epoch_seconds_holds_to_its_very_end(bench):
    spent = announcing(limit=1, remaining=0, reset_s=4, reset_at=EPOCH_S + 4)
    await bench.exchange(lane(), spent)
    assert not await bench.drain(lane(), 3.98)
    assert await bench.drain(lane(), 0.05)


@in_virtual_time
async def test_a_request_counts_from_when_its_connection_was_made(bench):
    (ticket,) = await bench.jobs(lane())
    await bench.answer([ticket], announcing(limit=2, window_s=5))
    await until(6)
    tickets = await bench.jobs(lane(), 2)
    await until(6.4)
    for ticket in tickets:
        bench.gate.report(ticket, announcing(limit=2, window_s=5), connect_s=0.4)
    await bench.answer(tickets)
    assert not await bench.drain(lane(), 5)
    assert await bench.drain(lane(), 0.2)


@in_virtual_time
async def test_jobs_leave_a_tenth_to_calls(bench):
    await bench.answer([await bench.call(lane())], announcing(limit=11, remaining=10, reset_s=30))
    assert len(await bench.drain(lane(), 1)) == 8
    await asyncio.gather(*(bench.call(lane(), within_s=0.01) for _ in range(2)))


@in_virtual_time
async def test_a_token_budget_counts_the_bodys_size(bench):
    tokens = announcing(unit="tokens", limit=100_000, remaining=10_000, reset_s=30)
    await bench.exchange(lane(), tokens)
    assert len(await bench.drain(lane(), 1, size=8000)) == 4


@in_virtual_time
async def test_a_bucket_reopens_long_before_it_is_full(bench):
    await bench.exchange(lane(), announcing(limit=600, remaining=0, reset_s=60, bucket=True))
    assert len(await bench.drain(lane(), 4)) == pytest.approx(40 - 24, abs=2)


@in_virtual_time
async def test_a_budget_of_requests_at_once(bench):
    await bench.exchange(lane(), announcing(limit=3, unit="concurrent"))
    assert len(await bench.jobs(lane(), 8)) == 3


@in_virtual_time
async def test_an_advisory_budget_holds_nothing(bench):
    spent = Budget(name="quota", limit=3, remaining=0, reset_s=60, advisory=True)
    verdict = Verdict(cause=Cause.ACCEPTED, retry=False, advisory_budgets=(spent,))
    await bench.exchange(lane(), verdict)
    assert len(await bench.jobs(lane(), 8)) == 8


@in_virtual_time
async def test_nearing_a_limit_is_announced_once(bench):
    for remaining in (50, 10, 9, 8):
        await bench.exchange(lane(), announcing(limit=100, remaining=remaining, reset_s=30))
    assert bench.events == ["limit_near"]
    (budget,) = bench.state(lane()).budgets
    assert (budget.name, budget.limit, budget.remaining, round(budget.reset_s)) == (
        "quota",
        100,
        8,
        30,
    )


def random_verdict(dice, absurd):
    numbers = [None, 0, 1, 2, 5, 60, *([1e-9, 0.5, 1e9, 1e300] if absurd else [])]
    budgets = tuple(
        Budget(
            name=str(dice.randrange(300 if absurd else 2)) * dice.choice([1, 200]),
            unit=dice.choice(["requests", "requests", "tokens", "points", "bytes", "concurrent"]),
            bucket=dice.random() < 0.4,
            **{
                field: dice.choice(numbers)
                for field in ("limit", "remaining", "reset_s", "window_s", "reset_at")
            },
        )
        for _ in range(dice.choice([0, 0, 0, 1, 40 if absurd else 0]))
    )
    cause = dice.choice([*Cause, *[Cause.ACCEPTED] * 30, *[Cause.RATE_LIMITED] * 10])
    wait_s = dice.choice(numbers) if dice.random() < 0.1 else None
    return Verdict(cause=cause, retry=True, wait_s=wait_s, budgets=budgets)


@pytest.mark.parametrize("seed", range(16))
@in_virtual_time
async def test_no_run_of_replies_breaks_the_script_or_shuts_a_lane_for_good(bench, seed):
    dice, flying = random.Random(seed), []
    fuzzed = lane(*[RateLimit(500, 1000)] * (seed % 3 == 0))
    for _ in range(250):
        grant = await bench.gate.ask_jobs(fuzzed, dice.choice([1, 3, 50]), dice.choice([0, 10**7]))
        assert 0 <= (grant.ask_again_s or 0) <= 86401
        flying += grant.tickets
        dice.shuffle(flying)
        await asyncio.sleep(dice.choice([0, 0.01, 0.3, grant.ask_again_s or 0]))
        for _ in range(dice.randint(0, len(flying))):
            if dice.random() < 0.95:
                bench.gate.report(flying[-1], random_verdict(dice, absurd=seed % 2))
            bench.gate.release(flying.pop())
        if dice.random() < 0.01:
            bench.redis.flushdb()
        assert len(bench.state(fuzzed).budgets) <= 8
    await bench.answer(flying)
    await until(now() + 2 * 86400)
    assert await bench.jobs(fuzzed)

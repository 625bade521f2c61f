import asyncio

from tests.gate.bench import OK, in_virtual_time, lane, now, until

CAPPED = lane(max_concurrency=4)


@in_virtual_time
async def test_a_slot_is_held_until_release_even_after_the_verdict(bench):
    first, *_ = await bench.jobs(CAPPED, 9)
    bench.gate.report(first, OK)
    grant = await bench.gate.ask_jobs(CAPPED, 9, 0)
    assert (grant.tickets, grant.ask_again_s) == ([], None)
    bench.gate.release(first)
    bench.gate.release(first)
    assert len(await bench.jobs(CAPPED, 9)) == 1


@in_virtual_time
async def test_with_no_setting_jobs_stop_at_a_hundred_and_calls_do_not(bench):
    assert len(await bench.drain(lane(), 4)) == 100
    await asyncio.gather(*(bench.call(lane()) for _ in range(300)))
    assert bench.state(lane()).in_flight == 400


@in_virtual_time
async def test_processes_that_both_want_slots_share_them(bench):
    other = bench.another_process()
    tickets = await bench.jobs(CAPPED, 9)
    refusal = await other.ask_jobs(CAPPED, 9, 0)
    assert refusal.ask_again_s > 0
    await bench.answer(tickets)
    assert len(await bench.jobs(CAPPED, 9)) == 2
    assert len((await other.ask_jobs(CAPPED, 9, 0)).tickets) == 2


@in_virtual_time
async def test_calls_in_another_process_are_not_starved_of_a_single_slot(bench):
    single = lane(max_concurrency=1)

    async def call(gate):
        ticket = await bench.call(single, gate=gate)
        await asyncio.sleep(0.1)
        gate.release(ticket)

    crowd = asyncio.gather(*(call(bench.gate) for _ in range(20)))
    await until(0.25)
    await call(bench.another_process())
    assert now() < 0.6
    await crowd


@in_virtual_time
async def test_a_dead_process_loses_its_slots_and_a_live_one_keeps_them(bench):
    other = bench.another_process()
    upkeep = asyncio.create_task(other.run())
    await other.ask_jobs(CAPPED, 4, 0)
    await until(30)
    assert not await bench.jobs(CAPPED)
    upkeep.cancel()
    await until(39)
    assert len(await bench.jobs(CAPPED, 9)) == 4


@in_virtual_time
async def test_closing_gives_the_slots_back(bench):
    other = bench.another_process()
    await other.ask_jobs(CAPPED, 4, 0)
    await other.aclose()
    assert len(await bench.jobs(CAPPED, 9)) == 4


@in_virtual_time
async def test_a_cancelled_ask_or_call_leaks_no_slot(bench):
    for ticks in range(12):
        for asking in (bench.gate.ask_jobs(CAPPED, 2, 0), bench.call(CAPPED)):
            task = asyncio.create_task(asking)
            await asyncio.sleep(0.0001 * (ticks >= 6))
            for _ in range(ticks % 6):
                await asyncio.sleep(0)
            if not task.cancel():
                await bench.answer(getattr(task.result(), "tickets", [task.result()]))
            await asyncio.sleep(0.01)
            assert bench.state(CAPPED).in_flight == 0, ticks

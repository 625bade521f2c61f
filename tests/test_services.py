import asyncio
from contextlib import suppress

from delivery.services import in_background


def test_a_loop_that_swallows_its_cancellation_does_not_keep_a_process_from_stopping():
    async def deaf_once():
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(60)
        await asyncio.sleep(60)

    async def run_and_stop():
        async with asyncio.timeout(10), in_background(deaf_once()):
            await asyncio.sleep(0)
        return len(asyncio.all_tasks())

    assert asyncio.run(run_and_stop()) == 1

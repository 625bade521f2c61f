"""What a worker does when a lane's jobs are not as it had counted them."""

import asyncio

from msgspec.structs import replace

from delivery.jobs.deliver.agenda import Round
from delivery.jobs.deliver.backlogs import DueLane
from delivery.jobs.deliver.dispatcher import Dispatcher
from delivery.services import open_services
from routes_app.snapshot import snapshot


def test_a_lane_whose_counted_jobs_are_gone_is_soon_counted_again(stored_route, monkeypatch):
    """With none of its requests in flight, nothing else would end its hold."""
    route = replace(stored_route, max_concurrency=1)
    monkeypatch.setattr(snapshot, "routes", {route.id: route})
    emptied = DueLane(route.id, 0, 7, 0, 1, False, 256, True, 10, 10, jobs_left=200)

    async def round_that_follows():
        async with open_services("worker") as services:
            dispatcher = Dispatcher(services, services.pool, lambda: [route.queue])
            await dispatcher._round(Round([], [], [emptied]))
            await asyncio.sleep(0.05)
            dispatcher.agenda.look_at(route.id)
            return await dispatcher.agenda.next_round()

    assert asyncio.run(round_that_follows()) == Round([route.id], [], [])

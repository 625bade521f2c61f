"""A Celery worker's event loop, on a thread beside the one that reads messages."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Collection
from contextlib import suppress

import uvloop

from delivery.jobs.deliver.agenda import Queues
from delivery.jobs.deliver.claims import Claimed
from delivery.jobs.deliver.dispatcher import Dispatcher
from delivery.jobs.deliver.safety_net import SafetyNet
from delivery.jobs.deliver.sweep import Sweep
from delivery.jobs.schedules.firing import Scheduler
from delivery.services import in_background, open_services
from delivery.storage.connections import database_pool
from routes_app.snapshot import snapshot

log = logging.getLogger(__name__)


class Worker:
    def __init__(self) -> None:
        self._thread = threading.Thread(target=self._run, name="deliveries", daemon=True)
        self._running: tuple[asyncio.AbstractEventLoop, Dispatcher] | None = None
        self._started = threading.Event()
        self._consumed_queues: Queues = tuple
        self._safety_net: SafetyNet | None = None
        self._stopping = False

    def on_connected(self, queues: Queues) -> None:
        """Celery has reached Redis, for the first time or after an outage that lost messages."""
        self._consumed_queues = queues
        if self._safety_net:
            self._safety_net.suspect_loss()
        else:
            self._thread.start()
            self._started.wait()

    def queues(self) -> Collection[str]:
        return () if self._stopping else self._consumed_queues()

    def in_flight(self) -> set[Claimed]:
        return self._running[1].in_flight() if self._running else set()

    def look_at(self, route_ids: list[int]) -> None:
        self._tell(lambda dispatcher: dispatcher.agenda.look_at_all(route_ids))

    def stop(self) -> None:
        """Claims no more jobs. Those in flight are finished and recorded."""
        self._stopping = True
        self._tell(Dispatcher.stop)

    def join(self) -> None:
        if self._thread.is_alive():
            self._thread.join()

    def _tell(self, action: Callable[[Dispatcher], None]) -> None:
        if self._running:
            loop, dispatcher = self._running
            with suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(action, dispatcher)

    def _routes_changed(self, route_ids: list[int]) -> None:
        self._tell(lambda dispatcher: dispatcher.reconsider(route_ids))

    def _run(self) -> None:
        try:
            uvloop.run(self._serve())
        except BaseException:
            # A worker that takes messages and delivers nothing is worse than one restarted.
            log.exception("The worker's event loop failed")
            logging.shutdown()
            os._exit(1)

    async def _serve(self) -> None:
        # A lost claim only means that its job is claimed again, so claims skip the disk's flush.
        async with (
            open_services("worker", self.queues) as services,
            database_pool(size=3, durable=False) as quick_pool,
        ):
            dispatcher = Dispatcher(services, quick_pool, self.queues)
            sweep = Sweep(quick_pool, dispatcher.deliveries.recorder)
            net = SafetyNet(quick_pool, services.redis, dispatcher.agenda, self.queues)
            self._safety_net = net
            self._running = asyncio.get_running_loop(), dispatcher
            snapshot.on_routes_changed = self._routes_changed
            # A route may have been changed while none of its workers ran.
            queues = self.queues()
            dispatcher.reconsider([r.id for r in snapshot.routes.values() if r.queue in queues])
            self._started.set()
            schedules = Scheduler(services.pool, services.accounts).run()
            leases = dispatcher.deliveries.leases
            async with in_background(leases.run(), sweep.run(), net.run(), schedules):
                await dispatcher.run()


worker = Worker()

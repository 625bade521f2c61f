"""The jobs that one worker has claimed, until their results are recorded."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from operator import attrgetter

from msgspec.structs import replace

from delivery.jobs.deliver import results
from delivery.jobs.deliver.agenda import Agenda
from delivery.jobs.deliver.capacity import Capacity
from delivery.jobs.deliver.claims import CLAIM_DUE, Claimed, Portion, claim_in_lanes
from delivery.jobs.deliver.courier import Courier
from delivery.jobs.deliver.inquiry import Inquiry
from delivery.jobs.deliver.poison import Quarantine
from delivery.jobs.deliver.pools import Offer
from delivery.jobs.deliver.recorder import Recorder
from delivery.jobs.deliver.results import Result
from delivery.jobs.priority import PRIORITIES
from delivery.services import Services
from delivery.storage import sql
from delivery.storage.connections import Pool
from delivery.storage.leases import Lease, Leases
from delivery.storage.upkeep import log_failure

_FAILED_A_STEP = 256
_LANE_AND_HOME = attrgetter("job.lane_id", "home_lane_id")


class Deliveries:
    def __init__(self, services: Services, pool: Pool, agenda: Agenda) -> None:
        self._services, self._pool, self._agenda = services, pool, agenda
        self.leases = Leases(pool, sql.renew_jobs)
        self.recorder = Recorder(services, agenda)
        self.capacity = Capacity()
        self._quarantine = Quarantine(services.pool)
        self._loop = asyncio.get_running_loop()
        self._sending: dict[Lease, asyncio.Task[None]] = {}
        self._sending_by_lane = Counter[int]()
        self._recording: set[asyncio.Task[None]] = set()
        # Replies come in bursts, and one task records a whole burst.
        self._burst: list[tuple[Courier, Result]] = []

    def start(self, job: Claimed, offer: Offer, claimed_at: float) -> None:
        """Takes a ticket out of the offer, for a job that `capacity` has taken."""
        ticket, lease = offer.grant.tickets.pop(0), Lease(job.id, job.lease, claimed_at)
        if offer.route.learns_endpoints:
            ticket.lane = replace(ticket.lane, endpoint=job.endpoint)
        inquiry = Inquiry(self._services, job, offer.route, ticket.lane, offer.grant.health)
        home = job.pool_lane_id or job.lane_id
        courier = Courier(self._services, job, offer.route, ticket, lease, inquiry, home)
        self._sending_by_lane[home] += 1
        self._sending[lease] = self._loop.create_task(self._send(courier))

    async def drain(self) -> None:
        for tasks in (self._sending.values(), self._recording):
            if tasks:
                await asyncio.wait(tasks)

    async def fail_backlog(self, lane_id: int, end: Callable[[Result], Result]) -> None:
        step = [Portion(lane_id, _FAILED_A_STEP)]
        for priority in PRIORITIES:
            while jobs := await claim_in_lanes(
                self._pool, CLAIM_DUE, priority, step, with_request=False
            ):
                await self.recorder.record([end(results.put_back(job)) for job in jobs])

    async def _send(self, courier: Courier) -> None:
        # Only now, since a task that is cancelled before it starts gives nothing back.
        self.leases.hold(courier.lease, self._sending[courier.lease])
        try:
            result = await courier.deliver(self._quarantine)
        except (Exception, asyncio.CancelledError) as error:  # its lease runs out, and it reruns
            self._free([courier])
            self._let_go([courier])
            if isinstance(error, Exception):
                log_failure("A delivery", error)
        else:
            if not self._burst:
                self._recording.add(task := self._loop.create_task(self._record_burst()))
                task.add_done_callback(self._recording.discard)
            self._burst.append((courier, results.back_to_pool(result)))
        finally:
            del self._sending[courier.lease]
            courier.lease.task = None  # a result is worth offering even after its lease has run out

    async def _record_burst(self) -> None:
        burst, self._burst = self._burst, []
        couriers, ended = zip(*burst, strict=True)
        self._free(couriers)
        try:
            await self.recorder.record(ended)
            dead = {c.home_lane_id for c, result in burst if result.row.cause == results.LANE_DEAD}
            for lane_id in dead:
                await self.fail_backlog(lane_id, results.lane_dead)
        except Exception as error:
            log_failure("A delivery", error)
        finally:
            self._let_go(couriers)

    def _free(self, couriers: Sequence[Courier]) -> None:
        for (lane_id, home), ended in Counter(map(_LANE_AND_HOME, couriers)).items():
            if left := self._sending_by_lane.pop(home) - ended:
                self._sending_by_lane[home] = left
            self._agenda.free(lane_id)
            self._agenda.free(home, is_last=not left)

    def _let_go(self, couriers: Sequence[Courier]) -> None:
        jobs = [courier.job for courier in couriers]
        self.leases.drop(*[courier.lease for courier in couriers])
        self.capacity.give_back(jobs)
        self._quarantine.release(jobs)

"""The jobs that one worker has claimed, until their results are recorded."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence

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
        # Replies come in bursts, and one task records a whole burst. Each has its job's home lane.
        self._burst: list[tuple[Result, Lease, int]] = []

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
        lease, home = courier.lease, courier.home_lane_id
        # Only now, since a task that is cancelled before it starts gives nothing back.
        self.leases.hold(lease, self._sending[lease])
        try:
            result = await courier.deliver(self._quarantine)
        except (Exception, asyncio.CancelledError) as error:  # its lease runs out, and it reruns
            self._free([courier.job], [home])
            self._let_go([courier.job], [lease])
            if isinstance(error, Exception):
                log_failure("A delivery", error)
        else:
            if not self._burst:
                self._recording.add(task := self._loop.create_task(self._record_burst()))
                task.add_done_callback(self._recording.discard)
            self._burst.append((results.back_to_pool(result), lease, home))
        finally:
            del self._sending[lease]
            lease.task = None  # a result is worth offering even after its lease has run out

    async def _record_burst(self) -> None:
        ended, leases, homes = zip(*self._burst, strict=True)
        jobs, self._burst = [result.job for result in ended], []
        self._free(jobs, homes)
        pairs = zip(ended, homes, strict=True)
        dead = {home for result, home in pairs if result.row.cause == results.LANE_DEAD}
        try:
            await self.recorder.record(ended)
            for lane_id in dead:
                await self.fail_backlog(lane_id, results.lane_dead)
        except Exception as error:
            log_failure("A delivery", error)
        finally:
            self._let_go(jobs, leases)

    def _free(self, jobs: list[Claimed], home_lane_ids: Sequence[int]) -> None:
        for lane_id in {job.lane_id for job in jobs}:
            self._agenda.free(lane_id)
        for home, ended in Counter(home_lane_ids).items():
            if left := self._sending_by_lane.pop(home) - ended:
                self._sending_by_lane[home] = left
            self._agenda.free(home, is_last=not left)

    def _let_go(self, jobs: list[Claimed], leases: Sequence[Lease]) -> None:
        self.leases.drop(*leases)
        self.capacity.give_back(jobs)
        self._quarantine.release(jobs)

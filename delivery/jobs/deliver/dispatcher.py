"""A worker's rounds: find the lanes with due jobs, ask the gate, claim that many, send them off."""

import asyncio
import time
from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace
from psycopg.types.json import Json

from delivery.gate import RAMPING_UP, TAKING_TURNS, account_id_of
from delivery.jobs.deliver import pools, priorities, results
from delivery.jobs.deliver.agenda import LONGEST_OWN_WAIT_S, Agenda, Queues, Round
from delivery.jobs.deliver.backlogs import DueLane, strands_of
from delivery.jobs.deliver.claims import (
    CLAIM_DUE,
    CLAIM_IN_STRAND,
    CLAIM_PROBE,
    Claimed,
    Portion,
    claim_in_lanes,
)
from delivery.jobs.deliver.deliveries import Deliveries
from delivery.jobs.deliver.pools import Offer
from delivery.jobs.wake import waker
from delivery.services import Services
from delivery.storage import sql
from delivery.storage.connections import Pool, fetch
from delivery.storage.upkeep import FailureLog
from routes_app.config import RouteConfig
from routes_app.snapshot import snapshot

# A round is kept short, since a job on any other lane waits for it.
_LANES_A_ROUND = 64
_JOBS_A_ROUND = 256
_LEAST_JOBS_A_LANE = 16
_JOBS_A_STRAND = 64
# The jobs claimed may not be those counted, and a claim is cut short if they are much larger.
_SPARE_BYTES = 2**20
# A shorter wait is kept in memory; a longer one is written down for every worker to see.
_PARK_FROM_S = 0.25
_SOON_S = 0.01
_WITHOUT_ROOM_S = 0.1
_AFTER_FAILURE_S = 0.25
# A change to the route or the account ends this wait early.
_WITHOUT_SENDER_S = 30


# A lane, and for how long no worker need look at it.
_Parking = tuple[DueLane, float]


class _Claim(NamedTuple):
    """One statement, for all the lanes whose jobs are taken the same way."""

    pool: Pool
    statement: str
    priority: int
    to_lane: int | None


class Dispatcher:
    def __init__(self, services: Services, pool: Pool, queues: Queues) -> None:
        self._services, self._pool, self._queues = services, pool, queues
        self.agenda = Agenda()
        self.deliveries = Deliveries(services, pool, self.agenda)
        self._capacity = self.deliveries.capacity
        self._ranking = priorities.Ranking()
        self._changed_routes: set[int] = set()
        self._stopping = False

    async def run(self) -> None:
        """Until `stop`, and then until the jobs in flight are recorded."""
        failures = FailureLog("Delivery")
        while not self._stopping:
            round = await self.agenda.next_round()
            if not (round.route_ids or round.resumed):
                continue
            with failures:
                await self._round(round)
            if failures.failing:
                await asyncio.sleep(_AFTER_FAILURE_S)
                self.agenda.look_at_all([*round.route_ids, *(x.route_id for x in round.resumed)])
        await self.deliveries.drain()

    def stop(self) -> None:
        self._stopping = True
        self.agenda.close()

    def in_flight(self) -> set[Claimed]:
        """Any thread may ask."""
        return self._capacity.held.copy()

    def reconsider(self, route_ids: list[int]) -> None:
        """These routes' settings changed, so their parked lanes may be free to go."""
        self._changed_routes.update(route_ids)
        self.agenda.look_at_all(route_ids)

    async def _round(self, round: Round) -> None:
        lanes = await self._due_lanes(await self._ready(round.route_ids), round.held)
        lanes += [replace(lane, jobs=lane.jobs_left, jobs_left=0) for lane in round.resumed]
        senders = await self._senders_of([lane for lane in lanes if lane.jobs])
        ready = [lane for lane in lanes if lane.jobs and senders.get(lane.id)]
        parked: list[_Parking] = [
            (lane, _WITHOUT_SENDER_S if lane.jobs else 0)
            for lane in lanes
            if not (lane.jobs and senders.get(lane.id))
        ]
        is_mixed, gate = len({lane.priority for lane in ready}) > 1, self._services.gate
        quotas = {
            lane.id: priorities.quotas_of(gate, senders[lane.id][0], lane.id)
            for lane in (ready if is_mixed else ())
        }
        for equals in self._ranking.in_order(ready, quotas):
            parked += await self._serve(equals, senders)
        await self._park(parked)

    async def _serve(
        self, ready: list[DueLane], senders: dict[int, list[RouteConfig]]
    ) -> list[_Parking]:
        """Sends what the gate allows from lanes of one priority. Returns those to park."""
        gate = self._services.gate
        divided = {lane.id for lane in ready if pools.is_divided(gate, senders[lane.id], lane.id)}
        whole = []
        for lane in (lane for lane in ready if lane.id not in divided):
            if self._ranking.must_wait(lane):
                self.agenda.look_at(lane.route_id, _WITHOUT_ROOM_S)
            else:
                whole.append(lane)
        asked = await self._ask_gate(whole, senders)
        plans = {lane.id: self._plan(lane, offers) for lane, offers in asked}
        # A hold may be one endpoint's alone, so the jobs for any other are asked for by name.
        held = {lane.id: held_for for lane, offers in asked if (held_for := _held_for(offers))}
        await self._claim_and_send(asked)
        if stranded := [lane for lane in ready if lane.id in divided or lane.id in held]:
            plans |= await self._serve_strands(stranded, senders, held, plans)
        return list(filter(None, plans.values()))

    async def _serve_strands(
        self,
        lanes: list[DueLane],
        senders: dict[int, list[RouteConfig]],
        held: dict[int, int],
        plans: dict[int, _Parking | None],
    ) -> dict[int, _Parking | None]:
        strands = await strands_of(self._pool, lanes, _JOBS_A_STRAND)
        for lane_id, endpoint in held.items():
            if all(due.strand and due.strand.endpoint == endpoint for due in strands[lane_id]):
                del strands[lane_id]
        asked = await self._ask_gate([due for some in strands.values() for due in some], senders)
        by_lane = defaultdict(list)
        for due, offers in asked:
            by_lane[due.id].append((due, offers))
        planned: dict[int, _Parking | None] = {}
        for lane in lanes:
            if answers := by_lane[lane.id]:
                lane.has_more = any(due.has_more for due, _ in answers)
                if len(answers) < len(strands[lane.id]):
                    lane.others_in_s = _WITHOUT_ROOM_S
                planned[lane.id] = self._plan(lane, [o for _, offers in answers for o in offers])
            elif parking := plans.get(lane.id):
                planned[lane.id] = lane, min(parking[1], lane.others_in_s)
            elif lane.id not in held and not strands[lane.id]:
                planned[lane.id] = lane, 0.0
        await self._claim_and_send(asked)
        return planned

    async def _ready(self, route_ids: list[int]) -> list[RouteConfig]:
        if any(route_id not in snapshot.routes for route_id in route_ids):
            await self._services.refresh_snapshot(None)
        if changed := self._changed_routes.intersection(route_ids):
            self._changed_routes -= changed
            try:
                # Every worker does this between its own rounds.
                await fetch(
                    self._pool, sql.unpark_lanes, routes=list(changed), lane=None, parked_only=True
                )
            except Exception:
                self._changed_routes |= changed
                raise
        routes = [r for r in map(snapshot.routes.get, route_ids) if r and not r.paused]
        queues = self._queues()
        # A callback, an expiry or a change of queue can leave work for another queue's workers.
        if others := [(route.id, 0) for route in routes if route.queue not in queues]:
            waker.wake_all(others)
        return [route for route in routes if route.queue in queues]

    async def _due_lanes(
        self, routes: list[RouteConfig], held_lanes: list[tuple[int, int]]
    ) -> list[DueLane]:
        if not routes:
            return []
        route_ids = [route.id for route in routes]
        beside = priorities.routes_beside(self._services.gate, routes, snapshot.routes.values())
        rows = await fetch(
            self._pool,
            sql.due_lanes,
            routes=Json(route_ids),
            rivals=Json(route_ids + beside),
            queues=Json(list(self._queues())),
            held=Json([{"id": id, "priority": priority} for id, priority in held_lanes]),
            lanes=max(4, _LANES_A_ROUND // len(route_ids)),
            jobs=_JOBS_A_ROUND,
            least_jobs=_LEAST_JOBS_A_LANE,
        )
        lanes = [DueLane(*row) for row in rows]
        for lane in lanes:
            if lane.due_in_s or lane.crowded:
                self.agenda.look_at(lane.route_id, lane.due_in_s)
            if lane.crowded:
                self.agenda.share(lane.route_id)
        return [lane for lane in lanes if not lane.due_in_s]

    async def _senders_of(self, lanes: list[DueLane]) -> dict[int, list[RouteConfig]]:
        """By lane, what may send its jobs now: its route, its account, or a pool's accounts."""
        accounts, senders = self._services.accounts, {}
        ids = {id for lane in lanes if (id := account_id_of(lane.id))}
        owners = await accounts.by_id(ids) if ids else {}
        for lane in lanes:
            if not (route := snapshot.routes.get(lane.route_id)):
                continue
            if (id := account_id_of(lane.id)) and id not in owners:
                await self.deliveries.fail_backlog(lane.id, results.account_deleted)
            elif route.pool and not id:
                senders[lane.id] = await accounts.members_now(route)
            elif (sender := owners[id] if id else route).may_send_jobs:
                senders[lane.id] = [sender]
        return senders

    async def _ask_gate(
        self, lanes: list[DueLane], senders: dict[int, list[RouteConfig]]
    ) -> list[tuple[DueLane, list[Offer]]]:
        asks, asked, gate = [], [], self._services.gate
        for lane, count in zip(lanes, self._capacity.allot(lanes), strict=True):
            if not count:
                self.agenda.hold(lane, _WITHOUT_ROOM_S)
                self.agenda.share(lane.route_id)
                continue
            count = min(count, lane.at_most or count)
            lane.has_more = lane.has_more or count < lane.jobs
            asks.append(pools.ask_each(self._services, senders[lane.id], lane, count))
            asked.append(lane)
        answers = await asyncio.gather(*asks, return_exceptions=True)
        offers = [answer for answer in answers if isinstance(answer, list)]
        for answer in answers:
            if isinstance(answer, BaseException):
                pools.release(gate, [offer for some in offers for offer in some])
                raise answer
        return list(zip(asked, offers, strict=True))

    async def _claim_and_send(self, asked: list[tuple[DueLane, list[Offer]]]) -> None:
        """Takes a ticket out of its offer for each job that it starts, and releases the rest."""
        claims: defaultdict[_Claim, dict[Portion, Offer]] = defaultdict(dict)
        for lane, offers in asked:
            for offer in offers:
                if count := len(offer.grant.tickets):
                    most_bytes = count * lane.largest_size + _SPARE_BYTES
                    portion = Portion(lane.id, count, most_bytes, lane.strand)
                    claims[self._claim_for(lane, offer)][portion] = offer
        try:
            for (pool, statement, priority, to_lane), portions in claims.items():
                by_lane = {(p.lane_id, p.strand): offer for p, offer in portions.items()}
                asked_at = time.monotonic()
                jobs = await claim_in_lanes(pool, statement, priority, [*portions], to_lane=to_lane)
                self._capacity.take(jobs)
                for job in jobs:
                    lane_id = job.pool_lane_id if to_lane and job.pool_lane_id else job.lane_id
                    offer = by_lane[lane_id, job.strand if statement is CLAIM_IN_STRAND else None]
                    self._ranking.count_sent(lane_id, priority)
                    self.deliveries.start(job, offer, asked_at)
        finally:
            pools.release(self._services.gate, [offer for _, some in asked for offer in some])
        for lane, offers in asked:
            if any(offer.grant.tickets for offer in offers) and pools.next_ask_s(offers) is None:
                # Its jobs were not as counted, and there may be no request whose end would wake it.
                lane.jobs_left = 0
                self.agenda.hold(lane, _SOON_S)

    def _claim_for(self, lane: DueLane, offer: Offer) -> _Claim:
        # A claim that a crash undoes leaves no trace that its job was sent, so it is resent.
        may_be_undone = offer.route.resend_unknown and offer.lane_id == lane.id
        is_probe = offer.grant.is_probe or offer.grant.health.breaker_open
        whole = CLAIM_PROBE if is_probe else CLAIM_DUE
        return _Claim(
            self._pool if may_be_undone else self._services.pool,
            CLAIM_IN_STRAND if lane.strand else whole,
            lane.priority,
            None if offer.lane_id == lane.id else offer.lane_id,
        )

    def _plan(self, lane: DueLane, offers: list[Offer]) -> _Parking | None:
        """Arranges the next look at a lane, or returns it with the time for which to park it."""
        wait_s = pools.next_ask_s(offers)
        sent = sum(len(offer.grant.tickets) for offer in offers)
        is_busy = sent or any(offer.lane_id in self._capacity.by_lane for offer in offers)
        if lane.has_more and sent and not wait_s:
            self.agenda.share(lane.route_id)
        if wait_s == 0:
            if not (lane.has_more or 0 < sent < lane.jobs):
                return lane, 0.0
            self.agenda.look_at(lane.route_id)
        elif wait_s is None:
            if (lane.has_more or lane.jobs >= 2 * sent) and not self._ranking.is_mixed:
                lane.jobs_left = lane.jobs if lane.has_more else lane.jobs - sent
            self.agenda.hold(lane, LONGEST_OWN_WAIT_S)
        elif wait_s < (LONGEST_OWN_WAIT_S if is_busy else _PARK_FROM_S):
            self.agenda.hold(lane, wait_s)
        else:
            return lane, min(wait_s, lane.others_in_s)
        has_quota = any(offer.grant.reason in (RAMPING_UP, TAKING_TURNS) for offer in offers)
        self._ranking.wants_more(lane, at_once=wait_s == 0 or has_quota)
        return None

    async def _park(self, lanes: list[_Parking]) -> None:
        if not lanes:
            return
        seen = [
            {"id": lane.id, "priority": lane.priority, "version": lane.version, "shut_s": shut_s}
            for lane, shut_s in lanes
        ]
        rows = await fetch(self._pool, sql.park_lanes, lanes=Json(seen))
        next_in_s = {(id, priority): in_s for id, priority, in_s in rows}
        for lane, _ in lanes:
            if (in_s := next_in_s.get((lane.id, lane.priority), _SOON_S)) is not None:
                self.agenda.look_at(lane.route_id, in_s)


def _held_for(offers: list[Offer]) -> int:
    if any(offer.grant.tickets for offer in offers):
        return 0
    return next((offer.grant.held_for for offer in offers if offer.grant.held_for), 0)

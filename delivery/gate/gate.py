"""The gate as one process uses it."""

import asyncio
import math
from contextlib import suppress

from msgspec.structs import replace

from delivery.gate.calls import CallQueue, Diverted, QueueKey, Waiter, ticket_without_redis
from delivery.gate.ledger import Decision
from delivery.gate.link import Clock, EventHandler, Link, Redis
from delivery.gate.scoping import Scoping
from delivery.gate.sightings import cause_of
from delivery.gate.terms import (
    RAMPING_UP,
    TAKING_TURNS,
    GateShut,
    GateUnavailable,
    Grant,
    Health,
    Lane,
    Probe,
    Ticket,
)
from delivery.gate.turns import Turns
from delivery.gate.wire import Ask
from delivery.learning.scopes.audits import is_owed_an_audit
from delivery.verdicts.verdict import Verdict

RENEW_EVERY_S = 2.0  # slots lapse after Holders.HOLD_MS in tuning.py
MOST_BOOKINGS = 4
PROBE_POLL_MS = 25
POOL_RECHECK_S = 15  # the pool may have proved wrong meanwhile
_UNASKED = Health(0, False, None, 0)


class Gate:
    """One for each process, used from one event loop.

    `clock` replaces both this process's clock and Redis's, for tests and simulations.
    """

    def __init__(self, redis: Redis, *, on_event: EventHandler, clock: Clock | None = None) -> None:
        self._link = Link(redis, on_event, clock)
        self._scoping = Scoping(self._link)
        self._queues: dict[int, dict[QueueKey, CallQueue]] = {}  # by lane

    async def run(self) -> None:
        """Renews this process's slots until cancelled."""
        while True:
            await asyncio.sleep(RENEW_EVERY_S)
            for ledger in self._link.ledgers.values():
                self._link.ledger(ledger.lane)

    async def aclose(self) -> None:
        """Sends the last reports and gives every slot back."""
        for ledger in self._link.ledgers.values():
            self._link.ledger(ledger.lane).surrender()
        await self._link.close()

    async def admit_call(
        self, lane: Lane, size: int, *, deadline: float, ceiling_s: float, as_job: bool = False
    ) -> Ticket:
        """Returns when the call may leave. Raises GateShut as soon as it is sure to be too late."""
        had_turn = False
        while not self._link.is_down:
            turn = asyncio.get_running_loop().create_future()
            try:
                ticket = await self._queue_up(
                    Waiter(lane, turn, size, deadline, ceiling_s, as_job), had_turn
                )
            except Diverted as diverted:
                probes: list[Ticket] = []
                with suppress(GateUnavailable):
                    if diverted.probe:
                        _, probes = await self._consult(lane, Ask(1, size, True), diverted.probe)
                if not probes:
                    continue
                ticket = probes[0]
            if await self.await_turn(ticket):
                return ticket
            if self._link.now() > deadline:
                raise GateShut(1, ticket.waited_for or "the route's rate limit")
            had_turn = True
        return ticket_without_redis(self._link, lane)

    async def ask_jobs(
        self, lane: Lane, count: int, size: int, has_more: bool = False, gives_way: bool = False
    ) -> Grant:
        """Books send times for up to `count` jobs, whose bodies average `size` bytes."""
        ask = Ask(count, size, has_more=has_more, gives_way=gives_way)
        if lane.host and self._link.host(lane).newcomers.is_new(lane.id, self._link.now()):
            return await self._grant_to_newcomer(lane, ask)
        return await self._grant_in_turn(lane, ask, count)

    def is_divided(self, lane: Lane) -> bool:
        """Whether its endpoints have separate quotas, so that asks must name one."""
        return bool(lane.host) and lane.route_id in self._link.host(lane).scopes.divisions

    def shared_quota(self, lane: Lane) -> int | None:
        """The id of the quota that it has been found to share with other lanes."""
        chain = self._scoping.chain(lane)
        return chain.shared.id if chain and chain.shared else None

    def knows_shared_quotas(self, lane: Lane) -> bool:
        """Whether any lanes of its host have been found to share one."""
        return bool(lane.host and self._link.host(lane).scopes.pools)

    async def await_turn(self, ticket: Ticket) -> bool:
        """Sleeps until the ticket's send time. If it may no longer go, releases it: False."""
        try:
            for _ in range(MOST_BOOKINGS):
                is_open = ticket.booked_ms == ticket.granted_ms or await self._sleep_on(ticket)
                if not is_open or ticket.stage != "booked":
                    break
                if ticket.lane.credential and self._scoping.is_halted(ticket):
                    break
                if (now := self._link.now()) <= ticket.stale_at:
                    ticket.stage = "sent"
                    ticket.late_ms += (now - ticket.send_at) * 1000
                    break
                if ticket.is_call or not await self._book_again(ticket):
                    break
        finally:
            if ticket.stage == "booked":
                self.release(ticket)
        return ticket.stage == "sent"

    def report(self, ticket: Ticket, verdict: Verdict, connect_s: float = 0) -> None:
        """Tells the gate how the request fared. Its slot stays held until `release`."""
        if ticket.stage in ("sent", "booked"):
            ticket.late_ms += connect_s * 1000  # the upstream counts it only once it is there
            self._scoping.report(ticket, verdict)
            self._nudge_calls(ticket.lane)

    def release(self, ticket: Ticket) -> None:
        if ticket.stage != "ended":
            self._scoping.end(ticket)
            self._nudge_calls(ticket.lane)

    def give_back(self, ticket: Ticket) -> None:
        """Releases one whose turn had come but which did not leave, so that it spends nothing."""
        if ticket.stage == "sent":
            ticket.stage = "booked"
        self.release(ticket)

    async def health(self, lane: Lane) -> Health:
        decision, _ = await self._consult(lane, Ask(0, 0))
        return _health(decision)

    async def _grant_to_newcomer(self, lane: Lane, ask: Ask) -> Grant:
        host, waiting = self._link.host(lane), ask.count
        newcomers = host.newcomers
        await asyncio.sleep(0)  # so that the lanes of one round are known to have come together
        if newcomers.is_crowded(now := self._link.now()):
            ask.is_single = newcomers.is_wary(now) and not host.scopes.pool_of(lane.id)
            now_ms = self._link.gate_ms() or (await self._consult(lane, Ask(0, 0)))[0].now_ms
            newcomers.processes = host.count_starters(self._link.process, now_ms)
        allowed = newcomers.take(lane.id, waiting, self._link.now())
        grant = Grant([], 0, RAMPING_UP, _UNASKED)
        try:
            if allowed:
                grant = await self._grant_in_turn(lane, replace(ask, count=allowed), waiting)
        finally:
            newcomers.give_back(allowed - len(grant.tickets))
        for ticket in grant.tickets:
            ticket.is_newcomers, ticket.has_backlog = True, waiting > 1
        if allowed < waiting and grant.ask_again_s == 0:
            grant.ask_again_s = newcomers.poll_s()
        return grant

    async def _grant_in_turn(self, lane: Lane, ask: Ask, waiting: int) -> Grant:
        """The ask may be for fewer jobs than are `waiting`."""
        chain = self._scoping.chain(lane)
        if not (chain and chain.shared and chain.pool):
            return await self._grant(lane, ask, waiting)
        if (trial := chain.pool.trial) and trial.witness == lane.id:
            decision, _ = await self._consult(lane, Ask(0, 0))  # for the time, and the newest map
            if not trial.is_called and decision.now_ms < trial.ends:
                wait_ms = max(trial.begins - decision.now_ms, PROBE_POLL_MS)
                return Grant([], wait_ms / 1000, "a test of whose quota it is", _UNASKED)
        if ask.gives_way:  # so it takes no place in the line
            return await self._grant(lane, ask, waiting)
        host = self._link.host(lane)
        turns = host.turns(chain.shared.id)
        if wait_s := turns.yields_for_s(lane.id, self._link.now()):
            # A lane that asked only at its turn would never be held, and so never be audited.
            if is_owed_an_audit(host.scopes, lane.id, self._link.gate_ms()):
                return await self._grant(lane, replace(ask, count=1, gives_way=True), waiting)
            return Grant([], wait_s, TAKING_TURNS, _UNASKED)
        ask.has_more |= turns.has_line  # this lane's backlog may be ending, but not the quota's
        if 0 < chain.pool.turn < ask.count:
            ask = replace(ask, count=chain.pool.turn, has_more=True)
        return await self._grant(lane, ask, waiting, turns)

    async def _grant(self, lane: Lane, ask: Ask, waiting: int, turns: Turns | None = None) -> Grant:
        before = self._link.host(lane).scopes if lane.host else None
        decision, tickets = await self._consult(lane, ask)
        offer = decision.offer
        wait_s = offer.ask_again and offer.ask_again / 1000
        if turns and tickets:
            turns.served(lane.id, self._link.now())
        if turns and wait_s and offer.held_by == len(ask.chain):
            wait_s = turns.line_up(lane.id, min(wait_s, POOL_RECHECK_S), self._link.now())
        grant = Grant(tickets, wait_s, offer.reason, _health(decision), is_probe=offer.is_probe)
        if offer.cause:
            if probe := self._scoping.take_probe(lane, decision, waiting):
                _, grant.tickets = await self._consult(lane, Ask(1, ask.size), probe)
            if probe := self._scoping.plan_probe(lane, decision, waiting):
                due_in_s = max(probe.due_ms - decision.now_ms, PROBE_POLL_MS) / 1000
                grant.ask_again_s = min(wait_s or math.inf, due_in_s)
            if grant.tickets:  # whose reply may lift the hold
                grant.ask_again_s = None
            elif cause := cause_of(decision):
                grant.held_for = cause.endpoint
        has_new_map = before is not None and self._link.host(lane).scopes is not before
        if has_new_map and ask.chain and not grant.tickets:
            grant.ask_again_s = PROBE_POLL_MS / 1000  # what held it may no longer be its quota
        return grant

    async def _queue_up(self, waiter: Waiter, at_front: bool) -> Ticket:
        lane = waiter.lane
        queues = self._queues.setdefault(lane.id, {})
        key = self._scoping.key(lane), waiter.as_job
        if (queue := queues.get(key)) is None:
            queue = queues[key] = CallQueue(self._link, self._scoping, lane, key, self._drop_queue)
        queue.lane = lane
        queue.join(waiter, at_front=at_front)
        try:
            return await waiter.ticket
        except asyncio.CancelledError:
            queue.leave(waiter)
            if not waiter.ticket.cancelled() and not waiter.ticket.exception():
                self.release(waiter.ticket.result())
            raise

    def _drop_queue(self, queue: CallQueue) -> None:
        queues = self._queues.get(queue.lane.id, {})
        if queues.get(queue.key) is queue:
            del queues[queue.key]
            if not queues:
                del self._queues[queue.lane.id]

    def _nudge_calls(self, lane: Lane) -> None:
        if queues := self._queues.get(lane.id):
            for queue in tuple(queues.values()):
                queue.ask()

    async def _book_again(self, ticket: Ticket) -> bool:
        """A slow database can make every job miss its time, so a claimed job gets a new one."""
        self.release(ticket)
        try:
            _, fresh = await self._consult(ticket.lane, Ask(1, ticket.size, again=True))
        except GateUnavailable:
            return False
        for field in ticket.__struct_fields__ if fresh else ():
            setattr(ticket, field, getattr(fresh[0], field))
        return bool(fresh)

    async def _sleep_on(self, ticket: Ticket) -> bool:
        """Sleeps until a time that was booked ahead. Returns whether the lane is still open."""
        is_open = ticket.booked_ms - ticket.granted_ms <= ticket.lead_ms or await self._check_in(
            ticket
        )
        if is_open and ticket.lead_ms:
            await asyncio.sleep(ticket.send_at - self._link.now())
        return is_open

    async def _check_in(self, ticket: Ticket) -> bool:
        """Asks, at the last moment, whether the lane has stopped or a call has taken this time."""
        while True:
            await asyncio.sleep(ticket.send_at - ticket.lead_ms / 1000 - self._link.now())
            try:
                decision, _ = await self._consult(ticket.lane, Ask(0, 0))
            except GateUnavailable:
                return True  # it was booked while Redis was up
            offer = decision.offer
            if offer.is_stale or (offer.halted_at > ticket.granted_ms and not ticket.probe):
                return False
            booked_ms = dict(decision.answer.put_off).get(ticket.serial, 0)
            if booked_ms <= ticket.booked_ms:
                return True
            ticket.put_off(booked_ms)

    async def _consult(
        self, lane: Lane, ask: Ask, probe: Probe | None = None
    ) -> tuple[Decision, list[Ticket]]:
        if self._link.is_down:
            raise GateUnavailable("Redis is down.")
        heard: asyncio.Future[Decision | None] = asyncio.get_running_loop().create_future()
        tickets: list[Ticket] = []

        def hear(decision: Decision | None) -> None:
            if decision:
                tickets.extend(self._scoping.issue(lane, chain, ask, decision))
            if probe and tickets:
                tickets[0].probe = probe
            if heard.cancelled():
                self._release_all(tickets)
            else:
                heard.set_result(decision)

        chain = self._scoping.ask(lane, ask, hear, probe)
        try:
            decision = await heard
        except asyncio.CancelledError:
            self._release_all(tickets)
            raise
        if decision is None:
            raise GateUnavailable("Redis is down.")
        return decision, tickets

    def _release_all(self, tickets: list[Ticket]) -> None:
        for ticket in tickets:
            self.release(ticket)


def _health(decision: Decision) -> Health:
    answer, now_ms = decision.answer, decision.now_ms
    return Health(
        answer.failures,
        answer.breaker_open,
        served_ago_s=None if answer.served_at is None else (now_ms - answer.served_at) / 1000,
        unserved_for_s=(now_ms - (answer.unserved_since or now_ms)) / 1000,
    )

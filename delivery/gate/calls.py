"""The calls that wait on one lane in one process: first in, first out, and one ask for all."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from itertools import islice

from msgspec import Struct

from delivery.gate.chains import Chain
from delivery.gate.ledger import Decision
from delivery.gate.link import Link
from delivery.gate.scoping import Scoping
from delivery.gate.terms import GateShut, GateUnavailable, Lane, Probe, Ticket
from delivery.gate.wire import Ask, Offer

MOST_ASKED = 1000
LONGEST_NAP_S = 1.0  # an operator or another process may open the lane early
# Timers take much of a waiting call's memory, so they are set only as deadlines draw near.
TIMERS_EVERY_S = 10
NEWS_S = 0.25  # a wait that has grown by this much is checked against every deadline again

# A chain of quotas, and whether its calls wait as jobs do.
QueueKey = tuple[tuple[int, ...], bool]


class Waiter(Struct, eq=False):
    lane: Lane  # with the call's own endpoint
    ticket: asyncio.Future[Ticket]
    size: int
    deadline: float
    ceiling_s: float
    as_job: bool  # it does not go ahead of jobs


class Diverted(Exception):
    """The call is to leave its queue: for another, or as a probe of the hold that it waits for."""

    def __init__(self, probe: Probe | None = None) -> None:
        self.probe = probe


class CallQueue:
    """Its calls all draw on one chain of quotas."""

    def __init__(
        self,
        link: Link,
        scoping: Scoping,
        lane: Lane,
        key: QueueKey,
        on_empty: Callable[["CallQueue"], None],
    ) -> None:
        self.lane, self.key = lane, key
        self._for_calls = not key[1]
        self._link, self._scoping = link, scoping
        self._chain: Chain | None = None  # of the ask on its way
        self._held: Decision | None = None  # the last, if it let none go
        self._on_empty = on_empty
        self._waiters: OrderedDict[Waiter, asyncio.TimerHandle | None] = OrderedDict()
        self._ask: Ask | None = None  # the one on its way
        self._nap: asyncio.TimerHandle | None = None
        self._refusal: Offer | None = None  # the last offer, if it fell short
        self._opens_at = self._checked_for = self._timed_at = 0.0
        self._awaits_probe = False
        self._scopes = link.host(lane).scopes if lane.host else None

    def join(self, waiter: Waiter, *, at_front: bool) -> None:
        if diverted := self._as_probe(waiter):
            raise diverted
        if shut := self._hopeless(waiter, 0 if at_front else len(self._waiters)):
            raise shut
        # Most calls are let through by the first answer, and never need a timer.
        self._waiters[waiter] = self._deadline_timer(waiter) if self._refusal else None
        if at_front:
            self._waiters.move_to_end(waiter, last=False)
        if self._ask:
            self._ask.count = min(len(self._waiters), MOST_ASKED)  # in case it has yet to leave
        elif not self._nap:
            self.ask()

    def leave(self, waiter: Waiter) -> None:
        if timer := self._waiters.pop(waiter, None):
            timer.cancel()
        if not self._waiters and self._nap:
            self.ask()

    def ask(self) -> None:
        """Asks for all who wait, unless an ask is already on its way."""
        if self._nap:
            self._nap.cancel()
            self._nap = None
        if self._ask:
            return
        self._divert_strangers()
        if not self._waiters:
            self._close()
            return
        sizes = [waiter.size for waiter in islice(self._waiters, 16)]
        count = min(len(self._waiters), MOST_ASKED)
        ceiling = next(iter(self._waiters)).ceiling_s * 1000
        self._ask = Ask(count, sum(sizes) // len(sizes), self._for_calls, ceiling=ceiling)
        self._chain = self._scoping.ask(self.lane, self._ask, self._hear)

    def _divert_strangers(self) -> None:
        """A new map of the host may have given some calls another chain."""
        if self.lane.host and self._scopes is not (scopes := self._link.host(self.lane).scopes):
            self._scopes, self._held, self._refusal = scopes, None, None
            for waiter in reversed(list(self._waiters)):
                if (self._scoping.key(waiter.lane), waiter.as_job) == self.key:
                    self.lane = waiter.lane
                else:
                    self._turn_away(waiter, Diverted())

    def _as_probe(self, waiter: Waiter) -> Diverted | None:
        probe = self._held and self._scoping.take_probe(waiter.lane, self._held)
        return Diverted(probe) if probe else None

    def _close(self) -> None:
        if self._refusal and self._for_calls:  # jobs are being held back for calls that have left
            self._refusal = None
            self._scoping.ask(self.lane, Ask(0, 0, for_calls=True), lambda _: None)
        self._on_empty(self)

    def _hear(self, decision: Decision | None) -> None:
        ask, self._ask = self._ask, None
        assert ask
        if decision is None:
            self._go_without_redis()
        else:
            self._hand_out(self._scoping.issue(self.lane, self._chain, ask, decision))
            self._held = decision if decision.offer.cause else None
            if decision.offer.ask_again != 0 and self._waiters:
                self._wait(decision)
                return
            self._refusal = None
        self.ask()

    def _next_waiter(self) -> Waiter | None:
        while self._waiters:
            waiter, timer = self._waiters.popitem(last=False)
            if timer:
                timer.cancel()
            if not waiter.ticket.done():
                return waiter
        return None

    def _hand_out(self, tickets: list[Ticket]) -> None:
        for ticket in tickets:
            if waiter := self._next_waiter():
                if self._refusal:
                    ticket.waited_for = self._refusal.reason
                ticket.lane = waiter.lane
                waiter.ticket.set_result(ticket)
            else:
                self._scoping.end(ticket)

    def _go_without_redis(self) -> None:
        while waiter := self._next_waiter():
            try:
                waiter.ticket.set_result(ticket_without_redis(self._link, self.lane))
            except GateUnavailable as error:
                waiter.ticket.set_exception(error)

    def _wait(self, decision: Decision) -> None:
        offer, before = decision.offer, self._refusal
        self._refusal = offer
        self._opens_at = decision.clock.local(decision.now_ms + offer.known_wait)
        # One call for each endpoint is enough to look at.
        for waiter in {w.lane.endpoint: w for w in self._waiters}.values() if self._held else ():
            if diverted := self._as_probe(waiter):
                self._turn_away(waiter, diverted)
        is_later = offer.known_wait and self._opens_at > self._checked_for + NEWS_S
        if not before or before.reason != offer.reason or is_later or self._awaits_probe:
            self._turn_away_hopeless()
        if not before or self._link.now() > self._timed_at + TIMERS_EVERY_S:
            self._start_timers()
        nap_s = LONGEST_NAP_S if offer.ask_again is None else offer.ask_again / 1000
        self._nap = asyncio.get_running_loop().call_later(min(nap_s, LONGEST_NAP_S), self.ask)
        if not self._waiters or self._link.has_news(self.lane):
            self.ask()

    def _turn_away_hopeless(self) -> None:
        """Turns away those who cannot leave in time."""
        ahead, self._checked_for, self._awaits_probe = 0, self._opens_at, False
        for waiter in list(self._waiters):
            if shut := self._hopeless(waiter, ahead):
                self._turn_away(waiter, shut)
            else:
                ahead += 1

    def _start_timers(self) -> None:
        self._timed_at = self._link.now()
        for waiter, timer in list(self._waiters.items()):
            if not timer:
                self._waiters[waiter] = self._deadline_timer(waiter)

    def _hopeless(self, waiter: Waiter, ahead: int) -> GateShut | None:
        if not self._refusal:
            return None
        if self._held and self._scoping.is_probing(waiter.lane):
            self._awaits_probe = True
            return None
        now = self._link.now()
        shut_s = max(self._opens_at - now, 0)
        wait_s = shut_s + ahead * self._refusal.spacing / 1000
        if now + wait_s > waiter.deadline or (self._refusal.imposed and shut_s > waiter.ceiling_s):
            return GateShut(wait_s, self._refusal.reason)
        return None

    def _deadline_timer(self, waiter: Waiter) -> asyncio.TimerHandle | None:
        if (left_s := waiter.deadline - self._link.now()) > 2 * TIMERS_EVERY_S:
            return None
        return asyncio.get_running_loop().call_later(left_s, self._expire, waiter)

    def _expire(self, waiter: Waiter) -> None:
        reason = self._refusal.reason if self._refusal else "the calls ahead of it"
        self._turn_away(waiter, GateShut(max(self._opens_at - self._link.now(), 1), reason))

    def _turn_away(self, waiter: Waiter, shut: GateShut | Diverted) -> None:
        self.leave(waiter)
        if not waiter.ticket.done():
            waiter.ticket.set_exception(shut)


def ticket_without_redis(link: Link, lane: Lane) -> Ticket:
    if lane.rate_limits or lane.own_limits:
        raise GateUnavailable("Redis is down, so the route's rate limits cannot be kept.")
    link.ledger(lane).hold(1, for_calls=True)
    return Ticket(lane, is_call=True, stage="sent")

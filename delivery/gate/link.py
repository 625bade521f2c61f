"""One process's line to Redis. Whatever gathers during one round trip shares the next."""

import asyncio
import logging
import math
import random
import secrets
import time
from collections.abc import Callable
from itertools import islice
from typing import Any, Protocol

from msgspec.structs import replace
from redis.exceptions import NoScriptError, RedisError

from delivery.gate import wire
from delivery.gate.clock import FARTHEST_MS, GateClock
from delivery.gate.gauges import Gauges
from delivery.gate.hosts import Host
from delivery.gate.ledger import Decision, Ledger, Listener
from delivery.gate.reviewer import Reviewer
from delivery.gate.script import SCRIPT, SCRIPT_SHA
from delivery.gate.terms import Lane

log = logging.getLogger(__name__)

EventHandler = Callable[[str, Lane, dict[str, object]], None]
Clock = Callable[[], float]

MOST_LANES_A_TRIP = 500  # Redis serves nobody else while a script runs
MOST_HOSTS = 4096
RECONNECT_EVERY_S = 0.1
# News that changes nothing waits this long for the next question, which it would otherwise delay.
# It waits longer behind many jobs, whose worker asks only once it has read all their replies.
LINGER_S, LONGEST_LINGER_S, JOBS_A_LINGER = 0.002, 0.02, 16
# For the asks of a lane that the script could make nothing of.
_NO_OFFER = wire.Offer(0, reason=wire.FAULT, ask_again=1000)


class Redis(Protocol):
    """All that the gate needs of a client. It sends one command at a time."""

    async def execute_command(self, *arguments: str | bytes | float) -> Any: ...


class Link:
    def __init__(self, redis: Redis, on_event: EventHandler, clock: Clock | None) -> None:
        self.ledgers: dict[int, Ledger] = {}
        self.is_down = False
        self.now = clock or time.monotonic
        self._held_clock = clock
        self._gate_clock = GateClock()
        self._has_warned_of_distance = False
        self._reviewer = Reviewer(self._tell_ruling)
        self._gauges = Gauges()
        self._redis = redis
        self._on_event = on_event
        self.process = secrets.token_hex(4)
        self._untold: dict[int, Ledger] = {}
        self._hosts: dict[int, Host] = {}
        self._stirred: set[Host] = set()  # those that are part of the next trip
        self._trips: asyncio.Task[None] | None = None
        self._linger: asyncio.TimerHandle | None = None

    def ledger(self, lane: Lane, *, can_wait: bool = False) -> Ledger:
        """The lane's ledger, which will go to Redis on the next trip."""
        ledger = self.ledgers.get(lane.id)
        if ledger is None:
            ledger = self.ledgers[lane.id] = Ledger(lane)
        self._untold[lane.id] = ledger
        if self._trips is None:
            if not can_wait:
                self._start_trips()
            elif self._linger is None:
                linger_s = min(LINGER_S * (1 + ledger.jobs // JOBS_A_LINGER), LONGEST_LINGER_S)
                self._linger = asyncio.get_running_loop().call_later(linger_s, self._start_trips)
        return ledger

    def ask(self, lane: Lane, ask: wire.Ask, listener: Listener) -> None:
        ledger = self.ledger(lane)
        ledger.lane = lane
        ledger.questions.append((ask, listener))

    def host(self, lane: Lane) -> Host:
        if (host := self._hosts.get(lane.host)) is None:
            if len(self._hosts) >= MOST_HOSTS:
                del self._hosts[next(iter(self._hosts))]
            host = self._hosts[lane.host] = Host(lane.host, self._stirred.add)
        return host

    def gate_ms(self) -> float:
        return self._gate_clock.reckon(self.now())

    def has_news(self, lane: Lane) -> bool:
        """Whether something happened on the lane after its last note left."""
        return lane.id in self._untold

    async def close(self) -> None:
        self._reviewer.close()
        if self._trips and not self.is_down:
            await asyncio.wait([self._trips], timeout=2)
        if self._trips:
            self._trips.cancel()

    def _tell_ruling(self, lane: Lane, ruling: wire.Ruling) -> None:
        self.ledger(lane).ruling = ruling

    def _start_trips(self) -> None:
        if self._linger:
            self._linger.cancel()
        self._linger, self._trips = None, asyncio.create_task(self._make_trips())

    async def _make_trips(self) -> None:
        try:
            while self._untold or self._stirred or self.is_down:
                batch = list(islice(self._untold, MOST_LANES_A_TRIP))
                await self._exchange([self._untold.pop(lane_id) for lane_id in batch])
                # Those just answered get their turn, so that what they say next shares a trip.
                await asyncio.sleep(RECONNECT_EVERY_S if self.is_down else 0)
        finally:
            self._trips = None

    async def _exchange(self, ledgers: list[Ledger]) -> None:
        clock, asked_at = self._gate_clock, self.now()
        distance_ms = math.ceil(clock.distance_ms)
        ledgers.sort(key=lambda ledger: not ledger.lane.serves)  # before the asks that name them
        taken = [ledger.take_note(asked_at, distance_ms, self._gauges) for ledger in ledgers]
        hosts = list(self._stirred)
        self._stirred.clear()
        answers = await self._send([note for note, _ in taken], [h.take_note() for h in hosts])
        if answers:
            clock.observe(answers.now, asked_at, self.now())
            self._warn_if_too_far()
            self._tell_hosts(hosts, answers)
        for place, (ledger, (_, listeners)) in enumerate(zip(ledgers, taken, strict=True)):
            if answers is None:
                ledger.keep_hold(ledger.in_transit, self.now())
                for listener in listeners:
                    listener(None)
            else:
                answer = answers.lanes[place]
                offers = answer.offers or [_NO_OFFER] * len(listeners)
                for listener, offer in zip(listeners, offers, strict=True):
                    listener(Decision(answer, offer, answers.now, clock, distance_ms))
                self._pass_on_news(ledger.lane, answer)
        for ledger in ledgers:
            if ledger.overdue:
                self._untold[ledger.lane.id] = ledger
            if not ledger.holds_tickets and ledger.lane.id not in self._untold:
                del self.ledgers[ledger.lane.id]

    def _tell_hosts(self, hosts: list[Host], answers: wire.Answers) -> None:
        posts = dict(zip(hosts, answers.posts, strict=True))
        outdated = filter(None, (self._hosts.get(int(name)) for name in answers.records))
        for host in {*posts, *outdated}:
            try:
                host.hear(answers.records.get(host.name), posts.get(host), answers.now, self.now())
            except Exception:  # those who wait for this trip must still get their answers
                log.exception("The gate met a fault in what it learns of host %s.", host.name)

    def _warn_if_too_far(self) -> None:
        if self._gate_clock.distance_ms >= FARTHEST_MS and not self._has_warned_of_distance:
            self._has_warned_of_distance = True
            log.warning(
                "Redis takes %.0f ms to answer. Meanwhile, routes with rate limits send little.",
                self._gate_clock.doubt_ms,
            )

    def _pass_on_news(self, lane: Lane, answer: wire.Answer) -> None:
        for event in answer.events:
            named = replace(lane, id=lane.serves or lane.id)
            asyncio.get_running_loop().call_soon(self._on_event, event.name, named, event.details)
        if answer.referral:
            self._reviewer.submit(lane, answer.referral)
        if answer.fault:
            log.error("The gate met a fault on lane %s: %s", lane.id, answer.fault)

    async def _send(
        self, notes: list[wire.Note], hosts: list[wire.HostNote]
    ) -> wire.Answers | None:
        try:
            answers = wire.decode_answers(await self._run_script(notes, hosts))
        except Exception as error:  # whatever went wrong, those who wait must hear of it
            if not self.is_down:
                unforeseen = not isinstance(error, RedisError | OSError)
                log.warning("The gate cannot use Redis: %s", error, exc_info=unforeseen)
            self.is_down = True
            return None
        self.is_down = False
        return answers

    async def _run_script(self, notes: list[wire.Note], hosts: list[wire.HostNote]) -> Any:
        now = self._held_clock() if self._held_clock else None
        arguments = wire.script_arguments(
            "exchange",
            notes,
            now,
            self.process,
            random.getrandbits(31),
            self.gate_ms(),
            hosts,
        )
        run = self._redis.execute_command
        try:
            return await run("EVALSHA", SCRIPT_SHA, 0, *arguments)
        except NoScriptError:
            return await run("EVAL", SCRIPT, 0, *arguments)

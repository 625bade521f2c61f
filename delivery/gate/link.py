"""One process's line to Redis. Whatever gathers during one round trip shares the next."""

import asyncio
import logging
import random
import secrets
import time
from collections.abc import Callable
from itertools import islice
from typing import Any, Protocol

from redis.exceptions import NoScriptError, RedisError

from delivery.gate import wire
from delivery.gate.account import Account, Listener, Result
from delivery.gate.terms import Lane

log = logging.getLogger(__name__)

EventHandler = Callable[[str, Lane, dict[str, object]], None]
Clock = Callable[[], float]

MOST_LANES_A_TRIP = 500  # Redis serves nobody else while a script runs
RECONNECT_EVERY_S = 0.1
# News that changes nothing waits this long for the next question, which it would otherwise delay.
LINGER_S = 0.002


class Redis(Protocol):
    """All that the gate needs of a client. It sends one command at a time."""

    async def execute_command(self, *arguments: str | bytes | float) -> Any: ...


class Link:
    def __init__(self, redis: Redis, on_event: EventHandler, clock: Clock | None) -> None:
        self.accounts: dict[int, Account] = {}
        self.is_down = False
        self.now = clock or time.monotonic
        self._held_clock = clock
        self._redis = redis
        self._on_event = on_event
        self._process = secrets.token_hex(4)
        self._untold: dict[int, Account] = {}
        self._courier: asyncio.Task[None] | None = None
        self._departure: asyncio.TimerHandle | None = None

    def account(self, lane: Lane, *, can_wait: bool = False) -> Account:
        """The lane's account, which will go to Redis on the next trip."""
        account = self.accounts.get(lane.id)
        if account is None:
            account = self.accounts[lane.id] = Account(lane)
        self._untold[lane.id] = account
        if self._courier is None:
            if not can_wait:
                self._set_out()
            elif self._departure is None:
                self._departure = asyncio.get_running_loop().call_later(LINGER_S, self._set_out)
        return account

    def ask(self, lane: Lane, ask: wire.Ask, listener: Listener) -> None:
        account = self.account(lane)
        account.lane = lane
        account.questions.append((ask, listener))

    def has_news(self, lane: Lane) -> bool:
        """Whether something happened on the lane after its last note left."""
        return lane.id in self._untold

    async def close(self) -> None:
        if self._courier and not self.is_down:
            await asyncio.wait([self._courier], timeout=2)
        if self._courier:
            self._courier.cancel()

    def _set_out(self) -> None:
        if self._departure:
            self._departure.cancel()
        self._departure, self._courier = None, asyncio.create_task(self._carry())

    async def _carry(self) -> None:
        try:
            while self._untold or self.is_down:
                batch = list(islice(self._untold, MOST_LANES_A_TRIP))
                await self._exchange([self._untold.pop(lane_id) for lane_id in batch])
                # Those just answered get their turn, so that what they say next shares a trip.
                await asyncio.sleep(RECONNECT_EVERY_S if self.is_down else 0)
        finally:
            self._courier = None

    async def _exchange(self, accounts: list[Account]) -> None:
        taken = [account.take_note() for account in accounts]
        asked_at = self.now()
        answers = await self._send([note for note, _ in taken])
        answered_at = self.now()
        for place, (account, (_, listeners)) in enumerate(zip(accounts, taken, strict=True)):
            if answers is None:
                for listener in listeners:
                    listener(None)
            else:
                answer = answers.lanes[place]
                for listener, offer in zip(listeners, answer.offers, strict=True):
                    listener(Result(answer, offer, answers.now, asked_at, answered_at))
                self._pass_on_news(account.lane, answer)
            if not account.holds_tickets and account.lane.id not in self._untold:
                del self.accounts[account.lane.id]

    def _pass_on_news(self, lane: Lane, answer: wire.Answer) -> None:
        for event in answer.events:
            asyncio.get_running_loop().call_soon(self._on_event, event.name, lane, event.details)
        if answer.fault:
            log.error("The gate forgot lane %s after a fault: %s", lane.id, answer.fault)

    async def _send(self, notes: list[wire.Note]) -> wire.Answers | None:
        try:
            answers = wire.decode_answers(await self._run_script(notes))
        except Exception as error:  # whatever went wrong, those who wait must hear of it
            if not self.is_down:
                unforeseen = not isinstance(error, RedisError | OSError)
                log.warning("The gate cannot use Redis: %s", error, exc_info=unforeseen)
            self.is_down = True
            return None
        self.is_down = False
        return answers

    async def _run_script(self, notes: list[wire.Note]) -> Any:
        now = self._held_clock() if self._held_clock else None
        arguments = wire.script_arguments(
            "exchange", notes, now, self._process, random.getrandbits(31)
        )
        run = self._redis.execute_command
        try:
            return await run("EVALSHA", wire.SCRIPT_SHA, 0, *arguments)
        except NoScriptError:
            return await run("EVAL", wire.SCRIPT, 0, *arguments)

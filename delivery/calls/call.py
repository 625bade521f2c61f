"""The attempts of one relay call, up to the reply that its caller will get."""

import asyncio
import time

from msgspec.structs import replace

from delivery.calls import pool
from delivery.gate import GateShut, GateUnavailable, Ticket
from delivery.jobs.priority import Priority, priority_named
from delivery.sending.attempt import Attempt, Errand
from delivery.sending.reply import Reply
from delivery.sending.request import with_credential
from delivery.sending.retry import IDEMPOTENT_METHODS, decide, for_another_account, may_have_acted
from delivery.sending.tokens import NoToken
from delivery.services import Services
from delivery.verdicts import INSPECT_BYTES, Cause, Verdict
from routes_app import problems
from routes_app.config import RouteConfig
from routes_app.problems import Problem, whole_seconds

# "Not now": a 409 is how an upstream says that an earlier request with the key still runs.
_PASSING_REJECTIONS = (408, 409, 425)
# How long a failure's body may take to follow its head, if the wait itself is shorter.
_BODY_FOLLOWS_S = 0.05


class Call:
    """After `run`, either `reply` or `problem` is the answer. `close` must follow."""

    def __init__(
        self, services: Services, errand: Errand, timeout_s: float, members: list[RouteConfig]
    ) -> None:
        self._services, self.errand = services, errand
        # On a pool: the accounts that may still take it.
        self._choices = pool.errands_for(errand, members) if members else []
        self.keeps_its_account = False
        priority = errand.request.header("x-relay-priority")
        self._waits_as_job = priority is not None and priority_named(priority) is Priority.LOW
        self._deadline = time.monotonic() + timeout_s
        self._ticket: Ticket | None = None
        self.attempts: list[Attempt] = []
        self.waited_s = 0.0
        # The part of that which no attempt has followed yet.
        self.last_wait_s = 0.0
        self.reply: Reply | None = None
        self.problem: Problem | None = None
        # Whether the call ended on a failure that might pass, and how soon.
        self.gave_up = False
        self.retry_after_s: float | None = None
        self._shut_out_by_gate = False
        # A request has left, and may have been acted on with no reply that says so.
        self.outcome_unknown = False

    @property
    def may_be_resent(self) -> bool:
        route, request = self.errand.route, self.errand.request
        if not (self.attempts or self.outcome_unknown) or request.method in IDEMPOTENT_METHODS:
            return True
        if self.outcome_unknown and not route.resend_unknown:
            return False
        verdict = None if self.outcome_unknown else self.attempts[-1].verdict
        if verdict and self._choices and (verdict.did_no_work or verdict.blames_account):
            return True  # to pass a refusal on to another account is what a pool is for
        did_no_work = verdict is not None and verdict.did_no_work
        return (
            route.retry_non_idempotent
            or (route.retry_refused and did_no_work)
            or request.header("idempotency-key") is not None
        )

    @property
    def is_final(self) -> bool:
        """Whether a repeat should get this reply, and not another try."""
        if self.gave_up or self.reply is None or self.reply.status in _PASSING_REJECTIONS:
            return False
        verdict = self.attempts[-1].verdict
        return not (verdict.did_no_work or verdict.blames_account)

    def summary(self) -> dict[str, str]:
        """The headers that say what Relay did."""
        return {
            "x-relay-request-id": self.errand.id,
            "x-relay-attempts": str(len(self.attempts)),
            "x-relay-waited-ms": str(round(self.waited_s * 1000)),
        }

    def headers(self) -> dict[str, str]:
        """The summary, and after giving up, advice on trying again."""
        headers = self.summary()
        was_retried = self.gave_up and len(self.attempts) > 1
        if was_retried or (self.outcome_unknown and not self.may_be_resent):
            headers["x-should-retry"] = "false"
        # The upstream's own Retry-After stands, unless the gate has spoken since.
        if self.retry_after_s and (self._shut_out_by_gate or not _names_a_wait(self.reply)):
            headers["Retry-After"] = whole_seconds(self.retry_after_s)
        return headers

    async def run(self) -> None:
        wait_s: float | None = 0.0
        sender = self._services.sender
        while wait_s is not None and (ticket := await self._await_turn(wait_s)):
            timeout_s = min(self.errand.policy.timeout_s, self.time_left_s())
            number, was_unknown = len(self.attempts) + 1, self.outcome_unknown
            self.outcome_unknown = True  # should the attempt be cancelled
            waited_s, self.last_wait_s = self.last_wait_s, 0.0
            try:
                attempt = await sender.attempt(
                    self.errand, ticket, number, timeout_s, waited_s=waited_s
                )
            except NoToken as lack:
                self.outcome_unknown, wait_s = was_unknown, self._without_token(lack)
                continue
            self._keep(attempt)
            wait_s = self._wait_after(attempt)

    def close(self) -> None:
        """Frees the connection and the gate's slot. A complete reply stays usable."""
        if self.reply and not self.reply.complete:
            self.reply.close()
            self.reply = None
        if self._ticket:
            self._services.gate.release(self._ticket)
            self._ticket = None

    async def _await_turn(self, wait_s: float) -> Ticket | None:
        started = time.monotonic()
        try:
            if wait_s:
                await self._sit_out(wait_s)
            if self._choices:
                gate = self._services.gate
                self.errand, self._ticket = await pool.soonest(gate, self._choices, self._admit)
            else:
                self._ticket = await self._admit(self.errand)
        except GateShut as shut:
            cure = "Try again after Retry-After, or send it as a job."
            detail = f"The call would wait too long for {shut.reason.rstrip('.')}. {cure}"
            self._shut_out(Problem(429, "rate_limited", detail), shut.retry_after_s)
        except GateUnavailable:
            self._shut_out(problems.redis_unavailable(), None)
        except NoToken as lack:
            self._choices = []  # none of them could take it
            self._without_token(lack)
        finally:
            self.last_wait_s = time.monotonic() - started
            self.waited_s += self.last_wait_s
        if self._ticket and self.time_left_s() <= 0:
            self.close()
            self._shut_out(problems.deadline_passed(), None)
        return self._ticket

    async def _admit(self, errand: Errand) -> Ticket:
        route, size = errand.route, len(errand.request.body)
        lane = with_credential(errand.lane, route, errand.request)
        if route.auth and route.auth.tokens:
            # First, so that no turn at the gate is spent on waiting for a token.
            await self._services.tokens.get(route, lane, self._deadline)
        try:
            return await self._services.gate.admit_call(
                lane,
                size,
                deadline=self._deadline,
                ceiling_s=route.call_policy.ceiling_s,
                as_job=self._waits_as_job,
            )
        except GateUnavailable:
            if route.has_own_limits or not lane.rate_limits:
                raise
        return await self._admit(replace(errand, lane=replace(lane, rate_limits=())))

    async def _sit_out(self, wait_s: float) -> None:
        """Waits, and first reads the failure's body: it may be the last answer there is."""
        until = time.monotonic() + wait_s
        if self.reply:
            within_s = _BODY_FOLLOWS_S + min(wait_s, 1)
            await self.reply.read_ahead(INSPECT_BYTES, within_s=within_s, silence_s=within_s)
        self.close()
        await asyncio.sleep(until - time.monotonic())

    def _shut_out(self, problem: Problem, retry_after_s: float | None) -> None:
        self.problem, self.gave_up, self.retry_after_s = problem, True, retry_after_s
        self._shut_out_by_gate = True
        self.errand.emit(
            "gave_up", attempt=len(self.attempts), cause=problem.code, reason=problem.detail
        )

    def _without_token(self, lack: NoToken) -> float | None:
        """Ends the call, or gives the wait before another account of its pool takes it."""
        self.close()
        self._choices = [errand for errand in self._choices if errand is not self.errand]
        if self._choices:
            return 0
        self._shut_out(lack.problem(), None if lack.revoked else lack.retry_in_s)
        return None

    def _keep(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        self.outcome_unknown = may_have_acted(attempt.verdict.cause, attempt.status)
        if attempt.reply:
            self.reply = attempt.reply
            return
        self.problem = _problem_for(attempt)
        # An earlier refusal would tell the caller that nothing was done, and now it may have been.
        if not (attempt.verdict.retry and self.may_be_resent):
            self.reply = None

    def _wait_after(self, attempt: Attempt) -> float | None:
        verdict = self._in_view_of_pool(attempt.verdict) if self._choices else attempt.verdict
        if not verdict.retry:
            return None
        decision = decide(
            self.errand.route.call_policy,
            verdict,
            attempt.number,
            time_left_s=self.time_left_s(),
            waits_out_ceiling=False,
            may_resend=self.may_be_resent,
        )
        attempt.announce(decision)
        if decision.retry:
            return decision.wait_s
        self.gave_up, self.retry_after_s = True, decision.wait_s
        return None

    def _in_view_of_pool(self, verdict: Verdict) -> Verdict:
        """Sets which accounts may take a retry. One account's refusal is not the pool's."""
        others = [errand for errand in self._choices if errand is not self.errand]
        if self.outcome_unknown and self.errand.request.method not in IDEMPOTENT_METHODS:
            # No other account would know its idempotency key.
            self._choices, self.keeps_its_account = [], True
        elif others and verdict.blames_account:
            self._choices = others
            return replace(for_another_account(verdict), retry=True)
        elif others:
            self._choices = [*others, self.errand]
            return for_another_account(verdict) if verdict.did_no_work else verdict
        return verdict

    def time_left_s(self) -> float:
        return self._deadline - time.monotonic()


def _names_a_wait(reply: Reply | None) -> bool:
    return reply is not None and any(name.lower() == b"retry-after" for name, _ in reply.headers)


def _problem_for(attempt: Attempt) -> Problem:
    reason = attempt.verdict.reason
    if attempt.timed_out:
        cure = "If the upstream needs longer, raise timeout_ms and the call's deadline."
        return Problem(504, "upstream_timeout", f"{reason} {cure}")
    if attempt.verdict.cause is Cause.FORBIDDEN_ADDRESS:
        return Problem(502, "forbidden_address", reason)
    cure = "Check the route's destination_url, and that the upstream is up."
    return Problem(502, "upstream_unreachable", f"{reason} {cure}")

"""The attempts of one relay call, up to the reply that its caller will get."""

import asyncio
import time

from delivery.attempt import Attempt, Errand
from delivery.gate import GateShut, GateUnavailable, Ticket
from delivery.reply import Reply
from delivery.retry import decide
from delivery.services import Services
from delivery.verdicts import Cause, Verdict
from routes_app import problems
from routes_app.problems import Problem

_IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "PUT", "DELETE", "QUERY", "PROPFIND"})


class Call:
    """After `run`, either `reply` or `problem` is the answer. `close` must follow."""

    def __init__(self, services: Services, errand: Errand, timeout_s: float) -> None:
        self._services, self.errand = services, errand
        self._deadline = time.monotonic() + timeout_s
        self._ticket: Ticket | None = None
        self.attempts: list[Attempt] = []
        self.waited_s = 0.0
        self.reply: Reply | None = None
        self.problem: Problem | None = None
        # Whether the call ended on a failure that might pass, and how soon.
        self.gave_up = False
        self.retry_after_s: float | None = None

    @property
    def may_be_resent(self) -> bool:
        return not self.attempts or self._may_resend(self.attempts[-1].verdict)

    async def run(self) -> None:
        wait_s: float | None = 0.0
        while wait_s is not None and (ticket := await self._await_turn(wait_s)):
            timeout_s = min(self.errand.route.timeout_s, self._time_left_s())
            number = len(self.attempts) + 1
            attempt = await self._services.sender.attempt(self.errand, ticket, number, timeout_s)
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
        errand, started = self.errand, time.monotonic()
        try:
            if wait_s:
                self.close()
                await asyncio.sleep(wait_s)
            self._ticket = await self._services.gate.admit_call(
                errand.lane,
                len(errand.request.body),
                deadline=self._deadline,
                ceiling_s=errand.route.call_policy.ceiling_s,
            )
        except GateShut as shut:
            detail = f"{shut.reason.rstrip('.')}. Try again after Retry-After, or send it as a job."
            self._shut_out(Problem(429, "rate_limited", detail), shut.retry_after_s)
        except GateUnavailable:
            self._shut_out(problems.redis_unavailable(), None)
        finally:
            self.waited_s += time.monotonic() - started
        return self._ticket

    def _shut_out(self, problem: Problem, retry_after_s: float | None) -> None:
        self.problem, self.gave_up, self.retry_after_s = problem, True, retry_after_s
        self.errand.emit(
            "gave_up", attempt=len(self.attempts), cause=problem.code, reason=problem.detail
        )

    def _keep(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        if attempt.reply:
            self.reply = attempt.reply
            return
        self.problem = _problem_for(attempt)
        # An earlier refusal would tell the caller that nothing was done, and now it may have been.
        if not (attempt.verdict.retry and self.may_be_resent):
            self.reply = None

    def _wait_after(self, attempt: Attempt) -> float | None:
        if not attempt.verdict.retry:
            return None
        decision = decide(
            self.errand.route.call_policy,
            attempt.verdict,
            attempt.number,
            time_left_s=self._time_left_s(),
            waits_out_ceiling=False,
            may_resend=self.may_be_resent,
        )
        attempt.announce(decision)
        if decision.retry:
            return decision.wait_s
        self.gave_up, self.retry_after_s = True, decision.wait_s
        return None

    def _may_resend(self, verdict: Verdict) -> bool:
        route, request = self.errand.route, self.errand.request
        return (
            request.method in _IDEMPOTENT
            or route.retry_non_idempotent
            or (route.retry_refused and verdict.did_no_work)
            or request.header("idempotency-key") is not None
        )

    def _time_left_s(self) -> float:
        return self._deadline - time.monotonic()


def _problem_for(attempt: Attempt) -> Problem:
    reason = attempt.verdict.reason
    if attempt.timed_out:
        cure = "Raise the route's timeout_ms if the upstream needs longer."
        return Problem(504, "upstream_timeout", f"{reason} {cure}")
    if attempt.verdict.cause is Cause.FORBIDDEN_ADDRESS:
        return Problem(502, "forbidden_address", reason)
    cure = "Check the route's destination_url, and that the upstream is up."
    return Problem(502, "upstream_unreachable", f"{reason} {cure}")

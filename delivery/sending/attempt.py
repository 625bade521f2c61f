"""One attempt, the same for calls and jobs: send, read the verdict, tell the gate."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from delivery import events
from delivery.gate import Gate, Lane, Ticket
from delivery.metering.meter import meter
from delivery.metering.usage import usage
from delivery.sending.masking import Masker
from delivery.sending.outbound import NoReply, Outbound
from delivery.sending.partitions import endpoint
from delivery.sending.reply import Reply
from delivery.sending.request import OwnHeaders, Request, as_sent, outgoing_headers, target_of
from delivery.sending.retry import IDEMPOTENT_METHODS, Decision
from delivery.sending.strands import Strand
from delivery.sending.tokens import AccessToken, Tokens
from delivery.verdicts import (
    INSPECT_BYTES,
    Cause,
    Verdict,
    judge,
    patience_s,
    rate_limit_headers,
)
from routes_app.config import RouteConfig
from routes_app.limits import RetryPolicy
from routes_app.upstream_auth.schemes import AwsSigV4

if TYPE_CHECKING:
    from delivery.sending.spans import Trace

_REFUSALS = (Cause.RATE_LIMITED, Cause.QUOTA_SPENT)


class Errand(Struct, frozen=True):
    """A request on its way to an upstream."""

    kind: Literal["call", "job"]
    id: str
    route: RouteConfig
    lane: Lane
    request: Request
    # A cause that has shown itself to be this job's alone, and so must not open the breaker.
    own_failure: str | None = None
    strand: Strand | None = None  # of a call, which may yet be given to another account
    api_key_id: int = 0
    trace: "Trace | None" = None

    @property
    def policy(self) -> RetryPolicy:
        return self.route.job_policy if self.kind == "job" else self.route.call_policy

    @property
    def resends_unknown(self) -> bool:
        """Whether the route lets it go again when it may have been acted on."""
        return self.route.resend_unknown or self.request.method in IDEMPOTENT_METHODS

    def emit(self, event: str, **details: object) -> None:
        identity = {"kind": self.kind, "job_id" if self.kind == "job" else "request_id": self.id}
        events.emit(event, self.lane, identity | details)

    def count_use(self, requests: int, refusals: int, waited_s: float) -> None:
        name = endpoint(self.request.method, self.request.path or "/")
        user = self.lane, self.api_key_id, self.route.account, name
        usage.count(user, requests, refusals, waited_s)


class Attempt(Struct):
    errand: Errand
    number: int
    verdict: Verdict
    # Still open, unless it is complete: whoever made the attempt closes it.
    reply: Reply | None
    duration_s: float
    timed_out: bool = False

    @property
    def status(self) -> int | None:
        return self.reply.status if self.reply else None

    def announce(self, decision: Decision) -> None:
        """Emits what was decided after this attempt failed."""
        self.errand.emit(
            "backoff" if decision.retry else "gave_up",
            attempt=self.number,
            status=self.status,
            cause=self.verdict.cause,
            wait_s=decision.wait_s and round(decision.wait_s, 3),
            reason=decision.reason,
        )


class Sender:
    def __init__(
        self, gate: Gate, outbound: Outbound, tokens: Tokens, on_send: Callable[[Errand], None]
    ) -> None:
        self._gate, self._outbound, self._tokens = gate, outbound, tokens
        self._on_send = on_send

    async def attempt(
        self,
        errand: Errand,
        ticket: Ticket,
        number: int,
        timeout_s: float,
        added_headers: OwnHeaders | None = None,
        *,
        waited_s: float = 0,
        renewed: AccessToken | None = None,
    ) -> Attempt:
        """Sends the request under the gate's ticket, which the caller releases afterwards.

        `waited_s` is how long it waited for this attempt.
        Raises NoToken, and then the upstream has not acted on it.
        """
        route, request, started = errand.route, errand.request, time.monotonic()
        token, is_job = renewed, errand.kind == "job"
        self._on_send(errand)
        if route.auth and route.auth.tokens:
            deadline = started + timeout_s
            token = token or await self._tokens.get(route, errand.lane, deadline, patient=is_job)
            errand = replace(errand, route=(route := token.laid_over(route)))
        target = target_of(route, request)
        headers = outgoing_headers(route, request, added_headers)
        if route.auth and isinstance(scheme := route.auth.scheme, AwsSigV4):
            from delivery.sending.sigv4 import signed

            host = route.destination.host_header
            target, headers = signed(scheme, request.method, host, target, headers, request.body)
        reply, timed_out, successor = None, False, None
        try:
            reply = await self._outbound.send(
                route, request.method, target, headers, request.body, timeout_s
            )
            path = target.partition("?")[0]
            if is_job and reply.status < 300 and not reply.complete:
                # Nobody waits for a job's stream, and it may hold nothing but an error.
                await reply.read_ahead(INSPECT_BYTES, within_s=timeout_s, silence_s=timeout_s)
            if not reply.complete:
                await _read_enough(reply, path, started + timeout_s)
            verdict = _verdict_on(reply, path, is_job)
            if token:
                successor = await self._successor(errand, token, verdict, deadline, bool(renewed))
        except NoReply as failure:
            retry, timed_out = failure.cause is not Cause.FORBIDDEN_ADDRESS, failure.timed_out
            verdict = Verdict(cause=failure.cause, retry=retry, reason=str(failure))
        except BaseException:
            if reply:
                reply.close()
            _record(errand, ticket, number, waited_s, started, None, reply)
            raise
        duration_s = _record(errand, ticket, number, waited_s, started, verdict, reply)
        if successor and reply and (is_job or time.monotonic() < deadline):
            # The 401 was the token's fault, so neither the gate nor the request hears of it.
            reply.close()
            left_s = timeout_s if is_job else deadline - time.monotonic()
            return await self.attempt(
                errand, ticket, number, left_s, added_headers, renewed=successor
            )
        if verdict.cause in _REFUSALS and not verdict.is_global:  # those teach nothing of scopes
            ticket.lane = as_sent(ticket.lane, target, headers)
        # A caller's own short deadline says nothing about the upstream.
        if not timed_out or timeout_s >= errand.policy.timeout_s:
            is_own = verdict.cause == errand.own_failure
            told = replace(verdict, about_one_object=True) if is_own else verdict
            self._gate.report(ticket, told, reply.connect_s if reply else 0)
        if reply and verdict.cause in _REFUSALS:
            errand.emit(
                "throttled",
                attempt=number,
                status=reply.status,
                wait_s=verdict.wait_s,
                headers=Masker(route, request).headers(rate_limit_headers(reply.headers)),
            )
        return Attempt(errand, number, verdict, reply, duration_s, timed_out)

    async def _successor(
        self, errand: Errand, token: AccessToken, verdict: Verdict, deadline: float, is_last: bool
    ) -> AccessToken | None:
        """The token for one more try, if this one was refused and another may do better."""
        if token.on_trial and verdict.cause in (Cause.ACCEPTED, Cause.REJECTED):
            self._tokens.confirm(errand.route, token)
        if verdict.cause is not Cause.UNAUTHORIZED or is_last:
            return None
        new = await self._tokens.replace(errand.route, errand.lane, deadline, token)
        return None if new.serial == token.serial else new


def _record(
    errand: Errand,
    ticket: Ticket,
    number: int,
    waited_s: float,
    started: float,
    verdict: Verdict | None,
    reply: Reply | None,
) -> float:
    """Counts and traces an attempt, and returns how long it took. One cut short has no verdict."""
    duration_s, cause = time.monotonic() - started, verdict.cause if verdict else "abandoned"
    errand.count_use(1, cause in _REFUSALS, waited_s)
    if verdict:
        meter.count_attempt(errand.route.id, errand.kind, cause, duration_s)
        if verdict.budgets:
            usage.note_budgets(errand.lane, verdict.budgets)
            meter.levels.note(errand.lane, verdict.budgets)
    if trace := errand.trace:
        reason = "retry" if number > 1 else "queue" if errand.kind == "job" else ticket.waited_for
        if waited_s and reason:
            trace.waited(waited_s, duration_s, reason)
        trace.attempted(errand, number, duration_s, cause, reply.status if reply else None)
    return duration_s


async def _read_enough(reply: Reply, path: str, deadline: float) -> None:
    """As much of the body as its verdict is worth waiting for."""
    head_at = time.monotonic()
    while not reply.complete:
        until = head_at + patience_s(reply.status, reply.headers, reply.body, path)
        size, left_s = len(reply.body), min(until, deadline) - time.monotonic()
        if left_s > 0:
            # One chunk at a time, since each may show that the rest is not worth waiting for.
            await reply.read_ahead(size, within_s=left_s, silence_s=left_s)
        if len(reply.body) == size:
            break


def _verdict_on(reply: Reply, path: str, is_job: bool) -> Verdict:
    whole = is_job and reply.complete and len(reply.body) <= INSPECT_BYTES
    body = reply.body[:INSPECT_BYTES]
    return judge(reply.status, reply.headers, body, path=path, now=time.time(), whole=whole)

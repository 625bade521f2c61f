"""ANY /api/v1/relay/{route}[/rest][?query]"""

import asyncio
import logging
import os
import re
from contextlib import suppress
from functools import partial

from delivery.calls.call import Call
from delivery.calls.record import record_call
from delivery.calls.response import send_body, send_head
from delivery.inbound import Inbound, whole_number
from delivery.jobs.submit.options import batch_from, options_from
from delivery.jobs.submit.store import JobStore
from delivery.jobs.submit.submission import new_submission
from delivery.jobs.submit.views import reply_accepted
from delivery.sending import tracing
from delivery.sending.attempt import Errand
from delivery.sending.reply import Reply, ReplyBroken, StoredReply
from delivery.sending.request import Request, lane_id_of, lane_of
from delivery.sending.strands import strand_of
from delivery.services import Services
from delivery.storage.connections import within
from delivery.storage.idempotency import Claim, Earlier, claim_for
from delivery.storage.leases import Lease
from delivery.storage.replies import ReplyWriter
from delivery.verdicts import Cause
from routes_app import problems
from routes_app.config import Caller, RouteConfig
from routes_app.postgres.connections import Unusable
from routes_app.problems import Problem

log = logging.getLogger(__name__)

_RESPOND_ASYNC = re.compile(r"(^|,)\s*respond-async\s*($|[,;])", re.IGNORECASE)
# However little is left of the deadline.
_SETTLE_WITHIN_S = 1
# Stands under an idempotency key for a request that must not be sent again.
_OUTCOME_UNKNOWN = StoredReply(0, [], b"", cut=True)


async def relay(
    services: Services,
    store: JobStore,
    inbound: Inbound,
    caller: Caller,
    route: RouteConfig,
    path: str,
) -> None:
    if not route.takes_calls:
        detail = f"This route's mode is async: POST to /api/v1/jobs/{route.name} instead."
        raise Problem(409, "route_takes_jobs_only", detail)
    timeout_s, account = _timeout_s(inbound, route), inbound.header("x-relay-account")
    route = await services.accounts.for_request(route, account, timeout_s)
    members = await _members_of(services, route, timeout_s) if route.pool and not account else []
    if account or members:
        timeout_s = _timeout_s(inbound, members[0] if members else route)
    request = await inbound.read_request(inbound.scope["method"], path)
    strand = strand_of(route, request.method, request.path, caller.id)
    lane = lane_of(route, lane_id_of(route, request), strand)
    inbound.charge_to_lane(lane.id)
    id = os.urandom(16).hex()
    trace = tracing.tracer.call(id, route, request) if tracing.tracer else None
    errand = Errand(
        "call", id, route, lane, request, strand=strand, api_key_id=caller.id, trace=trace
    )
    call = Call(services, errand, timeout_s, members)
    try:
        await _View(services, store, inbound, caller, call).serve(claim_for(route, caller, request))
    except Problem as problem:
        problem.headers = call.headers() | problem.headers
        if trace:
            trace.end("failed", problem.code)
        raise


async def _members_of(services: Services, route: RouteConfig, within_s: float) -> list[RouteConfig]:
    if members := await services.accounts.members(route, within_s):
        return members
    detail = "This pool has no account that is not paused. Add one, or resume one."
    raise Problem(503, "pool_empty", detail, retry_after_s=5)


class _View:
    def __init__(
        self, services: Services, store: JobStore, inbound: Inbound, caller: Caller, call: Call
    ) -> None:
        self._services, self._inbound, self._caller, self._call = services, inbound, caller, call
        self._store, self._route = store, call.errand.route
        # On the idempotency key, until it is settled.
        self._lease: Lease | None = None
        self._became_job = False

    async def serve(self, claim: Claim | None) -> None:
        if claim:
            taken = await self._services.call_keys.take(claim, self._call.time_left_s())
            if isinstance(taken, Earlier):
                return await self._repeat(taken)
            self._lease = taken
        task = asyncio.current_task()
        assert task is not None
        # With the body read, all that is left to receive is a hang-up.
        hung_up = asyncio.ensure_future(self._inbound.receive())
        hung_up.add_done_callback(task.cancel)
        try:
            await self._call.run()
            await self._answer()
        except ReplyBroken:
            # Returning with the reply unfinished closes the connection, so the caller sees it.
            log.warning("A reply broke off", extra={"route": self._route.name})
        except asyncio.CancelledError:
            lost_key = self._lease is not None and self._lease.lost
            if not (hung_up.done() or lost_key):
                raise
            task.uncancel()
            if lost_key:
                raise problems.database_unavailable() from None
        finally:
            hung_up.remove_done_callback(task.cancel)
            hung_up.cancel()
            self._call.close()
            if self._lease:
                self._services.call_keys.settle(self._lease, self._in_place_of_reply())
            record_call(self._call, became_job=self._became_job)
        return None

    async def _answer(self) -> None:
        call, reply = self._call, self._call.reply
        if call.gave_up and call.may_be_resent and _prefers_job(call.errand.request):
            return await self._become_job()
        if self._lease and not call.is_final:
            await self._settle(self._in_place_of_reply())
        if reply is None:
            raise call.problem or problems.internal_error()
        keep = None
        if self._lease:
            keep = partial(self._keep, reply, ReplyWriter(self._services.replies, self._lease))
            if reply.complete:  # a reply with no body ends with its head
                await keep(reply.body)
                keep = None
        route = call.errand.route  # on a pool, the account that answered
        await send_head(self._inbound, route, reply.status, reply.headers, call.headers())
        return await send_body(self._inbound, reply, call.errand.policy.timeout_s, keep)

    async def _keep(self, reply: Reply, writer: ReplyWriter, chunk: bytes) -> None:
        """Stores the reply under the idempotency key, in full before its last chunk leaves."""
        await writer.write(chunk)
        if reply.complete:
            stored = await writer.finish(reply.status, reply.headers, broke_off=False)
            if stored.cut:
                await self._services.replies.discard(stored.rest)
                stored = StoredReply(reply.status, reply.headers, b"", cut=True)
            await self._settle(stored)

    def _in_place_of_reply(self) -> StoredReply | None:
        """What the key holds if the call ends with no reply to keep. None frees it."""
        call = self._call
        was_accepted = any(a.verdict.cause is Cause.ACCEPTED for a in call.attempts)
        may_pay_twice = (call.outcome_unknown or was_accepted) and not call.errand.resends_unknown
        return _OUTCOME_UNKNOWN if may_pay_twice else None

    async def _settle(self, reply: StoredReply | None) -> None:
        if lease := self._lease:
            self._lease = None
            # The caller gets its reply even if PostgreSQL is too slow to keep it.
            with suppress(Unusable):
                settled = self._services.call_keys.settle(lease, reply)
                await within(max(self._call.time_left_s(), _SETTLE_WITHIN_S), settled)

    async def _become_job(self) -> None:
        call, route = self._call, self._route
        call.close()
        delay_s = min(call.retry_after_s or 0, route.job_policy.ceiling_s)
        request = call.errand.request
        options, batch = (
            options_from(request.headers, ("ref", "priority")),
            batch_from(request.headers),
        )
        options.delay_ms = round(delay_s * 1000)
        submission = new_submission(route, self._caller, request, options, batch)
        submission.takes_over = self._lease
        if route.pool and call.keeps_its_account:
            submission.job.lane_id = call.errand.lane.id
        submission.job.outcome_unknown = any(a.verdict.unanswered for a in call.attempts)
        accepted = await self._store.submit(submission)
        self._became_job = True
        headers = call.summary() | {"preference-applied": "respond-async"}
        await self._settle(None)
        await reply_accepted(self._inbound, accepted.job_id, accepted.repeated, headers, batch)

    async def _repeat(self, earlier: Earlier) -> None:
        if trace := self._call.errand.trace:
            trace.end("repeated")
        if earlier.job_id:
            return await reply_accepted(self._inbound, earlier.job_id, True, self._call.summary())
        stored = StoredReply.unseal(earlier.reply or b"")
        if stored.cut:
            raise _not_repeatable(stored)
        own = self._call.summary() | {"idempotent-replayed": "true"}
        await send_head(self._inbound, self._route, stored.status, stored.headers, own)
        async for chunk in self._services.replies.body_of(stored):
            await self._inbound.send_body(chunk, more=True)
        return await self._inbound.send_body(b"")


def _not_repeatable(stored: StoredReply) -> Problem:
    first, cure = "The first request with this idempotency key", "To send it again, use a new key."
    if stored.status == _OUTCOME_UNKNOWN.status:
        return Problem(410, "outcome_unknown", f"{first} may have been acted on. {cure}")
    detail = f"{first} was answered, with a reply over RELAY_MAX_REPLY_BYTES. {cure}"
    return Problem(410, "reply_not_stored", detail)


def _timeout_s(inbound: Inbound, route: RouteConfig) -> float:
    if (text := inbound.header("x-relay-timeout")) is None:
        return route.total_timeout_s
    if not (timeout_ms := whole_number("X-Relay-Timeout", text)):
        raise problems.invalid("X-Relay-Timeout must be at least 1 millisecond.")
    return min(route.total_timeout_s, timeout_ms / 1000)


def _prefers_job(request: Request) -> bool:
    return any(n == "prefer" and _RESPOND_ASYNC.search(value) for n, value in request.headers)

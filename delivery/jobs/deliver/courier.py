"""One claimed job's attempt, from its ticket to its result."""

import logging
import time
from collections.abc import Awaitable
from contextlib import suppress
from http import HTTPStatus
from random import random
from typing import TYPE_CHECKING

from cryptography.exceptions import InvalidTag
from django.conf import settings
from msgspec import Struct
from msgspec.structs import replace
from psycopg import OperationalError

from delivery.gate import Ticket
from delivery.jobs.deliver import results
from delivery.jobs.deliver.blame import blame_for, charge
from delivery.jobs.deliver.claims import Claimed
from delivery.jobs.deliver.headers import attempt_headers
from delivery.jobs.deliver.inquiry import Inquiry
from delivery.jobs.deliver.keeping import keep_masked, keep_verbatim
from delivery.jobs.deliver.poison import Quarantine
from delivery.jobs.deliver.results import Result
from delivery.jobs.ids import submitted_at
from delivery.sending import tracing
from delivery.sending.attempt import Attempt, Errand
from delivery.sending.masking import ReplyMasker
from delivery.sending.reply import INLINE_BYTES, StoredReply
from delivery.sending.request import Request, with_credential
from delivery.sending.retry import (
    IDEMPOTENT_METHODS,
    SAFE_METHODS,
    for_another_account,
    may_have_acted,
)
from delivery.sending.tokens import NoToken
from delivery.services import Services
from delivery.storage import sql
from delivery.storage.connections import fetch
from delivery.storage.leases import Lease
from delivery.storage.replies import ReplyWriter
from delivery.verdicts import Cause, Verdict
from routes_app.config import RouteConfig
from routes_app.secrets.keyring import SecretError
from routes_app.snapshot import snapshot

if TYPE_CHECKING:
    from delivery.sending.spans import Trace

log = logging.getLogger(__name__)

_WITHOUT_KEY_S = 5
_SMALL_REPLY_BYTES = min(INLINE_BYTES, settings.RELAY_MAX_REPLY_BYTES)
# Of a failure that will be retried, only this much is kept for the job's history.
_EARLIER_REPLY_BYTES = 4096
_BROKE_OFF = Verdict(cause=Cause.BROKEN, retry=True, reason="The reply broke off before its end.")


class Courier(Struct):
    """Takes one job to its upstream, under one ticket."""

    services: Services
    job: Claimed
    route: RouteConfig
    ticket: Ticket
    lease: Lease
    inquiry: Inquiry
    home_lane_id: int  # where the job waited, which may be a pool's lane
    trace: "Trace | None" = None

    async def deliver(self, quarantine: Quarantine) -> Result:
        job, attempt = self.job, None
        try:
            if results.may_be_poison(job) and not await quarantine.admit(job):
                # At random, so that quick ones come back singly and each finds the way clear.
                return results.put_back(job, random())
            if isinstance(errand := await self._await_turn(), Result):
                result = errand
            else:
                attempt = await self._send(errand)
                self.inquiry.note(verdict := attempt.verdict)
                is_done = verdict.cause is Cause.ACCEPTED and not verdict.retry
                result = await (self._after_success if is_done else self._after_failure)(attempt)
        except NoToken:
            return results.put_back(job)  # the dispatcher holds its lane from now on
        finally:
            if attempt and attempt.reply:
                attempt.reply.close()
            self.services.gate.release(self.ticket)
        if self.trace and result.row.status != "queued":
            self.trace.end(result.row.status, result.row.cause)
        return result

    async def _await_turn(self) -> Errand | Result:
        """The job ready to send, or the result of one that must not be sent."""
        job, route, known = self.job, self.route, snapshot.routes.get(self.job.route_id)
        if known is None or known.paused:
            return results.put_back(job)
        if unsent := results.unless_sendable(job, route):
            return unsent
        try:
            request, job.sealed_request = Request.unseal(job.sealed_request), b""
        except SecretError as error:
            log.error("%s", error, extra={"job_id": job.id})
            return results.put_back(job, _WITHOUT_KEY_S)
        except InvalidTag:
            return results.unsent(job, "unreadable", "Its stored request is damaged.")
        self.ticket.lane = with_credential(self.ticket.lane, route, request)
        if tracing.tracer:
            run = job.attempts_count - job.tries
            self.trace = tracing.tracer.job(job.id, route, request, submitted_at(job.id), run)
        lane, key_id = self.ticket.lane, job.api_key_id
        errand = Errand("job", job.id, route, lane, request, api_key_id=key_id, trace=self.trace)
        if job.may_have_been_acted_on and not self._allow_for_doubt(errand):
            return results.outcome_unknown(results.put_back(job))
        if (streaks := self.inquiry.streaks()) and (
            own_failure := await self.inquiry.own_failure(streaks)
        ):
            errand = replace(errand, own_failure=own_failure)
        if not await self.services.gate.await_turn(self.ticket) or self.lease.lost:
            return results.put_back(job)
        # Calls may have taken its slot again and again, so the wait can have been long.
        if job.has_expired:
            return results.expired(job)
        return errand if snapshot.routes.get(job.route_id) is known else results.put_back(job)

    def _allow_for_doubt(self, errand: Errand) -> bool:
        """Whether a job that may have been acted on can go again. If so, it keeps its account."""
        if errand.request.method not in IDEMPOTENT_METHODS:
            self.job.pool_lane_id = None  # no other account would know its idempotency key
        return errand.resends_unknown

    def _send(self, errand: Errand) -> Awaitable[Attempt]:
        if not errand.resends_unknown:
            # No other worker will send it, so hanging up would only waste a paid reply.
            self.lease.task = None
        number, timeout_s = self.job.attempts_count + 1, errand.policy.timeout_s
        headers = attempt_headers(errand, number)
        return self.services.sender.attempt(
            errand, self.ticket, number, timeout_s, headers, waited_s=self.job.waited_s
        )

    async def _after_success(self, attempt: Attempt) -> Result:
        reply, errand = attempt.reply, attempt.errand
        assert reply is not None
        if reply.complete and len(reply.body) <= _SMALL_REPLY_BYTES:
            return results.delivered(self.job, attempt, StoredReply.of(reply))
        # The work is done, so its reply is worth storing through an outage of PostgreSQL.
        self.lease.task, began = None, time.monotonic()
        writer = ReplyWriter(self.services.replies, self.lease)
        kept = await keep_verbatim(reply, writer, errand.policy.timeout_s)
        attempt.duration_s += time.monotonic() - began
        if reply.complete or writer.overflowed or errand.request.method not in SAFE_METHODS:
            return results.delivered(self.job, attempt, kept)
        reply.close()
        await self.services.replies.discard(kept.rest)
        attempt.verdict = _BROKE_OFF
        return await self._after_failure(attempt)

    async def _after_failure(self, attempt: Attempt) -> Result:
        job, errand, verdict = self.job, attempt.errand, attempt.verdict
        in_doubt = may_have_acted(verdict.cause, attempt.status)
        must_end = in_doubt and not self._allow_for_doubt(errand)
        if job.pool_lane_id and (verdict.wait_s or verdict.advised_wait_s):
            verdict = for_another_account(verdict)
        if attempt.reply is None or attempt.reply.complete:
            self.services.gate.release(self.ticket)  # the inquiry can take a second
        lane_is_held = await self.inquiry.is_lane_held(verdict)
        blame = blame_for(verdict, attempt.status, lane_is_held=lane_is_held)
        spent, decision = charge(
            job.spent, blame, verdict, errand.policy, errand.route.retry_window_s
        )
        result = results.failed_attempt(job, attempt, spent, decision)
        if must_end:
            result = results.outcome_unknown(result)
        elif decision.retry and self.inquiry.lane_is_dead:
            result = results.lane_dead(result)
        else:
            attempt.announce(decision)
        if attempt.status == HTTPStatus.GONE and not errand.request.path:
            await self._pause_receiver()
        result.reply = await self._keep_failure(attempt, is_final=result.row.status == "failed")
        return result

    async def _pause_receiver(self) -> None:
        """A webhook's receiver says with a 410 that it wants no more."""
        if (account := self.route.account) and account.has_own_destination:
            with suppress(OperationalError):  # its next job will draw the same answer
                await fetch(self.services.pool, sql.pause_account, id=account.id)

    async def _keep_failure(self, attempt: Attempt, *, is_final: bool) -> StoredReply | None:
        if (reply := attempt.reply) is None:
            return None
        errand, limit = attempt.errand, None if is_final else _EARLIER_REPLY_BYTES
        writer = ReplyWriter(self.services.replies, self.lease, limit)
        masker = ReplyMasker(errand.route, errand.request)
        return await keep_masked(reply, writer, errand.policy.timeout_s if is_final else 1, masker)

"""The tokens that all processes share, in PostgreSQL. One process at a time refreshes each."""

import asyncio
import time
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from delivery import events
from delivery.gate import Lane
from delivery.sending.outbound import Outbound
from delivery.sending.token_request import TokenReply, request_token
from delivery.sending.tokens import AccessToken, NoToken
from delivery.storage import sql
from delivery.storage.connections import Pool, fetch, is_outage
from delivery.storage.leases import LEASE_S, Lease, Leases, new_token
from routes_app.config import RouteConfig
from routes_app.secrets.fields import opened, sealed
from routes_app.upstream_auth.schemes import AwsSigV4, TokenSource, scheme_of

# A token is renewed this share of its lifetime early, but at most so many seconds.
_EARLY_SHARE, _MOST_EARLY_S = 0.15, 300
# However slow the endpoint was, a token is used for this long, or it would be asked without end.
_LEAST_USE_S = 0.5
# If a new token gets 401s too and nothing else, the fault is not the token's: keep it this long.
_TRIAL_S = 30
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 30
# A refused grant is still offered now and then, since it may be mended at the provider's end.
_REVOKED_RETRY_S = 900
_AFTER_OUTAGE_S = 0.1


class Standing(Struct, frozen=True):
    """With a token and a failure, a renewal failed and the old token still lasts."""

    token: AccessToken | None = None
    failure: NoToken | None = None
    is_due: bool = False
    # Some process is asking for a token.
    is_pending: bool = False


class _Leased(NamedTuple):
    """A row of `lease_token`."""

    version: int
    serial: int
    auth: bytes
    refresh_token: bytes
    failures: int
    revoked: bool


class TokenStore:
    def __init__(self, pool: Pool, outbound: Outbound) -> None:
        self._pool, self._outbound = pool, outbound
        self.leases = Leases(pool, sql.renew_token_leases)

    async def refresh(self, route: RouteConfig, lane: Lane) -> None:
        """Does nothing unless it is still due, and no other process has taken it up.

        Must not be cancelled: the reply may hold the only refresh token that works.
        """
        source = source_of(route)
        asked_at, holder = time.monotonic(), new_token()
        terms = {"id": source.id, "hosts": source.hosts, "lease": holder, "lease_s": LEASE_S}
        for row in await fetch(self._pool, sql.lease_token, **terms):
            lease = self.leases.hold(Lease(source.id, holder, asked_at), None)
            try:
                await self._refresh(route, lane, _Leased(*row), holder)
            finally:
                self.leases.drop(lease)

    async def refuse(self, source: TokenSource, token: AccessToken) -> None:
        await fetch(self._pool, sql.refuse_token, id=source.id, serial=token.serial)

    async def confirm(self, source: TokenSource, token: AccessToken) -> None:
        await fetch(self._pool, sql.confirm_token, id=source.id, serial=token.serial)

    async def read(self, source: TokenSource) -> Standing:
        rows = await fetch(self._pool, sql.read_token, id=source.id)
        if not rows or rows[0][0] != source.hosts:
            return Standing(failure=NoToken("Its auth has just been changed.", 1))
        _, serial, stored, renew_s, lasts_s, on_trial, error, revoked, retry_s, leased = rows[0]
        now, due_in_s, token = time.monotonic(), max(renew_s, retry_s), None
        if lasts_s > 0:
            token = AccessToken(opened(stored), serial, now + due_in_s, now + lasts_s, on_trial)
        failure = NoToken(error, max(retry_s, _FIRST_RETRY_S), revoked=revoked) if error else None
        return Standing(token, failure, is_due=due_in_s <= 0 and not leased, is_pending=leased)

    async def _refresh(self, route: RouteConfig, lane: Lane, row: _Leased, holder: int) -> None:
        # The row's settings, since this process's own may be a second old.
        scheme, source = scheme_of(opened(row.auth)), source_of(route)
        assert not isinstance(scheme, AwsSigV4)
        if refresh_token := opened(row.refresh_token):
            scheme = replace(scheme, refresh_token=refresh_token)
        asked_at = time.monotonic()
        reply = await request_token(self._outbound, route, scheme)
        # Client credentials need none, and work on when one would have lapsed.
        rotated = sealed(reply.refresh_token) if refresh_token and reply.refresh_token else None
        terms = {"id": source.id, "serial": row.serial, "refresh_token": rotated}
        if reply.access_token:
            await self._commit(
                sql.store_token,
                version=row.version,
                access_token=sealed(reply.access_token),
                trial_s=_TRIAL_S,
                **_times(reply.lifetime_s, time.monotonic() - asked_at),
                **terms,
            )
            return
        failure = {"error": reply.error, "revoked": reply.revoked, "version": row.version}
        failure |= {"retry_in_s": _retry_in_s(reply, row.failures)}
        if not await self._commit(sql.store_token_failure, lease=holder, **failure, **terms):
            await self._commit(sql.release_token, lease=holder, **terms)
        elif not (row.revoked if reply.revoked else row.failures):
            event = "grant_revoked" if reply.revoked else "token_failed"
            events.emit(event, lane, {"account": source.account, "reason": reply.error})

    async def _commit(self, statement: str, **parameters: object) -> bool:
        """Waits out any outage: a rotated refresh token that is dropped ends the grant."""
        while True:
            try:
                return bool(await fetch(self._pool, statement, **parameters))
            except Exception as error:
                if not is_outage(error):
                    raise
                await asyncio.sleep(_AFTER_OUTAGE_S)


def source_of(route: RouteConfig) -> TokenSource:
    assert route.auth is not None
    assert route.auth.tokens is not None
    return route.auth.tokens


def _times(lifetime_s: float, took_s: float) -> dict[str, float]:
    """A lifetime may have begun as the request left, and must outlast the trip to the upstream."""
    early_s, left_s = min(lifetime_s * _EARLY_SHARE, _MOST_EARLY_S), lifetime_s - took_s
    return {
        "renew_in_s": max(left_s - early_s, _LEAST_USE_S),
        "lasts_s": max(left_s - early_s / 10, _LEAST_USE_S),
    }


def _retry_in_s(reply: TokenReply, earlier_failures: int) -> float:
    if reply.revoked:
        return _REVOKED_RETRY_S
    backoff_s = min(_FIRST_RETRY_S * 2.0 ** min(earlier_failures, 16), _LONGEST_RETRY_S)
    return max(backoff_s, min(reply.wait_s or 0, _REVOKED_RETRY_S))

"""Idempotency keys: of the requests that share one, only the first is sent."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct
from psycopg.types.json import Json

from delivery.sending.partitions import credential
from delivery.sending.reply import StoredReply
from delivery.sending.request import Request, callers_own_headers, idempotency_key
from delivery.storage import sql
from delivery.storage.batcher import Batcher
from delivery.storage.connections import Connection, Pool, within
from delivery.storage.leases import LEASE_S, Lease, Leases, new_token
from delivery.storage.upkeep import log_failure
from routes_app.config import Caller, RouteConfig
from routes_app.models import IdempotencyKey
from routes_app.postgres.connections import Unusable
from routes_app.problems import Problem
from routes_app.secrets import keyring

KEEP_S = 24 * 3600


class Claim(Struct):
    """A bid for a key, by a job or by a call under a lease."""

    id: str
    route_id: int
    api_key_id: int
    fingerprint: int
    key: str | None
    job_id: str | None = None
    lease: int | None = None
    keep_s: int = KEEP_S


class Earlier(NamedTuple):
    """The request that holds the key already. With neither a job nor a reply, it still runs."""

    fingerprint: int | None
    job_id: str | None
    reply: bytes | None

    def require_same(self, claim: Claim) -> None:
        if self.fingerprint not in (None, claim.fingerprint):
            raise key_reused("another method, target, body or credential")
        if not (self.job_id or self.reply):
            detail = "The first request with this idempotency key still runs. Repeat it shortly."
            raise Problem(409, "idempotency_key_in_use", detail, retry_after_s=1)


def key_reused(with_what: str) -> Problem:
    detail = f"This idempotency key was used with {with_what}. Give each request its own key."
    return Problem(422, "idempotency_key_reused", detail)


def claim_for(route: RouteConfig, caller: Caller, request: Request) -> Claim | None:
    if (key := idempotency_key(request)) is None:
        return None
    target = f"{request.path}?{request.query}"
    identity = credential(target, callers_own_headers(route, request))
    fingerprint = keyring.digest_id(
        msgspec.msgpack.encode(["request", request.method, target, identity, request.body])
    )
    id = IdempotencyKey.id_for(
        route.id, caller.id, key, route.account.id if route.account else None
    )
    return Claim(id, route.id, caller.id, fingerprint, key)


async def claim_keys(connection: Connection, claims: Sequence[Claim]) -> list[Earlier | None]:
    """None for each claim that won its key."""
    firsts = {claim.id: claim for claim in reversed(claims)}
    parameters = {
        # The key's own text goes to the database sealed, and only so.
        "claims": Json([msgspec.structs.replace(claim, key=None) for claim in firsts.values()]),
        "keys": [keyring.seal(str(claim.key).encode("latin-1")) for claim in firsts.values()],
    }
    won = {id for (id,) in await (await connection.execute(sql.claim_keys, parameters)).fetchall()}
    lost = [claim.id not in won or firsts[claim.id] is not claim for claim in claims]
    earlier = {}
    if ids := [claim.id for claim, did in zip(claims, lost, strict=True) if did]:
        cursor = await connection.execute(sql.read_keys, {"ids": ids}, binary=True)
        earlier = {id: Earlier(*rest) for id, *rest in await cursor.fetchall()}
    just_freed = Earlier(None, None, None)
    return [
        earlier.get(c.id, just_freed) if did else None for c, did in zip(claims, lost, strict=True)
    ]


async def settle_keys(connection: Connection, ended: Sequence[tuple[Lease, bytes | None]]) -> None:
    """Stores each call's sealed reply under its key, or frees the key where there is none."""
    parameters = {
        "leases": Json([{"id": lease.id, "lease": lease.token} for lease, _ in ended]),
        "replies": [reply for _, reply in ended],
        "keep_s": KEEP_S,
    }
    await connection.execute(sql.settle_keys, parameters)


class CallKeys:
    """The keys of this process's relay calls."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._claims = Batcher(self._write_claims)
        self._endings = Batcher(self._write_endings, lambda ending: len(ending[1] or b""))
        self.leases = Leases(pool, sql.renew_keys)

    async def take(self, claim: Claim, within_s: float) -> Lease | Earlier:
        asked_at, token = time.monotonic(), new_token()
        bid = self._claims(msgspec.structs.replace(claim, lease=token, keep_s=LEASE_S))
        try:
            earlier = await within(within_s, bid)
        except Unusable:
            # The bid may yet win, and the caller's next try should not find the key in use.
            bid.add_done_callback(lambda _: self.settle(Lease(claim.id, token, asked_at), None))
            raise
        if earlier is None:
            return self.leases.hold(Lease(claim.id, token, asked_at), asyncio.current_task())
        earlier.require_same(claim)
        return earlier

    def settle(self, lease: Lease, reply: StoredReply | None) -> asyncio.Future[None]:
        """Keeps the reply for repeats, or frees the key. It happens even if nobody waits."""
        self.leases.drop(lease)
        lease.task = None
        return self._endings((lease, reply.seal() if reply else None))

    async def drain(self) -> None:
        await self._endings.drain()

    async def _write_claims(self, claims: list[Claim]) -> list[Earlier | None]:
        async with self._pool.connection() as connection:
            return await claim_keys(connection, claims)

    async def _write_endings(self, ended: list[tuple[Lease, bytes | None]]) -> list[None]:
        for last_try in (False, True):
            try:
                async with self._pool.connection() as connection:
                    await settle_keys(connection, ended)
                break
            except Exception as error:
                # The caller still gets its reply, and the key is free once its lease ends.
                if last_try:
                    log_failure("Storing a reply", error)
        return [None] * len(ended)

"""Leases: how a process shows that it still works on a job or under an idempotency key."""

import asyncio
import secrets
import time
from typing import Any

from msgspec import Struct
from psycopg.types.json import Json

from delivery.storage.connections import Pool, fetch
from delivery.storage.upkeep import repeat

LEASE_S = 10
_RENEW_EVERY_S = 2
_CHECK_EVERY_S = 0.5
# The holder lets go this long before anyone else may take over.
_MARGIN_S = 1.5


def new_token() -> int:
    return secrets.randbits(63)


class Lease(Struct, eq=False):
    id: str
    token: int
    renewed_at: float  # when it was last asked for
    task: asyncio.Task[object] | None = None  # cancelled if the lease runs out

    @property
    def lost(self) -> bool:
        return time.monotonic() > self.renewed_at + LEASE_S - _MARGIN_S


class Leases:
    """The leases that this process holds in one table."""

    def __init__(self, pool: Pool, renew_sql: str) -> None:
        self._pool, self._renew_sql = pool, renew_sql
        self._held: set[Lease] = set()

    def hold(self, lease: Lease, task: asyncio.Task[Any] | None) -> Lease:
        lease.task = task
        self._held.add(lease)
        return lease

    def drop(self, *leases: Lease) -> None:
        self._held.difference_update(leases)

    async def run(self) -> None:
        # Apart, so that a renewal that hangs can't keep a request running past its lease.
        await asyncio.gather(
            repeat(self._renew, _CHECK_EVERY_S), repeat(self._cancel_lost, _CHECK_EVERY_S)
        )

    async def _renew(self) -> None:
        now = time.monotonic()
        if not any(now - lease.renewed_at > _RENEW_EVERY_S for lease in self._held):
            return
        aging = [lease for lease in self._held if now - lease.renewed_at > _RENEW_EVERY_S / 2]
        rows = Json([{"id": lease.id, "lease": lease.token} for lease in aging])
        renewed = set(await fetch(self._pool, self._renew_sql, leases=rows, lease_s=LEASE_S))
        for lease in aging:
            if (lease.id, lease.token) in renewed:
                lease.renewed_at = now

    async def _cancel_lost(self) -> None:
        for lease in self._held:
            if lease.task and lease.lost:
                lease.task.cancel()
                lease.task = None

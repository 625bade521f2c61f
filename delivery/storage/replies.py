"""Keeping a reply of any size in constant memory: what follows its start is stored in parts."""

from collections.abc import AsyncIterator
from contextlib import suppress

import psycopg
from django.conf import settings
from msgspec import Struct
from psycopg.types.json import Json

from delivery.sending.reply import INLINE_BYTES, Parts, StoredReply
from delivery.storage import sql
from delivery.storage.batcher import Batcher
from delivery.storage.connections import Pool, fetch
from delivery.storage.leases import Lease
from delivery.verdicts import Headers
from routes_app.secrets import keyring

_PART_BYTES = 2**18


class _Place(Struct):
    owner: str
    lease: int
    number: int


class ReplyStore:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._together = Batcher(self._insert, lambda part: len(part[1]))

    async def body_of(self, reply: StoredReply) -> AsyncIterator[bytes]:
        """As it was stored. Raises LookupError if the reply is purged meanwhile."""
        yield reply.body
        if rest := reply.rest:
            for number in range(rest.count):
                place = {"owner": rest.owner, "lease": rest.lease, "number": number}
                rows = await fetch(self._pool, sql.read_reply_part, **place)
                yield keyring.unseal(rows[0][0])

    async def add(self, parts: Parts, data: bytes) -> None:
        place = _Place(parts.owner, parts.lease, parts.count)
        await self._together.insist([(place, keyring.seal(data))])
        parts.count += 1

    async def discard(self, parts: Parts | None) -> None:
        if parts:
            with suppress(psycopg.OperationalError):  # they go with their owner in the end
                await fetch(
                    self._pool, sql.delete_reply_parts, owner=parts.owner, lease=parts.lease
                )

    async def _insert(self, parts: list[tuple[_Place, bytes]]) -> list[None]:
        places, data = zip(*parts, strict=True)
        await fetch(self._pool, sql.insert_reply_parts, places=Json(places), parts=list(data))
        return [None] * len(parts)


class ReplyWriter:
    """One reply, for the job or the idempotency key that is held under `lease`."""

    def __init__(self, store: ReplyStore, lease: Lease, limit: int | None = None) -> None:
        self._store = store
        self._room: int = limit or settings.RELAY_MAX_REPLY_BYTES
        self._start, self._pending = bytearray(), bytearray()
        self._parts = Parts(lease.id, lease.token, 0)
        self.overflowed = False

    async def write(self, chunk: bytes) -> None:
        """Whatever lies past the limit is dropped."""
        self.overflowed |= len(chunk) > self._room
        chunk = chunk[: self._room]
        self._room -= len(chunk)
        inline = INLINE_BYTES - len(self._start)
        self._start += chunk[:inline]
        self._pending += chunk[inline:]
        if len(self._pending) >= _PART_BYTES:
            await self._flush()

    async def finish(self, status: int, headers: Headers, *, broke_off: bool) -> StoredReply:
        if self._pending:
            await self._flush()
        rest = self._parts if self._parts.count else None
        return StoredReply(status, headers, bytes(self._start), broke_off or self.overflowed, rest)

    async def _flush(self) -> None:
        data, self._pending = bytes(self._pending), bytearray()
        await self._store.add(self._parts, data)

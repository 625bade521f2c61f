"""An upstream's reply: as it streams in, and as it is stored."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec
from msgspec import Struct

from delivery.sending.partitions import is_secret_header
from delivery.sending.wire.connection import Connection
from delivery.sending.wire.parser import ReplyParser
from delivery.verdicts import Headers, decompress
from routes_app.destination import MASK
from routes_app.headers import headers_size
from routes_app.secrets import keyring

# So much of a reply is stored in its own row, and carried by a callback.
INLINE_BYTES = 2**20
# A stream that trickles on for ever must not hold its job for ever.
_LONGEST_BODY_S = 3600


class ReplyBroken(Exception):
    """The body stopped short of its end."""


class Reply:
    """A reply whose head has come. It holds a connection until it is complete or closed."""

    __slots__ = ("_connection", "_parser", "body", "complete", "connect_s", "headers", "status")

    def __init__(self, parser: ReplyParser, connection: Connection, connect_s: float) -> None:
        # The connection is this reply's only until the parser's work is over.
        self._parser, self._connection, self.connect_s = parser, connection, connect_s
        self.status = parser.status
        self.headers: Headers = parser.headers
        # What has been read ahead, which for a small reply is all of it.
        self.body, self.complete = parser.take_body(), parser.is_whole

    async def read_ahead(self, limit: int, *, within_s: float, silence_s: float) -> None:
        """Grows `body` past `limit` bytes, unless the reply ends, breaks or dawdles first."""
        if self.complete:
            return
        chunks, size, deadline = [self.body], len(self.body), time.monotonic() + within_s
        with suppress(ReplyBroken):
            while not self.complete and size <= limit:
                chunks.append(await self.next_chunk(min(silence_s, deadline - time.monotonic())))
                size += len(chunks[-1])
        self.body = b"".join(chunks)

    async def next_chunk(self, silence_s: float) -> bytes:
        """Whatever follows `body` and the chunks before, as soon as there is any."""
        parser, deadline = self._parser, time.monotonic() + silence_s
        try:
            while not (parser.chunks or parser.is_over):
                await self._connection.progress(deadline)
        except TimeoutError:
            raise ReplyBroken from None
        if not (parser.chunks or parser.is_whole):
            raise ReplyBroken
        self.complete = parser.is_whole
        return parser.take_body()

    async def chunks(self, silence_s: float) -> AsyncIterator[bytes]:
        """The whole body, from its start. Raises ReplyBroken."""
        yield self.body
        deadline = time.monotonic() + max(_LONGEST_BODY_S, 2 * silence_s)
        while not self.complete:
            if time.monotonic() > deadline:
                raise ReplyBroken
            yield await self.next_chunk(silence_s)

    def close(self) -> None:
        if not self._parser.is_over:
            self._connection.hang_up()


class Parts(Struct, array_like=True):
    """Where the rest of a large reply is stored: see `storage.replies`."""

    owner: str
    lease: int
    count: int


class StoredReply(Struct, array_like=True):
    """Replies are stored in this shape: add fields at the end, with defaults."""

    status: int
    headers: Headers
    body: bytes
    cut: bool
    rest: Parts | None = None

    @classmethod
    def of(cls, reply: Reply) -> "StoredReply":
        """For a small reply that is complete."""
        return cls(reply.status, reply.headers, reply.body, False)

    @property
    def size(self) -> int:
        """The bytes of its own row, which leave out the `rest`."""
        return len(self.body) + headers_size(self.headers)

    def seal(self) -> bytes:
        return keyring.seal(msgspec.msgpack.encode(self))

    @staticmethod
    def unseal(sealed: bytes) -> "StoredReply":
        return _decoder.decode(keyring.unseal(sealed))

    def shown_headers(self) -> list[tuple[str, str]]:
        texts = ((name.decode("latin-1"), value.decode("latin-1")) for name, value in self.headers)
        return [(name, MASK if is_secret_header(name) else value) for name, value in texts]

    def start(self, size: int) -> tuple[bytes, bool]:
        """Up to `size` bytes of the body without its Content-Encoding, and whether more is kept."""
        body = decompress(self.headers, self.body, size + 1)
        return body[:size], len(body) > size or self.rest is not None


_decoder = msgspec.msgpack.Decoder(StoredReply)

"""One connection to an upstream, which carries one exchange at a time."""

import asyncio
import ssl
import time
from typing import Protocol, cast

from delivery.sending.wire.parser import ReplyParser
from delivery.sending.wire.tls import Tls
from routes_app.sockets import is_readable


class Keeper(Protocol):
    def keep(self, connection: "Connection") -> None:
        """Its reply has ended, and it can carry another."""

    def lose(self, connection: "Connection") -> None:
        """It has ended between exchanges."""


class Connection(asyncio.Protocol):
    __slots__ = (
        "_alarm",
        "_alarm_at",
        "_deadline",
        "_is_paused",
        "_keeper",
        "_loop",
        "_parser",
        "_transport",
        "_waiter",
        "error",
        "fileno",
        "has_heard",
        "has_sent",
        "idle_since",
        "tls",
    )

    def __init__(self, keeper: Keeper, fileno: int, tls: Tls | None) -> None:
        self._keeper, self.fileno, self.tls = keeper, fileno, tls
        self._loop = asyncio.get_running_loop()
        self._parser: ReplyParser | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = self._deadline = self.idle_since = 0.0
        self._is_paused = False
        # Whether the latest request has left, and whether any of its reply has come.
        self.has_sent = self.has_heard = False
        self.error: Exception | None = None

    @property
    def is_closed(self) -> bool:
        return self._transport.is_closing()

    def is_still_open(self) -> bool:
        """Of an idle one. It asks the socket, since a busy event loop may not have heard yet."""
        return not (self._transport.is_closing() or is_readable(self.fileno))

    def send(self, head: bytes, body: bytes, parser: ReplyParser) -> None:
        """Writes in the loop's next turn, since writes cost far less one straight after another."""
        self.has_sent = self.has_heard = False
        self._loop.call_soon(self._write, head, body, parser)

    def progress(self, deadline: float) -> asyncio.Future[None]:
        """Done when the parser has been fed. It raises TimeoutError at the deadline."""
        self._waiter, self._deadline = self._loop.create_future(), deadline
        if self._is_paused:
            self._is_paused = False
            self._transport.resume_reading()
        # A timer for each wait is dear, so one that is set early is left to ring and be set again.
        if self._alarm is None or deadline < self._alarm_at:
            self._set_alarm()
        return self._waiter

    def hang_up(self) -> None:
        """At once: to close would first send whatever is still buffered."""
        self.error = self.error or ConnectionAbortedError()
        self._end()

    def close(self) -> None:
        if self.tls and not self.is_closed:
            self._transport.write(self.tls.goodbye())
        self._transport.close()

    # The event loop calls these four.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not (tls := self.tls):
            return self._read(data)
        records: list[bytes] = []
        try:
            tls.decrypt(data, records)
        except ssl.SSLError as error:
            self.error = error
        if owed := tls.owed():
            self._transport.write(owed)
        if records:
            self._read(b"".join(records))
        if self.error or tls.peer_has_closed:
            self._end()
        return None

    def eof_received(self) -> None:
        self._end()

    def connection_lost(self, error: Exception | None) -> None:
        self.error = self.error or error
        if self._alarm:
            self._alarm.cancel()
        self._end()

    def _write(self, head: bytes, body: bytes, parser: ReplyParser) -> None:
        self._parser = parser
        # A new one may have the end of its handshake to read.
        self.has_sent = self.is_still_open() if self.idle_since else not self.is_closed
        if self.has_sent:
            self._transport.writelines(self.tls.encrypt(head, body) if self.tls else (head, body))
        else:
            self._end()

    def _read(self, data: bytes) -> None:
        if not (parser := self._parser):
            # What an idle connection says is a goodbye, and would pass for the next reply.
            return self._end()
        self.has_heard = True
        parser.feed(data)
        is_awaited = self._wake()
        if parser.is_over:
            self._parser = None
            # An upstream may answer before it has read the whole request.
            if not parser.keep_alive or self._transport.get_write_buffer_size():
                return self._transport.abort()
            self._keeper.keep(self)
        elif not is_awaited:  # the upstream must not outrun whoever reads
            self._is_paused = True
            self._transport.pause_reading()
        return None

    def _end(self) -> None:
        self._transport.abort()
        if parser := self._parser:
            self._parser = None
            parser.feed_close(clean=self.error is None)
            self._wake()
        else:
            self._keeper.lose(self)

    def _wake(self) -> bool:
        waiter, self._waiter = self._waiter, None
        if waiter is None or waiter.done():
            return False
        waiter.set_result(None)
        return True

    def _set_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm_at = self._deadline
        self._alarm = self._loop.call_later(self._deadline - time.monotonic(), self._ring)

    def _ring(self) -> None:
        self._alarm = None
        if self._waiter is None or self._waiter.done():
            return
        if self._deadline > self._alarm_at:
            self._set_alarm()
        else:
            self._waiter.set_exception(TimeoutError())

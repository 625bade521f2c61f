"""One request and its reply, as an ASGI application receives and sends them."""

import asyncio
import math
import re
import socket
import struct
from collections.abc import Iterable
from http.client import responses

from delivery.inbound import Message
from routes_app.headers import TOKEN

# Reading pauses while this much of a body waits for the application.
_MOST_UNREAD = 64 * 1024
# Some upstreams answer with codes up to 999.
_STATUS_LINES = {n: f"HTTP/1.1 {n} {responses.get(n, '')}".encode() for n in range(100, 1000)}
_IN_NAMES = bytes(byte for byte in range(128) if TOKEN.fullmatch(chr(byte)))
_CONTROLS = bytes([*range(9), *range(10, 32), 127])
_CONTROL = re.compile(b"[%b]" % re.escape(_CONTROLS))


class Line:
    """A caller's socket, with the flow in both directions."""

    __slots__ = ("_is_paused", "loop", "stalled_since", "transport", "writable")

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self.transport, self.loop, self._is_paused = transport, loop, False
        # Both are set while the caller reads more slowly than it is written to.
        self.writable: asyncio.Event | None = None
        self.stalled_since = math.inf

    def pause_reading(self) -> None:
        if not self._is_paused:
            self._is_paused = True
            self.transport.pause_reading()

    def resume_reading(self) -> None:
        if self._is_paused:
            self._is_paused = False
            self.transport.resume_reading()

    def pause_writing(self) -> None:
        self.writable, self.stalled_since = asyncio.Event(), self.loop.time()

    def resume_writing(self) -> None:
        if self.writable:
            self.writable.set()
        self.writable, self.stalled_since = None, math.inf

    def reset(self) -> None:
        """Ends it so that the caller can't take what it got for a whole reply."""
        if not self.transport.is_closing():
            at_once = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            self.transport.get_extra_info("socket").setsockopt(*at_once)
        self.transport.abort()


class Exchange:
    __slots__ = (
        *("_awaited", "_expects_continue", "_head", "_is_chunked", "_is_told_whole", "_left"),
        *("_line", "_sends_body", "_unread", "_unread_bytes", "has_begun_reply", "is_http_1_0"),
        *("is_over", "is_replied", "is_request_whole", "keep_alive"),
    )

    def __init__(
        self, line: Line, method: str, is_http_1_0: bool, keep_alive: bool, expects_continue: bool
    ) -> None:
        self._line, self._sends_body, self.is_http_1_0 = line, method != "HEAD", is_http_1_0
        self.keep_alive = keep_alive and not is_http_1_0
        self._expects_continue = expects_continue and not is_http_1_0
        self._unread: list[bytes] = []
        self._unread_bytes = 0
        self._awaited: asyncio.Future[Message] | None = None
        self.is_request_whole = self._is_told_whole = False
        self._head = b""  # it waits to share a system call with the body
        self._left: int | None = None  # of the body's stated length
        self._is_chunked = self.has_begun_reply = self.is_replied = False
        self.is_over = False  # it has been replied to, or the caller has gone

    def feed(self, chunk: bytes) -> None:
        if not self.is_over:
            self._unread.append(chunk)
            self._unread_bytes += len(chunk)
            if self._unread_bytes > _MOST_UNREAD:
                self._line.pause_reading()

    def abandon(self) -> None:
        self.is_over = True
        self.tell()

    def tell(self) -> None:
        """Answers a `receive` that waits, if there is anything to say."""
        if (awaited := self._awaited) is None or awaited.done():
            return
        if self.is_over:
            awaited.set_result({"type": "http.disconnect"})
        elif self._unread or (self.is_request_whole and not self._is_told_whole):
            body, more = b"".join(self._unread), not self.is_request_whole
            self._unread.clear()
            self._unread_bytes, self._is_told_whole, self._awaited = 0, not more, None
            awaited.set_result({"type": "http.request", "body": body, "more_body": more})

    def receive(self) -> asyncio.Future[Message]:
        """A future and not a coroutine, so that watching for a hang-up takes no task."""
        if self._expects_continue and not self.is_over:
            self._expects_continue = False
            self._line.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._line.resume_reading()
        self._awaited = awaited = self._line.loop.create_future()
        self.tell()
        return awaited

    async def send(self, message: Message) -> None:
        """The names of headers must be in lower case."""
        if self._line.writable and not self.is_over:
            await self._line.writable.wait()
        if self.is_over:
            return
        if message["type"] == "http.response.body":
            self._write_body(message.get("body", b""), message.get("more_body", False))
        else:
            self._prepare_head(message["status"], message.get("headers", ()))

    def _prepare_head(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        fields = dict(headers := list(headers))
        self._sends_body = self._sends_body and status not in (204, 304)
        if b"connection" in fields:  # an application sends it only to say close
            self.keep_alive = False
        elif not self.keep_alive:
            headers.append((b"connection", b"close"))
        if b"content-length" in fields:
            self._left = int(fields[b"content-length"])
        elif self._sends_body and not self.is_http_1_0:
            self._is_chunked = True
            headers.append((b"transfer-encoding", b"chunked"))
        self._head = head_of(status, headers, fields)
        self._expects_continue = False

    def _write_body(self, body: bytes, more: bool) -> None:
        parts, self._head = [self._head], b""
        if self._is_chunked:
            if body:
                parts += b"%x\r\n" % len(body), body, b"\r\n"
            if not more:
                parts.append(b"0\r\n\r\n")
        elif self._sends_body:
            parts.append(body)
            if self._left is not None:
                self._left -= len(body)
                if self._left < 0 or (self._left and not more):
                    raise RuntimeError("A reply's body is not of its stated length.")
        if more:
            self._write(parts, is_last=False)
        else:
            # In the loop's next turn, since writes cost far less one straight after another.
            self._line.loop.call_soon(self._write, parts)

    def _write(self, parts: list[bytes], is_last: bool = True) -> None:
        if not (self.is_over or self._line.transport.is_closing()):
            self._line.transport.writelines(parts)
            self.has_begun_reply = True
            self.is_replied = self.is_over = is_last


def head_of(status: int, headers: list[tuple[bytes, bytes]], names: Iterable[bytes]) -> bytes:
    """What can't be written as HTTP is left out, or it would take the whole reply with it."""
    head = b"\r\n".join([_STATUS_LINES[status], *map(b": ".join, headers), b"\r\n"])
    controls = len(head) - len(head.translate(None, _CONTROLS))
    if controls == 2 * len(headers) + 4 and all(names) and _is_name(b"".join(names)):
        return head
    sound = [(n, _CONTROL.sub(b" ", value)) for n, value in headers if n and _is_name(n)]
    return head_of(status, sound, ())


def _is_name(text: bytes) -> bool:
    return not text.translate(None, _IN_NAMES)

"""One request from a caller, as plain ASGI gives it, under Relay's limits."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

import msgspec
from django.conf import settings

from delivery.request import HeaderList, Request, new_request
from routes_app.problems import Problem, invalid

Scope = dict[str, Any]
Message = Mapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

# A body must average this many bytes a second, after a grace, and never fall silent for longer.
_SLOWEST_UPLOAD = 10_000
_GRACE_S = 10
_ANNOUNCE_A_BODY = ("content-length", "transfer-encoding")


class CallerGone(Exception):
    """The caller hung up before its request was whole."""


class Inbound:
    """Its body counts against the process's memory until `release`."""

    __slots__ = ("_body_read", "_held", "headers", "receive", "responded", "scope", "send")

    held_by_process = 0

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope, self.receive, self.send = scope, receive, send
        self.headers: HeaderList = [
            (name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]
        ]
        self.responded = self._body_read = False
        self._held = 0

    def header(self, wanted: str) -> str | None:
        for name, value in self.headers:
            if name == wanted:
                return value
        return None

    async def read_request(self, method: str, path: str) -> Request:
        query = self.scope["query_string"].decode("latin-1")
        request = new_request(method, path, query, self.headers, b"")
        request.body = await self.read_body(settings.RELAY_MAX_BODY_BYTES)
        return request

    async def read_body(self, limit: int) -> bytes:
        if declared := int(self.header("content-length") or 0):
            _require_room(declared, declared, limit)
        body, started = bytearray(), time.monotonic()
        while not self._body_read:
            allowed_s = started + _GRACE_S + self._held / _SLOWEST_UPLOAD - time.monotonic()
            message = await self._next_message(min(allowed_s, _GRACE_S))
            chunk = message["body"]
            _require_room(len(chunk), self._held + len(chunk), limit)
            self._held += len(chunk)
            Inbound.held_by_process += len(chunk)
            body += chunk
            self._body_read = not message["more_body"]
        return bytes(body)

    def release(self) -> None:
        Inbound.held_by_process -= self._held
        self._held = 0

    async def start_reply(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        self.responded = True
        await self.send({"type": "http.response.start", "status": status, "headers": headers})

    async def send_body(self, chunk: bytes, *, more: bool = False) -> None:
        await self.send({"type": "http.response.body", "body": chunk, "more_body": more})

    async def reply(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        if not self._body_read and any(name in _ANNOUNCE_A_BODY for name, _ in self.headers):
            # The rest may be endless, or may never come and have the next request taken for it.
            raw.append((b"connection", b"close"))
        await self.start_reply(status, [*raw, (b"content-length", b"%d" % len(body))])
        await self.send_body(body)

    async def reply_json(self, status: int, value: object, headers: Mapping[str, str]) -> None:
        headers = {"content-type": "application/json", **headers}
        await self.reply(status, headers, msgspec.json.encode(value))

    async def _next_message(self, within_s: float) -> Message:
        try:
            async with asyncio.timeout(within_s):
                message = await self.receive()
        except TimeoutError:
            detail = f"The body came too slowly: under {_SLOWEST_UPLOAD // 1000} KB a second."
            raise Problem(408, "request_timeout", detail) from None
        if message["type"] != "http.request":
            raise CallerGone
        return message


def whole_number(name: str, text: str) -> int:
    """A header's value that must be a count of milliseconds."""
    if not (text.isascii() and text.isdecimal() and len(text) < 16):
        raise invalid(f"{name} must be a whole number of milliseconds, not {text[:50]!r}.")
    return int(text)


def too_large(limit: int) -> Problem:
    detail = f"The body is over the limit of {limit / 2**20:.3g} MB ({limit} bytes). Send less."
    return Problem(413, "body_too_large", detail)


def _require_room(more: int, total: int, limit: int) -> None:
    if total > limit:
        raise too_large(limit)
    if Inbound.held_by_process + more > settings.RELAY_MAX_HELD_BYTES:
        detail = (
            f"This process holds its limit of {settings.RELAY_MAX_HELD_BYTES / 2**20:.3g} MB "
            "of request bodies. Try again shortly."
        )
        raise Problem(503, "overloaded", detail, retry_after_s=1)

"""One request from a caller, as plain ASGI gives it, under Relay's limits."""

import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from email.utils import formatdate
from functools import lru_cache
from typing import Any

import msgspec
from django.conf import settings

from delivery.sending.front_proxies import without_front_proxy
from delivery.sending.request import HeaderList, Request, new_request
from delivery.shares import Shares
from routes_app.problems import Problem, invalid

Scope = dict[str, Any]
Message = Mapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

MAX_BODY_BYTES: int = settings.RELAY_MAX_BODY_BYTES
_slots = Shares(settings.RELAY_MAX_REQUESTS, ratio=7)
_bytes = Shares(settings.RELAY_MAX_HELD_BYTES, ratio=7)
# The API and the pages share as if they were one route.
_NO_ROUTE = 0
_ANNOUNCE_A_BODY = ("content-length", "transfer-encoding")

# Callers use the same few names, and those that wait then share one copy of each.
_name_as_text = lru_cache(maxsize=256)(bytes.decode)


class CallerGone(Exception):
    """The caller hung up before its request was whole."""


class Inbound:
    """It counts against the process's slots, and its body against its bytes, until `release`."""

    __slots__ = (
        *("_body_read", "_has_slot", "_held", "_lane_id", "_route_id"),
        *("headers", "receive", "responded", "scope", "send"),
    )

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope, self.receive, self.send = scope, receive, send
        # Taken out of the scope, so that thousands of waiting calls don't hold them twice.
        self.headers: HeaderList = [
            (_name_as_text(name), value.decode("latin-1")) for name, value in scope.pop("headers")
        ]
        self.responded = self._body_read = self._has_slot = False
        self._held, self._route_id = 0, _NO_ROUTE
        self._lane_id: int | None = None

    def charge_to(self, route_id: int) -> None:
        """Raises a 503 if that route has its share. It comes before the body is read."""
        if not _slots.fits(route_id, None):
            raise _overloaded(_slots)
        _slots.add(route_id, None, 1)
        self._route_id, self._has_slot = route_id, True

    def charge_to_lane(self, lane_id: int) -> None:
        """The same for one of the route's lanes, which is known only after the body."""
        for shares, amount in (_slots, 1), (_bytes, self._held):
            if amount and not shares.fits_in_lane(self._route_id, lane_id, amount):
                raise _overloaded(shares)
        _slots.assign(lane_id, 1)
        _bytes.assign(lane_id, self._held)
        self._lane_id = lane_id

    def header(self, wanted: str) -> str | None:
        for name, value in self.headers:
            if name == wanted:
                return value
        return None

    async def read_request(self, method: str, path: str) -> Request:
        query = self.scope["query_string"].decode("latin-1")
        request = new_request(method, path, query, without_front_proxy(self.headers), b"")
        request.body = await self.read_body(MAX_BODY_BYTES)
        return request

    async def read_body(self, limit: int) -> bytes:
        if declared := int(self.header("content-length") or 0):
            if declared > limit:
                raise too_large(limit)
            self._require_room(declared)
        # A caller that dawdles is cut off by the server, and shows here as one that has gone.
        body = bytearray()
        while (message := await self.receive())["type"] == "http.request":
            chunk: bytes = message["body"]
            if (size := self._held + len(chunk)) > limit:
                raise too_large(limit)
            self._hold(size)
            if not message["more_body"]:
                self._body_read = True
                return b"".join((body, chunk)) if body else chunk
            body += chunk
        raise CallerGone

    def release(self) -> None:
        if self._held:
            _bytes.add(self._route_id, self._lane_id, -self._held)
        if self._has_slot:
            _slots.add(self._route_id, self._lane_id, -1)
        self._held, self._has_slot = 0, False

    def _hold(self, size: int) -> None:
        """In place of what it held, so that a body is judged whole however it arrives."""
        if self._held:
            _bytes.add(self._route_id, None, -self._held)
            self._held = 0
        if size:
            self._require_room(size)
            _bytes.add(self._route_id, None, size)
            self._held = size

    def _require_room(self, size: int) -> None:
        if not _bytes.fits(self._route_id, None, size):
            raise _overloaded(_bytes)

    def start_reply(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> Awaitable[None]:
        self.responded = True
        return self.send({"type": "http.response.start", "status": status, "headers": headers})

    def send_body(self, chunk: bytes, *, more: bool = False) -> Awaitable[None]:
        return self.send({"type": "http.response.body", "body": chunk, "more_body": more})

    async def reply(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        """For Relay's own replies. One that is relayed keeps the upstream's Date."""
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        raw.append((b"date", http_date().encode()))
        if not self._body_read and any(name in _ANNOUNCE_A_BODY for name, _ in self.headers):
            # The rest may be endless, or may never come and have the next request taken for it.
            raw.append((b"connection", b"close"))
        await self.start_reply(status, [*raw, (b"content-length", b"%d" % len(body))])
        await self.send_body(body)

    def reply_json(self, status: int, value: object, headers: Mapping[str, str]) -> Awaitable[None]:
        headers = {"content-type": "application/json", **headers}
        return self.reply(status, headers, msgspec.json.encode(value))


def http_date() -> str:
    return _date_of(int(time.time()))


@lru_cache(maxsize=1)
def _date_of(second: int) -> str:
    return formatdate(second, usegmt=True)


def whole_number(name: str, text: str) -> int:
    """A header's value that must be a count of milliseconds."""
    if not (text.isascii() and text.isdecimal() and len(text) < 16):
        raise invalid(f"{name} must be a whole number of milliseconds, not {text[:50]!r}.")
    return int(text)


def too_large(limit: int) -> Problem:
    detail = f"The body is over the limit of {limit / 2**20:.3g} MB ({limit} bytes). Send less."
    return Problem(413, "body_too_large", detail)


def _overloaded(shares: Shares) -> Problem:
    in_flight, held = f"{_slots.total} requests in flight", f"{_bytes.total / 2**20:.3g} MB"
    limit = in_flight if shares is _slots else f"{held} of request bodies"
    detail = (
        f"This process takes at most {limit}, and this route or lane has its share. "
        "Try again shortly."
    )
    return Problem(503, "overloaded", detail, retry_after_s=1)

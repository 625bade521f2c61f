"""A caller's connection: HTTP/1.1 as httptools parses it, under limits on size and pace.

uvicorn accepts the connections, and drains them when the process stops.
"""

import asyncio
import logging
import math
from contextvars import Context
from functools import cache
from typing import Any, cast
from urllib.parse import unquote

import httptools
import uvicorn
from uvicorn.server import ServerState

from delivery.inbound import Scope, http_date
from relay_project.exchange import Exchange, Line, head_of
from routes_app.headers import MAX_HEADER_BYTES, headers_size
from routes_app.problems import Problem, internal_error, invalid

log = logging.getLogger(__name__)

# Longer than load balancers and clients keep theirs, so that they never reuse a closed one.
# Google's keeps them longest, for 600 s.
_KEEP_ALIVE_S = 620
_HEAD_WITHIN_S = 10
# A body must average this many bytes a second, after a grace, and never fall silent for longer.
_SLOWEST_UPLOAD = 10_000
_UPLOAD_GRACE_S = 10
_LINGER_S = 10
# A caller that reads nothing for this long has gone, whatever its connection says.
_READER_SILENCE_S = 600
_MOST_PIPELINED = 16
_CHECK_EVERY_S = 0.5

_SLOW_HEAD = f"The headers took over {_HEAD_WITHIN_S} s."
_SLOW_BODY = f"The body came too slowly: under {_SLOWEST_UPLOAD // 1000} KB a second."
_ASGI = {"version": "3.0", "spec_version": "2.3"}


class _PipelineFull(Exception):
    pass


class GuardedProtocol(asyncio.Protocol):
    __slots__ = (
        *("_app", "_body_due_at", "_client", "_drops_input", "_due_at", "_expects_continue"),
        *("_headers", "_is_closing", "_line", "_overdue", "_parser", "_pending_bytes"),
        *("_pipeline", "_read", "_served", "_state", "_task", "_url"),
    )

    def __init__(self, config: uvicorn.Config, server_state: ServerState, **_: object) -> None:
        self._app, self._state = config.loaded_app, server_state
        self._parser: httptools.HttpRequestParser | None = None
        self._url, self._expects_continue = b"", False
        self._headers: list[tuple[bytes, bytes]] = []
        # What has come since the last whole head or piece of a body. The parser holds all of it.
        self._pending_bytes = 0
        # With pipelining, the one whose body is being read is not the one being served.
        self._read: Exchange | None = None
        self._served: Exchange | None = None
        self._pipeline: list[tuple[Exchange, Scope]] = []
        self._drops_input = self._is_closing = False
        # When the connection ends unless the caller moves, and what it is told then, if anything.
        self._due_at, self._overdue, self._body_due_at = math.inf, "", 0.0

    def shutdown(self) -> None:
        """The process is stopping."""
        if self._served:
            self._served.keep_alive = False
        else:
            self._line.transport.close()

    def check_time(self, now: float) -> None:
        if now > self._line.stalled_since + _READER_SILENCE_S:
            self._line.reset()
        elif now > self._due_at and self._overdue:
            self._refuse(Problem(408, "request_timeout", self._overdue))
        elif now > self._due_at:
            self._line.transport.close()
        elif not (self._read or self._pending_bytes):
            self._parser = None  # it is large, and thousands of calls may be waiting

    # The event loop calls these five.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._line = Line(cast(asyncio.Transport, transport), asyncio.get_running_loop())
        peer = transport.get_extra_info("peername")
        self._client = peer and peer[:2]
        self._state.connections.add(cast(Any, self))
        _keep_checking_times(self._state)
        self._set_deadline()

    def connection_lost(self, error: Exception | None) -> None:
        self._state.connections.discard(cast(Any, self))
        self._drops_input = self._is_closing = True
        self._abandon_requests()
        self._parser = None  # it refers to this object, and the collector seldom runs

    def pause_writing(self) -> None:
        self._line.pause_writing()

    def resume_writing(self) -> None:
        self._line.resume_writing()

    def data_received(self, data: bytes) -> None:
        if self._drops_input:
            return
        self._pending_bytes += len(data)
        parser = self._parser = self._parser or self._new_parser()
        try:
            parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(parser, data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            self._stop_parsing(error.__context__)
        if self._pending_bytes > MAX_HEADER_BYTES and not self._drops_input:
            self._refuse(_head_too_large())
        if self._served:
            self._served.tell()
        self._set_deadline()

    # httptools calls these six.

    def on_message_begin(self) -> None:
        self._pending_bytes = self._pending_bytes or 1  # it may follow another in one packet

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._read:  # or it is a trailer
            name, value = name.lower(), value.rstrip(b" \t")
            self._headers.append((name, value))
            if name == b"expect" and value.lower() == b"100-continue":
                self._expects_continue = True

    def on_headers_complete(self) -> None:
        parser, headers, self._pending_bytes = self._parser, self._headers, 0
        assert parser is not None
        size = len(self._url) + headers_size(headers) + 4 * len(headers)
        if size > MAX_HEADER_BYTES:
            raise _head_too_large()
        if len(self._pipeline) >= _MOST_PIPELINED:
            raise _PipelineFull
        if parser.should_upgrade():
            return
        url, version = httptools.parse_url(self._url), parser.get_http_version()
        method = parser.get_method().decode()
        scope = {
            "type": "http",
            "asgi": _ASGI,
            "http_version": version,
            "client": self._client,
            "method": method,
            "path": unquote(url.path.decode("ascii")),
            "raw_path": url.path,
            "query_string": url.query or b"",
            "headers": headers,
        }
        self._read = exchange = Exchange(
            self._line, method, version == "1.0", parser.should_keep_alive(), self._expects_continue
        )
        self._url, self._headers, self._expects_continue = b"", [], False
        if self._served:
            self._pipeline.append((exchange, scope))
        else:
            self._start(exchange, scope)

    def on_body(self, chunk: bytes) -> None:
        self._pending_bytes = 0
        self._body_due_at += len(chunk) / _SLOWEST_UPLOAD
        if self._read:
            self._read.feed(chunk)

    def on_message_complete(self) -> None:
        if self._read:
            self._read.is_request_whole, self._read, self._pending_bytes = True, None, 0

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        # A request that says close is answered, whatever follows it.
        parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return parser

    def _start(self, exchange: Exchange, scope: Scope) -> None:
        loop = self._line.loop
        self._served, self._body_due_at = exchange, loop.time() + _UPLOAD_GRACE_S
        self._task = loop.create_task(self._serve(exchange, scope), context=Context())
        self._state.tasks.add(self._task)

    async def _serve(self, exchange: Exchange, scope: Scope) -> None:
        try:
            await self._app(scope, exchange.receive, exchange.send)
        except Exception:
            log.exception("A request failed")
        finally:
            self._line.loop.call_soon(self._go_on_after, exchange)  # after its last write

    def _go_on_after(self, exchange: Exchange) -> None:
        self._state.tasks.discard(self._task)
        del self._task
        self._served = None
        if self._is_closing or self._line.transport.is_closing():
            return
        if not exchange.has_begun_reply:
            self._refuse(internal_error())
        elif not exchange.is_replied and exchange.is_http_1_0:
            self._line.reset()  # such a reply may end where its connection does
        elif not (exchange.is_replied and exchange.keep_alive):
            self._close()
        else:
            if self._pipeline:
                self._start(*self._pipeline.pop(0))
            self._line.resume_reading()
            self._set_deadline()

    def _set_deadline(self) -> None:
        if self._is_closing:
            return
        if not (served := self._served):
            if not self._pending_bytes:
                self._due_at, self._overdue = self._line.loop.time() + _KEEP_ALIVE_S, ""
            elif self._overdue != _SLOW_HEAD:
                self._due_at, self._overdue = self._line.loop.time() + _HEAD_WITHIN_S, _SLOW_HEAD
        elif served.is_request_whole or served.has_begun_reply:
            self._due_at, self._overdue = math.inf, ""
        else:
            silent_at = self._line.loop.time() + _UPLOAD_GRACE_S
            self._due_at, self._overdue = min(self._body_due_at, silent_at), _SLOW_BODY

    def _decline_upgrade(self, parser: httptools.HttpRequestParser, rest: bytes) -> None:
        """Java offers HTTP/2 this way. The parser would drop the body, so it starts over."""
        if (method := parser.get_method()) == b"CONNECT":
            return self._refuse(Problem(405, "method_not_allowed", "Relay opens no tunnels."))
        lines = [b"%b %b HTTP/%b" % (method, self._url, parser.get_http_version().encode())]
        lines += [b"%b: %b" % header for header in self._headers if header[0] != b"upgrade"]
        self._parser, self._url, self._headers = None, b"", []
        return self.data_received(b"\r\n".join([*lines, b"", rest]))

    def _stop_parsing(self, cause: BaseException | None) -> None:
        if isinstance(cause, _PipelineFull):
            # Those queued are answered. A client that pipelines sends the rest again.
            self._pipeline[-1][0].keep_alive, self._drops_input = False, True
        elif isinstance(cause, Problem):
            self._refuse(cause)
        else:
            cure = "Check its Content-Length, and percent-encode its URL."
            self._refuse(invalid(f"This request is not valid HTTP. {cure}"))

    def _refuse(self, problem: Problem) -> None:
        served = self._served
        # Written into a reply that is under way, it would pass for part of that reply.
        mid_reply = served and served.has_begun_reply and not served.is_replied
        if not (mid_reply or self._is_closing or self._line.transport.is_closing()):
            self._line.transport.write(_as_bytes(problem))
        self._close()

    def _close(self) -> None:
        """Ends the output, and drops the input for a while.

        Closing with input unread is a reset, and a caller that still sends would miss its refusal.
        """
        self._abandon_requests()
        if not (self._is_closing or self._line.transport.is_closing()):
            self._line.transport.write_eof()
            self._line.resume_reading()
        self._drops_input = self._is_closing = True
        self._due_at, self._overdue = self._line.loop.time() + _LINGER_S, ""

    def _abandon_requests(self) -> None:
        self._pipeline.clear()
        if self._served:
            self._served.abandon()
            if self._line.writable:
                self._line.writable.set()


@cache
def _keep_checking_times(state: ServerState) -> None:
    """One timer serves all connections, since one for each request is dear."""
    loop = asyncio.get_running_loop()

    def check() -> None:
        loop.call_later(_CHECK_EVERY_S, check)
        now = loop.time()
        for connection in cast(list[GuardedProtocol], list(state.connections)):
            connection.check_time(now)

    check()


def _as_bytes(problem: Problem) -> bytes:
    fields = {**problem.headers, "Content-Length": str(len(problem.body)), "Connection": "close"}
    fields["Date"] = http_date()
    headers = [(name.encode(), value.encode()) for name, value in fields.items()]
    return head_of(problem.status, headers, ()) + problem.body


def _head_too_large() -> Problem:
    detail = "The URL and headers are over the limit of 64 KB. Send fewer or shorter ones."
    return Problem(431, "headers_too_large", detail)

"""One web process: uvicorn, with the limits on a request's head that it lacks."""

import asyncio
import socket

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from relay_project.asgi import application  # sets Django up, so it comes first

# isort: split
from delivery.services import prepare_process
from routes_app.headers import MAX_HEADER_BYTES
from routes_app.problems import Problem, invalid

_HEAD_WITHIN_S = 10
# Longer than load balancers and clients keep theirs, so that they never reuse a closed one.
_KEEP_ALIVE_S = 95
_DRAIN_S = 120

# Some upstreams answer with codes up to 999, and uvicorn knows only those under 600.
STATUS_LINE.update({status: b"HTTP/1.1 %d \r\n" % status for status in range(600, 1000)})


class _HeadTooLarge(Exception):
    pass


class GuardedProtocol(HttpToolsProtocol):
    # Bytes of a head that isn't complete yet, or None while its body is read.
    _head_bytes: int | None = 0
    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._head_timer = self.loop.call_later(_KEEP_ALIVE_S, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_head_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        head_began_earlier, cycle = self._head_bytes, self.cycle
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            too_large = isinstance(error.__context__, _HeadTooLarge)
            self._refuse(_head_too_large() if too_large else invalid("This is not valid HTTP."))
        else:
            if head_began_earlier is not None and self.cycle is cycle:
                self._await_rest_of_head(head_began_earlier, len(data))

    def on_headers_complete(self) -> None:
        self._stop_head_timer()
        if len(self.url) + sum(len(n) + len(v) + 4 for n, v in self.headers) > MAX_HEADER_BYTES:
            raise _HeadTooLarge
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def _should_upgrade(self) -> bool:
        return True  # has uvicorn leave such a request to `_decline_upgrade`

    def _await_rest_of_head(self, bytes_before: int, more: int) -> None:
        self._head_bytes = bytes_before + more
        if self._head_bytes > MAX_HEADER_BYTES:
            self._refuse(_head_too_large())
        elif not bytes_before:
            self._stop_head_timer()
            late = Problem(408, "request_timeout", f"The headers took over {_HEAD_WITHIN_S} s.")
            self._head_timer = self.loop.call_later(_HEAD_WITHIN_S, self._refuse, late)

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java offers HTTP/2 this way. The parser would drop the body, so it starts over."""
        if (method := self.parser.get_method()) == b"CONNECT":
            return self._refuse(Problem(405, "method_not_allowed", "Relay opens no tunnels."))
        headers = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        head = b"%b %b HTTP/1.1\r\n%b\r\n" % (method, self.url, b"".join(headers))
        self.parser = httptools.HttpRequestParser(self)
        return self.data_received(head + rest)

    def _refuse(self, problem: Problem) -> None:
        # Written into a reply that is under way, it would pass for part of that reply.
        if self.cycle is None or self.cycle.response_complete or not self.cycle.response_started:
            headers = {
                **problem.headers,
                "Content-Length": len(problem.body),
                "Connection": "close",
            }
            head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            self.transport.write(
                STATUS_LINE[problem.status] + f"{head}\r\n".encode() + problem.body
            )
        self.transport.close()

    def _stop_head_timer(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None


def _head_too_large() -> Problem:
    detail = "The URL and headers are over the limit of 64 KB. Send fewer or shorter ones."
    return Problem(431, "headers_too_large", detail)


def serve(sock: socket.socket) -> None:
    """Serves on a listening socket until SIGTERM, then finishes the requests under way."""
    prepare_process()
    config = uvicorn.Config(
        application,
        loop="uvloop",
        http=GuardedProtocol,
        ws="none",
        lifespan="on",
        interface="asgi3",
        backlog=16384,
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=_DRAIN_S,
        log_config=None,
        # A caller's path may be a secret, and a relayed reply has the upstream's Date and Server.
        access_log=False,
        server_header=False,
        date_header=False,
    )
    uvicorn.Server(config).run([sock])

"""The one door to the network.

It follows no redirect, keeps no cookie, and neither adds a header nor rewrites a URL.
"""

import asyncio
import time
from collections import OrderedDict

from delivery.sending.no_reply import NoReply, unanswered, unreachable
from delivery.sending.reply import Reply
from delivery.sending.request import HeaderList
from delivery.sending.retry import IDEMPOTENT_METHODS
from delivery.sending.wire.connection import Connection
from delivery.sending.wire.dialler import Dialler, Resolver, resolve
from delivery.sending.wire.parser import ReplyParser
from delivery.sending.wire.proxy import Proxy, ProxyRefused
from delivery.sending.wire.tls import Contexts
from routes_app.config import RouteConfig

__all__ = ["NoReply", "Outbound"]

# However long a reply may take, a connection that takes longer than this is not coming.
_LONGEST_CONNECT_S = 60
# No server's patience is shorter, so a connection that closes sooner did so over the request.
_STALE_AFTER_S = 1
_SWEEP_EVERY_S = 1
# Accounts may have very many hosts, and each idle connection is an open file.
_MOST_UPSTREAMS = 1000
_MOST_IDLE = 500
_METHODS_WITH_BODY = frozenset({"POST", "PUT", "PATCH"})


class Outbound:
    def __init__(
        self, ca_file: str = "", proxy: Proxy | None = None, resolver: Resolver = resolve
    ) -> None:
        self._contexts, self._proxy, self._resolver = Contexts(ca_file), proxy, resolver
        self._diallers: OrderedDict[object, Dialler] = OrderedDict()  # the latest used last
        self._sweeper: asyncio.Task[None] | None = None

    async def send(
        self,
        route: RouteConfig,
        method: str,
        target: str,
        headers: HeaderList,
        body: bytes,
        timeout_s: float,
    ) -> Reply:
        """Sends exactly this, and returns when the reply's head has come. Raises NoReply.

        It is sent once, unless it is safe to repeat and met a connection that had gone stale.
        """
        dialler, started = self._dialler_for(route), time.monotonic()
        head = _head(route, method, target, headers, len(body), dialler.forwarder)
        kept, connect_s = dialler.pool.take(started), 0.0
        if not kept:
            # A reply that is waiting to be read may free one, which is far cheaper than to dial.
            await asyncio.sleep(0)
            kept, connect_s = dialler.pool.take(now := time.monotonic()), now - started
        while True:
            if not (connection := kept):
                connection = await _dial(dialler, started, timeout_s)
                connect_s = time.monotonic() - started
            parser = ReplyParser(head_only=method == "HEAD")
            try:
                connection.send(head, body, parser)
                while not (parser.status or parser.is_over):
                    await connection.progress(started + timeout_s)
            except BaseException as error:
                if not parser.is_over:  # or it may be another request's by now
                    connection.hang_up()
                if isinstance(error, OSError):
                    raise unanswered(error, timeout_s) from None
                raise
            if parser.status:
                break
            if not kept or connection.has_heard:
                raise unanswered(connection.error, timeout_s, is_new=not connection.has_heard)
            dialler.pool.doubt(idle_s := started - connection.idle_since)
            if not connection.has_sent:
                kept = dialler.pool.take(time.monotonic())
                continue
            was_stale = idle_s >= _STALE_AFTER_S or isinstance(connection.error, ConnectionError)
            if not (was_stale and method in IDEMPOTENT_METHODS):
                raise unanswered(connection.error, timeout_s)
            kept = None
        if not kept:
            dialler.remember_session(connection)
        reply = Reply(parser, connection, connect_s)
        if reply.status == 407 and dialler.forwarder:
            reply.close()
            raise unreachable(ProxyRefused(407), timeout_s)
        return reply

    async def aclose(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()
        for dialler in self._diallers.values():
            dialler.pool.close()
        await asyncio.sleep(0)  # sockets close in the loop's next turn

    def _dialler_for(self, route: RouteConfig) -> Dialler:
        # A connection that was opened on one route's terms must not serve another's.
        terms = route.allow_private_network, route.client_certificate, route.goes_to_accounts_host
        key = route.destination.origin_text, terms
        if dialler := self._diallers.get(key):
            self._diallers.move_to_end(key)
            return dialler
        dialler = self._diallers[key] = Dialler(route, self._contexts, self._proxy, self._resolver)
        if len(self._diallers) > _MOST_UPSTREAMS:
            self._diallers.popitem(last=False)[1].pool.close()
        self._sweeper = self._sweeper or asyncio.create_task(self._sweep())
        return dialler

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_EVERY_S)
            now, room = time.monotonic(), _MOST_IDLE
            for dialler in reversed(self._diallers.values()):
                if dialler.pool.idle:
                    dialler.pool.sweep(now, room)
                    room -= len(dialler.pool.idle)


async def _dial(dialler: Dialler, started: float, timeout_s: float) -> Connection:
    within_s = min(started + timeout_s - time.monotonic(), _LONGEST_CONNECT_S)
    try:
        async with asyncio.timeout(within_s):
            return await dialler.dial()
    except OSError as error:
        raise unreachable(error, min(timeout_s, _LONGEST_CONNECT_S)) from None


def _head(
    route: RouteConfig,
    method: str,
    target: str,
    headers: HeaderList,
    length: int,
    forwarder: Proxy | None,
) -> bytes:
    host, for_proxy = route.destination.host_header, ""
    if forwarder:
        target, for_proxy = f"http://{host}{target}", forwarder.header_lines
    lines = [f"{method} {target} HTTP/1.1\r\n{for_proxy}Host: {host}", *map(": ".join, headers)]
    if length or method in _METHODS_WITH_BODY:
        lines.append(f"Content-Length: {length}")
    return ("\r\n".join(lines) + "\r\n\r\n").encode("latin-1")

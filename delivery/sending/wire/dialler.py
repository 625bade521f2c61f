"""Opening connections to one upstream: the look-up, the address guard, the proxy and TLS."""

import asyncio
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from aiohappyeyeballs import start_connection

from delivery.sending.wire.connection import Connection
from delivery.sending.wire.pool import Pool
from delivery.sending.wire.proxy import Proxy
from delivery.sending.wire.tls import Contexts, Tls
from routes_app import addresses
from routes_app.config import RouteConfig
from routes_app.sockets import new_socket

# As `getaddrinfo` gives them.
Addresses = Sequence[tuple[Any, ...]]
Resolver = Callable[[str, int], Awaitable[Addresses]]

_KEEP_ADDRESSES_S = 10
# A connection that took longer was held up by something other than distance.
_LONGEST_ROUND_TRIP_S = 0.3
_NEXT_ADDRESS_AFTER_S = 0.25  # RFC 8305


class Forbidden(OSError):
    """The address guard's refusal."""


class ProxyUnreachable(OSError):
    pass


async def resolve(host: str, port: int) -> Addresses:
    return await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)


class Dialler:
    def __init__(
        self, route: RouteConfig, contexts: Contexts, proxy: Proxy | None, resolver: Resolver
    ) -> None:
        origin = route.destination.origin
        self._host, self._port = route.destination.host, origin.port or 80
        self._allow_private, self._resolver = route.allow_private_network, resolver
        self._proxy = proxy if proxy and proxy.serves(origin) else None
        # A proxy looks a name up again, and whoever chose the name could then answer differently.
        self._pins_address = route.goes_to_accounts_host and not self._allow_private
        self._is_tls = origin.scheme == "https"
        # Proxies seldom tunnel to port 80. They take plain requests whole, and pass them on.
        self.forwarder = None if self._is_tls or self._pins_address else self._proxy
        self.pool = Pool()
        self._contexts, self._certificate = contexts, route.client_certificate
        self._context: ssl.SSLContext | None = None
        self._session: ssl.SSLSession | None = None
        self._lookups: dict[tuple[str, int], tuple[float, asyncio.Future[Addresses]]] = {}

    async def dial(self) -> Connection:
        sock = await (self._reach_proxy() if self._proxy else self._reach_upstream())
        try:
            tls = await self._shake_hands(sock) if self._is_tls else None
            protocol = partial(Connection, self.pool, sock.fileno(), tls)
        except BaseException:
            sock.close()
            raise
        _, connection = await asyncio.get_running_loop().create_connection(protocol, sock=sock)
        if connection.is_closed:
            raise ConnectionResetError
        return connection

    def remember_session(self, connection: Connection) -> None:
        """After its first reply: TLS 1.3 sends the ticket only when the handshake is over."""
        if connection.tls:
            self._session = connection.tls.new_session() or self._session

    async def _reach_upstream(self) -> socket.socket:
        found = await self._look_up(self._host, self._port)
        if not (allowed := [address for address in found if not self._refusal(address)]):
            raise Forbidden(self._refusal(found[0]))
        started = time.monotonic()
        sock = await _connect(allowed)
        self.pool.round_trip_s = min(time.monotonic() - started, _LONGEST_ROUND_TRIP_S)
        return sock

    async def _reach_proxy(self) -> socket.socket:
        assert self._proxy is not None
        host = await self._host_for_proxy()
        try:
            sock = await _connect(await self._look_up(self._proxy.host, self._proxy.port))
        except OSError as error:
            raise ProxyUnreachable from error
        if self.forwarder:
            return sock
        try:
            started = time.monotonic()
            await self._proxy.tunnel(sock, host, self._port)
        except BaseException:
            sock.close()
            raise
        self.pool.round_trip_s = min(time.monotonic() - started, _LONGEST_ROUND_TRIP_S)
        return sock

    async def _host_for_proxy(self) -> str:
        """The proxy may choose any of a name's addresses, so all must pass the guard."""
        try:
            found = await self._look_up(self._host, self._port)
        except socket.gaierror:
            looks_forbidden = addresses.is_plainly_private(self._host) and not self._allow_private
            if self._pins_address or looks_forbidden:
                raise
            return self._host  # on many networks only the proxy can look up outside names
        if reason := next(filter(None, map(self._refusal, found)), None):
            raise Forbidden(reason)
        return str(found[0][4][0]) if self._pins_address else self._host

    def _refusal(self, address: tuple[Any, ...]) -> str | None:
        return addresses.refusal(address[4][0], allow_private=self._allow_private)

    async def _look_up(self, host: str, port: int) -> Addresses:
        """Connections that are opened together share one look-up."""
        now, (until, lookup) = time.monotonic(), self._lookups.get((host, port), (0, None))
        if lookup is None or (lookup.done() and (now > until or lookup.exception())):
            lookup = asyncio.ensure_future(self._resolver(host, port))
            self._lookups[host, port] = now + _KEEP_ADDRESSES_S, lookup
        return await asyncio.shield(lookup)

    async def _shake_hands(self, sock: socket.socket) -> Tls:
        # Kept, since a session can be resumed only in the context that it began in.
        context = self._context or await self._contexts.get(self._certificate)
        self._context = self._context or context
        tls = Tls(self._context, self._host, self._session)
        try:
            await tls.shake_hands(sock)
        except OSError:
            self._session = None  # it may have been the cause
            raise
        return tls


async def _connect(found: Addresses) -> socket.socket:
    return await start_connection(
        found, happy_eyeballs_delay=_NEXT_ADDRESS_AFTER_S, socket_factory=new_socket
    )

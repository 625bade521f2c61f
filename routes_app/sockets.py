"""What Relay asks of a socket that asyncio doesn't offer."""

import select
import socket
import sys
from typing import Any, Protocol

if sys.platform == "darwin":
    _IDLE = socket.TCP_KEEPALIVE
else:
    _IDLE = socket.TCP_KEEPIDLE
# A NAT forgets a connection that is silent for a few minutes, as one is during a long completion.
_KEEPALIVE = {
    _IDLE: 45,
    socket.TCP_KEEPINTVL: 15,
    socket.TCP_KEEPCNT: 8,
}


class HasFileno(Protocol):
    def fileno(self) -> int: ...


def is_readable(source: HasFileno | int) -> bool:
    poller = select.poll()
    poller.register(source, select.POLLIN)
    return bool(poller.poll(0))


def new_socket(address: tuple[Any, ...]) -> socket.socket:
    """For an address as `getaddrinfo` gives it."""
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        sock.setsockopt(socket.IPPROTO_TCP, option, value)
    return sock

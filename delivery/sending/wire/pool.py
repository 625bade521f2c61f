"""One upstream's idle connections, and how long it has shown that it keeps them.

A request that crosses the upstream's close is lost, and nobody can tell whether it was acted on.
So a connection is used only if another has been seen to stay open for longer than it has been idle.
One that is passed over stays open, and is that evidence for the next.
"""

import time
from collections import OrderedDict

from delivery.sending.wire.connection import Connection

_LONGEST_IDLE_S = 300
# One that has been idle for less is part of the present load, and is kept even without room.
_SPARE_AFTER_S = 1
# Some servers close just after each reply without saying so, and some look only once a second.
_LEAST_MARGIN_S, _MOST_MARGIN_S = 0.1, 1.0
# A server that takes one connection at a time answers no other until the idle one has gone.
_MAKE_WAY_AFTER_S = 1.5


class Pool:
    def __init__(self) -> None:
        self.idle: OrderedDict[Connection, None] = OrderedDict()  # the longest idle first
        self.round_trip_s = 0.0
        self._shown_s, self._is_closed = 0.0, False
        # When a request first went past the idle connections, if no reply has ended since.
        self._passed_over_at: float | None = None

    def take(self, now: float) -> Connection | None:
        """It may have closed just now, which shows before anything is written to it."""
        if not self.idle:
            return None
        idle_s = now - next(reversed(self.idle)).idle_since
        needed_s = idle_s + self.round_trip_s + min(_LEAST_MARGIN_S + idle_s / 4, _MOST_MARGIN_S)
        if needed_s > self._shown_s and needed_s > self._observe(now):
            self._passed_over_at = self._passed_over_at or now
            return None
        return self.idle.popitem()[0]

    def keep(self, connection: Connection) -> None:
        connection.idle_since, self._passed_over_at = time.monotonic(), None
        self.idle[connection] = None
        if self._is_closed:
            self.close()

    def lose(self, connection: Connection) -> None:
        if connection in self.idle:
            del self.idle[connection]
            self.doubt(time.monotonic() - connection.idle_since)

    def doubt(self, idle_s: float) -> None:
        """A connection has not lasted this long."""
        self._shown_s = min(self._shown_s, idle_s)

    def sweep(self, now: float, room: int) -> None:
        """Closes those that are too old, in the way, or more than there is room for."""
        self._observe(now)
        if self._passed_over_at and now - self._passed_over_at > _MAKE_WAY_AFTER_S:
            room, self._passed_over_at = 0, None
        while self.idle:
            longest_s = _SPARE_AFTER_S if len(self.idle) > room else _LONGEST_IDLE_S
            if now - next(iter(self.idle)).idle_since < longest_s:
                return
            self.idle.popitem(last=False)[0].close()

    def close(self) -> None:
        """Connections that are in use close as their replies end."""
        self._is_closed = True
        while self.idle:
            self.idle.popitem()[0].close()

    def _observe(self, now: float) -> float:
        if self.idle and (oldest := next(iter(self.idle))).is_still_open():
            self._shown_s = max(self._shown_s, now - oldest.idle_since)
        return self._shown_s

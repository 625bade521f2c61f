"""Connections that give up on a silent server. TCP can't: a frozen server's kernel still answers.

A statement may rightly take minutes, so its own silence proves little. Each process therefore
feels the server's pulse on a connection apart, and every wait ends when that pulse is lost.
"""

import logging
import math
import threading
import time
from collections.abc import Generator
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import ReadOnlySqlTransaction
from psycopg.waiting import Ready, Wait

from routes_app.sockets import HasFileno, is_readable

log = logging.getLogger(__name__)

_DEFAULTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "10",
    # Of several hosts, the primary. And never a former one, to which a name may still point.
    "target_session_attrs": "read-write",
}
_BEAT_EVERY_S = 0.5
_LOST_AFTER_S = 4
_RECONNECT_EVERY_S = 0.1


class Unusable(psycopg.OperationalError):
    """The server is there, and of no use just now."""


class Hurried(Unusable):
    """A caller's deadline left too little time to tell whether anything is wrong with it."""


def parameters_of(url: str) -> dict[str, Any]:
    return {**_DEFAULTS, **conninfo_to_dict(url)}


class Pulse:
    def __init__(self) -> None:
        self.is_lost = False
        # The last moment at which it was missed. Older connections may lead to a dead server.
        self.missed_at = -math.inf
        self._felt_at = 0.0

    def require(self) -> None:
        if self.is_lost:
            raise Unusable("PostgreSQL is not answering")

    def keep_feeling(self, parameters: dict[str, Any]) -> None:
        self._felt_at = time.monotonic()
        threading.Thread(target=self._run, args=[parameters], name="pulse", daemon=True).start()

    def _run(self, parameters: dict[str, Any]) -> None:
        while True:
            try:
                self._feel(parameters)
            except psycopg.Error as error:
                if time.monotonic() - self._felt_at >= _LOST_AFTER_S:
                    if not self.is_lost:
                        log.warning("PostgreSQL counts as down: %s", error)
                    self.is_lost, self.missed_at = True, time.monotonic()
                time.sleep(_RECONNECT_EVERY_S)

    def _feel(self, parameters: dict[str, Any]) -> None:
        with Connection.connect(**parameters, autocommit=True) as connection:
            connection.patience_s, self.is_lost = _LOST_AFTER_S, False
            while True:
                connection.execute("SELECT")
                self._felt_at = time.monotonic()
                time.sleep(_BEAT_EVERY_S)


pulse = Pulse()


def _impatient(
    steps: Generator[Any, Any, Any], socket: HasFileno, patience_s: float
) -> Generator[Any, Any, Any]:
    """psycopg's exchange, which it resumes ten times a second with whether the socket is ready."""
    heard_at = time.monotonic()
    try:
        wanted = next(steps)
        while True:
            if ready := (yield wanted):
                heard_at = time.monotonic()
            elif pulse.is_lost or max(pulse.missed_at, time.monotonic() - patience_s) > heard_at:
                raise Unusable("PostgreSQL did not answer")
            wanted = steps.send(ready)
            # Or psycopg would go round the event loop for each 16 KB of a large result.
            while wanted == Wait.R and is_readable(socket):
                wanted = steps.send(Ready.R)
    except StopIteration as end:
        return end.value
    except ReadOnlySqlTransaction:
        raise Unusable("PostgreSQL is read-only") from None


class Connection(psycopg.Connection[Any]):
    # How long the server may be silent on this connection, even though it has a pulse.
    patience_s = math.inf

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        try:
            return super().wait(_impatient(gen, self, self.patience_s), *args, **options)
        except Unusable:
            self.pgconn.finish()
            raise


class AsyncConnection(psycopg.AsyncConnection[tuple[Any, ...]]):
    patience_s = math.inf
    opened_at = 0.0

    async def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        try:
            return await super().wait(_impatient(gen, self, self.patience_s), *args, **options)
        except Unusable:
            self.pgconn.finish()
            raise

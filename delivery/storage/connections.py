"""Connections to Redis and PostgreSQL, beside those that Django and Celery keep."""

import asyncio
import time
from collections.abc import Awaitable
from functools import cache
from typing import Any, TypeVar

import django.db
import hiredis
import msgspec
import psycopg
import redis
import redis.asyncio
from django.conf import settings
from psycopg.types.json import set_json_dumps
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from delivery.storage.redis_failover import async_pool, sync_pool
from routes_app.postgres.connections import AsyncConnection, Hurried, Unusable, pulse
from routes_app.snapshot import connection_parameters
from routes_app.sockets import is_readable

Connection = AsyncConnection
Answer = TypeVar("Answer")

# How long a server that has a pulse may leave a statement unanswered, as when its disk hangs.
CALLERS_PATIENCE_S = 6
_PATIENCE_S = 60
_LEAST_PATIENCE_S = 0.5  # a healthy one may take so long
_DIAL_EVERY_S = 0.5
_REDIS_TIMEOUT_S = 1
# A client that is given its pool doesn't retry: a repeated command could spend a token twice.
_REDIS_TIMEOUTS: dict[str, Any] = dict.fromkeys(
    ["socket_timeout", "socket_connect_timeout"], _REDIS_TIMEOUT_S
)

# A queue goes from empty to a million rows between two ANALYZEs, so its statistics mislead.
# Every statement has an index made for it: plan each once, and always through that index.
# The timeouts free the locks of a process that froze, or whose machine vanished.
SESSION_SETTINGS = """
    SET plan_cache_mode = force_generic_plan; SET jit = off;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET idle_in_transaction_session_timeout = '5s'; SET tcp_user_timeout = '10s';
"""


@cache
def sync_redis() -> redis.Redis:
    return redis.Redis.from_pool(sync_pool(settings.RELAY_REDIS_URL, **_REDIS_TIMEOUTS))


def async_redis() -> redis.asyncio.Redis:
    return redis.asyncio.Redis.from_pool(async_pool(settings.RELAY_REDIS_URL, **_REDIS_TIMEOUTS))


class RedisLine:
    """One connection, for one command at a time. It takes half the time of a pooled client."""

    def __init__(self) -> None:
        self._pool = async_pool(settings.RELAY_REDIS_URL, socket_timeout=None)
        self._connection = self._pool.get_available_connection()  # type: ignore[no-untyped-call]

    async def execute_command(self, *arguments: str | bytes | float) -> Any:
        command = hiredis.pack_command(arguments)  # type: ignore[arg-type]
        async with asyncio.timeout(_REDIS_TIMEOUT_S):
            await self._pool.ensure_connection(self._connection)
            await self._connection.send_packed_command(command, check_health=False)
            return await self._connection.read_response()

    async def aclose(self) -> None:
        await self._pool.aclose()


class Pool(AsyncConnectionPool[Connection]):
    async def getconn(self, timeout: float | None = None) -> Connection:  # noqa: ASYNC109
        """Asks again and again, since only a new request makes the pool dial after a failure."""
        until = time.monotonic() + (timeout or self.timeout)
        while True:
            pulse.require()
            self._pool.rotate()  # the one used last goes first: its server process is still warm
            try:
                return await super().getconn(_DIAL_EVERY_S)
            except PoolTimeout:
                if time.monotonic() >= until:
                    raise PoolTimeout("PostgreSQL gave no connection in time") from None


def database_pool(*, size: int, durable: bool = True, for_callers: bool = False) -> Pool:
    """Autocommit connections. `durable=False` is for writes that a crash may safely undo."""
    patience_s = CALLERS_PATIENCE_S if for_callers else _PATIENCE_S

    async def configure(connection: Connection) -> None:
        connection.patience_s, connection.opened_at = patience_s, time.monotonic()
        set_json_dumps(msgspec.json.encode, connection)
        await connection.execute(SESSION_SETTINGS, prepare=False)
        # Or each statement that was given up on would keep a connection, waiting for its lock.
        await connection.execute(f"SET lock_timeout = '{patience_s - 1}s'", prepare=False)
        if not durable:
            await connection.execute("SET synchronous_commit = off")

    async def check(connection: Connection) -> None:
        # An idle connection hears from the server only when it stops, and then so do the others.
        if connection.closed or is_readable(connection) or connection.opened_at < pulse.missed_at:
            await pool.drain()
            raise psycopg.OperationalError("PostgreSQL closed the connection")

    pool = Pool(
        connection_class=Connection,
        kwargs={**connection_parameters(), "autocommit": True, "prepare_threshold": 0},
        min_size=1,
        max_size=size,
        timeout=3,
        # The pool's own backoff would stay away for minutes after a long outage.
        reconnect_timeout=0.2,
        configure=configure,
        check=check,
        open=False,
    )
    return pool


async def fetch(pool: Pool, statement: str, **parameters: object) -> list[Any]:
    """Runs one statement as a transaction of its own. It must return rows, if only none."""
    async with pool.connection() as connection:
        return await (await connection.execute(statement, parameters, binary=True)).fetchall()


async def within(seconds: float, work: Awaitable[Answer]) -> Answer:
    """Stops waiting for PostgreSQL. The work goes on, since to cancel it would wait as well."""
    answer = asyncio.ensure_future(work)
    answer.add_done_callback(lambda _: answer.cancelled() or answer.exception())
    await asyncio.wait([answer], timeout=seconds)
    if not answer.done():
        failure = Hurried if seconds < _LEAST_PATIENCE_S else Unusable
        raise failure("PostgreSQL did not answer in time")
    return answer.result()


def is_outage(error: BaseException) -> bool:
    """Whether PostgreSQL itself is the trouble, and not what was asked of it."""
    if isinstance(error, django.db.Error) and error.__cause__:
        error = error.__cause__
    # The class 40 is a deadlock or another conflict between transactions.
    return isinstance(error, psycopg.OperationalError) and (error.sqlstate or "")[:2] != "40"

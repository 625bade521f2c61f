"""Waiting for PostgreSQL and Redis to answer, and saying why if they don't."""

import re
import time
from collections.abc import Callable

from relay_project import lean_imports  # noqa: F401

# isort: split
import psycopg
import redis

from delivery.storage.redis_address import address_of
from delivery.storage.redis_failover import sync_pool
from relay_project.launcher import LaunchError
from routes_app.postgres.connections import parameters_of

TIMEOUT_S = 5
CLUSTER = (
    "RELAY_REDIS_URL names a Redis Cluster, and Relay's scripts and queues need all their keys "
    "on one server. Use a Redis with cluster mode off. Replicas and Sentinel are fine."
)
_READ_ONLY = (
    "RELAY_DATABASE_URL names a standby, or a database that is read-only. Name the primary, or "
    "every host, separated by commas."
)


def check_syntax(database_url: str, redis_url: str) -> None:
    try:
        psycopg.conninfo.conninfo_to_dict(database_url)
    except psycopg.ProgrammingError:
        raise _malformed("RELAY_DATABASE_URL") from None
    try:
        sync_pool(redis_url).make_connection()
    except (ValueError, TypeError, redis.RedisError):
        raise _malformed("RELAY_REDIS_URL") from None


def database(url: str, patience_s: float = 0) -> None:
    def connect() -> None:
        psycopg.connect(**parameters_of(url)).close()

    try:
        _keep_trying(connect, psycopg.OperationalError, patience_s)
    except psycopg.OperationalError as error:
        if "session is read-only" in str(error):
            raise LaunchError(_READ_ONLY) from None
        if "could not write" in str(error):
            raise LaunchError("PostgreSQL can't write its files. Make room on its disk.") from None
        raise _unreachable("PostgreSQL", "RELAY_DATABASE_URL", error) from None


def broker(url: str, patience_s: float = 0) -> None:
    def ping() -> None:
        if primary := address_of(url).primary:
            primary.ask()
        with redis_client(url) as client:
            client.ping()

    try:
        _keep_trying(ping, redis.ConnectionError, patience_s)
    except redis.RedisError as error:
        if "cluster mode" in str(error):  # which has no database but 0
            raise LaunchError(CLUSTER) from None
        raise _unreachable("Redis", "RELAY_REDIS_URL", error) from None


def redis_client(url: str) -> redis.Redis:
    return redis.Redis.from_pool(sync_pool(url, socket_timeout=TIMEOUT_S))


def _keep_trying(attempt: Callable[[], None], failure: type[Exception], patience_s: float) -> None:
    deadline = time.monotonic() + patience_s
    while True:
        try:
            return attempt()
        except failure:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.03)


def _unreachable(server: str, setting: str, error: Exception) -> LaunchError:
    # Without the clients that redis-py lists for each Sentinel that failed.
    cause = re.sub(r"<redis\.client\..*?>\)>\)> - ", "", str(error).partition("\n")[0].rstrip("."))
    return LaunchError(
        f"Cannot reach {server}: {cause}. Check {setting}; if it is unset, start `relay up` first."
    )


def _malformed(setting: str) -> LaunchError:
    # The parser's own complaint would quote the URL, password included.
    return LaunchError(
        f"{setting} is not a valid URL. Check its options, and percent-encode its password."
    )

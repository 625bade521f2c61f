"""Trying on each server what Relay will do there, and naming the cure for whatever fails."""

import secrets
from contextlib import suppress

from relay_project import lean_imports  # noqa: F401

# isort: split
import psycopg
import redis

from delivery.storage.redis_failover import NotPrimary
from relay_project.launcher import LaunchError
from relay_project.launcher.private_postgres import OLDEST_VERSION
from relay_project.launcher.reach import CLUSTER, redis_client
from routes_app.postgres import trials
from routes_app.postgres.connections import parameters_of

ACL = "~* &* +@all -@admin -@dangerous"
NO_CHANNELS = (
    "The user in RELAY_REDIS_URL may use no channels. Jobs are delivered all the same, but "
    "`celery inspect` and Flower see no workers, and a wait for a job ends up to a second late. "
    "Grant them with `ACL SETUSER NAME &*`."
)
# Where the gate, the counters, the wake-ups and Celery keep their keys.
_PREFIXES = ("gate:", "telemetry:", "wake:", "relay:", "_kombu.binding.")
# One of each family. KEY is each key in turn, and OTHER is one in another slot of a cluster.
_COMMANDS = (
    *("SET KEY 1 PX 60000 GET", "GET KEY", "PEXPIRE KEY 60000", "DEL KEY OTHER"),
    *("HSET KEY a 1", "HGETALL KEY", "DEL KEY", "SADD KEY a", "SMEMBERS KEY", "DEL KEY"),
    *("ZADD KEY 1 a", "ZRANGE KEY 0 -1", "DEL KEY", "LPUSH KEY a", "BRPOP KEY OTHER 1"),
)
# The gate's script works out its keys as it runs.
_SCRIPT = "return redis.call('SET', ARGV[1], cmsgpack.pack(redis.call('TIME')), 'PX', 1)"


def try_postgres(url: str) -> None:
    parameters = parameters_of(url)
    try:
        if trials.shares_sessions(parameters):
            raise LaunchError(trials.SHARED_SESSIONS)
        with trials.connect(parameters) as connection:
            if (version := connection.info.server_version // 10_000) < OLDEST_VERSION:
                raise LaunchError(
                    f"PostgreSQL is at {version}. Relay needs {OLDEST_VERSION} or later."
                )
    except psycopg.Error as error:
        raise LaunchError(
            f"PostgreSQL fails: {_first_line(error)}. Check RELAY_DATABASE_URL."
        ) from None


def try_disk(url: str) -> None:
    try:
        with (
            trials.connect(parameters_of(url)) as connection,
            suppress(psycopg.errors.ConfigurationLimitExceeded),
        ):
            connection.execute(trials.NEEDS_DISK_SPACE)
    except psycopg.OperationalError as error:
        raise LaunchError(
            f"PostgreSQL can't write: {_first_line(error)}. Check its disk."
        ) from None


def try_redis(url: str) -> None:
    name = f"trial-{secrets.token_hex(8)}"
    try:
        with redis_client(url) as client:
            for prefix in _PREFIXES:
                keys = {"KEY": f"{prefix}{name}", "OTHER": f"{prefix}{name}-other"}
                with client.pipeline(transaction=False) as pipeline:
                    for command in _COMMANDS:
                        pipeline.execute_command(*(keys.get(w, w) for w in command.split()))
                    pipeline.execute()
            client.register_script(_SCRIPT)(args=[f"gate:{name}"])
            client.eval(_SCRIPT, 0, f"gate:{name}")
            client.pipeline(transaction=True).time().execute()
    except redis.RedisError as error:
        raise LaunchError(_cure_for(error)) from None


def may_use_channels(url: str) -> bool:
    try:
        with redis_client(url) as client, client.pubsub() as listener:
            client.publish("relay:ended", "")
            # Celery's patterns must be allowed word for word, as only `&*` is sure to do.
            listener.psubscribe("/0.celery.pidbox")
            listener.get_message(timeout=5)
    except redis.RedisError as error:
        return not isinstance(error, redis.exceptions.NoPermissionError)
    return True


def _cure_for(error: redis.RedisError) -> str:
    kinds = redis.exceptions
    if isinstance(error, kinds.ClusterError | kinds.AskError | kinds.ClusterCrossSlotError):
        return CLUSTER
    if isinstance(error, NotPrimary):
        return (
            "RELAY_REDIS_URL names a read-only replica. Name the primary, or the Sentinels with "
            "redis+sentinel://."
        )
    cause = _first_line(error).rpartition("caused error: ")[2]
    if isinstance(error, kinds.NoPermissionError) or "user executing the script" in cause:
        return f"Redis refuses its user: {cause}. Allow it with `ACL SETUSER NAME {ACL}`."
    return f"Redis fails: {cause}. Relay needs a primary of version 6.2 or later, with room."


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")

"""What a web or worker process keeps open on its event loop."""

import asyncio
import ctypes
import gc
import resource
from collections.abc import AsyncIterator, Callable, Collection, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import django.db
import redis.asyncio
from django.conf import settings

from delivery import events
from delivery.gate import Gate
from delivery.metering.meter import FLUSH_EVERY_S, Reporter, meter
from delivery.metering.records import Role
from delivery.metering.usage import usage
from delivery.sending import tracing
from delivery.sending.attempt import Sender
from delivery.sending.outbound import Outbound
from delivery.sending.wire.proxy import Proxy
from delivery.storage.accounts import Accounts
from delivery.storage.batcher import Batcher
from delivery.storage.connections import Pool, RedisLine, async_redis, database_pool
from delivery.storage.idempotency import CallKeys
from delivery.storage.lane_names import LaneNames
from delivery.storage.replies import ReplyStore
from delivery.storage.token_cache import TokenCache
from delivery.storage.token_store import TokenStore
from delivery.storage.upkeep import repeat
from delivery.storage.usage import UsageStore
from routes_app.secrets import keyring
from routes_app.snapshot import snapshot

_POOL_SIZE = 5
_MOST_OPEN_FILES = 200_000


@dataclass(frozen=True)
class Services:
    redis: redis.asyncio.Redis
    pool: Pool
    gate: Gate
    sender: Sender
    tokens: TokenCache
    accounts: Accounts
    call_keys: CallKeys
    replies: ReplyStore
    # For a key or route that isn't known: it may have been made a moment ago, elsewhere.
    refresh_snapshot: Batcher[None, None]


@cache
def prepare_process() -> None:
    """Runs once, before serving. Exits with one clear line if the data can't be opened."""
    try:
        keyring.load()
        keyring.secret_marks()  # here, so that the memory it takes can be returned below
        snapshot.keep_fresh()
    except keyring.SecretError as error:
        raise SystemExit(f"Error: {error}") from None
    except django.db.ProgrammingError:
        raise SystemExit("Error: The database lacks Relay's tables. Run `relay migrate`.") from None
    except django.db.OperationalError:
        raise SystemExit("Error: Can't reach PostgreSQL. Check RELAY_DATABASE_URL.") from None
    _raise_open_files_limit()
    _return_freed_memory()
    # Requests leave few reference cycles, and the default collector spends a quarter of the CPU.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def _return_freed_memory() -> None:
    """glibc would keep the 8 MB that stretching the secret took."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _raise_open_files_limit() -> None:
    """Each waiting request holds a socket, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_OPEN_FILES)
    while 0 <= soft < wanted:
        with suppress(ValueError):  # macOS has a ceiling below its hard limit
            return resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        wanted //= 2
    return None


@asynccontextmanager
async def open_services(
    role: Role = "web", queues: Callable[[], Collection[str]] = tuple
) -> AsyncIterator[Services]:
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(async_redis())
        pool = await stack.enter_async_context(
            database_pool(size=_POOL_SIZE, for_callers=role == "web")
        )
        reporter = Reporter(meter, client, role, queues)
        stack.push_async_callback(reporter.flush, leaving=True)
        await stack.enter_async_context(in_background(repeat(reporter.flush, FLUSH_EVERY_S)))
        history = UsageStore(usage, pool)
        stack.push_async_callback(history.save)
        await stack.enter_async_context(in_background(history.run()))
        await stack.enter_async_context(tracing.exporting(role))
        outbound = Outbound(settings.RELAY_CA_FILE, _egress_proxy())
        line = RedisLine()
        gate = Gate(line, on_event=events.emit)
        call_keys, names = CallKeys(pool), LaneNames(client)
        for close in (outbound.aclose, line.aclose, gate.aclose, call_keys.drain, names.drain):
            stack.push_async_callback(close)
        token_store = TokenStore(pool, outbound)
        loops = gate.run(), call_keys.leases.run(), token_store.leases.run()
        await stack.enter_async_context(in_background(*loops))
        tokens = TokenCache(token_store)
        stack.push_async_callback(tokens.aclose)
        yield Services(
            redis=client,
            pool=pool,
            gate=gate,
            sender=Sender(gate, outbound, tokens, on_send=names.note),
            tokens=tokens,
            accounts=Accounts(pool),
            call_keys=call_keys,
            replies=ReplyStore(pool),
            refresh_snapshot=Batcher(_refresh_snapshot),
        )


def _egress_proxy() -> Proxy | None:
    url = settings.RELAY_PROXY_URL
    return Proxy(url, settings.RELAY_NO_PROXY) if url else None


@asynccontextmanager
async def in_background(*loops: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    tasks = {asyncio.create_task(loop) for loop in loops}
    try:
        yield
    finally:
        # A library may swallow a cancellation that comes together with what it waited for.
        while tasks:
            for task in tasks:
                task.cancel()
            _, tasks = await asyncio.wait(tasks, timeout=1)


async def _refresh_snapshot(waiting: list[None]) -> list[None]:
    # Without PostgreSQL, what was last known is the answer.
    with suppress(django.db.Error, keyring.SecretError):
        await asyncio.to_thread(snapshot.refresh_outside_django)
    return waiting

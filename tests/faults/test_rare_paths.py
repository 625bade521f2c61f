"""What takes minutes or bad luck to happen, brought about on purpose."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import kombu
import psycopg
import pytest
import uvicorn
from redis import Redis

from relay_project import protocol
from relay_project.celery import app
from relay_project.consumer import EagerConsumer
from routes_app.postgres.trials import NEEDS_DISK_SPACE
from tests.calls.support import call, problem_of
from tests.harness import free_port, wait_until
from tests.jobs.support import drained, query, submit_batch


def test_a_deadline_that_passes_at_the_gate_sends_nothing(relay, upstream):
    route = relay.route(upstream.url)
    assert call(relay, route).ok
    with Redis.from_url(relay.redis_url) as redis:
        redis.client_pause(700)
    reply = call(relay, route, headers={"X-Relay-Timeout": "1"})
    assert problem_of(reply) == (504, "deadline_passed")
    assert len(upstream.requests) == 1


def test_postgresql_is_blamed_only_if_it_was_given_time(start_relay, upstream):
    relay = start_relay()
    route = relay.route(upstream.url)

    def problem_within(timeout_ms, header):
        headers = {header: f"ann-{timeout_ms}", "X-Relay-Timeout": str(timeout_ms)}
        return problem_of(call(relay, route, "POST", headers=headers))

    assert call(relay, route).ok
    with psycopg.connect(relay.database_url) as delayer:
        delayer.execute("LOCK routes_app_idempotencykey, routes_app_account")
        for header in ("Idempotency-Key", "X-Relay-Account"):
            assert problem_within(50, header) == (504, "deadline_passed")
            assert problem_within(1500, header) == (503, "database_unavailable")
    assert len(upstream.requests) == 1


def test_a_batch_that_loses_a_deadlock_is_stored_all_the_same(relay, upstream):
    route = relay.route(upstream.url)
    [(route_id,)] = query(relay, "SELECT id FROM routes_app_route WHERE name = %s", route)
    items = [{"order_key": "a", "idempotency_key": key} for key in "ab"]
    order_lock = "FROM pg_locks WHERE locktype = 'advisory' AND classid = 1 AND objid = %s"

    def await_order_lock(*, granted):
        wait_until(lambda: query(relay, f"SELECT 1 {order_lock} AND granted = {granted}", route_id))

    with (
        ThreadPoolExecutor() as threads,
        psycopg.connect(relay.database_url) as delayer,
        psycopg.connect(relay.database_url) as rival,
    ):
        # The batch locks the route's order, takes its keys, and then writes its payloads.
        delayer.execute("LOCK routes_app_idempotencykey IN SHARE MODE")
        rival.execute("SET deadlock_timeout = '1min'; LOCK delivery_payload IN SHARE MODE")
        batch = threads.submit(submit_batch, relay, route, items)
        await_order_lock(granted=True)
        won = threads.submit(rival.execute, "SELECT pg_advisory_xact_lock(1, %s::int)", [route_id])
        await_order_lock(granted=False)
        delayer.commit()
        won.result()
        rival.commit()
        assert len(batch.result()) == 2
    assert "deadlock detected" in relay.log()
    assert drained(relay, route)["delivered"] == 2


def test_the_trial_of_the_disk_writes_to_it(relay):
    with pytest.raises(psycopg.errors.ConfigurationLimitExceeded):
        query(relay, f"SET temp_file_limit = '256kB'; {NEEDS_DISK_SPACE}")


def test_a_caller_that_stops_reading_is_cut_off(monkeypatch):
    monkeypatch.setattr(protocol, "_READER_SILENCE_S", 0.2)

    async def stall():
        cut_off = asyncio.Event()

        async def too_long(scope, receive, send):
            await receive()
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": bytes(2**24), "more_body": True})
            await receive()
            cut_off.set()

        config = uvicorn.Config(
            too_long, http=protocol.GuardedProtocol, ws="none", lifespan="off", log_config=None
        )
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        caller.sendall(b"GET / HTTP/1.1\r\nHost: relay\r\n\r\n")
        await asyncio.wait_for(cut_off.wait(), 30)
        server.should_exit = True
        await serving

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname(), 30) as caller,
    ):
        asyncio.run(stall())
        with caller.makefile("rb") as reply, pytest.raises(ConnectionResetError):
            reply.read()


def test_a_workers_pauses_between_reconnections_stay_short(monkeypatch, caplog):
    class Enough(BaseException):
        pass

    pauses = [0.0] * 12

    def sleep(seconds):
        tries = sum("Cannot connect" in message for message in caplog.messages)
        if tries > len(pauses):
            raise Enough
        pauses[tries - 1] += seconds

    monkeypatch.setattr("kombu.utils.functional.sleep", sleep)
    consumer = object.__new__(EagerConsumer)
    consumer.app, consumer.first_connection_attempt = app, False
    with kombu.Connection(f"redis://127.0.0.1:{free_port()}") as down, suppress(Enough):
        consumer.ensure_connected(down)
    assert (min(pauses), max(pauses)) == (0.5, 2)

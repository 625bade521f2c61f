"""Keeping connections, and what is done about one that has gone stale."""

import asyncio
import os
import socket
import struct
from contextlib import suppress
from types import SimpleNamespace

import pytest

from delivery.sending import outbound as door
from delivery.sending.outbound import NoReply
from delivery.sending.wire import pool as pools
from delivery.verdicts import Cause
from tests.harness import Reply, Upstream, wait_until
from tests.outbound.support import fetch, route_to, through_door

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


class Scene:
    """A pool, and an upstream that closes idle connections, on a clock that the test moves."""

    def __init__(self, monkeypatch, patience_s):
        self.pool, self.now, self.patience_s, self.opened = pools.Pool(), 1000.0, patience_s, 0
        self.pool.round_trip_s = 0.05
        monkeypatch.setattr(pools, "time", SimpleNamespace(monotonic=lambda: self.now))

    def wait(self, seconds, room=100):
        for _ in range(round(seconds * 100)):
            self.now = round(self.now + 0.01, 2)
            for connection in list(self.pool.idle):
                if self.now - connection.idle_since >= self.patience_s:
                    self.pool.lose(connection)
            if self.now.is_integer():
                self.pool.sweep(self.now, room)

    def take(self):
        if connection := self.pool.take(self.now):
            arrives_after_s = self.now - connection.idle_since + self.pool.round_trip_s
            assert arrives_after_s < self.patience_s, "The request crossed the upstream's close."
            return connection
        self.opened += 1
        return FakeConnection()

    def call_after(self, *gaps_s):
        for gap_s in gaps_s:
            self.wait(gap_s)
            self.pool.keep(self.take())


class FakeConnection:
    is_closed = False

    def is_still_open(self):
        return not self.is_closed

    def close(self):
        self.is_closed = True


@pytest.mark.parametrize(
    ("patience_s", "gap_s", "connections"),
    [
        (75, 3, 2),
        (5, 3, 2),
        (75, 60, 2),
        (1e9, 200, 2),
        (2, 3, 12),
        (3.02, 3, 12),
        (0.03, 0.01, 12),
    ],
)
def test_connections_for_twelve_calls(monkeypatch, patience_s, gap_s, connections):
    scene = Scene(monkeypatch, patience_s)
    scene.call_after(*[gap_s] * 12)
    assert scene.opened == connections


@pytest.mark.parametrize("patience_s", [0.02, 0.3, 1, 2.5])
def test_no_request_crosses_a_close_whatever_the_gaps(monkeypatch, patience_s):
    gaps_s = [hundredths / 100 for hundredths in range(1, 300)]
    Scene(monkeypatch, patience_s).call_after(*gaps_s, *reversed(gaps_s))


def test_an_upstream_that_grows_less_patient_is_believed_at_once(monkeypatch):
    scene = Scene(monkeypatch, 75)
    scene.call_after(100, 100)
    scene.patience_s = 2
    scene.call_after(3, 1.98, 1.98)


def test_idle_connections_are_bounded_in_number_and_age(monkeypatch):
    scene = Scene(monkeypatch, 1e9)
    burst = [scene.take() for _ in range(30)]
    for connection in burst:
        scene.pool.keep(connection)
    scene.wait(2, room=10)
    assert [connection.is_closed for connection in burst] == [True] * 20 + [False] * 10
    scene.wait(300)
    assert all(connection.is_closed for connection in burst)


def test_idle_connections_make_way_at_a_server_that_takes_one_at_a_time(monkeypatch):
    scene = Scene(monkeypatch, 1e9)
    scene.pool.keep(first := scene.take())
    scene.wait(3)
    assert scene.take() is not first
    scene.wait(3)
    assert first.is_closed


async def until_reusing(outbound, route, upstream):
    while len({id(sent.connection) for sent in upstream.requests}) == len(upstream.requests):
        await fetch(outbound, route)
        await asyncio.sleep(0.02)
    upstream.requests.clear()


@pytest.mark.parametrize(
    ("method", "answers", "sent", "outcome"),
    [
        ("GET", [Reply.drop(), Reply()], 2, 200),
        ("PUT", [Reply.drop(), Reply()], 2, 200),
        ("POST", [Reply.drop(), Reply()], 1, Cause.BROKEN),
        ("PATCH", [Reply.drop(), Reply()], 1, Cause.BROKEN),
        ("GET", [Reply.drop()], 2, Cause.BROKEN),
        ("GET", [Reply(raw=b"HTTP/1.1 2", then="drop"), Reply()], 1, Cause.BROKEN),
    ],
)
def test_only_what_is_safe_goes_again_after_a_stale_connection(
    monkeypatch, upstream, method, answers, sent, outcome
):
    monkeypatch.setattr(door, "_STALE_AFTER_S", 0)

    async def scenario(outbound):
        await until_reusing(outbound, route := route_to(upstream.url), upstream)
        upstream.script(*answers)
        try:
            return (await fetch(outbound, route, method, b"body"))[0]
        except NoReply as failure:
            return failure.cause

    assert through_door(scenario) == outcome
    assert [request.body for request in upstream.requests] == [b"body"] * sent


def test_a_connection_that_a_restarted_server_resets_costs_nothing():
    resets = []

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(OK)
        if await reader.read(1):
            resets.append(writer)
            linger = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            writer.get_extra_info("socket").setsockopt(*linger)
        writer.transport.abort()

    async def scenario(outbound):
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            route = route_to(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
            while len(resets) < 3:
                assert await fetch(outbound, route) == (200, b"")
                await asyncio.sleep(0.02)
            await outbound.aclose()

    through_door(scenario)


def test_a_post_takes_another_connection_if_its_own_closed_before_it_left():
    heard, open_ones = [], []

    async def serve(reader, writer):
        open_ones.append(writer.get_extra_info("socket"))
        with suppress(asyncio.IncompleteReadError):
            while True:
                heard.append((await reader.readuntil(b"\r\n\r\n")).split()[0])
                writer.write(OK)
        writer.close()

    async def scenario(outbound):
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            route = route_to(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
            while len(open_ones) == len(heard):
                await fetch(outbound, route)
                await asyncio.sleep(0.02)
            await fetch(outbound, route)
            # The loop gets no turn in which to hear of this. The oldest vouches for the others.
            for sock in open_ones[1:]:
                with socket.socket(fileno=os.dup(sock.fileno())) as twin:
                    twin.shutdown(socket.SHUT_RDWR)
            assert await fetch(outbound, route, "POST") == (200, b"")
            await outbound.aclose()

    through_door(scenario)
    assert heard.count(b"POST") == 1


def test_a_request_that_is_cancelled_before_it_leaves_is_not_sent(upstream):
    async def scenario(outbound):
        await until_reusing(outbound, route := route_to(upstream.url), upstream)
        await fetch(outbound, route)
        sending = fetch(outbound, route, "POST", b"body")
        sending.send(None)  # as far as its first wait
        with pytest.raises(asyncio.CancelledError):
            sending.throw(asyncio.CancelledError())
        await fetch(outbound, route)

    through_door(scenario)
    assert [request.method for request in upstream.requests] == ["GET", "GET"]


def test_each_request_on_a_connection_has_its_own_deadline(upstream):
    async def scenario(outbound):
        await until_reusing(outbound, route := route_to(upstream.url), upstream)
        upstream.script(Reply.hang())
        with pytest.raises(NoReply, match=r"No reply within 0\.2 s"):
            await asyncio.wait_for(fetch(outbound, route, timeout_s=0.2), 20)
        upstream.requests.clear()
        upstream.script(Reply())
        await until_reusing(outbound, route, upstream)
        assert await fetch(outbound, route, timeout_s=1.5) == (200, b"")
        upstream.script(Reply(delay=1.6))
        assert await fetch(outbound, route) == (200, b"")

    through_door(scenario)


def test_the_upstream_least_lately_used_gives_up_its_connections(monkeypatch, upstream):
    monkeypatch.setattr(door, "_MOST_UPSTREAMS", 2)

    async def scenario(outbound):
        for host in "abac":
            await fetch(outbound, route_to(f"http://{host}.example:{upstream.port}"))
        await asyncio.to_thread(wait_until, lambda: upstream.requests[1].closed_at)
        assert not upstream.requests[2].closed_at

    through_door(scenario)


@pytest.mark.parametrize("size", [0, 1, 16383, 16384, 16385, 32768, 3_000_001])
def test_bodies_of_any_size_cross_tls_whole(size):
    body = (bytes(range(251)) * (size // 251 + 1))[:size]
    with Upstream(tls=True) as upstream:
        upstream.handler = lambda request: Reply(body=request.body)
        route = route_to(upstream.url)
        answer = through_door(lambda o: fetch(o, route, "POST", body), ca_file=upstream.ca_file)
    assert answer == (200, body)


def test_a_silent_handshake_ends_at_the_deadline_and_leaves_nothing_open():
    with socket.create_server(("127.0.0.1", 0)) as server:
        route = route_to(f"https://127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(NoReply, match="No connection within") as failure:
            through_door(lambda outbound: fetch(outbound, route, timeout_s=0.5))
        server.settimeout(20)
        with server.accept()[0] as connection:
            connection.settimeout(20)
            while connection.recv(65536):
                pass
    assert failure.value.cause is Cause.UNREACHABLE


def test_a_reply_that_has_come_frees_its_connection_before_another_is_opened(monkeypatch):
    monkeypatch.setattr(pools, "_LEAST_MARGIN_S", -1)  # every idle one is trusted

    async def scenario(outbound):
        loop, route = asyncio.get_running_loop(), route_to(f"http://127.0.0.1:{port}")
        first = asyncio.create_task(fetch(outbound, route))
        only, _ = await loop.sock_accept(listener)

        async def answer_the_second():
            await loop.sock_recv(only, 1000)
            only.send(OK)

        with only:
            await loop.sock_recv(only, 1000)
            await asyncio.sleep(0)
            only.send(OK)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(answer_the_second())
                return await fetch(outbound, route, timeout_s=5), await first

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        port = listener.getsockname()[1]
        assert through_door(scenario) == ((200, b""), (200, b""))

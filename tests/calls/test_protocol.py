"""A caller's connection alone: a made-up socket, and an application that echoes."""

import asyncio
import http.client
import io
from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from uvicorn.server import ServerState

from relay_project.exchange import head_of
from relay_project.protocol import GuardedProtocol

QUICK = settings(derandomize=True, max_examples=100, deadline=None, database=None)
GET = b"GET / HTTP/1.1\r\n\r\n"


class Socket(asyncio.Transport):
    def __init__(self, app):
        super().__init__()
        self.written, self.is_ended = b"", False
        self.protocol = GuardedProtocol(SimpleNamespace(loaded_app=app), ServerState())
        self.protocol.connection_made(self)

    async def receive(self, *pieces):
        for piece in pieces:
            self.protocol.data_received(piece)
            self.after(0)  # when a connection gives up what it can spare
            await asyncio.sleep(0)
        for _ in range(20):
            await asyncio.sleep(0)
        return self

    def after(self, seconds):
        self.protocol.check_time(asyncio.get_running_loop().time() + seconds)
        return self

    def write(self, data):
        assert not self.is_ended
        self.written += data

    def is_closing(self):
        return False

    def close(self):
        self.is_ended = True

    write_eof = close


async def echo(scope, receive, send):
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body")
    headers = [(b"content-length", b"%d" % len(body)), (b"path", scope["raw_path"])]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def request(number, body, kind):
    line = b"POST /%d HTTP/1.1\r\n" % number
    if kind == "chunked":
        chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in body)
        return b"%bTransfer-Encoding: chunked\r\n\r\n%b0\r\nA: b\r\n\r\n" % (line, chunks)
    offer = b"Connection: upgrade\r\nUpgrade: h2c\r\n" if kind == "upgrade" else b""
    return b"%b%bContent-Length: %d\r\n\r\n%b" % (line, offer, len(body), body)


@QUICK
@given(
    st.lists(
        st.tuples(st.binary(max_size=9), st.sampled_from(["plain", "chunked", "upgrade"])),
        min_size=1,
        max_size=5,
    ),
    st.sets(st.integers(1, 400)),
)
def test_however_requests_are_cut_each_gets_its_own_reply(requests, cuts):
    data = b"".join(request(number, *sent) for number, sent in enumerate(requests))
    pieces = filter(None, (data[a:b] for a, b in pairwise([0, *sorted(cuts), None])))

    async def scenario():
        socket = await Socket(echo).receive(*pieces)
        assert not socket.after(600).is_ended
        assert socket.after(621).is_ended
        return socket.written

    assert asyncio.run(scenario()) == b"".join(
        b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\npath: /%d\r\n\r\n%b" % (len(body), number, body)
        for number, (body, _) in enumerate(requests)
    )


@pytest.mark.parametrize("start", [b"GET / HT", b"PUT / HTTP/1.1\r\nContent-Length: 2\r\n\r\nx"])
def test_half_a_request_is_refused_after_ten_seconds_on_a_used_connection_too(start):
    async def scenario():
        socket = await Socket(echo).receive(GET, start)
        assert not socket.after(9).is_ended
        assert socket.after(11).is_ended
        assert socket.written.count(b"HTTP/1.1 408 ") == 1

    asyncio.run(scenario())


def test_a_request_may_be_served_for_as_long_as_it_takes():
    async def scenario():
        socket = await Socket(lambda *_: asyncio.Event().wait()).receive(GET)
        assert not socket.after(10**6).is_ended

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("bodies", "ending"), [([], b"}"), ([b"12345"], b"}"), ([b"12"], b"\r\n\r\n12")]
)
def test_a_reply_that_is_not_as_long_as_it_said_ends_the_connection(bodies, ending):
    async def app(scope, receive, send):
        headers = [(b"content-length", b"4")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        for body in bodies:
            await send({"type": "http.response.body", "body": body, "more_body": True})

    async def scenario():
        socket = await Socket(app).receive(GET + GET)
        assert (socket.is_ended, socket.written.count(b"HTTP/1.1 ")) == (True, 1)
        assert socket.written.endswith(ending)

    asyncio.run(scenario())


@QUICK
@given(st.lists(st.tuples(*[st.text("a:\r\n\0 \t\x7fé", max_size=6).map(str.encode)] * 2)))
def test_no_header_becomes_two_or_ends_the_head(headers):
    file = io.BytesIO(head_of(200, headers, dict(headers)) + b"body")
    file.readline()
    names = [name.encode() for name in http.client.parse_headers(file)]
    assert (names, file.read()) == ([n for n, _ in headers if n and not n.strip(b"a")], b"body")

"""A loopback HTTP/1.1 server that records exactly what arrives and answers as it is told."""

import asyncio
import inspect
import json
import ssl
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import responses
from typing import Any

from tests.harness.support import make_certificate, wait_until


@dataclass(eq=False)
class Connection:
    closed_at: float | None = None  # when the peer closed it, by time.monotonic()


@dataclass
class Request:
    time: float  # when its head arrived, by time.monotonic()
    method: str
    target: str  # as sent; this and the headers are decoded as Latin-1
    headers: list[tuple[str, str]]
    body: bytes
    connection: Connection

    def header(self, name, default=None):
        return next(iter(self.header_values(name)), default)

    def header_values(self, name):
        return [value for sent, value in self.headers if sent.lower() == name.lower()]

    def json(self):
        return json.loads(self.body)

    @property
    def closed_at(self):
        return self.connection.closed_at


@dataclass
class Reply:
    """What to answer. Only Content-Length or Transfer-Encoding is added to the headers.

    `chunks` streams a body: each item is bytes to send, seconds to pause, or a threading.Event to
    wait for. `raw` takes bytes, or such items, and sends them with no head or framing. `delay` is
    seconds or an Event. `then` is what follows: "keep" the connection, "close" it, "drop" it
    (with no last chunk), or "hang" (likewise) until the peer leaves.
    """

    status: int = 200
    headers: Mapping | Iterable = field(default_factory=dict)
    body: bytes | str = b""
    delay: float | threading.Event = 0
    json: Any = None
    chunks: Iterable | None = None
    raw: bytes | Iterable | None = None
    then: str = "keep"

    @classmethod
    def hang(cls):
        return cls(raw=b"", then="hang")

    @classmethod
    def drop(cls, delay=0):
        return cls(raw=b"", then="drop", delay=delay)

    def steps(self, method):
        if self.delay:
            yield self.delay
        if self.raw is not None:
            yield from [self.raw] if isinstance(self.raw, bytes) else self.raw
        elif self.chunks is not None:
            yield from self._chunked()
        else:
            yield self._whole(method)

    def _whole(self, method):
        if self.status in (204, 304):
            return self._head({})
        body, defaults = self.body, {}
        if self.json is not None:
            body, defaults = json.dumps(self.json), {"Content-Type": "application/json"}
        body = body.encode() if isinstance(body, str) else body
        head = self._head(defaults | {"Content-Length": len(body)})
        return head if method == "HEAD" else head + body

    def _chunked(self):
        yield self._head({"Transfer-Encoding": "chunked"})
        for step in self.chunks:
            yield b"%x\r\n%s\r\n" % (len(step), step) if isinstance(step, bytes) else step
        if self.then in ("keep", "close"):
            yield b"0\r\n\r\n"

    def _head(self, defaults):
        headers = list(self.headers.items() if isinstance(self.headers, Mapping) else self.headers)
        given = {name.lower() for name, _ in headers}
        headers += [item for item in defaults.items() if item[0].lower() not in given]
        lines = [f"HTTP/1.1 {self.status} {responses.get(self.status, 'Unknown')}"]
        lines += [f"{name}: {value}" for name, value in headers]
        return "\r\n".join([*lines, "", ""]).encode("latin-1")


class Upstream:
    """Answers 200 until given a `script` or a `handler`. With `tls`, trust its `ca_file`."""

    def __init__(self, tls=False, port=0):
        self.requests = []
        self.handler = lambda request: Reply()
        self.port = port
        self._tls = tls
        self._failures = []

    def script(self, *replies):
        """Answers with these in order, and with the last from then on."""
        upcoming = iter(replies)
        self.handler = lambda request: next(upcoming, replies[-1])

    def wait_for(self, count=1, timeout=30):
        """Returns the requests, once there are at least that many."""
        wait_until(lambda: len(self.requests) >= count, timeout)
        return list(self.requests)

    @property
    def url(self):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"

    def start(self):
        self._folder = tempfile.TemporaryDirectory(prefix="relay-upstream-")
        self._transports = set()
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._server = self._loop.run_until_complete(self._listen())
        self.port = self._server.sockets[0].getsockname()[1]
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def stop(self):
        """Closes the port and every connection. Raises what a handler raised, if any did."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._folder.cleanup()
        if self._failures:
            raise self._failures[0]

    __enter__ = start

    def __exit__(self, *exception):
        self.stop()

    def _run(self):
        with self._runner:
            self._loop.run_forever()
            self._server.close()
            for transport in list(self._transports):
                transport.abort()

    async def _listen(self):
        context = None
        if self._tls:
            certificate = make_certificate(self._folder.name)
            self.ca_file = str(certificate.cert_file)
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(*certificate)
        return await self._loop.create_server(
            lambda: _Protocol(self._serve), "127.0.0.1", self.port, ssl=context, backlog=4096
        )

    async def _serve(self, reader, writer, connection):
        self._transports.add(writer.transport)
        try:
            with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, OSError):
                while await self._answer(await _read(reader, connection), writer) == "keep":
                    pass
        except Exception as failure:
            self._failures.append(failure)
        self._transports.discard(writer.transport)
        writer.close()

    async def _answer(self, request, writer):
        self.requests.append(request)
        reply = self.handler(request)
        if inspect.isawaitable(reply):
            reply = await reply
        for step in reply.steps(request.method):
            await _perform(step, writer)
        while reply.then == "hang" and request.closed_at is None:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        return reply.then


class _Protocol(asyncio.StreamReaderProtocol):
    """Notes the moment that the peer leaves, even while a reply is being held back."""

    def __init__(self, serve):
        self._peer = Connection()
        self._kept_reader = asyncio.StreamReader(limit=2**20)
        super().__init__(self._kept_reader, lambda *streams: serve(*streams, self._peer))

    def eof_received(self):
        self._peer.closed_at = time.monotonic()
        return super().eof_received()

    def connection_lost(self, error):
        if error and self._peer.closed_at is None:
            self._peer.closed_at = time.monotonic()
        super().connection_lost(error)


async def _perform(step, writer):
    if isinstance(step, bytes):
        writer.write(step)
        await writer.drain()
    elif isinstance(step, threading.Event):
        while not step.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.005)
    else:
        await asyncio.sleep(step)


async def _read(reader, connection):
    head = await reader.readuntil(b"\r\n\r\n")
    first, *lines = head[:-4].decode("latin-1").split("\r\n")
    method, target, _ = first.split(" ")
    fields = (line.split(":", 1) for line in lines)
    headers = [(name, value.strip(" \t")) for name, value in fields]
    request = Request(time.monotonic(), method, target, headers, b"", connection)
    if request.header("Transfer-Encoding"):
        request.body = await _read_chunks(reader)
    else:
        request.body = await reader.readexactly(int(request.header("Content-Length", 0)))
    return request


async def _read_chunks(reader):
    chunks = []
    while size := int(await reader.readuntil(b"\r\n"), 16):
        chunks.append((await reader.readexactly(size + 2))[:-2])
    await reader.readuntil(b"\r\n")
    return b"".join(chunks)

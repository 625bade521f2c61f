"""A caller that controls every byte, and a web process with settings of its own."""

import http.client
import socket
import time
from contextlib import contextmanager
from itertools import pairwise

import psutil

from tests.harness import Relay

PATIENCE_S = 60


class Caller:
    """One connection to Relay."""

    def __init__(self, relay):
        self.key = relay.key
        self.socket = socket.create_connection(("127.0.0.1", relay.port), PATIENCE_S)
        self._file = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.hang_up()

    def hang_up(self):
        self._file.close()
        self.socket.close()

    def head(self, method, route, *headers, version="1.1", view="relay"):
        """`route` may go on with a path and a query."""
        lines = [f"{method} /api/v1/{view}/{route} HTTP/{version}", "Host: relay.test"]
        lines += [f"X-Relay-Key: {self.key}", *headers, "", ""]
        return "\r\n".join(lines).encode("latin-1")

    def ask(self, method, route, *headers, body=None, **options):
        length = [] if body is None else [f"Content-Length: {len(body)}"]
        return self.send(self.head(method, route, *headers, *length, **options) + (body or b""))

    def send(self, data):
        self.socket.sendall(data)
        return self

    def reply(self, method="GET"):
        """The next reply, with its body still to read."""
        reply = http.client.HTTPResponse(self, method=method)
        reply.begin()
        return reply

    def read(self, size=-1):
        return self._file.read(size)

    def makefile(self, mode):
        return _KeptOpen(self._file)


class _KeptOpen:
    """http.client closes the file after one reply, and would lose the start of the next."""

    def __init__(self, file):
        self._file = file

    def __getattr__(self, name):
        return (lambda: None) if name in ("close", "flush") else getattr(self._file, name)


def call(relay, route, method="GET", **options):
    return relay.request(method, f"/api/v1/relay/{route}", **options)


def problem_of(response):
    """The status and code of one of Relay's own errors, from requests or from http.client."""
    assert response.headers["Content-Type"] == "application/problem+json"
    status = getattr(response, "status_code", None) or response.status
    return status, response.headers["X-Relay-Error"]


def gaps(requests):
    return [later.time - earlier.time for earlier, later in pairwise(requests)]


def timed(action):
    started = time.monotonic()
    return action(), time.monotonic() - started


@contextmanager
def another_web(relay, **env):
    """One more web process on `relay`'s database and Redis, on a port of its own."""
    servers = {"RELAY_DATABASE_URL": relay.database_url, "RELAY_REDIS_URL": relay.redis_url}
    web = Relay(servers | env, data_dir=relay.data_dir)
    try:
        yield web.start("web")
    finally:
        web.close()


@contextmanager
def memory_cap(relay, megabytes):
    """The web process can't grow by more than this, and must still be there afterwards."""
    (pid,) = relay.pids("web")
    process = psutil.Process(pid)
    if not hasattr(process, "rlimit"):  # only Linux can cap another process
        yield
        return
    soft, hard = process.rlimit(psutil.RLIMIT_DATA)
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + megabytes * 2**20, hard))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_DATA, (soft, hard))
    assert relay.pids("web") == [pid]
    assert "MemoryError" not in relay.log()

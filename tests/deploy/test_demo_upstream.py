import subprocess
from contextlib import contextmanager

import pytest
import requests

from tests.deploy.checks import refusal
from tests.harness import free_port
from tests.harness.relay import COMMAND


@contextmanager
def demo(*options):
    argv = [*COMMAND, "demo-upstream", f"--port={free_port()}", *options]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


@pytest.mark.parametrize(
    ("hints", "headers"),
    [("budget", {"RateLimit", "Retry-After"}), ("retry-after", {"Retry-After"}), ("none", set())],
)
def test_it_refuses_past_its_limit(hints, headers):
    with demo("--limit=2", "--window=600", f"--hints={hints}") as url:
        replies = [requests.post(f"{url}/any/path") for _ in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert {"RateLimit", "Retry-After"} & set(replies[2].headers) == headers


def test_calls_through_relay_all_succeed(relay):
    with demo("--limit=2", "--window=1") as url:
        route = relay.route(url)
        replies = [relay.get(f"/api/v1/relay/{route}") for _ in range(4)]
    assert [reply.json()["served"] for reply in replies] == [1, 2, 3, 4]


def test_a_port_in_use(new_relay, upstream):
    assert "--port" in refusal(new_relay().cli("demo-upstream", "--port", upstream.port))

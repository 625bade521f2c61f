"""Events as log lines and as signals, and trace context, for calls and jobs alike."""

import json
import os
from pathlib import Path

import pytest

from tests.harness import Relay, Reply, wait_until

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
# Settings as a user would write them, to have a receiver in every process.
SETTINGS = """
from relay_project.settings import *
INSTALLED_APPS += ["listening.Listening"]
"""
APP = """
import json, os
from django.apps import AppConfig

def note(sender, signal, **fields):
    with open(os.environ["SIGNALS_FILE"], "a") as file:
        file.write(json.dumps(fields) + "\\n")

class Listening(AppConfig):
    name = "listening"

    def ready(self):
        from delivery import events
        for signal in events.SIGNALS.values():
            signal.connect(note)
"""


@pytest.fixture(scope="module")
def listened(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listening")
    (folder / "own_settings.py").write_text(SETTINGS)
    (folder / "listening.py").write_text(APP)
    (folder / "signals").touch()
    env = {
        "DJANGO_SETTINGS_MODULE": "own_settings",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")])),
        "SIGNALS_FILE": folder / "signals",
    }
    with Relay(env) as relay:
        yield relay


def events_in(text, route):
    lines = [json.loads(line) for line in text.split("\n")[:-1] if f'"{route}"' in line]
    return {line["event"]: line for line in reversed(lines) if "event" in line}


@pytest.mark.parametrize("kind", ["call", "job"])
def test_each_event_is_a_log_line_and_a_signal(listened, upstream, kind):
    relay = listened
    route = relay.route(upstream.url, max_attempts=2, base_backoff_ms=1)

    def send():
        if kind == "call":
            return relay.get(f"/api/v1/relay/{route}")
        job_id = relay.submit(route)
        return wait_until(lambda: relay.job(job_id)["attempts_count"])

    def provoke(event, reply):
        upstream.script(reply)
        wait_until(lambda: (send(), event in events_in(relay.log(), route))[1])

    upstream.script(Reply(503))
    send()
    wait_until(lambda: "gave_up" in events_in(relay.log(), route))
    provoke("breaker_opened", Reply(503))
    provoke("breaker_closed", Reply())
    provoke("throttled", Reply(429, {"Retry-After": "0.01"}))
    near = {"RateLimit-Limit": 1000, "RateLimit-Remaining": 50, "RateLimit-Reset": 1}
    provoke("limit_near", Reply(200, near))

    signals = Path(relay.env["SIGNALS_FILE"])
    wait_until(lambda: len(events_in(signals.read_text(), route)) == 6)
    wait_until(lambda: len(events_in(relay.log(), route)) == 6)
    logged, signalled = events_in(relay.log(), route), events_in(signals.read_text(), route)
    for event, fields in signalled.items():
        assert fields.items() <= logged[event].items()
    assert logged["throttled"]["headers"] == [["retry-after", "0.01"]]
    assert {logged[event]["kind"] for event in ("throttled", "backoff", "gave_up")} == {kind}
    assert logged["limit_near"]["limit"] == 1000


def test_trace_context_reaches_the_upstream_on_every_attempt(relay, upstream, route):
    headers = {"traceparent": TRACEPARENT, "tracestate": "vendor=1"}
    upstream.script(Reply(503), Reply(), Reply(503), Reply())
    relay.get(f"/api/v1/relay/{route}", headers=headers)
    relay.wait_for_job(relay.submit(route, headers=headers))
    for name, value in headers.items():
        assert [request.header_values(name) for request in upstream.requests] == [[value]] * 4

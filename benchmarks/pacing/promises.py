"""What pacing must not cost, measured on a running Relay. Each check returns one sentence."""

import random
import time
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks.pacing.contenders import queue_jobs
from tests.harness import Relay, wait_until


def _call_waits_ms(relay, route, count, per_second):
    waits = []
    for _ in range(count):
        time.sleep(random.uniform(0.5, 1.5) / per_second)
        reply = relay.post(f"/api/v1/relay/{route}", data="x")
        reply.raise_for_status()
        waits.append(int(reply.headers["X-Relay-Waited-Ms"]))
    return f"median {median(waits):.0f} ms, longest {max(waits)} ms"


def _drain(relay, upstreams, route, path, count):
    queue_jobs(relay, route, count)
    wait_until(lambda: len(upstreams.served(path)) >= count, 60, interval=0.2)


def calls_under_the_limit(relay, upstreams):
    """A quarter of the limit. The last lane has first learned its limit from a backlog."""
    for name in ("no-limit", "announced-sliding", "announced-bucket", "named-bucket"):
        route = relay.route(upstreams.url(f"/{name}/under"))
        if name == "named-bucket":
            _drain(relay, upstreams, route, f"/{name}/under", 200)
        yield (
            f"Wait of calls at a quarter of the limit ({name})",
            _call_waits_ms(relay, route, 50, 14),
        )


def calls_behind_a_backlog(relay, upstreams):
    configured = {"rate_limits": [{"limit": 10, "window_ms": 1000}]}
    for name, slot_ms, fields in (
        ("no-limit", 104, configured),
        ("announced-bucket", 25, {}),
        ("announced-sliding", 25, {}),
    ):
        route = relay.route(upstreams.url(f"/{name}/behind"), **fields)
        relay.post(f"/api/v1/relay/{route}", data="x")
        queue_jobs(relay, route, 1000)
        kind = "a configured limit" if fields else name
        yield (
            f"Wait of calls behind a backlog ({kind}; a slot is {slot_ms} ms)",
            _call_waits_ms(relay, route, 25, 3),
        )
        relay.post("/api/v1/cancel", json={"route": route}).raise_for_status()


def an_outage(relay, upstreams):
    route = relay.route(upstreams.url("/outage/12"), max_attempts=3)
    queue_jobs(relay, route, 500)
    wait_until(lambda: sum(map(relay.stats(route).get, ("delivered", "failed"))) == 500, 90, 0.5)
    extra, failed = len(upstreams.arrivals("/outage/12")) - 500, relay.stats(route)["failed"]
    yield "A 12 s outage, 500 jobs, `max_attempts` 3", f"{failed} failed, {extra} extra requests"


def a_configured_limit(relay, upstreams):
    path, limits = "/no-limit/configured", [{"limit": 50, "window_ms": 1000}]
    route = relay.route(upstreams.url(path), rate_limits=limits)
    with ThreadPoolExecutor(2) as callers:
        for _ in range(2):
            callers.submit(_call_waits_ms, relay, route, 60, 7)
        _drain(relay, upstreams, route, path, 700)
    times = upstreams.served(path)
    fullest = max(bisect_left(times, time + 1) - place for place, time in enumerate(times))
    used = (len(times) - 1) / (times[-1] - times[0]) / 50
    yield (
        "A limit of 50 a second, calls and jobs mixed",
        f"fullest second {fullest}, {used:.1%} used",
    )


def check_promises(upstreams):
    with Relay(web=2, workers=2) as relay:
        for check in (calls_under_the_limit, calls_behind_a_backlog, an_outage, a_configured_limit):
            yield from check(relay, upstreams)

"""What it costs to hold jobs back, which is what Relay mostly does."""

import time
from contextlib import suppress

import psutil

from benchmarks.speed.report import Row
from tests.harness import Reply, Upstream
from tests.simulation.scopes import Terms

SETTLE_S, MEASURED_S = 8, 8
JOBS, PER_S = 3000, 20


def measure(stage):
    """Backlogs behind one announced bucket of 20 a second"""
    for workers in 2, 8:
        with stage.relay(workers=workers) as relay:
            time.sleep(SETTLE_S)
            yield Row(f"{workers} workers, idle", _percent_of_a_core(relay), "% of a core")
            for lanes in 1, 20, 1000:
                yield from _held_back(relay, lanes)


def _held_back(relay, lanes):
    bucket = Terms(2 * PER_S, 2, shape="bucket").limiter(announced=True)

    def answer(request):
        status, headers = bucket.answer(time.time())
        return Reply(status, headers=headers, delay=0.03)

    with Upstream() as upstream:
        upstream.handler = answer
        route = relay.route(upstream.url)
        jobs = [{"headers": {"X-API-Key": f"t{n % lanes}"}} for n in range(JOBS)]
        relay.post(f"/api/v1/batches/{route}", json=jobs).raise_for_status()
        time.sleep(SETTLE_S)
        before = len(upstream.requests)
        yield Row(f"lanes: {lanes:,}", _percent_of_a_core(relay), "% of a core")
        yield Row("sent meanwhile", (len(upstream.requests) - before) / MEASURED_S, "a second")
        relay.patch(f"/api/v1/routes/{route}", json={"paused": True}).raise_for_status()


def _percent_of_a_core(relay):
    def used_s():
        total = 0
        for process in relay.family():
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
        return total

    before = used_s()
    time.sleep(MEASURED_S)
    return (used_s() - before) / MEASURED_S * 100

"""Jobs under a kill every few seconds: python -m benchmarks.soak [--jobs N]

Prints how many were lost and repeated, and memory over time. Exits with 1 if any was lost.
"""

import argparse
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle

import psutil
import redis
import requests

from tests.harness import Relay, Reply, Upstream, wait_until
from tests.jobs.support import kill

JOBS_A_SECOND = 1400
JOBS_A_BATCH = 250
KILL_EVERY_S = 4
SAMPLE_EVERY_S = 20
PATIENCE_S = 120
BODY = "x" * 1024
FAULTS = ("worker", "web", "redis", "worker", "emptied redis", "postgres")


class Soak:
    def __init__(self, relay, upstream):
        self.relay, self._upstream = relay, upstream
        self.accepted, self.received, self.faults, self.samples = [], Counter(), Counter(), []
        upstream.handler = self._receive
        self.route = relay.route(upstream.url, max_concurrency=400)
        # One of each is never killed, so that a leak would show.
        self.spared = {kind: relay.pids(kind)[0] for kind in ("web", "worker")}
        self.started = time.monotonic()

    def run(self, jobs):
        with ThreadPoolExecutor(1) as thread:
            submitting = thread.submit(self._submit, jobs)
            for turn, fault in enumerate(cycle(FAULTS)):
                if turn % (SAMPLE_EVERY_S // KILL_EVERY_S) == 0:
                    self._sample()
                time.sleep(KILL_EVERY_S)
                if submitting.done():
                    break
                self._cause(fault)
            submitting.result()
        with suppress(TimeoutError):
            wait_until(self._is_drained, PATIENCE_S, interval=0.5)
        self._sample()

    def _receive(self, request):
        self._upstream.requests.clear()
        self.received[request.header("X-Relay-Job-ID")] += 1
        return Reply(delay=0.01)

    def _submit(self, jobs):
        for first in range(0, jobs, JOBS_A_BATCH):
            time.sleep(max(0, self.started + first / JOBS_A_SECOND - time.monotonic()))
            numbers = range(first, min(jobs, first + JOBS_A_BATCH))
            items = [{"body": BODY, "idempotency_key": str(number)} for number in numbers]
            self.accepted += wait_until(lambda items=items: self._offer(items), PATIENCE_S, 0.1)

    def _offer(self, items):
        with suppress(requests.RequestException):
            reply = self.relay.post(f"/api/v1/batches/{self.route}", json=items)
            assert reply.status_code in (202, 503), reply.text
            return reply.json().get("job_ids")
        return None

    def _cause(self, fault):
        if fault == "emptied redis":
            with redis.Redis.from_url(self.relay.redis_url) as client:
                client.flushall()
        else:
            kill(self.relay, fault, but=self.spared.get(fault))
        self.faults[fault] += 1

    def _is_drained(self):
        counts = self.relay.get("/api/v1/stats").json()
        return counts.get("queued") == counts.get("delivering") == 0

    def _sample(self):
        pids = (*self.spared.values(), *wait_until(lambda: self.relay.pids("redis")))
        megabytes = [round(psutil.Process(pid).memory_info().rss / 2**20) for pid in pids]
        seconds = round(time.monotonic() - self.started)
        self.samples.append((seconds, len(self.accepted), len(self.received), *megabytes))


def report(soak):
    """Returns whether every accepted job was delivered."""
    counts, lost = soak.relay.stats(), set(soak.accepted) - soak.received.keys()
    unfinished = counts["queued"] + counts["delivering"]
    repeats = soak.received.total() - len(soak.received)
    totals = (len(soak.accepted), soak.faults.total(), len(lost), unfinished, counts["failed"])
    print(
        table(["Accepted", "Faults", "Lost", "Stranded", "Failed", "Repeats"], [(*totals, repeats)])
    )
    print("Faults:", ", ".join(f"{fault} {times}" for fault, times in soak.faults.items()), "\n")
    print(
        table(
            ["Second", "Accepted", "Received", "Web, MB", "Worker, MB", "Redis, MB"], soak.samples
        )
    )
    return not lost and counts["delivered"] == len(soak.accepted)


def table(headings, rows):
    lines = [headings, ["--:"] * len(headings), *([f"{n:,}" for n in row] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200_000)
    jobs = parser.parse_args().jobs
    with Relay(web=2, workers=2) as relay, Upstream() as upstream:
        soak = Soak(relay, upstream)
        soak.run(jobs)
        return 0 if report(soak) else 1


if __name__ == "__main__":
    raise SystemExit(main())

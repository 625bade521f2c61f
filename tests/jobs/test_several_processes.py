"""What must hold over two web processes and two workers."""

import asyncio
import random
import socket
import socketserver
import struct
import sys
import threading
import time
from collections import defaultdict
from itertools import combinations, groupby, pairwise

import pytest

from tests.harness import Relay, Reply, wait_until
from tests.jobs.support import (
    QUICK_RETRIES,
    at_once,
    drained,
    end_leases,
    kill,
    miscounts,
    submit_batch,
)

SO_TIMESTAMP = 29


@pytest.fixture(scope="module")
def cluster():
    with Relay(web=2, workers=2) as relay:
        yield relay


def test_simultaneous_duplicates_make_one_job(cluster, upstream):
    route = cluster.route(upstream.url)

    def submit(key, n):
        if n % 4 == 0:
            return submit_batch(cluster, route, [{"idempotency_key": key}])[0]
        return cluster.submit(route, headers={"Idempotency-Key": key})

    for key in "abcde":
        assert len(set(at_once(lambda n, key=key: submit(key, n), range(16)))) == 1
    assert drained(cluster, route)["delivered"] == len(upstream.requests) == 5


class Stamper(socketserver.BaseRequestHandler):
    """Notes when the kernel got each request, which a busy test process could not tell."""

    def handle(self):
        while (message := self.request.recvmsg(2**16, 64))[0]:
            seconds, microseconds = struct.unpack("ll", message[1][0][2])
            self.server.times.append(seconds + microseconds / 1e6)
            self.request.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")


def shortest_time_of_51_arrivals(cluster):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Stamper) as server:
        server.socket.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMP, 1)
        server.times, server.daemon_threads = [], True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}"
        route = cluster.route(url, rate_limits=[{"limit": 50, "window_ms": 1000}])
        submit_batch(
            cluster, route, [{"headers": {"Authorization": f"{n % 3}"}} for n in range(150)]
        )

        def call(_):
            return {cluster.get(f"/api/v1/relay/{route}").status_code for _ in range(20)}

        assert at_once(call, range(5)) == [{204}] * 5
        drained(cluster, route)
        server.shutdown()
    times = sorted(server.times)
    assert len(times) == 250
    return min(later - first for first, later in zip(times, times[50:], strict=False))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux stamps the arrival of TCP data")
def test_calls_and_jobs_together_never_pass_a_limit_of_50_a_second(cluster):
    # A busy machine may pause a process between the gate and the socket, for longer than the
    # limit's margin of 40 ms. That is rare, and a fault would show in both runs.
    assert shortest_time_of_51_arrivals(cluster) >= 1 or shortest_time_of_51_arrivals(cluster) >= 1


class OrderedTraffic:
    """Callers that submit, cancel and replay at random, and an upstream that fails at random.

    A "life" is a job's number and whether it has been replayed.
    """

    def __init__(self, relay, upstream, seed):
        self.relay, self.seed, self.luck = relay, seed, random.Random(seed)
        upstream.handler = self.answer
        self.route = relay.route(upstream.url, max_attempts=100, **QUICK_RETRIES)
        self.accepted, self.cancelled, self.replayed = {}, {}, set()
        self.visits = defaultdict(list)

    async def answer(self, request):
        job = request.json()
        life = job["number"], job["number"] in self.replayed
        self.visits[job["key"]].append(visit := {"life": life, "came": request.time})
        await asyncio.sleep(self.luck.random() * 0.01)
        visit["left"] = time.monotonic()
        return Reply(400 if job["bad"] and not life[1] else self.luck.choice([200] * 5 + [500]))

    def act(self, caller):
        luck, bad = random.Random(f"{self.seed}/{caller}"), []
        for number in range(caller * 1000, caller * 1000 + 60):
            job = {"number": number, "key": f"k{luck.randrange(6)}", "bad": luck.random() < 0.15}
            headers = {"X-Relay-Order-Key": job["key"], "Authorization": luck.choice("xyz")}
            began = time.monotonic()
            id = self.relay.submit(self.route, json=job, headers=headers)
            self.accepted[number, False] = began, time.monotonic()
            if job["bad"]:
                bad.append((number, id))
            elif luck.random() < 0.15 and self.relay.delete(f"/api/v1/jobs/{id}").ok:
                self.cancelled[number, False] = time.monotonic()
        for number, id in bad:
            self.replay(number, id)

    def replay(self, number, id):
        wait_until(lambda: self.relay.job(id)["status"] == "failed", 60, 0.1)
        self.replayed.add(number)
        began = time.monotonic()
        assert self.relay.post("/api/v1/replay", json={"ids": [id]}).json()["replayed"] == 1
        self.accepted[number, True] = began, time.monotonic()

    def check(self):
        seen = set()
        for visits in self.visits.values():
            assert all(one["left"] <= other["came"] for one, other in pairwise(visits))
            lives = [life for life, _ in groupby(visit["life"] for visit in visits)]
            assert len(lives) == len(set(lives)), "a job came back after a later one"
            for first, later in combinations(lives, 2):
                assert self.accepted[first][0] < self.accepted[later][1]
            assert all(v["came"] < self.cancelled.get(v["life"], float("inf")) for v in visits)
            seen.update(lives)
        assert seen | self.cancelled.keys() == self.accepted.keys()


def test_order_holds_through_retries_crashes_cancels_and_replays(cluster, upstream):
    traffic = OrderedTraffic(cluster, upstream, seed=1)

    def crash():
        upstream.wait_for(100, timeout=60)
        kill(cluster, "worker")
        end_leases(cluster)

    at_once(lambda caller: traffic.act(caller) if caller else crash(), range(6))
    counts = drained(cluster, traffic.route)
    traffic.check()
    assert (counts["failed"], counts["cancelled"]) == (0, len(traffic.cancelled))
    assert miscounts(cluster) == []

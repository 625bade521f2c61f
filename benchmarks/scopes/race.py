"""One contender drains a backlog against each scope on express-rate-limit, in real time."""

import json
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from benchmarks.pacing import contenders
from benchmarks.speed.stage import running
from tests.harness import Relay, free_port, wait_until
from tests.simulation.scoped import Outcome, ideal_time

HERE = Path(__file__).resolve().parent
APART_S = 2.45  # so that the windows of different cases open at different times
PATIENCE_S = 110  # after the last backlog is queued


@contextmanager
def relay(folder, workers=2):
    with Relay(workers=workers) as server:

        def queue(url, backlogs):
            routes = [server.route(url) for _ in backlogs]
            for route, jobs in zip(routes, backlogs, strict=True):
                server.post(f"/api/v1/batches/{route}", json=jobs).raise_for_status()

        yield queue


@contextmanager
def bullmq(folder):
    """A queue for each route."""
    with contenders.bullmq(folder) as add:
        yield lambda url, backlogs: [add(url, json.dumps(b, separators=",:")) for b in backlogs]


CONTENDERS = {"Relay": relay, "Relay, 8 workers": partial(relay, workers=8), "BullMQ": bullmq}


class Upstream:
    """One scenario's quotas. Its own port makes it a host of its own."""

    def __init__(self, scenario, folder):
        self.scenario, self.port = scenario, free_port()
        self.url, self._log = f"http://127.0.0.1:{self.port}", Path(folder, str(self.port))
        self._log.touch()

    def settings(self):
        quotas = [
            {
                "limit": policy.limit,
                "windowS": policy.window_s,
                "isAnnounced": bool(limiter.dialect),
                "namesWait": limiter.retry_after,
                "whose": whose.__name__,
            }
            for limiter, whose in self.scenario.quotas
            for policy in limiter.policies
        ]
        where = {"port": self.port, "log": str(self._log)}
        return where | {"latencyS": self.scenario.latency_s, "quotas": quotas}

    def outcome(self):
        """From the first request to the last timed job's reply, or until now."""
        requests = self.scenario.requests
        timed = [f"/{request.endpoint}" for request in requests if request.is_timed]
        lines = [line.split() for line in self._log.read_text().split("\n")[:-1]]
        paths, now = set(timed), time.time()
        served = [float(at) for at, code, path, _ in lines if code == "200" and path in paths]
        unfinished = max(len(timed) - len(served), 0)
        start = min((float(at) for at, *_ in lines), default=now - 1)
        end = now if unfinished else max(served) + self.scenario.latency_s
        refusals = sum(code == "429" and float(at) <= end for at, code, *_ in lines)
        return Outcome(len(requests), 0, end - start, refusals, unfinished)


def backlogs_of(scenario):
    """A batch of jobs for each route."""
    by_route = defaultdict(list)
    for request in scenario.requests:
        headers = {"X-API-Key": request.token}
        by_route[request.route].append({"path": f"/{request.endpoint}", "headers": headers})
    return list(by_route.values())


def race(contender, scenarios):
    """Each scenario's outcome. They run side by side, on the same workers."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        upstreams = [Upstream(scenario, folder) for scenario in scenarios.values()]
        settings = json.dumps([upstream.settings() for upstream in upstreams])
        last_port = upstreams[-1].port
        stack.enter_context(running("node", HERE / "upstreams.mjs", settings, port=last_port))
        queue = stack.enter_context(CONTENDERS[contender](folder))
        for upstream in upstreams:
            queue(upstream.url, backlogs_of(upstream.scenario))
            time.sleep(APART_S)
        with suppress(TimeoutError):
            wait_until(
                lambda: not any(u.outcome().unfinished for u in upstreams), PATIENCE_S, interval=2
            )
        outcomes = {name: u.outcome() for name, u in zip(scenarios, upstreams, strict=True)}
    for name, outcome in outcomes.items():
        outcome.ideal_s = ideal_time(scenarios[name], 0)
    return outcomes

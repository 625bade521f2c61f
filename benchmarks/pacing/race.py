"""One contender drains a backlog against each upstream, in real time."""

import random
import time
from contextlib import suppress

from benchmarks.pacing import contenders
from benchmarks.pacing.cases import CASES
from tests.harness import wait_until
from tests.simulation.simulator import Outcome, ideal_time, make_jobs

# The backlogs overlap, but start so far apart that no contender runs short of CPU.
CONTENDERS = {
    "Relay": (contenders.relay, 2.5),
    "Celery": (contenders.celery, 11),
    "BullMQ": (contenders.bullmq, 2.5),
}
PATIENCE_S = 60  # after the last backlog is queued, or the slowest could have ended


def race(upstreams, contender, names):
    """Each case's outcome."""
    start, apart_s = CONTENDERS[contender]
    names = [name for name in names if CASES[name].with_celery or contender != "Celery"]
    ideal_s = {
        name: _ideal_time(CASES[name].scenario, CASES[name].scenario.jobs, 0) for name in names
    }
    names.sort(key=lambda name: not CASES[name].scenario.limiter.lockout_s)  # those take longest
    paths = {name: f"/{name}/{contender}-{time.monotonic_ns()}" for name in names}

    def is_done():
        return all(
            len(upstreams.served(paths[name])) >= CASES[name].scenario.jobs for name in names
        )

    with start(upstreams.folder) as queue:
        soonest_end = time.time() + max(ideal_s.values())
        for name in names:
            queue(upstreams.url(paths[name], CASES[name].server), CASES[name].scenario.jobs)
            time.sleep(apart_s)
        with suppress(TimeoutError):
            wait_until(is_done, max(soonest_end - time.time(), 0) + PATIENCE_S, interval=0.5)
        ended_at = time.time()
    return {
        name: _outcome(CASES[name], upstreams.arrivals(paths[name]), ended_at) for name in names
    }


def _ideal_time(scenario, jobs, start):
    return ideal_time(scenario, make_jobs(scenario, start, random.Random(0))[:jobs], start, seed=0)


def _outcome(case, arrivals, ended_at):
    """Times run from the first request. An unfinished backlog is judged on what was delivered."""
    start, scenario = arrivals[0].time, case.scenario
    served = [arrival.time for arrival in arrivals if arrival.status == 200]
    counted = round(scenario.jobs * case.counted_share)
    last = served[counted - 1] + scenario.latency_s if len(served) >= counted else ended_at
    return Outcome(
        jobs=scenario.jobs,
        ideal_s=_ideal_time(scenario, min(counted, len(served)), start),
        actual_s=last - start,
        strays=sum(arrival.is_stray for arrival in arrivals),
        arrivals=[(arrival.time - start, arrival.status) for arrival in arrivals],
        unfinished=max(counted - len(served), 0),
    )

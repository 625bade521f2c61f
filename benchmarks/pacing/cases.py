"""The upstreams of the real-time benchmark: about half a minute of quota each."""

import os
from dataclasses import dataclass, replace

from tests.simulation.limiters import FixedWindow, Limiter
from tests.simulation.scenarios import backlogs
from tests.simulation.simulator import Scenario

# Set in the environment, since the upstreams' own process reads it too.
RATE, WINDOW_S, BURST, JOBS, _LATENCY_MS = map(
    int, os.getenv("QUOTA", "40,5,40,1100,30").split(",")
)
LATENCY_S = _LATENCY_MS / 1000


@dataclass(frozen=True)
class Case:
    title: str
    scenario: Scenario  # for express and nginx, a model of them that gives the ideal time
    server: str = "own"
    counted_share: float = 1  # of the jobs; the time is taken when these are delivered
    with_celery: bool = True  # each case adds 11 s to its turn


_KINDS = backlogs(RATE, WINDOW_S, BURST, jobs=JOBS, latency_s=LATENCY_S)
_UNLIMITED = Scenario(Limiter(), latency_s=LATENCY_S)


def _own(title):
    return Case(title, _KINDS[title])


def _theirs(kind, library, server="express"):
    return Case(f"{kind} ({library})", _KINDS[kind], server, with_celery=False)


def _lockout(title, limit, window_s, lockout_s, **options):
    limiter = Limiter([FixedWindow(limit, window_s)], lockout_s=lockout_s, **options)
    scenario = Scenario(limiter, 1000, LATENCY_S)
    return Case(f"{title} (rate-limiter-flexible)", scenario, "express", with_celery=False)


CASES = {
    "express-ietf": Case(
        "announced: fixed window (express-rate-limit)", _KINDS["announced: fixed window"], "express"
    ),
    "express-epoch": Case(
        "announced: epoch resets (express-rate-limit)", _KINDS["announced: epoch resets"], "express"
    ),
    "announced-sliding": _own("announced: sliding window"),
    "announced-bucket": _own("announced: bucket"),
    "announced-two": _own("announced: two policies"),
    "nearer": _theirs("announced: the nearer of two", "rate-limiter-flexible"),
    "counter": _theirs("announced: sliding counter, exact resets", "@upstash/ratelimit"),
    "named-fixed": _own("Retry-After: fixed window"),
    "named-sliding": _own("Retry-After: sliding window"),
    "named-bucket": _own("Retry-After: bucket"),
    "counts-refusals": _theirs("Retry-After: log of refusals too", "rolling-rate-limiter"),
    "lockout": _theirs("Retry-After: window with a lockout", "rate-limiter-flexible"),
    "lockout-20": _lockout("Retry-After: 20 a second, then a lockout of 5 s", 20, 1, 5),
    "lockout-60": _lockout("Retry-After: 60 in 3 s, then a lockout of 5 s", 60, 3, 5),
    "lockout-80": _lockout("Retry-After: 80 in 4 s, then a lockout of 8 s", 80, 4, 8),
    "lockout-5": _lockout(
        "bare 429: 5 a second, then a lockout of 30 s", 5, 1, 30, retry_after=False
    ),
    "nginx-503": _theirs("bare 503: bucket", "nginx limit_req", "nginx"),
    "nginx": Case("bare 429: bucket (nginx limit_req)", _KINDS["bare 429: bucket"], "nginx"),
    "bare-fixed": _own("bare 429: fixed window"),
    "bare-sliding": _own("bare 429: sliding window"),
    # The last strays' own backoff says nothing of the rate.
    "strays": Case(
        "no limit, 1% strays",
        replace(_UNLIMITED, jobs=4000, latency_s=0.4, stray_share=0.01),
        counted_share=0.98,
    ),
}
SERVED = {name: case.scenario for name, case in CASES.items()} | {"no-limit": _UNLIMITED}

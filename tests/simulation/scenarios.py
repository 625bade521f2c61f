"""The simulated upstreams, and the conditions that they are met under."""

import math
import random
import re
from dataclasses import replace

from tests.simulation.limiters import (
    Bucket,
    FixedWindow,
    Limiter,
    SlidingCounter,
    SlidingWindow,
    epoch,
    ietf,
    openai,
    shopify,
    trio,
    upstash,
    window_end,
)
from tests.simulation.simulator import Scenario

CONDITIONS = (
    "backlog",
    "steady arrivals",
    "second client",
    "limit halved",
    "limit doubled",
    "a few a second",
    "long windows",
    "a minute",
    "an hour",
    "slow upstream",
    "far away",
)


def upstreams(rate, window_s, burst, shallow_burst):
    """Every kind of upstream, allowing `rate` requests a second in the long run."""
    limit = round(rate * window_s)
    fixed, sliding = FixedWindow(limit, window_s), SlidingWindow(limit, window_s)
    aligned, each_second = FixedWindow(limit, window_s, aligned=True), SlidingWindow(rate, 1)
    bucket, shallow = Bucket(burst, burst / rate), Bucket(shallow_burst, shallow_burst / rate)
    clock_second = FixedWindow(rate, 1, aligned=True)
    tokens = Bucket(500 * burst, burst / rate, counts_tokens=True)
    roomy = Bucket(100 * burst, burst / rate)
    counter, brisk = SlidingCounter(limit, window_s), FixedWindow(round(1.5 * rate), 1)
    return {
        "announced: fixed window": Limiter([fixed], ietf),
        "announced: window on the clock": Limiter([aligned], trio),
        "announced: sliding window": Limiter([sliding], ietf),
        "announced: bucket": Limiter([bucket], openai),
        "announced: bucket with no reset": Limiter([bucket], shopify),
        "announced: token bucket": Limiter([roomy, tokens], openai),
        "announced: two policies": Limiter([fixed, brisk], ietf),
        "announced: the nearer of two": Limiter([fixed, brisk], trio),
        "announced: sliding counter": Limiter([counter], window_end),
        "announced: sliding counter, exact resets": Limiter([counter], upstash, retry_after=False),
        "announced: epoch resets": Limiter([fixed], epoch),
        "Retry-After: fixed window": Limiter([fixed]),
        "Retry-After: window on the clock": Limiter([aligned]),
        "Retry-After: sliding window": Limiter([sliding]),
        "Retry-After: sliding second": Limiter([each_second]),
        "Retry-After: second on the clock": Limiter([clock_second]),
        "Retry-After: bucket": Limiter([bucket]),
        "Retry-After: shallow bucket": Limiter([shallow]),
        "Retry-After: counter of refusals too": Limiter([counter], counts_refused=True),
        "Retry-After: log of refusals too": Limiter([sliding], counts_refused=True),
        "Retry-After: window with a lockout": Limiter([fixed], lockout_s=2 * window_s),
        "bare 503: bucket": Limiter([bucket], retry_after=False, status=503),
        "bare 503: shallow bucket": Limiter([shallow], retry_after=False, status=503),
        "bare 429: fixed window": Limiter([fixed], retry_after=False),
        "bare 429: window on the clock": Limiter([aligned], retry_after=False),
        "bare 429: sliding window": Limiter([sliding], retry_after=False),
        "bare 429: sliding second": Limiter([each_second], retry_after=False),
        "bare 429: second on the clock": Limiter([clock_second], retry_after=False),
        "bare 429: bucket": Limiter([bucket], retry_after=False),
        "bare 429: shallow bucket": Limiter([shallow], retry_after=False),
        "hidden behind generous headers": Limiter([FixedWindow(50000, 3600)], trio, [bucket]),
    }


def backlogs(rate, window_s, burst, shallow_burst=5, **conditions):
    conditions.setdefault("jobs", round(rate * 28.5))
    limiters = upstreams(rate, window_s, burst, shallow_burst)
    return {name: Scenario(limiter, **conditions) for name, limiter in limiters.items()}


def others(slots, latency_s):
    few_at_once = Limiter(slots=slots, retry_after=False)
    airtable = Limiter([FixedWindow(5, 1)], retry_after=False, lockout_s=30)
    unlimited = Scenario(Limiter(), round(2000 / latency_s), latency_s, backoff_s=0.1)
    return {
        "bare 429: requests at once": Scenario(
            few_at_once, round(30 * slots / latency_s), latency_s
        ),
        "bare 429: 5 a second, then a lockout of 30 s": Scenario(airtable, 1000, latency_s),
        "no limit": unlimited,
        "no limit, 1% strays": replace(unlimited, stray_share=0.01),
        "no limit, 5% strays": replace(unlimited, stray_share=0.05),
        "no limit, 20% stray 503s": replace(unlimited, stray_share=0.2, stray_status=503),
        "no limit, 30% strays": replace(unlimited, stray_share=0.3),
    }


def _spread(dice, low, high):
    """As likely to be doubled as halved."""
    return math.exp(dice.uniform(math.log(low), math.log(high)))


def draw(condition, seed):
    """Every upstream under one condition, with limits and latency drawn at random."""
    dice = random.Random(f"{condition} {seed}")
    rate, window_s = round(_spread(dice, 25, 110)), dice.choice([2, 3, 4, 5, 6, 10])
    latency_s = _spread(dice, 0.004, 0.25)
    if condition == "a few a second":
        rate, window_s = dice.randint(3, 20), 1
    elif condition == "long windows":
        rate, window_s, latency_s = (
            dice.randint(2, 10),
            dice.choice([30, 60]),
            _spread(dice, 0.05, 1),
        )
    elif condition in ("a minute", "an hour"):
        window_s = 60 if condition == "a minute" else 3600
        rate = (
            round(_spread(dice, 30, 120) if window_s == 60 else _spread(dice, 200, 1000)) / window_s
        )
    elif condition == "slow upstream":
        rate, window_s, latency_s = (
            dice.randint(10, 25),
            dice.choice([5, 10, 15]),
            dice.uniform(0.8, 2.5),
        )
    burst = round(max(rate, 30) * _spread(dice, 0.5, 4))
    jobs = round(max(1000, 28 * rate, 4.5 * rate * window_s) * dice.uniform(1, 1.3))
    midway_s, network_s = dice.uniform(0.35, 0.55) * jobs / rate, dice.uniform(0.03, 0.15)
    differences = {
        "steady arrivals": {"arrivals_per_s": rate * dice.uniform(1.15, 1.6)},
        "second client": {"rival_per_s": rate * dice.uniform(0.1, 0.25)},
        "limit halved": {"change": (midway_s, 0.5)},
        "limit doubled": {"change": (midway_s, 2), "jobs": 2 * jobs},
        "far away": {"network_s": network_s, "latency_s": latency_s + network_s},
    }
    conditions = {"jobs": jobs, "latency_s": latency_s} | differences.get(condition, {})
    scenarios = backlogs(rate, window_s, burst, dice.randint(4, 12), **conditions)
    if condition in ("a minute", "an hour"):  # too slow for a limit on each second
        return {name: s for name, s in scenarios.items() if not re.search("second|two", name)}
    if condition == "backlog":
        scenarios |= others(dice.randint(4, 40), dice.uniform(0.2, 0.5))
    return scenarios


def floors(upstream):
    """The most refusals per job, and the least pace, that Relay is meant to keep to."""
    if upstream.startswith(("announced: the nearer of two", "announced: sliding counter")):
        return 0.02, 0.9
    if upstream.startswith("announced"):
        return 0.01, 0.82 if "epoch" in upstream else 0.92
    return 0.06, 0.9 if upstream.startswith("bare 429") and "bucket" in upstream else 0.8

"""The simulated upstreams. The gate's constants were chosen on TUNED; HELD_OUT checks them."""

from dataclasses import replace

from benchmarks.pacing.limiters import (
    Bucket,
    FixedWindow,
    Limiter,
    SlidingWindow,
    epoch,
    ietf,
    openai,
    shopify,
    trio,
)
from benchmarks.pacing.simulator import Scenario


def upstreams(rate, window_s, burst):
    """Every kind of upstream, allowing `rate` requests a second in the long run."""
    limit = round(rate * window_s)
    fixed, sliding = FixedWindow(limit, window_s), SlidingWindow(limit, window_s)
    aligned, each_second = FixedWindow(limit, window_s, aligned=True), SlidingWindow(rate, 1)
    bucket, shallow = Bucket(burst, burst / rate), Bucket(5, 5 / rate)
    tokens = Bucket(500 * burst, burst / rate, counts_tokens=True)
    roomy = Bucket(100 * burst, burst / rate)
    return {
        "announced: fixed window": Limiter([fixed], ietf),
        "announced: window on the clock": Limiter([aligned], trio),
        "announced: sliding window": Limiter([sliding], ietf),
        "announced: bucket": Limiter([bucket], openai),
        "announced: bucket with no reset": Limiter([bucket], shopify),
        "announced: token bucket": Limiter([roomy, tokens], openai),
        "announced: two policies": Limiter([fixed, FixedWindow(round(1.5 * rate), 1)], ietf),
        "announced: epoch resets": Limiter([fixed], epoch),
        "Retry-After: fixed window": Limiter([fixed]),
        "Retry-After: window on the clock": Limiter([aligned]),
        "Retry-After: sliding window": Limiter([sliding]),
        "Retry-After: sliding second": Limiter([each_second]),
        "Retry-After: bucket": Limiter([bucket]),
        "Retry-After: shallow bucket": Limiter([shallow]),
        "bare 429: fixed window": Limiter([fixed], retry_after=False),
        "bare 429: window on the clock": Limiter([aligned], retry_after=False),
        "bare 429: sliding window": Limiter([sliding], retry_after=False),
        "bare 429: sliding second": Limiter([each_second], retry_after=False),
        "bare 429: bucket": Limiter([bucket], retry_after=False),
        "bare 429: shallow bucket": Limiter([shallow], retry_after=False),
        "hidden behind generous headers": Limiter([FixedWindow(50000, 3600)], trio, [bucket]),
    }


def backlogs(rate, window_s, burst, **conditions):
    conditions.setdefault("jobs", round(rate * 28.5))
    limiters = upstreams(rate, window_s, burst)
    return {name: Scenario(limiter, **conditions) for name, limiter in limiters.items()}


def others(slots, latency_s):
    few_at_once = Limiter(slots=slots, retry_after=False)
    unlimited = Scenario(
        Limiter(), jobs=round(3000 / latency_s), latency_s=latency_s, backoff_s=0.1
    )
    return {
        "bare 429: requests at once": Scenario(
            few_at_once, round(30 * slots / latency_s), latency_s
        ),
        "no limit": replace(unlimited, jobs=unlimited.jobs // 4),
        "no limit, 1% strays": replace(unlimited, jobs=unlimited.jobs // 4, stray_share=0.01),
        "no limit, 5% strays": replace(unlimited, jobs=unlimited.jobs // 4, stray_share=0.05),
        "no limit, 30% strays": replace(unlimited, jobs=unlimited.jobs // 4, stray_share=0.3),
    }


TUNED = {
    "backlog": backlogs(40, 5, 100) | others(10, 0.2),
    "busy machine": backlogs(40, 5, 40, stall_s=0.15),
    "fast upstream": backlogs(40, 3, 40, latency_s=0.003),
    "steady, 130%": backlogs(40, 5, 100, arrivals_per_s=52, jobs=1500),
    "steady, 50%": backlogs(40, 5, 100, arrivals_per_s=20, jobs=600),
    "second client": backlogs(40, 5, 100, rival_per_s=10),
    "limit halved": backlogs(40, 5, 100, change=(12, 0.5)),
    "limit doubled": backlogs(40, 5, 100, change=(12, 2), jobs=2400),
    "slow upstream": backlogs(40, 5, 100, latency_s=1),
}

HELD_OUT = {
    "backlog": backlogs(70, 4, 150, latency_s=0.06) | others(25, 0.35),
    "long windows": backlogs(5, 60, 60, latency_s=0.15, jobs=1700),
    "steady, 130%": backlogs(25, 10, 50, latency_s=0.1, arrivals_per_s=33, jobs=1500),
    "second client": backlogs(60, 2, 80, latency_s=0.015, rival_per_s=12),
    "limit halved": backlogs(55, 6, 200, latency_s=0.08, change=(17, 0.5), jobs=1900),
    "limit doubled": backlogs(30, 3, 60, latency_s=0.05, change=(10, 2), jobs=2400),
    "slow upstream": backlogs(20, 10, 120, latency_s=2.5, jobs=1150),
}

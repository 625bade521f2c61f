"""Which bucket would have refused when the recent blocks did.

It was empty at each of them, so the stretches between give its rate, once the first burst has
given its depth.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

from delivery.learning import tuning
from delivery.learning.curve import Curve
from delivery.learning.memory import Evidence, KnownBucket
from delivery.learning.misfit import has_flat_penalty, misfit
from delivery.learning.terms import Block, RateRule


@dataclass
class RateFit:
    bucket: KnownBucket
    rate: float
    misfit: float
    agreeing: list[Curve]  # the latest stretches that it explains, with none missed
    low: float = 0  # the range of rates that fit nearly as well
    high: float = 0
    depth: float = 1


def opening_of(sent: Curve, block: Block) -> list[tuple[float, float]]:
    """From rest to its first refusal, a bucket gives its depth and what it regains meanwhile."""
    ended = min(block.last_refused, block.first_refused + tuning.BURST_TAIL)
    run = sent.part(block.began - 1, ended)
    opening, count = [], run.count
    while count >= 1:
        opening.append((round(count, 2), round(count / run.rate_before(ended, count), 1)))
        count *= tuning.OPENING_STEP
    return opening


def fit_rate(evidence: Evidence) -> RateFit | None:
    """Needs two blocks."""
    sent, block, known, old = evidence.sent, evidence.latest, evidence.memory.bucket, evidence.case
    stretches = [
        sent.part(older.last_refused, newer.last_refused)
        for newer, older in pairwise(evidence.blocks)
    ]
    old_rate = old.rate if isinstance(old.rule, RateRule) else 0
    fastest = max(old_rate, sent.rate_before(block.first_refused, tuning.FASTEST_OF))
    fit = _search(known, stretches, fastest)
    if fit.misfit > tuning.RESIZED:  # the latest stretch gives the depth afresh
        resized = _search(KnownBucket(opening_of(sent, block), known.rate), stretches, fastest)
        resized.misfit += tuning.RESIZED
        fit = min(fit, resized, key=lambda fit: fit.misfit)
    fit.misfit += tuning.ANY_BUCKET
    if isinstance(old.rule, RateRule) and old.rule.low > 0:
        fit.misfit -= tuning.INCUMBENT
    # A bucket soon has room again, so a longer wait fits only as a flat penalty.
    shut_for = block.shut_until - block.first_refused - tuning.BURST_TAIL
    spare = tuning.WAIT_TOKENS if block.wait else tuning.PROBE_TOKENS
    reopened_in_time = fit.low * shut_for <= block.overshoot + spare
    return fit if reopened_in_time or has_flat_penalty(evidence.memory) else None


def _depth(bucket: KnownBucket, rate: float) -> float:
    return max([1, *(count - rate * took for count, took in bucket.opening)])


def _try(bucket: KnownBucket, stretches: list[Curve], rate: float) -> RateFit:
    depth = _depth(bucket, rate)
    change = max(abs(math.log(rate / bucket.rate)) - tuning.FREE_CHANGE, 0) if bucket.rate else 0
    shallowness = max(tuning.USUAL_DEPTH - depth, 0)
    odds = tuning.PER_MISSING_TOKEN * shallowness + tuning.PER_E_FOLD_CHANGE * change
    fit, tolerance = RateFit(bucket, rate, odds, []), tuning.MISCOUNT + tuning.DEPTH_SPREAD * depth
    for age, stretch in enumerate(stretches):
        debt, most = stretch.debt(rate, depth)
        error = max(abs(debt - depth), most - depth)
        cost = misfit(error, tolerance) + tuning.ERROR_TRACE * math.log1p(error)
        fit.misfit += cost * (tuning.FADING**age if age else tuning.LATEST_WEIGHT)
        if len(fit.agreeing) == age and error < tuning.AGREES_WITHIN * tolerance:
            fit.agreeing.append(stretch)
    return fit


def _search(bucket: KnownBucket, stretches: list[Curve], fastest: float) -> RateFit:
    """The best rate up to `fastest`, on ever finer grids."""
    latest, tried = stretches[0], list[RateFit]()
    # No bucket refills much more slowly than the latest stretch was served.
    low, high = min(0.9 * max(latest.count - 2, 0.5) / latest.length, fastest / 2), fastest
    for _ in range(tuning.ROUNDS):
        step = (high / low) ** (1 / tuning.RATES_A_ROUND)
        tried += (_try(bucket, stretches, low * step**n) for n in range(tuning.RATES_A_ROUND + 1))
        best = min(tried, key=lambda fit: fit.misfit)
        low, high = best.rate / step**1.5, min(best.rate * step**1.5, fastest)
    rates = [fit.rate for fit in tried if fit.misfit < best.misfit + tuning.NEARLY_AS_GOOD]
    best.low, best.high = min(rates), max(rates)
    best.depth = _depth(bucket, best.high)
    return best

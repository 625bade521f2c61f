"""Pacing by an even rate. It creeps through the range that fits, then races to the next block."""

import math

from delivery.learning import tuning
from delivery.learning.curve import clamp
from delivery.learning.memory import Evidence, KnownBucket, Pacing
from delivery.learning.misfit import slowest_likely
from delivery.learning.rate_fit import RateFit
from delivery.learning.terms import Block, Case, RateRule, Usage


def adopt(fit: RateFit, evidence: Evidence) -> Pacing:
    case, block, memory = evidence.case, evidence.latest, evidence.memory
    low, high = _range(fit, evidence)
    is_sure = len(fit.agreeing) >= 2 and high < tuning.SURE_WITHIN * low
    memory.bucket = KnownBucket([(fit.depth, 0)], fit.rate) if is_sure else fit.bucket
    if memory.window:
        memory.window.trust = 0
    low = max(tuning.SAFETY * max(low, _slowest_possible(evidence)), tuning.SLOWEST)
    doubt = clamp(high / low - 1, tuning.LEAST_DOUBT, 1)
    borne_out_by = min(
        sum(stretch.count for stretch in fit.agreeing),
        sum(stretch.length for stretch in fit.agreeing) * low,
    )
    if not is_sure and _may_be_leftovers(low, borne_out_by, evidence):
        return search(max(tuning.SEARCH_FROM_FIT * low, 1 / _longest_wait(evidence)), case)
    lost_time = max(case.now - block.first_refused - fit.depth / fit.low, 0)
    refusals = max(block.refusals + block.overshoot, tuning.FEWEST_REFUSALS)
    block_cost = lost_time * low + tuning.REFUSAL_WORTH * refusals
    trusted_for = tuning.TRUSTED_FOR_IF_DEAR if lost_time > tuning.DEAR else tuning.TRUSTED_FOR
    creep = min(
        tuning.CREEP_PER_REFUSAL * refusals + tuning.CREEP_PER_COST * block_cost / doubt,
        trusted_for * borne_out_by,
        tuning.LONGEST_CREEP * low,
    )
    burst = max(tuning.BURST_KEPT * fit.depth - tuning.BURST_SPARED, 1)
    rule = RateRule(low, low * (1 + doubt), burst, [0], [low], is_sure)
    _add_creep(rule, creep)
    _add_race(rule, clamp(borne_out_by * tuning.CARE_PER_REQUEST, *tuning.CARE), case)
    debt, _ = evidence.sent.part(block.last_refused, case.now).debt(fit.low, fit.depth)
    owed = burst + 1 if fit.depth < tuning.DEEP else min(debt, burst + 1)
    return rule, Usage(low, case.now + owed / low)


def search(rate: float, case: Case) -> Pacing:
    """With no ceiling known, the race starts at once."""
    rate = max(rate, tuning.SLOWEST)
    rule = RateRule(0, 2 * rate, 1, [0], [rate])
    _add_race(rule, tuning.CARE[0], case)
    return rule, Usage(rate, case.now + 1 / rate)


def _may_be_leftovers(rate: float, borne_out_by: float, evidence: Evidence) -> bool:
    """A few successes for each named wait may be what other clients left, who may soon be gone.

    A slow bucket looks the same, and would be refused at every turn by one search after another.
    So searches follow each other only where waits are brief, and only at first.
    """
    wait, old = _longest_wait(evidence), evidence.case.rule
    was_searching = isinstance(old, RateRule) and old.low == 0
    is_slight = max(borne_out_by, rate * wait) < tuning.LEAST_EVIDENCE
    is_young = evidence.case.now - evidence.memory.first.first_refused < tuning.LEFTOVERS_LAST
    return is_slight and (not was_searching or (wait <= tuning.SECOND and is_young))


def _slowest_possible(evidence: Evidence) -> float:
    """With another client about, any rate may fit. The blocks themselves set a floor."""
    return max(
        slowest_likely(evidence.blocks),
        _shown_by_waits(evidence.latest),
        _one_a_wait(evidence),
        _regained(evidence),
    )


def _shown_by_waits(block: Block) -> float:
    """Where refusals are counted too, each of a burst is told to wait for one more to come back."""
    grown = (block.wait or 0) - (block.first_wait or math.inf)
    return (block.overshoot - 1) / (grown + tuning.SECOND) if grown >= tuning.GROWN_WAIT else 0


def _one_a_wait(evidence: Evidence) -> float:
    """A burst is told to wait for a whole token. A paced request may have just missed one."""
    was_paced = evidence.case.rule and evidence.latest.served >= 1
    return 0 if was_paced else 1 / _longest_wait(evidence)


def _longest_wait(evidence: Evidence) -> float:
    return max(block.wait or math.inf for block in (evidence.memory.first, *evidence.blocks))


def _regained(evidence: Evidence) -> float:
    """All that the latest stretch was served came back after the block before it was last shut."""
    block, before, *_ = evidence.blocks
    return (
        tuning.REGAINED_SHARE * block.served / max(block.open_by - before.shut_until, tuning.SECOND)
    )


def _range(fit: RateFit, evidence: Evidence) -> tuple[float, float]:
    """No faster than what was kept up before the block. If that outdid its rule, maybe more."""
    block, old, high = evidence.latest, evidence.case.rule, fit.high
    kept_up = evidence.sent.rate_before(block.first_refused, tuning.KEPT_UP_OF)
    low = min(fit.low, kept_up) if block.served > tuning.KEPT_UP_OF else fit.low
    if isinstance(old, RateRule) and old.low > 0 and fit.rate > old.high:
        high = max(high, min(kept_up, tuning.MOST_RISE * low))
    return low, high


def _add_creep(rule: RateRule, length: float) -> None:
    """Slowly at first, since the limit is as likely near the bottom as the top."""
    steps = min(tuning.CREEP_STEPS, int(length))
    for step in range(1, steps + 1):
        share = step / steps * (length - 1) / length
        rule.sends.append(round(share * length, 2))
        rule.rates.append(rule.low + (rule.high - rule.low) * share**2)


def _add_race(rule: RateRule, care: float, case: Case) -> None:
    sends, rate, took = rule.sends[-1], rule.rates[-1], case.refusal_took
    excess, noted = max(rate - rule.low, tuning.LEAST_DOUBT * rate), 0.0
    outgrown = max(tuning.OUTGROWN * rule.high, tuning.NO_LIMIT)
    while rule.rates[-1] < outgrown:
        doubles_in = tuning.DOUBLES_IN + clamp(rate * took / 2, 1, tuning.MOST_ROUND_TRIPS) * took
        requests = care if excess < tuning.NEAR * rule.low else min(care, tuning.CARE_WHEN_FAR)
        to_double = max(doubles_in * rate, requests)
        stride = max(to_double // 64, 1) if noted else 1  # fast rates need no step for each send
        sends, excess = sends + stride, excess * 2 ** (stride / to_double)
        rate = rule.low + excess
        if excess >= tuning.RACE_STEP * noted or rate >= outgrown:
            rule.sends.append(sends)
            rule.rates.append(rate)
            noted = excess

"""When to send the next single request to a lane that was refused with no wait named."""

import math

from delivery.learning import tuning
from delivery.learning.curve import Curve, clamp
from delivery.learning.memory import KnownWindow
from delivery.learning.terms import Block, Case, RateRule, WindowRule
from delivery.learning.tuning import FIRST_PROBE, PAST_THE_SECOND, SECOND


def next_probe(case: Case, block: Block, sent: Curve, known: KnownWindow | None) -> float:
    """Soon at first, for a bucket; then as suits a window."""
    now, blocked = case.now, case.now - block.first_refused
    if blocked < FIRST_PROBE and isinstance(case.rule, RateRule):
        refilled_at = now + max(tuning.PROBE_TOKENS / case.rate, blocked)
        return max(refilled_at, case.last_sent_at + tuning.SOONEST_PROBE)
    if blocked < FIRST_PROBE:
        return block.first_refused + FIRST_PROBE
    if known and known.trust and (expected := _expected_end(known, block, sent, now)) > now:
        return expected
    span = case.rule.span if isinstance(case.rule, WindowRule) else 0
    apart = min((blocked + span / 2) * tuning.PROBE_BACKOFF, tuning.BARE_PROBES_APART)
    # A window starts when its first request arrives, and a lane's first ones must connect.
    connecting = 0 if case.memory else tuning.TRIPS_TO_CONNECT * case.refusal_took
    past = clamp(connecting, PAST_THE_SECOND, tuning.LONGEST_CONNECT)
    on_the_clock = _next_on_the_clock(case, blocked) if blocked > tuning.LONG_BLOCK else math.inf
    return min(_next_whole_second(block.began + past, now, apart), on_the_clock)


def _expected_end(known: KnownWindow, block: Block, sent: Curve, now: float) -> float:
    """When a trusted window gives back the first of what it holds."""
    expired = sent.at(block.first_refused - known.span + PAST_THE_SECOND)
    holds_much = sent.at(now) - expired > tuning.TELLING_SHARE * known.limit
    return sent.time_of(expired) + known.span + PAST_THE_SECOND if holds_much else 0


def _next_whole_second(start: float, now: float, apart: float) -> float:
    elapsed = (now - start) / SECOND
    usual = (seconds for seconds in tuning.USUAL_SECONDS if seconds > elapsed and seconds % 5 == 0)
    return start + min([math.ceil(elapsed + apart / SECOND), *usual]) * SECOND


def _next_on_the_clock(case: Case, blocked: float) -> float:
    """Just past the next whole minute, or the next hour once the block has outlasted a minute."""
    span = next((span for span in tuning.CLOCK_SPANS if blocked < span), tuning.CLOCK_SPANS[-1])
    start = case.skew + PAST_THE_SECOND
    return start + ((case.now - start) // span + 1) * span

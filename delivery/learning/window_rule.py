"""Pacing by a window: the limit in a short burst, and now and then one more as a test."""

import math

from delivery.learning import rate_rule, tuning
from delivery.learning.curve import clamp
from delivery.learning.memory import Evidence, KnownWindow, Pacing
from delivery.learning.misfit import is_brief
from delivery.learning.terms import Finding, SendLog, Usage, WindowRule
from delivery.learning.window_fit import WindowFit


def adopt(fit: WindowFit, evidence: Evidence) -> Pacing:
    """The same window again is trusted more, and tested less."""
    now, rest = evidence.case.now, 0.0
    known = evidence.memory.window or KnownWindow(span=0, limit=0)
    least, most = tuning.SAME_LIMIT
    if fit.span != known.span:
        known.span, known.trust, known.rest = fit.span, 0, 1
    elif least * known.limit < fit.limit < most * known.limit:
        known.trust = min(known.trust + (not is_brief(evidence.latest)), tuning.MOST_TRUST)
        known.rest = min(known.rest * (2 if known.was_outgrown else 1), tuning.MOST_REST)
        rest = known.rest * fit.span
    known.limit, known.on_clock = fit.limit, fit.on_clock
    known.has_straddled |= fit.has_straddled
    evidence.memory.window = known
    log = log_of(evidence, fit.span, evidence.latest.total)
    return _rule(known, evidence, now + rest), Usage(fit.rate, now, log=log)


def after_test(test: Finding, known: KnownWindow, evidence: Evidence) -> Pacing:
    """A test that is served disproves the window. One refused on time bears it out."""
    case, span = evidence.case, known.span
    if test.kind == "passed":
        least = 0 if known.trust else tuning.OUTGROWN_LEAST
        known.trust, known.was_outgrown = max(known.trust - 1, 0), True
        return rate_rule.search(max(tuning.OUTGROWN_BY * known.limit / span, least), case)
    was_expected = abs(test.overrun) < tuning.EXPECTED_OVERRUN
    known.trust = min(known.trust + 1, tuning.MOST_TRUST) if was_expected else 0
    known.was_outgrown = False
    lost_time = test.overrun + case.refusal_took if test.wait else 0
    worth = max(tuning.TEST_EVERY / known.limit * span, tuning.TEST_PRICE * lost_time)
    # A young limit may only be what other clients left over, and they may soon be gone.
    age = case.now - evidence.memory.first.began
    rest = max(min(worth, tuning.TRUSTED_FOR * age), known.rest * span)
    return _rule(known, evidence, case.now + rest - tuning.TEST_SOONER * span), None


def _rule(known: KnownWindow, evidence: Evidence, test_after: float) -> WindowRule:
    block, span, limit = evidence.latest, known.span, known.limit
    spread = limit * evidence.case.refusal_took / tuning.MOST_UNDER_WAY
    burst = clamp(spread, briskest_burst(span, limit), tuning.BURST_SHARE[1] * span)
    patience = tuning.TEST_PATIENCE_WITH_WAITS if block.wait else tuning.TEST_PATIENCE
    start_is_unsure = known.has_straddled and not known.on_clock
    # After a rest, the test could fall just before an opening and cost a whole wait.
    is_doubtful = known.trust == 0 and limit < tuning.DOUBTFUL_LIMIT
    return WindowRule(
        limit,
        span,
        interval=burst / limit,
        test_after=test_after,
        test_by=test_after + max(span, patience),
        is_trusted=known.trust > 0,
        on_clock=known.on_clock,
        reset_between=(block.shut_until, block.open_by) if start_is_unsure else None,
        tests_at_once=is_doubtful and test_after <= evidence.case.now,
    )


def briskest_burst(span: float, limit: int) -> float:
    return min(tuning.BURST_SHARE[0] * span, tuning.BRISK_BURST, tuning.BRISK_INTERVAL * limit)


def log_of(evidence: Evidence, span: float, total: float) -> SendLog:
    """What the window already holds. Sends past the journal's `total` count from now."""
    sent, now = evidence.sent, evidence.case.now
    since = now - span - tuning.LOG_MARGIN
    before, slices = min(sent.at(since), total), [since, 0.0]
    count = min(math.ceil(total - before), tuning.LOG_SLICES)
    for place in range(1, count + 1):
        amount = (total - before) / count
        slices += sent.time_of(before + place * amount - min(amount, 1) / 2), amount
    probes = sent.at(math.inf) - total
    return SendLog(now, [*slices, now, probes])

"""A window whose excess is punished by a lockout of a fixed length.

Its first block looks like that of a window as long as the lockout, and each test that fails costs
another lockout. So the real span is found by bisection, one request at a time.
"""

import math

from msgspec.structs import replace

from delivery.learning import tuning, window_rule
from delivery.learning.memory import Evidence, KnownLockout, Pacing
from delivery.learning.terms import Finding, Usage, WindowRule
from delivery.learning.tuning import SECOND

_USUAL_SPANS = [seconds * SECOND for seconds in tuning.USUAL_SECONDS]


def suspected(pacing: Pacing, evidence: Evidence) -> Pacing:
    """A lane's first window, whose test tries a shorter span if it may well be a lockout.

    That costs a true window nothing, but is slow to show that a block was no limit at all. So it
    takes numbers that someone chose, or else a test that was refused just as the burst was.
    """
    (rule, usage), first = pacing, evidence.latest
    lasts = first.wait or (first.open_by - first.first_refused) // SECOND * SECOND
    if not isinstance(rule, WindowRule) or lasts < tuning.LOCKOUT_ALIKE * rule.span:
        return pacing
    if lasts <= SECOND:  # any wait may be rounded up to that
        return pacing
    lockout = evidence.memory.lockout = KnownLockout(lasts, rule.limit, rule.span)
    is_round = rule.limit % tuning.ROUND_LIMIT == 0 and (lasts in _USUAL_SPANS or not first.wait)
    span = _next_span(lockout) if is_round else None
    return replace(rule, test_lead=span and rule.span - span), usage


def after_test(test: Finding, rule: WindowRule, evidence: Evidence) -> Pacing | None:
    """None if no lockout explains it."""
    memory = evidence.memory
    lockout, memory.lockout = memory.lockout, None
    if not lockout:
        return None
    span = _next_span(lockout) if rule.test_lead else None
    if test.kind == "passed" and span:
        memory.lockout = replace(lockout, span=span, is_shown=True, is_due=False)
        return _pacing(memory.lockout, evidence, evidence.case.journal.total - 1)
    if test.kind == "passed" or test.wait != memory.first.wait:
        return None
    too_short = span or lockout.too_short
    lockout = memory.lockout = replace(lockout, too_short=too_short, is_due=True, has_recurred=True)
    lockout.ends_by = evidence.case.now + lockout.lasts + SECOND
    # Where no wait is named, only the block that follows can show a lockout.
    if lockout.is_shown or test.wait:
        return _pacing(lockout, evidence, 0)[0], None
    return None


def after_block(evidence: Evidence) -> Pacing | None:
    """None if no lockout explains it."""
    memory, block = evidence.memory, evidence.latest
    lockout, memory.lockout = memory.lockout, None
    if not lockout or block.wait != memory.first.wait:
        return None
    shut_for = block.open_by - block.first_refused
    if lockout.is_due:
        lockout.is_due = False
        is_pursued = block.wait or (not _is_settled(lockout) and block.shut_until < lockout.ends_by)
        is_alike = is_pursued and abs(block.served - lockout.limit) <= 1
        if not (lockout.is_shown or is_alike):
            return None
    elif not lockout.is_shown or shut_for < tuning.LOCKOUT_ALIKE * lockout.lasts:
        return None
    elif 1 <= block.served < lockout.limit:
        lockout.limit = round(block.served)
    elif not lockout.was_lengthened and lockout.span < lockout.lasts:
        longer = min((span for span in _USUAL_SPANS if span > lockout.span), default=lockout.lasts)
        lockout.too_short, lockout.span, lockout.was_lengthened = lockout.span, longer, True
    else:
        return None
    memory.lockout = lockout
    return _pacing(lockout, evidence, block.total)


def _next_span(lockout: KnownLockout) -> float | None:
    """The one to try. With none left, a test asks whether the limit has risen."""
    lean = (lockout.limit / tuning.MIDDLING_LIMIT) ** tuning.LEAN
    middle = lean * math.sqrt(max(lockout.too_short, SECOND) * lockout.span)

    def misfit(span: float) -> float:
        return abs(math.log(span / middle)) + tuning.ODDITY * _oddities(span, lockout)

    untried = (span for span in _USUAL_SPANS if lockout.too_short < span < lockout.span)
    return min(untried, key=misfit, default=None)


def _is_settled(lockout: KnownLockout) -> bool:
    """Whether too little is left to gain, for another lockout to be risked soon."""
    is_likely = lockout.is_shown and _oddities(lockout.span, lockout) < 2
    worth = tuning.WORTH_A_LOCKOUT if is_likely else tuning.WORTH_A_LOCKOUT_IF_ODD
    return not _next_span(lockout) or lockout.span <= worth * lockout.too_short


def _oddities(span: float, lockout: KnownLockout) -> int:
    return (span / SECOND not in tuning.ROUND_SECONDS) + (lockout.lasts % span > 0)


def _pacing(lockout: KnownLockout, evidence: Evidence, total: float) -> Pacing:
    now, limit, next_span = evidence.case.now, lockout.limit, _next_span(lockout)
    span = lockout.span * tuning.LOCKOUT_MARGIN
    is_settled = _is_settled(lockout)
    rests = tuning.TEST_PRICE if lockout.has_recurred else tuning.FIRST_TEST_PRICE
    test_at = now + lockout.lasts * (rests if is_settled else lockout.is_due)
    rule = WindowRule(
        limit,
        span,
        interval=window_rule.briskest_burst(span, limit) / limit,
        test_after=test_at,
        test_by=test_at,
        is_trusted=is_settled,
        tests_at_once=True,
        test_lead=next_span and span - next_span * tuning.LOCKOUT_MARGIN,
    )
    log = window_rule.log_of(evidence, span, total)
    return rule, Usage(limit / span, now, log=log)

"""From what the gate has seen on a lane to the rule that paces it."""

import math

import msgspec
from msgspec.structs import replace

from delivery.learning import journal, lockouts, rate_rule, slots, tuning, window_rule
from delivery.learning.curve import Curve, clamp
from delivery.learning.memory import Evidence, KnownBucket, Memory, Pacing
from delivery.learning.misfit import best_of, is_brief
from delivery.learning.probes import next_probe
from delivery.learning.rate_fit import RateFit, fit_rate, opening_of
from delivery.learning.slots import SlotsFit, fit_slots
from delivery.learning.terms import Block, Case, Finding, RateRule, Revision, SlotsRule, WindowRule
from delivery.learning.window_fit import WindowFit, fit_window

AnyFit = RateFit | WindowFit | SlotsFit


def review(case: Case) -> Revision:
    revision = Revision()
    if case.journal.written >= tuning.SUMMARISE_AT:
        revision.summary = journal.summarise(case.journal, case.now)
    if not case.findings and not case.block:
        return revision
    sent = journal.read(case.journal)
    memory = msgspec.json.decode(case.memory, type=Memory) if case.memory else None
    tested = case.rule  # a test says nothing of a rule of another shape, or after a block
    for finding in case.findings:
        if finding.block:
            memory, tested = _remember(memory, finding.block, sent), None
            pacing = _after_block(Evidence(case, sent, memory)) if memory else None
            revision.restarts_slowly = pacing is None or isinstance(pacing[0], SlotsRule)
        elif memory and tested and type(case.rule) is type(tested):
            pacing = _after_test(finding, Evidence(case, sent, memory))
        else:
            continue
        rule, usage = pacing or (None, None)
        case = replace(case, rule=rule, rate=usage.rate if usage else case.rate)
        revision.usage = usage or revision.usage
    if case.findings:
        revision.rule = case.rule
        revision.memory = msgspec.json.encode(memory).decode() if memory else None
    if case.block and case.block.needs_probe_time:
        revision.probe_at = next_probe(case, case.block, sent, memory.window if memory else None)
    return revision


def _remember(memory: Memory | None, block: Block, sent: Curve) -> Memory | None:
    if memory and block.served < 1 and len(memory.blocks) == 1:  # it had not reopened after all
        first = replace(memory.first, shut_until=block.shut_until, open_by=block.open_by)
        first.last_refused = block.last_refused
        memory.first, memory.blocks = first, [first]
    elif memory:
        memory.blocks = [block, *memory.blocks][: tuning.BLOCKS_REMEMBERED]
    elif block.served >= 1:  # refusals with no success beside them show no rate
        memory = Memory(block, [block], KnownBucket(opening_of(sent, block)))
    return memory


def _after_test(test: Finding, evidence: Evidence) -> Pacing | None:
    rule, known = evidence.case.rule, evidence.memory.window
    if isinstance(rule, SlotsRule):
        return slots.after_test(test, rule, evidence)
    if isinstance(rule, WindowRule) and known:
        return lockouts.after_test(test, rule, evidence) or window_rule.after_test(
            test, known, evidence
        )
    return None


def _after_block(evidence: Evidence) -> Pacing | None:
    """The rule whose fit best explains the recent blocks, or None to go on unpaced."""
    block, now, is_first = evidence.latest, evidence.case.now, len(evidence.blocks) == 1
    if is_first and block.served < tuning.FEWEST_SERVED:
        return None
    if pacing := lockouts.after_block(evidence):
        return pacing
    match _first_fit(evidence) if is_first else _best_fit(evidence):
        case WindowFit() as window:
            pacing = window_rule.adopt(window, evidence)
            return lockouts.suspected(pacing, evidence) if is_first else pacing
        case RateFit() as bucket:
            return rate_rule.adopt(bucket, evidence)
        case SlotsFit() as at_once:
            return slots.adopt(at_once, evidence)
    lately = evidence.sent.part(max(block.began, now - tuning.SEARCH_LOOKS_BACK) - 1, now)
    rate = max(max(lately.count, 1) / lately.length, block.served / max(now - block.began, 1))
    return rate_rule.search(tuning.SEARCH_FROM * rate, evidence.case)


def _first_fit(evidence: Evidence) -> AnyFit | None:
    """One block shows a window only if it was long, or named a wait after over a second."""
    block, window = evidence.latest, fit_window(evidence)
    is_telling = not is_brief(block) or (block.wait and window and window.span > tuning.SECOND)
    return window if is_telling else None


def _best_fit(evidence: Evidence) -> AnyFit | None:
    bucket = fit_rate(evidence)
    window = fit_window(evidence, bucket.rate if bucket else math.inf)
    if window and bucket:
        lead = clamp(math.log(window.rate / bucket.low), -tuning.MOST_LEAD, tuning.MOST_LEAD)
        window.misfit -= tuning.OPTIMISM * lead
        is_rate_sure = isinstance(rule := evidence.case.rule, RateRule) and rule.is_sure
        window.misfit += tuning.TINY_WINDOW * (window.limit <= 1 + is_rate_sure)
        if window.misfit < bucket.misfit + tuning.CLOSE_RIVAL:
            # Less one, since an even flow of 2.4 a second also puts three into a second.
            _lean_to((window.limit - 1) / window.span, bucket)
    fits: list[AnyFit | None] = [bucket, window, fit_slots(evidence) if bucket else None]
    return best_of(fits)


def _lean_to(rate: float, bucket: RateFit) -> None:
    """A race into a sliding window looks like one into a slower bucket, time after time.

    Only a faster pace can tell them apart, so the range moves halfway to the window's rate.
    """
    bucket.high = max(bucket.high, rate)
    bucket.low *= math.sqrt(clamp(rate / bucket.low, 1, 2))

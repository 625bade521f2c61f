"""Which window would have refused when the recent blocks did: sliding, fixed or on the clock."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from delivery.learning import tuning
from delivery.learning.curve import Curve, clamp
from delivery.learning.memory import Evidence
from delivery.learning.misfit import (
    best_of,
    count_misfit,
    has_flat_penalty,
    is_brief,
    slowest_likely,
)
from delivery.learning.terms import Block
from delivery.learning.tuning import CLOCK_SKEW, FADING, JITTER, SECOND, STRADDLED, STRADDLES


@dataclass
class WindowFit:
    span: float
    limit: int
    misfit: float
    on_clock: bool = False
    has_straddled: bool = False

    @property
    def rate(self) -> float:
        return self.limit / self.span


class Held(NamedTuple):
    """What a window held when it refused. Its start is unsure, so this is a range."""

    least: float
    most: float


def fit_window(evidence: Evidence, rival_rate: float = math.inf) -> WindowFit | None:
    """`rival_rate` is of the bucket that fits best."""
    fits = list(_fits(evidence))
    for fit in fits:
        if fit.rate > tuning.FAR_FASTER * rival_rate and _returns_early_sends(evidence, fit.span):
            fit.misfit -= tuning.BOLDNESS
    return best_of(fits)


def _returns_early_sends(evidence: Evidence, span: float) -> bool:
    """A sliding window gives back the light traffic before a backlog as a slow bucket would.

    Taken for one, it would be slow to be found out. So the window gets a try: just one,
    where no wait is named.
    """
    block, held = evidence.latest, _held(evidence.sent, evidence.latest, span)
    is_early = (
        block.shut_until - span < evidence.memory.first.began and held.most > held.least + 0.5
    )
    return is_early and not is_brief(block) and bool(block.wait or len(evidence.blocks) == 2)


def _fits(evidence: Evidence) -> Iterator[WindowFit]:
    block, signs = evidence.latest, _signs_of_a_bucket(evidence)
    stretch = evidence.sent.part(block.began - 1, block.last_refused)
    for span, odds in _spans(evidence).items():
        if fit := best_of([*_fit_span(evidence, stretch, span), _fit_clock(evidence, span)]):
            fit.misfit += odds + signs + tuning.SHORT_SPANS * math.log(span / SECOND)
            fit.misfit += tuning.OUTLASTED * _times_outlasted(evidence, span)
            fit.misfit += tuning.COLLAPSED * (fit.rate < slowest_likely(evidence.blocks))
            yield fit


def _spans(evidence: Evidence) -> dict[float, float]:
    """Each span worth trying, with how unlikely it is."""
    block, known, sent = evidence.latest, evidence.memory.window, evidence.sent
    whole = max((block.open_by - block.began) // SECOND, 1) * SECOND  # as long as the stretch
    since = evidence.blocks[-1].began
    if len(evidence.blocks) > 1:  # a window may still hold what was sent before the first stretch
        since = min(since, sent.time_of(0.5))
    longest = max(block.open_by - since + tuning.SPAN_SLACK, whole)
    spans: dict[float, float] = dict.fromkeys(
        (whole, known.span if known else whole), tuning.ODD_SPAN
    )
    for span in (seconds * SECOND for seconds in tuning.USUAL_SECONDS):
        if span <= longest or span in spans:
            is_odd = not block.wait and span / SECOND not in tuning.ROUND_SECONDS
            spans[span] = tuning.ODDITY * is_odd  # probes cannot tell 9 s from 10
    spans |= {span: 0 for span in tuning.CLOCK_SPANS if _opened_on_the_dot(evidence, span)}
    if known and not has_flat_penalty(evidence.memory):
        spans[known.span] += tuning.TRUSTED * min(known.trust, tuning.TRUST_COUNTED)
    elif len(evidence.blocks) == 1:
        gain = _held(sent, block, whole).most - _held(sent, block, whole - SECOND).most
        spans[whole] += tuning.BEGAN_WITH_STRETCH * (gain > 1)
    return spans


def _signs_of_a_bucket(evidence: Evidence) -> float:
    block = evidence.latest
    has_served_many = block.total > evidence.memory.first.total + tuning.LONG_RUN
    was_cut_short = is_brief(block) and 0 < block.served < tuning.SHORT_BURST
    return (
        tuning.REOPENED_AT_ONCE * (block.open_by - block.first_refused < tuning.AT_ONCE)
        + tuning.CUT_SHORT * (has_served_many and was_cut_short)
        + tuning.FLAT_PENALTY * has_flat_penalty(evidence.memory)
    )


def _times_outlasted(evidence: Evidence, span: float) -> int:
    """A window that served nothing after a stretch's first span cannot have stayed shut past it."""
    sent, times = evidence.sent, 0
    for block in evidence.blocks[:-1] if span > SECOND else ():
        ends_by = sent.time_of(sent.at(block.began - 1) + 0.5) + span + JITTER
        times += block.shut_until > ends_by and sent.at(ends_by) > block.total - tuning.MISCOUNT
    return times


def _held(sent: Curve, block: Block, span: float) -> Held:
    """The window began one span before it reopened."""
    return Held(
        block.total - sent.at(block.open_by - span),
        block.total - sent.at(block.shut_until - JITTER - span),
    )


def _held_misfit(held: Held, limit: float, may_be_fixed: bool) -> tuple[float, bool]:
    """The misfit, and whether the count is best explained as spanning two fixed windows."""
    plain = count_misfit(held.most - limit, limit)
    if not may_be_fixed:
        return plain, False
    plain = min(plain, tuning.BEGAN_LATE + count_misfit(held.least - limit, limit))
    straddles = held.least <= limit < held.most <= STRADDLES * limit and plain > STRADDLED
    return STRADDLED if straddles else plain, straddles


def _limits(counts: list[Held], may_straddle: bool) -> Iterator[float]:
    """The latest count. Where counts have spanned two windows before, lower ones too."""
    latest = counts[0]
    yield latest.most
    if may_straddle:
        if latest.least > latest.most / STRADDLES:
            yield latest.least
        yield from (held.most for held in counts[1:] if _held_misfit(latest, held.most, True)[1])


def _is_too_few(count: float, fullest: float) -> bool:
    return count < max(fullest * tuning.SMALLEST_SHARE, 0.9)


def _fit_span(evidence: Evidence, stretch: Curve, span: float) -> Iterator[WindowFit]:
    """Windows that slide, or that start with a request."""
    blocks, sent, memory = evidence.blocks, evidence.sent, evidence.memory
    counts = [_held(sent, block, span) for block in blocks]
    weights = [FADING ** max(age - 1, 0) for age in range(len(blocks))]
    if memory.first.began < blocks[-1].began:
        counts.append(_held(sent, memory.first, span))
        weights.append(tuning.FIRST_BLOCK_WEIGHT)
    # A fixed window reopens only once a span.
    may_be_fixed = all(
        newer.open_by - older.shut_until >= span - tuning.SPAN_SLACK
        for newer, older in pairwise(blocks)
    )
    most = counts[0].most
    fullest = (stretch if may_be_fixed else sent).fullest(span - JITTER, stretch)
    if _is_too_few(most, fullest):
        return
    overfull = count_misfit(max(fullest - most, 0), most, tuning.FULLEST_SPREAD)
    if may_be_fixed and len(blocks) > 1 and fullest <= STRADDLES * most:
        overfull = min(overfull, STRADDLED)
    has_straddled = memory.window is not None and memory.window.has_straddled
    for limit in _limits(counts, may_be_fixed and has_straddled):
        fit = WindowFit(span, max(math.floor(limit + 0.5), 1), overfull)
        for held, weight in zip(counts, weights, strict=True):
            cost, straddles = _held_misfit(held, limit, may_be_fixed)
            fit.misfit += cost * weight
            fit.has_straddled |= straddles
        yield fit


def _clock_start(evidence: Evidence, block: Block, span: float) -> float | None:
    """When the block's window began, as a send time. None if it reopened off the clock."""
    ahead = evidence.case.refusal_took / 2 - evidence.case.skew
    start = (block.first_refused + ahead) // span * span - ahead
    is_on_time = block.shut_until - CLOCK_SKEW < start + span < block.open_by + CLOCK_SKEW
    return start if is_on_time else None


def _opened_on_the_dot(evidence: Evidence, span: float) -> bool:
    """Whether the probe that got in was the one sent just after the clock began a window."""
    block = evidence.latest
    was_sent = not block.wait and block.last_refused - block.first_refused > tuning.LONG_BLOCK
    past = (block.open_by - evidence.case.skew) % span
    return was_sent and span in tuning.CLOCK_SPANS and past < 2 * tuning.PAST_THE_SECOND


def _held_since(sent: Curve, block: Block, start: float) -> Held:
    return Held(
        block.total - sent.at(start + CLOCK_SKEW), block.total - sent.at(start - CLOCK_SKEW)
    )


def _fit_clock(evidence: Evidence, span: float) -> WindowFit | None:
    """A window that starts at each whole multiple of its span."""
    (latest, *older), sent, known = evidence.blocks, evidence.sent, evidence.memory.window
    is_on_the_dot = _opened_on_the_dot(evidence, span)
    if not (older or is_on_the_dot) or (start := _clock_start(evidence, latest, span)) is None:
        return None
    served = older[0].served if older else latest.served
    limit = clamp(known.limit if known else served, *_held_since(sent, latest, start))
    ends = (start - back * span for back in range(tuning.WINDOWS_CHECKED + 1))
    fullest = max(
        (
            sent.at(end - CLOCK_SKEW) - sent.at(end - span + CLOCK_SKEW)
            for end in ends
            if end >= latest.began
        ),
        default=0,
    )
    if _is_too_few(limit, fullest):
        return None
    overfull = count_misfit(max(fullest - limit, 0), limit, tuning.FULLEST_SPREAD)
    total = tuning.ON_THE_CLOCK + min(overfull, STRADDLED)
    for age, block in enumerate(older):
        if (began := _clock_start(evidence, block, span)) is None:
            total += tuning.WRONG_END
        else:
            error = clamp(limit, *_held_since(sent, block, began)) - limit
            total += FADING**age * count_misfit(error, limit)
    if is_on_the_dot or (known and known.on_clock and known.span == span):
        total -= tuning.INCUMBENT
    return WindowFit(span, math.floor(limit + 0.5), total, on_clock=True)

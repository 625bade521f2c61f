"""Reads a lane's journal as a curve, and folds its changes into its summary."""

from itertools import accumulate
from operator import itemgetter

from delivery.learning.curve import Curve, Point
from delivery.learning.terms import Journal
from delivery.learning.tuning import FIRST_TOLERANCE, MOST_POINTS, SLICE


def read(journal: Journal) -> Curve:
    return _curve(journal, [(journal.time, journal.count)])


def summarise(journal: Journal, now: float) -> str:
    """A summary that covers the written changes too."""
    curve, tolerance = _curve(journal, []).straightened(FIRST_TOLERANCE, now), FIRST_TOLERANCE
    while len(curve.points) > MOST_POINTS:
        tolerance *= 2
        curve = curve.straightened(tolerance, now)
    return "".join(f"{time - journal.origin:.1f},{round(total, 2):.14g}," for time, total in curve)


def _pairs(text: str, origin: float) -> list[Point]:
    numbers = [float(number) for number in text.split(",")[:-1]]
    return [(origin + time, n) for time, n in zip(numbers[::2], numbers[1::2], strict=True)]


def _curve(journal: Journal, unwritten: list[Point]) -> Curve:
    summary = Curve(_pairs(journal.summary, journal.origin) or [(journal.origin - 1, 0)])
    changes = _pairs(journal.changes, journal.origin) + unwritten
    # A refusal must not be dated before its send, which may have been written with a later one.
    changes = [(time + SLICE * (count < 0), count) for time, count in changes]
    # A point just before each change makes it a step.
    marks = [(time, 0.0) for time, _ in summary] + [(time - 1, 0.0) for time, _ in changes]
    marks = sorted(marks + changes, key=itemgetter(0))
    changed = accumulate(count for _, count in marks)
    totals = [summary.at(time) + more for (time, _), more in zip(marks, changed, strict=True)]
    # A refusal may be dated a little after its send, but a running total never falls.
    totals = list(accumulate(reversed(totals), min))[::-1]
    last = len(totals) - 1
    return Curve(
        (time, totals[place])
        for place, (time, _) in enumerate(marks)
        if place in (0, last) or totals[place + 1] - totals[place - 1] > 0.01
    )

import random

import pytest

from delivery.learning import journal
from delivery.learning.curve import Curve
from delivery.learning.terms import Journal
from delivery.learning.tuning import MOST_POINTS
from tests.learning.support import evenly, journal_of


@pytest.mark.parametrize(
    ("time", "total"), [(0, 0), (1009, 0), (1010, 5), (1400, 5), (1500, 6), (1999, 6), (2000, 10)]
)
def test_changes_are_steps_and_refusals_are_taken_back(time, total):
    log = Journal(1000, changes="10,8,500,1,12,-3,", time=2000, count=4)
    assert journal.read(log).at(time) == total


def test_a_refusal_dated_just_before_its_send_does_not_rewrite_earlier_totals():
    log = Journal(1000, changes="10,5,500,8,495,-7,", time=2000, count=0)
    assert [journal.read(log).at(time) for time in (1000, 1400, 1600)] == [0, 5, 6]


# Ten requests in the first second, none in the next, and thirty in the third.
@pytest.mark.parametrize(
    ("ask", "answer"),
    [
        (lambda curve: curve.at(2500), 25),
        (lambda curve: curve.time_of(10), 2000),
        (lambda curve: curve.rate_before(3000, 15), 0.03),
        (lambda curve: curve.part(500, 2500).count, 20),
        (lambda curve: curve.fullest(2500, curve), 35),
        (lambda curve: curve.debt(0.02, 15), (10, 10)),
        (lambda curve: curve.debt(0.005, 0), (25, 25)),
    ],
)
def test_what_a_curve_says(ask, answer):
    assert ask(Curve([(0, 0), (1000, 10), (2000, 10), (3000, 40)])) == pytest.approx(answer)


@pytest.mark.parametrize("seed", range(4))
def test_summaries_stay_small_and_keep_the_latest_bursts_exact(seed):
    dice, summary, start_s, totals = random.Random(seed), "", 0, [0]
    for _ in range(60):
        sends = evenly(start_s, dice.randint(20, 96), dice.choice([30, 100]))
        log, start_s = journal_of(sends), sends[-1] + dice.choice([3, 10])
        log.summary = summary
        summary = journal.summarise(log, start_s * 1000)
        totals.append(totals[-1] + len(sends))
        curve = journal.read(Journal(0, summary))
        assert summary.count(",") <= 2 * MOST_POINTS
        assert curve.at(sends[0] * 1000 - 500) == pytest.approx(totals[-2], abs=1)
        assert curve.at(start_s * 1000) == totals[-1]

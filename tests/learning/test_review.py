import random
from itertools import pairwise

import pytest

from delivery.learning import review
from delivery.learning.terms import Block, Finding, RateRule, SlotsRule, WindowRule
from tests.learning.support import History, evenly


# Each row: the sends that were served, when the limit reopened, and the window's limit and span.
@pytest.mark.parametrize(
    ("served", "reopened_s", "limit", "span_s"),
    [
        (evenly(0, 60, 200), 3.01, 60, 3),
        (evenly(0, 200, 100), 5.01, 200, 5),
        (evenly(0, 100, 20), 60.05, 100, 60),
        (evenly(0, 500, 50), 3600.05, 500, 3600),
        (evenly(0, 40, 200), 17.01, 40, 17),
    ],
)
def test_a_burst_and_a_long_block_show_a_window(served, reopened_s, limit, span_s):
    revision = History().block(served, reopened_s)
    assert (revision.rule.limit, revision.rule.span) == (limit, span_s * 1000)
    assert sum(revision.usage.log.slices[1::2]) == pytest.approx(limit)
    assert not revision.restarts_slowly


@pytest.mark.parametrize(("served", "remembers"), [(0, False), (2, True)])
def test_too_few_successes_show_no_rule(served, remembers):
    revision = History().block(evenly(0, served, 100), 5)
    assert (revision.rule, bool(revision.memory)) == (None, remembers)
    assert revision.restarts_slowly


def test_one_brief_block_starts_a_search_above_the_recent_rate():
    rule = History().block(evenly(0, 100, 100), 1.05).rule
    assert (rule.low, rule.rates[0] * 1000) == (0, pytest.approx(143, abs=2))


def drain_bucket(history, rate, depth, per_second, level):
    """Sends until a bucket that holds `level` refuses, and returns what it holds on reopening."""
    count = int((level - 1) / (1 - rate / per_second)) + 1
    served = evenly(history.began_s, count, per_second)
    left = level - count + rate * (served[-1] + 0.1 - history.began_s)
    history.block(served, served[-1] + 0.1)
    return min(left, depth)


@pytest.mark.parametrize(("rate", "depth"), [(20, 40), (50, 100), (100, 30)])
def test_blocks_at_several_paces_show_a_buckets_rate(rate, depth):
    history, level = History(), depth
    for faster in (10, 1.1, 1.02, 1.01):
        level = drain_bucket(history, rate, depth, faster * rate, level)
    rule = history.rule
    assert isinstance(rule, RateRule)
    assert 0.96 * rate < rule.low * 1000 <= rate
    assert rule.burst < depth
    assert all(one < other for one, other in pairwise(rule.sends))
    assert all(one <= other for one, other in pairwise(rule.rates))
    assert rule.rates[-1] >= 16 * rule.high


def test_a_window_that_reopens_on_whole_multiples_of_its_span_is_on_the_clock():
    history = History()
    history.began_s = 105
    # No sliding window would serve the early sends and a whole burst just after them.
    for start_s, early in ((105, 0), (115, 90), (125, 30)):
        served = evenly(start_s - 0.5, early, 200) + evenly(start_s + 0.1, 100, 200)
        history.block(served, start_s + 5.02)
    assert (history.rule.limit, history.rule.span, history.rule.on_clock) == (100, 5000, True)


def a_window():
    history = History()
    history.block(evenly(0, 50, 200), 5.01)
    return history


# Each row: the wait that the test drew and how far it overran, then what follows.
@pytest.mark.parametrize(
    ("wait", "overrun", "is_trusted", "rest_s"),
    [
        (None, 0, True, 9.375),
        (4000, 10, True, 9.375),
        (4000, 900, True, 26.405),
        (9000, 5000, False, 149.405),
    ],
)
def test_a_refused_test_is_repeated_later_the_more_it_cost(wait, overrun, is_trusted, rest_s):
    history = History()
    history.block(evenly(0, 50, 200), 5.01, wait_s=5)  # unlike these waits, so it is no lockout
    revision = history.tell(100, Finding("failed", wait=wait, overrun=overrun))
    assert revision.usage is None
    assert (revision.rule.is_trusted, revision.rule.limit) == (is_trusted, 50)
    assert revision.rule.test_after == pytest.approx((100 + rest_s) * 1000)


@pytest.mark.parametrize(("age_s", "rest_s"), [(6, 11.375), (20, 39.375), (100, 49.375)])
def test_a_young_window_is_tested_again_within_twice_its_age(age_s, rest_s):
    history = History()
    history.block(evenly(0, 10, 200), 5.01, wait_s=5)
    rule = history.tell(age_s, Finding("failed", wait=4000, overrun=10)).rule
    assert rule.test_after == pytest.approx((age_s + rest_s) * 1000)


@pytest.mark.parametrize(
    ("wait_s", "searches"), [(1, [True, True]), (2, [False, True]), (None, [False, False])]
)
def test_a_few_successes_between_named_waits_settle_no_rate(wait_s, searches):
    history = History()
    history.block(evenly(0, 10, 200), 0.15, wait_s=wait_s)  # which starts a search
    rules = [
        history.block(served, served[-1] + 0.1, wait_s=wait_s).rule
        for served in ([1.1, 1.11], [4.5])
    ]
    assert [rule.low == 0 for rule in rules] == searches


def test_a_served_test_ends_the_window_and_a_later_finding_does_not_bring_it_back():
    history = History()
    history.block(evenly(0, 49, 200), 5.01)
    assert isinstance(history.rule, WindowRule)
    rule = history.tell(6, Finding("passed"), Finding("failed")).rule
    assert (rule.low, rule.rates[0] * 1000) == (0, 20)


def test_the_search_past_a_window_that_was_borne_out_starts_at_twice_its_rate():
    history = History()
    history.block(evenly(0, 9, 200), 10.01, wait_s=10)
    history.tell(11, Finding("failed", wait=9000))
    assert history.tell(60, Finding("passed")).rule.rates[0] * 1000 == pytest.approx(1.8)


def test_like_crowds_show_slots_and_one_more_is_tried_after_each_run():
    history = History()
    for count, per_second in ((30, 300), (90, 40), (100, 70), (80, 30)):
        served = evenly(history.began_s, count, per_second)
        history.block(served, served[-1] + 0.05, crowd=20)
    limit = history.rule.limit
    assert isinstance(history.rule, SlotsRule)
    assert 13 <= limit < 20
    # Each row: how the test fared; then the slots allowed and proven, and the run that is needed.
    for kind, allowed, proven, run in (
        ("passed", 1, 0, 50),
        ("failed", 0, 0, 100),
        ("failed", 0, 0, 100),
        ("passed", 1, 0, 100),
        ("passed", 2, 1, 50),
    ):
        assert history.tell(20, Finding(kind)).rule == SlotsRule(
            limit + allowed, limit + proven, run
        )


# The stretch began at 0 and was refused at 0.5 s. Each row: the time now, and of the next probe.
@pytest.mark.parametrize(
    ("now_s", "probe_s"),
    [(0.51, 0.75), (0.76, 1.1), (1.11, 2.1), (7.11, 9.1), (9.11, 10.1), (52, 60.1), (200, 234.1)],
)
def test_probes_back_off_but_miss_no_usual_window(now_s, probe_s):
    block = Block(0, 500, now_s * 1000, now_s * 1000, float("inf"), needs_probe_time=True)
    assert review(History().case(now_s, block=block)).probe_at == pytest.approx(probe_s * 1000)


# The same, for a stretch that began at 00:30:25 on the clock.
@pytest.mark.parametrize(
    ("now_s", "probe_s"), [(1831, 1832.1), (1857, 1860.1), (1915, 1915.1), (3500, 3600.1)]
)
def test_probes_miss_no_end_of_a_minute_or_hour_on_the_clock(now_s, probe_s):
    now = now_s * 1000
    block = Block(1_825_000, 1_825_500, now, now, float("inf"), needs_probe_time=True)
    assert review(History().case(now_s, block=block)).probe_at == pytest.approx(probe_s * 1000)


def test_a_distant_upstreams_first_window_is_probed_later_by_the_time_to_connect():
    block = Block(0, 500, 9400, 9400, float("inf"), needs_probe_time=True)
    assert review(History().case(9.5, block=block, refusal_took=120)).probe_at == 10_270


@pytest.mark.parametrize("seed", range(10))
def test_any_run_of_blocks_gives_a_rule_that_lets_something_through(seed):
    dice, history = random.Random(seed), History()
    for _ in range(6):
        served = evenly(history.began_s, dice.choice([0, 1, 5, 80]), dice.choice([0.1, 20, 1e4]))
        reopened_s = max([history.began_s, *served]) + dice.choice([0.01, 1, 7, 4000])
        revision = history.block(served, reopened_s, dice.randint(1, 30), dice.choice([None, 1]))
        assert revision.rule is None or 0 < revision.usage.rate < float("inf")
        history.tell(reopened_s, Finding(dice.choice(["passed", "failed"])))


def test_a_lane_that_others_leave_nothing_still_tries_once_in_each_wait():
    history = History()
    history.block([0, 0.01], 5, wait_s=5)
    history.block([5.1], 11, wait_s=5)
    assert history.block([], 27, wait_s=3).rule.low >= 0.99 / 5000

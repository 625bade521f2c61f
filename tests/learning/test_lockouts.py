import pytest

from delivery.learning.terms import Finding, RateRule
from tests.learning.support import History, evenly


def locked_out(limit=50, wait_s=20):
    history = History()
    history.block(evenly(0, limit, 200), 20.01, wait_s=wait_s)
    return history


def spans_of(rule):
    """In seconds: the one in force, and the one that a test tries."""
    return round(rule.span / 1020), rule.test_lead and round((rule.span - rule.test_lead) / 1020)


def test_the_span_is_found_by_bisection_and_the_last_that_was_served_is_kept():
    history = locked_out()
    assert spans_of(history.rule) == (20, 5)
    assert spans_of(history.tell(25, Finding("passed")).rule) == (5, 2)
    rule = history.tell(27, Finding("failed", wait=20_000)).rule
    assert (rule.limit, spans_of(rule)[0], rule.test_after) == (50, 5, 627_000)


def test_a_try_that_was_too_short_is_followed_by_a_longer_one():
    history = locked_out()
    history.tell(25, Finding("failed", wait=20_000))
    rule = history.block(evenly(20.1, 50, 200), 45, wait_s=20).rule
    assert (spans_of(rule), rule.test_after) == ((20, 10), 45_000)


def test_a_limit_that_nobody_would_choose_is_first_tested_as_any_window_is():
    assert isinstance(locked_out(47).tell(21, Finding("passed")).rule, RateRule)
    history = locked_out(47)
    assert history.rule.test_lead is None
    history.tell(21, Finding("failed", wait=20_000))
    assert spans_of(history.block(evenly(20.1, 47, 200), 41, wait_s=20).rule) == (20, 5)


@pytest.mark.parametrize(("wait_s", "then_named"), [(20, 15_000), (None, None)])
def test_a_true_window_clears_itself_by_one_test(wait_s, then_named):
    rule = locked_out(wait_s=wait_s).tell(25, Finding("failed", wait=then_named)).rule
    assert (rule.span, rule.test_lead, rule.is_trusted) == (20_000, None, True)


@pytest.mark.parametrize(("reopened_s", "is_lockout"), [(41, True), (60, False)])
def test_a_bare_block_is_no_lockout_if_it_outlasts_one(reopened_s, is_lockout):
    history = locked_out(47, wait_s=None)
    history.tell(21, Finding("failed"))
    rule = history.block(evenly(20.1, 47, 200), reopened_s).rule
    assert bool(rule.test_lead) == is_lockout


def test_a_lockout_that_never_recurs_is_doubted_sooner():
    history = locked_out()
    for time_s in (25, 27, 28):
        rule = history.tell(time_s, Finding("passed")).rule
    assert (spans_of(rule), rule.test_after) == ((1, None), 228_000)
    assert isinstance(history.tell(230, Finding("passed")).rule, RateRule)


@pytest.mark.parametrize(("served", "limit", "span_s"), [(120, 50, 6), (30, 30, 5)])
def test_a_lockout_that_no_test_began_makes_the_rule_more_careful(served, limit, span_s):
    history = locked_out()
    history.tell(25, Finding("passed"))
    sends = evenly(25, served, 5)
    rule = history.block(sends, sends[-1] + 20, wait_s=20).rule
    assert (rule.limit, spans_of(rule)[0]) == (limit, span_s)

"""The pacing as a whole, in virtual time. benchmarks/pacing runs many more such cases."""

from statistics import quantiles

import pytest

from benchmarks.pacing.limiters import Limiter
from benchmarks.pacing.scenarios import backlogs, others
from benchmarks.pacing.simulator import Scenario, simulate

BACKLOGS = backlogs(20, 5, 50) | others(6, 0.3)


@pytest.mark.parametrize(
    ("upstream", "most_refused", "least_pace"),
    [
        ("announced: sliding window", 0, 0.97),
        ("announced: token bucket", 0, 0.97),
        ("announced: two policies", 0.002, 0.97),
        ("announced: epoch resets", 0, 0.82),
        ("Retry-After: sliding window", 0.05, 0.9),
        ("Retry-After: bucket", 0.05, 0.9),
        ("bare 429: fixed window", 0.06, 0.9),
        ("bare 429: bucket", 0.06, 0.9),
        ("bare 429: requests at once", 0.03, 0.85),
    ],
)
def test_a_backlog_uses_the_quota_and_is_seldom_refused(redis, upstream, most_refused, least_pace):
    outcome = simulate(BACKLOGS[upstream], redis, seed=0)
    assert outcome.refusals_per_job <= most_refused
    assert outcome.pace >= least_pace


def test_stray_refusals_do_not_slow_a_lane(redis):
    clean, strays = (
        simulate(Scenario(Limiter(), 1500, 0.2, stray_share=share, backoff_s=0.1), redis, seed=0)
        for share in (0, 0.01)
    )
    assert strays.strays > 5
    assert strays.actual_s < clean.actual_s / 0.9


@pytest.mark.parametrize("upstream", ["announced: sliding window", "announced: bucket"])
def test_traffic_under_the_limit_gains_no_delay(redis, upstream):
    outcome = simulate(backlogs(40, 5, 100, arrivals_per_s=20, jobs=150)[upstream], redis, seed=0)
    assert quantiles(outcome.first_waits, n=100)[-1] < 0.03  # the simulated worker's own time


def test_a_bucket_that_refills_far_faster_than_guessed_is_measured(redis):
    scenarios = backlogs(30, 3, 60, latency_s=0.05, change=(10, 2), jobs=1400)
    assert simulate(scenarios["announced: bucket with no reset"], redis, seed=1000).pace > 0.85


def test_stray_refusals_that_name_a_wait_teach_no_limit_beside_an_announced_one(redis):
    strays = {"stray_share": 0.05, "stray_headers": {"Retry-After": "1"}, "backoff_s": 0.5}
    scenario = backlogs(6, 10, 60, jobs=900, **strays)["announced: fixed window"]
    assert simulate(scenario, redis, seed=1).pace > 0.9

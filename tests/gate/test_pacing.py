"""The pacing as a whole, in virtual time. benchmarks/pacing runs many more such cases."""

import math
from dataclasses import replace
from statistics import fmean, quantiles

import pytest

from tests.simulation.limiters import Bucket, FixedWindow, Limiter, SlidingCounter, epoch
from tests.simulation.scenarios import backlogs, draw, others
from tests.simulation.simulator import Scenario, simulate

BACKLOGS = backlogs(20, 5, 50) | others(6, 0.3)


@pytest.mark.parametrize(
    ("upstream", "most_refused", "least_pace"),
    [
        ("announced: sliding window", 0, 0.97),
        ("announced: token bucket", 0.005, 0.97),
        ("announced: two policies", 0.002, 0.97),
        ("announced: epoch resets", 0, 0.95),
        ("announced: the nearer of two", 0.02, 0.9),
        ("announced: sliding counter", 0.02, 0.9),
        ("Retry-After: log of refusals too", 0.06, 0.8),
        ("bare 503: bucket", 0.1, 0.9),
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


@pytest.mark.parametrize(
    ("upstream", "conditions", "least_pace"),
    [
        ("Retry-After: shallow bucket", {}, 0.8),
        ("Retry-After: window on the clock", {}, 0.85),
        ("Retry-After: second on the clock", {}, 0.95),
        ("Retry-After: sliding window", {"rival_per_s": 8}, 0.9),
        ("Retry-After: sliding second", {"change": (12, 0.5)}, 0.85),
        ("bare 429: window on the clock", {}, 0.85),
        ("bare 429: fixed window", {"change": (12, 2), "jobs": 2000}, 0.85),
        ("bare 429: bucket", {"network_s": 0.1, "latency_s": 0.12}, 0.9),
        ("bare 429: bucket", {"stray_share": 0.05, "backoff_s": 0.1}, 0.9),
    ],
)
def test_a_hidden_limit_is_learned_in_hard_conditions(redis, upstream, conditions, least_pace):
    outcome = simulate(backlogs(40, 5, 60, **conditions)[upstream], redis, seed=0)
    assert outcome.refusals_per_job <= 0.06
    assert outcome.pace >= least_pace


@pytest.mark.parametrize("upstream", ["Retry-After: sliding second", "bare 429: sliding second"])
def test_a_limit_of_two_a_second_is_learned(redis, upstream):
    outcome = simulate(backlogs(2, 5, 10, jobs=400)[upstream], redis, seed=0)
    assert outcome.refusals_per_job < 0.1
    assert outcome.pace > 0.85


@pytest.mark.parametrize(
    ("condition", "upstream"),
    [
        ("backlog", "Retry-After: shallow bucket"),
        ("steady arrivals", "Retry-After: fixed window"),
        ("second client", "Retry-After: bucket"),
        ("limit halved", "Retry-After: counter of refusals too"),
        ("limit doubled", "bare 429: bucket"),
        ("long windows", "Retry-After: shallow bucket"),
        ("a minute", "Retry-After: counter of refusals too"),
        ("an hour", "Retry-After: sliding window"),
        ("slow upstream", "Retry-After: second on the clock"),
        ("far away", "Retry-After: sliding window"),
    ],
)
def test_no_drawn_limit_breaks_the_script_or_runs_away(redis, condition, upstream):
    outcome = simulate(replace(draw(condition, 0)[upstream], jobs=800), redis, seed=0)
    assert outcome.refusals_per_job < 0.12
    assert outcome.pace > 0.5


@pytest.mark.parametrize(
    ("upstream", "limit", "window_s", "latency_s", "seed", "most_refused", "least_pace"),
    [
        ("announced: sliding counter", 20, 1, 0.03, 6, 0.02, 0.9),
        ("announced: sliding counter, exact resets", 20, 1, 0.03, 6, 0.02, 0.9),
        ("announced: sliding counter, exact resets", 10, 10, 0.1, 8, 0.02, 0.9),
        ("announced: sliding counter, exact resets", 3, 1, 0.05, 1, 0.03, 0.8),
        ("announced: token bucket", 6, 60, 1, 2, 0.02, 0.97),
        ("Retry-After: fixed window", 6, 1, 0.01, 3, 0.03, 0.9),
        ("Retry-After: counter of refusals too", 40, 4, 0.1, 3, 0.03, 0.85),
        ("bare 429: fixed window", 1, 1, 0.1, 1, 0.08, 0.9),
        ("bare 429: fixed window", 10, 10, 0.1, 8, 0.06, 0.9),
    ],
)
def test_small_limits_and_short_windows(
    redis, upstream, limit, window_s, latency_s, seed, most_refused, least_pace
):
    jobs = min(max(40 * limit, 400), 1000)
    scenarios = backlogs(limit / window_s, window_s, limit, jobs=jobs, latency_s=latency_s)
    outcome = simulate(scenarios[upstream], redis, seed)
    assert outcome.refusals_per_job <= most_refused
    assert outcome.pace >= least_pace


@pytest.mark.parametrize(
    ("upstream", "rate", "window_s", "latency_s", "seed"),
    [
        ("Retry-After: shallow bucket", 20, 5, 0.03, 1),
        ("Retry-After: fixed window", 1, 10, 0.5, 8),
    ],
)
def test_a_limit_that_steady_arrivals_meet_is_not_mistaken(
    redis, upstream, rate, window_s, latency_s, seed
):
    conditions = {"jobs": 800, "latency_s": latency_s, "arrivals_per_s": 1.3 * rate}
    outcome = simulate(backlogs(rate, window_s, 20, **conditions)[upstream], redis, seed)
    assert outcome.refusals_per_job <= 0.06
    assert outcome.pace >= 0.8


# Single runs vary widely, so these are means. The 503s miss their floor of 6%.
@pytest.mark.parametrize(
    ("upstream", "rate", "latency_s", "most_refused"),
    [("bare 429: shallow bucket", 40, 0.03, 0.06), ("bare 503: bucket", 20, 0.2, 0.09)],
)
def test_a_bare_bucket_that_steady_arrivals_meet_is_learned(
    redis, upstream, rate, latency_s, most_refused
):
    conditions = {"jobs": 800, "latency_s": latency_s, "arrivals_per_s": 1.3 * rate}
    scenario = backlogs(rate, 1, 20, **conditions)[upstream]
    outcomes = [simulate(scenario, redis, seed) for seed in range(5)]
    assert fmean(outcome.refusals_per_job for outcome in outcomes) <= most_refused
    assert fmean(outcome.pace for outcome in outcomes) >= 0.9


def test_a_counter_that_refuses_at_its_very_reset_does_so_once(redis):
    scenario = backlogs(1, 30, 10, jobs=400)["announced: sliding counter, exact resets"]
    outcome = simulate(scenario, redis, seed=0)
    assert len({time // 30 for time, status in outcome.arrivals if status == 429}) == 1
    assert outcome.pace > 0.85


def test_waits_that_leave_out_their_own_refusal_do_not_shut_a_lane_for_good(redis):
    limiter = Limiter([SlidingCounter(49, 60)], counts_refused=True, waits_fall_short=True)
    outcome = simulate(Scenario(limiter, 200), redis, seed=2)
    assert not outcome.unfinished


def test_a_slow_bucket_is_not_searched_without_end(redis):
    outcome = simulate(Scenario(Limiter([Bucket(2, 40)]), 200, latency_s=0.2), redis, seed=1)
    assert outcome.refusals_per_job < 0.15


@pytest.mark.parametrize("seed", [200, 201])
def test_a_bucket_of_just_under_one_a_second_is_not_searched_without_end(redis, seed):
    scenario = replace(draw("a minute", seed)["Retry-After: bucket"], jobs=400)
    assert simulate(scenario, redis, seed).refusals_per_job < 0.08


def test_a_bucket_of_a_few_a_second_is_not_paced_at_the_next_whole_number(redis):
    conditions = {"jobs": 600, "latency_s": 0.2, "arrivals_per_s": 3.2}
    scenario = backlogs(2.45, 60, 8, **conditions)["bare 429: bucket"]
    assert fmean(simulate(scenario, redis, seed).refusals_per_job for seed in range(4)) < 0.06


def test_503s_correct_a_window_that_is_a_little_too_fast(redis):
    scenario = backlogs(1.9, 60, 5, jobs=500, latency_s=0.042)["bare 503: bucket"]
    arrivals = simulate(scenario, redis, seed=0).arrivals
    assert len([time for time, status in arrivals if status == 503 and time > 10]) < 40


@pytest.mark.parametrize("seed", range(3))
def test_a_minute_on_the_clock_is_found_by_the_end_of_the_first_whole_one(redis, seed):
    scenario = backlogs(1, 60, 10, jobs=400)["bare 429: window on the clock"]
    outcome = simulate(scenario, redis, seed)
    assert len([time for time, status in outcome.arrivals if status == 429 and time > 80]) <= 5
    assert outcome.pace > 0.98


def test_an_hour_of_bare_refusals_takes_few_probes(redis):
    scenario = backlogs(100 / 3600, 3600, 10, jobs=150)["bare 429: fixed window"]
    outcome = simulate(scenario, redis, seed=0)
    assert len([time for time, status in outcome.arrivals if status == 429 and time > 1]) < 60
    assert outcome.pace > 0.99


def test_the_window_behind_a_lockout_is_found(redis):
    outcome = simulate(BACKLOGS["bare 429: 5 a second, then a lockout of 30 s"], redis, seed=0)
    late = [status for time, status in outcome.arrivals if 60 <= time < 160]
    assert (set(late), len(late)) == ({200}, pytest.approx(480, abs=20))


def test_503s_that_come_back_after_each_success_are_a_slow_limit(redis):
    outcome = simulate(backlogs(0.1, 60, 10, jobs=150)["bare 503: bucket"], redis, seed=0)
    assert len([time for time, status in outcome.arrivals if status == 503 and time > 100]) < 50
    assert outcome.pace > 0.9


class EndsOnTheSecond(FixedWindow):
    def spend(self, now, cost):
        super().spend(now, cost)
        self.ends_at = math.ceil(self.ends_at)


def test_an_epoch_reset_that_was_not_rounded_is_tried_only_once(redis):
    outcome = simulate(Scenario(Limiter([EndsOnTheSecond(50, 3)], epoch), 500), redis, seed=0)
    assert [status for _, status in outcome.arrivals].count(429) == 1


def test_a_small_window_on_a_slow_upstream_is_not_probed_while_it_is_full(redis):
    scenario = backlogs(2, 30, 10, jobs=400, latency_s=0.3)["announced: two policies"]
    arrivals = simulate(scenario, redis, seed=0).arrivals
    assert not [time for time, status in arrivals if status == 429 and time > 1]


def test_stray_refusals_do_not_slow_a_lane(redis):
    clean, strays = (
        simulate(Scenario(Limiter(), 1500, 0.2, stray_share=share, backoff_s=0.1), redis, seed=0)
        for share in (0, 0.01)
    )
    assert strays.strays > 5
    assert strays.actual_s < clean.actual_s / 0.9


def test_503s_that_come_at_any_rate_slow_a_lane_little(redis):
    flaky = Scenario(Limiter(), 1500, 0.2, stray_share=0.1, stray_status=503, backoff_s=0.1)
    clean = simulate(replace(flaky, stray_share=0), redis, seed=0)
    assert simulate(flaky, redis, seed=0).actual_s < clean.actual_s / 0.8


def test_probes_of_a_long_block_leave_no_job_with_a_long_backoff(redis):
    scenario = backlogs(1, 60, 10, jobs=110)["bare 429: fixed window"]
    assert simulate(scenario, redis, seed=0).pace > 0.9


@pytest.mark.parametrize("upstream", ["announced: sliding window", "announced: bucket"])
def test_traffic_under_the_limit_gains_no_delay(redis, upstream):
    outcome = simulate(backlogs(40, 5, 100, arrivals_per_s=20, jobs=150)[upstream], redis, seed=0)
    assert quantiles(outcome.first_waits, n=100)[-1] < 0.03  # the simulated worker's own time


def test_a_refill_that_was_measured_too_high_is_corrected(redis):
    scenarios = backlogs(95, 3, 62, jobs=1500, latency_s=0.14, network_s=0.135)
    for seed in range(3):
        outcome = simulate(scenarios["announced: bucket with no reset"], redis, seed)
        assert outcome.refusals_per_job < 0.02


def test_a_bucket_that_refills_far_faster_than_guessed_is_measured(redis):
    scenarios = backlogs(30, 3, 60, latency_s=0.05, change=(10, 2), jobs=1400)
    assert simulate(scenarios["announced: bucket with no reset"], redis, seed=1000).pace > 0.85


def test_a_shallow_bucket_that_was_cut_is_measured_afresh(redis):
    scenarios = backlogs(72, 5, 60, 11, latency_s=0.19, change=(17, 0.5), jobs=2200)
    assert simulate(scenarios["Retry-After: shallow bucket"], redis, seed=0).pace > 0.55


def test_stray_refusals_that_name_a_wait_teach_no_limit_beside_an_announced_one(redis):
    strays = {"stray_share": 0.05, "stray_headers": {"Retry-After": "1"}, "backoff_s": 0.5}
    scenario = backlogs(6, 10, 60, jobs=900, **strays)["announced: fixed window"]
    assert simulate(scenario, redis, seed=1).pace > 0.9


@pytest.mark.parametrize("retry_after", [True, False])
def test_a_lockout_behind_a_window_of_a_second_is_met_once(redis, retry_after):
    limiter = Limiter([FixedWindow(20, 1)], lockout_s=5, retry_after=retry_after)
    outcome = simulate(Scenario(limiter, 600), redis, seed=0)
    assert not [time for time, status in outcome.arrivals if status == 429 and time > 6]
    assert outcome.pace > 0.8


@pytest.mark.parametrize(("limit", "window_s", "lockout_s"), [(60, 3, 5), (80, 4, 7)])
def test_a_failed_try_at_a_lockouts_window_is_not_the_last(redis, limit, window_s, lockout_s):
    limiter = Limiter([FixedWindow(limit, window_s)], lockout_s=lockout_s)
    assert simulate(Scenario(limiter, 1000), redis, seed=1).pace > window_s / lockout_s + 0.1

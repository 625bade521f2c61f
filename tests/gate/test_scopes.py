"""Lanes and endpoints that do and don't share a quota, through the real gate in virtual time."""

import random
from collections import Counter
from dataclasses import replace
from statistics import fmean

import pytest

from tests.simulation import scopes, tenants
from tests.simulation.limiters import epoch
from tests.simulation.scoped import Request, Scoped, simulate
from tests.simulation.scopes import Terms, each_token, everyone

SMALL = Terms(jobs=380, tokens=6, tenants=2)


@pytest.mark.parametrize(
    ("name", "most_refusals"),
    [
        ("announced: each endpoint", 3),
        ("announced: an organisation", 6),
        ("announced: four routes", 6),
        ("announced: each tenant", 0),
        ("Retry-After: each endpoint", 40),
        ("Retry-After: an organisation", 60),
        ("Retry-After: an app over tenants", 70),
        ("bare 429: ever-new tokens", 90),
    ],
)
def test_a_scope_is_learned(redis, name, most_refusals):
    outcome = simulate(scopes.scopes(SMALL)[name], redis, seed=1)
    assert outcome.refusals <= most_refusals
    assert outcome.pace >= 0.75


def served_at(outcome, token):
    return [at for at, request in outcome.served if request.token == token]


@pytest.mark.parametrize(("announced", "earlier"), [(True, 0), (True, 40), (False, 100)])
def test_a_small_tenant_takes_turns_with_a_backlog(redis, announced, earlier):
    backlog = [Request("big", is_timed=False) for _ in range(2000)]
    backlog += [Request("small", is_timed=False) for _ in range(earlier)]
    later = [Request("small", due_at=14) for _ in range(10)]
    quota = SMALL.limiter(announced=announced), everyone
    outcome = simulate(Scoped(backlog + later, [quota]), redis, seed=1)
    assert not outcome.unfinished
    assert max(served_at(outcome, "small")) < 14 + 2 * SMALL.window_s


@pytest.mark.parametrize("announced", [True, False])
@pytest.mark.parametrize("is_call", [True, False])
def test_a_quiet_tenant_never_waits_for_others_who_share_a_quota(redis, announced, is_call):
    busy = [Request(f"t{n % 6}", is_timed=False) for n in range(1000)]
    quiet = [Request("quiet", due_at=1 + 1.3 * n, is_call=is_call) for n in range(10)]
    quota = SMALL.limiter(announced=announced), lambda request: request.token == "quiet"
    outcome = simulate(Scoped(busy + quiet, [quota]), redis, seed=1)
    served = [at for at, request in outcome.served if request.token == "quiet"]
    assert max(at - r.due_at for at, r in zip(served, quiet, strict=True)) < 0.1


@pytest.mark.parametrize("shape", ["fixed", "bucket"])
def test_backlogs_get_like_shares_of_one_quota(redis, shape):
    terms = Terms(40, 5, jobs=480, tokens=4, shape=shape)
    outcome = simulate(scopes.scopes(terms)["announced: an organisation"], redis, seed=1)
    shares = Counter(request.token for _, request in outcome.served[40:240])
    assert min(shares[f"t{n}"] for n in range(4)) >= 40


@pytest.mark.parametrize(
    "terms",
    [
        Terms(8, 1, jobs=500, latency_s=0.1, tokens=4),
        Terms(10, 1, jobs=500, latency_s=0.05, tokens=3, shape="bucket"),
        Terms(6, 3, jobs=400, tokens=4),
    ],
)
def test_a_budget_that_one_lanes_burst_could_spend_is_still_found_shared(redis, terms):
    outcome = simulate(scopes.scopes(terms)["announced: an organisation"], redis, seed=1)
    assert outcome.refusals_per_job <= 0.1
    assert outcome.pace >= 0.9


@pytest.mark.parametrize(
    ("terms", "name", "seed"),
    [
        (Terms(20, 1, 606, 0.2, shape="clock"), "four routes", 111),
        (Terms(80, 1, 1224, 0.01, tokens=12, shape="bucket"), "an organisation", 101),
    ],
)
def test_no_lane_keeps_to_what_the_others_once_left_it(redis, terms, name, seed):
    assert simulate(scopes.scopes(terms)[f"Retry-After: {name}"], redis, seed).pace > 0.65


@pytest.mark.parametrize(
    "name",
    ["announced: ever-new tokens", "announced: an organisation", "Retry-After: ever-new tokens"],
)
def test_many_workers_draw_as_few_refusals_as_one(redis, name):
    scenario = scopes.scopes(Terms(jobs=460))[name]
    one, many = (simulate(replace(scenario, workers=count), redis, 1) for count in (1, 8))
    assert many.refusals <= one.refusals + 20


@pytest.mark.parametrize(("name", "most_asks"), [("an organisation", 10), ("ever-new tokens", 20)])
def test_a_job_costs_few_asks_however_many_lanes_wait_for_its_bucket(redis, name, most_asks):
    scenario = scopes.scopes(Terms(20, 1, jobs=400, shape="bucket"))[f"announced: {name}"]
    outcome = simulate(scenario, redis, seed=1)
    assert outcome.asks <= most_asks * outcome.jobs
    assert outcome.pace >= 0.9


def test_routes_that_start_one_after_another_do_not_overrun_their_budget(redis):
    scenario = scopes.scopes(Terms(jobs=420, latency_s=0.06))["announced: four routes"]
    for request in scenario.requests:
        request.due_at = 0.03 * request.route
    assert simulate(scenario, redis, seed=3).refusals <= 8


def test_two_organisations_that_start_together_come_to_have_a_quota_each(redis):
    scenario = scopes.scopes(Terms(jobs=1620, tokens=8))["announced: two organisations"]
    outcome = simulate(scenario, redis, seed=1)
    assert outcome.refusals_per_job <= 0.02
    assert outcome.pace >= 0.93


@pytest.mark.parametrize("shape", ["fixed", "clock"])
def test_tenants_that_start_together_lose_no_window(redis, shape):
    requests = [Request(f"t{n % 3}") for n in range(3 * 150)]
    quota = Terms(limit=40, shape=shape).limiter(announced=False), each_token
    learning, alone = (
        simulate(Scoped(requests, [quota]), redis, seed=1, learns=learns)
        for learns in (True, False)
    )
    assert learning.actual_s < alone.actual_s + SMALL.window_s / 2


@pytest.mark.parametrize("told", ["announced", "Retry-After"])
def test_a_tenant_escapes_the_rule_that_an_organisation_made(redis, told):
    companies = tenants.companies(Terms(limit=20, window_s=5), random.Random(1))
    scenario = companies[f"{told}: a backlog beside an organisation"]
    assert tenants.delay_of_the_worst_off(scenario, redis, seed=1) < 0.5


def test_a_reset_that_is_an_instant_parts_no_endpoints_by_its_rounding(redis):
    scenario = scopes.draw("other limiters", 3001)["announced: all endpoints"]
    assert scenario.quotas[0][0].dialect is epoch
    assert simulate(scenario, redis, seed=3001).refusals_per_job < 0.02


@pytest.mark.parametrize(
    ("terms", "name"),
    [
        (Terms(20, 1, jobs=490), "announced: ever-new tokens"),
        (Terms(20, 1, jobs=490), "announced: each endpoint"),
        (Terms(20, 1, jobs=490), "Retry-After: each endpoint"),
        (Terms(20, 1, jobs=490), "Retry-After: an organisation"),
        (Terms(20, 1, jobs=490), "Retry-After: each tenant"),
        (Terms(shape="bucket", jobs=490), "Retry-After: an organisation"),
    ],
)
def test_a_scope_is_learned_where_waits_last_a_second(redis, terms, name):
    outcome = simulate(scopes.scopes(terms)[name], redis, seed=1)
    assert outcome.refusals_per_job < 0.2
    assert outcome.pace >= 0.6


@pytest.mark.parametrize(
    ("told", "seed"),
    [
        *(("Retry-After", seed) for seed in (3001, 3003, 5002, 7004, 7010, 9140)),
        *(("announced", seed) for seed in (9212, 9221)),
    ],
)
def test_a_tenant_that_starts_with_an_organisation_is_soon_set_free(redis, told, seed):
    scenario = tenants.draw(seed)[f"{told}: a backlog that starts with an organisation"]
    assert tenants.delay_of_the_worst_off(scenario, redis, seed) < 1


@pytest.mark.parametrize(("seed", "most_windows"), [(7015, 1), (7017, 1), (7030, 1), (7043, 3)])
def test_tenants_that_were_taken_for_part_of_an_organisation_get_out(redis, seed, most_windows):
    scenario = tenants.draw(seed)["Retry-After: three that start with an organisation"]
    delays = [tenants.delay_of_the_worst_off(scenario, redis, seed + run) for run in range(3)]
    assert fmean(delays) < most_windows


@pytest.mark.parametrize(
    ("seed", "company"),
    [
        (9239, "announced: three that start with an organisation"),
        (13079, "announced: three that start with an organisation"),
        (13058, "bare 429: three that start with an organisation"),
        (13088, "Retry-After: twenty backlogs"),
    ],
)
def test_tenants_with_a_few_requests_a_second_are_not_kept_in_a_pool(redis, seed, company):
    assert tenants.delay_of_the_worst_off(tenants.draw(seed)[company], redis, seed) < 1.5


@pytest.mark.parametrize("earlier", [[0], [0, 14], [0, 1, 16, 29, 44]])
def test_light_traffic_before_a_backlog_does_not_hide_a_sliding_window(redis, earlier):
    requests = [Request(due_at=at) for at in earlier + [45] * 200]
    quota = Terms(43, 60, shape="sliding").limiter(announced=False), everyone
    assert simulate(Scoped(requests, [quota]), redis, seed=1).pace > 0.95


@pytest.mark.parametrize(
    ("condition", "seed", "name"),
    [
        # A refused probe is no sign that a reset which was rounded up is exact.
        ("a second", 5, "announced: an organisation"),
        # A lane's own budget must not look shared because its count of sends began again.
        ("steady arrivals", 6000, "Retry-After: an app over tenants"),
        # Forty lanes must not all leave their common ramp just as their quota runs out.
        ("other limiters", 6000, "Retry-After: an organisation"),
    ],
)
def test_many_lanes_keep_their_pace_while_their_pool_forms(redis, condition, seed, name):
    outcome = simulate(scopes.draw(condition, seed)[name], redis, seed)
    assert outcome.refusals_per_job < 0.1
    assert outcome.pace > 0.8


@pytest.mark.parametrize("seed", [7007, 7037, 7043, 7049])
def test_tenants_that_are_served_while_an_organisation_is_refused_lose_little(redis, seed):
    scenario = tenants.draw(seed)["Retry-After: three that start with an organisation"]
    assert tenants.delay_of_the_worst_off(scenario, redis, seed) < 2.5


def test_twenty_tokens_are_found_to_share_a_quota_that_names_no_wait(redis):
    outcome = simulate(scopes.scopes(Terms())["bare 429: an organisation"], redis, seed=1)
    assert outcome.refusals_per_job < 0.15
    assert outcome.pace > 0.8


@pytest.mark.parametrize("condition", ["steady arrivals", "calls"])
def test_one_keys_routes_are_found_to_share_a_quota_that_names_no_wait(redis, condition):
    outcome = simulate(scopes.draw(condition, 18004)["bare 429: four routes"], redis, seed=18004)
    assert outcome.refusals_per_job < 0.12
    assert outcome.pace > 0.85


@pytest.mark.parametrize("condition", ["steady arrivals", "calls"])
@pytest.mark.parametrize("seed", range(2))
def test_a_few_busy_tokens_are_found_to_share_a_quota_that_names_no_wait(redis, condition, seed):
    dice, is_call = random.Random(seed), condition == "calls"
    requests = [
        Request(f"t{dice.randrange(6)}", due_at=dice.uniform(0, 30), is_call=is_call)
        for _ in range(1100)
    ]
    quota = Terms(120, 4).limiter(announced=False, names_wait=False), everyone
    outcome = simulate(Scoped(requests, [quota]), redis, seed)
    assert outcome.refusals_per_job < 0.1
    assert outcome.pace > 0.8


def test_tenants_whose_hourly_quotas_are_tested_together_are_not_joined(redis):
    scenario = scopes.scopes(Terms(240, 3600, 600, tenants=4))["bare 429: each tenant"]
    outcome = simulate(scenario, redis, seed=0)
    assert outcome.refusals < 4 * 75  # each finds its window once
    assert outcome.pace > 0.99


@pytest.mark.parametrize("traffic", ["backlogs", "one backlog", "calls"])
def test_one_keys_routes_that_have_quotas_of_their_own_lose_little(redis, traffic):
    scenario = tenants.draw(18001)[f"bare 429: one key's routes, with {traffic}"]
    assert tenants.delay_of_the_worst_off(scenario, redis, seed=18001) < 1


@pytest.mark.parametrize("company", ["a few backlogs", "three that start with an organisation"])
def test_bare_refusals_join_no_tenants_that_were_served_a_quota_of_their_own(redis, company):
    assert (
        tenants.delay_of_the_worst_off(tenants.draw(7002)[f"bare 429: {company}"], redis, 7002) < 1
    )


def test_tokens_that_always_draw_a_bare_429_do_not_hold_a_healthy_one(redis):
    dead = [Request(f"dead{n % 6}", is_timed=False) for n in range(300)]
    healthy = [Request("healthy", due_at=n / 20) for n in range(400)]
    spent = Terms(1, 3600).limiter(announced=False, names_wait=False)
    quota = spent, lambda request: request.token if request.token != "healthy" else None
    outcome = simulate(Scoped(dead + healthy, [quota]), redis, seed=1)
    assert max(at - n / 20 for n, at in enumerate(served_at(outcome, "healthy"))) < 2

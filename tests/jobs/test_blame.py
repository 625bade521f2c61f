"""A job pays only for its own faults."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from redis import Redis

from delivery.jobs.deliver.blame import Blame, FailingEndpoints, Spent, blame_for, charge
from delivery.sending.partitions import endpoint
from delivery.verdicts import Cause, Verdict, judge
from routes_app.limits import JOB_DEFAULTS
from tests.harness import Reply, Upstream, free_port, wait_until
from tests.jobs.support import (
    QUICK_RETRIES,
    change_route,
    drained,
    query,
    submit_batch,
    wait_for_counts,
)

DAY_S = 86400
AGE_OUTAGE = """
    local lane = cmsgpack.unpack(redis.call('GET', KEYS[1]))
    lane.unserved_since = lane.unserved_since - ARGV[1]
    redis.call('SET', KEYS[1], cmsgpack.pack(lane), 'KEEPTTL')
"""
SPENT_QUOTA = Reply(429, json={"error": {"code": "insufficient_quota"}})


def answered(status):
    return judge(status, [], now=0), status


def unanswered(cause):
    return Verdict(cause=cause, retry=True), None


def until_it_fails(verdict, status, policy=JOB_DEFAULTS):
    spent, blame = Spent(), blame_for(verdict, status, lane_is_held=False)
    while True:
        spent, decision = charge(spent, blame, verdict, policy, DAY_S)
        if not decision.retry:
            return spent


@pytest.mark.parametrize(
    "failure", [*map(answered, (500, 502, 504)), *map(unanswered, (Cause.TIMEOUT, Cause.BROKEN))]
)
def test_ten_failures_that_it_may_have_caused_end_a_job(failure):
    assert until_it_fails(*failure).requests == 10


@pytest.mark.parametrize(
    "failure", [*map(answered, (429, 503, 529)), unanswered(Cause.UNREACHABLE)]
)
def test_a_lone_job_outlasts_most_of_a_day_of_refusals_or_outage(failure):
    spent = until_it_fails(*failure)
    assert (spent.faults, spent.requests <= 200) == (0, True)
    assert 0.7 * DAY_S < spent.backoff_s < DAY_S
    assert until_it_fails(*failure, replace(JOB_DEFAULTS, max_backoff_s=5)).requests == 200


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(Blame), max_size=300), st.none() | st.integers(1, 20))
def test_probes_cost_nothing_unless_max_attempts_is_set(blames, most):
    policy = replace(JOB_DEFAULTS, max_attempts=most, max_faults=None) if most else JOB_DEFAULTS
    spent, (verdict, _) = Spent(), answered(500)
    for blame in blames:
        before, (spent, decision) = spent, charge(spent, blame, verdict, policy, DAY_S)
        if blame is Blame.LANE:
            assert (spent.faults, spent.backoff_s) == (before.faults, before.backoff_s)
            assert decision.retry == (spent.requests != most)
        if not decision.retry:
            break
    assert spent.requests <= most if most else spent.faults <= 10


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/v1/orders/42/items", "GET /v1/orders/*/items"),
        ("/v1beta/users/u_9f3/", "GET /v1beta/users/*/"),
        ("/v2.1/search", "GET /v2.1/search"),
        ("", "GET "),
    ],
)
def test_an_endpoint_is_the_path_without_its_ids(path, name):
    assert endpoint("GET", path) == name


def test_an_endpoints_streak_ends_with_a_success_another_cause_or_a_quiet_minute():
    seen = FailingEndpoints()
    for now, cause, streak in [
        (0, Cause.SERVER_ERROR, ("server_error", 0)),
        (50, Cause.RATE_LIMITED, ("server_error", 50)),
        (59, Cause.SERVER_ERROR, ("server_error", 59)),
        (120, Cause.SERVER_ERROR, ("server_error", 0)),
        (121, Cause.UNAUTHORIZED, ("unauthorized", 0)),
        (122, Cause.ACCEPTED, None),
    ]:
        seen.note("GET /", cause, now)
        assert seen.streak("GET /", now) == streak


@pytest.mark.parametrize("status", [429, 503, 529])
def test_refusals_and_outages_spend_no_attempts(relay, upstream, status):
    upstream.script(*[Reply(status)] * 11, Reply())
    job = relay.wait_for_job(relay.submit(relay.route(upstream.url, **QUICK_RETRIES)))
    assert job["attempts_count"] == 12


def test_a_lone_job_keeps_its_own_backoff_until_its_window_ends(relay):
    port = free_port()
    route = relay.route(f"http://127.0.0.1:{port}", retry_window_ms=1000, **QUICK_RETRIES)
    job = relay.wait_for_job(relay.submit(route), "failed")
    assert job["attempts_count"] > 15
    assert 900 < sum(attempt["wait_ms"] or 0 for attempt in job["attempts"]) < 1050
    change_route(relay, route, retry_window_ms=None)
    id = relay.submit(route)
    wait_until(lambda: relay.job(id)["attempts_count"] > 11)
    with Upstream(port=port):
        relay.wait_for_job(id)


def test_a_lone_job_that_always_draws_a_500_has_ten_attempts(relay, upstream):
    upstream.script(Reply(500))
    id = relay.submit(relay.route(upstream.url, **QUICK_RETRIES))
    assert relay.wait_for_job(id, "failed")["attempts_count"] == 10


def test_a_refused_job_goes_ahead_of_the_backlog_and_its_window_stands_still(relay, upstream):
    upstream.script(Reply(429), Reply())
    limits = [{"limit": 20, "window_ms": 1000}]
    route = relay.route(upstream.url, rate_limits=limits, retry_window_ms=100, **QUICK_RETRIES)
    submit_batch(relay, route, [{"body": n} for n in range(60)])
    assert drained(relay, route)["delivered"] == 60
    bodies = [request.body for request in upstream.requests]
    assert bodies.index(bodies[0], 1) < 30


def test_probes_of_a_spent_quota_use_up_no_window(relay, upstream):
    upstream.script(SPENT_QUOTA)
    route = relay.route(upstream.url, retry_window_ms=1)
    submit_batch(relay, route, [{}] * 3)
    upstream.wait_for(10)
    upstream.script(Reply())
    assert drained(relay, route)["delivered"] == 3


@pytest.mark.parametrize(
    "refusal", [Reply(401), SPENT_QUOTA, Reply(503)], ids=lambda reply: reply.status
)
def test_an_order_key_waits_whole_for_its_lane(relay, upstream, refusal):
    upstream.script(refusal)
    route, steps = relay.route(upstream.url, **QUICK_RETRIES), ["created", "paid", "shipped"]
    submit_batch(relay, route, [{"body": step, "order_key": "42"} for step in steps])
    wait_until(lambda: relay.get(f"/api/v1/routes/{route}/lanes").json()[0]["breaker_open"])
    upstream.wait_for(len(upstream.requests) + 3)
    upstream.script(Reply())
    assert drained(relay, route)["delivered"] == 3
    bodies = [request.body.decode() for request in upstream.requests]
    assert [step for step, _ in itertools.groupby(bodies)] == steps


@pytest.mark.parametrize("refusal", [Reply(401), SPENT_QUOTA], ids=lambda reply: reply.status)
def test_a_refused_credential_fails_a_job_that_is_alone(relay, upstream, refusal):
    upstream.script(refusal)
    job = relay.wait_for_job(relay.submit(relay.route(upstream.url)), "failed")
    assert job["attempts_count"] == 1


@pytest.mark.parametrize("status", [500, 401])
@pytest.mark.parametrize("more_behind", [0, 200])
def test_bad_jobs_hold_up_no_healthy_ones_and_still_end(relay, upstream, status, more_behind):
    upstream.handler = lambda request: Reply(status if "bad" in request.target else 200)
    route = relay.route(upstream.url, **QUICK_RETRIES)
    submit_batch(relay, route, [{"path": f"/bad/{n}"} for n in range(100)])
    upstream.wait_for(8)
    paths = [f"/good/{n}" for n in range(100)] + ["/bad/0"] * more_behind
    submit_batch(relay, route, [{"path": path} for path in paths])
    wait_for_counts(relay, route, delivered=100)
    assert drained(relay, route)["failed"] == 100 + more_behind


def test_a_second_expiry_holds_the_backlog_as_the_first_did(relay, upstream):
    upstream.script(Reply(401))
    route = relay.route(upstream.url, rate_limits=[{"limit": 100, "window_ms": 1000}])
    submit_batch(relay, route, [{"path": f"/{kind}"} for kind in "ab" * 75])

    def is_held():
        return relay.get(f"/api/v1/routes/{route}/lanes").json()[0]["breaker_open"]

    wait_until(is_held)
    upstream.wait_for(len(upstream.requests) + 3)
    upstream.script(*[Reply()] * 50, Reply(401))
    wait_for_counts(relay, route, delivered=50)
    wait_until(is_held)
    upstream.wait_for(len(upstream.requests) + 5)
    upstream.script(Reply())
    assert drained(relay, route)["delivered"] == 150


def test_an_earlier_expiry_is_not_held_against_a_job(relay, upstream):
    route = relay.route(upstream.url, rate_limits=[{"limit": 1, "window_ms": 1500}], paused=True)
    _, probed, _ = submit_batch(relay, route, [{}] * 3)
    query(
        relay,
        "UPDATE delivery_job SET tries = 1, probes = 1, last_cause = 'unauthorized',"
        " failing_since = now() - interval '1 hour' WHERE id = %s",
        probed,
    )
    upstream.script(Reply(), Reply(401), Reply())
    change_route(relay, route, paused=False)
    assert drained(relay, route)["delivered"] == 3


def test_bad_bodies_on_a_healthy_endpoint_end(relay, upstream):
    upstream.handler = lambda request: Reply(int(request.body))
    route = relay.route(upstream.url, **QUICK_RETRIES)
    submit_batch(relay, route, [{"body": 500}] * 20 + [{"body": 200}] * 50)
    healthy = 50

    # Failures that begin after a lane's last success look like an outage, so successes go on.
    def bad_ones_have_ended():
        nonlocal healthy
        healthy += len(submit_batch(relay, route, [{"body": 200}]))
        return relay.stats(route)["failed"] >= 20

    wait_until(bad_ones_have_ended, 60, interval=0.3)
    counts = drained(relay, route)
    assert (counts["failed"], counts["delivered"]) == (20, healthy)


def test_a_lane_with_no_success_for_seven_days_fails_its_jobs(relay, upstream):
    upstream.script(Reply(503))
    route = relay.route(upstream.url, **QUICK_RETRIES)
    ids = submit_batch(relay, route, [{}] * 300 + [{"order_key": "k"}] * 3)
    lane = int(relay.job(ids[0])["lane"], 16)

    def age_outage(days):
        with Redis.from_url(relay.redis_url) as redis:
            redis.eval(AGE_OUTAGE, 1, f"gate:lane:{lane}", days * DAY_S * 1000)

    upstream.wait_for(10)
    age_outage(6.9)
    upstream.wait_for(len(upstream.requests) + 2)
    assert relay.stats(route)["failed"] == 0
    age_outage(0.2)
    wait_for_counts(relay, route, failed=len(ids))
    assert {relay.job(id)["cause"] for id in ids[::101]} == {"lane_dead"}

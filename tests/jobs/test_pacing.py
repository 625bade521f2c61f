"""Pacing through a real Relay. tests/gate has the details, in virtual time."""

import time

from tests.harness import Reply, wait_until
from tests.jobs.support import change_route, submit_batch, wait_for_counts
from tests.simulation.limiters import Bucket, Limiter

SPENT_FOR_A_DAY = {"X-RateLimit-Limit": 9, "X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 86400}


def lane_of(relay, route):
    return next(iter(relay.get(f"/api/v1/routes/{route}/lanes").json()), {})


def test_a_lane_of_calls_that_is_held_for_a_day_says_when_it_will_try(relay, upstream):
    route = relay.route(upstream.url)
    upstream.script(Reply(200, SPENT_FOR_A_DAY), Reply())
    assert relay.get(f"/api/v1/relay/{route}").status_code == 200
    wait_until(lambda: lane_of(relay, route).get("budgets"))
    assert relay.get(f"/api/v1/relay/{route}").status_code == 429
    assert 0 < lane_of(relay, route)["next_probe_s"] <= 30
    assert len(upstream.requests) == 1


def test_a_backlog_moves_beside_a_caller_in_a_loop(relay, upstream):
    route = relay.route(upstream.url, rate_limits=[{"limit": 20, "window_ms": 1000}])
    submit_batch(relay, route, [{}] * 200)
    upstream.wait_for(1)
    before = len(upstream.requests)
    for _ in range(45):
        assert relay.get(f"/api/v1/relay/{route}/call").status_code == 200
    change_route(relay, route, paused=True)
    assert sum(request.target != "/call" for request in upstream.requests[before:]) >= 4


def test_503s_that_follow_the_rate_are_a_limit_and_those_that_stay_an_outage(relay, upstream):
    limiter = Limiter([Bucket(20, 0.5)], retry_after=False, status=503)
    upstream.handler = lambda request: Reply(*limiter.answer(time.monotonic()))
    route = relay.route(upstream.url, base_backoff_ms=50)
    submit_batch(relay, route, [{}] * 120)
    wait_until(lambda: lane_of(relay, route).get("learned_rate"))
    wait_for_counts(relay, route, delivered=120)
    assert not lane_of(relay, route)["breaker_open"]

    upstream.script(Reply(503))
    submit_batch(relay, route, [{}] * 20)
    wait_until(lambda: lane_of(relay, route)["breaker_open"])
    assert lane_of(relay, route)["learned_rate"] is None
    upstream.script(Reply())
    wait_for_counts(relay, route, delivered=140, failed=0)

"""Whose quota it is, through a real Relay: holds cover what their refusals cover, and no more."""

import itertools
import re
import threading
import time
from collections import Counter

import pytest

from tests.harness import Reply, wait_until
from tests.jobs.support import change_route, send_key, submit_batch, wait_for_counts
from tests.ops.visitor import administrator
from tests.simulation.limiters import FixedWindow, Limiter, ietf

HOUR = 3600


def counting(limit_of):
    """An upstream that announces hourly quotas. `limit_of` gives a request's quota and its size."""
    counters, ends_at = {}, time.monotonic() + HOUR

    def answer(request):
        quota, limit = limit_of(request)
        left = limit - next(counters.setdefault(quota, itertools.count(1)))
        reset = round(ends_at - time.monotonic() + 0.5)
        headers = {"X-RateLimit-Limit": limit, "X-RateLimit-Remaining": max(left, 0)}
        return Reply(200 if left >= 0 else 429, headers | {"X-RateLimit-Reset": reset})

    return answer


def by_endpoint(request):
    return request.target, 3 if request.target == "/export" else 1000


def call(relay, route, path="", token="a", **options):
    headers = {"Authorization": f"Bearer {token}"}
    return relay.get(f"/api/v1/relay/{route}{path}", headers=headers, **options)


def items(count, path="", token="a"):
    return [{"path": path, "headers": {"Authorization": f"Bearer {token}"}}] * count


def sent_to(upstream, target):
    return sum(request.target == target for request in list(upstream.requests))


def lanes_of(relay, route):
    return relay.get(f"/api/v1/routes/{route}/lanes").json()


def wait_until_held(relay, route):
    wait_until(
        lambda: any("upstream" in lane["waiting_because"] for lane in lanes_of(relay, route))
    )


def test_an_endpoints_spent_budget_holds_no_other(relay, upstream):
    upstream.handler, route = counting(by_endpoint), relay.route(upstream.url)
    assert [call(relay, route, "/export").status_code for _ in range(3)] == [200] * 3
    wait_until_held(relay, route)
    assert [call(relay, route, "/items").status_code for _ in range(5)] == [200] * 5
    assert call(relay, route, "/export").headers["X-Relay-Error"] == "rate_limited"
    assert sent_to(upstream, "/export") == 3

    [lane] = lanes_of(relay, route)
    assert lane["sharing"] == [
        "1 endpoint is counted apart from the rest, which a hold there doesn't stop."
    ]
    assert sorted(budget["limit"] for budget in lane["budgets"]) == [3, 1000]


def test_a_call_that_has_just_worked_passes_another_endpoints_wait(relay, upstream):
    refusal = Reply(429, {"Retry-After": 3 * HOUR})
    upstream.handler = lambda request: refusal if request.target == "/export" else Reply()
    route, paths = relay.route(upstream.url), ["/items", "/export"] * 3
    assert [call(relay, route, path).status_code for path in paths] == [200, 429] * 3
    assert sent_to(upstream, "/export") == 1


def test_jobs_pass_a_backlog_that_another_endpoints_wait_holds(relay, upstream):
    refusal = Reply(429, {"Retry-After": 3 * HOUR})
    upstream.handler = lambda request: refusal if request.target == "/export" else Reply()
    route = relay.route(upstream.url, max_concurrency=2)
    submit_batch(relay, route, items(300, "/export"))
    wait_until_held(relay, route)
    submit_batch(relay, route, items(50, "/items"))
    relay.submit(route, "/late", headers={"X-Relay-Delay-Ms": "1500", "Authorization": "Bearer a"})
    wait_for_counts(relay, route, delivered=51)
    assert call(relay, route, "/items").status_code == 200
    assert sent_to(upstream, "/export") <= 2


def test_jobs_that_always_draw_a_bare_429_hold_no_others(relay, upstream):
    upstream.handler = lambda request: Reply(429 if request.target == "/bad" else 200)
    route = relay.route(upstream.url)
    submit_batch(relay, route, items(100, "/bad") + items(100, "/good"))
    wait_for_counts(relay, route, timeout=30, delivered=100)
    assert sent_to(upstream, "/bad") < 100


def test_a_hold_that_covers_every_endpoint_is_probed_once(relay, upstream):
    upstream.script(Reply(429, {"Retry-After": HOUR}))
    route = relay.route(upstream.url)
    call(relay, route, "/export")
    wait_until_held(relay, route)
    assert {call(relay, route, "/items").status_code for _ in range(10)} == {429}
    assert sent_to(upstream, "/items") == 1


def test_a_partition_that_is_set_is_obeyed(relay, upstream):
    upstream.handler = counting(by_endpoint)
    route = relay.route(upstream.url, partition_by=["credential"])
    for _ in range(3):
        call(relay, route, "/export")
    wait_until_held(relay, route)
    assert call(relay, route, "/items").status_code == 429
    assert sent_to(upstream, "/items") == 0


def test_an_organisations_tokens_share_a_quota_until_that_is_forgotten(relay, upstream):
    upstream.handler = counting(lambda r: (r.header("Authorization") == "Bearer other", 40))
    route = relay.route(upstream.url)
    for n in range(40):
        assert call(relay, route, token=n % 4).status_code == 200
    wait_until_held(relay, route)
    assert call(relay, route, token=1).headers["X-Relay-Error"] == "rate_limited"
    assert call(relay, route, token="other").status_code == 200
    assert len(upstream.requests) == 41
    told = [sentence for lane in lanes_of(relay, route) for sentence in lane["sharing"]]
    assert len(told) == 4
    assert told[0].startswith("These 4 lanes on this host share one quota")

    relay.delete(f"/api/v1/routes/{route}/lanes")
    assert not any(lane["sharing"] for lane in lanes_of(relay, route))
    upstream.script(Reply())
    assert call(relay, route, token=1).status_code == 200


def test_bare_refusals_join_one_keys_routes_and_not_two_keys(relay, upstream):
    def is_joined(*tokens):
        callers = [(relay.route(upstream.url, max_attempts=1), token) for token in tokens]
        for status, times in (200, 12), (429, 1):
            upstream.handler = lambda _, status=status: Reply(status)
            for route, token in callers * times:
                assert call(relay, route, token=token).status_code == status
        time.sleep(0.1)  # for Redis to hear
        return any(lane["sharing"] for lane in lanes_of(relay, callers[0][0]))

    assert not is_joined("a", "b")
    wait_until(lambda: is_joined("c", "c"))  # again, if a busy machine made a route pause


def test_a_small_tenant_takes_turns_with_a_backlog_on_one_quota(relay, upstream):
    limiter, lock, served = Limiter([FixedWindow(40, 3)], ietf), threading.Lock(), Counter()

    def answer(request):
        with lock:
            status, headers = limiter.answer(time.time())
            served[request.target] += status == 200
        return Reply(status, headers)

    upstream.handler, route = answer, relay.route(upstream.url)
    submit_batch(relay, route, items(400, "/big", "big"))
    wait_until(lambda: sent_to(upstream, "/big") >= 40)
    submit_batch(relay, route, items(10, "/small", "small"))
    before = sent_to(upstream, "/big")
    wait_until(lambda: served["/small"] == 10, 30)
    assert sent_to(upstream, "/big") - before <= 200
    relay.post("/api/v1/cancel", json={"route": route, "status": "queued"}).raise_for_status()


def test_the_routes_page_says_what_was_learned_until_it_is_forgotten(relay, upstream):
    upstream.handler, route = counting(by_endpoint), relay.route(upstream.url)
    admin, page = administrator(relay), f"/ops/routes/{route}/"
    for _ in range(3):
        call(relay, route, "/export")
    wait_until_held(relay, route)
    for n in range(12):
        assert call(relay, route, "/items", token="abc"[n % 3]).status_code == 200
    wait_until(lambda: "These 3 lanes on this host share one quota" in admin.read(page))
    assert "1 endpoint is counted apart" in admin.read(page)

    admin.confirm(f"{page}forget/")
    assert not re.search("share one quota|counted apart", admin.read(page))
    upstream.script(Reply())
    assert call(relay, route, "/export").status_code == 200


def test_discords_global_wait_holds_all_of_one_bots_channels(relay, upstream):
    refusal = Reply(429, {"Retry-After": 600, "X-RateLimit-Global": "true"})
    upstream.handler = lambda r: refusal if r.header("Authorization") == "Bearer a" else Reply()
    route = relay.route(upstream.url, provider="discord")
    assert call(relay, route, "/channels/1/messages").status_code == 429
    wait_until_held(relay, route)
    submit_batch(relay, route, [items(1, f"/channels/{n}/messages")[0] for n in range(2, 42)])
    submit_batch(relay, route, items(3, "/channels/2/messages", "another bot"))
    wait_for_counts(relay, route, delivered=3)
    wait_until(lambda: sum(lane["paused_for_s"] > 0 for lane in lanes_of(relay, route)) == 41)
    assert call(relay, route, "/channels/99/messages").status_code == 429
    assert len(upstream.requests) == 4


def hourly(limit, **fields):
    return {"limit": limit, "window_ms": HOUR * 1000, "burst": limit, **fields}


def test_a_limit_with_a_match_counts_only_such_requests(relay, upstream):
    route = relay.route(f"{upstream.url}/v1", rate_limits=[hourly(3, match=" post  /search/* ")])
    submit_batch(relay, route, items(20, "/search/a") + items(20, "/%73earch/b") + items(30, "/x"))
    wait_for_counts(relay, route, delivered=33)
    assert call(relay, route, "/search/a").status_code == 200
    assert relay.post(f"/api/v1/relay/{route}/search/c").status_code == 429
    assert len(upstream.requests) == 34


def test_a_new_match_applies_to_queued_jobs(relay, upstream):
    route = relay.route(upstream.url, paused=True)
    submit_batch(relay, route, items(20, "/search") + items(20, "/x"))
    change_route(relay, route, rate_limits=[hourly(3, match="/search")], paused=False)
    wait_until(lambda: sent_to(upstream, "/x") == 20)
    assert sent_to(upstream, "/search") <= 3


def test_a_limit_for_each_api_key_caps_each_caller(relay, upstream):
    route = relay.route(upstream.url, rate_limits=[hourly(3, per="api_key")])
    keys = [send_key(relay) for _ in range(3)]
    for key in keys[:2]:
        submit_batch(relay, route, items(100), key=key)
    wait_for_counts(relay, route, delivered=6)
    assert [call(relay, route, key=key).status_code for key in keys] == [429, 429, 200]
    assert len(upstream.requests) == 7


def test_routes_draw_on_one_shared_limit(relay, upstream):
    name = f"Pool-{upstream.port}"
    first = relay.route(upstream.url, rate_limits=[hourly(4, shared=name)])
    limits = [hourly(100), hourly(4, shared=name.lower(), match="/in")]
    second = relay.route(upstream.url, rate_limits=limits)
    asked = [(first, ""), (second, "/in")] * 3 + [(second, "/out")]
    assert [call(relay, *each).status_code for each in asked] == [200] * 4 + [429, 429, 200]


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"match": "search"}, "A match is a path"),
        ({"match": "GET /search?q=*"}, "no query"),
        ({"match": 5}, "match"),
        ({"shared": "a b"}, "A shared name"),
        ({"shared": "a", "per": "partition"}, "can't be shared"),
        ({"shared": "a", "per": "account"}, "can't be shared"),
    ],
)
def test_a_bad_limit_is_refused_with_its_cause(relay, fields, complaint):
    route = {"name": "bad", "destination_url": "http://127.0.0.1:9"}
    reply = relay.post("/api/v1/routes", json=route | {"rate_limits": [hourly(1, **fields)]})
    assert reply.status_code == 400
    assert complaint in reply.text

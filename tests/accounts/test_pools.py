"""A pool spends several accounts as one."""

import pytest

from tests.accounts.support import as_account, bearer, put_account, tokens
from tests.harness import Reply, wait_until
from tests.jobs.support import QUICK_RETRIES, drained, miscounts, submit_batch

REFUSALS = {
    "revoked": Reply(401),
    "spent": Reply(429, json={"error": {"code": "insufficient_quota"}}),
    "limited": Reply(429, {"Retry-After": "600"}),
}
each_refusal = pytest.mark.parametrize("refusal", REFUSALS.values(), ids=REFUSALS)


def pool_of(relay, upstream, names, **fields):
    route = relay.route(upstream.url, pool=True, **QUICK_RETRIES | fields)
    for name in names:
        put_account(relay, route, name, headers=bearer(name), paused=name == "paused")
    return route


def refuse(upstream, name, refusal):
    upstream.handler = lambda r: (
        refusal if r.header("Authorization") == f"Bearer {name}" else Reply()
    )


def test_each_account_takes_what_it_can(relay, upstream):
    limit = {"limit": 3, "window_ms": 3_600_000, "burst": 3, "per": "partition"}
    route = pool_of(relay, upstream, ["a", "b", "c", "paused"], rate_limits=[limit])
    ids = submit_batch(relay, route, [{}] * 5)
    assert drained(relay, route)["delivered"] == 5
    # What an account booked for a request that another took comes back a moment later.
    for _ in range(4):
        wait_until(lambda: relay.post(f"/api/v1/relay/{route}").status_code == 200)
    assert relay.post(f"/api/v1/relay/{route}").status_code == 429
    assert sorted(tokens(upstream)) == list("aaabbbccc")
    served_by = {
        r.header("X-Relay-Job-ID"): t
        for r, t in zip(upstream.requests, tokens(upstream), strict=True)
    }
    assert all(relay.job(id)["account"] == served_by[id] for id in ids)
    assert miscounts(relay) == []


@each_refusal
def test_jobs_pass_over_an_account_that_refuses(relay, upstream, refusal):
    refuse(upstream, "bad", refusal)
    route = pool_of(relay, upstream, ["bad", "good"], max_concurrency=4)
    submit_batch(relay, route, [{}] * 200)
    assert drained(relay, route)["delivered"] == 200
    assert 0 < tokens(upstream).count("bad") < 40


@each_refusal
def test_calls_pass_over_an_account_that_refuses(relay, upstream, refusal):
    refuse(upstream, "bad", refusal)
    url = f"/api/v1/relay/{pool_of(relay, upstream, ['bad', 'good'])}"
    assert {relay.post(url).status_code for _ in range(30)} == {200}
    assert 0 < tokens(upstream).count("bad") < 6
    assert relay.post(url, headers=as_account("bad")).status_code == refusal.status


def test_a_post_of_unknown_outcome_keeps_its_account(relay, upstream):
    route = pool_of(relay, upstream, "abcdef")
    sends = (
        lambda: relay.wait_for_job(relay.submit(route)),
        lambda: relay.post(f"/api/v1/relay/{route}", headers={"Idempotency-Key": "k"}),
    )
    for send in sends:
        upstream.requests.clear()
        upstream.script(Reply(502), Reply(429), Reply.drop(), Reply(500), Reply())
        send()
        assert (len(upstream.requests), len(set(tokens(upstream)))) == (5, 1)


def test_it_is_not_sent_again_where_resend_unknown_forbids_it(relay, upstream):
    upstream.script(Reply(504))
    route = pool_of(relay, upstream, "ab", resend_unknown=False)
    assert relay.wait_for_job(relay.submit(route), "failed")["cause"] == "outcome_unknown"
    assert relay.post(f"/api/v1/relay/{route}").status_code == 504
    assert len(upstream.requests) == 2


def test_an_empty_pool_holds_jobs_and_refuses_calls(relay, upstream):
    route = pool_of(relay, upstream, ["paused"])
    job = relay.submit(route)
    assert relay.get(f"/api/v1/relay/{route}").headers["X-Relay-Error"] == "pool_empty"
    put_account(relay, route, "new", headers=bearer("new"))
    assert relay.wait_for_job(job, timeout=15)["account"] == "new"

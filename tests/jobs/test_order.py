import threading

from tests.harness import Reply
from tests.jobs.support import QUICK_RETRIES, drained, submit_batch


def bodies(requests):
    return [request.body.decode() for request in requests]


def test_a_key_waits_through_retries_and_goes_on_after_a_failure(relay, upstream):
    upstream.script(Reply(500), Reply(), Reply(400), Reply())
    route = relay.route(upstream.url, **QUICK_RETRIES)
    submit_batch(relay, route, [{"body": body, "order_key": "k"} for body in "abc"])
    drained(relay, route)
    assert bodies(upstream.requests) == ["a", "a", "b", "c"]


def test_a_key_spans_lanes_and_holds_up_no_other_key(relay, upstream):
    answer = threading.Event()
    upstream.handler = lambda request: Reply(delay=request.body == b"first" and answer)
    route = relay.route(upstream.url)
    relay.submit(route, data="first", headers={"X-Relay-Order-Key": "é".encode()})
    second, other = submit_batch(
        relay,
        route,
        [
            {"body": "second", "order_key": "é", "headers": {"Authorization": "another lane"}},
            {"body": "other", "order_key": "other"},
        ],
    )
    relay.wait_for_job(other)
    assert relay.job(second)["status"] == "queued"
    answer.set()
    relay.wait_for_job(second)


def test_a_cancelled_or_expired_head_lets_the_next_go(relay, upstream):
    route = relay.route(upstream.url)
    items = [{"delay_ms": 600_000}, {"delay_ms": 600_000, "expires_ms": 1500}, {"body": "last"}]
    head, _, last = submit_batch(relay, route, [item | {"order_key": "k"} for item in items])
    assert relay.delete(f"/api/v1/jobs/{head}").json()["status"] == "cancelled"
    relay.wait_for_job(last)
    assert bodies(upstream.requests) == ["last"]


def test_a_replayed_job_joins_its_key_at_the_back(relay, upstream):
    answer = threading.Event()
    upstream.script(Reply(400), Reply(delay=answer), Reply())
    route = relay.route(upstream.url)
    failed, *_ = submit_batch(relay, route, [{"body": body, "order_key": "k"} for body in "abc"])
    upstream.wait_for(2)
    relay.post("/api/v1/replay", json={"ids": [failed]})
    answer.set()
    assert bodies(upstream.wait_for(4)) == ["a", "b", "c", "a"]

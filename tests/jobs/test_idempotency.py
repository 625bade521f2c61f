import pytest

from tests.jobs.support import at_once, change_route, drained, query, send_key, submit_batch

KEYED = {"Idempotency-Key": "order-1"}


def test_a_repeat_gives_the_first_job(relay, upstream):
    route = relay.route(upstream.url)
    first = relay.post(f"/api/v1/jobs/{route}", data="a", headers=KEYED)
    relay.wait_for_job(id := first.json()["job_id"])
    again = relay.post(f"/api/v1/jobs/{route}", data="a", headers=KEYED)
    assert "Idempotent-Replayed" not in first.headers
    assert (again.status_code, again.headers["Idempotent-Replayed"]) == (202, "true")
    assert again.json()["job_id"] == id
    assert submit_batch(relay, route, [{"body": "a", "idempotency_key": "order-1"}]) == [id]
    assert [request.header("Idempotency-Key") for request in upstream.requests] == ["order-1"]


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        ("", "b", {}),
        ("/other", "a", {}),
        ("?q=1", "a", {}),
        ("", "a", {"X-Relay-Method": "PUT"}),
        ("", "a", {"Authorization": "Bearer other"}),
    ],
)
def test_the_same_key_on_another_request_is_refused(relay, upstream, path, body, headers):
    route = relay.route(upstream.url, paused=True)
    relay.submit(route, data="a", headers=KEYED)
    reply = relay.post(f"/api/v1/jobs/{route}{path}", data=body, headers=KEYED | headers)
    assert (reply.status_code, reply.headers["X-Relay-Error"]) == (422, "idempotency_key_reused")
    assert relay.stats(route)["queued"] == 1


def test_keys_are_apart_for_each_route_and_api_key(relay, upstream):
    one, two = (relay.route(upstream.url, paused=True) for _ in range(2))
    senders = [(one, None), (two, None), (one, send_key(relay))]
    assert len({relay.submit(route, key=key, headers=KEYED) for route, key in senders}) == 3


def test_a_refused_submission_fails_none_that_shared_its_commit(relay, upstream):
    route = relay.route(upstream.url, paused=True)
    relay.submit(route, data="first", headers=KEYED)

    def submit(n):
        headers = KEYED if n % 3 == 0 else {"Idempotency-Key": str(n)}
        return relay.post(f"/api/v1/jobs/{route}", data=str(n), headers=headers).status_code

    assert at_once(submit, range(30)) == [422, 202, 202] * 10
    assert relay.stats(route)["queued"] == 21


def test_a_key_lasts_a_day_and_as_long_as_its_job_is_unfinished(relay, upstream):
    route = relay.route(upstream.url, paused=True)
    id = relay.submit(route, headers=KEYED)
    lifetime = "SELECT expires_at - created_at FROM routes_app_idempotencykey WHERE job_id = %s"
    assert round(query(relay, lifetime, id)[0][0].total_seconds() / 3600) == 24
    expire = "UPDATE routes_app_idempotencykey SET expires_at = now() WHERE job_id = %s"
    query(relay, expire, id)
    assert relay.submit(route, headers=KEYED) == id
    change_route(relay, route, paused=False)
    drained(relay, route)
    query(relay, expire, id)
    assert relay.submit(route, headers=KEYED) != id

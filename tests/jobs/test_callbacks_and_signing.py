from base64 import b64decode, b64encode

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tests.harness import Reply, Upstream
from tests.jobs.support import QUICK_RETRIES, drained, send_key, submit_batch

SECRET = "whsec_" + b64encode(b"a secret of thirty-two bytes....").decode()


def test_each_outcome_is_called_back_once_as_a_job(relay, upstream):
    replies = {"/ok": Reply(201, body="é"), "/bad": Reply(400, body=b"\xff"), "/down": Reply(503)}
    upstream.handler = lambda request: replies[request.target]
    route = relay.route(upstream.url, max_attempts=2, **QUICK_RETRIES)
    with Upstream() as receiver:
        receiver.script(Reply(500), Reply())
        callback = relay.route(receiver.url, **QUICK_RETRIES)
        items = [*({"path": path} for path in replies), {"delay_ms": 60_000, "expires_ms": 1}]
        ids = submit_batch(relay, route, [item | {"callback": callback} for item in items])
        drained(relay, route)
        assert drained(relay, callback)["delivered"] == 4
    outcomes = {request.json()["job_id"]: request.json() for request in receiver.requests}
    ok, bad, down, expired = (outcomes[id] for id in ids)
    assert (ok["route"], ok["status"], ok["response"]["body"]) == (route, "delivered", "é")
    assert (bad["status"], bad["response"]["body_encoding"]) == ("failed", "base64")
    assert b64decode(bad["response"]["body"]) == b"\xff"
    assert (down["attempts_count"], down["last_status"]) == (2, 503)
    assert (expired["status"], expired["response"]) == ("failed", None)


def test_a_callback_needs_a_route_that_the_key_may_use_and_keeps_it_from_deletion(relay, upstream):
    route, callback = relay.route(upstream.url, paused=True), relay.route(upstream.url)
    headers, held_key = {"X-Relay-Callback": callback}, send_key(relay, routes=[route])
    assert relay.post(f"/api/v1/jobs/{route}", key=held_key, headers=headers).status_code == 403
    relay.submit(route, headers=headers)
    assert relay.delete(f"/api/v1/routes/{callback}").status_code == 409


def test_the_standards_own_library_accepts_every_attempt(relay, upstream):
    upstream.script(Reply(429, {"Retry-After": "1"}), Reply())
    route = relay.route(upstream.url, signing_secret=SECRET)
    id = relay.submit(route, data='{"name": "Zoë"}'.encode(), headers={"webhook-id": "callers"})
    first, second = upstream.wait_for(2)
    for request in (first, second):
        assert request.header_values("webhook-id") == [id]
        assert Webhook(SECRET).verify(request.body, dict(request.headers)) == {"name": "Zoë"}
    assert first.header("webhook-timestamp") < second.header("webhook-timestamp")
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(b'{"name": "Zoe"}', dict(first.headers))

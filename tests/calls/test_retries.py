"""Retries, waits, deadlines and hang-ups."""

import json
import subprocess
import time

import pytest

from tests.calls.support import Caller, call, gaps, problem_of, timed
from tests.harness import Reply, free_port, wait_until

QUICK = {"base_backoff_ms": 1}
# How late a busy machine may make something. The waits that must not happen are far longer.
SLACK_S = 8

FIRST_CALLS = r"""
curl -X POST localhost:8080/api/v1/routes -H "X-API-Key: $KEY" -H 'Content-Type: application/json' -d '{
  "name": "llm-proxy", "type": "outbound", "mode": "sync", "path": "/api/v1/relay/llm",
  "destination_url": "https://api.openai.com/v1/chat/completions",
  "max_attempts": 8, "timeout_ms": 60000, "retry_backoff_strategy": "exp",
  "base_backoff_ms": 200, "max_backoff_ms": 15000, "retry_non_idempotent": true}'
curl -X POST localhost:8080/api/v1/relay/llm -H "X-API-Key: $KEY" -H 'Idempotency-Key: order-1' \
  -H "Authorization: Bearer $OPENAI_API_KEY" -H 'Content-Type: application/json' -d @request.json
"""  # noqa: E501


def test_two_curl_commands_turn_a_429_into_a_200(relay, upstream, tmp_path):
    upstream.script(Reply(429, {"Retry-After": "1"}), Reply(body="the completion"))
    (tmp_path / "request.json").write_text('{"model": "m"}')
    script = FIRST_CALLS.replace("localhost:8080", f"127.0.0.1:{relay.port}")
    script = script.replace("https://api.openai.com", upstream.url)
    env = {"PATH": relay.env["PATH"], "KEY": relay.key, "OPENAI_API_KEY": "sk-theirs"}

    output = subprocess.run(["sh", "-ec", script], env=env, cwd=tmp_path, capture_output=True)

    assert output.stdout.endswith(b"}the completion")
    assert gaps(upstream.requests)[0] >= 1
    for sent in upstream.requests:
        assert (sent.target, sent.body) == ("/v1/chat/completions", b'{"model": "m"}')
        assert sent.header("Authorization") == "Bearer sk-theirs"
        assert sent.header("Idempotency-Key") == "order-1"
        assert sent.header("X-API-Key") is None


@pytest.mark.parametrize(
    "failure",
    [
        *map(Reply, [429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529]),
        Reply(403, {"retry-after-ms": "5"}),
        Reply(400, {"x-should-retry": "true"}),
        Reply(429, {"Retry-After": "-1e999, \xff"}),
        Reply.drop(),
        Reply(raw=b"this is not HTTP\r\n\r\n"),
    ],
    ids=lambda reply: f"{reply.raw or reply.status}",
)
def test_a_passing_failure_is_retried(relay, upstream, failure):
    upstream.script(failure, Reply(body="done"))
    response = call(relay, relay.route(upstream.url, **QUICK))
    assert (response.text, response.headers["X-Relay-Attempts"]) == ("done", "2")
    assert len(response.headers["X-Relay-Request-ID"]) == 32
    assert "x-should-retry" not in response.headers


@pytest.mark.parametrize(
    "failure",
    [
        *map(Reply, [400, 401, 403, 404, 409, 422, 501, 999]),
        Reply(429, json={"error": {"type": "insufficient_quota"}}),
        Reply(503, {"x-should-retry": "false"}),
    ],
    ids=lambda reply: reply.status,
)
def test_any_other_failure_is_the_answer(relay, upstream, failure):
    upstream.script(failure, Reply())
    response = call(relay, relay.route(upstream.url, **QUICK))
    assert (response.status_code, len(upstream.requests)) == (failure.status, 1)
    assert "X-Relay-Error" not in response.headers


def test_a_refusal_in_a_200_is_retried_on_any_path(relay, upstream):
    throttled = Reply(json={"errors": [{"extensions": {"code": "THROTTLED"}}]})
    upstream.script(*[throttled, Reply(body="data")] * 2)
    route = relay.route(upstream.url, **QUICK)
    assert call(relay, f"{route}/other").text == "data"
    assert call(relay, f"{route}/graphql.json").text == "data"


def test_a_date_counts_from_the_upstreams_clock(relay, upstream):
    dates = {"Date": "Sun, 06 Nov 1994 08:49:37 GMT", "Retry-After": "Sun Nov  6 08:49:38 1994"}
    upstream.script(Reply(503, dates), Reply())
    response = call(relay, relay.route(upstream.url))
    assert 1 <= gaps(upstream.requests)[0] < 1 + SLACK_S
    assert int(response.headers["X-Relay-Waited-Ms"]) >= 1000


def test_out_of_attempts_the_caller_gets_the_last_reply(relay, upstream):
    upstream.handler = lambda request: Reply(500, body=f"failure {len(upstream.requests)}")
    response = call(relay, relay.route(upstream.url, **QUICK))
    assert (response.status_code, response.text) == (500, "failure 5")
    assert response.headers["x-should-retry"] == "false"


def test_the_last_reply_is_kept_through_attempts_that_get_none(relay, upstream):
    head = b"HTTP/1.1 503 Busy\r\nRetry-After-Ms: 900\r\nContent-Length: 4\r\n\r\n"
    upstream.script(Reply(raw=[head, 0.05, b"busy"]), Reply.drop())
    response = call(relay, relay.route(upstream.url, max_attempts=2))
    assert (response.status_code, response.text) == (503, "busy")


def test_a_refusal_is_not_the_answer_once_a_post_may_have_taken_effect(relay, upstream):
    upstream.script(Reply(429), Reply.drop())
    response = call(relay, relay.route(upstream.url, retry_refused=True, **QUICK), "POST")
    assert problem_of(response) == (502, "upstream_unreachable")
    assert len(upstream.requests) == 2


def test_with_no_reply_at_all_relay_says_why(relay, upstream):
    upstream.script(Reply.hang())
    closed = call(relay, relay.route(f"http://127.0.0.1:{free_port()}", **QUICK))
    silent = call(relay, relay.route(upstream.url, timeout_ms=100, max_attempts=2, **QUICK))
    assert problem_of(closed) == (502, "upstream_unreachable")
    assert "refused the connection" in closed.json()["error"]["message"]
    assert problem_of(silent) == (504, "upstream_timeout")
    assert [r.headers["X-Relay-Attempts"] for r in (closed, silent)] == ["5", "2"]


@pytest.mark.parametrize(
    ("hint", "fields", "headers", "retry_after"),
    [
        ({"Retry-After": "31"}, {}, {}, "31"),
        ({"retry-after-ms": "45500"}, {}, {}, "46"),
        ({"Retry-After": "61"}, {"max_backoff_ms": 60_000}, {}, "61"),
        ({"Retry-After": "25"}, {"total_timeout_ms": 20_000}, {}, "25"),
        ({"Retry-After": "25"}, {}, {"X-Relay-Timeout": "20000"}, "25"),
    ],
)
def test_too_long_a_wait_is_answered_at_once(relay, upstream, hint, fields, headers, retry_after):
    upstream.script(Reply(429, hint, "slow down"))
    route = relay.route(upstream.url, **fields)
    first, took_s = timed(lambda: call(relay, route, headers=headers))
    assert (first.text, first.headers["Retry-After"]) == ("slow down", retry_after)
    assert "x-should-retry" not in first.headers
    assert took_s < SLACK_S


def test_a_shut_gate_answers_429_and_sends_nothing(relay, upstream):
    upstream.script(Reply(429, {"Retry-After": "600"}))
    route = relay.route(upstream.url)
    call(relay, route)
    response = call(relay, route)
    assert problem_of(response) == (429, "rate_limited")
    assert 500 < int(response.headers["Retry-After"]) <= 602
    assert (response.headers["X-Relay-Attempts"], len(upstream.requests)) == ("0", 1)


@pytest.mark.parametrize(
    ("method", "failure", "fields", "headers", "sent"),
    [
        ("POST", Reply(429), {}, {}, 1),
        ("PATCH", Reply(503), {}, {}, 1),
        ("POST", Reply.drop(), {}, {}, 1),
        ("PUT", Reply(503), {}, {}, 2),
        ("DELETE", Reply(503), {}, {}, 2),
        ("POST", Reply(503), {}, {"Idempotency-Key": "k"}, 2),
        ("PATCH", Reply.drop(), {}, {"X-Relay-Idempotency-Key": "k"}, 2),
        ("POST", Reply(503), {"retry_non_idempotent": True}, {}, 2),
        ("POST", Reply(429), {"retry_refused": True}, {}, 2),
        ("POST", Reply(529), {"retry_refused": True}, {}, 2),
        ("POST", Reply(503), {"retry_refused": True}, {}, 1),
        ("POST", Reply.drop(), {"retry_refused": True}, {}, 1),
    ],
)
def test_a_post_is_sent_again_only_with_leave(
    relay, upstream, method, failure, fields, headers, sent
):
    upstream.script(failure, Reply())
    route = relay.route(upstream.url, **QUICK, **fields)
    call(relay, route, method, headers=headers, data=b"pay")
    key = next(iter(headers.values()), None)
    assert [(r.body, r.header("Idempotency-Key")) for r in upstream.requests] == [
        (b"pay", key)
    ] * sent


def test_retry_refused_covers_a_failure_to_connect(relay):
    route = relay.route(f"http://127.0.0.1:{free_port()}", retry_refused=True, **QUICK)
    assert call(relay, route, "POST").headers["X-Relay-Attempts"] == "5"


def test_a_post_waits_at_the_gate_before_its_one_attempt(relay, upstream):
    upstream.script(Reply(429, {"Retry-After": "1"}), Reply())
    route = relay.route(upstream.url)
    assert [call(relay, route, "POST").status_code for _ in range(2)] == [429, 200]
    assert gaps(upstream.requests)[0] >= 1


@pytest.mark.parametrize(
    ("fields", "headers"),
    [({"total_timeout_ms": 700}, {"X-Relay-Timeout": "60000"}), ({}, {"X-Relay-Timeout": "700"})],
)
def test_the_deadline_cancels_the_request_in_flight(relay, upstream, fields, headers):
    upstream.script(Reply.hang())
    route = relay.route(upstream.url, **fields)
    response, took_s = timed(lambda: call(relay, route, headers=headers))
    assert problem_of(response) == (504, "upstream_timeout")
    assert 0.69 <= took_s < SLACK_S
    (sent,) = upstream.requests
    wait_until(lambda: sent.closed_at, SLACK_S)


@pytest.mark.parametrize("value", ["0", "-1", "1.5", "soon", "9" * 40])
def test_a_malformed_timeout_is_refused(relay, upstream, value):
    response = call(relay, relay.route(upstream.url), headers={"X-Relay-Timeout": value})
    assert problem_of(response) == (400, "invalid_request")
    assert "X-Relay-Timeout" in response.json()["detail"]


@pytest.mark.parametrize("pipelined", [0, 1])
def test_a_hang_up_cancels_the_request_in_flight_and_frees_its_slot(relay, upstream, pipelined):
    upstream.script(Reply.hang(), Reply())
    route = relay.route(upstream.url, max_concurrency=1)
    with Caller(relay) as caller:
        caller.ask("GET", route)
        (sent,) = upstream.wait_for(1)
        caller.send(caller.head("GET", route) * pipelined)
    wait_until(lambda: sent.closed_at, SLACK_S)
    assert call(relay, route).status_code == 200
    assert len(upstream.requests) == 2


def test_after_a_hang_up_in_a_wait_nothing_more_is_sent(relay, upstream):
    """All go to one endpoint, since a call to another would leave at once, to probe the hold."""
    upstream.script(Reply(429, {"Retry-After": "3"}), Reply())
    route = relay.route(upstream.url)
    with Caller(relay) as retrying, Caller(relay) as at_the_gate:
        retrying.ask("GET", f"{route}/items?retrying")
        wait_until(lambda: any(e["event"] == "backoff" for e in events_of(relay, route)))
        at_the_gate.ask("GET", f"{route}/items?at-the-gate")
        time.sleep(0.1)  # for it to reach the gate
    call(relay, f"{route}/items?after")
    time.sleep(1)  # past the jitter of the retry that must not come
    assert [sent.target for sent in upstream.requests] == ["/items?retrying", "/items?after"]


def test_a_route_for_jobs_takes_no_calls(relay, upstream):
    response = call(relay, relay.route(upstream.url, mode="async"))
    assert problem_of(response) == (409, "route_takes_jobs_only")


def events_of(relay, route):
    lines = relay.log().split("\n")[:-1]
    return [json.loads(line) for line in lines if route in line and '"event"' in line]

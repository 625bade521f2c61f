import time
from datetime import UTC, datetime, timedelta, timezone
from email.utils import format_datetime

import pytest

from tests.harness import Reply
from tests.jobs.support import drained, query, submit_batch

DAY_MS = 24 * 3600 * 1000


def due_in_s(job):
    due, created = (datetime.fromisoformat(job[t]) for t in ("next_attempt_at", "created_at"))
    return (due - created).total_seconds()


def test_a_delayed_job_is_not_early_and_holds_up_no_other(relay, upstream):
    route, started = relay.route(upstream.url), time.monotonic()
    relay.submit(route, "/month", headers={"X-Relay-Delay-Ms": str(30 * DAY_MS)})
    relay.submit(route, "/soon", headers={"X-Relay-Delay-Ms": "1500"})
    relay.submit(route, "/now")
    sent = {request.target: request.time - started for request in upstream.wait_for(2)}
    assert sent.keys() == {"/now", "/soon"}
    assert sent["/soon"] >= 1.5


@pytest.mark.parametrize(
    "written",
    [
        lambda moment: moment.strftime("%Y-%m-%dT%H:%M:%SZ"),
        lambda moment: moment.astimezone(timezone(timedelta(hours=-7))).isoformat(),
        lambda moment: format_datetime(moment, usegmt=True),
    ],
)
def test_not_before_is_never_rounded_down(relay, upstream, written):
    moment = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    id = relay.submit(relay.route(upstream.url), headers={"X-Relay-Not-Before": written(moment)})
    due = datetime.fromisoformat(relay.job(id)["next_attempt_at"])
    assert moment <= due < moment + timedelta(seconds=5)


def test_spread_adds_an_even_random_delay(relay, upstream):
    route = relay.route(upstream.url)
    submit_batch(relay, route, [{"delay_ms": 100_000, "spread_ms": 40_000}] * 200)
    jobs = relay.get("/api/v1/jobs", params={"route": route, "limit": 200}).json()["results"]
    assert {due_in_s(job) // 10 for job in jobs} == {10, 11, 12, 13}


def test_a_job_expires_unsent_whatever_it_waits_for(relay, upstream):
    upstream.script(Reply(429, {"Retry-After": "600"}))
    route, paused = relay.route(upstream.url), relay.route(upstream.url, paused=True)
    relay.submit(route, headers={"X-Relay-Order-Key": "k"})
    upstream.wait_for()
    reasons = [{"delay_ms": 60_000}, {"order_key": "k"}, {"delay_ms": 500}]
    ids = submit_batch(relay, route, [{"expires_ms": 1000} | reason for reason in reasons])
    ids.append(relay.submit(paused, headers={"X-Relay-Expires-Ms": "1000"}))
    for id in ids:
        job = relay.wait_for_job(id, "failed")
        assert (job["cause"], job["attempts"], job["outcome_unknown"]) == ("expired", [], False)
    assert len(upstream.requests) == 1


def test_a_job_that_is_sent_in_time_may_be_answered_late(relay, upstream):
    upstream.script(Reply(delay=3.5))
    route = relay.route(upstream.url)
    id = relay.submit(route, headers={"X-Relay-Expires-Ms": "600000"})
    upstream.wait_for()
    query(relay, "UPDATE delivery_job SET expires_at = now() WHERE id = %s", id)
    assert drained(relay, route)["delivered"] == 1


@pytest.mark.parametrize(
    ("header", "value"),
    [
        ("X-Relay-Delay-Ms", "-1"),
        ("X-Relay-Delay-Ms", "5s"),
        ("X-Relay-Delay-Ms", str(367 * DAY_MS)),
        ("X-Relay-Spread-Ms", "1.5"),
        ("X-Relay-Expires-Ms", "9" * 30),
        ("X-Relay-Not-Before", "tomorrow"),
        ("X-Relay-Not-Before", "2999-01-01T00:00:00Z"),
        ("X-Relay-Order-Key", "k" * 256),
        ("X-Relay-Callback", "no-such-route"),
    ],
)
def test_a_bad_option_is_refused_by_name(relay, upstream, header, value):
    route = relay.route(upstream.url)
    reply = relay.post(f"/api/v1/jobs/{route}", headers={header: value})
    assert (reply.status_code, header in reply.json()["detail"]) == (400, True)
    assert not any(relay.stats(route).values())

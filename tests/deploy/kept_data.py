"""What a later version must make of the data that `make_kept_backup.fill` stored."""

from standardwebhooks import Webhook

from tests.deploy import make_kept_backup as kept


def assert_all_is_kept(relay, upstream, notes):
    assert_shown_as_before(relay, notes)
    assert_keys_hold(relay, notes)
    assert_the_backlog_goes(relay, upstream, notes)


def as_much_as(old, new):
    """`new`, less the fields that were added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: as_much_as(old[name], new[name]) for name in old if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [as_much_as(*pair) for pair in zip(old, new, strict=True)]
    return new


def assert_shown_as_before(relay, notes):
    jobs = notes["jobs"]
    # The old default now reads as unset, and a job that was in flight is taken back.
    notes["shown"]["routes/outcomes"]["timeout_ms"] = None
    del notes["shown"][f"jobs/{jobs['delivering']}"]
    for path, old in notes["shown"].items():
        assert as_much_as(old, relay.get(f"/api/v1/{path}").json()) == old, path
    for status in ("delivered", "failed"):
        assert relay.get(f"/api/v1/jobs/{jobs[status]}/response").content == kept.REPLY


def assert_keys_hold(relay, notes):
    held, revoked = notes["keys"]["held"], notes["keys"]["revoked"]
    assert relay.get("/api/v1/jobs", key=revoked).status_code == 401
    other = relay.route("http://127.0.0.1:9")
    assert relay.post(f"/api/v1/jobs/{other}", key=held).status_code == 403
    assert kept.submit_in_order(relay, held) == notes["in_order"]
    repeat = kept.call(relay)
    assert (repeat.headers["Idempotent-Replayed"], repeat.content) == ("true", kept.REPLY)


def assert_the_backlog_goes(relay, upstream, notes):
    jobs, in_order = notes["jobs"], notes["in_order"]
    for route in ("kept", "outcomes"):
        changes = {"destination_url": f"{upstream.url}/{route}", "paused": False}
        assert relay.patch(f"/api/v1/routes/{route}", json=changes).ok
    assert relay.post("/api/v1/replay", json={"ids": [jobs["failed"]]}).json()["replayed"] == 1
    unfinished = [jobs["failed"], jobs["queued"], jobs["delivering"], *in_order]
    for job in unfinished:
        relay.wait_for_job(job)
    reported = [jobs["delivered"], *in_order]
    requests = upstream.wait_for(len(unfinished) + len(reported))

    callbacks = [request.json() for request in requests if request.target == "/outcomes"]
    assert sorted(callback["job_id"] for callback in callbacks) == sorted(reported)
    sent = [request for request in requests if request.target != "/outcomes"]
    assert sorted(request.header("X-Relay-Job-ID") for request in sent) == sorted(unfinished)
    ordered = [request for request in sent if request.target == "/kept" + kept.TARGET]
    assert [request.body for request in ordered] == kept.BODIES
    Webhook(kept.SIGNING_SECRET).verify(ordered[0].body, dict(ordered[0].headers))
    for number, request in enumerate(ordered):
        assert request.header("Idempotency-Key") == f"kept-{number}"
        for name, value in (kept.ROUTE_HEADERS | kept.CALLER_HEADERS).items():
            assert request.header(name) == value

"""Relay's own errors, and the paths' trailing slashes."""

import pytest

from tests.api.support import new_name, refusal
from tests.harness import Reply


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/api/v1/nothing", 404, "not_found"),
        ("POST", "/api/v2/routes/", 404, "not_found"),
        ("GET", "/api/v1/api-keys/abc", 404, "not_found"),
        ("GET", "/api/v1/routes/a%00b", 404, "route_not_found"),
        ("GET", "/api/v1/jobs/not-an-id", 404, "job_not_found"),
        ("PUT", "/api/v1/routes", 405, "method_not_allowed"),
        ("GET", "/api/v1/batches/any", 405, "method_not_allowed"),
        ("PUT", "/api/v1/jobs/any/below/it", 405, "method_not_allowed"),
        ("POST", "/api/v1/openapi.json", 405, "method_not_allowed"),
        ("GET", "/api/v1/jobs?stauts=failed", 400, "invalid_request"),
        ("GET", "/api/v1/jobs?status=failed&status=queued", 400, "invalid_request"),
        ("GET", "/api/v1/jobs?" + "a&" * 2000, 400, "invalid_request"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_wrong_request_gets_a_problem(relay, method, path, status, code):
    reply = relay.request(method, path)
    refusal(reply, status, code)
    assert status != 405 or method not in reply.headers["Allow"]


def test_options_lists_the_methods(relay):
    reply = relay.request("OPTIONS", "/api/v1/routes/any")
    assert reply.status_code == 200
    assert reply.headers["Allow"] == "GET, PUT, PATCH, DELETE, HEAD, OPTIONS"


def test_a_malformed_host_gets_a_problem(relay):
    assert "Host" in refusal(
        relay.get("/api/v1/jobs", headers={"Host": "a b"}), 400, "invalid_request"
    )


@pytest.mark.parametrize(
    "body",
    [b"{", b"name=x", b"[]", b"null", b'{"name": "\xff"}', b'{"name": "\\ud800"}', b"[" * 100_000],
    ids=lambda body: repr(body[:20]),
)
def test_a_body_that_is_not_a_json_object_is_refused(relay, body):
    assert "JSON" in refusal(relay.post("/api/v1/routes", data=body), 400, "invalid_request")


def test_an_upstreams_error_cannot_pass_for_relays(relay, upstream):
    upstream.script(Reply(401, {"X-Relay-Error": "unauthorized"}))
    reply = relay.get(f"/api/v1/relay/{relay.route(upstream.url)}")
    assert (reply.status_code, reply.headers.get("X-Relay-Error")) == (401, None)


@pytest.mark.parametrize("slash", ["", "/"])
def test_every_path_works_with_and_without_a_trailing_slash(relay, upstream, slash):
    name = new_name()

    def call(method, path, status=200, **options):
        reply = relay.request(method, f"/api/v1/{path}{slash}", **options)
        assert reply.status_code == status, path
        return reply

    call("POST", "routes", 201, json={"name": name, "destination_url": upstream.url})
    key = call("POST", "api-keys", 201, json={"name": "k"}).json()["id"]
    job = relay.wait_for_job(call("POST", f"jobs/{name}", 202).json()["job_id"])
    call("POST", f"batches/{name}", 202, json=[{}])
    reads = ["routes", f"routes/{name}", f"routes/{name}/lanes", f"relay/{name}", "jobs", "stats"]
    for path in [*reads, f"jobs/{job['id']}", f"jobs/{job['id']}/response", "openapi.json", "docs"]:
        call("GET", path)
    for path in ("replay", "cancel"):
        call("POST", path, json={"route": name})
    call("POST", "explain", json={"status": 200})
    call("PATCH", f"routes/{name}", json={"paused": True})
    call("DELETE", f"api-keys/{key}", 204)
    for path in ("/healthz", "/readyz", "/metrics"):
        assert relay.get(path + slash).status_code == 200

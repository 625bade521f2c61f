"""The work that the headline figures leave out."""

import statistics
import time
from string import ascii_lowercase

from benchmarks.speed.load import Target, deliveries, load, relay_target
from benchmarks.speed.report import Row, rate
from benchmarks.speed.stage import chat_request

SECRET = "whsec_" + "c2VjcmV0" * 4


def measure(stage):
    """Other kinds of work"""
    with stage.relay() as relay:
        yield from _calls(stage, relay)
        yield from _jobs(stage, relay)
        yield from _reading(stage, relay)
    with stage.relay(OTEL_EXPORTER_OTLP_ENDPOINT=stage.scripted_upstream) as relay:
        target = relay_target(relay, "relay", relay.route(stage.upstream))
        yield rate("Calls a second with every one traced", load(target, stage.seconds // 2).rate)
        traced = deliveries(relay, stage.upstream, stage.jobs // 5)
        yield rate("Deliveries a second with every one traced", traced)


def _calls(stage, relay):
    seconds, upstream = stage.seconds // 2, stage.upstream

    def calls(destination, route=None, headers=None, **options):
        name = relay.route(destination, **(route or {}))
        return load(relay_target(relay, "relay", name, **(headers or {})), seconds, **options).rate

    def direct(url, **options):
        return load(Target(url, {}), seconds, **options).rate

    plain = calls(upstream)
    yield rate("Calls a second", plain)
    yield rate(
        "with an idempotency key", calls(upstream, None, {"Idempotency_Key": "{n}"}), plain=plain
    )
    yield rate("with two learned budgets", calls(f"{upstream}/budgets"), plain=plain)
    limits = {"rate_limits": [{"limit": 10**6, "window_ms": 1000}]}
    yield rate("under a configured limit", calls(upstream, limits), plain=plain)
    yield rate("each on a new lane", calls(upstream, None, {"Authorization": "{n}"}), plain=plain)
    yield rate("with OAuth", calls(upstream, {"auth": _oauth(stage)}), plain=plain)
    yield rate("to a TLS upstream", calls(stage.tls_upstream), plain=plain)
    for work, path, connections in (
        ("to an upstream that takes 200 ms, 1,000 at once", "/slow", 1000),
        ("streaming 100 events each, 64 at once", "/stream", 64),
    ):
        url = stage.scripted_upstream + path
        yield rate(
            work, calls(url, connections=connections), direct=direct(url, connections=connections)
        )
    large = {"connections": 4, "body": chat_request(10_000_000)}
    reader = stage.scripted_upstream  # nginx would answer without reading the body
    uploads = calls(reader, **large)
    yield rate("with a 10 MB body", uploads)
    by_model = calls(reader, {"partition_by": ["json:model"]}, **large)
    yield rate("the same, partitioned by `json:model`", by_model, unpartitioned=uploads)
    url = f"{upstream}/large"
    yield rate("with a 10 MB reply", calls(url, connections=4), direct=direct(url, connections=4))


def _jobs(stage, relay):
    jobs, upstream = stage.jobs // 2, stage.upstream
    plain = deliveries(relay, upstream, jobs)
    yield rate("Deliveries a second", plain)
    yield rate("signed", deliveries(relay, upstream, jobs, signing_secret=SECRET), plain=plain)
    yield rate(
        "with two learned budgets", deliveries(relay, f"{upstream}/budgets", jobs), plain=plain
    )
    for work, options in {
        "with OAuth": {"auth": _oauth(stage)},
        "through a pool of three": {"pool": True, "prepare": _add_three_accounts},
        "of three priorities": {"item": lambda n: {"priority": ("high", "normal", "low")[n % 3]}},
        "with references": {"item": lambda n: {"ref": f"order-{n}"}},
        "to 26 endpoints": {"item": lambda n: {"path": ascii_lowercase[n % 26] * 4}},
    }.items():
        yield rate(work, deliveries(relay, upstream, jobs, **options), plain=plain)
    slow = deliveries(relay, f"{stage.scripted_upstream}/slow", jobs)
    yield rate("to an upstream that takes 200 ms, 1,000 at once", slow, ideal=5000)
    held = relay.route(upstream, paused=True)
    callback = deliveries(relay, upstream, jobs, lambda n: {"callback": held})
    yield rate("each storing a callback", callback, plain=plain)

    def submissions(**headers):
        return load(relay_target(relay, "jobs", held, **headers), stage.seconds // 2).rate

    plain = submissions()
    yield rate("Submissions a second", plain)
    yield rate("with an idempotency key", submissions(Idempotency_Key="{n}"), plain=plain)
    yield rate("with an order key", submissions(X_Relay_Order_Key="{n}"), plain=plain)
    live = load(relay_target(relay, "jobs", name := relay.route(upstream)), stage.seconds // 2).rate
    yield rate("while they are being delivered", live, plain=plain)
    relay.post("/api/v1/cancel", json={"route": name})


def _oauth(stage):
    token_url = f"{stage.upstream}/token"
    return {"type": "oauth2", "token_url": token_url, "client_id": "a", "client_secret": "b"}


def _add_three_accounts(relay, route):
    for name in "abc":
        account = {"headers": {"Authorization": f"Bearer {name}"}}
        relay.put(f"/api/v1/routes/{route}/accounts/{name}", json=account).raise_for_status()


def _reading(stage, relay):
    job = relay.wait_for_job(relay.submit(relay.route(stage.upstream)))["id"]
    for work, action in {
        "Reading one job": lambda: relay.job(job),
        "Listing 100 jobs": lambda: relay.get("/api/v1/jobs").raise_for_status(),
        "`relay --help`": lambda: relay.cli("--help").check_returncode(),
        "`relay status`": lambda: relay.cli("status").check_returncode(),
    }.items():
        yield Row(f"{work}, median", statistics.median(_ms(action) for _ in range(15)), "ms")


def _ms(action):
    started = time.perf_counter()
    action()
    return (time.perf_counter() - started) * 1000

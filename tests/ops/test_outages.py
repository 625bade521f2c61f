"""The overview and the metrics, from an empty Relay to one that has lost its parts."""

from contextlib import closing

import psutil

from tests.harness import Relay, Reply, wait_until
from tests.ops.test_metrics import sample
from tests.ops.visitor import Visitor, administrator


def test_counts_add_up_over_processes_and_through_an_outage_of_redis(start_relay, upstream):
    relay = start_relay(web=2)
    admin = administrator(relay)
    assert "No routes yet" in admin.read("/ops/")
    assert "No failed jobs" in admin.read("/ops/failed/")
    route = relay.route(upstream.url)
    wait_until(lambda: sample(relay, "relay_processes", role="web") == 2)
    wait_until(lambda: "Nothing needs attention" in admin.read("/ops/"))
    upstream.script(Reply(404), Reply())
    relay.wait_for_job(relay.submit(route), "failed")
    assert f"Needs attention 1 job failed: rejected (404) {route}" in admin.read("/ops/")

    for _ in range(20):
        relay.get(f"/api/v1/relay/{route}")
    [redis] = map(psutil.Process, relay.pids("redis"))
    redis.suspend()
    try:
        assert relay.get(f"/api/v1/relay/{route}").status_code == 200
        assert sample(relay, "relay_redis_up") == 0
        text = admin.read("/ops/")
    finally:
        redis.resume()
    assert "Redis is not answering" in text
    assert "1 job failed" in text

    upstream.script(Reply(404))
    wait_until(lambda: sample(relay, "relay_calls_total", outcome="delivered") >= 21)
    relay.get(f"/api/v1/relay/{route}")
    wait_until(lambda: sample(relay, "relay_calls_total", outcome="rejected"))
    assert sample(relay, "relay_calls_total", outcome="delivered") == 21


def test_the_lack_of_a_worker_comes_first(relay, redis_url):
    """A web process with a Redis of its own hears from no worker."""
    secret = (relay.data_dir / "secret").read_text().strip()
    env = {"RELAY_DATABASE_URL": relay.database_url, "RELAY_REDIS_URL": redis_url}
    with closing(Relay(env | {"RELAY_SECRET": secret})) as alone:
        visitor = Visitor(alone.start("web"))
        visitor.log_in("admin", relay.admin_password)
        assert "Needs attention No worker is running" in visitor.read("/ops/")

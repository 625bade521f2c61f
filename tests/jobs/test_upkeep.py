"""Retention, and the counts that are kept beside the jobs."""

from tests.harness import Reply, wait_until
from tests.jobs.support import (
    QUICK_RETRIES,
    change_route,
    drained,
    miscounts,
    query,
    submit_batch,
    wait_for_counts,
)

AGE = """
    UPDATE delivery_job SET created_at = created_at - %s * interval '1 day',
                            finished_at = finished_at - %s * interval '1 day'
    WHERE id = ANY (%s::uuid[])
"""
TRACES = """
    SELECT id::text FROM delivery_job WHERE id = ANY (%s::uuid[])
    UNION SELECT job_id::text FROM delivery_payload WHERE job_id = ANY (%s::uuid[])
    UNION SELECT job_id::text FROM delivery_attempt WHERE job_id = ANY (%s::uuid[])
    UNION SELECT job_id::text FROM routes_app_idempotencykey WHERE job_id = ANY (%s::uuid[])
"""


def test_old_jobs_go_with_their_attempts_and_keys_and_unfinished_ones_never_do(relay, upstream):
    upstream.handler = lambda request: Reply(int(request.body))
    route, ids = relay.route(upstream.url), []
    waits = {"delay_ms": 600_000}
    kept = [({"body": 200}, 6.9), ({"body": 400}, 29.9), (waits, 1000)]
    gone = [({"body": 200}, 7.1), ({"body": 400}, 30.1), (waits, 7.1)]
    for n, (item, _) in enumerate(kept + gone):
        ids += submit_batch(relay, route, [item | {"idempotency_key": str(n)}])
    relay.delete(f"/api/v1/jobs/{ids[-1]}")
    # More than one step's worth.
    many = submit_batch(relay, route, [{"expires_ms": 0} | waits] * 2100)
    wait_for_counts(relay, route, delivered=2, failed=2102, queued=1, cancelled=1)
    expire = "UPDATE routes_app_idempotencykey SET expires_at = now() WHERE job_id = ANY (%s)"
    query(relay, expire, ids)
    for id, (_, days) in zip(ids, kept + gone, strict=True):
        query(relay, AGE, days, days, [id])
    query(relay, AGE, 31, 31, many)
    wait_until(lambda: len(query(relay, TRACES, *[ids + many] * 4)) <= 3, 30, 0.3)
    assert {id for (id,) in query(relay, TRACES, *[ids] * 4)} == set(ids[:3])
    assert submit_batch(relay, route, [waits | {"idempotency_key": "2"}]) == [ids[2]]
    assert miscounts(relay) == []


def test_the_counts_equal_the_table_after_every_kind_of_change(relay, upstream):
    upstream.handler = lambda request: Reply(int(request.body or 200))
    callback = relay.route(upstream.url, paused=True)
    route = relay.route(upstream.url, max_attempts=2, **QUICK_RETRIES)
    kinds = [{"body": 200}, {"body": 400}, {"body": 404, "callback": callback}, {"body": 500}]
    kinds += [{"order_key": "k"}, {"expires_ms": 0}, {"headers": {"Authorization": "other"}}]
    ids = submit_batch(relay, route, kinds * 3)
    lane = f"/api/v1/routes/{route}/lanes/{relay.job(ids[0])['lane']}"
    pending = "SELECT 1 FROM delivery_regrouping"
    changes = [
        lambda: drained(relay, route),
        lambda: submit_batch(relay, route, [{"delay_ms": 600_000}] * 3),
        lambda: relay.post("/api/v1/replay", json={"route": route, "last_status": 400}).json(),
        lambda: relay.patch(lane, json={"headers": {"Authorization": "new"}}).raise_for_status(),
        lambda: change_route(relay, route, partition_by=[]),
        lambda: wait_until(lambda: not query(relay, pending), interval=0.2),
        lambda: query(relay, "DELETE FROM delivery_job WHERE id = %s", ids[0]),
        lambda: relay.post("/api/v1/cancel", json={"route": route}).raise_for_status(),
    ]
    for change in changes:
        change()
        assert miscounts(relay) == []
    assert sum(relay.stats(route).values()) == len(ids) + 3 - 1
    assert relay.stats(callback)["queued"] == 3

"""Shorthands for tests of jobs."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import psycopg

from tests.harness import wait_until

QUICK_RETRIES = {"base_backoff_ms": 10, "max_backoff_ms": 50}


def query(relay, statement, *parameters):
    with psycopg.connect(relay.database_url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []


def submit_batch(relay, route, items, **options):
    reply = relay.post(f"/api/v1/batches/{route}", json=list(items), **options)
    assert reply.status_code == 202, reply.text
    return reply.json()["job_ids"]


def change_route(relay, route, **fields):
    reply = relay.patch(f"/api/v1/routes/{route}", json=fields)
    assert reply.status_code == 200, reply.text


def let_workers_hear(relay, upstream):
    """A worker that knows a newer route knows every change made before it."""
    relay.wait_for_job(witness := relay.submit(relay.route(upstream.url)))
    return witness


def wait_for_counts(relay, route, timeout=60, **wanted):
    try:
        wait_until(lambda: wanted.items() <= relay.stats(route).items(), timeout, interval=0.1)
    except TimeoutError:
        raise TimeoutError(f"Wanted {wanted}, and still {relay.stats(route)}") from None


def drained(relay, route, timeout=60):
    """The route's counts, once no job is unfinished."""
    wait_for_counts(relay, route, timeout, queued=0, delivering=0)
    return relay.stats(route)


def job_ids(requests):
    return [request.header("X-Relay-Job-ID") for request in list(requests)]


def repeated(requests):
    return {id for id, times in Counter(job_ids(requests)).items() if times > 1}


def at_once(action, arguments):
    arguments = list(arguments)
    with ThreadPoolExecutor(len(arguments)) as threads:
        return list(threads.map(action, arguments))


def send_key(relay, **fields):
    reply = relay.post("/api/v1/api-keys", json={"name": "test", "scope": "send", **fields})
    return reply.json()["key"]


def end_leases(relay):
    """For when every worker that held one is dead: spares the test the wait."""
    query(relay, "UPDATE delivery_job SET lease_until = now() WHERE status = 'delivering'")


def miscounts(relay):
    """The groups in which the kept counts differ from the table of jobs, in one snapshot."""
    return query(
        relay,
        """
        SELECT route_id, status, lane_id, cause, last_status, sum(jobs) FROM (
            SELECT route_id, status COLLATE "C", lane_id, cause, last_status, jobs
            FROM delivery_count
            UNION ALL
            SELECT route_id, status,
                   CASE WHEN status IN ('queued', 'delivering', 'failed') THEN lane_id ELSE 0 END,
                   CASE WHEN status = 'failed' THEN last_cause ELSE '' END,
                   CASE WHEN status = 'failed' THEN coalesce(last_status, 0) ELSE 0 END, -1
            FROM delivery_job
        ) AS both_sides GROUP BY 1, 2, 3, 4, 5 HAVING sum(jobs) <> 0
        """,
    )


def kill(relay, kind, but=None):
    """SIGKILLs this Relay's processes of one kind, with their children, and sees them dead."""
    parents = [psutil.Process(pid) for pid in wait_until(lambda: set(relay.pids(kind)) - {but})]
    doomed = [p for parent in parents for p in (parent, *parent.children(recursive=True))]
    for process in doomed:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_until(lambda: not any(map(_lives, doomed)))


def _lives(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

"""The size of the database under steady load: python -m benchmarks.retention [--seconds N]

Jobs are kept for seconds instead of days, and their idempotency keys are aged to match.
Exits with 1 if the database still grows in the last third of the run.
"""

import argparse
import time

from benchmarks.soak import table
from tests.harness import Relay, Reply, Upstream
from tests.jobs.support import query, submit_batch

JOBS_A_SECOND = 300
KEEP_S = 10
SAMPLES = 12
# As a share of what the same time would add if nothing were removed.
MOST_GROWTH = 0.1
AGE_KEYS = """
    UPDATE routes_app_idempotencykey SET expires_at = now()
    WHERE created_at < now() - %s * interval '1 second' AND expires_at > now()
"""
MEASURE = """
    SELECT (SELECT count(*) FROM delivery_job), (SELECT count(*) FROM delivery_attempt),
           (SELECT count(*) FROM routes_app_idempotencykey), pg_database_size(current_database())
"""


def steady_load(relay, upstream, seconds):
    """Yields the second, the jobs so far, the rows kept and the size in KB."""
    upstream.handler = lambda request: Reply(
        400 if request.target == "/bad" else 200, body="y" * 200
    )
    route, started = relay.route(upstream.url), time.monotonic()
    for second in range(seconds + 1):
        time.sleep(max(0, started + second - time.monotonic()))
        if second % (seconds // SAMPLES) == 0:
            [(*rows, size)] = query(relay, MEASURE)
            yield second, second * JOBS_A_SECOND, *rows, size // 1024
        submit_batch(relay, route, (item(second, n) for n in range(JOBS_A_SECOND)))
        query(relay, AGE_KEYS, KEEP_S)
        upstream.requests.clear()


def item(second, n):
    # New lanes come and go too.
    return {
        "body": "x" * 1024,
        "path": "/bad" if n % 20 == 0 else "/good",
        "headers": {"Authorization": f"{second}-{n % 3}"},
        "idempotency_key": f"{second}-{n}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=180)
    seconds = max(SAMPLES, parser.parse_args().seconds)
    env = dict.fromkeys(["RELAY_KEEP_DELIVERED_DAYS", "RELAY_KEEP_FAILED_DAYS"], KEEP_S / 86_400)
    with Relay(env=env) as relay, Upstream() as upstream:
        samples = list(steady_load(relay, upstream, seconds))
    print(table(["Second", "Submitted", "Jobs", "Attempts", "Keys", "Database, KB"], samples))
    sizes, third = [sample[-1] for sample in samples], SAMPLES // 3
    at_first = sizes[1] - sizes[0]
    at_last = (max(sizes[-third:]) - max(sizes[:-third])) / third
    print(f"Growth between samples: {at_first:,} KB at first, {at_last:,.0f} KB in the last third.")
    return 0 if at_last < MOST_GROWTH * at_first else 1


if __name__ == "__main__":
    raise SystemExit(main())

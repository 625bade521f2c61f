"""What PostgreSQL keeps true by itself, whoever writes the jobs: the counts and the lanes."""

from django.db import migrations

COUNTS = """
CREATE TABLE delivery_count_change (
    route_id bigint NOT NULL,
    status text NOT NULL,
    lane_id bigint NOT NULL,
    cause text NOT NULL,
    last_status smallint NOT NULL,
    jobs bigint NOT NULL
);
CREATE TABLE delivery_count_total (
    LIKE delivery_count_change,
    PRIMARY KEY (route_id, status, lane_id, cause, last_status)
) WITH (fillfactor = 70);
CREATE VIEW delivery_count AS
    SELECT * FROM delivery_count_total UNION ALL SELECT * FROM delivery_count_change;
"""

ADDED = "SELECT route_id, status, lane_id, last_cause, last_status, 1 AS jobs FROM added"
REMOVED = "SELECT route_id, status, lane_id, last_cause, last_status, -1 AS jobs FROM removed"

COUNT = """
INSERT INTO delivery_count_change
SELECT route_id, status,
       CASE WHEN status IN ('delivered', 'cancelled') THEN 0 ELSE lane_id END,
       CASE WHEN status = 'failed' THEN last_cause ELSE '' END,
       CASE WHEN status = 'failed' THEN coalesce(last_status, 0) ELSE 0 END,
       sum(jobs)
FROM ({rows}) AS changed
GROUP BY 1, 2, 3, 4, 5 HAVING sum(jobs) <> 0;
"""

# In the order of their ids, so that two transactions never wait for each other's lanes.
OPEN_LANES = """
INSERT INTO delivery_lane AS lane (id, route_id, next_at, version)
SELECT lane_id, route_id, min(due_at), txid_current() FROM added
WHERE status = 'queued' AND due_at IS NOT NULL
GROUP BY lane_id, route_id ORDER BY lane_id
ON CONFLICT (id) DO UPDATE
SET next_at = least(lane.next_at, excluded.next_at), version = excluded.version;
"""

STORAGE = """
CREATE SEQUENCE delivery_job_position;
-- Ciphertext doesn't compress, so PostgreSQL is told not to try.
ALTER TABLE delivery_payload ALTER request SET STORAGE EXTERNAL;
ALTER TABLE delivery_attempt ALTER reply SET STORAGE EXTERNAL;
ALTER TABLE routes_app_idempotencykey ALTER reply SET STORAGE EXTERNAL;
-- Room on each page lets a row's next version stay beside it.
ALTER TABLE delivery_lane SET (fillfactor = 50);
-- Claims step over dead rows, so their number is bounded however large the table is.
ALTER TABLE delivery_job SET (
    autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000,
    autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = on, vacuum_truncate = off
);
"""


def trigger(event: str, tables: str, body: str) -> str:
    name = f"delivery_job_after_{event.lower()}"
    return f"""
        CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN {body} RETURN NULL; END $$;
        CREATE TRIGGER {name} AFTER {event} ON delivery_job REFERENCING {tables}
        FOR EACH STATEMENT EXECUTE FUNCTION {name}();
    """


class Migration(migrations.Migration):
    dependencies = [("delivery", "0001_initial")]

    operations = [
        migrations.RunSQL(
            [
                COUNTS,
                STORAGE,
                trigger("INSERT", "NEW TABLE AS added", COUNT.format(rows=ADDED) + OPEN_LANES),
                trigger(
                    "UPDATE",
                    "OLD TABLE AS removed NEW TABLE AS added",
                    COUNT.format(rows=f"{ADDED} UNION ALL {REMOVED}") + OPEN_LANES,
                ),
                trigger("DELETE", "OLD TABLE AS removed", COUNT.format(rows=REMOVED)),
            ]
        )
    ]

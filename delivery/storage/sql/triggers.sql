-- What PostgreSQL keeps true by itself, whoever writes the jobs. `relay migrate` installs this
-- after the migrations, so a change here needs no migration of its own.

-- name: install_triggers
-- Each runs once for a statement, and sees the rows that it `added` and `removed`.
CREATE OR REPLACE FUNCTION delivery_job_after_insert() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    {count_added};
    IF current_setting('relay.indexes_lanes_later', true) IS DISTINCT FROM 'on' THEN
        {index_lanes};
    END IF;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER delivery_job_after_insert AFTER INSERT ON delivery_job
REFERENCING NEW TABLE AS added
FOR EACH STATEMENT EXECUTE FUNCTION delivery_job_after_insert();

CREATE OR REPLACE FUNCTION delivery_job_after_update() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    {count_both};
    {index_lanes};
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER delivery_job_after_update AFTER UPDATE ON delivery_job
REFERENCING OLD TABLE AS removed NEW TABLE AS added
FOR EACH STATEMENT EXECUTE FUNCTION delivery_job_after_update();

CREATE OR REPLACE FUNCTION delivery_job_after_delete() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    {count_removed};
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER delivery_job_after_delete AFTER DELETE ON delivery_job
REFERENCING OLD TABLE AS removed
FOR EACH STATEMENT EXECUTE FUNCTION delivery_job_after_delete()

-- name: added_jobs
SELECT route_id, status, lane_id, last_cause, last_status, batch_id, api_key_id, 1 AS jobs
FROM added

-- name: removed_jobs
SELECT route_id, status, lane_id, last_cause, last_status, batch_id, api_key_id, -1 AS jobs
FROM removed

-- name: count_jobs
-- Appends the change to each count. `fold_counts` sums them later.
INSERT INTO delivery_count_change
SELECT route_id, status,
       CASE WHEN status IN ('delivered', 'cancelled') THEN 0 ELSE lane_id END,
       CASE WHEN status = 'failed' THEN last_cause ELSE '' END,
       CASE WHEN status = 'failed' THEN coalesce(last_status, 0) ELSE 0 END,
       sum(jobs), batch_id, CASE WHEN batch_id IS NOT NULL THEN api_key_id END
FROM ({jobs}) AS changed
GROUP BY 1, 2, 3, 4, 5, 7, 8 HAVING sum(jobs) <> 0

-- name: index_lanes
-- Brings a lane's `next_at` forward to a job that was just queued. It goes in the order of the
-- lanes' ids, so that two transactions never wait for each other.
INSERT INTO delivery_lane AS lane (id, priority, route_id, next_at, version)
SELECT lane_id, priority, route_id, min(due_at), txid_current() FROM added
WHERE status = 'queued' AND due_at IS NOT NULL
GROUP BY lane_id, priority, route_id ORDER BY lane_id, priority
ON CONFLICT (id, priority) DO UPDATE
SET next_at = least(lane.next_at, excluded.next_at), version = excluded.version

-- A job's way from submission to result. triggers.sql keeps the counts and the index of lanes.
--
-- A join is written `id = ANY (ARRAY[other])`. With a plain `=`, a plan made while the table was
-- empty may read all of it and look for the other side. `+ 0` and `IS TRUE` keep a condition from
-- choosing the index. `generate_series(-1, 1)` is each priority.

-- name: insert_jobs
-- An ordered job gets its due time from `promote_heads`.
WITH given AS (
    SELECT *, statement_timestamp() + delay_s * interval '1 second' AS not_before
    FROM json_to_recordset(%(jobs)s) AS job (
        id uuid, route_id bigint, lane_id bigint, endpoint int, api_key_id bigint, size int,
        delay_s float8, expires_s float8, order_key bigint, callback_route_id bigint,
        outcome_unknown bool, limit_key bigint, priority smallint,
        ref_id bigint, batch_id bigint, idempotency_key_id bigint
    )
), payloads AS (
    INSERT INTO delivery_payload (job_id, ref_id, batch_id, idempotency_key_id, request, labels)
    SELECT unnest(array_agg(id)), unnest(array_agg(ref_id)), unnest(array_agg(batch_id)),
           unnest(array_agg(idempotency_key_id)),
           unnest(%(requests)b::bytea[]), unnest(%(labels)b::bytea[])
    FROM given
)
INSERT INTO delivery_job (
    id, route_id, lane_id, endpoint, api_key_id, size, created_at, due_at, expires_at, order_key,
    position, not_before, callback_route_id, outcome_unknown, limit_key, priority, batch_id
)
SELECT id, route_id, lane_id, endpoint, api_key_id, size, statement_timestamp(),
       CASE WHEN order_key IS NULL THEN not_before END,
       statement_timestamp() + expires_s * interval '1 second',
       order_key,
       CASE WHEN order_key IS NOT NULL THEN nextval('delivery_job_position') END,
       CASE WHEN order_key IS NOT NULL THEN not_before END,
       callback_route_id, outcome_unknown IS TRUE, coalesce(limit_key, 0), coalesce(priority, 0),
       batch_id
FROM given

-- name: index_lanes_later
-- Until the transaction ends, inserts leave the index of lanes to `index_lanes_of`.
SET LOCAL relay.indexes_lanes_later = on

-- name: index_lanes_of
-- Each is an array of a lane, a priority, a route and a delay.
WITH added AS (
    SELECT (lane->>0)::bigint AS lane_id, (lane->>1)::smallint AS priority,
           (lane->>2)::bigint AS route_id, 'queued' AS status,
           now() + (lane->>3)::float8 * interval '1 second' AS due_at
    FROM json_array_elements(%(lanes)s) AS lane
)
{index_lanes}

-- name: lock_order
-- Held by whatever adds, ends or requeues ordered jobs on these routes.
SELECT pg_advisory_xact_lock(1, route::int)
FROM (SELECT DISTINCT unnest(%(routes)s::bigint[]) AS route ORDER BY 1) AS routes

-- name: promote_heads
-- Of each key's unfinished jobs, only the first has a due time.
UPDATE delivery_job AS job SET due_at = greatest(job.not_before, now())
FROM (SELECT DISTINCT value::bigint AS order_key FROM json_array_elements_text(%(keys)s)) AS keys,
LATERAL (
    SELECT id, due_at FROM delivery_job
    WHERE order_key = keys.order_key AND finished_at IS NULL
    ORDER BY position LIMIT 1
) AS head
WHERE job.id = ANY (ARRAY[head.id]) AND head.due_at IS NULL

-- name: due_lanes
-- Each route's longest-waiting lanes of each priority, with a count of their first due jobs, and
-- then the first lane that is not due yet. Where more are due than fit, those returned go to the
-- back. With them come their rivals: other priorities that may be about to ask for the same quota.
WITH served AS MATERIALIZED (
    -- The worker may not have heard yet that a route has moved to another queue.
    SELECT id, id = ANY (ARRAY(SELECT json_array_elements_text(%(routes)s)::bigint)) AS is_due
    FROM routes_app_route
    WHERE id = ANY (ARRAY(SELECT json_array_elements_text(%(rivals)s)::bigint))
      AND queue = ANY (ARRAY(SELECT json_array_elements_text(%(queues)s)))
), due AS MATERIALIZED (
    SELECT lane.*, count(*) OVER (PARTITION BY route_id, priority) >= %(lanes)s AS crowded
    FROM served, generate_series(-1, 1) AS rank, LATERAL (
        SELECT id, priority, route_id, version FROM delivery_lane
        WHERE route_id = served.id AND priority = rank AND next_at <= now()
          AND (id, priority) NOT IN (
              SELECT * FROM json_to_recordset(%(held)s) AS held (id bigint, priority smallint)
          )
        ORDER BY next_at LIMIT %(lanes)s
    ) AS lane
    WHERE served.is_due
), rivals AS (
    SELECT lane.* FROM generate_series(-1, 1) AS rank, LATERAL (
        SELECT lane.id, priority, route_id, version FROM served, LATERAL (
            SELECT * FROM delivery_lane
            WHERE route_id = served.id AND priority = rank AND next_at <= now() + interval '1 second'
            ORDER BY next_at LIMIT 8
        ) AS lane
        ORDER BY next_at LIMIT 8
    ) AS lane
    WHERE rank <> ANY (ARRAY(SELECT priority FROM due))
    UNION
    SELECT lane.* FROM due, LATERAL (
        SELECT id, priority, route_id, version FROM delivery_lane
        WHERE id = due.id
          AND (priority <> due.priority AND next_at <= now() + interval '1 second') IS TRUE
        LIMIT 2
    ) AS lane
), chosen AS MATERIALIZED (
    SELECT * FROM due
    UNION ALL
    SELECT *, false FROM rivals WHERE (id, priority) NOT IN (SELECT id, priority FROM due)
), rotated AS (
    UPDATE delivery_lane SET next_at = now()
    WHERE ctid = ANY (ARRAY(
        SELECT lane.ctid FROM due, LATERAL (
            SELECT ctid FROM delivery_lane
            WHERE id = due.id AND (priority = due.priority AND next_at <= now()) IS TRUE
            FOR NO KEY UPDATE SKIP LOCKED
        ) AS lane
        WHERE crowded
    ))
), share AS (
    SELECT greatest(%(least_jobs)s, %(jobs)s / greatest(count(DISTINCT id), 1)) AS jobs FROM chosen
)
SELECT chosen.route_id, 0::float8, chosen.id, chosen.priority, chosen.version, chosen.crowded,
       backlog.jobs, backlog.jobs = share.jobs, backlog.mean_size, backlog.largest_size
FROM chosen, share, LATERAL (
    SELECT count(*) AS jobs, coalesce(sum(size) / count(*), 0) AS mean_size,
           coalesce(max(size), 0) AS largest_size
    FROM (
        SELECT size FROM delivery_job
        WHERE lane_id = chosen.id AND priority = chosen.priority
          AND status = 'queued' AND due_at <= now()
        ORDER BY due_at LIMIT share.jobs
    ) AS first_due
) AS backlog
UNION ALL
SELECT route_id, date_part('epoch', next_at - now()), 0, 0::smallint, 0, false, 0, false, 0, 0
FROM json_array_elements_text(%(routes)s) AS route (id), LATERAL (
    SELECT lane.* FROM generate_series(-1, 1) AS rank, LATERAL (
        SELECT route_id, next_at FROM delivery_lane
        WHERE route_id = route.id::bigint AND priority = rank AND next_at > now()
        ORDER BY next_at LIMIT 1
    ) AS lane
    ORDER BY next_at LIMIT 1
) AS lane

-- name: due_strands
-- Up to `limit` of each lane's strands, each with a count of its first due jobs. The index is read
-- in leaps, from `start` to its end and then from its beginning. `limit_key >= 0` always holds: it
-- keeps that index from every other statement.
WITH RECURSIVE found (lane_id, priority, start, endpoint, limit_key, due_at, place, has_wrapped) AS (
    SELECT id, priority, start, start, -1::bigint, NULL::timestamptz, 0, false
    FROM json_to_recordset(%(lanes)s) AS lane (id bigint, priority smallint, start int)
    UNION ALL
    SELECT found.lane_id, found.priority, start, next.endpoint, next.limit_key, next.due_at,
           place + 1, found.has_wrapped OR next.wraps
    FROM found, LATERAL (
        (SELECT endpoint, limit_key, due_at, false AS wraps FROM delivery_job AS job
         WHERE job.lane_id = found.lane_id AND job.priority = found.priority
           AND status = 'queued' AND job.due_at IS NOT NULL AND job.limit_key >= 0
           AND (job.endpoint, job.limit_key) >= (found.endpoint, found.limit_key + 1)
         ORDER BY 1, 2, 3 LIMIT 1)
        UNION ALL
        (SELECT endpoint, limit_key, due_at, true FROM delivery_job AS job
         WHERE job.lane_id = found.lane_id AND job.priority = found.priority
           AND status = 'queued' AND job.due_at IS NOT NULL AND job.limit_key >= 0
           AND NOT found.has_wrapped
         ORDER BY 1, 2, 3 LIMIT 1)
        LIMIT 1
    ) AS next
    WHERE place < %(limit)s AND NOT ((found.has_wrapped OR next.wraps) AND next.endpoint >= start)
)
SELECT found.lane_id, found.endpoint, found.limit_key, date_part('epoch', found.due_at - now()),
       backlog.*
FROM found, LATERAL (
    SELECT count(*), coalesce(sum(size) / count(*), 0), coalesce(max(size), 0)
    FROM (
        SELECT size FROM delivery_job AS job
        WHERE job.lane_id = found.lane_id AND job.priority = found.priority
          AND status = 'queued' AND job.limit_key >= 0
          AND job.endpoint = found.endpoint AND job.limit_key = found.limit_key AND job.due_at <= now()
        ORDER BY job.due_at LIMIT %(jobs)s
    ) AS first_due
) AS backlog
WHERE place > 0

-- name: other_jobs_wait
-- A row if this job is part of a backlog: others of its lane are due or in flight, or wait behind
-- it under its order key.
SELECT 1
WHERE (SELECT true FROM generate_series(-1, 1) AS rank, LATERAL (
           SELECT FROM delivery_job
           WHERE lane_id = %(lane)s AND priority = rank AND status = 'queued' AND due_at <= now()
           ORDER BY due_at LIMIT 1
       ) AS due LIMIT 1)
   OR (SELECT id <> %(id)s::uuid FROM delivery_job
       WHERE order_key = %(order_key)s::bigint AND finished_at IS NULL
       ORDER BY position DESC LIMIT 1)
   OR (SELECT sum(jobs) > 1 FROM delivery_count
       WHERE route_id = %(route)s AND status = 'delivering' AND lane_id = %(lane)s)

-- name: park_lanes
-- Sets when each lane is next worth a look. A lane that got a job since `version` was read is
-- left alone, since this statement may not see that job.
UPDATE delivery_lane AS lane
SET next_at = (
    SELECT greatest(due_at, now() + unchanged.shut_s * interval '1 second') FROM delivery_job
    WHERE lane_id = lane.id AND priority = lane.priority AND status = 'queued' AND due_at IS NOT NULL
    ORDER BY due_at LIMIT 1
)
FROM (
    SELECT seen.* FROM json_to_recordset(%(lanes)s)
        AS seen (id bigint, priority smallint, version bigint, shut_s float8), LATERAL (
        SELECT FROM delivery_lane
        WHERE id = seen.id AND priority + 0 = seen.priority AND version = seen.version
        FOR NO KEY UPDATE SKIP LOCKED
    ) AS stored
) AS unchanged
WHERE lane.id = ANY (ARRAY[unchanged.id]) AND lane.priority + 0 = ANY (ARRAY[unchanged.priority])
RETURNING lane.id, lane.priority, date_part('epoch', lane.next_at - now())

-- name: unpark_lanes
-- For when the reason that a lane was parked may be gone. `lane` is null for all of them.
-- Due ones get a new version too, lest a round that is under way park them, unless `parked_only`.
UPDATE delivery_lane SET next_at = least(next_at, now()), version = txid_current()
WHERE (next_at IS NOT NULL) IS TRUE AND id = ANY (ARRAY(
    SELECT id FROM delivery_lane
    WHERE route_id = ANY (%(routes)s::bigint[]) AND next_at IS NOT NULL
      AND id = coalesce(%(lane)s::bigint, id) AND (next_at > now() OR NOT %(parked_only)s)
    ORDER BY id, priority FOR NO KEY UPDATE
))
RETURNING id

-- name: lease
-- Leases the jobs that one of the `pick_` statements has locked. A pool's jobs move to the lane
-- of the account that takes them, `to_lane`.
UPDATE delivery_job AS job
SET status = 'delivering', lease = %(lease)s,
    lease_until = now() + %(lease_s)s * interval '1 second',
    claimed_at = CASE WHEN status = 'queued' THEN now() ELSE claimed_at END,
    lane_id = coalesce(%(to_lane)s::bigint, lane_id),
    pool_lane_id = CASE WHEN %(to_lane)s::bigint IS NULL THEN pool_lane_id ELSE lane_id END
WHERE ctid = ANY (ARRAY({picked}))
RETURNING id::text, lease, route_id, lane_id, pool_lane_id, endpoint, limit_key, api_key_id, order_key,
          callback_route_id, size, attempts_count, tries, faults, probes, backoff_s, lost_leases, outcome_unknown,
          last_cause, last_status,
          date_part('epoch', now() - failing_since), date_part('epoch', expires_at - now()),
          date_part('epoch', now() - CASE WHEN tries = 0 THEN due_at ELSE (
              SELECT started_at + duration_ms * interval '1 ms' FROM delivery_attempt
              WHERE job_id = id AND number = attempts_count
          ) END),
          CASE WHEN %(with_request)s THEN (SELECT request FROM delivery_payload WHERE job_id = id) END

-- name: pick_due
-- Retries go first, or each would wait behind the whole backlog again. The second scan starts only
-- if the first leaves room, so no more rows are locked than were granted.
-- `retries` and `others` narrow each scan to one strand, or are empty for the whole lane.
SELECT due.ctid
FROM json_to_recordset(%(grants)s) AS granted (
    lane_id bigint, priority smallint, endpoint int, limit_key bigint, jobs int, bytes bigint
), LATERAL (
    SELECT ctid, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS bytes_before FROM (
        SELECT * FROM (
            SELECT ctid, size FROM delivery_job
            WHERE lane_id = granted.lane_id AND priority = granted.priority
              AND status = 'queued' AND due_at <= now() AND backoff_s > 0 {retries}
            ORDER BY due_at FOR UPDATE SKIP LOCKED
        ) AS retries
        UNION ALL
        SELECT * FROM (
            SELECT ctid, size FROM delivery_job
            WHERE lane_id = granted.lane_id AND priority = granted.priority
              AND status = 'queued' AND due_at <= now() AND backoff_s = 0 {others}
            ORDER BY due_at FOR UPDATE SKIP LOCKED
        ) AS others
        LIMIT granted.jobs
    ) AS locked
) AS due
WHERE (bytes_before > granted.bytes) IS NOT TRUE

-- name: retries_in_strand
AND endpoint = granted.endpoint AND limit_key + 0 = granted.limit_key

-- name: others_in_strand
AND endpoint = granted.endpoint AND limit_key = granted.limit_key AND limit_key >= 0

-- name: pick_probe
-- A probe should show whether the lane works, not that one job is bad. Of the due jobs at both
-- ends of each priority, it takes the least tried endpoint, then the least tried job, then the
-- most urgent and the newest.
SELECT ctid FROM delivery_job
WHERE id = ANY (ARRAY(
    SELECT probe.id
    FROM json_to_recordset(%(grants)s) AS granted (lane_id bigint, jobs int), LATERAL (
        SELECT id FROM generate_series(-1, 1) AS rank, LATERAL (
            (SELECT id, endpoint, tries FROM delivery_job
             WHERE lane_id = granted.lane_id AND priority = rank
               AND status = 'queued' AND due_at <= now()
             ORDER BY due_at LIMIT 500)
            UNION
            (SELECT id, endpoint, tries FROM delivery_job
             WHERE lane_id = granted.lane_id AND priority = rank
               AND status = 'queued' AND due_at <= now()
             ORDER BY due_at DESC LIMIT 500)
        ) AS ends
        ORDER BY sum(tries) OVER (PARTITION BY endpoint), tries, rank, id DESC LIMIT granted.jobs
    ) AS probe
)) AND (status = 'queued' AND due_at <= now()) IS TRUE
FOR UPDATE SKIP LOCKED

-- name: pick_abandoned
-- After PostgreSQL's own restart, workers first get a moment to save what they hold.
SELECT ctid FROM delivery_job
WHERE status = 'delivering' AND lease_until < now()
  AND pg_postmaster_start_time() < now() - interval '5 seconds'
LIMIT %(limit)s FOR UPDATE SKIP LOCKED

-- name: pick_expired
SELECT ctid FROM delivery_job
WHERE status = 'queued' AND expires_at < now()
ORDER BY expires_at LIMIT %(limit)s FOR UPDATE SKIP LOCKED

-- name: renew_jobs
UPDATE delivery_job SET lease_until = now() + %(lease_s)s * interval '1 second'
WHERE id = ANY (ARRAY(
    SELECT job.id
    FROM json_to_recordset(%(leases)s) AS held (id uuid, lease bigint)
    JOIN delivery_job AS job ON job.id = ANY (ARRAY[held.id]) AND job.lease = held.lease
    FOR UPDATE OF job SKIP LOCKED
))
RETURNING id::text, lease

-- name: count_lease_as_lost
-- In advance, for a job that may kill its worker. A result takes that back.
UPDATE delivery_job SET lost_leases = lost_leases + 1 WHERE id = %(id)s::uuid AND lease = %(lease)s
RETURNING 1

-- name: record_results
-- A result counts only under the job's current lease. Returns those with a callback that did.
WITH result AS (
    SELECT *, statement_timestamp() - (age_s + duration_s) * interval '1 second' AS started_at
    FROM json_to_recordset(%(results)s) AS result (
        id uuid, lease bigint, status text, lost_leases int, outcome_unknown bool,
        tries int, faults int, probes int, backoff_s float8, failing_for_s float8,
        cause text, error text, http_status int, duration_s float8,
        wait_s float8, wait_reason text, age_s float8, lane_id bigint, pool_lane_id bigint,
        reply_at int, reply_size int
    )
), counted AS (
    UPDATE delivery_job AS job
    SET status = result.status, lease = NULL, lease_until = NULL,
        lane_id = coalesce(result.lane_id, job.lane_id), pool_lane_id = result.pool_lane_id,
        due_at = CASE WHEN result.status = 'queued' THEN coalesce(
            statement_timestamp() + (result.wait_s - result.age_s) * interval '1 second', job.due_at
        ) END,
        finished_at = CASE WHEN result.status <> 'queued' THEN now() END,
        first_attempt_at = coalesce(
            job.first_attempt_at, CASE WHEN result.cause = 'worker_lost' THEN job.claimed_at END,
            result.started_at
        ),
        attempts_count = job.attempts_count + (result.started_at IS NOT NULL)::int,
        tries = coalesce(result.tries, job.tries), faults = coalesce(result.faults, job.faults),
        probes = coalesce(result.probes, job.probes),
        backoff_s = coalesce(result.backoff_s, job.backoff_s),
        lost_leases = result.lost_leases, outcome_unknown = result.outcome_unknown,
        failing_since = CASE WHEN result.status = 'queued' THEN coalesce(
            now() - (result.age_s + result.failing_for_s) * interval '1 second', job.failing_since
        ) END,
        last_cause = coalesce(result.cause, job.last_cause),
        last_error = coalesce(result.error, job.last_error),
        last_status = CASE WHEN result.started_at IS NULL THEN job.last_status
                           ELSE result.http_status END
    FROM result
    WHERE job.id = ANY (ARRAY[result.id]) AND job.lease = result.lease
    RETURNING result.*, job.attempts_count, job.callback_route_id,
              CASE WHEN result.cause = 'worker_lost' THEN job.claimed_at END AS lost_since
), attempts AS (
    INSERT INTO delivery_attempt
        (job_id, number, started_at, duration_ms, status, cause, error, wait_ms, wait_reason, reply)
    SELECT id, attempts_count, coalesce(lost_since, started_at), duration_s * 1000, http_status,
           cause, error, wait_s * 1000, coalesce(wait_reason, ''),
           substr(%(replies)b::bytea, reply_at, reply_size)
    FROM counted WHERE started_at IS NOT NULL
)
SELECT id::text, lease, attempts_count, (SELECT labels FROM delivery_payload WHERE job_id = id)
FROM counted
WHERE callback_route_id IS NOT NULL AND status <> 'queued'

-- name: ended_jobs
-- Those of the ids that are not of an unfinished job.
SELECT id FROM json_array_elements_text(%(ids)s) AS awaited (id)
WHERE (SELECT finished_at IS NULL FROM delivery_job WHERE id = awaited.id::uuid) IS NOT TRUE

-- name: read_labels
SELECT labels FROM delivery_payload WHERE job_id = %(id)s::uuid

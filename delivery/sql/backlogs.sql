-- name: route_waits
-- Comparing rows keeps the planner on `job_list`, where it might walk the primary key instead.
SELECT route.id,
       (SELECT created_at FROM delivery_job WHERE id = (
            SELECT id FROM (
                SELECT status, route_id, id FROM delivery_job
                WHERE (status, route_id) >= ('queued', route.id)
                ORDER BY status, route_id, id LIMIT 1
            ) AS first WHERE status = 'queued' AND route_id = route.id
       )),
       (SELECT next_at FROM delivery_lane WHERE route_id = route.id ORDER BY next_at LIMIT 1)
FROM unnest(%(routes)s::bigint[]) AS route (id)

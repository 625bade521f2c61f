"""POST /api/v1/jobs/{route}[/rest][?query] and POST /api/v1/batches/{route}"""

from functools import partial

from delivery.inbound import Inbound
from delivery.jobs.ids import new_job_id
from delivery.jobs.submit.batches import MAX_BATCH_BYTES, read_batch
from delivery.jobs.submit.options import (
    batch_from,
    has_options,
    method_of,
    options_from,
    refuse_unknown_headers,
)
from delivery.jobs.submit.store import JobStore
from delivery.jobs.submit.submission import new_submission
from delivery.services import Services
from routes_app.config import Caller, RouteConfig
from routes_app.problems import invalid
from routes_app.snapshot import snapshot


async def submit(
    services: Services,
    store: JobStore,
    inbound: Inbound,
    caller: Caller,
    route: RouteConfig,
    path: str,
) -> None:
    own_headers = [header for header in inbound.headers if header[0].startswith("x-relay-")]
    refuse_unknown_headers(route, own_headers)
    options, batch = options_from(own_headers), batch_from(own_headers)
    route = await services.accounts.for_request(route, options.account)
    request = await inbound.read_request(method_of(options), path)
    if options.callback and not snapshot.route(options.callback):
        await services.refresh_snapshot(None)
    accepted = await store.submit(new_submission(route, caller, request, options, batch))
    await reply_accepted(inbound, accepted.job_id, accepted.repeated, {}, batch)


async def submit_batch(
    services: Services,
    store: JobStore,
    inbound: Inbound,
    caller: Caller,
    route: RouteConfig,
    path: str,
) -> None:
    _refuse_what_would_be_ignored(inbound, path)
    refuse_unknown_headers(route, inbound.headers)
    name = batch_from(inbound.headers) or new_job_id()
    body = await inbound.read_body(MAX_BATCH_BYTES)
    if b'"callback"' in body:  # it may be a new route
        await services.refresh_snapshot(None)
    # Any account of a pool must take any of its jobs' paths, so one stands for all.
    members = await services.accounts.members(route) if route.pool and b'"url"' in body else []
    of_pool = members[0].destination if members else None
    route_for = partial(services.accounts.for_request, route)
    parts = read_batch(route_for, caller, inbound.headers, body, name, of_pool)
    accepted = await store.submit_all_or_none(parts)
    headers = {}
    if all(a.repeated for a in accepted):
        headers["idempotent-replayed"] = "true"
        name = await store.batch_of(accepted[0].job_id) or name
    await inbound.reply_json(202, {"job_ids": [a.job_id for a in accepted], "batch": name}, headers)


async def reply_accepted(
    inbound: Inbound, job_id: str, repeated: bool, headers: dict[str, str], batch: str | None = None
) -> None:
    headers["location"] = f"/api/v1/jobs/{job_id}"
    if repeated:
        headers["idempotent-replayed"] = "true"
    accepted = {"job_id": job_id, "status": "queued"}
    await inbound.reply_json(202, accepted | {"batch": batch} if batch else accepted, headers)


def _refuse_what_would_be_ignored(inbound: Inbound, path: str) -> None:
    if path.strip("/") or inbound.scope["query_string"]:
        raise invalid("A batch has no path or query of its own. Give each item a path.")
    if any(name.endswith("idempotency-key") for name, _ in inbound.headers):
        raise invalid(
            "A batch has no idempotency key of its own. Give each item an idempotency_key."
        )
    if has_options(inbound.headers):
        raise invalid("A batch takes no X-Relay-* options. Give them as fields of each item.")

"""A finished job's outcome, as a job of its own on the route that its caller named."""

import msgspec

from delivery.jobs.deliver.results import Result
from delivery.jobs.labels import Labels
from delivery.jobs.outcomes import response_of
from delivery.jobs.submit.options import Options
from delivery.jobs.submit.submission import Submission, new_submission
from delivery.sending.request import Request
from routes_app.config import Caller
from routes_app.models import Scope
from routes_app.snapshot import snapshot


def callback_for(
    result: Result, attempts_count: int, sealed_labels: bytes | None
) -> Submission | None:
    """None if the callback's route was deleted, which is possible while the job lies failed."""
    job, row = result.job, result.row
    if (callback_route := snapshot.routes.get(job.callback_route_id or 0)) is None:
        return None
    route = snapshot.routes.get(job.route_id)
    outcome = {
        "job_id": job.id,
        "route": route and route.name,
        **msgspec.structs.asdict(Labels.unseal(sealed_labels)),
        "status": row.status,
        "attempts_count": attempts_count,
        "last_status": row.http_status,
        "last_error": row.error or None,
        "outcome_unknown": row.outcome_unknown,
        "response": result.reply and response_of(job.id, result.reply),
    }
    headers = [("content-type", "application/json")]
    request = Request("POST", "", "", headers, msgspec.json.encode(outcome))
    # It belongs to the key that submitted the job, whose right to this route was checked then.
    caller = Caller(job.api_key_id, Scope.SEND, None)
    return new_submission(callback_route, caller, request, Options())

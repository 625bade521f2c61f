"""The headers that Relay adds to each attempt of a job."""

import hmac
import time
from base64 import b64encode

from delivery.sending.attempt import Errand
from delivery.sending.request import HeaderList, OwnHeaders


def attempt_headers(errand: Errand, number: int) -> OwnHeaders:
    route, request = errand.route, errand.request
    headers = {
        "idempotency-key": ("Idempotency-Key", request.header("idempotency-key") or errand.id),
        "x-relay-job-id": ("X-Relay-Job-ID", errand.id),
        "x-relay-attempt": ("X-Relay-Attempt", str(number)),
    }
    # Batch items and callbacks have none, and GitHub and many firewalls refuse such requests.
    if "user-agent" not in route.headers and request.header("user-agent") is None:
        headers["user-agent"] = "User-Agent", "Relay"
    if route.signing_keys:
        signature = _signature(route.signing_keys, errand.id, request.body)
        headers |= {header[0]: header for header in signature}
    return headers


def _signature(keys: tuple[bytes, ...], job_id: str, body: bytes) -> HeaderList:
    """As standardwebhooks.com defines it. The id is the job's, and the time is the attempt's."""
    timestamp = str(int(time.time()))
    signed = f"{job_id}.{timestamp}.".encode() + body
    digests = (b64encode(hmac.digest(key, signed, "sha256")).decode() for key in keys)
    return [
        ("webhook-id", job_id),
        ("webhook-timestamp", timestamp),
        ("webhook-signature", " ".join(f"v1,{digest}" for digest in digests)),
    ]

"""Relay's own errors, in the one shape that every part of the API answers with."""

import math
from collections.abc import Mapping
from http import HTTPStatus

import msgspec


class Problem(Exception):
    """A refusal. `detail` names the cause and the cure; `code` is for programs."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        *,
        retry_after_s: float | None = None,
        errors: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(detail)
        self.status, self.code, self.detail, self.errors = status, code, detail, errors
        self.headers = {"Content-Type": "application/problem+json", "X-Relay-Error": code}
        if retry_after_s is not None:
            self.headers["Retry-After"] = whole_seconds(retry_after_s)
        if status == HTTPStatus.UNAUTHORIZED:
            self.headers["WWW-Authenticate"] = "Bearer"

    @property
    def body(self) -> bytes:
        members = {
            "type": "about:blank",
            "title": HTTPStatus(self.status).phrase,
            "status": self.status,
            "detail": self.detail,
            # Providers' SDKs look here for the message that they raise.
            "error": {"message": self.detail, "type": self.code},
        }
        return msgspec.json.encode(members | ({"errors": self.errors} if self.errors else {}))


def whole_seconds(wait_s: float) -> str:
    """A wait as Retry-After gives it: rounded up, so that nobody comes back early."""
    return str(max(1, math.ceil(wait_s)))


def invalid(detail: str) -> Problem:
    return Problem(400, "invalid_request", detail)


def route_not_found() -> Problem:
    return Problem(404, "route_not_found", "No route has this name. GET /api/v1/routes lists them.")


def account_not_found() -> Problem:
    detail = "The route has no account of this name. GET /api/v1/routes/NAME/accounts lists them."
    return Problem(404, "account_not_found", detail)


def account_needed() -> Problem:
    return invalid(
        "This route has no destination of its own. Name an account in X-Relay-Account, or in a "
        "batch item's account."
    )


def database_unavailable() -> Problem:
    detail = "Relay can't use PostgreSQL: it is down, slow, read-only or full. Try again shortly."
    return Problem(503, "database_unavailable", detail, retry_after_s=2)


def deadline_passed() -> Problem:
    detail = "The deadline passed before the request could be sent. Allow it more time."
    return Problem(504, "deadline_passed", detail)


def redis_unavailable() -> Problem:
    detail = "Relay can't use Redis, which holds the route's limits. Try again shortly."
    return Problem(503, "gate_unavailable", detail, retry_after_s=2)


def internal_error() -> Problem:
    return Problem(500, "internal_error", "Relay failed. Its log has the cause.")

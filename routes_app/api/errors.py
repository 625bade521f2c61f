"""Whatever goes wrong in the API, answered as a problem."""

from collections.abc import Iterator
from typing import Any

import psycopg
import redis
from django.core import exceptions as django_errors
from django.db import IntegrityError, InterfaceError, OperationalError
from django.http import HttpResponse
from rest_framework import exceptions
from rest_framework.serializers import as_serializer_error

from routes_app import problems
from routes_app.postgres.connections import Hurried
from routes_app.problems import Problem


def problem_response(problem: Problem) -> HttpResponse:
    return HttpResponse(problem.body, status=problem.status, headers=problem.headers)


def as_problem_response(error: Exception, context: Any) -> HttpResponse | None:
    problem = as_problem(error)
    return problem_response(problem) if problem else None


def as_problem(error: Exception) -> Problem | None:
    """None for a fault in Relay itself."""
    match error:
        case Problem():
            return error
        case exceptions.ValidationError() | django_errors.ValidationError():
            errors = _plain(as_serializer_error(error))
            return Problem(400, "invalid_request", " ".join(_sentences(errors)), errors=errors)
        case exceptions.MethodNotAllowed():
            detail = f"{error.detail} The Allow header lists this path's methods."
            return Problem(405, "method_not_allowed", detail)
        case exceptions.APIException():
            return Problem(error.status_code, error.default_code, str(error.detail))
        case django_errors.SuspiciousOperation():
            return problems.invalid(str(error))
        case IntegrityError():
            return Problem(409, "conflict", "Another request changed the same thing. Try again.")
        case Hurried():
            return problems.deadline_passed()
        case OperationalError() | InterfaceError() | psycopg.OperationalError():
            return problems.database_unavailable()
        case redis.RedisError():
            return problems.redis_unavailable()
    return None


def _plain(errors: Any) -> Any:
    """DRF's messages are a subclass of str, which msgspec doesn't encode."""
    if isinstance(errors, dict):
        return {str(name): _plain(inner) for name, inner in errors.items()}
    return [_plain(inner) for inner in errors] if isinstance(errors, list) else str.__str__(errors)


def _sentences(errors: Any, field: str = "") -> Iterator[str]:
    if isinstance(errors, dict):
        for name, inner in errors.items():
            general = name in ("non_field_errors", "__all__")
            yield from _sentences(inner, field if general else f"{field}.{name}".lstrip("."))
    elif isinstance(errors, list):
        for inner in errors:
            yield from _sentences(inner, field)
    else:
        yield f"{field}: {errors}" if field else str(errors)

"""Who may make which API call."""

from typing import TYPE_CHECKING

from rest_framework.authentication import BaseAuthentication
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from routes_app import auth
from routes_app.config import Caller
from routes_app.models import Scope
from routes_app.snapshot import snapshot

if TYPE_CHECKING:
    from rest_framework.views import APIView


class KeyAuthentication(BaseAuthentication):
    """The only way into the API: a browser's session counts for nothing here."""

    def authenticate(self, request: Request) -> tuple[None, Caller]:
        # Django joins repeated headers with commas.
        key = auth.presented_key(
            (name, value)
            for name in auth.KEY_HEADERS
            for value in request.headers.get(name, "").split(",")
        )
        if not auth.caller_for(key):
            snapshot.refresh()
        if caller := auth.caller_for(key):
            return None, caller
        raise auth.unknown_key()


class HasScope(BasePermission):
    def has_permission(self, request: Request, view: "APIView") -> bool:
        caller_of(request).require_scope(*scopes_of(view))
        return True


def scopes_of(view: object) -> list[str]:
    """A view is for admin keys unless its `scopes` say otherwise."""
    return getattr(view, "scopes", [Scope.ADMIN])


def caller_of(request: Request) -> Caller:
    caller: object = request.auth
    assert isinstance(caller, Caller)
    return caller

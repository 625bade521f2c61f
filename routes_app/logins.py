"""Whose failed logins django-axes counts together, and what it keeps of them."""

from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user_model
from django.http import HttpRequest


def client_address(request: HttpRequest) -> str | None:
    """Behind a proxy, the address that the proxy added last. A client may have written the rest."""
    peer: str | None = request.META.get("REMOTE_ADDR")
    forwarded = request.headers.get("X-Forwarded-For", "").rpartition(",")[2].strip()
    with suppress(ValueError):
        if settings.RELAY_PUBLIC_URL and not ip_address(peer or "").is_global:
            return str(ip_address(forwarded))
    return peer


def known_username(request: HttpRequest, credentials: dict[str, Any] | None) -> str:
    """Anything else typed there may well be a password, and is not kept."""
    name = (credentials or request.POST).get("username", "")
    return name if get_user_model().objects.filter(username=name).exists() else "(unknown)"

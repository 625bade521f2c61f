"""Django's admin for routes, API keys and idempotency keys."""

from routes_app.admin import api_keys, idempotency_keys, routes

__all__ = ["api_keys", "idempotency_keys", "routes"]

"""The ASGI application."""

import os

from django.core.asgi import get_asgi_application
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "relay_project.settings")
_django = get_asgi_application()

from relay_project.front_door import FrontDoor  # noqa: E402 - it needs Django's apps loaded

# A reverse proxy on this machine is believed about the client's address and scheme.
application = FrontDoor(ProxyHeadersMiddleware(_django, ["127.0.0.1", "::1"]))  # type: ignore[arg-type]

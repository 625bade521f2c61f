"""The ASGI application."""

import os

import django
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from relay_project.lean_imports import import_without

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "relay_project.settings")
import_without("rest_framework.compat", "requests")
django.setup(set_prefix=False)

from relay_project.django_handler import DjangoHandler  # noqa: E402
from relay_project.front_door import FrontDoor  # noqa: E402 - it needs Django's apps loaded

# A reverse proxy on this machine is believed about the client's address and scheme.
application = FrontDoor(ProxyHeadersMiddleware(DjangoHandler(), ["127.0.0.1", "::1"]))

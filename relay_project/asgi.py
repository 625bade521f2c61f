"""The ASGI application."""

import os

from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "relay_project.settings")
_django = get_asgi_application()

from relay_project.front_door import FrontDoor  # noqa: E402 - it needs Django's apps loaded

application = FrontDoor(_django)

import pytest
from django.db import connection

from routes_app.config import config_of
from routes_app.models import Route


@pytest.fixture
def relay(relay):
    """The shared Relay. Jobs left waiting would reach whoever gets their upstream's port next."""
    yield relay
    relay.post("/api/v1/cancel", json={"status": "queued"})


@pytest.fixture
def stored_route(django_db_setup, django_db_blocker):
    """A route in a database that no worker reads."""
    with django_db_blocker.unblock():
        route = Route.objects.create(name="stored", destination_url="https://a.example")
        yield config_of(route)
        with connection.cursor() as cursor:
            cursor.execute("DELETE FROM delivery_job WHERE route_id = %s", [route.id])
        route.delete()

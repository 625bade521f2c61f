import pytest

from relay_client import Client


@pytest.fixture
def client(relay):
    with Client(relay.url, relay.key) as connected:
        yield connected

import pytest


@pytest.fixture
def relay(relay):
    """The shared Relay. Jobs left waiting would reach whoever gets their upstream's port next."""
    yield relay
    relay.post("/api/v1/cancel", json={"status": "queued"})

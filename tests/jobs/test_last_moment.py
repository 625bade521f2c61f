"""What changes while a claimed job waits for its send time still counts."""

import asyncio
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from delivery.gate import Health, Ticket
from delivery.jobs.deliver.claims import Claimed
from delivery.jobs.deliver.courier import Courier
from delivery.jobs.deliver.inquiry import Inquiry
from delivery.sending.request import Request, lane_of
from routes_app.config import config_of
from routes_app.models import Route
from routes_app.snapshot import snapshot


@pytest.mark.parametrize(
    ("paused", "expires_in_s", "result"),
    [(True, None, ("queued", None)), (False, 0.2, ("failed", "expired"))],
)
def test_a_job_whose_slot_was_put_off_is_not_sent(db, monkeypatch, paused, expires_in_s, result):
    route = config_of(Route(id=1, name="r", destination_url="https://a.example"))
    monkeypatch.setattr(snapshot, "routes", {1: route})
    blank = dict.fromkeys(Claimed.__struct_fields__[:-1], 0)
    job = Claimed(**blank | {"route_id": 1, "failing_for_s": None, "expires_in_s": expires_in_s})
    job.sealed_request, waits = Request("POST", "", "", [], b"").seal(), []

    async def put_off(ticket):
        waits.append(await asyncio.sleep(0.25))
        snapshot.routes[1] = replace(route, paused=paused)
        return True

    # With no sender among the services, any attempt would raise.
    services = SimpleNamespace(gate=SimpleNamespace(await_turn=put_off, release=lambda _: None))
    health, lease = Health(0, False, None, 0), SimpleNamespace(lost=False)
    inquiry = Inquiry(services, job, route, lane := lane_of(route, 1), health)
    courier = Courier(services, job, route, Ticket(lane), lease, inquiry, 1)
    row = asyncio.run(courier.deliver(None)).row
    assert (row.status, row.cause, len(waits)) == (*result, 1)

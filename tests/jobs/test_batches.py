import asyncio
import json
from codecs import BOM_UTF8

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from delivery.jobs.submit.batches import read_batch
from delivery.sending.request import Request
from routes_app.config import Caller, config_of
from routes_app.models import Route
from routes_app.problems import Problem
from tests.jobs.support import drained, submit_batch

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.text(), values, max_size=3),
    max_leaves=5,
)
FIELDS = "body headers path idempotency_key method delay_ms not_before spread_ms expires_ms"
FIELDS += " order_key callback"


def parsed(body):
    route = config_of(Route(id=1, name="r", destination_url="http://127.0.0.1"))
    parts = read_batch(lambda _: asyncio.sleep(0, route), Caller(1, "send", None), [], body)

    async def requests():
        return [Request.unseal(job.sealed_request) async for part in parts for job in part]

    return asyncio.run(requests())


@pytest.mark.usefixtures("django_db_setup")
class TestParser:
    @SEEDED
    @given(
        bodies=st.lists(JSON.filter(lambda body: body is not None), min_size=1, max_size=4),
        as_array=st.booleans(),
        escaped=st.booleans(),
        mark=st.sampled_from([b"", BOM_UTF8]),
        newline=st.sampled_from(["\n", "\r\n", "\n\n", " \r\n\t\r\n"]),
        margins=st.tuples(st.integers(0, 2), st.integers(0, 2)),
    )
    def test_how_a_batch_was_saved_makes_no_difference(
        self, bodies, as_array, escaped, mark, newline, margins
    ):
        items = [json.dumps({"body": body}, ensure_ascii=escaped) for body in bodies]
        text = f"[{f',{newline}'.join(items)}]" if as_array else newline.join(items)
        requests = parsed(mark + (newline * margins[0] + text + newline * margins[1]).encode())
        for request, body in zip(requests, bodies, strict=True):
            is_text = isinstance(body, str)
            assert (request.body.decode() if is_text else json.loads(request.body)) == body
            assert request.header("content-type") == (None if is_text else "application/json")

    @SEEDED
    @given(
        st.binary()
        | st.dictionaries(st.sampled_from(FIELDS.split()), JSON, max_size=2).map(
            lambda item: json.dumps(item).encode()
        )
    )
    def test_any_input_is_read_or_refused_as_the_callers_fault(self, body):
        try:
            outcome = len(parsed(body))
        except Problem as problem:
            outcome = problem.status
        assert outcome in (1, 400, 405)


def test_each_item_is_a_request_of_its_own(relay, upstream):
    route = relay.route(upstream.url)
    lines = (
        '{"body": {"price": 1.10, "name": "Zoë"}, "path": "/é?q=1", "idempotency_key": "k"}\n'
        '{"body": "a=1", "method": "put", "headers": {"X-Api-Key": "its own"}}\n'
    )
    shared = {"Authorization": "Bearer shared", "X-Other": "for Relay"}
    ids = relay.post(f"/api/v1/batches/{route}", data=lines.encode(), headers=shared).json()
    sent = {request.header("X-Relay-Job-ID"): request for request in upstream.wait_for(2)}
    first, second = (sent[id] for id in ids["job_ids"])
    assert (first.method, first.target) == ("POST", "/%C3%A9?q=1")
    assert first.body.decode() == '{"price": 1.10, "name": "Zoë"}'
    names = ("Idempotency-Key", "Authorization", "X-Api-Key", "X-Other")
    assert [first.header(name) for name in names] == ["k", "Bearer shared", None, None]
    assert (second.method, second.body) == ("PUT", b"a=1")
    assert [second.header(name) for name in names[1:]] == [None, "its own", None]


@pytest.mark.parametrize(
    ("bad", "status", "named"),
    [
        ('{"dely_ms": 1}', 400, "dely_ms"),
        ('{"delay_ms": "soon"}', 400, "delay_ms"),
        ('{"delay_ms": -1}', 400, "delay_ms"),
        ('{"headers": {"A": "b\\nc"}}', 400, "headers"),
        ('{"headers": {"X-Relay-Delay-Ms": "5"}}', 400, "delay_ms"),
        ('{"path": "/../admin"}', 400, "path"),
        ('{"idempotency_key": ""}', 400, "idempotency key"),
        ('{"body": ', 400, "line 3"),
        ('{"idempotency_key": "k", "body": "other"}', 422, "idempotency key"),
    ],
)
def test_a_bad_item_is_named_and_nothing_is_stored(relay, upstream, bad, status, named):
    route = relay.route(upstream.url, paused=True)
    reply = relay.post(f"/api/v1/batches/{route}", data=f'{{"idempotency_key": "k"}}\n\n{bad}')
    assert reply.status_code == status
    assert reply.json()["detail"].startswith("Item 1 ")
    assert named in reply.json()["detail"]
    assert relay.stats(route)["queued"] == 0
    submit_batch(relay, route, [{"idempotency_key": "k", "body": "the key is still free"}])


def test_a_whole_number_may_be_written_as_a_float_or_as_text(relay, upstream):
    items = [{"delay_ms": delay} for delay in (60_000, 60_000.0, "60000")]
    jobs = map(relay.job, submit_batch(relay, relay.route(upstream.url), items))
    assert len({job["next_attempt_at"] for job in jobs}) == 1


def test_a_batch_sent_again_adds_only_its_new_items(relay, upstream):
    route = relay.route(upstream.url)
    a, b, a_again = submit_batch(relay, route, [{"idempotency_key": key} for key in "aba"])
    c, b_again = submit_batch(relay, route, [{"idempotency_key": key} for key in "cb"])
    assert (a, b) == (a_again, b_again)
    assert drained(relay, route)["delivered"] == len({a, b, c}) == len(upstream.requests)


def test_ten_thousand_jobs_is_the_limit(relay, upstream):
    route = relay.route(upstream.url, paused=True)
    for too_many in ("{}\n" * 10_001, json.dumps([{}] * 10_001)):
        assert relay.post(f"/api/v1/batches/{route}", data=too_many).status_code == 413
    assert len(set(submit_batch(relay, route, [{}] * 10_000))) == relay.stats(route)["queued"]
    assert relay.post("/api/v1/cancel", json={"route": route}).json()["cancelled"] == 10_000


@pytest.mark.parametrize("last", [{"delay_ms": -1}, {"idempotency_key": "k", "body": "another"}])
def test_a_long_batch_with_a_bad_last_item_stores_nothing(relay, upstream, last):
    route = relay.route(upstream.url, paused=True)
    submit_batch(relay, route, [{"idempotency_key": "k"}])
    reply = relay.post(f"/api/v1/batches/{route}", json=[{}] * 1000 + [last])
    assert reply.json()["detail"].startswith("Item 1000 ")
    assert relay.stats(route)["queued"] == 1


def test_every_lane_and_kind_of_job_in_a_long_batch_is_delivered_once(relay, upstream):
    route = relay.route(upstream.url)
    plain = [{"headers": {"Authorization": f"key {n // 100}"}} for n in range(400)]
    plain[0] |= {"priority": "high", "delay_ms": 300}
    others = [{"idempotency_key": "k"}, {"idempotency_key": "k"}, *[{"order_key": "o"}] * 2]
    ids = submit_batch(relay, route, plain + others + plain)
    assert drained(relay, route)["delivered"] == len(set(ids)) == len(upstream.requests) == 803
    after = relay.post(f"/api/v1/jobs/{route}", headers={"Authorization": "another"})
    assert (after.status_code, drained(relay, route)["delivered"]) == (202, 804)


def test_an_item_with_no_user_agent_gets_one(relay, upstream):
    submit_batch(relay, relay.route(upstream.url), [{}, {"headers": {"User-Agent": "mine"}}])
    submit_batch(relay, relay.route(upstream.url, headers={"User-Agent": "routes"}), [{}])
    agents = [request.header_values("User-Agent") for request in upstream.wait_for(3)]
    assert sorted(agents) == [["Relay"], ["mine"], ["routes"]]

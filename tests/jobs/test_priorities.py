"""Higher priorities go first under one quota, and each lower one keeps a tenth."""

import random
import uuid
from collections import Counter
from contextlib import ExitStack

import pytest

from delivery.jobs.deliver.backlogs import DueLane
from delivery.jobs.deliver.priorities import Ranking
from tests.calls.support import Caller
from tests.harness import Reply, wait_until
from tests.jobs.support import change_route, submit_batch

HIGH, NORMAL, LOW = -1, 0, 1
LIMIT = {"limit": 50, "window_ms": 1000}


def simulate(backlogs, room, rounds=2000, seed=1):
    """`backlogs` has each lane and priority's quotas; `room` gives a quota's slots in a round."""
    ranking, sent, chance = Ranking(), Counter(), random.Random(seed)
    quotas = {lane: some for (lane, _), some in backlogs.items()}
    for _ in range(rounds):
        left = {quota: chance.randint(0, most) for quota, most in room.items()}
        lanes = [DueLane(1, 0, *key, 0, False, 256, True, 0, 0) for key in backlogs]
        for lane in (lane for group in ranking.in_order(lanes, quotas) for lane in group):
            count = min(lane.at_most or lane.jobs, *(left[quota] for quota in quotas[lane.id]))
            for quota in quotas[lane.id]:
                left[quota] -= count
            for _ in range(count):
                ranking.count_sent(lane.id, lane.priority)
            sent[lane.id, lane.priority] += count
    return sent


@pytest.mark.parametrize("room", [1, 7, 100])
@pytest.mark.parametrize("lanes", [(1, 1, 1), (1, 2, 3)])
def test_each_lower_priority_gets_a_tenth_at_any_rate(room, lanes):
    keys = list(zip(lanes, (HIGH, NORMAL, LOW), strict=True))
    sent = simulate(dict.fromkeys(keys, ("q",)), {"q": room})
    assert [sent[key] / sent.total() for key in keys] == pytest.approx([0.8, 0.1, 0.1], abs=0.01)


def test_a_busy_tenant_does_not_earn_another_tenants_low_jobs_their_turn():
    backlogs = {(1, HIGH): ("route", "a"), (2, HIGH): ("route", "b"), (2, LOW): ("route", "b")}
    sent = simulate(backlogs, {"route": 10_000, "a": 100, "b": 2})
    assert sent[2, LOW] / (sent[2, LOW] + sent[2, HIGH]) == pytest.approx(0.1, abs=0.01)


def test_a_lower_priority_takes_all_that_a_higher_one_leaves():
    sent = simulate({(1, HIGH): ("q", "own"), (2, LOW): ("q",)}, {"q": 20, "own": 2})
    assert sent.total() == pytest.approx(2000 * 10, rel=0.05)
    assert sent[1, HIGH] == pytest.approx(2000, rel=0.1)


def jobs(priority, count, tenant="a"):
    return [{"path": f"/{priority}", "priority": priority, "headers": {"Tenant": tenant}}] * count


def kinds(requests):
    return Counter(request.target.rsplit("/", 1)[1] for request in requests)


def leave(relay, route):
    relay.post("/api/v1/cancel", json={"route": route, "status": "queued"}).raise_for_status()


@pytest.mark.parametrize("apart", ["nothing", "lanes", "routes"])
def test_urgent_jobs_overtake_a_backlog_which_keeps_a_tenth(relay, upstream, apart):
    limit = LIMIT | ({"shared": uuid.uuid4().hex} if apart == "routes" else {})
    settings = {"rate_limits": [limit], "partition_by": ["header:tenant"]}
    bulk = relay.route(upstream.url, **settings)
    urgent = relay.route(upstream.url, **settings) if apart == "routes" else bulk
    submit_batch(relay, bulk, jobs("low", 2000))
    wait_until(lambda: len(upstream.requests) > 5)
    submit_batch(relay, urgent, jobs("high", 150, "b" if apart == "lanes" else "a"))
    wait_until(lambda: kinds(list(upstream.requests))["high"] == 150, 60)
    leave(relay, bulk)
    places = [n for n, r in enumerate(upstream.requests) if r.target.endswith("high")]
    # With no priorities it would be 150, or all 2,000.
    assert 8 <= kinds(upstream.requests[places[0] : places[-1]])["low"] <= 45


@pytest.mark.parametrize("tokens", ["b", "ab"])
def test_priorities_hold_across_credentials_that_were_found_to_share_a_quota(
    relay, upstream, tokens
):
    used, served = Counter(), []

    def forty_a_second_for_all(request):
        second, part = divmod(request.time, 1)
        used[second] += 1
        if is_served := used[second] <= 40:
            served.append(request)
        budget = {"Limit": 40, "Remaining": max(40 - used[second], 0), "Reset": f"{1 - part:.3f}"}
        return Reply(200 if is_served else 429, {f"X-RateLimit-{n}": v for n, v in budget.items()})

    def of(token, priority, count):
        return [job | {"headers": {"Authorization": token}} for job in jobs(priority, count)]

    upstream.handler, route = forty_a_second_for_all, relay.route(upstream.url)
    submit_batch(relay, route, of("a", "low", 2000) + of("b", "low", 2000))
    wait_until(lambda: "share" in relay.get(f"/api/v1/routes/{route}/lanes").text, 60, 0.2)
    wait_until(lambda: len(served) > 120, 60)
    submit_batch(relay, route, [job for t in tokens for job in of(t, "high", 150 // len(tokens))])
    wait_until(lambda: kinds(list(served))["high"] == 150, 60)
    leave(relay, route)
    places = [n for n, request in enumerate(served) if request.target.endswith("high")]
    assert 5 <= kinds(served[places[0] : places[-1]])["low"] <= 60


def test_three_priorities_leave_in_order_and_none_is_left_behind(relay, upstream):
    route = relay.route(upstream.url, paused=True, max_concurrency=1)
    submit_batch(relay, route, jobs("low", 30) + jobs("normal", 30) + jobs("high", 30))
    change_route(relay, route, paused=False)
    wait_until(lambda: len(upstream.requests) == 90, 60)
    assert kinds(upstream.requests[:30])["high"] >= 22
    assert min(kinds(upstream.requests[:40]).values()) >= 2
    assert kinds(upstream.requests[-15:]) == {"low": 15}


def test_low_calls_wait_behind_other_calls(relay, upstream):
    route = relay.route(upstream.url, rate_limits=[{"limit": 20, "window_ms": 1000}])
    priorities = ["LOW"] * 30 + ["normal"] * 20
    with ExitStack() as stack:
        # Connected first, so that a slow start gives the low ones no lead.
        callers = [stack.enter_context(Caller(relay)) for _ in priorities]
        for caller, priority in zip(callers, priorities, strict=True):
            caller.ask("GET", f"{route}/{priority}", f"X-Relay-Priority: {priority}")
        assert {caller.reply().status for caller in callers} == {200}
    assert kinds(upstream.requests[-5:]) == {"LOW": 5}


def test_a_call_with_an_unknown_priority_is_refused_unsent(relay, upstream):
    reply = relay.get(
        f"/api/v1/relay/{relay.route(upstream.url)}", headers={"X-Relay-Priority": "urgent"}
    )
    assert (reply.status_code, upstream.requests) == (400, [])
    assert "high, normal or low" in reply.text

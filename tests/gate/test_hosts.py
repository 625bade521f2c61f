"""What processes tell each other of a host."""

import asyncio
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from delivery.gate.feeds import MOST_A_SECOND, Feed
from delivery.gate.hosts import MOST_SIGHTINGS, Host
from delivery.gate.newcomers import FIRST_ALLOWANCE
from delivery.gate.records import Record, Replica, record_from, text_of
from delivery.gate.wire import Posts
from delivery.learning.scopes import ScopeMap
from tests.gate.bench import OK, in_virtual_time, lane
from tests.gate.bench import refused as refusal
from tests.learning.test_scopes import RESET, pools, refused, served

EXPORT, ITEMS = (replace(lane(), host=1, endpoint=endpoint) for endpoint in (1, 2))


@pytest.mark.parametrize(("heard_at", "expected"), [(50, [{1, 2}]), (2 * RESET, [])])
def test_lanes_that_different_processes_serve_are_joined_while_the_wait_lasts(heard_at, expected):
    one, other = Host(1, lambda _: None), Host(1, lambda _: None)
    one.see(refused(1, 0), link_id=1)
    other.see(refused(2, 10), link_id=2)
    other.hear(None, Posts("1-0", [one.take_note().post]), heard_at, 0)
    assert pools(other.scopes) == expected


def test_what_was_seen_before_forget_is_no_evidence():
    one, other = Host(1, lambda _: None), Host(1, lambda _: None)
    one.see(refused(1, 0), link_id=1)
    one.see(refused(2, 10), link_id=2)
    forgotten = text_of(Record(ScopeMap(forgotten_at=40)))
    other.hear(forgotten, Posts("1-0", [one.take_note().post]), 50, 0)
    assert (other.seen, pools(other.scopes)) == ([], [])


def test_a_busy_process_tells_only_some_of_what_it_sees():
    feed = Feed()
    for at in range(4000):
        feed.tell(served(1, at / 4))
    assert len(Feed().read(Posts("1-0", [feed.take_post()]))) <= 2 * MOST_A_SECOND


def test_a_post_that_another_version_wrote_is_passed_over():
    feed = Feed()
    feed.tell(sighting := served(1, 0))
    assert Feed().read(Posts("1-0", ['[{"lane": "a"}]', feed.take_post()])) == [sighting]


def add(key):
    def edit(record):
        record.starters[key] = record.starters.get(key, 0) + 1

    return edit


@pytest.mark.parametrize("seed", range(20))
def test_every_edit_is_made_once_however_trips_interleave(seed):
    dice, stored, made = random.Random(seed), "", Counter()
    replicas, answers = [Replica() for _ in range(4)], {}

    def step(replica):
        nonlocal stored
        if replica in answers:
            return replica.settle(answers.pop(replica))
        proposal = replica.take_proposal()
        if proposal and stored[:8] == proposal.replaces:
            stored = proposal.text
        is_sent_back = stored[:8] != replica.version or dice.random() < 0.3
        answers[replica] = stored if is_sent_back else None
        return None

    for _ in range(200):
        if dice.random() < 0.4:
            made[key := dice.choice("abc")] += 1
            dice.choice(replicas).edit(add(key))
        else:
            step(dice.choice(replicas))
    for replica in replicas * 12:
        step(replica)
    assert record_from(stored).starters == made


@pytest.mark.parametrize(("is_claim", "forgotten_at"), [(True, 0), (False, 5)])
def test_a_lost_claim_and_an_edit_from_before_forget_are_not_made_again(is_claim, forgotten_at):
    replica = Replica()
    replica.edit(add("a"), is_claim=is_claim)
    replica.take_proposal()
    replica.settle(text_of(Record(ScopeMap(forgotten_at=forgotten_at))))
    assert (replica.record.starters, replica.is_ahead) == ({}, False)


async def hold_by_export(bench):
    await bench.exchange(EXPORT, refusal(600))
    return [bench.another_process() for _ in range(6)]


@in_virtual_time
async def test_of_many_processes_one_probes_a_hold_and_all_remember_its_no(bench):
    gates = await hold_by_export(bench)
    probes = []
    for _ in range(20):
        grants = await asyncio.gather(*(gate.ask_jobs(ITEMS, 5, 0) for gate in gates))
        for gate, grant in zip(gates, grants, strict=True):
            for ticket in grant.tickets:
                probes.append(ticket)
                gate.report(ticket, refusal(600))
                gate.release(ticket)
        await asyncio.sleep(0.3)
    assert len(probes) == 1


@pytest.mark.parametrize(("verdict", "outcome"), [(OK, "Ticket"), (refusal(600), "GateShut")])
@in_virtual_time
async def test_a_call_waits_for_the_reply_to_another_processs_probe(bench, verdict, outcome):
    other, *_ = await hold_by_export(bench)
    probe = await bench.call(ITEMS)
    call = asyncio.create_task(bench.call(ITEMS, gate=other))
    await asyncio.sleep(0.2)
    assert not call.done()
    await bench.answer([probe], verdict)
    [result] = await asyncio.gather(call, return_exceptions=True)
    assert type(result).__name__ == outcome


@in_virtual_time
async def test_processes_divide_the_first_allowance_of_new_lanes(bench):
    lanes, tickets = [replace(lane(id=id), host=1) for id in range(1, 41)], []
    gates = [bench.another_process() for _ in range(8)]
    for _ in range(10):
        asks = (gate.ask_jobs(each, 5, 0) for gate in gates for each in lanes)
        tickets += [ticket for grant in await asyncio.gather(*asks) for ticket in grant.tickets]
        await asyncio.sleep(0.003)
    assert FIRST_ALLOWANCE <= len(tickets) <= 2 * FIRST_ALLOWANCE


def test_a_refusal_that_is_told_too_late_to_be_kept_is_no_fault():
    one, other = Host(1, lambda _: None), Host(1, lambda _: None)
    one.see(refused(1, 0), link_id=1)
    for at in range(10, 10 + MOST_SIGHTINGS):
        other.see(served(2, at), link_id=2)
    other.hear(None, Posts("1-0", [one.take_note().post]), 200, 0)
    assert [sighting.lane for sighting in other.seen] == [2] * MOST_SIGHTINGS


@in_virtual_time
async def test_a_fault_in_hearing_of_a_host_leaves_no_ask_unanswered(bench, faults, monkeypatch):
    monkeypatch.setattr(Host, "hear", lambda *_: 1 / 0)
    await bench.exchange(EXPORT, refusal(600))
    assert not (await bench.gate.ask_jobs(EXPORT, 1, 0)).tickets
    assert faults()

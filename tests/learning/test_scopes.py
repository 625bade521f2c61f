"""Which sightings join and part quotas, as tables."""

import math
import random

import pytest
from msgspec.structs import replace

from delivery.gate.records import Record, record_from, text_of
from delivery.learning.scopes import Counter, Pool, ScopeMap, Sighting, revise
from delivery.learning.scopes.audits import Audits, Candidate
from delivery.learning.scopes.probes import Probes
from delivery.learning.scopes.scope_map import MOST_PARTS, Trial
from delivery.learning.scopes.sightings import shows_other_spenders, was_crowded_out

ITEMS, EXPORT, RESET = 11, 12, 60_000


def served(lane, at, left=None, *, endpoint=ITEMS, limit=100, reset=RESET, sent=1, refill=0):
    counter = None if left is None else Counter("p", limit, left, reset - 1000, reset, refill)
    shut = (reset - 1000, reset) if left == 0 and not refill else (0, 0)
    return Sighting(1, lane, endpoint, at, at + 5, False, *shut, counter, sent, sent)


def refused(lane, at, until=RESET, *, endpoint=ITEMS):
    shut = (until - 1000, until) if until else (0, 0)
    return Sighting(1, lane, endpoint, at, at + 5, True, *shut)


def learn(sightings, scopes=ScopeMap()):  # noqa: B008
    seen = []
    for sighting in sightings:
        same_side = [other for other in seen if other.member == sighting.member]
        sighting.is_foreign = shows_other_spenders(sighting, same_side)
        seen.append(sighting)
        scopes = revise(scopes, seen, sighting)
    return scopes


def countdown(lanes, left=90, **fields):
    return [served(lane, 10 * n, left - n, **fields) for n, lane in enumerate(lanes)]


def pools(scopes):
    return [set(pool.lanes) for pool in scopes.pools]


def pooled(*lanes, **fields):
    return ScopeMap((Pool(7000, frozenset(lanes), **fields),))


@pytest.mark.parametrize(
    ("sightings", "expected"),
    [
        (countdown([1, 2, 3, 1, 2, 3]), [{1, 2, 3}]),
        (countdown(range(1, 7)), [set(range(1, 7))]),
        (countdown([1, 2, 1, 2]), []),
        (countdown([1, 1, 1, 2, 2, 2]), []),
        # Tenants that start together, of whom this process hears alternate replies.
        ([served(1 + n % 2, 10 * n, 99 - n, sent=n + 1) for n in range(12)], []),
        # Tenants with other clients of their own.
        ([served(1 + n % 2, 10 * n, 80 - n // 2) for n in range(12)], []),
        ([served(1 + n % 2, 10 * n, 80 - n - 9 * (n % 2)) for n in range(12)], []),
        ([served(1 + n % 2, 10 * n, 80 - n, reset=RESET + n % 2 * 9000) for n in range(12)], []),
        ([served(1 + n % 2, 10 * n, 80 - n, limit=100 + n % 2) for n in range(12)], []),
        # A tenant whose own count was far from the others', until it fell to where theirs is.
        ([*countdown([2, 3] * 3, 12), served(1, 70, 19, sent=81), served(1, 80, 6)], [{2, 3}]),
        ([refused(1, 0), refused(2, 10), refused(3, 20)], [{1, 2, 3}]),
        ([served(1, 0, 0, sent=100), replace(served(2, 10, 0), is_refused=True)], [{1, 2}]),
        ([served(1, 0, 0, sent=100), replace(served(2, 10, 0, sent=101), is_refused=True)], []),
        ([refused(1, 0), served(2, 10), refused(2, 20)], []),
        ([refused(1, 0), refused(2, 10, RESET + 5000)], []),
        ([refused(1, 0, 1005), refused(2, 10, 1015)], [{1, 2}]),
        ([refused(1, 0, 1005), refused(2, 600, 1605)], []),
        # One organisation has run out, and another not yet.
        ([refused(1, 0), refused(3, 2), served(2, 10), refused(2, 30)], [{1, 3}]),
        ([refused(1, 0, None), refused(2, 10, None)], []),
    ],
)
def test_which_lanes_are_pooled(sightings, expected):
    assert pools(learn(sightings)) == expected


@pytest.mark.parametrize(
    ("counter", "sightings", "expected"),
    [
        ("p", [served(1, 0, 50), served(2, 10, 49)], [{1, 2, 3, 4}]),
        ("p", [served(1, 0, 50), served(2, 2, 55)], [{1, 2, 3, 4}]),  # overtaken on the way
        ("p", [served(1, 0, 0), served(2, RESET + 9, 99, reset=2 * RESET)], [{1, 2, 3, 4}]),
        ("p", [served(1, 0, 5, refill=0.1), served(2, 100, 14, refill=0.1)], [{1, 2, 3, 4}]),
        ("p", [served(1, 0, 5, refill=0.1), served(2, 100, 60, refill=0.1)], [{1, 3, 4}, {2}]),
        ("p", [served(1, 0, 50), served(2, 10, 80)], [{1, 3, 4}, {2}]),
        ("p", [served(1, 0, 50), served(2, 10, 0, limit=10)], [{1, 3, 4}]),
        ("p", [served(1, 0, 50), served(2, 10, 0, reset=9 * RESET)], [{1, 3, 4}]),
        ("", [refused(1, 0), served(2, 10)], []),
        ("", [refused(1, 0), served(2, RESET - 900)], [{1, 2, 3, 4}]),  # it was rounded up
        ("", [served(1, 0, 0), served(2, 10, 80)], [{1, 2, 3, 4}]),  # each tenant's own budget
    ],
)
def test_which_lanes_stay_pooled(counter, sightings, expected):
    assert pools(learn(sightings, pooled(1, 2, 3, 4, counter=counter))) == expected


def sandwiches(count, unlike=served):
    bad = [refused(1, 100 * n, None, endpoint=EXPORT) for n in range(count + 1)]
    good = [unlike(1, 100 * n + 50) for n in range(count)]
    return sorted(bad + good, key=lambda sighting: sighting.sent_at)


@pytest.mark.parametrize(
    ("sightings", "is_apart"),
    [
        ([served(1, 0, 0, endpoint=EXPORT, limit=3), served(1, 10, 999, limit=1000)], True),
        ([served(1, 0, 2, endpoint=EXPORT, limit=3), served(1, 10)], True),
        ([served(1, 0, 2, endpoint=EXPORT), served(1, 10, 1)], False),
        ([refused(1, 0, endpoint=EXPORT), served(1, 10)], True),
        ([refused(1, 0, endpoint=EXPORT), served(1, 2)], False),
        ([refused(1, 0, endpoint=EXPORT), served(2, 10)], False),
        ([refused(1, 0, endpoint=EXPORT), served(1, 10, endpoint=EXPORT), served(1, 20)], False),
        (sandwiches(4), True),
        (sandwiches(3), False),
        ([refused(1, -50, None), *sandwiches(9)], False),
    ],
)
def test_when_an_endpoint_is_set_apart(sightings, is_apart):
    scopes = learn(sightings)
    assert (scopes.part_of(1, EXPORT) != scopes.part_of(1, ITEMS)) == is_apart


def test_endpoints_that_turn_out_to_share_are_joined_again():
    apart = learn([refused(1, 0, endpoint=EXPORT), served(1, 10)])
    readings = [served(1, 10 * n, 90 - n, endpoint=ITEMS + n % 2) for n in range(8)]
    assert apart.divisions
    assert not learn(readings, apart).divisions


def test_slugs_cannot_grow_a_map_without_bound():
    scopes = ScopeMap()
    for slug in range(100, 200):
        scopes = learn([refused(1, slug, endpoint=slug), served(1, slug + 10)], scopes)
    assert len(scopes.divisions[1].parts) == MOST_PARTS


def test_many_members_make_a_rule_that_a_stranger_leaves_at_once():
    readings = countdown(range(1, 21))
    assert learn(readings).pool_of(999)
    after = learn([*readings, served(999, 500, 99)])
    assert not after.pool_of(999)
    assert after.pool_of(1000)


@pytest.mark.parametrize(
    ("wait", "is_one_off", "is_rule"),
    [(9000, False, True), (1000, False, False), (1000, True, True)],
)
def test_brief_waits_make_a_rule_only_of_tokens_that_are_used_once(wait, is_one_off, is_rule):
    refusals = [replace(refused(n, n, n + wait), is_one_off=is_one_off) for n in range(20)]
    assert bool(learn(refusals).pool_of(999)) == is_rule


def first_since_the_wait(sighting):
    return replace(sighting, serial=1, sent=50, issued=50, rested_after=49)


@pytest.mark.parametrize(
    ("last", "proven"),
    [
        ([first_since_the_wait(refused(2, RESET + 300, 2 * RESET))], [{2}]),
        ([served(2, RESET + 300)], []),
        # It joined a moment ago, and its own wait may still run.
        ([replace(refused(2, RESET + 300, 2 * RESET), serial=1, sent=50, issued=50)], [set()]),
        # The first witness may be of another organisation, or have had a bucket's one token.
        ([served(2, RESET + 300), first_since_the_wait(refused(3, RESET + 350, 2 * RESET))], [{3}]),
        ([served(2, RESET + 300), refused(3, RESET + 350, 2 * RESET)], []),
    ],
)
def test_witnesses_settle_a_trial(last, proven):
    founding = [refused(1, 0), refused(2, 10), refused(3, 20)]
    scopes = learn([*founding, refused(1, RESET + 200, 2 * RESET), *last]).unexpired(RESET + 500)
    assert [pool.proven for pool in scopes.pools] == proven


@pytest.mark.parametrize(("held", "stays"), [([1], {2, 3, 4}), ([1, 2], {1, 2, 4})])
def test_only_the_odd_one_out_leaves_a_pool_that_was_proven(held, stays):
    sightings = [*(refused(lane, lane) for lane in held), served(3, 20)]
    assert pools(learn(sightings, pooled(1, 2, 3, 4, proven=frozenset([4])))) == [stays]


def burst_since_the_wait(size, refusals):
    """The last so many of lane 2's first burst after the wait."""
    first = first_since_the_wait(refused(2, RESET + 300, 2 * RESET))
    places = range(size - refusals, size)
    return [
        replace(first, serial=1 + n, sent=50 + n, issued=49 + size, company=size) for n in places
    ]


@pytest.mark.parametrize(("refusals", "proven"), [(4, {2}), (3, set())])
def test_a_burst_settles_a_trial_only_if_all_of_it_is_refused(refusals, proven):
    before = [refused(1, 0), refused(2, 10), refused(3, 20), refused(1, RESET + 200, 2 * RESET)]
    assert learn(before + burst_since_the_wait(4, refusals)).pools[0].proven == proven


@pytest.mark.parametrize(("is_one_off", "proven"), [(False, set()), (True, {2})])
def test_a_lane_that_another_process_may_have_sent_for_proves_nothing_unasked(is_one_off, proven):
    founding = [refused(1, 0), refused(2, 10), refused(3, 20)]
    [first] = burst_since_the_wait(1, 1)
    assert learn([*founding, replace(first, is_one_off=is_one_off)]).pools[0].proven == proven


@pytest.mark.parametrize(("between", "expected"), [([], [{1, 2}]), ([served(2, RESET + 5)], [])])
def test_despite_doubts_a_lane_that_waited_in_vain_is_joined(between, expected):
    again = [refused(1, RESET + 10, 2 * RESET), refused(2, RESET + 20, 2 * RESET)]
    sightings = [refused(2, 0), *between, *map(first_since_the_wait, again)]
    assert pools(learn(sightings, ScopeMap(doubts=1, doubts_until=9 * RESET))) == expected


@pytest.mark.parametrize(
    ("before", "refusals", "expected"),
    [(0, 2, False), (0, 3, True), (50, 5, False), (50, 6, True)],
)
def test_a_burst_of_eight_shows_other_spenders_by_how_much_of_it_is_refused(
    before, refusals, expected
):
    earlier = replace(served(1, -9000, 0, limit=6, reset=-5000), issued=before)
    refusal = replace(served(1, 0, 0, limit=6), is_refused=True, company=8, issued=before + 8)
    assert was_crowded_out(refusal, [earlier] + [refusal] * (refusals - 1)) == expected


def two_organisations(levels):
    """Each lane's level, at which other lanes have spent most of its budget."""
    return [served(lane, 10 * n, left) for n, (lane, left) in enumerate(levels)]


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([(1, 40), (3, 39), (2, 70)], [{1, 3, 4}, {2}]),
        ([(1, 40), (3, 39), (2, 70), (1, 38), (4, 69)], [{1, 3}, {2, 4}]),
        ([(1, 40), (2, 40)], [{1, 3, 4}, {2}]),
        # An upstream that leaves one lane the same twice counts too loosely to tell.
        ([(1, 40), (1, 40), (2, 40)], [{1, 2, 3, 4}]),
        # A third organisation.
        ([(1, 20), (3, 19), (2, 50), (4, 80)], [{1, 3}, {2}, {4}]),
    ],
)
def test_a_pool_of_several_organisations_is_sorted(levels, expected):
    assert pools(learn(two_organisations(levels), pooled(1, 2, 3, 4, counter="p"))) == expected


@pytest.mark.parametrize(
    ("rounds", "is_sorted", "count"), [(3, False, 1), (3, True, 2), (6, True, 1)]
)
def test_sorted_pools_are_joined_only_by_a_long_countdown(rounds, is_sorted, count):
    rivals = (Pool(id, frozenset([id, id + 2]), "p", is_sorted=is_sorted) for id in (1, 2))
    assert len(learn(countdown([1, 2, 3, 4] * rounds), ScopeMap(tuple(rivals))).pools) == count


@pytest.mark.parametrize("seed", range(10))
def test_two_organisations_are_sorted_exactly_within_a_window(seed):
    dice, left, readings = random.Random(seed), [100, 100], []
    for at in range(120):
        lane = dice.randint(1, 8)
        left[lane % 2] -= 1
        readings.append(served(lane, 3 * at, left[lane % 2]))
    found = pools(learn(readings, pooled(*range(1, 9), counter="p")))
    assert sorted(found, key=min) == [{1, 3, 5, 7}, {2, 4, 6, 8}]


def refusals_after(runs, until=RESET):
    return [
        replace(refused(lane, lane, until), run=run, sent=run + 1) for lane, run in enumerate(runs)
    ]


def test_a_long_run_counts_though_it_was_in_flight_with_its_refusal():
    refusals = [replace(sighting, run=0) for sighting in refusals_after([10, 10, 10], 1000)]
    assert pools(learn(refusals)) == []


@pytest.mark.parametrize(("ahead", "suspects"), [(2, set()), (3, {3})])
def test_a_lane_that_got_far_more_than_the_others_joins_as_a_suspect(ahead, suspects):
    [pool] = learn(refusals_after([0, 1, 1, ahead])).pools
    assert (pool.lanes, pool.suspects) == ({0, 1, 2, 3}, suspects)


@pytest.mark.parametrize(("issued", "suspects"), [(9, set()), (10, {3})])
def test_a_member_is_a_suspect_if_its_own_burst_explains_what_it_read(issued, suspects):
    burst = [replace(served(3, n, 94 - n, sent=n + 1), issued=issued) for n in range(5)]
    burst = [replace(sighting, serial=sighting.sent) for sighting in burst]
    assert learn(burst, pooled(1, 2, 3, counter="p")).pools[0].suspects == suspects


BRIEFLY = 1000


@pytest.mark.parametrize(("lucky", "is_suspect"), [([], True), ([8], True), ([1, 2, 3], False)])
def test_a_member_that_is_served_while_most_are_refused_is_a_suspect(lucky, is_suspect):
    seen = [refused(lane, lane, BRIEFLY) for lane in range(1, 6)]
    seen += [served(lane, 20) for lane in (*lucky, 7)]
    assert (7 in learn(seen, pooled(*range(1, 9))).pools[0].suspects) == is_suspect


@pytest.mark.parametrize(("served_at", "is_joined"), [(-10, True), (20, False)])
def test_a_lane_that_was_served_after_the_others_were_refused_stays_apart(served_at, is_joined):
    seen = [refused(1, 0, BRIEFLY), refused(2, 1, BRIEFLY), served(20, served_at)]
    seen += [refused(3, 40, BRIEFLY), refused(20, 50, BRIEFLY)]
    assert (20 in learn(seen).pools[0].lanes) == is_joined


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({}, [{1, 2, 3}]), ({"run": 20}, []), ({"was_served": True, "is_repeat": True}, [])],
)
def test_bare_refusals_join_only_lanes_that_got_little(fields, expected):
    seen = [replace(refused(lane, lane, None), **fields) for lane in (1, 2, 3)]
    assert pools(learn(seen)) == expected


# Each row: what the lanes were served, the most in flight, and whether one is served afterwards.
@pytest.mark.parametrize(
    ("runs", "company", "is_served_since", "is_joined"),
    [
        ([12, 20, 30], 1, False, True),
        ([28, 29, 30], 1, False, False),
        ([12, 30], 1, False, False),
        ([12, 20, 30], 8, False, False),
        ([12, 20, 30], 1, True, False),
    ],
)
def test_busy_lanes_are_joined_if_shut_at_one_moment_after_unlike_shares(
    runs, company, is_served_since, is_joined
):
    seen = [
        replace(refused(lane, 20 * lane, None), sent=run + 1, run=run, company=company)
        for lane, run in enumerate(runs, 1)
    ]
    seen[1:1] = [served(9, 30)] * is_served_since
    assert bool(learn(replace(s, was_served=True) for s in seen).pools) == is_joined


@pytest.mark.parametrize(("then_served", "stands"), [([3], False), ([3, 2], False), ([3, 1], True)])
def test_a_witness_that_is_served_as_the_quota_reopens_shows_nothing(then_served, stands):
    seen = [refused(1, 1100, None), *(served(lane, 2000 + 10 / lane) for lane in then_served)]
    scopes = learn(seen, pooled(1, 2, 3, trial=Trial(3, 1000, 6000)))
    assert bool(scopes.unexpired(3000).pools) == stands


@pytest.mark.parametrize(("has_reopened", "proven"), [(False, set()), (True, {3})])
def test_a_trial_with_no_wait_named_begins_with_the_next_success(has_reopened, proven):
    seen = [refused(lane, lane, None) for lane in (1, 2, 3)]
    seen += [served(1, 4000)] * has_reopened
    seen += [refused(1, 4200, None), first_since_the_wait(refused(3, 4300, None))]
    assert learn(seen).pools[0].proven == proven


@pytest.mark.parametrize(("tries", "is_waiting"), [([], False), ([1000, 4000, 9000], True)])
def test_a_witness_awaits_the_opening_only_while_others_keep_trying(tries, is_waiting):
    seen = [refused(lane, lane, None) for lane in (1, 2, 3)]
    [pool] = learn(seen + [refused(1, at, None) for at in tries]).pools
    assert bool(pool.trial_at(15_000)) == is_waiting


def test_a_few_bare_refusals_join_nothing_while_many_lanes_are_served():
    busy = [replace(served(lane, 2), was_served=True) for lane in range(10, 20)]
    assert not learn([refused(1, 0, None), *busy, refused(2, 3, None), refused(3, 4, None)]).pools


def test_all_lanes_that_join_a_tested_pool_together_are_suspects():
    on_trial = Pool(8000, frozenset([5, 6]), trial=Trial(6, 5000, 7000))
    scopes = learn([refused(1, 0), refused(5, 10)], pooled(1, 2, 3).with_pool(on_trial))
    assert [pool.suspects for pool in scopes.pools] == [{5, 6}]


@pytest.mark.parametrize(("was_served", "suspects"), [(True, {9}), (False, set())])
def test_a_served_lane_that_joins_once_a_trial_has_begun_is_a_suspect(was_served, suspects):
    latecomer = replace(refused(9, 600, None), was_served=was_served)
    [pool] = learn([*refusals_after([0] * 4, None), refused(1, 500, None), latecomer]).pools
    assert (9 in pool.lanes, pool.suspects) == (True, suspects)


@pytest.mark.parametrize(("tenants", "expected"), [([1], [{1, 9}]), ([1, 2, 3], [])])
def test_lanes_that_were_served_more_than_one_bucket_gives_are_not_joined(tenants, expected):
    bucket = {"limit": 3, "refill": 0.003}
    drained = [served(t, 333 * n, 0, sent=3 + n, **bucket) for n in range(4) for t in tenants]
    refusal = replace(served(9, 1010, 0, **bucket), is_refused=True, open_by=2000)
    assert pools(learn([*drained, refusal])) == expected


def test_a_lane_with_most_of_a_tiny_budget_left_has_not_used_it_up():
    refusal = replace(served(2, 10, 0, limit=3), is_refused=True)
    assert not learn([served(1, 0, 2, limit=3), refusal]).pools


def test_a_hidden_quota_does_not_make_its_lanes_own_budgets_look_like_one():
    own = [served(1 + n % 6, 10 * n, 90 - n, sent=50) for n in range(12)]
    scopes = learn([*own, served(9, 130, 78)], pooled(*range(1, 7)))
    assert [pool.counter for pool in scopes.pools] == [""]


@pytest.mark.parametrize(("was_served", "is_open"), [(False, True), (True, False)])
def test_sixteen_lanes_make_no_rule_while_many_others_keep_being_served(was_served, is_open):
    others = [replace(served(lane, 0), sent=5, was_served=was_served) for lane in range(50, 60)]
    [pool] = learn(others + refusals_after([0] * 16)).pools
    assert pool.is_open == is_open


def test_a_lane_that_leaves_the_others_nothing_joins():
    assert pools(learn(refusals_after([0, 1, 40, 0]))) == [{0, 1, 2, 3}]


@pytest.mark.parametrize(
    ("runs", "until", "expected"),
    [
        ([20, 20, 20, 20], RESET, [{0, 1, 2, 3}]),
        ([4, 5, 40, 6], RESET, [{0, 1, 3}]),
        ([6, 6, 6, 6], 1000, [{0, 1, 2, 3}]),
        ([20, 20, 20, 20], 1000, []),
        ([20, 0], 1000, [{0, 1}]),
    ],
)
def test_a_lane_whose_own_requests_explain_its_refusal_is_left_apart(runs, until, expected):
    assert pools(learn(refusals_after(runs, until))) == expected


@pytest.mark.parametrize(("lanes_served", "members"), [([1, 2, 9], {1, 2}), ([1, 2], {1, 2, 9})])
def test_a_lane_that_was_found_out_joins_again_only_if_it_goes_short(lanes_served, members):
    sightings = [*(served(lane, lane) for lane in lanes_served), refused(1, 20), refused(9, 30)]
    assert pools(learn(sightings, pooled(1, 2, outsiders=frozenset([9])))) == [members]


@pytest.mark.parametrize(
    ("outsiders", "now", "passes"), [({9}, 100, 32), ({9}, 1_000_000, 8), ({8}, 100, 8)]
)
def test_audits_ask_more_for_a_while_once_a_freed_lane_has_come_back(outsiders, now, passes):
    sightings = [served(1, 1), served(2, 2), refused(1, 20), refused(9, 30)]
    scopes = learn(sightings, pooled(1, 2, outsiders=frozenset(outsiders)))
    for _ in range(passes):
        assert pools(scopes) == [{1, 2, 9}]
        scopes = Audits().heard(scopes, reply(2, False, now))
    assert pools(scopes) == [{1, 9}]


@pytest.mark.parametrize(("until", "expected"), [(1000, []), (4000, [{0, 1}])])
def test_a_pool_that_brief_waits_showed_ends_unless_its_trial_proves_it(until, expected):
    assert pools(learn(refusals_after([3, 3], until)).unexpired(10_000)) == expected


@pytest.mark.parametrize(("waits", "is_apart"), [(2, False), (3, True)])
def test_waits_of_a_second_set_an_endpoint_apart_by_repeating(waits, is_apart):
    sightings = []
    for at in range(0, 1100 * waits, 1100):
        sightings += [
            served(1, at, endpoint=EXPORT),
            refused(1, at + 1, at + 1001, endpoint=EXPORT),
        ]
        sightings.append(served(1, at + 20))
    assert bool(learn(sightings).divisions) == is_apart


def test_brief_waits_count_from_an_endpoints_last_refusal_and_for_requests_already_sent():
    sightings = [refused(1, -3000, -2000)]
    for at in range(0, 3300, 1100):
        sightings += [
            served(1, at, endpoint=EXPORT),
            refused(1, at + 1, at + 1001, endpoint=EXPORT),
            served(1, at + 2),
        ]
    assert learn(sightings).divisions


def test_endpoints_that_were_set_apart_stay_so_though_their_waits_end_together():
    apart = learn([refused(1, 0, endpoint=EXPORT), served(1, 10)])
    assert learn([refused(1, 500, endpoint=EXPORT), refused(1, 510)], apart).divisions


@pytest.mark.parametrize(
    "sightings", [[refused(1, 0), served(9, 10)], [refused(9, 0), served(1, 10)]]
)
def test_a_stranger_leaves_a_rule_without_undoing_it(sightings):
    scopes = learn([replace(s, sent=2) for s in sightings], pooled(1, 2, 3, is_open=True))
    assert (pools(scopes), scopes.pools[0].outsiders) == ([{1, 2, 3}], {9})


@pytest.mark.parametrize(
    ("fields", "seen", "candidate", "is_audited"),
    [
        ({}, [], Candidate(1, 1, True, 5000), True),
        ({}, [], Candidate(9, 1, True, 5000), True),
        ({}, [], Candidate(9, 2, False, 5000), True),
        ({}, [], Candidate(9, 1, False, 5000), False),
        ({}, [], Candidate(9, 2, False, 200), False),
        ({"trial": Trial(1, 0, 9)}, [], Candidate(9, 2, True, 5000), True),
        ({"trial": Trial(1, 0, 9)}, [], Candidate(2, 2, True, 5000), False),
        ({"proven": frozenset([9])}, [], Candidate(9, 2, True, 5000), False),
        ({}, [], Candidate(9, 2, True, 5000, went_last=True), False),
        ({"unsettled_until": 9}, [], Candidate(1, 2, True, 5000, refused_at=8), False),
        ({"counter": "p", "suspects": frozenset([1])}, [], Candidate(1, 2, True, 5000), True),
        ({"counter": "p"}, [], Candidate(1, 2, True, 5000), False),
        ({"counter": "p"}, [], Candidate(9, 2, False, 5000), True),
        ({"counter": "p"}, [], Candidate(9, 2, True, 5000), False),
        ({"counter": "p"}, [served(9, 0, 99)], Candidate(9, 2, True, 5000), True),
        (
            {"counter": "p"},
            [replace(served(9, 0, 5), is_foreign=True)],
            Candidate(9, 2, True, 5000),
            False,
        ),
    ],
)
def test_which_lanes_are_audited(fields, seen, candidate, is_audited):
    scopes = pooled(1, 2, is_open=True, **fields)
    assert (Audits().due(scopes, seen, candidate, 0) == 0) == is_audited


def reply(lane, is_refused, at):
    return first_since_the_wait(Sighting(1, lane, 0, at, at, is_refused))


def audit(audits, scopes, candidate, now):
    """Whether one is sent."""
    if is_wanted := audits.due(scopes, [], candidate, now) == now:
        audits.sent(now, candidate.wait)
    return is_wanted


@pytest.mark.parametrize(
    ("refusals", "belongs"),
    [
        ([False] * 4, False),
        ([True], True),
        ([False, False, True, False, False], False),
        ([False, True, True], True),
    ],
)
def test_an_audit_ends_in_a_verdict(refusals, belongs):
    audits, candidate, now = Audits(), Candidate(3, 9, True, 5000), 0
    scopes = pooled(1, 2, 3, counter="p", suspects=frozenset([3]))
    for is_refused in refusals:
        assert audit(audits, scopes, candidate, now)
        assert not audit(audits, scopes, candidate, now)
        scopes = audits.heard(scopes, reply(3, is_refused, now))
        if is_refused:
            assert not audit(audits, scopes, candidate, now + 4999)
            now += 5000
    assert pools(scopes) == [{1, 2, 3} if belongs else {1, 2}]
    assert (3 in scopes.pools[0].proven) == belongs


def test_any_process_carries_an_audit_on():
    record = Record(pooled(1, 2, 3, suspects=frozenset([3])))
    candidate = Candidate(3, 9, True, 5000)
    for _ in range(4):
        assert pools(record.scopes) == [{1, 2, 3}]
        assert audit(record.audits, record.scopes, candidate, 0)
        record.hear_audit(reply(3, False, 0))
        record = record_from(text_of(record))
    assert (pools(record.scopes), record.scopes.audits) == ([{1, 2}], {})


def test_a_suspect_with_no_readings_is_audited_under_an_even_pace_and_twice():
    audits, candidate = Audits(), Candidate(3, 9, True, 50)
    scopes = pooled(1, 2, 3, suspects=frozenset([3]))
    for now, is_sent, proven in (0, True, set()), (7000, False, set()), (8000, True, {3}):
        assert audit(audits, scopes, candidate, now) == is_sent
        scopes = audits.heard(scopes, reply(3, True, now)) if is_sent else scopes
        assert scopes.pools[0].proven == proven


@pytest.mark.parametrize(
    "fields", [{"rested_after": 40}, {"counter": Counter("p", 3, 0, 0, 1000), "run": 3}]
)
def test_a_refusal_that_its_own_lane_may_have_caused_proves_nothing(fields):
    scopes = pooled(1, 2, 3, counter="p", suspects=frozenset([3]))
    assert not Audits().heard(scopes, replace(reply(3, True, 0), **fields)).pools[0].proven


def test_a_member_in_good_standing_must_pass_in_two_holds():
    audits, scopes, candidate = Audits(), pooled(1, 2, 3), Candidate(3, 9, True, 5000)
    for now, members in (0, {1, 2, 3}), (5000, {1, 2}):
        for _ in range(4):
            assert audit(audits, scopes, candidate, now)
            scopes = audits.heard(scopes, reply(3, False, now))
        assert pools(scopes) == [members]


@pytest.mark.parametrize(("sent_at", "is_failing"), [(480, False), (520, True)])
def test_a_witness_testifies_only_by_what_it_sent_once_called(sent_at, is_failing):
    scopes = pooled(1, 2, 3, trial=Trial(1, 0, 2000, called_at=500))
    [pool] = learn([Sighting(1, 1, 0, sent_at, 700)], scopes).pools
    assert pool.trial.is_failing == is_failing


@pytest.mark.parametrize(("suspects", "proven"), [(set(), {1}), ({1}, set())])
def test_a_trial_proves_no_suspect(suspects, proven):
    scopes = pooled(1, 2, 3, trial=Trial(1, 0, 2000, called_at=500), suspects=frozenset(suspects))
    [pool] = learn([reply(1, True, 600)], scopes).pools
    assert (pool.trial, pool.proven) == (None, proven)


def test_a_trial_that_has_just_run_out_lets_no_crowd_of_probes_through():
    scopes, cause = pooled(1, 2, 3, trial=Trial(1, 0, 1500)), refused(2, 1000)
    asker = Sighting(1, 3, 0, 1501, 1501)
    assert Probes().due(scopes, [], cause, asker, True)[0] > 1501


def test_audits_cost_one_refusal_in_two_hundred_and_one_in_each_wait():
    audits, scopes, refusals = Audits(), pooled(1, 2, is_open=True), 0
    for lane in range(10, 2010):
        audits.earn()
        if audit(audits, scopes, Candidate(lane, 9, False, 5000), 0):
            scopes, refusals = audits.heard(scopes, reply(lane, True, 0)), refusals + 1
    assert 10 <= refusals <= 14
    assert audit(audits, scopes, Candidate(9, 9, False, 5000), 5000)


def test_each_no_makes_the_next_probe_rarer():
    probes, cause, now, gaps = Probes(), refused(1, 0, 10**9, endpoint=EXPORT), 10, []
    for _ in range(4):
        due, ration = probes.due(ScopeMap(), [], cause, served(1, now), False)
        gaps.append(due - now)
        probes.refused(ration, now := due)
    assert gaps == [0, 8000, 32_000, 128_000]
    assert probes.due(ScopeMap(), [], cause, served(1, now, endpoint=EXPORT), False)[0] == math.inf


@pytest.mark.parametrize("seed", range(10))
def test_tenants_who_spend_only_their_own_quota_are_never_pooled_by_readings(seed):
    dice, sent, sightings = random.Random(seed), dict.fromkeys(range(1, 6), 0), []
    for at in range(300):
        sent[lane := dice.randint(1, 5)] += 1
        if dice.random() < 0.5:
            sightings.append(served(lane, at * 3, 100 - sent[lane], sent=sent[lane]))
    assert not learn(sightings).pools

import asyncio

import psycopg

from delivery.storage.batcher import Batcher
from tests.simulation import virtual_time


def written(items, failure=None):
    """The groups that were tried and each item's answer. An item is its size in MB; 0 is bad."""
    groups = []

    async def write(group):
        groups.append(group)
        if 0 in group:
            raise failure
        return group

    async def submit():
        together = Batcher(write, lambda megabytes: megabytes * 2**20)
        return await asyncio.gather(*map(together, items), return_exceptions=True)

    return groups, asyncio.run(submit())


def test_a_group_is_bounded_in_bytes_and_never_empty():
    assert written([10, 10, 10, 10, 50, 1]) == ([[10] * 3, [10], [50], [1]], [10] * 4 + [50, 1])


def test_a_bad_item_fails_alone():
    error = ValueError()
    assert written([1, 0, 2, 3], error)[1] == [1, error, 2, 3]


def test_an_outage_fails_the_group_at_once():
    error = psycopg.OperationalError()
    assert written([1, 0, 2], error) == ([[1, 0, 2]], [error] * 3)


def test_what_comes_during_a_rest_shares_the_next_write():
    groups = []

    async def write(group):
        groups.append(group)
        return group

    async def submit():
        together = Batcher(write, rest_after=lambda group: 1)
        for item in range(4):
            together(item)
            await asyncio.sleep(0.3)
        await together.drain()

    virtual_time.run(submit())
    assert groups == [[0], [1, 2, 3]]


def insisted(items, fails):
    """What was written, and the error if it gave up. `fails` gives a group's error, if any."""
    kept = []

    async def write(group):
        if error := fails(group):
            raise error
        kept.extend(group)
        return group

    async def submit():
        return await asyncio.gather(Batcher(write).insist(items), return_exceptions=True)

    return kept, virtual_time.run(submit())[0]


def test_insisting_outlasts_an_outage_and_writes_each_item_once():
    errors = [psycopg.OperationalError()] * 100
    assert insisted([1, 2, 3], lambda group: errors and errors.pop()) == ([1, 2, 3], None)


def test_insisting_gives_up_on_a_bad_item_alone():
    error = ValueError()
    assert insisted([1, 0, 2], lambda group: 0 in group and error) == ([1, 2], error)

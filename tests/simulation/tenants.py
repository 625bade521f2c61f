"""Tenants whose quotas are their own, in the company that most tempts Relay to join them."""

import random
from dataclasses import replace
from itertools import product
from operator import attrgetter
from statistics import mean

from tests.simulation.limiters import epoch, ietf, trio
from tests.simulation.scoped import Request, Scoped, simulate
from tests.simulation.scopes import Terms, each_token

WINDOWS = 6  # that a tenant's backlog lasts
_TENANT = attrgetter("route", "token")


def companies(terms, dice):
    """By name. The timed requests are those of tenants who share a quota with nobody."""
    found, span_s = {}, WINDOWS * terms.window_s

    def backlog(tokens, windows=WINDOWS - 0.5, **fields):
        count = round(terms.limit * windows)
        return [Request(token, **fields) for _ in range(count) for token in tokens]

    def trickle(tokens, load, **fields):
        times = range(round(terms.limit * WINDOWS * load))
        return [Request(t, due_at=dice.uniform(0, span_s), **fields) for t in tokens for _ in times]

    def late(requests):
        after_s = dice.uniform(2, 4) * terms.window_s
        return [replace(request, due_at=request.due_at + after_s) for request in requests]

    def on_routes(requests):
        return [replace(r, token="key", route=1 + few.index(r.token)) for r in requests]

    few, many = ([f"t{n}" for n in range(count)] for count in (terms.tenants, 20))
    members = [f"o{n}" for n in range(terms.tokens)]
    busy = backlog(["b0", "b1", "b2"], 2 * WINDOWS, is_timed=False)
    organisation = backlog(members, 3 * WINDOWS / terms.tokens, is_timed=False)
    limiters = {
        told: terms.limiter(announced=told == "announced", names_wait=told != "bare 429")
        for told in ("announced", "Retry-After", "bare 429")
    }
    for told, limiter in limiters.items():
        own, by_letter = (limiter, each_token), (limiter, lambda request: request.token[0])
        cases = {
            "a few backlogs": (backlog(few), own),
            "twenty backlogs": (backlog(many), own),
            "steady, over the limit": (trickle(few, 1.3), own),
            "each has another client": (backlog(few, 3) + trickle(few, 0.4, is_outside=True), own),
            "jobs beside busy tenants": (busy + trickle(few, 0.3), own),
            "calls beside busy tenants": (busy + trickle(few, 0.3, is_call=True), own),
            "jobs beside an organisation": (organisation + late(trickle("t", 0.3)), by_letter),
            "calls beside an organisation": (
                organisation + late(trickle("t", 0.3, is_call=True)),
                by_letter,
            ),
            "a backlog beside an organisation": (organisation + late(backlog("t")), by_letter),
            "a backlog that starts with an organisation": (organisation + backlog("t"), by_letter),
            "three that start with an organisation": (organisation + backlog("tuv"), by_letter),
        }
        for name, (requests, quota) in cases.items():
            found[f"{told}: {name}"] = Scoped(requests, [quota], terms.latency_s)
    one_key = {
        "backlogs": backlog(few),
        "one backlog": backlog(few[:1]) + trickle(few[1:], 1.3),
        "calls": trickle(few, 1.3, is_call=True),
    }
    for (told, limiter), (name, requests) in product(limiters.items(), one_key.items()):
        quotas = [(limiter, attrgetter("route"))]
        found[f"{told}: one key's routes, with {name}"] = Scoped(
            on_routes(requests), quotas, terms.latency_s
        )
    return found


def draw(seed):
    dice = random.Random(f"tenants {seed}")
    terms = Terms(
        dice.randint(20, 60),
        dice.choice([3, 5, 10, 60]),
        latency_s=dice.choice([0.01, 0.03, 0.1]),
        tokens=dice.choice([6, 20, 20]),
        tenants=dice.choice([2, 4, 6]),
        dialect=dice.choice([ietf, trio, epoch]),
    )
    if seed % 3 == 2:
        terms = replace(terms, limit=dice.choice([3, 10, 30]), window_s=1)
    return companies(replace(terms, shape=("fixed", "clock", "sliding", "bucket")[seed % 4]), dice)


def delay_of_the_worst_off(scenario, redis, seed):
    """The most that learning adds to a tenant's mean wait, in windows.

    It is measured against the same run with each lane paced alone.
    """
    window_s = scenario.quotas[0][0].policies[0].window_s
    learning, alone = (
        _mean_waits(scenario, simulate(scenario, redis, seed, learns=learns))
        for learns in (True, False)
    )
    return max(learning[tenant] - alone[tenant] for tenant in alone) / window_s


def _mean_waits(scenario, outcome):
    """By tenant. A request that was never served has waited until the end."""
    waits = {}
    for tenant in {_TENANT(request) for request in scenario.requests if request.is_timed}:
        due = [r.due_at for r in scenario.requests if _TENANT(r) == tenant and not r.is_outside]
        served = [at for at, request in outcome.served if _TENANT(request) == tenant]
        waits[tenant] = mean(served + [outcome.actual_s] * (len(due) - len(served))) - mean(due)
    return waits

"""The scopes that upstreams count by, and the conditions that they are met under."""

import random
from dataclasses import dataclass, replace

from tests.simulation.limiters import (
    Bucket,
    FixedWindow,
    Limiter,
    SlidingWindow,
    epoch,
    ietf,
    openai,
    trio,
)
from tests.simulation.scoped import Request, Scoped

CONDITIONS = (
    "backlog",
    "steady arrivals",
    "calls",
    "a second",
    "a minute",
    "an hour",
    "other limiters",
)


@dataclass(frozen=True)
class Terms:
    limit: int = 80
    window_s: int = 4
    jobs: int = 980  # no whole number of windows, where one left over would cost a window
    latency_s: float = 0.03
    tokens: int = 20
    tenants: int = 4
    shape: str = "fixed"
    dialect: object = ietf

    def limiter(self, share=1, *, announced, names_wait=True):
        limit = max(round(self.limit * share), 1)
        policy = {
            "fixed": FixedWindow(limit, self.window_s),
            "clock": FixedWindow(limit, self.window_s, aligned=True),
            "sliding": SlidingWindow(limit, self.window_s),
            "bucket": Bucket(limit, self.window_s),
        }[self.shape]
        dialect = openai if self.shape == "bucket" else self.dialect
        return Limiter([policy], dialect if announced else None, retry_after=names_wait)


def everyone(request):
    return "all"


def each_token(request):
    return request.token


def each_organisation(request):
    return int(request.token[1:]) % 2


def fast_endpoint(request):
    return request.endpoint == "fast" or None


def slow_endpoint(request):
    return request.endpoint == "slow" or None


def scopes(terms):
    """By name. Those whose names begin with "announced" show their limits in headers."""
    jobs, found = range(terms.jobs), {}

    def add(name, requests, *quotas):
        found[name] = Scoped(requests, list(quotas), terms.latency_s)

    def by_token(tokens):
        return [Request(f"t{n % tokens}") for n in jobs]

    for told, announced in (("announced", True), ("Retry-After", False)):
        whole = terms.limiter(announced=announced)
        add(
            f"{told}: each endpoint",
            [Request(endpoint="fast" if n % 5 else "slow", is_timed=n % 5 > 0) for n in jobs],
            (whole, fast_endpoint),
            (terms.limiter(1 / 20, announced=announced), slow_endpoint),
        )
        add(
            f"{told}: all endpoints",
            [Request(endpoint="abcde"[n % 5]) for n in jobs],
            (whole, everyone),
        )
        add(f"{told}: an organisation", by_token(terms.tokens), (whole, everyone))
        add(f"{told}: ever-new tokens", by_token(terms.jobs), (whole, everyone))
        add(f"{told}: four routes", [Request(route=n % 4 + 1) for n in jobs], (whole, everyone))
        add(
            f"{told}: each tenant",
            by_token(terms.tenants),
            (terms.limiter(1 / terms.tenants, announced=announced), each_token),
        )
        add(
            f"{told}: two organisations",
            by_token(terms.tokens),
            (terms.limiter(1 / 2, announced=announced), each_organisation),
        )
    add(
        "Retry-After: an app over tenants",
        by_token(16),
        (terms.limiter(announced=False), everyone),
        (terms.limiter(1 / 4, announced=True), each_token),
    )
    bare = terms.limiter(announced=False, names_wait=False)
    add("bare 429: an organisation", by_token(terms.tokens), (bare, everyone))
    add("bare 429: ever-new tokens", by_token(terms.jobs), (bare, everyone))
    add("bare 429: four routes", [Request(route=n % 4 + 1) for n in jobs], (bare, everyone))
    own = terms.limiter(1 / terms.tenants, announced=False, names_wait=False)
    add("bare 429: each tenant", by_token(terms.tenants), (own, each_token))
    return found


def draw(condition, seed):
    """Every scope under one condition, with limits, latency and numbers of tokens at random."""
    dice = random.Random(f"{condition} {seed}")
    window_s = {"a minute": 60, "an hour": 3600}.get(condition) or dice.choice([3, 4, 5, 10])
    limit = dice.randint(60, 100 if condition == "a minute" else 200)
    terms = Terms(
        limit,
        window_s,
        jobs=round(limit * dice.uniform(8, 10)),
        latency_s=dice.choice([0.01, 0.03, 0.1, 0.25]),
        tokens=dice.choice([4, 8, 20, 40]),
        tenants=dice.choice([2, 4, 6]),
        dialect=dice.choice([ietf, trio, epoch]),
    )
    if condition == "a second":
        terms = replace(terms, limit=dice.randint(20, 50), window_s=1, jobs=1000)
    if condition == "other limiters":
        terms = replace(terms, shape=("clock", "sliding", "bucket")[seed % 3])
    # A held lane is looked at four times a minute, so hours of many lanes take too long to run.
    if condition == "an hour":
        terms = replace(terms, limit=5 * limit, tokens=6, jobs=terms.jobs * 4 // 3)
    found = scopes(terms)
    if condition == "an hour":
        found = {name: scenario for name, scenario in found.items() if "ever-new" not in name}
    if condition in ("steady arrivals", "calls"):
        per_s = limit / window_s * dice.uniform(1.1, 1.4)
        for scenario in found.values():
            due_at = 0
            dice.shuffle(scenario.requests)
            for request in scenario.requests:
                due_at += dice.expovariate(per_s)
                request.due_at, request.is_call = due_at, condition == "calls"
    return found


def floors(name):
    """The most refusals per job, and the least pace, that Relay is meant to keep to."""
    return (0.03, 0.88) if name.startswith("announced") else (0.1, 0.75)

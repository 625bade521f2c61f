"""No header or body makes the reader raise, or give a negative or non-finite number."""

import contextlib
import json
import math
import random
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from delivery.verdicts import explain, judge, parse_curl_output, parse_instant, rate_limit_headers
from tests.verdicts.support import NOW
from tests.verdicts.test_signal_cases import CASES

SEEDED = settings(derandomize=True, max_examples=200, deadline=None, database=None)
HEADERS = [(n.encode(), v.encode()) for case in CASES for n, v in case["headers"]]
NAMES = sorted({name for name, _ in HEADERS} | {b"Content-Encoding"})
STATUSES = [200, 304, 400, 403, 409, 429, 503]
ODD_VALUES = [
    *b'0 -0 -1 0.0 . 1e308 1e999 1e-320 nan inf null true [] {} "" ?1 :: @1 %"%ff" () , ;'.split(),
    *b"\xff \xb2 \x00 gzip br zstd deflate 0001-01-01T00:00+23:59 9999-12-31T23:59:60Z".split(),
    b"",
    b"9" * 15,
    b"9" * 400,
    b"9" * 5000,
    b"@999999999999999",
    b"Fri, 01 Jan 99999999999999999999 00:00:00 GMT",
    b"Fri, 01 Jan 2027 00:00:00 +99999999999999999999",
]
PIECE = re.compile(rb"\d+(?:\.\d+)?|\w+|.", re.DOTALL)


def assert_sound(status, headers, body):
    verdict = judge(status, headers, body, path="/graphql", now=NOW)
    found = [verdict.wait_s, verdict.advised_wait_s, verdict.date]
    for budget in verdict.budgets:
        found += [budget.limit, budget.remaining, budget.reset_s, budget.window_s, budget.reset_at]
        assert re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", budget.name)
        assert 0 not in (budget.limit, budget.window_s)
    assert all(math.isfinite(n) and math.copysign(1, n) > 0 for n in found if n is not None)
    assert len({budget.name for budget in verdict.budgets}) == len(verdict.budgets)
    assert all("\0" not in value for _, value in rate_limit_headers(headers))


def damaged(text, rng):
    pieces = PIECE.findall(text) or [b""]
    digits = [index for index, piece in enumerate(pieces) if piece[:1].isdigit()]
    for _ in range(rng.randrange(3)):
        index = rng.choice(digits) if digits and rng.random() < 0.6 else rng.randrange(len(pieces))
        pieces[index] = rng.choice(ODD_VALUES)
    return b"".join(pieces)


def test_damaged_responses():
    rng = random.Random(1)
    for case in CASES * 100:
        headers = [(n.encode(), v.encode()) for n, v in case["headers"]] + rng.sample(HEADERS, 2)
        headers = [(name, damaged(value, rng)) for name, value in headers]
        assert_sound(case["status"], headers, damaged(case.get("body", "").encode(), rng))


def test_every_odd_value_in_every_header():
    for name in NAMES:
        for value in ODD_VALUES:
            assert_sound(429, [(name, value), (b"X-RateLimit-Reset", b"1798761644")], value)


@SEEDED
@given(
    st.sampled_from(STATUSES) | st.integers(0, 999),
    st.lists(st.tuples(st.sampled_from(NAMES) | st.binary(), st.binary())),
    st.binary(),
)
def test_arbitrary_bytes(status, headers, body):
    assert_sound(status, headers, body)


@SEEDED
@given(st.sampled_from(STATUSES), st.lists(st.tuples(st.text(), st.text())), st.binary())
def test_an_explanation_is_always_json(status, headers, body):
    assert json.dumps(explain(status, headers, body, "/graphql", NOW), allow_nan=False)


@SEEDED
@given(st.text() | st.text("0123456789:-+TZ,. FriJanGMT"))
def test_any_text_is_an_instant_or_none(text):
    instant = parse_instant(text, NOW)
    assert instant is None or 0 <= instant < math.inf


@SEEDED
@given(st.binary())
def test_curl_output_is_read_or_refused(tail):
    with contextlib.suppress(ValueError):
        assert parse_curl_output(b"HTTP/2 429\r\n" + tail)[0] >= 200

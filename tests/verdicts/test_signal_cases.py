"""Invented, model-labelled responses in each provider's format."""

import gzip
import json
from pathlib import Path

import pytest

from delivery.verdicts import explain, parse_curl_output
from tests.verdicts.support import NOW

CASES = json.loads(Path(__file__).with_name("signal_cases.json").read_text())["cases"]

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])


def check(case, status, headers, body):
    answer = explain(status, headers, body, case.get("path", ""), NOW)
    assert answer.pop("reason").endswith(".")
    assert by_name(answer) == by_name(case["expect"])


def by_name(answer):
    return answer | {"budgets": sorted(answer["budgets"], key=lambda budget: budget["name"])}


@each_case
def test_case(case):
    check(case, case["status"], case["headers"], case.get("body", "").encode())


@each_case
def test_header_order_case_spaces_and_compression_change_nothing(case):
    headers = [(name.upper(), f" {value}\t") for name, value in reversed(case["headers"])]
    body = gzip.compress(case.get("body", "").encode())
    check(case, case["status"], [*headers, ("Content-Encoding", "gzip")], body)


@each_case
def test_as_curl_prints_it(case):
    lines = [f"HTTP/2 {case['status']} ", *map(": ".join, case["headers"]), ""]
    check(case, *parse_curl_output("\r\n".join([*lines, case.get("body", "")]).encode()))

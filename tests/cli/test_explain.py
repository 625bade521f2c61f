"""`relay explain`, and how little the command imports."""

import json
import subprocess
import sys

from click.testing import CliRunner

from relay_project.cli import main

REFUSAL = b'HTTP/2 429\r\nretry-after: 7\r\nratelimit: "day";r=0;t=7\r\n\r\n{}'


def explain(*args, input=None):
    return CliRunner().invoke(main, ["explain", *args], input, catch_exceptions=False)


def test_people_get_the_verdict_and_the_budgets():
    lines = [line.split() for line in explain(input=REFUSAL).stdout.splitlines()]
    assert lines[:2] == [["Retry", "yes"], ["Wait", "7", "s"]]
    assert lines[-1] == ["day", "requests", "-", "0", "7", "-"]


def test_scripts_get_what_the_api_answers(relay, tmp_path):
    (tmp_path / "saved").write_bytes(REFUSAL)
    headers = [["retry-after", "7"], ["ratelimit", '"day";r=0;t=7']]
    served = relay.post("/api/v1/explain", json={"status": 429, "headers": headers}).json()
    assert json.loads(explain(str(tmp_path / "saved"), "--json").stdout) == served


def test_a_body_without_its_head_is_bad_input():
    result = explain(input=b'{"error": "slow down"}')
    assert (result.exit_code, result.stdout) == (2, "")
    assert "curl -si" in result.stderr


def test_it_loads_nothing_of_the_server_or_the_client():
    command = [sys.executable, "-X", "importtime", "-m", "relay_project", "explain", "--json"]
    done = subprocess.run(command, input=REFUSAL, capture_output=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert "click" in imported
    assert not imported & {"django", "celery", "requests", "rich", "environs"}

"""Throttled logins, and Django's checks for a deployment behind TLS."""

import subprocess
import sys
from pathlib import Path

import pytest
from django.test import RequestFactory

from routes_app.logins import client_address
from tests.harness.support import clean_environment
from tests.ops.visitor import Visitor

PUBLIC_URL = "https://relay.example.com"


def test_failed_logins_lock_out_one_client_and_leave_no_password(relay, database):
    """The addresses are only what a proxy would write in its header."""
    clumsy = Visitor(relay, {"X-Forwarded-For": "192.0.2.1"})
    password = relay.admin_password
    assert clumsy.log_in(password, password).status_code == 200
    statuses = [clumsy.log_in("admin", f"{password}!").status_code for _ in range(9)]
    assert statuses == [200] * 8 + [429]
    locked_out = clumsy.log_in("admin", password)
    assert locked_out.status_code == 429
    assert "Try again in 15 minutes" in locked_out.text

    other = Visitor(relay, {"X-Forwarded-For": "192.0.2.2"})
    assert other.log_in("admin", password).status_code == 302
    kept = str(database.execute("SELECT * FROM axes_accessattempt").fetchall())
    assert "192.0.2.1" in kept
    assert password not in kept + relay.log()


@pytest.mark.parametrize(
    ("public_url", "peer", "forwarded", "client"),
    [
        (PUBLIC_URL, "10.0.0.5", "192.0.2.1", "192.0.2.1"),
        (PUBLIC_URL, "10.0.0.5", "192.0.2.9, 192.0.2.1", "192.0.2.1"),
        (PUBLIC_URL, "10.0.0.5", "unknown", "10.0.0.5"),
        (PUBLIC_URL, "10.0.0.5", "", "10.0.0.5"),
        (PUBLIC_URL, "100.200.1.1", "192.0.2.1", "100.200.1.1"),
        ("", "10.0.0.5", "192.0.2.1", "10.0.0.5"),
    ],
)
def test_only_a_private_proxy_is_believed(settings, public_url, peer, forwarded, client):
    settings.RELAY_PUBLIC_URL = public_url
    request = RequestFactory().get("/", REMOTE_ADDR=peer, HTTP_X_FORWARDED_FOR=forwarded)
    assert client_address(request) == client


def test_the_deployment_checks_are_clean_behind_tls(tmp_path):
    done = subprocess.run(
        [sys.executable, "manage.py", "check", "--deploy", "--fail-level", "DEBUG"],
        env=clean_environment() | {"RELAY_PUBLIC_URL": PUBLIC_URL, "RELAY_DATA_DIR": str(tmp_path)},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert "no issues (0 silenced)" in done.stdout, done.stderr

"""`relay up`: starting, restarting what dies, and stopping."""

import json
import os
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import threading

import psutil
import psycopg
import pytest
import redis

from relay_project import config
from tests.deploy.checks import alive, refusal
from tests.harness import Reply, wait_until


def test_the_first_start_tells_where_the_credentials_are_and_logs_none(relay):
    assert relay.key.startswith("sr_live_")
    assert f"KEY=$(cat {relay.data_dir}/api-key)" in relay.log()
    for name in ("api-key", "admin-password", "secret", "session-secret"):
        path = relay.data_dir / name
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert path.read_text().strip() not in relay.log()


def test_all_but_the_welcome_is_json(relay):
    lines = [line for line in relay.log().splitlines() if not line.startswith(("Relay is", "  "))]
    assert "postgres" in {json.loads(line)["logger"] for line in lines}


def test_the_private_servers_are_closed_to_others(relay):
    for kind in ("postgres", "redis"):
        [pid] = relay.pids(kind)
        assert psutil.Process(pid).net_connections("inet") == []
        assert stat.S_IMODE((relay.data_dir / kind).stat().st_mode) == 0o700


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has batch scheduling")
def test_only_postgres_is_batch_scheduled(relay):
    policies = {
        kind: {os.sched_getscheduler(pid) for pid in relay.pids(kind)}
        for kind in ("postgres", "redis", "web", "worker")
    }
    assert policies.pop("postgres") == {os.SCHED_BATCH}
    assert set.union(*policies.values()) == {os.sched_getscheduler(0)}


def test_commits_are_durable_and_statements_stay_out_of_the_log(relay):
    with psycopg.connect(relay.database_url, autocommit=True) as database:
        for setting in ("fsync", "synchronous_commit", "full_page_writes"):
            assert database.execute(f"SHOW {setting}").fetchone() == ("on",)
        database.execute("CREATE TEMP TABLE unlogged_values (value text PRIMARY KEY)")
        with pytest.raises(psycopg.IntegrityError):
            database.execute("INSERT INTO unlogged_values VALUES ('hush-1'), (%s)", ["hush-1"])
    wait_until(lambda: "unlogged_values_pkey" in relay.log())
    assert "hush-1" not in relay.log()


def test_a_second_start_on_the_folder_is_refused_and_harms_nothing(relay):
    workers = relay.pids("worker")
    assert f"already running on {relay.data_dir}" in refusal(relay.cli("up"))
    assert relay.pids("worker") == workers
    assert relay.get("/readyz").status_code == 200


def test_whatever_is_killed_comes_back(start_relay, upstream):
    relay = start_relay()
    route = relay.route(upstream.url, paused=True)
    job = relay.submit(route)
    for kind in ("postgres", "redis", "web", "worker"):
        # Supervisor's default is to give up after the third.
        for _ in range(5):
            [pid] = wait_until(lambda kind=kind: relay.pids(kind))
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda kind=kind, pid=pid: set(relay.pids(kind)) - {pid})
    wait_until(lambda: relay.patch(f"/api/v1/routes/{route}", json={"paused": False}).ok)
    relay.wait_for_job(job)


def test_stopping_finishes_what_is_in_flight_and_leaves_nothing(start_relay, upstream):
    relay = start_relay()
    release = threading.Event()
    upstream.script(Reply(delay=release))
    job = relay.submit(relay.route(upstream.url))
    upstream.wait_for(1)
    family = relay.family()
    redis.from_url(relay.redis_url).set("a-pause", 1)

    relay.process.send_signal(signal.SIGINT)
    wait_until(lambda: not relay.pids("web"))
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", relay.port))
    assert relay.pids("redis")
    # The result must be recorded even if the database dies now.
    os.kill(*relay.pids("postgres"), signal.SIGKILL)
    wait_until(lambda: relay.log().count("ready to accept connections") == 2)
    family += relay.family()
    release.set()
    assert relay.process.wait(60) == 0
    assert alive(family) == []

    relay.start()
    assert relay.job(job)["status"] == "delivered"
    assert len(upstream.requests) == 1
    assert redis.from_url(relay.redis_url).get("a-pause") == b"1"


@pytest.fixture
def odd_folder():
    """Short enough to be in the servers' URLs."""
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        yield f"{parent}/a b#c?d%41@é"


def test_it_starts_again_after_it_was_killed(odd_folder, start_relay, upstream):
    relay = start_relay(data_dir=odd_folder)
    route = relay.route(upstream.url, paused=True)
    job = relay.submit(route)
    family = relay.family()
    # One orphan that holds the port and won't leave.
    upstream.script(Reply.hang(), Reply())
    with socket.create_connection(("127.0.0.1", relay.port)) as caller:
        target = f"/api/v1/relay/{relay.route(upstream.url)}"
        caller.sendall(
            f"GET {target} HTTP/1.1\r\nHost: x\r\nX-API-Key: {relay.key}\r\n\r\n".encode()
        )
        upstream.wait_for(1)
        relay.process.kill()
        relay.process.wait()
        relay.start()
    assert alive(family) == []
    relay.patch(f"/api/v1/routes/{route}", json={"paused": False})
    relay.wait_for_job(job)


def test_after_a_power_cut_old_pid_files_harm_no_one(start_relay, upstream, tmp_path):
    relay = start_relay(data_dir=tmp_path / "Données, 100% of it" / ("long" * 20))
    job = relay.submit(relay.route(upstream.url), headers={"X-Relay-Delay-Ms": "1000"})
    relay.kill()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        for path in (*relay.data_dir.glob("run/*.pid"), relay.data_dir / "postgres/postmaster.pid"):
            path.write_text(f"{bystander.pid}\n")
        relay.start()
        assert bystander.poll() is None
    relay.wait_for_job(job)
    family = relay.family()
    assert relay.stop() == 0
    assert alive(family) == []
    assert not os.path.lexists(config.socket_root(relay.data_dir))

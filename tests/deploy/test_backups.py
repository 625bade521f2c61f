import json
import shutil
import stat
from pathlib import Path

import pytest

from tests.deploy import make_kept_backup as kept
from tests.deploy.checks import refusal
from tests.deploy.kept_data import assert_all_is_kept
from tests.schedules.support import make_schedule, run_now


def test_a_backup_restores_into_a_new_folder_and_its_jobs_are_delivered(
    start_relay, new_relay, upstream, tmp_path
):
    old = start_relay()
    route = old.route(upstream.url, paused=True, headers={"X-Token": "kept secret"})
    jobs = [old.submit(route, data=f"job {number}") for number in range(3)]
    schedule = make_schedule(old, route, job={"body": "job 3"})
    running, stopped = tmp_path / "running.tar", tmp_path / "stopped.tar"
    assert old.cli("backup", running).returncode == 0
    old.stop()
    assert old.cli("backup", stopped).returncode == 0
    assert stat.S_IMODE(running.stat().st_mode) == 0o600

    for archive in (running, stopped):
        upstream.requests.clear()
        new = new_relay()
        assert new.cli("restore", archive).returncode == 0
        new.start()
        assert new.key == old.key
        new.patch(f"/api/v1/routes/{route}", json={"paused": False})
        for job in [*jobs, run_now(new, schedule)["last_job_id"]]:
            new.wait_for_job(job)
        seen = sorted((request.body, request.header("X-Token")) for request in upstream.requests)
        assert seen == [(b"job %d" % number, "kept secret") for number in range(4)]
        new.close()


def test_the_kept_backup_still_opens(new_relay, upstream):
    """If this fails, so would users' upgrades. Mend the migrations; don't make the file anew."""
    relay = new_relay({"RELAY_KEEP_DELIVERED_DAYS": 36500, "RELAY_KEEP_FAILED_DAYS": 36500})
    result = relay.cli("restore", kept.ARCHIVE)
    assert result.returncode == 0, result.stderr
    assert_all_is_kept(relay.start(), upstream, json.loads(kept.NOTES.read_text()))


def test_a_restore_never_overwrites_a_database(new_relay):
    relay = new_relay()
    (relay.data_dir / "postgres").mkdir(parents=True)
    assert "already holds a database" in refusal(relay.cli("restore", kept.ARCHIVE))
    assert not (relay.data_dir / "secret").exists()


@pytest.mark.parametrize("size", [0, 30, 5000])
def test_a_cut_backup_leaves_nothing_to_start_on(new_relay, tmp_path, size):
    archive = Path(shutil.copy(kept.ARCHIVE, tmp_path))
    archive.write_bytes(archive.read_bytes()[:size])
    relay = new_relay()
    assert "not a whole backup" in refusal(relay.cli("restore", archive))
    assert [path.name for path in relay.data_dir.iterdir()] == ["run"]


def test_a_folder_with_no_database_gives_no_empty_backup(new_relay, tmp_path):
    assert "no database" in refusal(new_relay().cli("backup", tmp_path / "backup.tar"))
    assert list(tmp_path.iterdir()) == []

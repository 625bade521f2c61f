"""The private PostgreSQL. It has no TCP port, and its socket is in a folder closed to others."""

import glob
import os
import pwd
import re
import shutil
import signal
import subprocess
from functools import cache
from pathlib import Path

from relay_project.launcher import LaunchError
from relay_project.launcher.folder import pid_file
from relay_project.launcher.program import Program

OLDEST_VERSION = 14
# Debian, Red Hat and Homebrew keep the server's programs off PATH.
INSTALL_PATTERNS = (
    "/usr/lib/postgresql/*/bin/postgres",
    "/usr/pgsql-*/bin/postgres",
    "/opt/homebrew/opt/postgresql*/bin/postgres",
    "/usr/local/opt/postgresql*/bin/postgres",
    "/home/linuxbrew/.linuxbrew/opt/postgresql*/bin/postgres",
)
SETTINGS = {
    "listen_addresses": "",
    "port": "5432",
    "unix_socket_directories": ".",
    "max_connections": "400",
    # Each connection's share of these tables is set aside at the start.
    "max_locks_per_transaction": "32",
    "max_pred_locks_per_transaction": "10",
    # Holds the lists' index of two million jobs. Memory is taken only as it fills.
    "shared_buffers": "512MB",
    "max_wal_size": "2GB",
    "max_logical_replication_workers": "0",
    "random_page_cost": "1.1",
    # Compiling or spreading a statement takes longer than running any of the queue's.
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    # Every job leaves dead rows, which slow each claim until they are vacuumed.
    "autovacuum_naptime": "5s",
    "autovacuum_vacuum_cost_limit": "2000",
    # The tables are analysed as often, which with the default sample would slow deliveries.
    "default_statistics_target": "10",
    # Statements, their parameters and an error's details can all hold callers' data.
    "log_min_error_statement": "panic",
    "log_parameter_max_length": "0",
    "log_error_verbosity": "terse",
    "log_checkpoints": "off",
    "log_line_prefix": "",
    "timezone": "UTC",
}
CHATTER = (
    "starting PostgreSQL",
    "listening on Unix socket",
    "database system was shut down",
    "database system is starting up",
    "received fast shutdown request",
    "aborting any active transactions",
    "shutting down",
)


def server(folder: Path) -> Program:
    """The server for this data folder, whose database is made first if there is none."""
    cluster = folder / "postgres"
    programs = programs_for(folder)
    if not cluster.exists():
        _create(cluster, programs)
    path, fds = _hand_over(cluster)
    settings = (f"--{name}={value}" for name, value in SETTINGS.items())
    return Program(
        "postgres",
        [str(programs / "postgres"), "-D", path, *settings],
        stop_signal=signal.SIGINT,
        stop_wait_s=120,
        chatter=CHATTER,
        user=_user(),
        inherited_fds=fds,
        pid_file=pid_file(folder, "postgres"),
        stale_files=[cluster / "postmaster.pid", cluster / ".s.PGSQL.5432.lock"],
        is_batch_scheduled=True,
    )


def programs_for(folder: Path) -> Path:
    """Where the programs are of the version that made this folder, or of the newest."""
    versions = installed_versions()
    made_by = _version_of(folder / "postgres")
    if not versions:
        raise LaunchError(
            f"PostgreSQL {OLDEST_VERSION} or later is not installed. Run `apt install postgresql` "
            "or `brew install postgresql`, or set RELAY_DATABASE_URL."
        )
    if made_by and made_by not in versions:
        raise LaunchError(
            f"{folder} was made by PostgreSQL {made_by}, but {max(versions)} is installed. "
            f"Install PostgreSQL {made_by} beside it and start again. To upgrade after that, run "
            "`relay backup FILE`, then `relay restore FILE` with a new RELAY_DATA_DIR."
        )
    return versions[made_by or max(versions)]


@cache
def installed_versions() -> dict[int, Path]:
    found = [path for pattern in INSTALL_PATTERNS for path in glob.glob(pattern)]
    servers = [Path(path).resolve() for path in (*found, shutil.which("postgres")) if path]
    versions = {_major_version(path): path.parent for path in servers}
    return {major: path for major, path in versions.items() if major >= OLDEST_VERSION}


def _major_version(postgres: Path) -> int:
    answer = subprocess.run([postgres, "--version"], capture_output=True, text=True)
    match = re.search(r"\d+", answer.stdout)
    return int(match[0]) if match else 0


def _version_of(cluster: Path) -> int | None:
    if not cluster.exists():
        return None
    try:
        return int((cluster / "PG_VERSION").read_text())
    except (OSError, ValueError) as error:
        raise LaunchError(f"{cluster} is not a database that this user can open: {error}") from None


def _create(cluster: Path, programs: Path) -> None:
    """Builds it under another name, so that an interrupted start leaves no half of a database."""
    draft = cluster.with_suffix(".new")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    path, fds = _hand_over(draft)
    options = ["--username=relay", "--auth=trust", "--encoding=UTF8", "--locale=C"]
    initdb = Program(
        "initdb",
        [str(programs / "initdb"), "-D", path, *options],
        user=_user(),
        inherited_fds=fds,
        pid_file=pid_file(cluster.parent, "initdb"),
    ).spawn(stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    _, complaint = initdb.communicate()
    if initdb.returncode:
        raise LaunchError(f"Could not create the database in {cluster}: {complaint.strip()}")
    draft.rename(cluster)


def _user() -> pwd.struct_passwd | None:
    """Whom the server runs as, if not as this user: PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def _hand_over(cluster: Path) -> tuple[str, list[int]]:
    """Makes the folder the server's. Returns its path for the server, and what that path needs."""
    cluster.chmod(0o700)
    user = _user()
    if user is None:
        return str(cluster), []
    if cluster.stat().st_uid != user.pw_uid:
        for path in (*cluster.rglob("*"), cluster):
            os.lchown(path, user.pw_uid, user.pw_gid)
    # That user may not walk through root's folders, but may use one that was opened for it.
    fd = os.open(cluster, os.O_RDONLY | os.O_DIRECTORY)
    return f"/dev/fd/{fd}", [fd]

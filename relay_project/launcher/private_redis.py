"""The private Redis. It has no TCP port, and its socket is in a folder closed to others."""

import shutil
from pathlib import Path

from relay_project.launcher import LaunchError
from relay_project.launcher.folder import pid_file
from relay_project.launcher.program import Program

SETTINGS = {
    "port": "0",
    "unixsocket": "redis.sock",
    "unixsocketperm": "600",
    "loglevel": "warning",
    # No job lives here. A save point a year away means saving only on a clean stop,
    # which is enough for a lane's pause to outlive a restart.
    "save": "31536000 1",
    "stop-writes-on-bgsave-error": "no",
}
CHATTER = (
    "Redis is starting",
    "just started",
    "Configuration loaded",
    "Server initialized",
    "overcommit",  # matters to background saves, of which there are none
    "scheduling shutdown",
    "User requested shutdown",
    "ready to exit",
)


def server(folder: Path) -> Program:
    executable = shutil.which("redis-server") or shutil.which("valkey-server")
    if not executable:
        raise LaunchError(
            "Redis is not installed. Run `apt install redis-server` or `brew install redis`, "
            "or set RELAY_REDIS_URL."
        )
    home = folder / "redis"
    home.mkdir(exist_ok=True)
    home.chmod(0o700)
    settings = (word for name, value in SETTINGS.items() for word in (f"--{name}", *value.split()))
    argv = [executable, "--dir", str(home), *settings]
    return Program("redis", argv, chatter=CHATTER, pid_file=pid_file(folder, "redis"))


def discard_snapshot(folder: Path) -> None:
    """For when Redis has loaded it: after a crash it would bring back what has since changed."""
    (folder / "redis" / "dump.rdb").unlink(missing_ok=True)

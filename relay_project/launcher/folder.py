"""The data folder: making it, and keeping it to one Relay at a time."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from relay_project import config
from relay_project.launcher import LaunchError
from relay_project.launcher.program import stop_leftovers


class FolderInUseError(LaunchError):
    pass


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Gives this process the folder, free of whatever a killed run left behind."""
    with _explained(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / "run").mkdir(mode=0o700, exist_ok=True)
        lock = (folder / "run" / "lock").open("a")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FolderInUseError(
                f"Relay is already running on {folder}. Stop it, or set RELAY_DATA_DIR."
            ) from None
        stop_leftovers(list(folder.glob("run/*.pid")))
        with _short_link(folder):
            yield


def pid_file(folder: Path, name: str) -> Path:
    return folder / "run" / f"{name}.pid"


def write_private(path: Path, text: str) -> None:
    """Writes a line that only this user can read, whole or not at all."""
    with _explained(path.parent):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            print(text, file=file, flush=True)
            os.fsync(file.fileno())
        os.replace(file.name, path)


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LaunchError(
            f"Cannot write to the data folder {folder}: {error.strerror}. "
            "Set RELAY_DATA_DIR to a folder of this user's."
        ) from None


@contextmanager
def _short_link(folder: Path) -> Iterator[None]:
    link = config.socket_root(folder)
    if link == folder:
        yield
        return
    if os.path.lexists(link) and link.lstat().st_uid != os.getuid():
        raise LaunchError(f"{link} belongs to another user. Remove it, or shorten RELAY_DATA_DIR.")
    link.unlink(missing_ok=True)
    link.symlink_to(folder)
    try:
        yield
    finally:
        link.unlink(missing_ok=True)

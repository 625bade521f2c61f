"""A backup is one tar file: a dump of the private database, and the secrets beside it."""

import os
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from relay_project import config
from relay_project.launcher import LaunchError, folder, private_postgres, reach

DUMP = "database.dump"
SECRET_FILES = (
    config.SECRET_FILE,
    config.SESSION_SECRET_FILE,
    config.API_KEY_FILE,
    config.ADMIN_PASSWORD_FILE,
)


def back_up(archive: Path) -> None:
    """Works while Relay runs, and while it is stopped."""
    if not (config.DATA_DIR / "postgres").exists():
        raise LaunchError(f"There is no database in {config.DATA_DIR}. Check RELAY_DATA_DIR.")
    with ExitStack() as stack:
        with suppress(folder.FolderInUseError):
            stack.enter_context(_own_server(config.DATA_DIR))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=archive.parent)))
        secrets = _read_secrets()
        _run("pg_dump", config.DATA_DIR, "--format=custom", f"--file={scratch / DUMP}")
        if secrets != _read_secrets():
            raise LaunchError("The secret was rotated during the backup. Run it again.")
        _pack(scratch / "archive", [scratch / DUMP, *secrets]).replace(archive)


def restore(archive: Path) -> None:
    """Builds the data folder's contents apart and moves them in, the database last."""
    with folder.claim(config.DATA_DIR):
        if (config.DATA_DIR / "postgres").exists():
            raise LaunchError(
                f"{config.DATA_DIR} already holds a database. Set RELAY_DATA_DIR to a new folder."
            )
        with tempfile.TemporaryDirectory(dir=config.DATA_DIR) as name:
            draft = Path(name)
            secrets = _unpack(archive, draft)
            with _own_server(draft):
                _run("pg_restore", draft, "--no-owner", "--single-transaction", str(draft / DUMP))
                _run("vacuumdb", draft, "--analyze-only")
            for path in (*secrets, draft / "postgres"):
                path.replace(config.DATA_DIR / path.name)


@contextmanager
def _own_server(data_dir: Path) -> Iterator[None]:
    with folder.claim(data_dir), private_postgres.server(data_dir).running():
        reach.database(config.private_database_url(data_dir), patience_s=120)
        yield


def _run(name: str, data_dir: Path, *arguments: str) -> None:
    program = private_postgres.programs_for(data_dir) / name
    argv = [str(program), f"--dbname={config.private_database_url(data_dir)}", *arguments]
    result = subprocess.run(argv, capture_output=True, text=True)
    if result.returncode:
        raise LaunchError(result.stderr.strip())


def _read_secrets() -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in SECRET_FILES if path.exists()}


def _pack(archive: Path, files: list[Path]) -> Path:
    archive.touch(mode=0o600)
    with archive.open("wb") as file:
        with tarfile.open(fileobj=file, mode="w", dereference=True) as tar:
            for path in files:
                tar.add(path, path.name)
        file.flush()
        os.fsync(file.fileno())
    return archive


def _unpack(archive: Path, target: Path) -> list[Path]:
    """Takes only the files that a backup holds. Returns the secret ones."""
    try:
        with tarfile.open(archive) as tar:
            _extract(tar, target / DUMP)
            secrets = [target / path.name for path in SECRET_FILES if path.name in tar.getnames()]
            for path in secrets:
                _extract(tar, path)
            return secrets
    except (tarfile.TarError, KeyError, EOFError):
        raise LaunchError(f"{archive} is not a whole backup made by `relay backup`.") from None


def _extract(tar: tarfile.TarFile, path: Path) -> None:
    source = tar.extractfile(path.name)
    if source is None:
        raise KeyError(path.name)
    path.touch(mode=0o600)
    with path.open("wb") as file:
        shutil.copyfileobj(source, file)
        file.flush()
        os.fsync(file.fileno())

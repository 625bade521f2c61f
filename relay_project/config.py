"""The RELAY_* environment variables. Imports no Django, so that the launcher can read them too."""

import os
from pathlib import Path

from environs import Env, validate
from platformdirs import user_data_path

_env = Env(prefix="RELAY_")
_positive = validate.Range(min=1)
_cores = os.cpu_count() or 1

HOST: str = _env.str("HOST", "127.0.0.1")
PORT: int = _env.int("PORT", 8080, validate=validate.Range(1, 65535))
DATA_DIR: Path = _env.path("DATA_DIR", user_data_path("relay")).expanduser().resolve()
DATABASE_URL: str = _env.str("DATABASE_URL", "")
REDIS_URL: str = _env.str("REDIS_URL", "")
WEB_PROCESSES: int = _env.int("WEB_PROCESSES", max(1, _cores // 2), validate=_positive)
WORKER_PROCESSES: int = _env.int("WORKER_PROCESSES", max(1, _cores // 2), validate=_positive)

# Comma-separated, newest first. Unset, the secrets are the lines of SECRET_FILE.
SECRETS: list[str] = _env.list("SECRET", [])
SECRET_FILE: Path = DATA_DIR / "secret"

PUBLIC_URL: str = _env.str("PUBLIC_URL", "").rstrip("/")
CA_FILE: str = _env.str("CA_FILE", "")
MAX_BODY_BYTES: int = _env.int("MAX_BODY_BYTES", 10 * 2**20, validate=_positive)
MAX_HELD_BYTES: int = _env.int("MAX_HELD_BYTES", 256 * 2**20, validate=_positive)
MAX_REQUESTS: int = _env.int("MAX_REQUESTS", 16_000, validate=_positive)
KEEP_DELIVERED_DAYS: float = _env.float("KEEP_DELIVERED_DAYS", 7, validate=validate.Range(min=0))
KEEP_FAILED_DAYS: float = _env.float("KEEP_FAILED_DAYS", 30, validate=validate.Range(min=0))

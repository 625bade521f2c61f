"""Tells the operator how to use the first login and API key."""

import shlex
import sys

from relay_project import config

ADMIN_NAME = "admin"


def url() -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.HOST, config.HOST)
    return f"http://{f'[{host}]' if ':' in host else host}:{config.PORT}"


def lines(is_first_start: bool) -> list[str]:
    base = config.PUBLIC_URL or url()
    told = []
    if config.ADMIN_PASSWORD_FILE.exists():
        told.append(f"  Dashboard  {base}/ops/  (log in as {ADMIN_NAME})")
        told.append(f"  Password   {_password(is_first_start)}")
    if config.API_KEY_FILE.exists():
        told.append(f"  API key    KEY=$(cat {shlex.quote(str(config.API_KEY_FILE))})")
        told.append(f'  Try it     curl {base}/api/v1/routes -H "X-API-Key: $KEY"')
    return told


def _password(is_first_start: bool) -> str:
    place = f"in {config.ADMIN_PASSWORD_FILE}"
    # Anything but a terminal is likely to be a log that is kept.
    if is_first_start and sys.stdout.isatty():
        return f"{config.ADMIN_PASSWORD_FILE.read_text().strip()}  (also {place})"
    return place

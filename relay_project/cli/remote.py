"""What the commands that work over the API share: finding Relay, and how they fail."""

from collections.abc import Callable
from enum import IntEnum
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from relay_project.cli.display import harmless

if TYPE_CHECKING:
    from relay_client import Client


class Exit(IntEnum):
    REFUSED = 1
    BAD_INPUT = 2  # as click has it for a bad option
    UNAVAILABLE = 3
    BAD_KEY = 4
    JOBS_FAILED = 5
    TIMED_OUT = 6
    INTERRUPTED = 130


class Failure(click.ClickException):
    def __init__(self, code: Exit, message: str) -> None:
        super().__init__(harmless(message, keep="\n"))
        self.exit_code = code  # type: ignore[misc]


class ListsByDefault(click.Group):
    """`relay jobs --json` is `relay jobs list --json`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["list", *args]
        return super().parse_args(ctx, args)


def over_api(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command --url and --key, and a client as its first argument."""

    @wraps(command)
    def run(url: str | None, key: str | None, **arguments: Any) -> None:
        import requests

        with _client(url, key) as client:
            try:
                command(client, **arguments)
            except (requests.RequestException, ValueError) as error:
                raise failure_of(error, client) from None

    key = click.option("--key", envvar="RELAY_API_KEY", show_envvar=True, help="An API key.")
    url = click.option("--url", envvar="RELAY_URL", show_envvar=True, help="Relay's address.")
    return url(key(run))


def failure_of(error: Exception, client: "Client") -> Failure:
    import requests

    from relay_client import RelayError

    if isinstance(error, RelayError):
        by_status = {400: Exit.BAD_INPUT, 401: Exit.BAD_KEY, 403: Exit.BAD_KEY}
        is_down = error.code is None or error.status >= 500
        code = Exit.UNAVAILABLE if is_down else by_status.get(error.status, Exit.REFUSED)
        return Failure(code, error.detail)
    if isinstance(error, requests.JSONDecodeError):
        return Failure(Exit.UNAVAILABLE, f"What answers at {client.url} is not Relay.")
    if isinstance(error, ValueError):
        return Failure(Exit.BAD_INPUT, str(error))
    cure = "Start it with `relay up`, or name another with --url or RELAY_URL."
    if isinstance(error, requests.exceptions.SSLError):
        cure = "If its certificate is from a private CA, set REQUESTS_CA_BUNDLE."
    return Failure(
        Exit.UNAVAILABLE, f"No answer from Relay at {client.url} ({_cause(error)}). {cure}"
    )


def _cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error)


def _client(url: str | None, key: str | None) -> "Client":
    from relay_client import Client

    url, key = (url or "").strip().rstrip("/"), (key or "").strip()
    if not url:
        from relay_project.launcher import welcome

        url = welcome.url()
    try:
        return Client(url, key or _local_key(url))
    except ValueError as error:
        raise Failure(Exit.BAD_INPUT, str(error)) from None


def _local_key(url: str) -> str:
    """The key in the data folder, which is only ever sent to that folder's own Relay."""
    from relay_project import config
    from relay_project.launcher import welcome

    own = welcome.url()
    if url not in (own, own.replace("127.0.0.1", "localhost"), config.PUBLIC_URL):
        raise Failure(Exit.BAD_KEY, f"Give the key for {url} in RELAY_API_KEY or with --key.")
    try:
        return config.API_KEY_FILE.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise Failure(
            Exit.BAD_KEY,
            f"Can't read {config.API_KEY_FILE} ({error.strerror}). `relay up` makes it on its "
            "first start. Else set RELAY_API_KEY, or RELAY_DATA_DIR.",
        ) from None

"""Finding Relay's key among a request's headers."""

from base64 import b64decode, b64encode
from collections.abc import Iterable

from routes_app.config import Caller
from routes_app.headers import KEY_PREFIX
from routes_app.models.keys import hash_key
from routes_app.problems import Problem
from routes_app.snapshot import snapshot

KEY_HEADERS = ("x-relay-key", "x-api-key", "authorization")
# `curl -u KEY:` and some SDKs send a key as the user of Basic authentication.
_BASIC_PREFIX = b64encode(KEY_PREFIX.encode()).decode()[:10]


def relay_key_in(value: str) -> str | None:
    """Relay's key, if a header's value is one, alone or after a scheme."""
    if KEY_PREFIX not in value and _BASIC_PREFIX not in value:
        return None
    for word in value.split(maxsplit=2)[:2]:
        if word.startswith(KEY_PREFIX):
            return word
        if word.startswith(_BASIC_PREFIX):
            return _basic_user(word)
    return None


def presented_key(headers: Iterable[tuple[str, str]]) -> str:
    """The key among headers whose names are in lower case."""
    for name, value in headers:
        if name in KEY_HEADERS and (key := relay_key_in(value)):
            return key
    detail = f"Send a Relay key ({KEY_PREFIX}…) in X-API-Key, X-Relay-Key or Authorization."
    raise Problem(401, "unauthorized", detail)


def caller_for(key: str) -> Caller | None:
    return snapshot.callers.get(hash_key(key))


def unknown_key() -> Problem:
    return Problem(401, "unauthorized", "This Relay key is unknown or revoked. Use a current one.")


def _basic_user(encoded: str) -> str:
    try:
        return b64decode(encoded).decode("latin-1").partition(":")[0]
    except ValueError:
        return encoded

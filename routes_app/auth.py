"""Finding Relay's key among a request's headers."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from functools import lru_cache

from routes_app.config import Caller
from routes_app.headers import KEY_PREFIX
from routes_app.models.keys import hash_key
from routes_app.presets import SDK_KEY_HEADERS
from routes_app.problems import Problem
from routes_app.snapshot import snapshot

KEY_HEADERS = ("x-relay-key", "x-api-key", "authorization", *SDK_KEY_HEADERS)
# `curl -u KEY:` and some SDKs send a key as the user of Basic authentication.
_BASIC_PREFIX = b64encode(KEY_PREFIX.encode()).decode()[:10]
_BASIC_SCHEME = ("Basic ", "basic ", "BASIC ")
_hash_of = lru_cache(maxsize=64)(hash_key)


def relay_key_in(value: str) -> str | None:
    """Relay's key, if a header's value is one, alone or after a scheme."""
    if value.startswith(_BASIC_SCHEME):
        # Twilio's and Jira's SDKs need the user for themselves, and send a key as the password.
        password = _basic_parts(value[6:])[1]
        if password.startswith(KEY_PREFIX):
            return password
    if KEY_PREFIX not in value and _BASIC_PREFIX not in value:
        return None
    for word in value.split(maxsplit=2)[:2]:
        if word.startswith(KEY_PREFIX):
            return word
        if word.startswith(_BASIC_PREFIX):
            return _basic_parts(word)[0]
    return None


def presented_key(headers: Iterable[tuple[str, str]]) -> str:
    """The key among headers whose names are in lower case."""
    for name, value in headers:
        if name in KEY_HEADERS and (key := relay_key_in(value)):
            return key
    detail = f"Send a Relay key ({KEY_PREFIX}…) in X-API-Key, X-Relay-Key or Authorization."
    raise Problem(401, "unauthorized", detail)


def caller_for(key: str) -> Caller | None:
    return snapshot.callers.get(_hash_of(key))


def unknown_key() -> Problem:
    return Problem(401, "unauthorized", "This Relay key is unknown or revoked. Use a current one.")


def _basic_parts(encoded: str) -> tuple[str, str]:
    try:
        user, _, password = b64decode(encoded).decode("latin-1").partition(":")
    except ValueError:
        return encoded, ""
    return user, password

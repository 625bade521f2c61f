"""What makes a header fit to be sent on."""

import re
from collections.abc import Iterable, Mapping, Sized
from itertools import chain

# These describe one connection, or are Relay's to work out for the next (RFC 9110, 7.6.1).
HOP_BY_HOP = frozenset(
    {
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
SET_BY_RELAY = HOP_BY_HOP | {"host", "content-length", "expect"}
MAX_HEADER_BYTES = 64 * 1024
KEY_PREFIX = "sr_live_"

TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")


def checked_header(name: str, value: str) -> tuple[str, str]:
    """A header that came as JSON or from a form, trimmed. ValueError never quotes the value."""
    name, value = name.strip(), value.strip(" \t\r\n")
    if not TOKEN.fullmatch(name):
        raise ValueError(f"{name[:50]!r} is not a header's name.")
    if _CONTROL.search(value):
        raise ValueError(f"The value of {name} holds a line break or another control character.")
    return name, value


def checked_headers(headers: object) -> dict[str, str]:
    """Headers that an operator has Relay add to requests."""
    if not isinstance(headers, Mapping) or not all(isinstance(v, str) for v in headers.values()):
        raise ValueError(
            'Give an object of names and texts, such as {"Authorization": "Bearer …"}.'
        )
    checked = dict(checked_header(name, value) for name, value in headers.items())
    if len({name.lower() for name in checked}) < len(headers):
        raise ValueError("A header is named twice.")
    for name, value in checked.items():
        if name.lower() in SET_BY_RELAY:
            raise ValueError(f"{name} belongs to the connection, so Relay sets it itself.")
        if KEY_PREFIX in value:
            raise ValueError(f"{name} holds one of Relay's own keys, which never go upstream.")
    if headers_size(checked.items()) > MAX_HEADER_BYTES:
        raise ValueError("Headers are limited to 64 KB.")
    return checked


def headers_size(headers: Iterable[tuple[Sized, Sized]]) -> int:
    return sum(map(len, chain.from_iterable(headers)))


def on_the_wire(text: str) -> str:
    """Header values are held as their bytes, one character each; other text goes as UTF-8."""
    return text if text.isascii() else text.encode().decode("latin-1")

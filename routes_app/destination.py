"""A route's destination URL: taken apart for sending, and masked for showing."""

import re
from base64 import b64encode
from collections.abc import Container
from functools import lru_cache
from urllib.parse import quote, unquote_to_bytes, urlsplit

from msgspec import Struct
from yarl import URL

from routes_app import addresses

MASK = "********"
_MAX_LENGTH = 8000
_HOST = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*\.?")
_URL_PUNCTUATION = "!$%&'()*+,/:;=?@[]~"
_SECRETS = re.compile(
    r"""(?<=://)[^/?]+(?=@)                                   # user and password
    | (?P<name>[?&](?=[^=&]{0,40}(?:key|token|secret|sig|pass|pwd|auth|code|credential|appid|jwt))
        [^=&]{1,80}=)[^&]+
    | (?<==)(?=[^&=]*\d)(?=[^&=]*[A-Za-z])[\w.~%+-]{20,}[^&]*   # any long random value
    | (?P<hook>/(?:services|workflows|triggers|webhooks|webhookb2|hooks/catch)/[^/?]+/)
        (?=[^?\d]{0,200}+\d)[^?]{12,}                         # Slack, Discord, Teams, Zapier
    | (?P<bot>/bot)\d+:[\w-]+                                 # Telegram
    | (?P<ifttt>/with/key/)[^/?]+
    | (?<=/)(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{20,}(?=[/?]|$)
    | (?<=/)(?=[\w-]*\d)(?=[\w-]*[A-Za-z])\w[\w-]{31,}(?=[/?]|$)  # any long random segment
    """,
    re.VERBOSE | re.IGNORECASE,
)


class Destination(Struct, frozen=True):
    origin: URL
    origin_text: str  # far quicker as a key
    host: str
    host_header: str
    path: str
    query: str
    # From a user and password in the URL.
    authorization: str | None

    def target(self, path: str, query: str) -> str:
        """The request target for a caller's sub-path and query, both still percent-encoded."""
        path = self.path.removesuffix("/") + path if path else self.path or "/"
        query = f"{self.query}&{query}" if self.query and query else self.query or query
        return f"{path}?{query}" if query else path

    def rest_of(self, target: str) -> str:
        """What is left of a target such as /v1/models without the part that this ends in."""
        path, mark, query = target.partition("?")
        own, given = self.path.rstrip("/").split("/"), path.removeprefix("/").split("/")
        shared = max(n for n in range(len(own)) if own[len(own) - n :] == given[:n])
        return "/".join(["", *given[shared:]]) + mark + query


# Stands for a `destination_url` of null.
NOWHERE = Destination(URL(), "", "", "", "", "", None)


@lru_cache(maxsize=1024)
def parse_destination(url: str) -> Destination:
    """Raises ValueError, which never quotes the URL."""
    if len(url) > _MAX_LENGTH or not url.isprintable() or " " in url or "#" in url:
        raise ValueError(f"A URL has no spaces, no # and at most {_MAX_LENGTH} characters.")
    try:
        parts = urlsplit(url)
        user, _, authority = parts.netloc.rpartition("@")
        origin = URL(f"{parts.scheme}://{authority}")
        host, port = origin.raw_host or "", parts.port
    except ValueError:
        raise ValueError("The URL's host or port is not valid.") from None
    if parts.scheme not in ("http", "https") or not host:
        raise ValueError("Give a whole URL, starting with https:// or http://.")
    _check_host(host, port)
    credentials = unquote_to_bytes(user if ":" in user else f"{user}:")
    return Destination(
        origin=origin,
        origin_text=str(origin),
        host=host,
        host_header=origin.host_port_subcomponent or host,
        path=encode_target(parts.path),
        query=encode_target(parts.query),
        authorization=f"Basic {b64encode(credentials).decode()}" if user else None,
    )


def encode_target(text: str) -> str:
    """Percent-encodes what can't stand in a request line, and leaves existing escapes alone."""
    return quote(text, safe=_URL_PUNCTUATION)


def masked(url: str, but: Container[str] = ()) -> str:
    """A URL or a request target with whatever looks like a credential hidden."""

    def hide(found: re.Match[str]) -> str:
        return found[0] if _secret_of(found) in but else "".join(found.groups("")) + MASK

    return _SECRETS.sub(hide, url)


def secrets_in(url: str) -> list[str]:
    """The parts that `masked` hides."""
    return [_secret_of(found) for found in _SECRETS.finditer(url)]


def _secret_of(found: re.Match[str]) -> str:
    return found[0].removeprefix("".join(found.groups("")))


def _check_host(host: str, port: int | None) -> None:
    if addresses.literal_address(host):
        if reason := addresses.refusal(host, allow_private=True):
            raise ValueError(reason)
    elif re.fullmatch(r"(.*\.)?(\d+|0x[0-9a-f]*)\.?", host):
        raise ValueError("Write an IPv4 address as four decimal numbers.")
    elif not _HOST.fullmatch(host):
        raise ValueError("The URL's host is not valid.")
    if port == 0:
        raise ValueError("The URL's port is not valid.")

"""Sorts a response's headers by what they mean."""

import re

from delivery.verdicts.header_table import Family, Meaning, meaning_of, plain_name
from delivery.verdicts.verdict import Headers

Fields = dict[str, bytes]
# Each budget's fields, and under None those of the whole response.
Signals = dict[Family | None, Fields]

_MOST_NAMES_KEPT = 4096
_LONGEST_NAME = 128
_LONGEST_VALUE = 4096
_MOST_SHOWN = 40
_LONGEST_SHOWN = 500
_PARTITION_KEY = re.compile(r"(?<=pk=)[^;,]+")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class _Meanings(dict[bytes, Meaning | None]):
    """Remembers each spelling of a name, so that a header costs one look-up."""

    def __missing__(self, name: bytes) -> Meaning | None:
        if len(name) > _LONGEST_NAME:
            return None
        if len(self) >= _MOST_NAMES_KEPT:
            self.clear()
        self[name] = meaning = meaning_of(name)
        return meaning


_MEANINGS = _Meanings()


def read_signals(headers: Headers) -> Signals:
    """The headers that carry signals. A repeated one is joined with commas, as HTTP defines."""
    signals: Signals = {}
    for name, value in headers:
        if (meaning := _MEANINGS[name]) and (value := value.strip()):
            family, field = meaning
            fields = signals.setdefault(family, {})
            if field in fields:
                value = fields[field] + b"," + value
            if len(value) <= _LONGEST_VALUE:
                fields[field] = value
    return signals


def header(headers: Headers, lower_name: bytes) -> bytes:
    """One header's value, its repeats joined with commas; empty if it is absent."""
    return b",".join([value.strip() for name, value in headers if name.lower() == lower_name])


def rate_limit_headers(headers: Headers) -> list[tuple[str, str]]:
    """The headers that speak of limits or retries, fit for a log or a job's history."""
    return [
        (_shown(name).lower(), _shown(value))
        for name, value in headers
        if _MEANINGS[name] or "ratelimit" in plain_name(name)
    ][:_MOST_SHOWN]


def _shown(raw: bytes) -> str:
    text = _CONTROL.sub(" ", raw[:_LONGEST_SHOWN].decode("latin-1")).strip()
    # A server may make its partition key from the caller's credential.
    return _PARTITION_KEY.sub("***", text)

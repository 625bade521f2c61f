"""Numbers, durations, dates and names as upstreams write them. What is malformed reads as None."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_tz
from functools import lru_cache
from zlib import crc32

# Absurd values are cut down to these, so that no arithmetic on them overflows.
LARGEST_COUNT = 1e15
LONGEST_DELAY_S = 1e10

_YEAR_S = 31_556_952
_LONGEST_TIME_TEXT = 64
_LONGEST_NAME = 64
_UNIT_S = {
    **dict.fromkeys((b"d", b"day", b"days"), 86400.0),
    **dict.fromkeys((b"h", b"hour", b"hours"), 3600.0),
    **dict.fromkeys((b"m", b"min", b"mins", b"minute", b"minutes"), 60.0),
    **dict.fromkeys((b"s", b"sec", b"secs", b"second", b"seconds"), 1.0),
    **dict.fromkeys((b"ms", b"millisecond", b"milliseconds"), 1e-3),
    **dict.fromkeys((b"us", "µs".encode()), 1e-6),
    b"ns": 1e-9,
}
_UNITS = b"|".join(_UNIT_S)
_SPAN = re.compile(rb"(\d{1,12}(?:\.\d{1,12})?) ?(%s)(?![a-z])" % _UNITS)
# Go's "6m0.5s", or "1 minute and 5 seconds".
DURATION = re.compile(rb"%s(?:,? ?(?:and )?%s){0,4}" % (_SPAN.pattern, _SPAN.pattern))

# The comma after a weekday is part of a date.
_SEPARATOR = re.compile(rb"(?<!mon|tue|wed|thu|fri|sat|sun|day),", re.IGNORECASE)
_LEAP_SECOND = re.compile(r"(?<=\d\d:\d\d:)60")
_TWO_DIGIT_YEAR = re.compile(r"(?<=-[A-Z]{3}-)\d\d(?= )")
_NOT_IN_A_NAME = re.compile(r"[^\w.-]+", re.ASCII)


def number(text: bytes) -> float | None:
    """A decimal that is not negative."""
    if not text.replace(b".", b"", 1).isdigit():
        return None
    value = float(text)
    return value if value < LARGEST_COUNT else LARGEST_COUNT


def amount(value: object) -> float | None:
    """A decoded JSON value, if it is a number that is not negative."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        return None
    return abs(float(min(value, LARGEST_COUNT)))  # -0.0 passes the check above


def delay(seconds: float) -> float:
    """Seconds as a verdict gives them: in range, and without a float's noise."""
    return round(min(seconds, LONGEST_DELAY_S), 6) if seconds > 0 else 0.0


def duration(text: bytes) -> float | None:
    """Seconds in a time that is written with its units."""
    return _duration(text) if len(text) <= _LONGEST_TIME_TEXT else None


@lru_cache(maxsize=4096)
def _duration(text: bytes) -> float | None:
    text = text.lower()
    if not DURATION.fullmatch(text):
        return None
    return delay(sum(float(count) * _UNIT_S[unit] for count, unit in _SPAN.findall(text)))


def repeated(text: bytes) -> list[bytes]:
    """The values of a header that should have come once."""
    return [value.strip() for value in _SEPARATOR.split(text)] if b"," in text else [text]


def label(text: str) -> str:
    """An upstream's name for a budget, made short and plain enough to store."""
    name = _NOT_IN_A_NAME.sub("-", text) or "default"
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 9]}-{crc32(name.encode()):08x}"


def parse_instant(text: str, now: float) -> float | None:
    """Epoch seconds of an HTTP date, or of an RFC 3339 time, which must name its zone."""
    text = text.strip()
    if len(text) > _LONGEST_TIME_TEXT:
        return None
    return _instant(text, 1970 + int(now // _YEAR_S))


@lru_cache(maxsize=1024)
def _instant(text: str, this_year: int) -> float | None:
    text, leap_seconds = _LEAP_SECOND.subn("59", text.upper(), count=1)
    try:
        instant = _rfc3339(text) if text[:4].isdigit() else _http_date(text, this_year)
    except (ValueError, OverflowError):
        return None
    return None if instant is None else max(instant + leap_seconds, 0.0)


def _rfc3339(text: str) -> float | None:
    moment = datetime.fromisoformat(text)
    return moment.timestamp() if moment.tzinfo else None


def _http_date(text: str, this_year: int) -> float | None:
    # RFC 9110 puts a two-digit year at most 50 years ahead; the email parser stops at 2068.
    latest = this_year + 50
    text = _TWO_DIGIT_YEAR.sub(lambda year: str(latest - (latest - int(year[0])) % 100), text)
    parts = parsedate_tz(text)
    if parts is None:
        return None
    return datetime(*parts[:6], tzinfo=UTC).timestamp() - (parts[9] or 0)

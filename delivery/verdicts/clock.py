"""Turns the times in a response into delays, on the upstream's own clock."""

from collections.abc import Callable

from delivery.verdicts.headers import header
from delivery.verdicts.values import delay, duration, number, parse_instant, repeated
from delivery.verdicts.verdict import Headers

# The delay in seconds, and the instant in epoch seconds if that is how it was given.
Moment = tuple[float, float | None]

_EPOCH_S = 1e9
_EPOCH_MS = 1e12
_YEAR_S = 365 * 86400


class Clock:
    """Counts from the response's Date, so that a skewed clock on either side does no harm."""

    __slots__ = ("_headers", "_now", "_origin", "date")

    def __init__(self, headers: Headers, now: float) -> None:
        self._headers = headers
        self._now = now
        self._origin: float | None = None
        # Read on first need, since most responses give delays only.
        self.date: float | None = None

    def reset(self, text: bytes) -> Moment | None:
        """A budget's reset. A bare number's size tells a delay from epoch seconds or ms."""
        return self._latest(text, self._reset_number)

    def retry_after(self, text: bytes) -> float | None:
        moment = self._latest(text, self._retry_after_number)
        return moment[0] if moment else None

    def _latest(self, text: bytes, read_number: Callable[[float], Moment]) -> Moment | None:
        latest = None
        for value in repeated(text):
            moment = self._moment(value, read_number)
            if moment and (latest is None or moment[0] > latest[0]):
                latest = moment
        return latest

    def _moment(self, text: bytes, read_number: Callable[[float], Moment]) -> Moment | None:
        if (value := number(text)) is not None:
            return read_number(value)
        if (seconds := duration(text)) is not None:
            return seconds, None
        instant = parse_instant(text.decode("latin-1"), self._now)
        return None if instant is None else self._at(instant)

    def _reset_number(self, value: float) -> Moment:
        if value < _EPOCH_S:
            return value, None
        return self._at(value if value < _EPOCH_MS else value / 1000)

    def _retry_after_number(self, value: float) -> Moment:
        # By the RFC it is always a delay, so only a number close to the present is an instant.
        moment = self._reset_number(value)
        if moment[1] is None or abs(moment[1] - self._now) < _YEAR_S:
            return moment
        return delay(value), None

    def _at(self, instant: float) -> Moment:
        if self._origin is None:
            dates = repeated(header(self._headers, b"date"))
            self.date = parse_instant(dates[-1].decode("latin-1"), self._now)
            self._origin = self._now if self.date is None else self.date
        return delay(instant - self._origin), instant

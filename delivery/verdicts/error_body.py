"""Picks the codes, messages and hints out of an error's body.

The body is scanned for members by name and not parsed, so that it reads the same whether it is
nested, wrapped in an array or cut short.
"""

import re
from codecs import BOM_UTF8

from delivery.verdicts.values import DURATION, delay, duration, label, number
from delivery.verdicts.verdict import Budget

_CODES = (b"code", b"type", b"error_code", b"reason", b"title", b"policyname")
_MESSAGES = (b"message", b"detail", b"title", b"description", b"error")
_HINTS = (b"retry_after", b"retrydelay")
_NAMES = b"|".join({*_CODES, *_MESSAGES, *_HINTS, b"quotaid", b"quotavalue"})
_MEMBER = re.compile(rb'"(%s)"\s*:\s*(?:"((?:[^"\\]|\\.){0,2000})|([\d.]+)(?![\d.e]))' % _NAMES)
_HINT_IN_WORDS = re.compile(rb"(?:try again|retry) (?:in|after) (%s)" % DURATION.pattern)
_QUOTA_WINDOWS = {b"perminute": 60.0, b"perday": 86400.0}
_MOST_QUOTAS = 4


class ErrorBody:
    """Everything in it is in lower case."""

    def __init__(self, body: bytes) -> None:
        text = body.removeprefix(BOM_UTF8).lstrip().lower()
        is_json = text.startswith((b"{", b"["))
        self._members: dict[bytes, list[bytes]] = {}
        for name, string, digits in _MEMBER.findall(text) if is_json else ():
            self._members.setdefault(name, []).append(string or digits)
        self.codes = frozenset(self.values(*_CODES))
        self.message = b"\n".join(self.values(*_MESSAGES)) if is_json else text

    def values(self, *names: bytes) -> list[bytes]:
        return [value for name in names for value in self._members.get(name, ())]

    def wait_s(self) -> float | None:
        """The longest wait in a member made for it, or else in the message's words."""
        texts = self.values(*_HINTS) or [hint[1] for hint in _HINT_IN_WORDS.finditer(self.message)]
        waits = [duration(text) if text[-1:].isalpha() else number(text) for text in texts]
        return max((delay(wait) for wait in waits if wait is not None), default=None)

    def quotas(self) -> list[Budget]:
        """The quotas that Google's QuotaFailure names."""
        names, limits = self.values(b"quotaid"), self.values(b"quotavalue")
        if len(names) != len(limits):
            return []
        pairs = list(dict(zip(names, limits, strict=True)).items())[:_MOST_QUOTAS]
        return [_quota(name, limit) for name, text in pairs if (limit := number(text))]


def _quota(name: bytes, limit: float) -> Budget:
    return Budget(
        name=label(name.decode("latin-1")),
        unit="tokens" if b"token" in name else "requests",
        limit=limit,
        window_s=next((seconds for word, seconds in _QUOTA_WINDOWS.items() if word in name), None),
    )

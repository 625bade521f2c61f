"""The sightings that processes pass to each other, since each hears only some replies."""

from contextlib import suppress

import msgspec

from delivery.gate.wire import Posts
from delivery.learning.scopes import Sighting

MOST_A_SECOND = 500  # a process that sees more has evidence enough, and so have the others

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(list[Sighting]).decode


class Feed:
    """One process's end of a host's stream in Redis."""

    def __init__(self) -> None:
        self.cursor = "0"  # the latest post that it has read or written
        self._untold: list[Sighting] = []
        self._second, self._told = 0.0, 0

    def tell(self, sighting: Sighting) -> None:
        if (second := sighting.heard_at // 1000) > self._second:
            self._second, self._told = second, 0
        if self._told < MOST_A_SECOND:
            self._told += 1
            self._untold.append(sighting)

    def take_post(self) -> str | None:
        untold, self._untold = self._untold, []
        return _encode(untold).decode() if untold else None

    def read(self, posts: Posts) -> list[Sighting]:
        self.cursor, told = posts.cursor, []
        for text in posts.texts:
            with suppress(msgspec.DecodeError):  # another version's
                told += _decode(text)
        return told

"""A rate limit that an operator configured."""

from typing import Literal

from msgspec import Struct


class RateLimit(Struct, frozen=True):
    limit: int
    window_ms: int
    burst: int | None = None
    per: Literal["route", "partition"] = "route"

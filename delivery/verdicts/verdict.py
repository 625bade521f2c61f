"""What one response, or the lack of one, means."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Literal

from msgspec import Struct

# As they came off the wire, in any letter case.
Headers = Sequence[tuple[bytes, bytes]]
Unit = Literal["requests", "tokens", "points", "bytes", "concurrent"]


class Cause(StrEnum):
    """Why an attempt ended as it did."""

    ACCEPTED = "accepted"  # 2xx or 304, with no refusal in the body
    REJECTED = "rejected"  # the request's own fault: a 3xx, most 4xx, a failure in a 2xx
    RATE_LIMITED = "rate_limited"  # refused for now, with no work done
    QUOTA_SPENT = "quota_spent"  # refused, and waiting will not help
    UNAUTHORIZED = "unauthorized"  # 401, or a body that says the credential is bad
    OVERLOADED = "overloaded"  # 529 or an overload error, with no work done
    SERVER_ERROR = "server_error"  # any other 5xx
    UNREACHABLE = "unreachable"  # no connection, so nothing was sent
    FORBIDDEN_ADDRESS = "forbidden_address"  # the address guard said no
    TIMEOUT = "timeout"  # sent, and not answered in time
    BROKEN = "broken"  # sent, and the connection broke


class Budget(Struct, frozen=True, kw_only=True):
    """One quota that a response announces."""

    name: str
    unit: Unit = "requests"
    limit: float | None = None
    remaining: float | None = None
    reset_s: float | None = None
    window_s: float | None = None
    # A bucket refills steadily and is full at its reset; a window gives nothing back before it.
    bucket: bool = False
    # The reset as the upstream's clock gave it, in epoch seconds, if it gave an instant.
    reset_at: float | None = None
    # Running out of it gets no request refused.
    advisory: bool = False


class Verdict(Struct, frozen=True, kw_only=True):
    """A response judged alone: the method's safety and the wait's ceiling are judged elsewhere."""

    cause: Cause
    retry: bool
    wait_s: float | None = None
    # The least wait that the provider's docs prescribe, when the response names none.
    advised_wait_s: float | None = None
    budgets: tuple[Budget, ...] = ()
    # Kept apart from `budgets`, so that nothing paces by them.
    advisory_budgets: tuple[Budget, ...] = ()
    # The refusal concerns one object, so the rest of the lane may go on.
    about_one_object: bool = False
    # The refusal concerns all of its credential's requests, whatever lane they are in.
    is_global: bool = False
    # A 503 is how some limiters refuse. The gate tells that from an outage.
    may_be_limit: bool = False
    # The response's Date, in epoch seconds. Read only when a budget has `reset_at`.
    date: float | None = None
    reason: str = ""

    @property
    def did_no_work(self) -> bool:
        """Whether sending the request again cannot repeat its effect."""
        return self.cause in _NO_WORK

    @property
    def unanswered(self) -> bool:
        """Whether the request was sent and nobody knows what became of it."""
        return self.cause in _UNANSWERED

    @property
    def blames_account(self) -> bool:
        """Whether the request was turned away for its credential or its quota, whatever it said."""
        return self.cause is Cause.UNAUTHORIZED or self.cause is Cause.QUOTA_SPENT


_UNANSWERED = frozenset({Cause.TIMEOUT, Cause.BROKEN})
_NO_WORK = frozenset({Cause.RATE_LIMITED, Cause.OVERLOADED, Cause.UNREACHABLE})

"""What the learner remembers of a lane. The gate stores it as text and never reads it."""

from dataclasses import dataclass

from msgspec import Struct

from delivery.learning import tuning
from delivery.learning.curve import Curve
from delivery.learning.terms import Block, Case, Rule, Usage


class KnownWindow(Struct, omit_defaults=True):
    span: float
    limit: int
    trust: int = 0  # rises each time that a block or a test bears it out
    rest: int = 1  # windows between tests
    on_clock: bool = False
    has_straddled: bool = False  # a burst has been seen to span two fixed windows
    was_outgrown: bool = False  # its last test was served


class KnownBucket(Struct, omit_defaults=True):
    # The ends of the first burst, each as a count and the time that it took. They give the depth.
    opening: list[tuple[float, float]]
    rate: float | None = None  # the last that was sure


class KnownLockout(Struct, omit_defaults=True):
    lasts: float
    limit: int
    span: float  # the shortest that has been served
    too_short: float = 0
    is_shown: bool = False  # a span shorter than the lockout has been served
    has_recurred: bool = False  # a test has been refused just as the first burst was
    is_due: bool = False  # that has just happened, so the next block is no news
    ends_by: float = 0  # the lockout that such a test would have begun
    was_lengthened: bool = False  # one span may have been served by luck, but not two


class Memory(Struct, omit_defaults=True):
    first: Block
    blocks: list[Block]  # the recent ones, newest first
    bucket: KnownBucket
    window: KnownWindow | None = None
    lockout: KnownLockout | None = None
    slots_failures: int = 0  # slots rules that were soon blocked again
    slots_run: float = tuning.FIRST_RUN  # successes before one more slot is tried


@dataclass(frozen=True)
class Evidence:
    """What every fit is made from."""

    case: Case
    sent: Curve
    memory: Memory

    @property
    def blocks(self) -> list[Block]:
        return self.memory.blocks

    @property
    def latest(self) -> Block:
        return self.memory.blocks[0]


# A rule, and what has been spent under it. With no usage, the count so far goes on.
Pacing = tuple[Rule, Usage | None]

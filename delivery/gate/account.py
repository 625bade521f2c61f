"""What one process holds on one lane, and what it has yet to tell Redis."""

import math
from collections.abc import Callable

from delivery.gate.terms import Lane, Stage, Ticket
from delivery.gate.wire import Answer, Ask, Note, Offer, Outcome, Reply, Unused
from delivery.verdicts.verdict import Budget, Cause, Verdict

MOST_BUDGETS = 8
AMPLE = 1000

# Any other cause is "failed".
_OUTCOMES: dict[Cause, Outcome] = {
    Cause.ACCEPTED: "served",
    Cause.REJECTED: "served",
    Cause.RATE_LIMITED: "refused",
    Cause.QUOTA_SPENT: "barred",
    Cause.UNAUTHORIZED: "barred",
}


class Result:
    """The script's answer to one question, with the clocks needed to read its times."""

    __slots__ = ("answer", "answered_at", "asked_at", "now_ms", "offer")

    def __init__(
        self, answer: Answer, offer: Offer, now_ms: float, asked_at: float, answered_at: float
    ) -> None:
        self.answer = answer
        self.offer = offer
        self.now_ms = now_ms
        self.asked_at = asked_at
        self.answered_at = answered_at


# Gets None if Redis did not answer.
Listener = Callable[[Result | None], None]


class Account:
    __slots__ = ("calls", "flying", "jobs", "lane", "questions", "replies", "unused")

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self.calls = 0  # tickets that have not ended
        self.jobs = 0
        self.flying = 0  # those of them with no verdict yet
        self.replies: list[Reply] = []
        self.unused: Unused | None = None
        self.questions: list[tuple[Ask, Listener]] = []

    @property
    def holds_tickets(self) -> bool:
        return self.calls > 0 or self.jobs > 0

    def take_note(self) -> tuple[Note, list[Listener]]:
        """Hands over all that is untold, and those who wait for the answer."""
        note = Note.about(self.lane)
        note.slots = self.jobs + (self.calls if self.lane.max_concurrency else 0)
        note.flying = self.flying
        note.replies, self.replies = self.replies, []
        note.unused, self.unused = self.unused, None
        questions, self.questions = self.questions, []
        note.asks = [ask for ask, _ in questions]
        return note, [listener for _, listener in questions]

    def issue(self, ask: Ask, result: Result) -> list[Ticket]:
        # The script ran at some moment between the asking and the answer. Counting the send time
        # from the later, and lateness from the earlier, is safe whenever it was.
        offer = result.offer
        stale_at = math.inf if offer.grace is None else result.asked_at + offer.grace / 1000
        tickets = [
            Ticket(
                self.lane,
                offer.reason if delay else "",
                ask.for_calls,
                ask.size,
                result.answered_at + delay / 1000,
                stale_at + delay / 1000,
                result.now_ms,
                result.now_ms + delay,
                offer.serial + place,
                offer.bytes + place * ask.size,
                offer.crowd + place,
                (result.answered_at - result.asked_at) * 1000,
            )
            for place, delay in enumerate(offer.delays or [0.0] * offer.count, 1)
        ]
        self.hold(len(tickets), ask.for_calls)
        return tickets

    def hold(self, count: int, for_calls: bool) -> None:
        self.flying += count
        if for_calls:
            self.calls += count
        else:
            self.jobs += count

    def record(self, ticket: Ticket, verdict: Verdict) -> None:
        self.flying -= 1
        ticket.stage = Stage.ANSWERED
        if not ticket.serial:
            return
        reply = _reply_to(ticket, verdict)
        if self.replies and _is_plain(reply) and _is_plain(self.replies[-1]):
            earlier = self.replies.pop()
            count = earlier.count + reply.count
            reply = max(earlier, reply, key=_recency)
            reply.count = count
        self.replies.append(reply)

    def end(self, ticket: Ticket) -> None:
        if ticket.stage is not Stage.ANSWERED:
            self.flying -= 1
        if ticket.stage is Stage.BOOKED:
            self._give_back(ticket)
        if ticket.is_call:
            self.calls -= 1
        else:
            self.jobs -= 1
        ticket.stage = Stage.ENDED

    def surrender(self) -> None:
        self.calls = self.jobs = self.flying = 0

    def _give_back(self, ticket: Ticket) -> None:
        unused = self.unused = self.unused or Unused(0, 0, ticket.booked_ms)
        unused.count += 1
        unused.bytes += ticket.size
        unused.earliest = min(unused.earliest, ticket.booked_ms)


def _reply_to(ticket: Ticket, verdict: Verdict) -> Reply:
    outcome = "contended" if verdict.about_one_object else _OUTCOMES.get(verdict.cause, "failed")
    sent_at = ticket.booked_ms + ticket.late_ms
    reply = Reply(outcome, sent_at, ticket.serial, ticket.bytes_through, ticket.crowd, 1)
    reply.late = ticket.late_ms
    if outcome != "contended":
        reply.budgets = verdict.budgets[:MOST_BUDGETS]
        if outcome != "served" and (wait_s := verdict.wait_s or verdict.advised_wait_s):
            reply.wait = wait_s * 1000
    return reply


def _recency(reply: Reply) -> tuple[float, int]:
    """What a budget has left shows best which request the upstream saw last."""
    return -(reply.budgets[0].remaining or 0) if reply.budgets else -math.inf, reply.serial


def _is_plain(reply: Reply) -> bool:
    """A success that is far from every limit may be summed with others."""
    return reply.outcome == "served" and (not reply.budgets or all(map(_is_ample, reply.budgets)))


def _is_ample(budget: Budget) -> bool:
    return (budget.remaining or 0) > max((budget.limit or 0) / 2, AMPLE)

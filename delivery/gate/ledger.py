"""What one process holds on one lane, and what it has yet to tell Redis."""

import math
from collections.abc import Callable

from msgspec import Struct

from delivery.gate.clock import NEAR_MS, GateClock
from delivery.gate.gauges import Gauges
from delivery.gate.quotas import DAY_MS, announced
from delivery.gate.state import MOST_BUDGETS
from delivery.gate.terms import Lane, Ticket
from delivery.gate.wire import Answer, Ask, Mark, Note, Offer, Outcome, Report, Ruling, Unused
from delivery.verdicts.verdict import Budget, Cause, Verdict

AMPLE = 1000

# Any other cause is "failed".
_OUTCOMES: dict[Cause, Outcome] = {
    Cause.ACCEPTED: "served",
    Cause.REJECTED: "served",
    Cause.RATE_LIMITED: "refused",
    Cause.QUOTA_SPENT: "barred",
    Cause.UNAUTHORIZED: "barred",
}


class Decision(Struct, gc=False):
    """The script's answer to one ask, with what is needed to read its times."""

    answer: Answer
    offer: Offer
    now_ms: float  # on the gate's clock
    clock: GateClock
    distance_ms: int  # that the ask declared


# Gets None if Redis did not answer.
Listener = Callable[[Decision | None], None]


class Entry(Struct, gc=False):
    """One verdict, or a run of plain successes under the ticket of the latest."""

    ticket: Ticket
    outcome: Outcome
    budgets: tuple[Budget, ...]
    wait_s: float | None
    heard_at: float
    count: int = 1
    cause: str | None = None

    @property
    def holds_until(self) -> float:
        """Until when it shuts the lane, on this process's clock."""
        resets = (b.reset_s or 0 for b in self.budgets if b.remaining == 0 and not b.bucket)
        return self.heard_at + max([self.wait_s or 0, *resets])

    def report(self, age_s: float = 0) -> Report:
        ticket, wait_s = self.ticket, (self.wait_s or 0) - age_s
        budgets = self.budgets and [a for b in self.budgets if (a := announced(b, age_s))]
        return Report(
            self.outcome,
            ticket.booked_ms + ticket.late_ms,
            ticket.late_ms,
            ticket.serial,
            ticket.bytes_through,
            ticket.crowd,
            self.count,
            min(wait_s * 1000, DAY_MS) if wait_s > 0 else None,
            budgets or None,
            self.cause,
        )


class Ledger:
    __slots__ = (
        "calls",
        "entries",
        "flying",
        "in_transit",
        "issued",
        "jobs",
        "lane",
        "overdue",
        "questions",
        "ruling",
        "unused",
    )

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self.calls = 0  # tickets that have not ended
        self.jobs = 0
        self.flying = 0  # those of them with no verdict yet
        self.issued = 0  # the serial of the latest
        self.entries: list[Entry] = []
        self.in_transit: list[Entry] = []
        self.overdue: Entry | None = None  # the longest hold that Redis has missed
        self.unused: Unused | None = None
        self.ruling: Ruling | None = None
        self.questions: list[tuple[Ask, Listener]] = []

    @property
    def holds_tickets(self) -> bool:
        return self.calls > 0 or self.jobs > 0

    def take_note(
        self, now: float, distance_ms: int, gauges: Gauges
    ) -> tuple[Note, list[Listener]]:
        """Hands over all that is untold, and those who wait for the answer."""
        note = Note.about(self.lane, distance_ms)
        note.slots = self.jobs + (self.calls if self.lane.max_concurrency else 0)
        note.jobs, note.flying = self.jobs, self.flying
        self.in_transit, self.entries = self.entries, []
        note.reports = [entry.report() for entry in self.in_transit]
        for entry, report in zip(self.in_transit, note.reports, strict=True):
            if report.budgets and report.serial:
                gauges.annotate(self.lane.id, report, bool(entry.ticket.waited_for))
        if overdue := self.overdue:
            note.reports.insert(0, overdue.report(now - overdue.heard_at))
            self.in_transit.append(overdue)
        note.unused, note.ruling = self.unused, self.ruling
        self.overdue = self.unused = self.ruling = None
        questions, self.questions = self.questions, []
        note.asks = [ask for ask, _ in questions]
        return note, [listener for _, listener in questions]

    def keep_hold(self, entries: list[Entry], now: float) -> None:
        """Of verdicts that Redis has missed, keeps the one that shuts the lane longest.

        The script may have heard it after all, so it is told again as a hold and nothing more.
        """
        missed = [*entries, self.overdue] if self.overdue else entries
        entry = max(missed, key=lambda entry: entry.holds_until, default=None)
        if entry and entry.holds_until > now:
            windows = tuple(b for b in entry.budgets if not b.bucket and entry.ticket.serial)
            self.overdue = Entry(entry.ticket, "neutral", windows, entry.wait_s, entry.heard_at)

    def issue(self, lane: Lane, ask: Ask, decision: Decision, mark: Mark) -> list[Ticket]:
        offer, clock, now_ms = decision.offer, decision.clock, decision.now_ms
        granted_at, stale_at = clock.local(now_ms), math.inf
        if offer.grace is not None:
            # Doubt about the time that the limit has left no room for comes out of the grace.
            uncovered = max(clock.doubt_ms - NEAR_MS - decision.distance_ms, 0)
            stale_at = granted_at + (offer.grace - uncovered) / 1000
        lead_ms = Note.lead_for(decision.distance_ms)
        was_served = decision.answer.served_at is not None
        is_repeat = offer.is_probe or decision.answer.unserved_since is not None
        tickets = [
            Ticket(
                lane,
                offer.reason if delay else "",
                ask.for_calls,
                ask.size,
                granted_at + delay / 1000,
                stale_at + delay / 1000,
                now_ms,
                now_ms + delay,
                mark.serial + place,
                mark.bytes + place * ask.size,
                mark.crowd + place,
                clock.doubt_ms,
                lead_ms,
                offer.count,
                mark.rested_after,
                was_served,
                is_repeat,
            )
            for place, delay in enumerate(offer.delays or [0.0] * offer.count, 1)
        ]
        self.hold(len(tickets), ask.for_calls)
        self.issued = mark.serial + len(tickets)
        return tickets

    def hold(self, count: int, for_calls: bool) -> None:
        self.flying += count
        if for_calls:
            self.calls += count
        else:
            self.jobs += count

    def record(self, entry: Entry) -> None:
        self.flying -= 1
        entry.ticket.stage = "answered"
        if not entry.ticket.serial:  # it left while Redis was down
            self.keep_hold([entry], entry.heard_at)
            return
        if self.entries and is_plain(entry) and is_plain(self.entries[-1]):
            earlier = self.entries.pop()
            entry = entry if _recency(entry) > _recency(earlier) else earlier
            entry.count = earlier.count + 1
        self.entries.append(entry)

    def end(self, ticket: Ticket) -> None:
        if ticket.stage != "answered":
            self.flying -= 1
        if ticket.stage == "booked":
            self._give_back(ticket)
        if ticket.is_call:
            self.calls -= 1
        else:
            self.jobs -= 1
        ticket.stage = "ended"

    def surrender(self) -> None:
        self.calls = self.jobs = self.flying = 0

    def _give_back(self, ticket: Ticket) -> None:
        unused = self.unused = self.unused or Unused(0, 0, ticket.booked_ms)
        unused.count += 1
        unused.bytes += ticket.size
        unused.earliest = min(unused.earliest, ticket.booked_ms)


def entry_for(ticket: Ticket, verdict: Verdict, now: float) -> Entry:
    if verdict.about_one_object:
        return Entry(ticket, "neutral", (), None, now)
    outcome = _OUTCOMES.get(verdict.cause, "failed")
    wait_s = None if outcome == "served" else verdict.wait_s or verdict.advised_wait_s
    if verdict.may_be_limit and not wait_s:
        outcome = "unavailable"
    return Entry(ticket, outcome, verdict.budgets[:MOST_BUDGETS], wait_s, now)


def _recency(entry: Entry) -> tuple[float, int]:
    """What a budget has left shows best which request the upstream saw last."""
    return -(entry.budgets[0].remaining or 0) if entry.budgets else -math.inf, entry.ticket.serial


def is_plain(entry: Entry) -> bool:
    """A success that is far from every limit may be summed with others."""
    return entry.outcome == "served" and (not entry.budgets or all(map(_is_ample, entry.budgets)))


def _is_ample(budget: Budget) -> bool:
    return (budget.remaining or 0) > max((budget.limit or 0) / 2, AMPLE)

"""Puts a reply in the terms in which scopes are learned."""

import math

import msgspec

from delivery.gate.ledger import Decision, Entry, Ledger
from delivery.gate.quotas import DAY_MS
from delivery.gate.terms import Ticket
from delivery.learning.scopes import Counter, Sighting
from delivery.learning.scopes.probes import is_current
from delivery.learning.scopes.sightings import ROUNDING
from delivery.verdicts.verdict import Budget

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Sighting).decode


def sighting_of(entry: Entry, own: Ticket, ledger: Ledger, prefers: str) -> Sighting:
    """`own` is the ticket of the link that learns for the lane. `prefers` names a budget."""
    ticket, lane = entry.ticket, entry.ticket.lane
    sent_at, heard_at = ticket.booked_ms + ticket.late_ms, ticket.gate_ms(entry.heard_at)
    sighting = Sighting(lane.route_id, lane.id, lane.endpoint, sent_at, heard_at)
    sighting.is_refused, sighting.credential = entry.outcome != "served", lane.credential
    sighting.sent, sighting.serial = ticket.serial, own.serial
    sighting.issued = ledger.issued
    sighting.was_served, sighting.is_repeat = ticket.was_served, ticket.is_repeat
    sighting.is_one_off = ticket.serial == 1 and not ticket.has_backlog
    sighting.company = max(own.crowd, ledger.flying, ticket.batch)
    sighting.run = max(ticket.serial - ticket.rested_after - sighting.company, 0)
    sighting.rested_after = ticket.rested_after
    if counted := [budget for budget in entry.budgets if _is_counter(budget)]:
        budget = min(counted, key=lambda b: (b.remaining != 0, b.name != prefers, b.remaining))
        counter = sighting.counter = _counter(budget, sent_at, heard_at)
        if counter.remaining < 1 and not counter.refill:
            sighting.shut_until, sighting.open_by = counter.resets_from, counter.resets_by
    if entry.wait_s:
        sighting.shut_until, sighting.open_by = _bounds(entry.wait_s, sent_at, heard_at)
    return sighting


def as_text(sighting: Sighting) -> str:
    """Lua's numbers cannot hold a lane's id."""
    return _encode(sighting).decode()


def last_alarm(decision: Decision) -> Sighting | None:
    """The latest refusal or low reading of the quota that holds the ask back."""
    try:
        return _decode(decision.offer.cause)
    except msgspec.DecodeError:  # there is none, or it is another version's
        return None


def cause_of(decision: Decision) -> Sighting | None:
    """The reply for which the upstream's quota holds the ask back, if it is known."""
    alarm = last_alarm(decision)
    return alarm if alarm and is_current(alarm, decision.now_ms) else None


def _is_counter(budget: Budget) -> bool:
    numbers = budget.limit, budget.remaining, budget.reset_s
    return budget.unit == "requests" and all(n is not None and math.isfinite(n) for n in numbers)


def _counter(budget: Budget, sent_at: float, heard_at: float) -> Counter:
    limit, remaining, reset_s = budget.limit or 0, budget.remaining or 0, budget.reset_s or 0
    refill = max(limit - remaining, 1) / max(reset_s * 1000, 1) if budget.bucket else 0
    resets_from, resets_by = _bounds(reset_s, sent_at, heard_at)
    if budget.reset_at is not None:  # it was counted from a Date header, which is rounded down
        resets_from -= ROUNDING
    return Counter(budget.name[:64], limit, remaining, resets_from, resets_by, refill)


def _bounds(wait_s: float, sent_at: float, heard_at: float) -> tuple[float, float]:
    """The earliest and the latest that a wait can end. It may have been rounded up to a second."""
    wait = min(wait_s * 1000, DAY_MS)
    return sent_at + wait - ROUNDING, heard_at + wait

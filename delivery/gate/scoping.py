"""Gives each ask its chain of quotas, and each reply to the quotas that it speaks of."""

import math

from msgspec.structs import replace

from delivery.gate import chains
from delivery.gate.chains import Chain, chain_of
from delivery.gate.hosts import Host
from delivery.gate.ledger import Decision, Entry, Listener, entry_for, is_plain
from delivery.gate.link import Link
from delivery.gate.sightings import as_text, cause_of, last_alarm, sighting_of
from delivery.gate.terms import Lane, Probe, Ticket
from delivery.gate.wire import Ask, Offer
from delivery.learning.scopes import ScopeMap, Sighting
from delivery.learning.scopes.audits import Candidate
from delivery.learning.scopes.sightings import ROUNDING
from delivery.verdicts.verdict import Cause, Verdict

_NOTHING_KNOWN = ScopeMap()
_OVERTAKES_NONE_MS = 30
_TELLING = (Cause.ACCEPTED, Cause.RATE_LIMITED, Cause.QUOTA_SPENT)


class Scoping:
    def __init__(self, link: Link) -> None:
        self._link = link

    def chain(self, lane: Lane, probe: Probe | None = None) -> Chain | None:
        """None if the lane is all there is to it, as it mostly is."""
        is_scoped = lane.host and not (probe and probe.is_alone)
        scopes = self._link.host(lane).scopes if is_scoped else _NOTHING_KNOWN
        if not (scopes.pools or scopes.divisions or lane.own_limits):
            return None
        chain = chain_of(lane, scopes)
        return chain if chain.own or chain.limits else None

    def key(self, lane: Lane) -> tuple[int, ...]:
        chain = self.chain(lane)
        return chain.key if chain else (lane.id,)

    def ask(
        self, lane: Lane, ask: Ask, listener: Listener, probe: Probe | None = None
    ) -> Chain | None:
        if lane.host:
            host = self._link.host(lane)
            if host.scopes.pools:
                now_ms = self._link.gate_ms()
                host.change(lambda scopes: scopes.unexpired(now_ms))
                host.catch_up()
            ask.host, ask.version = host.name, host.replica.version
        if chain := self.chain(lane, probe):
            ask.chain, ask.paced_from = [str(id) for id in chain.key], chain.paced_from
            ask.was_served = bool(chain.pool and chain.pool.was_served)
            for link in chain.links:
                self._link.ledger(link).lane = link
        if probe:
            ask.paced_from = len(ask.chain) or 1
        self._link.ask(lane, ask, listener)
        return chain

    def issue(self, lane: Lane, chain: Chain | None, ask: Ask, decision: Decision) -> list[Ticket]:
        ledgers, marks = self._link.ledgers, decision.offer.marks
        if not marks:
            return []
        issued = {
            link.id: ledgers[link.id].issue(link, ask, decision, mark)
            for link, mark in zip(chain.links if chain else [lane], marks, strict=True)
        }
        tickets = issued.pop(lane.id)
        for ticket, *links in zip(tickets, *issued.values(), strict=True) if issued else ():
            ticket.links = tuple(links)
        return tickets

    def plan_probe(self, lane: Lane, decision: Decision, count: int = 1) -> Probe | None:
        """The next request that may go through the hold, and when."""
        probe = None
        if cause := cause_of(decision):
            probe = self._link.host(lane).plan_probe(lane, cause, decision.now_ms, count)
        planned = filter(None, (probe, self._plan_audit(lane, decision, cause, count)))
        return min(planned, key=lambda probe: max(probe.due_ms, decision.now_ms), default=None)

    def take_probe(self, lane: Lane, decision: Decision, count: int = 1) -> Probe | None:
        """One that is due, and now counts as sent."""
        probe, now_ms = self.plan_probe(lane, decision, count), decision.now_ms
        if not probe or probe.due_ms > now_ms:
            return None
        wait_ms = decision.offer.ask_again or 0
        host = self._link.host(lane)
        host.edit(lambda record: record.send_probe(lane.id, probe, now_ms, wait_ms), is_claim=True)
        return probe

    def _plan_audit(
        self, lane: Lane, decision: Decision, cause: Sighting | None, count: int
    ) -> Probe | None:
        chain, offer, now_ms = self.chain(lane), decision.offer, decision.now_ms
        if not (chain and chain.pool and offer.held_by == len(chain.links)):
            return None
        host, alarm = self._link.host(lane), last_alarm(decision)
        served_at = decision.answer.served_at
        # A pool that has started afresh knows of its sends only by the replies retold to it.
        last_sent_at = max(offer.last_sent_at, alarm.sent_at if alarm else 0)
        candidate = Candidate(
            lane.id,
            count,
            was_served=served_at is not None,
            wait=_full_for(offer, alarm),
            refused_at=alarm.heard_at if alarm else 0,
            went_last=0 <= (served_at or -1) - last_sent_at < _OVERTAKES_NONE_MS,
        )
        due_ms = host.record.audits.due(host.scopes, host.seen, candidate, now_ms)
        if due_ms == math.inf:
            return None
        due_ms = max(due_ms, offer.last_sent_at + _OVERTAKES_NONE_MS)
        # Outside a named wait, its refusal would unsettle a pace that was learned from refusals.
        is_alone = not (chain.pool.counter or offer.known_wait > ROUNDING)
        return Probe(cause, lane.endpoint, due_ms, is_alone=is_alone)

    def is_probing(self, lane: Lane) -> bool:
        """Whether it will soon be known if the hold covers such requests."""
        return self._link.host(lane).record.is_probing(lane, self._link.gate_ms())

    def report(self, ticket: Ticket, verdict: Verdict) -> None:
        entry, lane = entry_for(ticket, verdict, self._link.now()), ticket.lane
        is_routine = verdict.cause is Cause.ACCEPTED and not verdict.budgets
        if is_routine and self._teaches_nothing(ticket):
            self._link.ledger(lane, can_wait=True).record(entry)
            return
        if ticket.is_newcomers:
            self._end_newness(ticket, served=entry.outcome == "served")
        sighting, probe = None, ticket.probe
        if probe:
            self._link.host(lane).edit(lambda record: record.end_probe(lane.id, probe))
        if lane.host and ticket.serial and verdict.cause in _TELLING and not verdict.is_global:
            host = self._link.host(lane)
            sighting = None if probe and probe.is_alone else self._see(host, entry)
            if probe and not probe.ration:
                reply = sighting or sighting_of(entry, ticket, self._link.ledger(lane), "")
                host.edit(lambda record: record.hear_audit(reply))
                if probe.is_alone:  # what a pool left over says nothing of the lane's own limit
                    entry = chains.echo(entry, ticket)
        if verdict.is_global and lane.credential and entry.wait_s and ticket.serial:
            host, now_ms = self._link.host(lane), ticket.gate_ms(entry.heard_at)
            until = now_ms + min(entry.wait_s, lane.pause_ceiling_s) * 1000
            host.change(lambda scopes: scopes.with_halt(lane.credential, until, now_ms))
        chain = self.chain(lane, probe) if ticket.serial else None
        if not (chain or ticket.links):
            self._link.ledger(lane, can_wait=is_routine).record(entry)
            return
        chain = chain or Chain(lane)
        shares = chains.shares_of(entry, chain, sighting)
        for held in (ticket, *ticket.links):
            held.late_ms = ticket.late_ms
            told = chains.for_link(entry, shares.pop(held.lane.id, None), held)
            self._link.ledger(held.lane, can_wait=is_routine).record(told)
        self._retell(shares, chain)

    def _teaches_nothing(self, ticket: Ticket) -> bool:
        """Whether its plain success concerns its lane alone, as nearly every one does."""
        lane = ticket.lane
        if ticket.links or ticket.probe or ticket.is_newcomers or lane.own_limits:
            return False
        return not lane.host or self._link.host(lane).is_calm_at(ticket.booked_ms)

    def is_halted(self, ticket: Ticket) -> bool:
        """Whether its credential has been told to wait. If so, its lane now waits too."""
        lane, now = ticket.lane, self._link.now()
        left_ms = self._link.host(lane).scopes.halts.get(lane.credential, 0) - ticket.gate_ms(now)
        if left_ms > 0:
            chain = self.chain(lane) or Chain(lane)
            wait = Entry(ticket, "neutral", (), left_ms / 1000, now)
            self._retell({(chain.own or lane).id: wait}, chain)
        return left_ms > 0

    def end(self, ticket: Ticket) -> None:
        if ticket.is_newcomers:
            self._end_newness(ticket)
        can_wait = ticket.stage == "answered"
        for held in ticket.links:
            held.stage = ticket.stage
            self._link.ledger(held.lane, can_wait=can_wait).end(held)
        self._link.ledger(ticket.lane, can_wait=can_wait).end(ticket)

    def _end_newness(self, ticket: Ticket, *, served: bool = False) -> None:
        ticket.is_newcomers = False
        newcomers = self._link.host(ticket.lane).newcomers
        newcomers.give_back(1, served=served)
        if served and not ticket.links:
            newcomers.note_pass(ticket.lane.id, self._link.now())

    def _see(self, host: Host, entry: Entry) -> Sighting | None:
        ticket, before = entry.ticket, host.scopes
        lane, probe = ticket.lane, ticket.probe
        if entry.outcome == "neutral" or (entry.outcome == "barred" and not entry.wait_s):
            return None
        is_watched = probe or before.pools or ticket.booked_ms < host.watchful_until
        if not is_watched and is_plain(entry):
            return None
        pool = before.pool_of(lane.id)
        own = next((held for held in ticket.links if not held.lane.rate_limits), ticket)
        ledger = self._link.ledger(lane, can_wait=True)
        sighting = sighting_of(entry, own, ledger, pool.counter if pool else "")
        host.see(sighting, own.lane.id, probe.cause if probe else None)
        if sighting.is_refused and host.scopes.pool_of(lane.id):
            host.newcomers.make_way(entry.heard_at)
        # Another lane's probe only bears a hold out. As its cause, it would be probed in turn.
        if sighting.is_alarming and not (probe and probe.cause and probe.cause.lane != lane.id):
            entry.cause = as_text(sighting)
        if host.scopes is not before:
            self._carry_over(host, before, lane, sighting.heard_at)
        ration = probe and probe.ration
        if ration and host.scopes is not before and not sighting.is_refused:
            host.edit(lambda record: record.probes.settled(ration))
        elif ration and (sighting.is_refused or sighting.counter):
            host.edit(lambda record: record.probes.refused(ration, sighting.heard_at))
        return sighting

    def _carry_over(self, host: Host, before: ScopeMap, like: Lane, now_ms: float) -> None:
        """Quotas that the new map has brought into being begin with what is known of them."""
        for sighting in {sighting.member: sighting for sighting in host.seen}.values():
            lane = replace(like, route_id=sighting.route, id=sighting.lane)
            lane = replace(lane, endpoint=sighting.endpoint, own_limits=())
            chain = chain_of(lane, host.scopes)
            if chain.key != chain_of(lane, before).key:
                entry = chains.entry_from(sighting, lane, now_ms, self._link.now())
                shares = chains.shares_of(entry, chain, sighting)
                for share in shares.values() if sighting.is_alarming else ():
                    share.cause = as_text(sighting)
                self._retell(shares, chain)

    def _retell(self, shares: dict[int, Entry], chain: Chain) -> None:
        for link in chain.links:
            if (share := shares.get(link.id)) and (share.budgets or share.wait_s):
                self._link.ledger(link).entries.append(chains.retold(share, link))


def _full_for(offer: Offer, alarm: Sighting | None) -> float:
    """Waits may have been rounded up. Where that leaves nothing, our own count must do."""
    if offer.known_wait and not (alarm and alarm.counter and alarm.is_brief):
        return offer.known_wait - ROUNDING
    return offer.known_wait or offer.ask_again or 0

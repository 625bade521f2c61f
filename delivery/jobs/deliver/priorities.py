"""The order in which a round serves its backlogs: by priority, but each lower one keeps a tenth."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from delivery.gate import Gate
from delivery.jobs.deliver.backlogs import DueLane
from delivery.sending.request import lane_of
from routes_app.config import RouteConfig

# Debts are counted in tenths of a job. What builds up while a backlog can't go is soon forgiven.
_A_JOB, _MOST_OWED = 10, 260
_MOST_DEBTS = 10_000

# Its kind, and which one of that kind.
Quota = tuple[str, int | str]


class Ranking:
    """Each job sent under a quota earns a tenth of a job for the lower priorities that wait."""

    def __init__(self) -> None:
        self._owed: dict[tuple[Quota, int], int] = {}
        # These are of the current round.
        self._quotas: Mapping[int, Collection[Quota]] = {}
        self._outranked: dict[Quota, set[int]] = {}
        self._reserved_for: dict[Quota, int] = {}

    def in_order(
        self, lanes: list[DueLane], quotas: Mapping[int, Collection[Quota]]
    ) -> list[list[DueLane]]:
        """Groups of one priority each. `quotas` has, by lane, all that it may share with others.

        It is empty if the lanes are all of one priority.
        """
        waiting = defaultdict(set)
        for lane in lanes:
            for quota in quotas.get(lane.id, ()):
                waiting[quota].add(lane.priority)
        self._quotas, self._reserved_for = quotas, {}
        self._outranked = {quota: some - {min(some)} for quota, some in waiting.items()}
        if len(self._owed) > _MOST_DEBTS:
            self._owed.clear()
        if not quotas:
            return [lanes] if lanes else []
        groups, unclaimed = defaultdict(list), self._owed.copy()
        # A lane that can't go must not keep the others of its priority from their tenth.
        for lane in random.sample(lanes, len(lanes)):
            debts = [
                (quota, lane.priority)
                for quota in quotas.get(lane.id, ())
                if lane.priority in self._outranked[quota]
            ]
            if owed := min((unclaimed.get(debt, 0) // _A_JOB for debt in debts), default=0):
                lane.at_most = min(owed, lane.jobs)
                for debt in debts:
                    unclaimed[debt] -= lane.at_most * _A_JOB
            lane.gives_way = bool(debts) and not owed
            groups[not owed, lane.priority].append(lane)
        return [groups[rank] for rank in sorted(groups)]

    @property
    def is_mixed(self) -> bool:
        """Whether the current round has several priorities."""
        return bool(self._quotas)

    def wants_more(self, lane: DueLane, *, at_once: bool) -> None:
        """Keeps from lower priorities its lane's next slot, and if `at_once`, all its quotas'."""
        for quota in self._quotas.get(lane.id, ()):
            if at_once or quota[0] == "lane":
                reserved_for = self._reserved_for.get(quota, lane.priority)
                self._reserved_for[quota] = min(reserved_for, lane.priority)

    def must_wait(self, lane: DueLane) -> bool:
        return lane.gives_way and any(
            self._reserved_for.get(quota, lane.priority) < lane.priority
            for quota in self._quotas[lane.id]
        )

    def count_sent(self, lane_id: int, priority: int) -> None:
        for quota in self._quotas.get(lane_id, ()):
            for lower in self._outranked[quota]:
                owed = self._owed.get((quota, lower), 0) + 1 - _A_JOB * (lower == priority)
                self._owed[quota, lower] = min(max(owed, 0), _MOST_OWED)


def quotas_of(gate: Gate, route: RouteConfig, lane_id: int) -> set[Quota]:
    lane = lane_of(route, lane_id)
    quotas: set[Quota] = {("lane", lane.id)}
    if pool := gate.shared_quota(lane):
        quotas.add(("learned", pool))
    for limit in route.rate_limits:
        if limit.shared:
            quotas.add(("shared", limit.shared))
        elif limit.per in ("route", "api_key"):
            quotas.add(("route", route.id))
    return quotas


def routes_beside(gate: Gate, routes: list[RouteConfig], known: Iterable[RouteConfig]) -> list[int]:
    """The other routes that may draw on the quotas of these."""
    names = {limit.shared for route in routes for limit in route.rate_limits if limit.shared}
    hosts = {r.destination.host for r in routes if gate.knows_shared_quotas(lane_of(r, 0))}
    return [
        other.id
        for other in (known if names or hosts else ())
        if not other.paused
        and (other.destination.host in hosts or any(x.shared in names for x in other.rate_limits))
    ]

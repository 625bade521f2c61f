"""What is known of one host: the lanes that share a quota, and the endpoints that don't."""

import math
from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from delivery.learning.scopes.sightings import Sighting

MOST_PARTS = 32  # endpoints set apart, on one route
MOST_POOLS, MOST_MEMBERS, MOST_OUTSIDERS = 16, 256, 16
_MOST_AUDITS = 64
_SAME_WAIT = 50
_FIRST_DOUBT, _LONGEST_DOUBT = 30_000, 3_600_000

# Whose quota a request draws on: its pool's or else its lane's, and which part of that.
Scope = tuple[int, int]


class Trial(Struct, frozen=True):
    """Tenants that start together are refused together, whether they share a quota or not.

    So one lane's jobs are kept back when the wait ends, until the others are refused again. If it
    is then refused too, having sent nothing, the quota is shared.
    """

    witness: int
    begins: float
    ends: float
    needs_proof: bool = False  # brief waits would be slow to undo a wrong pool
    awaits_opening: bool = False  # no wait was named, so it begins with the next success
    called_at: float | None = None  # when the others were refused
    is_failing: bool = False  # a witness was served, so the pool ends with the trial

    @property
    def is_called(self) -> bool:
        return self.called_at is not None


class Audit(Struct, frozen=True, omit_defaults=True):
    """How far the test of a lane's place in its pool has come. Any process may carry it on."""

    passes: int = 0
    goes_on_at: float = 0  # a refusal after a pass may only mean that its own quota is small
    was_refused: bool = False  # after a rest


class Pool(Struct, frozen=True):
    """Lanes that share a quota."""

    id: int  # names its state in the gate, so a new one starts afresh
    lanes: frozenset[int]
    counter: str = ""  # the budget that they share; empty if only refusals show the quota
    turn: int = 0  # the most jobs that a lane books at once, so that its readings meet the others'
    is_open: bool = False  # every lane is taken to belong, until it shows otherwise
    until: float | None = None
    trial: Trial | None = None
    proven: frozenset[int] = frozenset()  # lanes that a trial or an audit found to belong
    outsiders: frozenset[int] = frozenset()  # lanes that have shown that they don't
    suspects: frozenset[int] = frozenset()  # lanes that are audited first
    # An audit needs the pool to be truly full, so its limit must have been met again since this.
    unsettled_until: float = 0
    was_served: bool = False  # before the refusals that made it, so those met a limit
    is_sorted: bool = False  # it has been told apart from another organisation's

    def trial_at(self, now: float) -> Trial | None:
        return self.trial if self.trial and now < self.trial.ends else None

    def covers(self, sighting: Sighting) -> bool:
        """Whether the reply speaks of the shared quota, and not of one that is the lane's own."""
        if sighting.counter and sighting.counter.name == self.counter:
            return True
        return sighting.is_refused and not sighting.is_explained


class Division(Struct, frozen=True):
    """A route's endpoints that have quotas of their own. All others share part 0."""

    id: int  # names the state of part 0
    parts: dict[int, int]  # by endpoint


class ScopeMap(Struct, frozen=True, omit_defaults=True):
    pools: tuple[Pool, ...] = ()
    divisions: dict[int, Division] = {}  # by route
    audits: dict[int, Audit] = {}  # by lane, those that have begun
    doubts: int = 0  # how often a pool or a join of parts has proved wrong
    doubts_until: float = 0  # refusals alone join nothing before this
    wary_until: float = 0  # audits ask for more before this, since one has freed a lane wrongly
    forgotten_at: float = 0  # an operator has said that earlier sightings no longer hold
    halts: dict[int, float] = {}  # by credential, the end of a wait that covers all its lanes

    def pool_of(self, lane: int) -> Pool | None:
        fallback = None
        for pool in self.pools:
            if lane in pool.lanes:
                return pool
            if pool.is_open and lane not in pool.outsiders:
                fallback = pool
        return fallback

    def part_of(self, route: int, endpoint: int) -> int:
        division = self.divisions.get(route)
        return division.parts.get(endpoint, 0) if division else 0

    def scope_of(self, sighting: Sighting) -> Scope:
        pool = self.pool_of(sighting.lane)
        return pool.id if pool else sighting.lane, self.part_of(sighting.route, sighting.endpoint)

    def is_full(self, route: int) -> bool:
        return route in self.divisions and len(self.divisions[route].parts) >= MOST_PARTS

    def with_pool(self, pool: Pool) -> "ScopeMap":
        """It replaces any that has its id or some of its lanes."""
        others = [p for p in self.pools if p.id != pool.id and p.lanes.isdisjoint(pool.lanes)]
        return replace(self, pools=(*others[1 - MOST_POOLS :], pool))

    def with_moved(self, lanes: set[int], home: Pool) -> "ScopeMap":
        rest = (replace(pool, lanes=pool.lanes - lanes) for pool in self.pools)
        smaller = replace(self, pools=tuple(pool for pool in rest if pool.lanes))
        return smaller.with_pool(replace(home, lanes=home.lanes | lanes))

    def without_lanes(
        self, pool: Pool, lanes: Collection[int], now: float, *, afresh: bool = True
    ) -> "ScopeMap":
        """The pool starts `afresh` if its state may hold what they said."""
        id, outsiders = self.new_id(now) if afresh else pool.id, pool.outsiders.union(lanes)
        rest = replace(pool, id=id, lanes=pool.lanes.difference(lanes), outsiders=outsiders)
        if len(outsiders) > MOST_OUTSIDERS:
            rest = replace(rest, is_open=False, outsiders=frozenset(lanes))
        smaller = self.without_pool(pool)
        return smaller.with_pool(rest) if len(rest.lanes) > 1 else smaller

    def without_pool(self, pool: Pool) -> "ScopeMap":
        return replace(self, pools=tuple(other for other in self.pools if other.id != pool.id))

    def with_parts(self, shown_by: Sighting, parts: dict[int, int], now: float) -> "ScopeMap":
        """Part 0 starts afresh, and so does the pool: each may hold what another part said."""
        id, pool = self.new_id(now), self.pool_of(shown_by.lane)
        divisions = self._divisions_but(shown_by.route)
        if parts:
            divisions[shown_by.route] = Division(id, parts)
        pools = tuple(replace(other, id=id) if other is pool else other for other in self.pools)
        return replace(self, pools=pools, divisions=divisions)

    def with_audit(self, lane: int, audit: Audit | None) -> "ScopeMap":
        if self.audits.get(lane) == audit:
            return self
        others = [pair for pair in self.audits.items() if pair[0] != lane][1 - _MOST_AUDITS :]
        return replace(self, audits=dict([*others, (lane, audit)] if audit else others))

    def doubted(self, now: float) -> "ScopeMap":
        for_ms = min(_FIRST_DOUBT * 4 ** min(self.doubts, 8), _LONGEST_DOUBT)
        return replace(self, doubts=self.doubts + 1, doubts_until=now + for_ms)

    def unexpired(self, now: float) -> "ScopeMap":
        scopes = self
        for pool in self.pools:
            ended = None if pool.trial_at(now) else pool.trial
            if ended and ended.is_failing:
                scopes = scopes.without_pool(pool).doubted(now)
            elif (ended and ended.needs_proof) or now >= (pool.until or math.inf):
                scopes = scopes.without_pool(pool)
            elif ended:
                scopes = scopes.with_pool(replace(pool, trial=None))
        return scopes

    def forgetting(self, route: int, lanes: Collection[int], now: float) -> "ScopeMap":
        """Drops the route's parts, and every pool that one of the lanes is in."""
        gone = {pool.id for lane in lanes if (pool := self.pool_of(lane))}
        pools = tuple(pool for pool in self.pools if pool.id not in gone)
        return ScopeMap(pools, self._divisions_but(route), forgotten_at=now)

    def with_halt(self, credential: int, until: float, now: float) -> "ScopeMap":
        if until < self.halts.get(credential, 0) + _SAME_WAIT:
            return self
        running = [(other, end) for other, end in self.halts.items() if end > now]
        return replace(self, halts={**dict(running[-MOST_MEMBERS:]), credential: until})

    def _divisions_but(self, route: int) -> dict[int, Division]:
        return {other: known for other, known in self.divisions.items() if other != route}

    def new_id(self, now: float) -> int:
        taken = [pool.id for pool in self.pools] + [d.id for d in self.divisions.values()]
        return max([int(now), *taken]) + 1

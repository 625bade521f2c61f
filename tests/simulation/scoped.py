"""Many lanes and endpoints against an upstream whose quotas have scopes, in virtual time."""

import asyncio
import copy
import heapq
import random
from bisect import bisect, insort
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from zlib import crc32

from msgspec import structs

from delivery.gate import Gate, GateShut, Lane
from delivery.sending.retry import decide
from delivery.verdicts import judge
from routes_app.limits import JOB_DEFAULTS
from tests.simulation import virtual_time
from tests.simulation.limiters import Limiter
from tests.simulation.virtual_time import VirtualRedis, clock

LANES_A_ROUND, JOBS_A_ROUND = 64, 256
DUE_AT = attrgetter("due_at")


@dataclass
class Request:
    token: str = "key"
    endpoint: str = "items"
    route: int = 1
    due_at: float = 0  # seconds from the start
    is_call: bool = False
    is_timed: bool = True
    attempts: int = 0
    is_outside: bool = False  # another client's, which is sent once and not through Relay

    def __post_init__(self):
        self.is_timed &= not self.is_outside


@dataclass(frozen=True)
class Scoped:
    """Each quota is a limiter, and the function that says whose copy of it a request draws on."""

    requests: list[Request]
    quotas: list[tuple[Limiter, object]]
    latency_s: float = 0.03
    workers: int = 2


@dataclass
class Outcome:
    jobs: int
    ideal_s: float
    actual_s: float = 0
    refusals: int = 0
    unfinished: int = 0
    turned_away: int = 0  # calls
    asks: int = 0  # how often a worker came to a lane
    served: list[tuple[float, Request]] = field(default_factory=list)

    @property
    def refusals_per_job(self):
        return self.refusals / self.jobs

    @property
    def pace(self):
        return self.ideal_s / self.actual_s


class Upstream:
    def __init__(self, quotas):
        self._quotas, self._copies = quotas, {}

    def _limiters(self, request):
        for place, (limiter, whose) in enumerate(self._quotas):
            if (owner := whose(request)) is not None:
                if (place, owner) not in self._copies:
                    self._copies[place, owner] = copy.deepcopy(limiter)
                yield self._copies[place, owner]

    def wait_s(self, request, now):
        policies = [p for limiter in self._limiters(request) for p in limiter.policies]
        return max((p.more_in(now, 1) + 1e-4 for p in policies if p.left(now) < 1), default=0)

    def answer(self, request, now):
        """The first quota that refuses has the last word, as in a stack of middleware."""
        said = {}
        for limiter in self._limiters(request):
            status, headers = limiter.answer(now)
            said |= headers
            if status != 200:
                return status, said
        return 200, said


def ideal_time(scenario, start):
    """For a sender that knows every quota's state, and is never refused."""
    upstream, last = Upstream(scenario.quotas), start
    queue = [(start + r.due_at, place, r) for place, r in enumerate(scenario.requests)]
    heapq.heapify(queue)
    timed = sum(request.is_timed for request in scenario.requests)
    while timed:
        now, place, request = heapq.heappop(queue)
        if wait_s := upstream.wait_s(request, now):
            heapq.heappush(queue, (now + wait_s, place, request))
        else:
            upstream.answer(request, now)
            timed, last = timed - request.is_timed, now
    return last + scenario.latency_s - start


class Simulation:
    """Some workers and a web process."""

    def __init__(self, scenario, redis, seed, learns):
        self.scenario, self.redis, self.start = scenario, redis, clock()
        self.dice, self.learns = random.Random(seed), learns
        self.upstream = Upstream(scenario.quotas)
        self.outcome = Outcome(len(scenario.requests), ideal_time(scenario, self.start))
        self.outcome.unfinished = sum(request.is_timed for request in scenario.requests)
        self.policy = structs.replace(JOB_DEFAULTS, max_attempts=1000)
        self.ids = defaultdict(lambda: len(self.ids) + 1)
        self.lanes, self.queues, self.next_at = {}, defaultdict(list), {}
        self.finished, self.stirred = asyncio.Event(), {}

    def lane_of(self, request):
        id = self.ids[request.route, request.token]
        return Lane(request.route, id, (), None, 900, host=int(self.learns))

    def aimed(self, lane, request):
        return structs.replace(lane, endpoint=self.ids[request.endpoint])

    async def run(self):
        async with asyncio.TaskGroup() as self.tasks:
            web, *workers = (
                Gate(self.redis, on_event=lambda *_: None, clock=clock)
                for _ in range(1 + self.scenario.workers)
            )
            endless = [gate.run() for gate in (web, *workers)]
            endless += [self.arrive(web), *map(self.work, workers)]
            self.running = set(map(self.tasks.create_task, endless))
            with suppress(TimeoutError):
                async with asyncio.timeout(6 * self.outcome.ideal_s + 30):
                    await self.finished.wait()
            self.outcome.actual_s = clock() - self.start
            for task in self.running:
                task.cancel()
        return self.outcome

    def spawn(self, work):
        self.running.add(task := self.tasks.create_task(work))
        task.add_done_callback(self.running.discard)

    async def arrive(self, web):
        for request in sorted(copy.deepcopy(self.scenario.requests), key=DUE_AT):
            request.due_at += self.start
            if request.due_at > clock():
                await asyncio.sleep(request.due_at - clock())
            if request.is_outside:
                self.upstream.answer(request, clock())
            elif request.is_call:
                self.spawn(self.call(web, request))
            else:
                self.enqueue(request)

    def enqueue(self, request):
        lane = self.lane_of(request)
        self.lanes[lane.id] = lane
        insort(self.queues[lane.id], request, key=DUE_AT)
        self.next_at[lane.id] = min(self.next_at.get(lane.id, request.due_at), request.due_at)
        for event in self.stirred.values():
            event.set()

    async def work(self, gate):
        """As in the dispatcher, a short wait is the worker's own and a long one parks the lane."""
        held, stirred = {}, self.stirred.setdefault(gate, asyncio.Event())
        while True:
            stirred.clear()
            now, next_at = clock(), self.next_at
            times = [(max(at, held[id]) if id in held else at, id) for id, at in next_at.items()]
            due = sorted((id for at, id in times if at <= now), key=next_at.get)
            if len(due) >= LANES_A_ROUND:
                self.next_at |= dict.fromkeys(due[:LANES_A_ROUND], clock())
            share = max(16, JOBS_A_ROUND // max(len(due), 1))
            await asyncio.gather(*(self.serve(gate, id, share, held) for id in due[:LANES_A_ROUND]))
            if not due:
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(times)[0] - now if times else None):
                        await stirred.wait()
            await asyncio.sleep(self.dice.uniform(0.001, 0.004))

    def due(self, lane):
        return self.queues[lane.id][: bisect(self.queues[lane.id], clock(), key=DUE_AT)]

    async def serve(self, gate, id, share, held):
        self.outcome.asks += 1
        lane, size, grants = self.lanes[id], len(self.queues[id]), {}
        if (due := self.due(lane)) and not gate.is_divided(lane):
            grants[lane] = await gate.ask_jobs(lane, min(len(due), share), 1000, len(due) > share)
        counts, held_for = {}, grants[lane].held_for if grants else 0
        if held_for or not grants:
            counts = Counter(self.ids[request.endpoint] for request in due)
        if counts.keys() - {held_for}:
            counts = {structs.replace(lane, endpoint=id): n for id, n in counts.items()}
            asks = (gate.ask_jobs(s, min(n, share), 1000, n > share) for s, n in counts.items())
            grants = dict(zip(counts, await asyncio.gather(*asks), strict=True))
        waits = [1 if grant.ask_again_s is None else grant.ask_again_s for grant in grants.values()]
        wait_s, queue = min(waits, default=0), self.queues[id]
        if not queue:
            self.next_at.pop(id, None)
        elif 0 < wait_s < 0.25 or any(grant.ask_again_s is None for grant in grants.values()):
            held[id] = clock() + wait_s
        elif len(queue) <= size:
            later = [r.due_at for r in queue[len(due) :][:1] if len(grants) > 1]
            self.next_at[id] = min([max(clock() + wait_s, queue[0].due_at), *later])
        if any(grant.tickets for grant in grants.values()):
            await asyncio.sleep(self.dice.uniform(0.002, 0.008))
        for strand, grant in grants.items():
            jobs = (r for r in self.due(lane) if strand in (lane, self.aimed(lane, r)))
            for ticket in grant.tickets:
                if job := next(jobs, None):
                    queue.pop(next(place for place, other in enumerate(queue) if other is job))
                    ticket.lane = self.aimed(lane, job)
                    self.spawn(self.deliver(gate, ticket, job, held))
                else:
                    gate.release(ticket)

    async def deliver(self, gate, ticket, job, held):
        if not await gate.await_turn(ticket):
            self.enqueue(job)
        elif (verdict := await self.send(gate, ticket, job)).retry:
            wait = decide(
                self.policy, verdict, job.attempts, time_left_s=1e6, waits_out_ceiling=True
            )
            job.due_at = clock() + wait.wait_s
            self.enqueue(job)
        held.pop(ticket.lane.id, None)
        self.stirred[gate].set()

    async def call(self, gate, request):
        """A caller that comes back when it is told to."""
        lane = self.aimed(self.lane_of(request), request)
        while True:
            try:
                ticket = await gate.admit_call(lane, 1000, deadline=clock() + 120, ceiling_s=30)
            except GateShut as shut:
                self.outcome.turned_away += 1
                await asyncio.sleep(shut.retry_after_s)
                continue
            if not (verdict := await self.send(gate, ticket, request)).retry:
                return
            await asyncio.sleep(verdict.wait_s or 0.5)

    async def send(self, gate, ticket, request):
        request.attempts += 1
        taken_s = self.scenario.latency_s * self.dice.uniform(0.6, 1.4)
        one_way_s = min(taken_s / 3, 0.02)
        await asyncio.sleep(one_way_s)
        status, headers = self.upstream.answer(request, clock())
        await asyncio.sleep(taken_s - one_way_s if status == 200 else one_way_s)
        verdict = judge(status, [(k.encode(), v.encode()) for k, v in headers.items()], now=clock())
        if verdict.retry:
            ticket.lane = structs.replace(ticket.lane, credential=crc32(request.token.encode()))
        gate.report(ticket, verdict)
        gate.release(ticket)
        if status != 200:
            self.outcome.refusals += 1
            return verdict
        self.outcome.served.append((clock() - self.start, request))
        self.outcome.unfinished -= request.is_timed
        if not self.outcome.unfinished:
            self.finished.set()
        return verdict


def simulate(scenario, redis, seed, *, learns=True):
    """`redis` is a blocking client; its database is emptied first."""

    async def main():
        await asyncio.sleep(random.uniform(0, 60))  # somewhere within the upstream's window
        return await Simulation(scenario, VirtualRedis(redis), seed, learns).run()

    redis.flushdb()
    random.seed(seed)
    return virtual_time.run(main())

"""Serves our own limiters: python -m benchmarks.pacing.server PORT LOG_FILE

`/CASE/anything` has a limiter of its own. `/outage/SECONDS` answers 503 for so long after its
first request. The log has a line for each request: time, status, path, and "stray" for a stray.
"""

import asyncio
import copy
import random
import sys
import time
from pathlib import Path

import uvloop
from aiohttp import web

from benchmarks.pacing.cases import SERVED


class Server:
    def __init__(self, log):
        self._log, self._limiters, self._outages = log, {}, {}

    async def limited(self, request):
        await request.read()
        scenario, now = SERVED[request.match_info["case"]], time.time()
        if random.random() < scenario.stray_share:
            print(now, 429, request.path, "stray", file=self._log)
            return web.Response(status=429)
        if request.path not in self._limiters:
            self._limiters[request.path] = copy.deepcopy(scenario.limiter)
        status, headers = self._limiters[request.path].answer(now)
        print(now, status, request.path, file=self._log)
        if status == 200:
            await asyncio.sleep(scenario.latency_s * random.uniform(0.6, 1.4))
        return web.Response(status=status, headers=headers)

    async def outage(self, request):
        now = time.time()
        ends_at = self._outages.setdefault(request.path, now + int(request.match_info["seconds"]))
        status = 503 if now < ends_at else 200
        print(now, status, request.path, file=self._log)
        return web.Response(status=status)


def serve(port, log_file):
    with Path(log_file).open("a", buffering=1) as log:
        server, app = Server(log), web.Application()
        app.router.add_post("/outage/{seconds}", server.outage)
        app.router.add_post("/{case}/{rest:.*}", server.limited)
        web.run_app(app, host="127.0.0.1", port=int(port), loop=uvloop.new_event_loop())


if __name__ == "__main__":
    serve(*sys.argv[1:])

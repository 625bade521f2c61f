"""A rate-limited API on loopback, with a fixed window, for trying Relay offline."""

import json
import math
import time

from aiohttp import web


class DemoUpstream:
    def __init__(self, limit: int, window_s: int, hints: str) -> None:
        self.limit = limit
        self.window_s = window_s
        self.hints = hints
        self.window_ends = 0.0
        self.used = 0
        self.totals = {"served": 0, "refused": 0}

    def run(self, port: int) -> None:
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self.answer)
        greeting = f"Allowing {self.limit} requests in {self.window_s} s on http://127.0.0.1:{port}"
        web.run_app(app, host="127.0.0.1", port=port, print=lambda _: print(greeting, flush=True))

    async def answer(self, request: web.Request) -> web.Response:
        allowed, reset_s = self._count(time.monotonic())
        self.totals["served" if allowed else "refused"] += 1
        status = 200 if allowed else 429
        print(status, request.method, request.raw_path, flush=True)
        body = {"ok": allowed, "method": request.method, "path": request.path, **self.totals}
        headers = self._headers(allowed, reset_s)
        return web.json_response(text=f"{json.dumps(body)}\n", status=status, headers=headers)

    def _count(self, now: float) -> tuple[bool, int]:
        """Whether a request is within the limit, and the seconds left in its window."""
        if now >= self.window_ends:
            self.window_ends, self.used = now + self.window_s, 0
        self.used += 1
        return self.used <= self.limit, min(self.window_s, math.ceil(self.window_ends - now))

    def _headers(self, allowed: bool, reset_s: int) -> dict[str, str]:
        headers = {}
        if self.hints == "budget":
            headers["RateLimit-Policy"] = f'"demo";q={self.limit};w={self.window_s}'
            headers["RateLimit"] = f'"demo";r={max(0, self.limit - self.used)};t={reset_s}'
        if self.hints != "none" and not allowed:
            headers["Retry-After"] = str(reset_s)
        return headers

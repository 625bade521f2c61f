"""The lanes that wait for one shared quota, in one process. They come back one after another.

That is fair to a small tenant beside a large one, and it spares Redis a crowd that all ask at once.
"""

APART_S = 0.002
LONGEST_YIELD_S = 0.1  # a quota may open sooner than those in line were told


class Turns:
    def __init__(self) -> None:
        self._opens_at, self._last_at = 0.0, 0.0  # when the first and the last in line come back
        self._yielding: dict[int, float] = {}  # lanes that were just served, and until when

    def yields_for_s(self, lane_id: int, now: float) -> float:
        return max(self._yielding.get(lane_id, now) - now, 0)

    def served(self, lane_id: int, now: float) -> None:
        if self._last_at > now:
            self._yielding = {id: until for id, until in self._yielding.items() if until > now}
            self._yielding[lane_id] = min(self._last_at + APART_S, now + LONGEST_YIELD_S)
        # The quota is open, so nobody need wait for that. The line itself is as long as it was.
        self._last_at -= max(self._opens_at - now - LONGEST_YIELD_S, 0)
        self._opens_at = now

    def line_up(self, wait_s: float, now: float) -> float:
        """How long a lane is to wait, that the quota alone would let back after `wait_s`."""
        if now + wait_s > self._last_at + APART_S:
            self._opens_at = now + wait_s
        self._last_at = max(self._last_at + APART_S, now + wait_s)
        return self._last_at - now

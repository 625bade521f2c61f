"""One process's slots or bytes, shared so that no route or lane can take them all.

Nothing in flight can be taken back, so each holder is stopped while some room is still free.
"""

# Past its ordinary share, a route has this part of the whole for its lanes that hold little,
_RESERVE = 1 / 8
# and each of those may hold this part of what the route has left.
_LITTLE = 1 / 128


class Shares:
    def __init__(self, total: int, *, ratio: int) -> None:
        """A route may hold `ratio` times what it leaves free, and a lane likewise of its route."""
        self.total = self.free = total
        self._ratio = ratio
        # While this much is free, anything fits, even if one lane holds all the rest.
        self._ample = total - ratio * (ratio / (ratio + 1) - _RESERVE) / (ratio + 1) * total
        self.by_route: dict[int, int] = {}
        self.by_lane: dict[int, int] = {}

    def room(self, route_id: int, lane_id: int | None, size: int = 1) -> int:
        """How many more things of this size fit. With no lane, in the route as a whole."""
        ratio, route_holds = self._ratio, self.by_route.get(route_id, 0)
        room = left_to_route = (ratio * self.free - route_holds) / (ratio + 1)
        if lane_id is not None:
            lane_holds = self.by_lane.get(lane_id, 0)
            ordinary = (ratio * (left_to_route - _RESERVE * self.total) - lane_holds) / (ratio + 1)
            # A lane's first may be large, if it leaves as much for the next.
            first = size if not lane_holds and 2 * size <= left_to_route else 0
            room = max(ordinary, _LITTLE * left_to_route - lane_holds, first)
        return max(int(room // size), int(not route_holds and size <= self.free))

    def fits(self, route_id: int, lane_id: int | None, size: int = 1) -> bool:
        return self.free - size > self._ample or self.room(route_id, lane_id, size) > 0

    def fits_in_lane(self, route_id: int, lane_id: int, size: int) -> bool:
        """For a thing that the route already holds."""
        if self.free > self._ample:
            return True
        self.add(route_id, None, -size)
        fits = self.fits(route_id, lane_id, size)
        self.add(route_id, None, size)
        return fits

    def add(self, route_id: int, lane_id: int | None, amount: int) -> None:
        """A negative amount gives back."""
        self.free -= amount
        if held := self.by_route.pop(route_id, 0) + amount:
            self.by_route[route_id] = held
        if lane_id is not None:
            self.assign(lane_id, amount)

    def assign(self, lane_id: int, amount: int) -> None:
        """Counts against a lane what its route already holds."""
        if held := self.by_lane.pop(lane_id, 0) + amount:
            self.by_lane[lane_id] = held

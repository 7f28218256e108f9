"""A track's speed over the ground: the slope of where its feet have lately been."""

import math
import statistics
from collections import deque

_SPAN_S, _FEWEST = 2.0, 3
_KMH = 3.6


class Speedometer:
    def __init__(self) -> None:
        self.kmh: float | None = None  # once it has been seen whole often enough
        self.rough: float | None = None  # if need be, from only two sightings
        self._places: deque[tuple[float, float, float]] = deque(maxlen=64)
        self._speeds: deque[float] = deque(maxlen=256)

    @property
    def usual(self) -> float | None:
        return statistics.median_low(self._speeds) if self._speeds else self.rough

    def add(self, now: float, metres: tuple[float, float]) -> None:
        places = self._places
        if places and now <= places[-1][0]:
            return
        places.append((now, *metres))
        while len(places) > _FEWEST and now - places[0][0] > _SPAN_S:
            places.popleft()
        if len(places) > 1:
            times, *axes = zip(*places, strict=True)
            self.rough = round(_KMH * math.hypot(*(statistics.linear_regression(times, one).slope for one in axes)), 1)
            if len(places) >= _FEWEST:
                self.kmh = self.rough
                self._speeds.append(self.rough)

    def restart(self) -> None:
        """The view has moved."""
        self._places.clear()

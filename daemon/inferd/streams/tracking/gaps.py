"""Where a new track has come from, so that a crossing counts although nobody saw it.

A glimpse says nothing of speed, so its object cannot be looked for ahead. A later track's speed leads back to it.
"""

import math
from collections.abc import Iterable

from inferd._tracking import likeness
from inferd.core.jobs import Box
from inferd.streams.tracking.geometry import Point, centre, shifted, waver
from inferd.streams.tracking.track import Track
from inferd.streams.tracking.trajectory import UNDER_WAY

SEEN_FOR_S = 0.5  # until a new track's heading is known
_OFF, _DRIFT = 0.3, 0.25  # how far the way back may miss: in sizes, and as a share of its length
_RESIZED, _ALIKE = 0.3, 0.75  # its height's logarithm, and the least likeness of colours
_UNNOTICED = 2  # wavers, or half a width: how far an object is taken to have moved before its first box


class WayBack:
    """A young track's path, drawn on into the past."""

    def __init__(self, track: Track, first: Box, last: Box, size: float) -> None:
        self._track, self._last, self._size = track, last, size
        (x, y), (later_x, later_y), seen_s = centre(first), centre(last), track.seen_at - track.since
        self._velocity: Point = (later_x - x) / seen_s, (later_y - y) / seen_s
        self._speed = math.hypot(*self._velocity)

    def __bool__(self) -> bool:
        """Whether it has come from anywhere."""
        return self._speed >= UNDER_WAY * self._size

    def forerunner(self, lost: Iterable[Track], longest_s: float) -> Track | None:
        """The one among the lost that was last seen on it."""
        misses = {}
        for other in lost:
            gap_s = self._track.since - other.seen_at
            if other.extent and 0 < gap_s <= longest_s and _may_be(self._track, other):
                miss = math.dist(centre(self._box_at(other.seen_at)), centre(other.extent))
                if (share := miss / (_OFF * self._size + _DRIFT * self._speed * gap_s)) <= 1:
                    misses[other] = share
        return min(misses, key=misses.__getitem__, default=None)

    def step(self) -> tuple[Box, float]:
        """Where it was, and when, just before it was first seen: by a frame, or by half its width if that is less."""
        wavers_a_second = math.hypot(*(a / b for a, b in zip(self._velocity, waver(self._last), strict=True)))
        at = self._track.since - min(self._track.first_gap_s, _UNNOTICED / wavers_a_second)
        return self._box_at(at), at

    def _box_at(self, at: float) -> Box:
        (across, down), back_s = self._velocity, self._track.seen_at - at
        return shifted(self._last, (-across * back_s, -down * back_s))


def _may_be(track: Track, other: Track) -> bool:
    if other.label != track.label or other.parked or other.is_scenery or not (track.trajectory and other.trajectory):
        return False
    if abs(math.log(track.trajectory.height / other.trajectory.height)) > _RESIZED:
        return False
    return not (track.colours and other.colours) or likeness(track.colours, other.colours) >= _ALIKE

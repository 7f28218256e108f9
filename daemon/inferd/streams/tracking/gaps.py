"""Crossings that nobody saw: an object was glimpsed, was hidden on the line, and is a new track beyond it.

A glimpse says nothing of speed, so the tracker cannot look for it ahead. The new track's speed leads back to it.
"""

import math
from collections.abc import Iterable

from inferd._tracking import likeness
from inferd.streams.tracking.geometry import centre
from inferd.streams.tracking.track import UNDER_WAY, Track

SEEN_FOR_S = 0.5  # until a new track's heading is known
_OFF, _DRIFT = 0.3, 0.25  # how far the way back may miss: in sizes, and as a share of its length
_RESIZED, _ALIKE = 0.3, 0.75  # its height's logarithm, and the least likeness of colours


def forerunner(track: Track, lost: Iterable[Track], longest_s: float) -> Track | None:
    """The one among the lost that was where `track` would then have been."""
    if not (track.trajectory and track.extent and track.first_box) or (seen_s := track.seen_at - track.since) <= 0:
        return None
    (x, y), (later_x, later_y), size = centre(track.first_box), centre(track.extent), track.trajectory.size
    across, down = (later_x - x) / seen_s, (later_y - y) / seen_s
    if (speed := math.hypot(across, down)) < UNDER_WAY * size:
        return None
    misses = {}
    for other in lost:
        if other.extent and 0 < (gap_s := track.since - other.seen_at) <= longest_s and _may_be(track, other):
            miss = math.dist((x - across * gap_s, y - down * gap_s), centre(other.extent))
            if (share := miss / (_OFF * size + _DRIFT * speed * gap_s)) <= 1:
                misses[other] = share
    return min(misses, key=misses.__getitem__, default=None)


def _may_be(track: Track, other: Track) -> bool:
    if other.label != track.label or other.parked or other.is_scenery or not (track.trajectory and other.trajectory):
        return False
    if abs(math.log(track.trajectory.height / other.trajectory.height)) > _RESIZED:
        return False
    return not (track.colours and other.colours) or likeness(track.colours, other.colours) >= _ALIKE

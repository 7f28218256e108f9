"""Objects that are not where they were expected: the view has jumped, or frames are too far apart for their speed."""

import math
import statistics
from collections import deque
from collections.abc import Mapping, Sequence

from inferd._tracking import likeness
from inferd.core.jobs import Box
from inferd.streams.tracking.geometry import Point, centre
from inferd.streams.tracking.track import Sighting, Track

JOLT = 0.25  # of the picture that changes
_TRIED = 12  # tracks and sightings
_RESIZED, _ALIKE = 0.25, 0.8  # in logarithms, and the least likeness of colours
_NEAR, _LEAP = 0.2, 1.5  # sizes
_REMEMBERED, _TOO_MANY = 12, 4  # newcomers, and how many of those were barely seen


def view_jump(tracks: Sequence[Track], sightings: Sequence[Sighting], matched: int, jolted: bool) -> Point | None:
    """The one shift that puts most tracks on sightings: more than lie on them without it, or all that stood still."""
    known = [track for track in tracks if track.number and track.misses < 3][:_TRIED]
    pairs = [
        (row, (x - track.trajectory.x, y - track.trajectory.y), track.trajectory.size * _NEAR)
        for row, track in enumerate(known)
        for sighting in sightings[:_TRIED]
        if track.trajectory and sighting.box and _may_be(track, sighting, sighting.box)
        for x, y in [centre(sighting.box)]
    ]
    groups = [{row: by for row, by, near in pairs if math.dist(by, shift) < near} for _, shift, _ in pairs]
    if not (best := max(groups, key=len, default={})):
        return None
    x, y = (statistics.median(axis) for axis in zip(*best.values(), strict=True))
    if any(math.hypot(x, y) < near / 2 for row, _, near in pairs if row in best):
        return None
    if jolted and all(known[row].parked for row in best):
        return (x, y) if 2 * len(best) > len(known) else None
    return (x, y) if len(best) > max(matched, 1) and 2 * len(best) > len(known) else None


def lone_leaps(
    tracks: Sequence[Track], sightings: Sequence[Sighting], matches: Mapping[int, int], stalled: bool
) -> dict[int, int]:
    """Further matches, however far apart, where each is the other's only like. The track's speed must be unknown."""
    taken = set(matches.values())
    rows = [
        row
        for row, track in enumerate(tracks)
        if row not in matches and not track.misses and (stalled or (track.sightings == 1 and track.sighting.stands_out))
    ]
    columns = [at for at, one in enumerate(sightings) if at not in taken and (stalled or one.stands_out)]
    pairs = [
        (row, column)
        for row in rows[:_TRIED]
        for column in columns[:_TRIED]
        if (box := sightings[column].box) and _may_be(tracks[row], sightings[column], box)
    ]
    return {one[0]: one[1] for one in pairs if sum(one[0] == row or one[1] == column for row, column in pairs) == 1}


def _may_be(track: Track, sighting: Sighting, box: Box) -> bool:
    if (trajectory := track.trajectory) is None or not sighting.strong or sighting.label != track.label:
        return False
    sides = (box[2] - box[0]) / trajectory.width, (box[3] - box[1]) / trajectory.height
    if min(sides) <= 0 or max(abs(math.log(side)) for side in sides) > _RESIZED:
        return False
    return not (sighting.appearance and track.colours) or likeness(track.colours, sighting.appearance.colours) >= _ALIKE


class Fleeting:
    """Notices when many of the things that pass are in view for only a frame or two."""

    def __init__(self) -> None:
        self._recent: deque[bool] = deque(maxlen=_REMEMBERED)

    def __bool__(self) -> bool:
        return sum(self._recent) >= max(_TOO_MANY, len(self._recent) / 2)

    def note(self, gone: Track) -> None:
        if gone.trajectory is None or not (gone.number or (gone.sighting.confident and gone.sighting.stands_out)):
            return
        gap_s = (gone.seen_at - gone.since) / max(gone.sightings - 1, 1)
        self._recent.append(gone.sightings == 1 or (gone.sightings < 4 and gone.trajectory.speed * gap_s > _LEAP))

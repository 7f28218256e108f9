"""Which sighting belongs to which track.

Each pair that is near enough gets a gain: the log of how much likelier it is to be one object than two, by place, size
and colours. The pairs whose gains have the greatest sum are taken.
"""

import math
from collections.abc import Sequence

from inferd._tracking import assign, likeness, overlaps
from inferd.core.jobs import Box
from inferd.streams.tracking.geometry import EDGE, clipped
from inferd.streams.tracking.track import Sighting, Track
from inferd.util.boxes import area

_REACH = 3.5  # standard deviations
_FARTHEST = 3.0  # sizes
_BASE = 3.0  # the gain of a box just where it was expected, give or take a size
_WEAK, _CANDIDATE, _RELABELLED = 4.5, 0.5, 3.0  # what each of these costs
_NEWCOMER = 3.0  # and a box at a side of the view, which is where new objects show
# In logarithms. A box's height is steady unless its object is partly hidden, and its width changes with every stride.
_TALLER, _WIDER = 0.12, 0.87
_GROWTH = 0.2  # and how far its height may change in each second that it is not seen
_COLOURS, _ALIKE = 20.0, 0.85  # the weight of likeness, and the likeness that says nothing either way
_HELD = 0.3  # the overlap that keeps a track, however else its box has changed
_IN_VIEW = 0.4  # of a track that is on its way out: with less, only a strong box that shrinks is its own
_ONE_OBJECT = 0.5  # of the smaller box that lies in the larger
_NOWHERE: Box = -9.0, -9.0, -9.0, -9.0


def match(tracks: Sequence[Track], sightings: Sequence[Sighting], doubted_before: float, view: Box) -> dict[int, int]:
    """Each track's sighting, by their places. Tracks last firmly seen before `doubted_before` need a firm one."""
    boxes = [sighting.box or _NOWHERE for sighting in sightings]
    pairs = []
    for row, column, _, _ in overlaps([_surroundings(track) for track in tracks], boxes):
        track, sighting = tracks[row], sightings[column]
        if not (track.number or sighting.strong):
            continue
        if track.firm_at < doubted_before and (sighting.faint or sighting.label != track.label):
            continue
        if (gain := _gain(track, sighting, boxes[column], view)) > 0:
            pairs.append((row, column, gain))
    matches = dict(assign(pairs))
    _prefer_strong(matches, pairs, tracks, sightings)
    if _NOWHERE in boxes:
        by_label = {one.label: column for column, one in enumerate(sightings) if one.box is None}
        for row, track in enumerate(tracks):
            found = None if track.trajectory else by_label.pop(track.label, None)
            if found is not None and (track.number or sightings[found].strong):
                matches[row] = found
    return matches


def _prefer_strong(
    matches: dict[int, int], pairs: list[tuple[int, int, float]], tracks: Sequence[Track], sightings: Sequence[Sighting]
) -> None:
    """A model often gives one object two boxes. Its track must have the strong one, which would else start another."""
    holders = {column: row for row, column in matches.items()}
    spare = [
        (gain, row, column)
        for row, column, gain in pairs
        if sightings[column].strong and (column not in holders or tracks[holders[column]].doubtful)
    ]
    for _, row, column in sorted(spare, reverse=True):
        holder, own = holders.get(column), matches.get(row)
        if not tracks[row].number or (holder is not None and not tracks[holder].doubtful):
            continue
        if own is not None:
            met = overlaps([sightings[own].box or _NOWHERE], [sightings[column].box or _NOWHERE])
            if sightings[own].strong or not met or met[0][3] < _ONE_OBJECT:
                continue
        if holder is not None:
            del matches[holder]
        matches[row], holders[column] = column, row


def _surroundings(track: Track) -> Box:
    """A box that any sighting of the track must touch."""
    if (trajectory := track.trajectory) is None:
        return _NOWHERE
    reach = 0.0 if track.dormant else min(_REACH * math.sqrt(trajectory.doubt), _FARTHEST) * trajectory.size
    across, down = (
        max(reach - trajectory.width / 4, trajectory.width / 2),
        max(reach - trajectory.height / 4, trajectory.height / 2),
    )
    return trajectory.x - across, trajectory.y - down, trajectory.x + across, trajectory.y + down


def _gain(track: Track, sighting: Sighting, box: Box, view: Box) -> float:
    trajectory = track.trajectory
    assert trajectory is not None
    left, top, right, bottom = trajectory.completed(box, view, track.parked) if track.number else box
    width, height, doubt = right - left, bottom - top, trajectory.doubt
    off_x, off_y = (left + right) / 2 - trajectory.x, (top + bottom) / 2 - trajectory.y
    across = min((width + trajectory.width) / 2 - abs(off_x), width, trajectory.width)
    down = min((height + trajectory.height) / 2 - abs(off_y), height, trajectory.height)
    shared = across * down if across > 0 and down > 0 else 0.0
    overlap = shared / (width * height + trajectory.width * trajectory.height - shared)
    if track.dormant:
        return overlap * 2 * _BASE if overlap > 0.5 and sighting.blends_in and sighting.label == track.label else 0.0
    if track.cover and overlap < 0.5:
        return 0.0
    if track.at_edge and track.misses > 1 and overlap < _HELD:
        return 0.0  # it may well have gone, and this be the next to come in
    is_leaving = track.number and area(clipped(trajectory.box, view)) < _IN_VIEW * trajectory.width * trajectory.height
    if is_leaving and not (sighting.strong and area(box) <= area(track.sighting.box or box)):
        return 0.0
    distance = (off_x * off_x + off_y * off_y) / (trajectory.size * trajectory.size * doubt)
    taller, wider = math.log(height / trajectory.height), math.log(width / trajectory.width)
    gain = _BASE - math.log(doubt) - 6 * math.log1p(distance / 10)
    gain -= 2 * math.log1p(taller**2 / (_TALLER**2 + (_GROWTH * track.unseen_s) ** 2)) + (wider / _WIDER) ** 2
    if sighting.appearance and track.colours:
        gain += _COLOURS * (likeness(track.colours, sighting.appearance.colours) - _ALIKE)
    if not track.number:
        gain -= _CANDIDATE
    if overlap < _HELD and not track.at_edge and min(box[0] - view[0], view[2] - box[2]) < EDGE:
        gain -= _NEWCOMER
    if sighting.label != track.label:
        return gain - _RELABELLED if overlap > 0.5 else 0.0
    if not sighting.strong:
        return gain - _WEAK if overlap >= _HELD else 0.0
    return max(gain, overlap) if overlap >= _HELD and track.unseen_s < 1 else gain

"""A track's dealings with zones and lines. Both go by the bottom centre of its whole extent."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from inferd.core.jobs import Box
from inferd.streams.tracking.geometry import EDGE, WHOLE, Point, beside, clearance, contains, foot, is_clear_of, waver
from inferd.streams.tracking.speed import Speedometer
from inferd.streams.tracking.track import Change, Reason, Side, Stay, Track
from inferd.util.homography import Homography

_ON_LINE = 0.01  # about a detector's own error: what is first or last seen this near to a line is on neither side
_CUT = 0.025  # a box that ends so near to the bottom of the view may have its feet below that
_NEAR_EDGE = 0.1  # a line or a zone that ends so near to a side of the view is meant to reach it


@dataclass(frozen=True, kw_only=True)
class TrackRules:
    zones: Mapping[str, Sequence[Point]] = field(default_factory=dict)
    lines: Mapping[str, tuple[Point, Point]] = field(default_factory=dict)
    view: Box = WHOLE  # what is looked at, and so what can be walked out of
    proof_s: float = 0.0
    leave_after_s: float = 3.0
    dwell_s: float | None = None
    ground: Homography | None = None  # from the picture to metres


def note_places(track: Track, rules: TrackRules, now: float) -> None:
    """The track has just been seen."""
    if (box := track.extent) is None or track.trajectory is None:
        return
    seen, view = foot(box), rules.view
    is_cut = box[3] > view[3] - _CUT
    if rules.ground:
        track.speed = track.speed or Speedometer()
        if not is_cut and view[0] + EDGE < box[0] and box[2] < view[2] - EDGE and (metres := rules.ground.of(*seen)):
            track.speed.add(now, metres)
    for zone, polygon in rules.zones.items():
        stay, point = track.stays.get(zone), _raised(seen, polygon, rules) if is_cut else seen
        if contains(polygon, point):
            if stay is None:
                track.stays[zone] = Stay(now, now, track.sighting)
            else:
                stay.seen_at, stay.sighting, stay.outside, stay.clear_since = now, track.sighting, 0, None
        elif stay is not None:
            stay.outside += 1
            sides = zip(polygon, (*polygon[1:], polygon[0]), strict=True)
            if not all(is_clear_of(*side, point, waver(box)) for side in sides):
                stay.clear_since = None
            elif stay.clear_since is None:
                stay.clear_since = now
    point = foot(track.trajectory.box) if rules.lines else seen  # which one odd box cannot throw across a line
    for line, (start, end) in rules.lines.items():
        (offset, along), own = beside(start, end, point), beside(start, end, seen)[0]
        here = Side(offset > 0, offset, along, (now, own))
        if side := track.sides.get(line):
            _move(side, here, (start, end), view)
        elif abs(offset) > _margin(box):
            track.sides[line] = here


def sides_of(box: Box, at: float, rules: TrackRules) -> dict[str, Side]:
    places = ((line, *beside(*ends, foot(box))) for line, ends in rules.lines.items())
    return {line: Side(off > 0, off, along, (at, off)) for line, off, along in places if abs(off) > _margin(box)}


def carry_on(track: Track, earlier: Mapping[str, Side], rules: TrackRules) -> None:
    """It has come from those sides, which matters for each line that it has not been seen to cross."""
    for line, side in earlier.items():
        if (own := track.sides.get(line)) is None or own.crossed_at is None:
            track.sides[line] = side
            if own:
                _move(side, own, rules.lines[line], rules.view)


def _move(side: Side, to: Side, line: tuple[Point, Point], view: Box) -> None:
    (start, end), (now, own) = line, to.seen
    if (to.offset > 0) != (side.offset > 0):
        along = side.along + (to.along - side.along) * side.offset / (side.offset - to.offset)
        side.through = (along >= 0 or _reaches(end, start, view)) and (along <= 1 or _reaches(start, end, view))
    if (own > 0) != (side.seen[1] > 0):
        side.crossed_at = now - (now - side.seen[0]) * own / (own - side.seen[1])
    side.offset, side.along, side.seen = to.offset, to.along, to.seen


def _raised(point: Point, zone: Sequence[Point], rules: TrackRules) -> Point:
    """Feet that are below the picture stand in a zone that ends just short of it, unless another lies between."""
    above = ((point[0], point[1] - step * EDGE) for step in range(round(_NEAR_EDGE / EDGE) + 1))
    raised = next((one for one in above if contains(zone, one)), point)
    is_between = any(contains(other, point) and not contains(other, raised) for other in rules.zones.values())
    return point if is_between else raised


def _reaches(start: Point, end: Point, view: Box) -> bool:
    """Whether the line would soon leave the view, if it went on."""
    scale = (_NEAR_EDGE + 1e-6) / math.dist(start, end)
    x, y = (to + (to - at) * scale for at, to in zip(start, end, strict=True))
    return clearance((x, y, x, y), view) < 0


def stay_changes(track: Track, rules: TrackRules, now: float, proof_s: float) -> Iterator[Change]:
    """Leaves come first, so that someone who steps from one zone to the next is not counted in both."""
    for zone, stay in [*track.stays.items()] if track.stays else ():
        if stay.outside and _has_left(stay, track, rules, now):
            del track.stays[zone]
            if stay.entered:
                yield left(track, zone, stay, "gone")
    for zone, stay in track.stays.items():
        if not stay.entered and not stay.outside and not track.misses and stay.seen_at - stay.since >= proof_s:
            stay.entered = True
            yield Change("enter", track.number, zone, stay.sighting)
        if rules.dwell_s and stay.entered and not stay.dwelt and stay.seen_at - stay.since >= rules.dwell_s:
            stay.dwelt = True
            yield Change("dwell", track.number, zone, stay.sighting, dwell_s=stay.seen_at - stay.since)
    if rules.dwell_s and not rules.zones and not track.dwelt and track.seen_at - track.since >= rules.dwell_s:
        track.dwelt = True
        yield Change("dwell", track.number, None, track.sighting, dwell_s=track.seen_at - track.since)


def _has_left(stay: Stay, track: Track, rules: TrackRules, now: float) -> bool:
    """Soon once it is well outside; but on the border, only after as long as an unseen object takes."""
    if not stay.entered:
        return stay.outside > 1
    clear = stay.clear_since is not None and track.seen_at - stay.clear_since >= rules.proof_s
    return clear or now - stay.seen_at >= rules.leave_after_s


def left(track: Track, zone: str, stay: Stay, reason: Reason) -> Change:
    return Change("leave", track.number, zone, stay.sighting, reason, stay.seen_at, stay.seen_at - stay.since)


def _is_past(ends: tuple[Point, Point], box: Box, inwards: bool) -> bool:
    return (beside(*ends, foot(box))[0] > 0) == inwards and is_clear_of(*ends, foot(box), waver(box))


def _ended_beyond(side: Side, track: Track, box: Box) -> bool:
    """By the margin that puts a new track on a side, so that a track which breaks in two loses no crossing."""
    return track.is_under_way and side.offset * side.seen[1] > 0 and abs(side.seen[1]) > _margin(box)


def _margin(box: Box) -> float:
    return min(_ON_LINE, *waver(box))


def crossings(track: Track, rules: TrackRules, ended: bool = False, walked_out: bool = False) -> Iterator[Change]:
    """A crossing counts once the track is well past the line, or has ended beyond it."""
    for line, side in track.sides.items():
        if (side.offset > 0) == side.counted or track.trajectory is None or track.is_scenery:
            continue
        # The trajectory alone would overshoot when someone stops on the line.
        ends, boxes = rules.lines[line], (track.trajectory.box, track.extent or track.trajectory.box)
        is_final = walked_out or (ended and _ended_beyond(side, track, boxes[1]))
        if is_final or all(_is_past(ends, box, side.offset > 0) for box in boxes):
            side.counted = not side.counted
            if side.through:
                way: Literal["in", "out"] = "in" if side.counted else "out"
                yield Change(
                    "cross",
                    track.number,
                    None,
                    track.sighting,
                    line=line,
                    direction=way,
                    at=side.crossed_at,
                    speed=track.speed,
                )

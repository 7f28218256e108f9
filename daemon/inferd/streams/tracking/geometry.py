"""Boxes, zones and lines, all in fractions of the picture."""

import math
from collections.abc import Sequence

from inferd.core.jobs import Box

Point = tuple[float, float]
WHOLE: Box = 0.0, 0.0, 1.0, 1.0
EDGE = 0.015  # a box that comes this near to a side of the view may go on beyond it
_INSET = 1e-6


def centre(box: Box) -> Point:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def clipped(box: Box, to: Box) -> Box:
    return max(box[0], to[0]), max(box[1], to[1]), min(box[2], to[2]), min(box[3], to[3])


def shifted(box: Box, by: Point) -> Box:
    return box[0] + by[0], box[1] + by[1], box[2] + by[0], box[3] + by[1]


def clearance(box: Box, view: Box) -> float:
    """How far the box is from the view's nearest side."""
    return min(box[0] - view[0], box[1] - view[1], view[2] - box[2], view[3] - box[3])


def foot(box: Box) -> Point:
    """The bottom centre, kept just inside the picture so that a zone drawn up to the edge holds a box cut off by it."""
    x, y = (box[0] + box[2]) / 2, box[3]
    if _INSET < x < 1 - _INSET and _INSET < y < 1 - _INSET:
        return x, y
    return min(max(x, _INSET), 1 - _INSET), min(max(y, _INSET), 1 - _INSET)


def contains(polygon: Sequence[Point], point: Point) -> bool:
    """By the even-odd rule. A point on the border between two zones is in exactly one."""
    x, y = point
    inside, start = False, polygon[-1]
    for end in polygon:
        if (start[1] <= y) != (end[1] <= y):
            (x0, y0), (x1, y1) = (start, end) if start[1] < end[1] else (end, start)
            inside ^= x < x0 + (y - y0) * (x1 - x0) / (y1 - y0)
        start = end
    return inside


def beside(start: Point, end: Point, point: Point) -> tuple[float, float]:
    """How far a point is to the right of a line drawn downwards, and how far along it, where its end is 1."""
    across, down, x, y = end[0] - start[0], end[1] - start[1], point[0] - start[0], point[1] - start[1]
    length = math.hypot(across, down) or 1.0
    return (x * down - y * across) / length, (x * across + y * down) / length / length


def is_clear_of(start: Point, end: Point, point: Point, waver: Point) -> bool:
    """Whether a point that may be off by `waver`, across and down, is surely not on the line between two others."""
    scaled = [((x - point[0]) / waver[0], (y - point[1]) / waver[1]) for x, y in (start, end)]
    offset, along = beside(scaled[0], scaled[1], (0.0, 0.0))
    return (abs(offset) if 0 < along < 1 else min(math.hypot(*corner) for corner in scaled)) > 1


def waver(box: Box) -> Point:
    """How far a box's foot moves, across and down, while its object only shifts its weight."""
    return min(max((box[2] - box[0]) / 4, 0.004), 0.06), min(max((box[3] - box[1]) / 10, 0.004), 0.06)

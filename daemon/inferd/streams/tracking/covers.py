"""Whether something stands in front of an object that stood still and is no longer seen.

What has only gone changes the picture within its own box. A cover changes it beside that, too. In time a cover
becomes background, and from then on it is known by its colours.
"""

from collections.abc import Sequence
from typing import NamedTuple

from inferd._tracking import likeness
from inferd.core.appearance import Appearance
from inferd.core.jobs import Box
from inferd.streams.tracking.geometry import clipped
from inferd.util.boxes import area

PATIENCE = 200  # times `leave_after_ms`: the longest that something is taken to be behind a cover
EVERYWHERE = 0.9  # of the picture: so much change is the light's
_NOWHERE: Box = 0.0, 0.0, 0.0, 0.0
PLACES = 5  # that are looked at for one object
_GAP, _RIM = 0.06, 0.18  # of a box's sides: from where to where a strip beside it reaches
_CHANGED, _UNCHANGED = 0.7, 0.9  # the share of foreground, and the likeness of colours


class Cover(NamedTuple):
    colours: bytes


def with_rim(box: Box, view: Box) -> list[Box]:
    """The box, and a strip beyond each of its sides."""
    left, top, right, bottom = box
    (near_x, far_x), (near_y, far_y) = ((side * _GAP, side * _RIM) for side in (right - left, bottom - top))
    beside = [(left - far_x, top, left - near_x, bottom), (right + near_x, top, right + far_x, bottom)]
    beside += [(left, top - far_y, right, top - near_y), (left, bottom + near_y, right, bottom + far_y)]
    return [inside if area(inside := clipped(one, view)) else _NOWHERE for one in (box, *beside)]


def cover_in(looks: Sequence[Appearance], before: Cover | None, motion_share: float) -> Cover | None:
    """`looks` are of the places that `with_rim` gives."""
    place, *rim = looks
    if before and likeness(before.colours, place.colours) >= _UNCHANGED:
        return before
    is_covered = place.foreground >= _CHANGED and sum(strip.foreground >= _CHANGED for strip in rim) >= 2
    return Cover(place.colours) if is_covered and motion_share < EVERYWHERE else None

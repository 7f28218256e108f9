"""Whether something stands in front of an object that stood still and is no longer seen.

What has only gone changes the picture within its own box. A cover changes it all round that, too. In time a cover
becomes background, and from then on it is known by its colours.
"""

from typing import NamedTuple

from inferd._tracking import likeness
from inferd.core.appearance import Appearance
from inferd.core.jobs import Box
from inferd.streams.tracking.geometry import clipped

PATIENCE = 200  # times `leave_after_ms`: the longest that something is taken to be behind a cover
EVERYWHERE = 0.9  # of the picture: so much change is the light's
_RIM = 0.1  # of a box's sides
_CHANGED, _UNCHANGED = 0.8, 0.9  # the share of foreground, and the likeness of colours


class Cover(NamedTuple):
    colours: bytes


def rimmed(box: Box, view: Box) -> Box:
    across, down = _RIM * (box[2] - box[0]), _RIM * (box[3] - box[1])
    return clipped((box[0] - across, box[1] - down, box[2] + across, box[3] + down), view)


def cover_in(place: Appearance, before: Cover | None, motion_share: float) -> Cover | None:
    """`place` is of the `rimmed` box."""
    if before and likeness(before.colours, place.colours) >= _UNCHANGED:
        return before
    return Cover(place.colours) if place.foreground >= _CHANGED and motion_share < EVERYWHERE else None

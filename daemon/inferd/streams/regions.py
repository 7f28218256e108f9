"""Which parts of a large picture a detector should look at closely. No I/O and no clock of its own.

Known objects are always looked at. Motion with no known object in it is looked at on credit, which comes slowly and is
paid back whenever something new is found. So rain, leaves and headlights cost little more than one run a frame.
"""

import math
from collections.abc import Sequence

from inferd._tracking import overlaps
from inferd.core.appearance import Motion
from inferd.core.jobs import Box
from inferd.streams.tracking.geometry import centre, clipped
from inferd.streams.tracking.track import Expected
from inferd.util.boxes import area

AUTO_RUNS = 4
MUCH_LARGER = 1.75  # than the model's input
_WHOLE_EVERY_S = 2.0
_LARGE = 96  # pixels of the model's input: an object of this length is seen well enough in the whole frame
_MARGIN = 0.25  # of an object's longer side, on each side of it
_CLOSER = 0.6  # of the view: a larger region shows nothing that the whole does not
_EVERYWHERE = 0.4  # of the picture: this much motion is the light's, or the camera's own
_MOST_CREDIT, _CREDIT_A_FRAME = 8.0, 0.2
_GROWTH = 1.25
_MANY, _STRETCH = 3, 1.15  # so many regions may each be so much wider, if that saves one
_GRID = 8
_BUSY = 0.85  # of the time between frames: the most that one frame's runs should take


class RegionChooser:
    def __init__(self, model_size: tuple[int, int], view: Box, most_runs: int, budget_s: float) -> None:
        self._model_size, self._view, self._most_runs, self._budget_s = model_size, view, most_runs, budget_s
        self._run_s = 0.0  # what one run has lately taken, with its share of the waiting
        self._whole_at = -math.inf
        self._credit = _MOST_CREDIT
        self._searched_at: dict[tuple[int, int], float] = {}  # by cell of a coarse grid

    def reward(self) -> None:
        """Something new has entered."""
        self._credit = min(self._credit + 2, _MOST_CREDIT)

    def look_wider(self) -> None:
        """Something is too large for its region, so the next frame needs the whole view."""
        self._whole_at = -math.inf

    def took(self, runs: int, elapsed_s: float) -> None:
        """A frame's runs took this long. A busy node gets fewer regions, so that it need not skip frames."""
        self._run_s += (elapsed_s / runs - self._run_s) * (0.5 if elapsed_s / runs > self._run_s else 0.2)

    def choose(self, motion: Motion, expected: list[Expected], now: float, whole: bool) -> tuple[Box, ...]:
        """The regions of one frame, or none for the whole view alone. With `whole`, that view is among them."""
        view, (model_width, model_height) = self._view, self._model_size
        least = model_width / motion.width, model_height / motion.height
        shrink = max((view[2] - view[0]) / least[0], (view[3] - view[1]) / least[1])
        if shrink < MUCH_LARGER:
            return ()
        self._credit = min(self._credit + _CREDIT_A_FRAME, _MOST_CREDIT)
        sure = {seen: one.sure for one in expected if area(seen := clipped(one.box, view))}
        known, aspect = [*sure], motion.width / motion.height
        moving = [] if motion.share > _EVERYWHERE else [clipped(box, view) for box in motion.boxes]

        def is_small(box: Box) -> bool:
            return max((box[2] - box[0]) * motion.width, (box[3] - box[1]) * motion.height) < _LARGE * shrink

        def is_worth_a_region(box: Box) -> bool:
            """A large thing is too if the model is unsure of it, since a region shows it in its true proportions."""
            if is_small(box):
                return True
            return not sure.get(box) and area(_placed(_padded(box, aspect, view), least, view)) < _CLOSER * area(view)

        whole = whole or motion.share > _EVERYWHERE or now - self._whole_at >= _WHOLE_EVERY_S
        whole = whole or not all(map(is_small, known + moving))
        explained = {place for place, _, _, within in overlaps(moving, known) if within > 0.5}
        strange = [box for place, box in enumerate(moving) if place not in explained and area(box)]
        strange = [*filter(is_worth_a_region, strange)]
        strange.sort(key=lambda box: self._searched_at.get(_cell(box), -math.inf))
        affordable = _BUSY * self._budget_s / self._run_s if self._run_s else math.inf
        room = max(int(min(affordable, self._most_runs)), 1) - whole
        spared = {clipped(one.box, view) for one in expected if whole and one.answered}
        targets = [_padded(box, aspect, view) for box in known if is_worth_a_region(box) and box not in spared]
        regions = self._cover(targets, [_padded(box, aspect, view) for box in strange], least, shrink, room, whole)
        for box in strange:
            if any(clipped(box, region) == box for region in regions):
                self._searched_at[_cell(box)] = now
        if whole or not regions:
            self._whole_at = now
            return (view, *regions) if regions else ()
        return tuple(regions)

    def _cover(
        self, known: list[Box], strange: list[Box], least: tuple[float, float], shrink: float, room: int, whole: bool
    ) -> list[Box]:
        """The closest regions that hold all known objects, and then as much strange motion as can be afforded."""
        zoom = 1.0
        while room and zoom * _GROWTH < shrink:
            size = least[0] * zoom, least[1] * zoom
            if (groups := _grouped(known, size, room)) is not None:
                wider = size[0] * _STRETCH, size[1] * _STRETCH
                if len(groups) >= _MANY and (fewer := _grouped(known, wider, len(groups) - 1)):
                    size, groups = wider, fewer
                free = len(groups) or int(not whole)
                for box in strange:
                    _join(groups, box, size, min(room, free + int(self._credit)))
                self._credit -= max(len(groups) - free, 0)
                return [_placed(group, size, self._view) for group in groups]
            zoom *= _GROWTH
        return []


def _cell(box: Box) -> tuple[int, int]:
    x, y = centre(box)
    return int(x * _GRID), int(y * _GRID)


def _padded(box: Box, aspect: float, view: Box) -> Box:
    down = _MARGIN * max((box[2] - box[0]) * aspect, box[3] - box[1])
    return clipped((box[0] - down / aspect, box[1] - down, box[2] + down / aspect, box[3] + down), view)


def _grouped(boxes: list[Box], size: tuple[float, float], room: int) -> list[Box] | None:
    groups: list[Box] = []
    return groups if all(_join(groups, box, size, room) for box in sorted(boxes)) else None


def _join(groups: list[Box], box: Box, size: tuple[float, float], room: int) -> bool:
    """Put a box in the first group that still fits `size` with it, or in a new one. False if neither can be."""
    for place, group in enumerate(groups):
        both = min(group[0], box[0]), min(group[1], box[1]), max(group[2], box[2]), max(group[3], box[3])
        if both[2] - both[0] <= size[0] and both[3] - both[1] <= size[1]:
            groups[place] = both
            return True
    if len(groups) >= room:
        return False
    groups.append(box)
    return True


def _placed(group: Sequence[float], size: tuple[float, float], view: Box) -> Box:
    """A region of the model's shape round a group, moved into the view."""
    zoom = max((group[2] - group[0]) / size[0], (group[3] - group[1]) / size[1], 1.0)
    spans = []
    for axis in (0, 1):
        low, high, length = view[axis], view[axis + 2], size[axis] * zoom
        start = (group[axis] + group[axis + 2] - length) / 2
        if start + length >= high:
            spans.append((max(high - length, low), high))
        else:
            spans.append((max(start, low), min(max(start, low) + length, high)))
    return spans[0][0], spans[1][0], spans[0][1], spans[1][1]

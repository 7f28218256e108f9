"""Runs the end of a detector only where a score reaches a floor.

Whatever scores at least the floor comes out as from the whole model. Other rows may be left out. With no
floor, everything comes.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from inferd import _native
from inferd.core.model_info import Quantization
from inferd.optimize.artifact import LEAST_FLOOR, CutHead, Level, MapForm, Maps, PostProcess
from inferd.runtimes.stages import RUNNERS, Stage

Array = np.ndarray[Any, Any]
Head = Callable[[Sequence[Array], float], list[Array]]  # the main model's outputs and the floor, to the model's outputs
NO_FLOOR = -math.inf
_NO_CELLS = np.empty(0, np.intp)
_SCORE_STEP = 0.008
_TILE_CORE = 4  # cells a side that one tile gets right; an object's candidates lie about so close together
_Span = tuple[slice, range]  # along one axis: where a tile lies, and the cells that it gets right
Runner = Callable[..., Stage]


def open_head(head: CutHead, runner: str) -> Head:
    return _PostProcess(head, RUNNERS[runner]) if isinstance(head, PostProcess) else _Maps(head, RUNNERS[runner])


def _candidates(
    scores: Array, quantization: Quantization | None, floor: float, channels_first: bool, first: int
) -> list[int]:
    """With a step to spare, so that no later rounding lifts another to the floor."""
    quant = (quantization.scale, quantization.zero_point) if quantization else (0.0, 0)
    return _native.candidates(scores, quant, floor - quant[0] - 1e-6, channels_first, first)


class _PostProcess:
    def __init__(self, head: PostProcess, runner: Runner) -> None:
        self._quantization, self._background, self._order = head.quantization, head.background, head.order
        self._whole = cache(partial(runner, head.whole))  # which is seldom needed
        self._sizes, self._roomy = [*head.roomy], cache(lambda size: runner(head.roomy[size]))
        self._anchors = np.frombuffer(head.anchors, head.anchors_dtype).reshape(-1, 4)

    def __call__(self, outputs: Sequence[Array], floor: float) -> list[Array]:
        boxes, scores, *others = outputs
        if floor > 0:
            rows = _candidates(scores, self._quantization, floor, False, self._background)
            size = next(size for size in self._sizes if size >= len(rows))
            taken = np.array(rows + [0] * (size - len(rows)), np.intp)
            scores = scores.take(taken, 1)
            scores[:, len(rows) :] = self._quantization.zero_point if self._quantization else 0
            found = self._roomy(size)(boxes.take(taken, 1), scores, self._anchors.take(taken, 0))
        else:
            found = self._whole()(boxes, scores, self._anchors)
        found += others
        return [found[place] for place in self._order]


class _Embedded:
    """A map of the whole input's size, of which a smaller canvas fills the top left. It takes no memory until used."""

    def __init__(self, form: MapForm) -> None:
        self._form, self._filled = form, form.shape
        self._whole: Array | None = None

    def __call__(self, values: Array) -> Array:
        if values.shape == self._form.shape:
            return values
        if self._whole is None or values.shape != self._filled:
            self._whole, self._filled = np.full(self._form.shape, self._form.lowest, self._form.dtype), values.shape
        self._whole[tuple(map(slice, values.shape))] = values
        return self._whole


class _Level:
    def __init__(self, level: Level, head: Maps, runner: Runner) -> None:
        self._level, self._planar = level, head.planar
        self._branches = cache(lambda cells: runner(level.branch, cells=cells))
        self._embedded = [_Embedded(form) for form in level.maps]
        self._width = level.maps[0].shape[3 if head.planar else 2]
        self.few = [np.full(self._few_shape(form, head.slots), form.lowest, form.dtype) for form in level.maps]

    def _branch(self, cells: tuple[int, ...]) -> Stage:
        return self._branches(None if self._planar else cells)  # one session of ONNX Runtime takes any size

    def _few_shape(self, form: MapForm, slots: int) -> tuple[int, ...]:
        return (1, form.shape[1], slots, 1) if self._planar else (1, slots, 1, form.shape[3])

    def _by_cell(self, values: Array) -> Array:
        """A view of a map as [height, width, channels]."""
        by_cell: Array = values[0].transpose(1, 2, 0) if self._planar else values[0]
        return by_cell

    def whole(self, scores: Array, *sources: Array) -> list[Array]:
        others = self._branch(self._by_cell(scores).shape[:2])(*sources) if self._level.branch else sources
        return [embed(values) for embed, values in zip(self._embedded, (scores, *others), strict=True)]

    def scoring(self, scores: Array, floor: float) -> list[int]:
        """The cells, counted row by row, that may reach the floor. Rounding can lift a score by a step of 8 bits."""
        lower = min(floor, 0.999) - _SCORE_STEP
        least, steps, fields = math.log(lower / (1 - lower)), self._level.quantization, self._level.fields
        if fields:
            objectness = self._by_cell(scores)[..., 4::fields]
            stored = least / steps.scale + steps.zero_point - 1 if steps else least
            return [*dict.fromkeys((np.flatnonzero(objectness >= stored) // objectness.shape[2]).tolist())]
        table = scores.reshape(scores.shape[1], -1) if self._planar else scores.reshape(-1, scores.shape[3])
        return _candidates(table, steps, least, self._planar, 0)

    def gather(self, cells: list[int], scores: Array, *sources: Array) -> Array:
        """Fill `few` with these cells. Gives their numbers on the whole input's map."""
        self.few[0].fill(self._level.maps[0].lowest)
        if not cells:
            return _NO_CELLS
        height, width, _ = self._by_cell(scores).shape
        rows, columns = np.divmod(np.array(cells, np.intp), width)
        tiles = self._tiles(cells, height, width) if self._level.branch else None
        for (down, across), slots in tiles or ():
            window = (..., down, across) if self._planar else (slice(None), down, across)
            branch = self._branch((down.stop - down.start, across.stop - across.start))
            found = branch(*(np.ascontiguousarray(source[window]) for source in sources))
            self._fill(self.few[1:], found, slots, rows[slots] - down.start, columns[slots] - across.start)
            del found
        given = (scores, *sources)[: len(self.few) if tiles is None else 1]
        self._fill(self.few, given, slice(len(cells)), rows, columns)
        numbers: Array = rows * self._width + columns
        return numbers

    def _fill(self, few: Sequence[Array], maps: Sequence[Array], slots: Any, rows: Array, columns: Array) -> None:
        for target, values in zip(few, maps, strict=False):
            self._by_cell(target)[slots, 0] = self._by_cell(values)[rows, columns]

    def _tiles(self, cells: Sequence[int], height: int, width: int) -> list[tuple[tuple[slice, slice], list[int]]]:
        """Windows that get these cells right, each with its cells' slots. The whole map, if that is less work."""
        side = _TILE_CORE + 2 * self._level.reach
        tiles: list[tuple[_Span, _Span, list[int]]] = []
        for slot, cell in enumerate(cells):
            y, x = divmod(cell, width)
            if slots := next((each[2] for each in reversed(tiles) if y in each[0][1] and x in each[1][1]), None):
                slots.append(slot)
            elif side > min(height, width) or (len(tiles) + 1.5) * side * side > height * width:
                return [((slice(0, height), slice(0, width)), [*range(len(cells))])]
            else:
                tiles.append((self._span(y, side, height), self._span(x - 1, side, width), [slot]))
        return [((down[0], across[0]), slots) for down, across, slots in tiles]

    def _span(self, first: int, side: int, size: int) -> _Span:
        """Padding spoils the cells near a tile's edge, unless that is the map's edge too."""
        reach = self._level.reach
        start = max(0, min(first - reach, size - side))
        low, high = reach if start else 0, side - reach if start + side < size else side
        return slice(start, start + side), range(start + low, start + high)


class _Maps:
    def __init__(self, head: Maps, runner: Runner) -> None:
        self._head, self._levels = head, [_Level(level, head, runner) for level in head.levels]
        self._every, self._few = (cache(partial(runner, model)) for model in (head.every, head.few))
        self._planes = [_Embedded(form) for form in head.planes]
        ends = [*itertools.accumulate((1 + level.sources for level in head.levels), initial=0)]
        self._shares = [slice(*pair) for pair in itertools.pairwise(ends)]
        self._cells = np.zeros((len(head.levels), head.slots), np.intp)
        self._anchors = [
            (np.frombuffer(each.values, each.dtype), *np.frombuffer(each.places, np.int64).reshape(3, *each.shape))
            for each in head.anchors
        ]

    def __call__(self, outputs: Sequence[Array], floor: float) -> list[Array]:
        head, levels = self._head, [*zip(self._levels, (outputs[share] for share in self._shares), strict=True)]
        few = head.few is not None and floor >= LEAST_FLOOR
        scoring = [level.scoring(maps[0], floor) for level, maps in levels] if few else []
        if few and max(map(len, scoring)) <= head.slots:
            for (level, maps), cells, numbers in zip(levels, scoring, self._cells, strict=True):
                numbers[: len(cells)] = level.gather(cells, *maps)
            chosen = self._cells.ravel()
            anchors = [values.take(bases + steps * chosen.take(slots)) for values, slots, bases, steps in self._anchors]
            found = self._few()(*(values for level in self._levels for values in level.few), *anchors)
        else:
            found = self._every()(*(values for level, maps in levels for values in level.whole(*maps)))
        found += (embed(values) for embed, values in zip(self._planes, outputs[self._shares[-1].stop :], strict=True))
        return [found[place] for place in head.order]

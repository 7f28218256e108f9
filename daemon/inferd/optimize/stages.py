"""Runs the end of a detector only where a score reaches a floor.

Whatever scores at least the floor comes out as from the whole model. Other rows may be left out. With no
floor, everything comes.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from inferd import _native
from inferd.core.model_info import Quantization
from inferd.optimize.artifact import LEAST_FLOOR, CutHead, FewCells, Level, MapForm, Maps, PostProcess
from inferd.runtimes.stages import RUNNERS, Stage

Array = np.ndarray[Any, Any]
Head = Callable[[Sequence[Array], float], list[Array]]  # the main model's outputs and the floor, to the model's outputs
NO_FLOOR = -math.inf
_SCORE_STEP = 0.008
_TILE_CORE = 4  # cells a side that one tile gets right; an object's candidates lie about so close together
Runner = Callable[..., Stage]


def open_head(head: CutHead, runner: str) -> Head:
    return _PostProcess(head, RUNNERS[runner]) if isinstance(head, PostProcess) else _Maps(head, RUNNERS[runner])


def _candidates(
    scores: Array, quantization: Quantization | None, floor: float, channels_first: bool, first: int = 0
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


class _Tile(NamedTuple):
    down: slice
    across: slice
    rows: range  # of the map, that it gets right
    columns: range
    cells: list[int]  # counted within it
    slots: list[int]


class _Level:
    def __init__(self, level: Level, head: Maps, runner: Runner) -> None:
        self._level, self._planar = level, head.planar
        self._branches = cache(lambda cells: runner(level.branch, cells=cells))
        self._embedded = [_Embedded(form) for form in level.maps]
        self._channels = [form.shape[1 if head.planar else 3] for form in level.maps]
        self._width = level.maps[0].shape[3 if head.planar else 2]

    def blank(self, slots: int) -> list[Array]:
        """Its maps, one cell wide."""
        return [
            np.full((1, depth, slots, 1) if self._planar else (1, slots, 1, depth), form.lowest, form.dtype)
            for form, depth in zip(self._level.maps, self._channels, strict=True)
        ]

    def _branch(self, cells: tuple[int, ...]) -> Stage:
        return self._branches(None if self._planar else cells)  # one session of ONNX Runtime takes any size

    def _size(self, scores: Array) -> tuple[int, ...]:
        size: tuple[int, ...] = scores.shape[2:] if self._planar else scores.shape[1:3]
        return size

    def whole(self, scores: Array, *sources: Array) -> list[Array]:
        others = self._branch(self._size(scores))(*sources) if self._level.branch else sources
        return [embed(values) for embed, values in zip(self._embedded, (scores, *others), strict=True)]

    def scoring(self, scores: Array, least: float) -> list[int]:
        """The cells, counted row by row, that may reach this logit."""
        steps, fields = self._level.quantization, self._level.fields
        if fields:
            objectness = (scores[0].transpose(1, 2, 0) if self._planar else scores[0])[..., 4::fields]
            stored = least / steps.scale + steps.zero_point - 1 if steps else least
            return [*dict.fromkeys((np.flatnonzero(objectness >= stored) // objectness.shape[2]).tolist())]
        return _candidates(scores.reshape(scores.shape[1], -1) if self._planar else scores, steps, least, self._planar)

    def gather(self, cells: list[int], few: list[Array], scores: Array, *sources: Array) -> list[int]:
        """Fill maps from `blank` with these cells alone. Gives their numbers on the whole input's map."""
        few[0].fill(self._level.maps[0].lowest)
        if not cells:
            return cells
        height, width = self._size(scores)
        self._copy((scores,) if self._level.branch else (scores, *sources), cells, few, [*range(len(cells))])
        for down, across, _, _, own, slots in self._tiles(cells, height, width) if self._level.branch else ():
            window = (..., down, across) if self._planar else (slice(None), down, across)
            branch = self._branch((down.stop - down.start, across.stop - across.start))
            self._copy(branch(*[np.ascontiguousarray(source[window]) for source in sources]), own, few, slots, 1)
        return cells if width == self._width else [cell // width * self._width + cell % width for cell in cells]

    def _copy(
        self, maps: Sequence[Array], cells: list[int], few: list[Array], slots: list[int], first: int = 0
    ) -> None:
        for place, values in enumerate(maps, first):
            _native.copy_cells(values, cells, few[place], slots, self._channels[place], self._planar)

    def _tiles(self, cells: list[int], height: int, width: int) -> list[_Tile]:
        """Windows that get these cells right. The whole map, if that is less work."""
        side, tiles = _TILE_CORE + 2 * self._level.reach, list[_Tile]()
        for slot, cell in enumerate(cells):
            y, x = divmod(cell, width)
            for tile in reversed(tiles):
                if y in tile.rows and x in tile.columns:
                    break
            else:
                if side > min(height, width) or (len(tiles) + 1.5) * side * side > height * width:
                    whole = slice(0, height), slice(0, width), range(height), range(width)
                    return [_Tile(*whole, cells, [*range(len(cells))])]
                (down, rows), (across, columns) = self._span(y, side, height), self._span(x - 1, side, width)
                tiles.append(tile := _Tile(down, across, rows, columns, [], []))
            tile.cells.append((y - tile.down.start) * side + x - tile.across.start)
            tile.slots.append(slot)
        return tiles

    def _span(self, first: int, side: int, size: int) -> tuple[slice, range]:
        """Where a tile lies, and the cells that it gets right. Padding spoils its edge, unless that is the map's."""
        reach = self._level.reach
        start = max(0, min(first - reach, size - side))
        low, high = reach if start else 0, side - reach if start + side < size else side
        return slice(start, start + side), range(start + low, start + high)


class _FewCells:
    def __init__(self, tail: FewCells, levels: Sequence[_Level], runner: Runner) -> None:
        self._slots, self._stage = tail.slots, runner(tail.model)
        self._levels = [(level, level.blank(tail.slots)) for level in levels]
        self._maps = [values for _, few in self._levels for values in few]
        self._cells = np.zeros(len(levels) * tail.slots, np.intp)
        places = [np.frombuffer(each.places, np.int64).reshape(3, -1) for each in tail.anchors]
        self._places = [*np.hstack([np.empty((3, 0), np.int64), *places])]
        ends = itertools.pairwise(itertools.accumulate((each.shape[1] for each in places), initial=0))
        self._anchors = [
            (np.frombuffer(each.values, each.dtype), slice(*own), each.shape)
            for each, own in zip(tail.anchors, ends, strict=True)
        ]

    def __call__(self, scoring: Sequence[list[int]], maps: Sequence[Sequence[Array]]) -> list[Array]:
        for number, (level, few) in enumerate(self._levels):
            if cells := level.gather(scoring[number], few, *maps[number]):
                self._cells[number * self._slots : number * self._slots + len(cells)] = cells
        slots, bases, steps = self._places
        places = bases + steps * self._cells.take(slots)
        return self._stage(*self._maps, *[each.take(places[own]).reshape(shape) for each, own, shape in self._anchors])


class _Maps:
    def __init__(self, head: Maps, runner: Runner) -> None:
        self._head, self._levels = head, (levels := [_Level(level, head, runner) for level in head.levels])
        self._every = cache(partial(runner, head.every))
        self._few = [(tail.slots, cache(partial(_FewCells, tail, levels, runner))) for tail in head.few]
        ends = [*itertools.accumulate((1 + level.sources for level in head.levels), initial=0)]
        self._shares = [slice(*pair) for pair in itertools.pairwise(ends)]
        self._planes = [*enumerate(map(_Embedded, head.planes), ends[-1])]

    def __call__(self, outputs: Sequence[Array], floor: float) -> list[Array]:
        maps = [outputs[share] for share in self._shares]
        found = self._on_few_cells(maps, floor) if self._few and floor >= LEAST_FLOOR else None
        if found is None:
            found = self._every()(
                *(each for level, own in zip(self._levels, maps, strict=True) for each in level.whole(*own))
            )
        for place, embed in self._planes:
            found.append(embed(outputs[place]))
        return [found[place] for place in self._head.order]

    def _on_few_cells(self, maps: Sequence[Sequence[Array]], floor: float) -> list[Array] | None:
        """None if there are more than any tail has slots for. Rounding can lift a score by a step of 8 bits."""
        lower = min(floor, 0.999) - _SCORE_STEP
        least = math.log(lower / (1 - lower))
        scoring = [level.scoring(own[0], least) for level, own in zip(self._levels, maps, strict=True)]
        most = max(map(len, scoring))
        for slots, tail in self._few:
            if most <= slots:
                return tail()(scoring, maps)
        return None

"""Runs the end of a detector only where a score reaches a floor.

Whatever scores at least the floor comes out exactly as from the whole model. With no floor, everything does.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferd.core.model_info import Quantization
from inferd.models.optimize.artifact import Level, PostProcess, Stage, YoloBoxes

Array = NDArray[Any]
Head = Callable[[Sequence[Array], float], list[Array]]  # the main model's outputs and the floor, to the model's outputs
NO_FLOOR = -math.inf


def open_head(head: PostProcess | YoloBoxes, runtime: Any) -> Head:
    return _PostProcess(head, runtime) if isinstance(head, PostProcess) else _YoloBoxes(head, runtime)


class _Runner:
    """Takes no memory until it is used, and at a usual threshold the largest never are."""

    def __init__(self, stage: Stage, runtime: Any) -> None:
        self._model, self._inputs, self._outputs, self._runtime = stage.model, stage.inputs, stage.outputs, runtime

    @cached_property
    def _interpreter(self) -> Any:
        interpreter = self._runtime.Interpreter(model_content=self._model, num_threads=1)
        interpreter.allocate_tensors()
        return interpreter

    @cached_property
    def blanks(self) -> list[Array]:
        return [np.zeros(each["shape"], each["dtype"]) for each in self._interpreter.get_input_details()]

    def __call__(self, *inputs: Array) -> list[Array]:
        interpreter = self._interpreter
        for index, values in zip(self._inputs, inputs, strict=True):
            interpreter.set_tensor(index, values)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in self._outputs]


def _stored(floor: float, quantization: Quantization | None) -> float:
    """A stored value that every score at the floor reaches, however it was rounded."""
    if quantization is None:
        return floor - 1e-6
    return math.floor(floor / quantization.scale + quantization.zero_point)


class _PostProcess:
    def __init__(self, head: PostProcess, runtime: Any) -> None:
        self._quantization, self._background, self._order = head.quantization, head.background, head.order
        self._few, self._every = _Runner(head.few, runtime), _Runner(head.every, runtime)
        self._anchors = np.frombuffer(head.anchors, self._few.blanks[2].dtype).reshape(-1, 4)

    def __call__(self, outputs: Sequence[Array], floor: float) -> list[Array]:
        boxes, scores, *others = outputs
        rows = self._rows(scores[0], floor)
        if rows is None:
            found = self._every(boxes, scores, self._anchors)
        else:
            few_boxes, few_scores, few_anchors = self._few.blanks
            count = len(rows)
            few_boxes[0, :count], few_anchors[:count] = boxes[0, rows], self._anchors[rows]
            few_scores[0, :count] = scores[0, rows]
            few_scores[0, count:] = self._quantization.zero_point if self._quantization else 0
            found = self._few(few_boxes, few_scores, few_anchors)
        found += others
        return [found[place] for place in self._order]

    def _rows(self, scores: Array, floor: float) -> list[int] | None:
        """The anchors that count, in order, if they are few."""
        if floor <= 0:
            return None
        good = scores >= _stored(floor, self._quantization)
        good[:, : self._background] = False
        room, places = len(self._few.blanks[2]), np.flatnonzero(good)
        if len(places) > 4 * room:
            return None
        rows = [*dict.fromkeys((places // scores.shape[1]).tolist())]
        return rows if len(rows) <= room else None


class _Level:
    def __init__(self, level: Level, runtime: Any) -> None:
        self._reach, self._whole = level.reach, _Runner(level.whole, runtime)
        self._tile = _Runner(level.tile, runtime) if level.tile else None

    def fill(self, distances: Array, features: Array, wanted: Array) -> None:
        """Write `distances` [4, height, width], at least where `wanted` [height, width] is true."""
        tiles = self._tiles(wanted)
        if tiles is None:
            distances[:] = self._whole(features)[0].reshape(*wanted.shape, -1).transpose(2, 0, 1)
            return
        for (rows, inner_rows, own_rows), (columns, inner_columns, own_columns) in tiles:
            assert self._tile is not None
            tile = self._tile.blanks[0]
            tile[:] = features[:, rows, columns]
            found = self._tile(tile)[0].reshape(*tile.shape[1:3], -1)
            distances[:, inner_rows, inner_columns] = found[own_rows, own_columns].transpose(2, 0, 1)

    def _tiles(self, wanted: Array) -> list[tuple[tuple[slice, slice, slice], tuple[slice, slice, slice]]] | None:
        """Tiles that cover what is wanted, which is used up. None when the whole map is less work."""
        height, width = wanted.shape
        tiles: list[tuple[tuple[slice, slice, slice], tuple[slice, slice, slice]]] = []
        while wanted.flat[first := int(wanted.argmax())]:
            side = self._tile.blanks[0].shape[1] if self._tile else height + width
            if (len(tiles) + 1.5) * side * side > wanted.size:
                return None
            y, x = divmod(first, width)
            rows, columns = self._span(y, side, height), self._span(x - 1, side, width)
            wanted[rows[1], columns[1]] = False
            tiles.append((rows, columns))
        return tiles

    def _span(self, first: int, side: int, size: int) -> tuple[slice, slice, slice]:
        """Along one axis: where a tile lies, and the cells that it gets right, counted in the map and in the tile.

        Padding spoils the cells near a tile's edge, unless that is the map's edge too.
        """
        start = max(0, min(first - self._reach, size - side))
        low, high = self._reach if start else 0, side - self._reach if start + side < size else side
        return slice(start, start + side), slice(start + low, start + high), slice(low, high)


class _YoloBoxes:
    def __init__(self, head: YoloBoxes, runtime: Any) -> None:
        self._quantization = head.quantization
        self._levels = [_Level(level, runtime) for level in head.levels]
        self._tail = _Runner(head.tail, runtime)

    def __call__(self, outputs: Sequence[Array], floor: float) -> list[Array]:
        scores, *maps = outputs
        wanted = scores[0].max(axis=0) >= (_stored(floor, self._quantization) if floor > 0 else NO_FLOOR)
        distances, start = self._tail.blanks[0], 0
        distances.fill(0)
        for level, features in zip(self._levels, maps, strict=True):
            size = features.shape[1:3]
            cells = slice(start, start := start + math.prod(size))
            level.fill(distances[0, :, cells, 0].reshape(-1, *size), features, wanted[cells].reshape(size))
        return self._tail(distances, scores)

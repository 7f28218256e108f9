"""Face detectors that have several anchors in each cell of their grids: SCRFD, RetinaFace and UltraFace."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from inferd.formats.description import Description, Tensor
from inferd.inputs import Array
from inferd.tasks.base import ModelContext
from inferd.tasks.classify import softmax
from inferd.tasks.decoders.base import FACE_POINTS, Clue, Decoder, Found, check_scores, corners_of, real, suppressed
from inferd.tasks.decoders.grids import USUAL_STRIDES, Grid, cell_count, sweeps
from inferd.tasks.picture_task import Canvas
from inferd.tasks.recipes import PictureRecipe
from inferd.tasks.selection import Selection

Sizes = dict[int, tuple[int, ...]]  # by stride: each anchor's side, in pixels
_RETINA: Sizes = {8: (16, 32), 16: (64, 128), 32: (256, 512)}
_ULTRA: Sizes = {8: (10, 16, 24), 16: (32, 48), 32: (64, 96), 64: (128, 192, 256)}
_SHIFT, _GROWTH = 0.1, 0.2  # of an anchor, for an offset of 1


def _rows(tensor: Tensor) -> int:
    return math.prod(tensor.shape[:-1])


def _with_points(found: Sequence[Found], points: Array | None) -> Sequence[Found]:
    return found if points is None else [(*each[:3], points[each[3]].tolist()) for each in found]


def has_scrfds_outputs(file: Description) -> bool:
    fields = sorted(tensor.shape[-1] if tensor.shape else 0 for tensor in file.outputs)
    return any(fields == sorted(kinds * levels) for kinds in ([1, 4], [1, 4, 10]) for levels in (3, 5))


class Scrfd(Decoder):
    """Each stride has a score, the distances to a box's sides, and perhaps five points."""

    recipe = PictureRecipe("corner", 0, 127.5, 128)
    classes = 1

    def __init__(self, model: ModelContext, grid: Grid, places: list[list[int]], anchors: int) -> None:
        self._outputs, self._grid, self._places, self._anchors = model.outputs, grid, places, anchors
        self.keypoints = FACE_POINTS if places[2] else ()
        self.scores = [model.outputs[at] for at in places[0]]

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        outputs = model.outputs
        if not has_scrfds_outputs(model.file) or len(outputs) != len(model.file.outputs):
            return None
        by_rows = sorted(range(len(outputs)), key=lambda at: -_rows(outputs[at]))
        places = [[at for at in by_rows if outputs[at].shape[-1] == fields] for fields in (1, 4, 10)]
        strides, anchors = (USUAL_STRIDES, 2) if len(places[0]) == 3 else ((*USUAL_STRIDES, 64, 128), 1)
        wanted = [anchors * cell_count(canvas, stride) for stride in strides]
        fits = all([_rows(outputs[at]) for at in its] == wanted for its in places if its)
        return cls(model, Grid(canvas, strides), places, anchors) if fits else None

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        scores = self._joined(outputs, 0)
        rows = np.flatnonzero(scores >= selection[0])
        cells, reach = rows // self._anchors, self._joined(outputs, 1)[rows].reshape(-1, 2, 2) * np.array([[-1], [1]])
        points = self._grid.points(cells, self._joined(outputs, 2)[rows].reshape(-1, 5, 2)) if self.keypoints else None
        return _with_points(suppressed(self._grid.points(cells, reach).reshape(-1, 4), scores[rows], selection), points)

    def verified(self, outputs: Sequence[Array]) -> Decoder:
        check_scores(self._joined(outputs, 0))
        return self

    def _joined(self, outputs: Sequence[Array], kind: int) -> Array:
        parts = (real(outputs[at], self._outputs[at]) for at in self._places[kind])
        return np.concatenate([part.reshape(-1, part.shape[-1]) for part in parts])


class _Anchored(Decoder):
    """A row of scores, with the background first, and a row of offsets for each anchor."""

    def __init__(self, model: ModelContext, canvas: Canvas, sizes: Sizes, places: Sequence[int]) -> None:
        self._outputs, self._places, self._width = model.outputs, places, canvas.width
        self.classes, self.scores = model.outputs[places[0]].shape[-1] - 1, [model.outputs[places[0]]]
        self.logits = self.scores[0].role != "probabilities" and "Softmax" not in model.file.operator_names
        self._has_corners = False  # in place of offsets
        centres, sides = [], []
        for stride, its in sizes.items():
            grid = Grid(canvas, [stride])
            centres.append(self._centres(grid).repeat(len(its), axis=0))
            sides.append(np.tile(np.array(its)[:, None] / (canvas.width, canvas.height), (len(grid.sizes), 1)))
        self._centres_of, self._sides = np.concatenate(centres), np.concatenate(sides)

    @classmethod
    def _placed(
        cls, model: ModelContext, canvas: Canvas, all_sizes: Sequence[Sizes], places: Sequence[int]
    ) -> Self | None:
        for sizes in all_sizes:
            count = sum(len(its) * cell_count(canvas, stride) for stride, its in sizes.items())
            if all(_rows(tensor) == count for tensor in model.outputs):
                return cls(model, canvas, sizes, places)
        return None

    def _centres(self, grid: Grid) -> Array:
        centres: Array = grid.corners + grid.sizes / 2
        return centres

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        scores = self._field(outputs, 0)
        scores = (softmax(scores) if self.logits else scores)[:, 1:]
        rows = np.flatnonzero(scores.max(axis=1) >= selection[0])
        centres, sides, boxes = self._centres_of[rows], self._sides[rows], self._field(outputs, 1)[rows]
        if not self._has_corners:
            boxes = corners_of(
                centres + boxes[:, :2] * _SHIFT * sides, sides * np.exp(np.minimum(boxes[:, 2:] * _GROWTH, 20))
            )
        offsets = self._field(outputs, 2)[rows].reshape(-1, 5, 2) if self.keypoints else None
        points = None if offsets is None else centres[:, None] + offsets * _SHIFT * sides[:, None]
        return _with_points(suppressed(boxes, scores[rows], selection), points)

    def _field(self, outputs: Sequence[Array], kind: int) -> Array:
        return real(outputs[self._places[kind]], self._outputs[self._places[kind]]).reshape(len(self._sides), -1)


class RetinaFace(_Anchored):
    recipe = PictureRecipe("corner", 0, (104, 117, 123), 1, bgr=True)
    keypoints = FACE_POINTS

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        fields = [tensor.shape[-1] if tensor.shape else 0 for tensor in model.outputs]
        if sorted(fields) != [2, 4, 10]:
            return None
        return cls._placed(model, canvas, (_RETINA, _ULTRA), [*map(fields.index, (2, 4, 10))])


class UltraFace(_Anchored):
    """Some exports end in corners, and some in offsets."""

    recipe = PictureRecipe("stretch", 0, 127, 128)
    threshold = 0.7

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        fields = [tensor.shape[-1] if tensor.shape else 0 for tensor in model.outputs]
        if len(fields) != 2 or fields.count(4) != 1 or min(fields) < 2:
            return None
        decoder = cls._placed(model, canvas, [_ULTRA], [1 - fields.index(4), fields.index(4)])
        if decoder is not None:
            decoder.clue = Clue.GRAPH
        return decoder

    def _centres(self, grid: Grid) -> Array:
        """Its cells share the picture evenly, where a stride does not divide it."""
        centres: Array = super()._centres(grid) / (grid.corners[-1] + grid.sizes[-1])
        return centres

    def verified(self, outputs: Sequence[Array]) -> Decoder:
        boxes = self._field(outputs, 1)
        self._has_corners = sweeps(boxes[:, 0], self._width) and bool((boxes[:, 2:] > boxes[:, :2]).all())
        return self

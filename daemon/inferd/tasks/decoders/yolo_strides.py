"""A YOLO that ends before its head decodes anything, as it is exported for Hailo, Rockchip and DeGirum.

Each stride has a map of distances and one of scores, or one map with both. Rockchip adds a third, the scores' sum.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from inferd.formats.description import Tensor
from inferd.inputs import Array
from inferd.tasks.base import ModelContext
from inferd.tasks.classify import sigmoid, softmax
from inferd.tasks.decoders.base import (
    SCORE_SLACK,
    Clue,
    Decoder,
    Found,
    check_scores,
    logit_below,
    reaching,
    real,
    suppressed,
)
from inferd.tasks.decoders.grids import USUAL_STRIDES, Grid, cell_count
from inferd.tasks.decoders.yolo import COCO_CLASSES, YoloBase
from inferd.tasks.picture_task import Canvas, span_of
from inferd.tasks.recipes import PictureRecipe
from inferd.tasks.selection import Selection, label_count

Layout = Literal["rows", "channels last", "channels first"]
_BINNED, _PLAIN = 4 * 16, 4  # fields for a box's four sides


class _Level(NamedTuple):
    distances: int  # the places of two outputs, which may be one
    scores: int
    fields: int
    classes: int


class YoloStrides(Decoder):
    recipe: PictureRecipe = YoloBase.recipe
    classes: int

    def __init__(self, model: ModelContext, grid: Grid, levels: Sequence[_Level], layout: Layout) -> None:
        self._outputs, self._grid, self._levels, self._is_planar = (
            model.outputs,
            grid,
            levels,
            layout == "channels first",
        )
        self.classes, scores = levels[0].classes, model.outputs[levels[0].scores]
        self.scores = [model.outputs[level.scores] for level in levels]
        self.logits = scores.role != "probabilities" and (span_of(scores) or (-1,))[0] < -0.5

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        for strides in (USUAL_STRIDES, (*USUAL_STRIDES, 64)):
            for layout in ("rows", "channels last", "channels first"):
                groups = [_of_stride(model.outputs, canvas, stride, layout) for stride in strides]
                levels = [*filter(None, map(_level, groups))]
                is_whole = len(levels) == len(strides) and sum(map(len, groups)) == len(model.outputs)
                if is_whole and len({level[2:] for level in levels}) == 1:
                    decoder = cls(model, Grid(canvas, strides), levels, layout)
                    # One map for each stride is also what a YOLO with anchors gives.
                    if len(groups[0]) == 1 and decoder.classes != (label_count(model) or COCO_CLASSES):
                        decoder.clue = Clue.NONE
                    return decoder
        return None

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        least = logit_below(selection[0]) if self.logits else selection[0]
        start, parts = 0, []
        for level in self._levels:
            stored, tensor = self._table(outputs[level.scores])[:, -self.classes :], self._outputs[level.scores]
            rows = reaching(stored if stored.flags.c_contiguous else stored.max(axis=1, keepdims=True), tensor, least)
            sides = real(self._table(outputs[level.distances])[rows, : level.fields], self._outputs[level.distances])
            parts.append((start + rows, real(stored[rows], tensor), sides))
            start += len(stored)
        rows, scores, sides = map(np.concatenate, zip(*parts, strict=True))
        if sides.shape[1] == _BINNED:
            sides = softmax(sides.reshape(-1, 4, 16)) @ np.arange(16, dtype=np.float32)
        boxes = self._grid.points(rows, 0.5 + sides.reshape(-1, 2, 2) * np.array([[-1], [1]])).reshape(-1, 4)
        return suppressed(boxes, sigmoid(scores) if self.logits else scores, selection)

    def verified(self, outputs: Sequence[Array]) -> Decoder:
        """In a blank picture there is nothing, which as a logit is far below 0."""
        level = self._levels[0]
        scores = real(self._table(outputs[level.scores])[:, -self.classes :], self._outputs[level.scores])
        self.logits = bool(scores.min() < -SCORE_SLACK)
        check_scores(sigmoid(scores) if self.logits else scores)
        return self

    def _table(self, values: Array) -> Array:
        """A row for each cell."""
        return values.reshape(values.shape[1], -1).T if self._is_planar else values.reshape(-1, values.shape[-1])


def _of_stride(outputs: Sequence[Tensor], canvas: Canvas, stride: int, layout: Layout) -> list[tuple[int, int]]:
    """The places and the channels of the outputs that are maps of this stride."""
    cells = (
        (cell_count(canvas, stride),) if layout == "rows" else (-(-canvas.height // stride), -(-canvas.width // stride))
    )
    split = (
        (tensor.shape[2:], tensor.shape[1:2]) if layout == "channels first" else (tensor.shape[1:-1], tensor.shape[-1:])
        for tensor in outputs
    )
    return [(place, channels[0]) for place, (sides, channels) in enumerate(split) if sides == cells]


def _level(group: list[tuple[int, int]]) -> _Level | None:
    """Where shapes leave a doubt, the distances come first. YOLOX's 4, 1 and classes is another thing."""
    if len(group) == 1:
        place, channels = group[0]
        return _Level(place, place, _BINNED, channels - _BINNED) if channels > _BINNED else None
    if len(group) == 3 and (group[2][1] != 1 or [channels for _, channels in group] == [_PLAIN, 1, 1]):
        return None
    for fields in (_BINNED, _PLAIN) if len(group) in (2, 3) else ():
        for (box, channels), (scores, classes) in (group[:2], group[1::-1]):
            if channels == fields:
                return _Level(box, scores, fields, classes)
    return None

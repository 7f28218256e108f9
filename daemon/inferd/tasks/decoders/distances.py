"""Detectors that give each side of a box as a distribution over its distance from a cell: NanoDet, and split YOLOs."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from inferd.formats.description import Tensor
from inferd.inputs import Array
from inferd.tasks.base import ModelContext
from inferd.tasks.classify import sigmoid, softmax
from inferd.tasks.decoders.base import Clue, Decoder, Found, check_scores, logit_below, reaching, real, suppressed
from inferd.tasks.decoders.grids import USUAL_STRIDES, Grid, cell_count, is_trained, strides_for
from inferd.tasks.decoders.yolo import COCO_CLASSES, YoloBase
from inferd.tasks.picture_task import Canvas, span_of
from inferd.tasks.recipes import IMAGENET, PictureRecipe
from inferd.tasks.selection import Selection, label_count

_NANODET_FIELDS, _YOLO_FIELDS = 4 * 8, 4 * 16  # sides times bins


class _Cells(NamedTuple):
    """A run of the grid's cells: the places of the outputs with its scores and its distances, which may be one."""

    scores: int
    distances: int


class _Distances(Decoder):
    classes: int
    fields: int
    convolutional = True
    origin = 0.5  # where in its cell a distance starts

    def __init__(self, model: ModelContext, canvas: Canvas, strides: Sequence[int], levels: Sequence[_Cells]) -> None:
        self._outputs, self._grid, self._levels = model.outputs, Grid(canvas, strides), levels
        scores, distances = levels[0]
        self.classes = model.outputs[scores].shape[-1] - self.fields * (scores == distances)
        self.tables = [model.outputs[scores]] if scores == distances else []
        self.scores = [model.outputs[level.scores] for level in levels if level.scores != level.distances]

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        least = logit_below(selection[0]) if self.logits else selection[0]
        start, parts = 0, []
        for level in self._levels:
            (stored, tensor), (sides, sides_tensor) = ((outputs[at][0], self._outputs[at]) for at in level)
            stored = np.ascontiguousarray(stored[:, : self.classes])
            rows = reaching(stored, tensor, least)
            parts.append((start + rows, real(stored[rows], tensor), real(sides[rows, -self.fields :], sides_tensor)))
            start += len(stored)
        rows, scores, bins = map(np.concatenate, zip(*parts, strict=True))
        reach = softmax(bins.reshape(-1, 2, 2, self.fields // 4)) @ np.arange(self.fields // 4, dtype=np.float32)
        boxes = self._grid.points(rows, self.origin + reach * np.array([[-1], [1]])).reshape(-1, 4)
        return suppressed(boxes, sigmoid(scores) if self.logits else scores, selection)

    def verified(self, outputs: Sequence[Array]) -> Decoder:
        for at, _ in () if self.logits else self._levels:
            check_scores(real(outputs[at][0, :, : self.classes], self._outputs[at]))
        return self


class NanoDet(_Distances):
    """Two outputs for each stride, or one for everything."""

    recipe = IMAGENET._replace(
        resize="letterbox", mean=(103.53, 116.28, 123.675), std=(57.375, 57.12, 58.395), bgr=True
    )
    fields = _NANODET_FIELDS

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        outputs = model.outputs
        if not all(len(tensor.shape) == 3 and tensor.shape[0] == 1 for tensor in outputs):
            return None
        if len(outputs) == 1:
            return cls._joined(model, canvas)
        strides = (*USUAL_STRIDES, 64)[: len(outputs) // 2]
        levels = [_pair(outputs, cell_count(canvas, stride), cls.fields) for stride in strides]
        if (
            len(outputs) not in (6, 8)
            or len({outputs[level.scores].shape[2] if level else 0 for level in levels}) != 1
            or not levels[0]
        ):
            return None
        decoder = cls(model, canvas, strides, list(filter(None, levels)))
        if any("dis_pred" in tensor.name for tensor in outputs):
            decoder.clue = Clue.GRAPH
        elif len(outputs) == 8:  # as PicoDet has, which sees otherwise
            decoder.clue = Clue.NONE
        return decoder

    @classmethod
    def _joined(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        _, rows, fields = model.outputs[0].shape
        strides = strides_for(canvas, rows)
        if strides is None or fields <= cls.fields:
            return None
        decoder = cls(model, canvas, strides, [_Cells(0, 0)])
        plus, labels = 64 in strides, label_count(model)
        if plus:
            decoder.origin, decoder.recipe = 0.0, cls.recipe._replace(resize="stretch")
        if "task" in model.file.ultralytics or model.file.operator_names & {"Softmax", "Exp"}:
            decoder.clue = Clue.NONE
        elif decoder.classes == (labels or COCO_CLASSES):
            decoder.clue = Clue.METADATA
        else:  # a tie with YOLOX, which `decoder` must settle
            decoder.clue = Clue.GRAPH if plus and not labels and is_trained(model) else Clue.NONE
        return decoder


class PicoDet(NanoDet):
    """As PaddleDetection exports it without its last steps."""

    recipe = IMAGENET

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        decoder = super().match(model, canvas) if len(model.outputs) == 8 else None
        if decoder is not None:
            decoder.clue = Clue.GRAPH if model.file.is_paddles else Clue.NONE
        return decoder


def _pair(outputs: Sequence[Tensor], rows: int, fields: int) -> _Cells | None:
    """Of the outputs with so many rows, that with `fields` has the distances. A tie needs a name or a sigmoid."""
    places = [place for place, tensor in enumerate(outputs) if tensor.shape[1] == rows]
    sides = [
        place
        for place in places
        if outputs[place].shape[2] == fields
        and outputs[place].role != "probabilities"
        and "cls" not in outputs[place].name
    ]
    if len(sides) != 1 or len(places) < 2:
        return None
    return _Cells(max((place for place in places if place != sides[0]), key=lambda at: outputs[at].shape[2]), sides[0])


class YoloSplit(_Distances):
    """A YOLO cut short, so that 8 bits suit each output: logits, distances, and perhaps each row's best logit."""

    recipe: PictureRecipe = YoloBase.recipe
    fields = _YOLO_FIELDS

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        outputs = model.outputs
        if len(outputs) not in (2, 3) or {(len(each.shape), each.shape[:2]) for each in outputs} != {
            (3, outputs[0].shape[:2])
        }:
            return None
        batch, rows, _ = outputs[0].shape
        strides, level = strides_for(canvas, rows), _pair(outputs, rows, cls.fields)
        if batch != 1 or not strides or not level or (len(outputs) == 3 and min(each.shape[2] for each in outputs) > 1):
            return None
        decoder, scores = cls(model, canvas, strides, [level]), outputs[level.scores]
        decoder.logits = scores.role != "probabilities" and (span_of(scores) or (-1,))[0] < -0.5
        return decoder

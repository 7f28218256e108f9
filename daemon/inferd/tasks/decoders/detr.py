"""Detection transformers. Each of a few hundred queries answers with one box, so none needs NMS."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from inferd.formats.description import Tensor
from inferd.formats.labels import MAX_CLASSES
from inferd.inputs import Array
from inferd.tasks.base import ModelContext
from inferd.tasks.classify import sigmoid, softmax
from inferd.tasks.decoders.base import Belied, Clue, Decoder, Found, best_of, check_scores, corners_of, real
from inferd.tasks.decoders.yolo import COCO_CLASSES, is_rt_detr
from inferd.tasks.picture_task import Canvas
from inferd.tasks.recipes import IMAGENET, UNIT, PictureRecipe
from inferd.tasks.selection import Selection, is_allowed

PROCESSED_NAMES = ("labels", "boxes", "scores")
RAW_NAMES = ({"logits", "pred_boxes"}, {"pred_logits", "pred_boxes"})
_MOST_QUERIES = 1000


def _chosen(numbers: Array, scores: Array, boxes: Array, selection: Selection, tuned: bool) -> Sequence[Found]:
    rows = np.flatnonzero(
        (scores >= selection[0]) & (numbers >= 0) & (numbers < MAX_CLASSES) & np.isfinite(boxes).all(axis=1)
    )
    answers = zip(np.rint(numbers[rows]).astype(int).tolist(), scores[rows].tolist(), boxes[rows].tolist(), strict=True)
    return best_of([(*each, None) for each in answers if is_allowed(each[0], selection[4])], selection, tuned)


def _range_of(model: ModelContext) -> PictureRecipe:
    """DEIMv2 from size S up has a vision transformer for its backbone, which keeps the range of its own training."""
    return IMAGENET if model.file.patches else UNIT


class Processed(Decoder):
    """RT-DETR, D-FINE and DEIM as their makers export them. A second input is the size to scale the boxes to."""

    def __init__(self, model: ModelContext, canvas: Canvas, places: Sequence[int]) -> None:
        self._outputs, self._places = model.outputs, places
        self.recipe, self.scores = _range_of(model), [model.outputs[places[2]]]
        self._side = max(canvas[:2])  # exports differ on whether the width comes first, which a square makes moot
        self.fixed_inputs = (np.full((1, 2), self._side, model.inputs[1].dtype),)

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        names = [tensor.name for tensor in model.outputs]
        if sorted(names) != sorted(PROCESSED_NAMES) or [tensor.shape for tensor in model.inputs[1:]] != [(1, 2)]:
            return None
        decoder = cls(model, canvas, [names.index(name) for name in PROCESSED_NAMES])
        decoder.clue = Clue.GRAPH if model.inputs[1].name == "orig_target_sizes" else Clue.NONE
        return decoder

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        numbers, boxes, scores = (real(outputs[at], self._outputs[at]).ravel() for at in self._places)
        return _chosen(numbers, scores, boxes.reshape(-1, 4) / self._side, selection, tuned)


class _Queries(Decoder):
    """Logits [1, queries, classes], and centres and sizes in fractions [1, queries, 4]."""

    classes: int
    logits = True

    def __init__(self, model: ModelContext, boxes: int) -> None:
        self._outputs, self._boxes, self.scores = model.outputs, boxes, [model.outputs[boxes - 1]]
        self.classes = model.outputs[boxes - 1].shape[2]
        self.fixed_inputs = tuple(np.ones(mask.shape, mask.dtype) for mask in model.inputs[1:])

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        outputs = model.outputs
        if len(outputs) != 2 or any(tensor.name != "pixel_mask" for tensor in model.inputs[1:]):
            return None
        boxes = [at for at, tensor in enumerate(outputs) if _holds_boxes(tensor, outputs[1 - at])]
        if len(boxes) != 1:
            return None
        decoder = cls(model, boxes[0])
        decoder.clue = decoder._clue(model, {tensor.name for tensor in outputs})
        return decoder

    def _clue(self, model: ModelContext, names: set[str]) -> Clue:
        """These differ in their range and their activation. Their outputs' names are alike, so a tie is likely."""
        return Clue.SHAPES if names in RAW_NAMES else Clue.NONE

    def _scores(self, logits: Array) -> Array:
        return sigmoid(logits[:, : self.classes])

    def _read(self, outputs: Sequence[Array]) -> tuple[Array, Array]:
        logits, boxes = (real(outputs[at][0], self._outputs[at]) for at in (self._boxes - 1, self._boxes))
        return logits, boxes

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        logits, boxes = self._read(outputs)
        return _by_query(self._scores(logits), boxes, selection, tuned)

    def verified(self, outputs: Sequence[Array]) -> Decoder:
        logits, boxes = self._read(outputs)
        if boxes.min() < -1 or boxes.max() > 2:
            raise Belied("the model's boxes are not fractions of the picture, as a DETR's are")
        if logits.any() and np.mean(self._scores(logits).max(axis=1) >= 0.5) > 0.5:
            raise Belied("read this way, most queries find something in a blank picture")
        return self


def _holds_boxes(tensor: Tensor, other: Tensor) -> bool:
    match tensor.shape, other.shape:
        case (1, queries, 4), (1, answers, classes) if 1 < queries == answers <= _MOST_QUERIES:
            return classes != 4 or "box" in tensor.name or tensor.name == "dets"
    return False


def _by_query(scores: Array, boxes: Array, selection: Selection, tuned: bool) -> Sequence[Found]:
    """Each query stands for its best allowed class."""
    if selection[4] is not None:
        scores = np.where([is_allowed(number, selection[4]) for number in range(scores.shape[1])], scores, -np.inf)
    return _chosen(scores.argmax(axis=1), scores.max(axis=1), corners_of(boxes[:, :2], boxes[:, 2:]), selection, tuned)


class Detr(_Queries):
    """The first DETR, and YOLOS: a softmax, whose last class is "nothing"."""

    recipe = IMAGENET

    def __init__(self, model: ModelContext, boxes: int) -> None:
        super().__init__(model, boxes)
        self.classes -= 1

    def _clue(self, model: ModelContext, names: set[str]) -> Clue:
        if names not in RAW_NAMES or "GridSample" in model.file.operator_names:  # only the later ones sample
            return Clue.NONE
        return Clue.GRAPH if model.outputs[0].shape[1] == 100 else Clue.SHAPES

    def _scores(self, logits: Array) -> Array:
        return softmax(logits)[:, :-1]


class RfDetr(_Queries):
    """RF-DETR, and Deformable and Conditional DETR: a sigmoid for each class."""

    recipe = IMAGENET

    def __init__(self, model: ModelContext, boxes: int) -> None:
        super().__init__(model, boxes)
        if notes := model.file.rf_detr:
            if max(notes.class_id_to_name, default=-1) == self.classes - 2 >= 0:  # the last logit is a spare
                self.classes -= 1
            if notes.means and notes.stds:
                mean, std = (tuple(255 * value for value in values) for values in (notes.means, notes.stds))
                self.recipe = PictureRecipe(mean=mean, std=std)

    def _clue(self, model: ModelContext, names: set[str]) -> Clue:
        if model.file.rf_detr:
            return Clue.METADATA
        return Clue.GRAPH if names == {"dets", "labels"} else super()._clue(model, names)


class RtDetr(_Queries):
    """RT-DETR and D-FINE: a sigmoid for each class, and pictures from 0 to 1."""

    def __init__(self, model: ModelContext, boxes: int) -> None:
        super().__init__(model, boxes)
        self.recipe = _range_of(model)

    def _clue(self, model: ModelContext, names: set[str]) -> Clue:
        usual = names in RAW_NAMES and self.classes == COCO_CLASSES  # the others number COCO's classes up to 91
        return Clue.GRAPH if usual else super()._clue(model, names)


class UltralyticsDetr(Decoder):
    """One table, of a centre and a size in fractions, and then a score for each class, or a score and a class."""

    recipe = UNIT

    def __init__(self, model: ModelContext) -> None:
        self._output, self.tables = model.outputs[0], model.outputs
        self._names = len(model.file.ultralytics.get("names", ()))
        self._fields = self._output.shape[2]
        self._finished = self._fields == 6 and self._names != 2
        self.classes = (self._names or None) if self._finished else self._fields - 4
        self.clue = Clue.METADATA if is_rt_detr(model) and model.file.ultralytics else Clue.NONE

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        match [tensor.shape for tensor in model.outputs]:
            case [(1, queries, fields)] if (
                fields > 4 and queries <= _MOST_QUERIES and (is_rt_detr(model) or queries == 300)
            ):
                return cls(model)
        return None

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        table = real(outputs[0][0], self._output)
        # With two classes both forms have six fields, but only class numbers are whole.
        if self._finished or (self._fields == 6 and np.all(table[:, 5] == np.rint(table[:, 5]))):
            return _chosen(table[:, 5], table[:, 4], corners_of(table[:, :2], table[:, 2:4]), selection, tuned)
        return _by_query(table[:, 4:], table[:, :4], selection, tuned)

    def verified(self, outputs: Sequence[Array]) -> Decoder:
        table = real(outputs[0][0], self._output)
        if table[:, :4].max() > 2:
            raise Belied("the model's boxes are not fractions of the picture, as an RT-DETR's are")
        check_scores(table[:, 4])
        return self

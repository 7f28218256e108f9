"""SSD and EfficientDet, with the post-processing operator, and SSD with raw anchors."""

import math
from collections.abc import Sequence
from typing import Self

from inferd import _native
from inferd.formats.description import POST_PROCESS_ROLES, Tensor
from inferd.formats.labels import MAX_CLASSES
from inferd.inputs import Array
from inferd.inputs.tensors import dequantize
from inferd.tasks.base import ModelContext
from inferd.tasks.decoders.base import Clue, Decoder, Found, best_of
from inferd.tasks.picture_task import Canvas, core_shape, readable
from inferd.tasks.recipes import PictureRecipe
from inferd.tasks.selection import Selection, is_allowed

_USUAL_LIMIT = 10


class PostProcessed(Decoder):
    """The model has chosen its boxes already, so there are few: plain Python beats numpy on them."""

    clue = Clue.GRAPH
    prunes = True

    def __init__(self, model: ModelContext, places: Sequence[int]) -> None:
        self._tensors = [(place, model.outputs[place].quantization) for place in places]
        self.classes, self.scores = model.outputs[places[1]].classes, [model.outputs[places[2]]]
        # The Object Detection API's name for -1 to 1. Its 8-bit models are trained on the bytes, whatever their scale.
        if (model.inputs[0].name, model.inputs[0].dtype) == ("normalized_input_image_tensor", "float32"):
            self.recipe = PictureRecipe(mean=127.5, std=127.5)

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        """The operator tells its outputs apart, or else their order does. Their values cannot, on an empty frame."""
        roles = [tensor.role for tensor in model.outputs]
        if all(role in roles for role in POST_PROCESS_ROLES):
            return cls(model, [roles.index(role) for role in POST_PROCESS_ROLES])
        for places in ((0, 1, 2, 3), (1, 3, 0, 2)) if len(roles) == 4 else ():  # as TF1 and TF2 export them
            boxes, classes, scores, count = (model.outputs[place].shape for place in places)
            if boxes == (*scores, 4) and classes == scores and len(scores) == 2 and math.prod(count) == 1:
                return cls(model, places)
        return None

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        threshold, _, _, _, allowed = selection
        boxes, classes, scores, count = [
            dequantize(outputs[place], quantization).ravel() for place, quantization in self._tensors
        ]
        rows = round(min(count.item(), len(scores))) if count.item() > 0 else 0  # the rest hold what was in memory
        found: list[Found] = []
        for row, (score, kind) in enumerate(zip(scores[:rows].tolist(), classes[:rows].tolist(), strict=True)):
            if score >= threshold and -0.5 < kind < MAX_CLASSES and is_allowed(number := round(kind), allowed):
                top, left, bottom, right = boxes[4 * row : 4 * row + 4].tolist()
                found.append((number, score, (left, top, right, bottom), None))
        return best_of(found, selection, tuned)

    def cut_off_at(self, outputs: Sequence[Array]) -> float | None:
        scores, count = (dequantize(outputs[place], quantization) for place, quantization in self._tensors[2:])
        return float(scores.min()) if count.item() >= scores.size >= _USUAL_LIMIT else None


class RawAnchors(Decoder):
    """Class scores, box offsets and the anchors themselves, in that order."""

    background = True

    def __init__(self, outputs: Sequence[Tensor]) -> None:
        self._outputs, self.classes, self.scores = outputs, outputs[0].shape[-1], outputs[:1]

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        match [core_shape(tensor) for tensor in model.outputs]:
            case [(rows, _), (offsets, 4), (anchors, 4)] if rows == offsets == anchors:
                return cls(model.outputs)
        return None

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        scores, offsets, anchors = map(readable, outputs, self._outputs)
        return _native.ssd_anchors(*scores, *offsets, *anchors, selection)

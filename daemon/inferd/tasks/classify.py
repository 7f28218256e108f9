"""The best classes of a picture, a sound or a tensor."""

import math
from collections.abc import Sequence

import numpy as np

from inferd import _native
from inferd.errors import model_error
from inferd.formats.description import Tensor
from inferd.inputs import Array
from inferd.inputs.pictures import Geometry
from inferd.inputs.tensors import dequantize
from inferd.protocol.requests import Request
from inferd.tasks.base import ModelContext, Result
from inferd.tasks.picture_task import PictureTask, core_shape, misfit, readable, result
from inferd.tasks.recipes import UNKNOWN_RECIPE, PictureRecipe
from inferd.tasks.selection import Selector, label_count

_SOFTMAX_SCALE = 1 / 256  # all that is left to see of a softmax inside a compiled model
_SLACK = 0.02  # how far rounding can take a probability past 0 or 1
_ULTRALYTICS = PictureRecipe(mean=0, std=255)


def is_vector(tensor: Tensor) -> bool:
    return bool(tensor.shape) and len(core_shape(tensor)) <= 1 and ("int" in tensor.dtype or "float" in tensor.dtype)


def score_output(outputs: Sequence[Tensor]) -> int | None:
    """The place of the one output that can be a score for each class."""
    vectors = [place for place, tensor in enumerate(outputs) if is_vector(tensor) and tensor.classes is None]
    if len(outputs) > 1:
        labelled = [place for place in vectors if outputs[place].metadata.label_file]
        vectors = labelled or [place for place in vectors if outputs[place].role == "probabilities"]
    return vectors[0] if len(vectors) == 1 else None


def holds_probabilities(tensor: Tensor) -> bool:
    return (
        tensor.role == "probabilities"
        or tensor.metadata.name in ("probability", "scores")
        or (tensor.quantization is not None and tensor.quantization.scale == _SOFTMAX_SCALE)
    )


def sigmoid(logits: Array) -> Array:
    scores: Array = 1 / (1 + np.exp(-np.maximum(logits, -80)))
    return scores


def softmax(logits: Array) -> Array:
    """Along the last axis."""
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    scores: Array = powers / powers.sum(axis=-1, keepdims=True)
    return scores


class Classify(PictureTask):
    def __init__(self, model: ModelContext) -> None:
        outputs, spec = model.outputs, model.bundle.spec
        place = score_output(outputs)
        if place is None:
            raise misfit("classify", "one output with a score for each class", outputs)
        ultralytics = model.file.ultralytics.get("task") == "classify"
        super().__init__(model, _ULTRALYTICS if ultralytics else UNKNOWN_RECIPE, optional=True)
        self._place, self._scores = place, outputs[place]
        self._count = math.prod(self._scores.shape)
        self._activation = {"none": None, "softmax": softmax, "sigmoid": sigmoid}[spec.activation]
        if self._activation and self._scores.role == "probabilities":
            raise model_error("the model's scores are probabilities already; remove `activation`")
        if self._activation is softmax and self._count == 1:
            raise model_error("the softmax of one score is always 1; set `activation: sigmoid`")
        self._binary = self._count == 1 and label_count(model) == 2
        least = 0.0 if self._activation or self._binary or holds_probabilities(self._scores) else -math.inf
        self._selector = Selector(model, self._count + self._binary, threshold=least, max_results=5)
        self.labels = self._selector.labels
        self.threshold = self._selector.threshold if math.isfinite(self._selector.threshold) else None

    def verify(self, outputs: Sequence[Array]) -> None:
        scores = self._real(outputs)
        if self._binary:
            self._either(scores)
        elif self._count > 1 and (scores.min(initial=0) < -_SLACK or scores.max(initial=0) > 1 + _SLACK):
            self.advice["activation"] = "softmax"

    def finish(self, request: Request, outputs: Sequence[Array], context: Geometry | None) -> Result:
        threshold, _, _, most, allowed = self._selector.selection(request.options)
        scores: tuple[Array, tuple[float, int]]
        if self._binary:
            scores = self._either(self._real(outputs)), (0.0, 0)
        elif self._activation:
            scores = self._real(outputs), (0.0, 0)
        else:
            scores = readable(outputs[self._place], self._scores)
        label = self._selector.label
        classes = [
            {"class": number, "label": label(number), "score": round(score, 6)}
            for number, score in _native.top_k(*scores, most, threshold, allowed)
        ]
        return result(context, "classes", classes)

    def _real(self, outputs: Sequence[Array]) -> Array:
        scores = dequantize(outputs[self._place], self._scores.quantization).astype(np.float32).ravel()
        return self._activation(scores) if self._activation else scores

    def _either(self, scores: Array) -> Array:
        """One score for two classes is the second's, as Keras and PyTorch train it."""
        if not -_SLACK <= scores[0] <= 1 + _SLACK:
            raise model_error(
                f"the model's one score, {scores[0]:.3g}, is no probability for two labels; add `activation: sigmoid`"
            )
        return np.clip(np.array([1 - scores[0], scores[0]], np.float32), 0, 1)

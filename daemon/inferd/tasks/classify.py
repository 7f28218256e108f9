"""The best classes of a picture, a sound or a tensor."""

import math
from collections.abc import Sequence

import numpy as np

from inferd import _native
from inferd.errors import excerpt, model_error
from inferd.formats.description import Tensor
from inferd.formats.labels import OPEN_HEAD, packed_labels
from inferd.inputs import Array
from inferd.inputs.pictures import Geometry
from inferd.inputs.tensors import dequantize
from inferd.protocol.replies import UNKNOWN, ChosenClasses
from inferd.protocol.requests import Request
from inferd.tasks.base import ModelContext, Result
from inferd.tasks.picture_task import PictureTask, check_steps, core_shape, misfit, readable, result
from inferd.tasks.selection import Selector, label_count

_SOFTMAX_SCALE = 1 / 256  # all that is left to see of a softmax inside a compiled model
_SLACK = 0.02  # how far rounding can take a probability past 0 or 1


def is_vector(tensor: Tensor) -> bool:
    numbers = "int" in tensor.dtype or "float" in tensor.dtype
    return bool(tensor.shape) and len(core_shape(tensor)) <= 1 and numbers and not tensor.open


def check_length(values: Array, tensor: Tensor) -> None:
    """A first axis that is open need not be the batch."""
    if values.size != math.prod(tensor.shape):
        raise model_error(
            f"the model gave {list(values.shape)} for one input, which is no single vector; use `task: tensors`"
        )


def score_output(outputs: Sequence[Tensor]) -> int | None:
    """The place of the one output that can be a score for each class."""
    vectors = [place for place, tensor in enumerate(outputs) if is_vector(tensor) and tensor.classes is None]
    if len(outputs) > 1:
        labelled = [place for place in vectors if outputs[place].metadata.label_file]
        vectors = labelled or [place for place in vectors if outputs[place].role == "probabilities"]
    return vectors[0] if len(vectors) == 1 else None


def has_own_labels(model: ModelContext) -> bool:
    """Among several outputs, packed labels may be those of a lesser one, such as which hand a set of landmarks is."""
    if packed_labels(model.file) is None:
        return False
    place = score_output(model.outputs) if len(model.outputs) > 1 else None
    return place is None or abs(math.prod(model.outputs[place].shape) - (label_count(model) or 0)) <= 1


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
        if place is None or (spec.labels is None and packed_labels(model.file) and not has_own_labels(model)):
            raise misfit("classify", "one output with a score for each class", outputs)
        super().__init__(model, optional=True)
        self._place, self._scores = place, outputs[place]
        self._count = len(self._scores.names) or math.prod(self._scores.shape)
        # A fitted classifier's first output is its own verdict.
        has_verdict = model.file.fitted and place == 1 and self._scores.names
        self._verdicts = {name: at for at, name in enumerate(self._scores.names)} if has_verdict else {}
        self._activation = {"none": None, "softmax": softmax, "sigmoid": sigmoid}[spec.activation]
        if self._activation and self._scores.role == "probabilities":
            raise model_error("the model's scores are probabilities already; remove `activation`")
        if self._activation is softmax and self._count == 1:
            raise model_error("the softmax of one score is always 1; set `activation: sigmoid`")
        if self._activation:
            check_steps(self._scores, logits=True)
        self._binary = self._count == 1 and label_count(model) == 2
        least = 0.0 if self._activation or self._binary or holds_probabilities(self._scores) else -math.inf
        self._selector = Selector(model, self._count + self._binary, threshold=least, max_results=5)
        self.labels = self._selector.labels
        names = model.file.operator_names
        is_each_apart = self._scores.role == "probabilities" and "Sigmoid" in names and "Softmax" not in names
        self.exclusive = self._binary or not (is_each_apart or self._activation is sigmoid)
        self._may_not_know = OPEN_HEAD in model.file.packed  # its last score is then that of `unknown`
        self.threshold = self._selector.threshold if math.isfinite(self._selector.threshold) else None

    def verify(self, outputs: Sequence[Array]) -> None:
        scores = self._real(outputs)
        if self._binary:
            self._either(scores)
        elif (
            self._count > 1
            and not self._verdicts
            and (scores.min(initial=0) < -_SLACK or scores.max(initial=0) > 1 + _SLACK)
        ):
            self.advice["activation"] = "softmax"

    def finish(self, request: Request, outputs: Sequence[Array], context: Geometry | None) -> Result:
        threshold, _, _, most, allowed = self._selector.selection(request.options)
        if self._scores.dynamic and not self._verdicts:
            check_length(outputs[self._place], self._scores)
        scores: tuple[Array, tuple[float, int]]
        if self._verdicts:
            scores = self._by_verdict(outputs), (0.0, 0)
        elif self._binary:
            scores = self._either(self._real(outputs)), (0.0, 0)
        elif self._activation:
            scores = self._real(outputs), (0.0, 0)
        else:
            scores = readable(outputs[self._place], self._scores)
        label = self._selector.label
        if self._may_not_know:
            return result(context, "classes", self._or_unknown(scores[0].ravel(), most, threshold, allowed))
        classes: list[Result] = [
            {"class": number, "label": label(number), "score": round(score, 6)}
            for number, score in _native.top_k(*scores, most, threshold, allowed)
        ]
        for number, score in () if allowed is None else _native.top_k(*scores, 1, threshold, None):
            if not classes or score > classes[0]["score"] + 1e-6:
                classes = ChosenClasses(classes)
                classes.hidden = label(number), score
        return result(context, "classes", classes)

    def _or_unknown(self, scores: Array, most: int, threshold: float, allowed: bytes | None) -> list[Result]:
        """`unknown` stands first or not at all. No key hides it, or the next best would pass for the answer."""
        first = [{"class": None, "label": UNKNOWN, "score": round(float(scores[-1]), 6)}] * int(
            scores.argmax() == len(scores) - 1
        )
        known = _native.top_k(scores[:-1], (0.0, 0), most, threshold, allowed)
        return [*first, *({"class": n, "label": self._selector.label(n), "score": round(s, 6)} for n, s in known)][
            :most
        ]

    def _real(self, outputs: Sequence[Array]) -> Array:
        scores = dequantize(outputs[self._place], self._scores.quantization).astype(np.float32).ravel()
        return self._activation(scores) if self._activation else scores

    def _by_verdict(self, outputs: Sequence[Array]) -> Array:
        """One without probabilities gives margins in their place, even inverted ones. Its verdict then scores 1."""
        verdict, scores = outputs[0].item(0), outputs[1].ravel().tolist()
        if (chosen := self._verdicts.get(verdict.decode() if isinstance(verdict, bytes) else verdict)) is None:
            raise model_error(f"the model's verdict, {excerpt(verdict)}, is none of its classes; use `task: tensors`")
        are_shares = len(scores) == self._count and min(scores) >= 0 and abs(sum(scores) - 1) < _SLACK
        if are_shares and (scores[chosen] == max(scores) or "SVMClassifier" in self.model.file.operator_names):
            return outputs[1].astype(np.float32, copy=False)
        return np.array([at == chosen for at in range(self._count)], np.float32)

    def _either(self, scores: Array) -> Array:
        """One score for two classes is the second's, as Keras and PyTorch train it."""
        if not -_SLACK <= scores[0] <= 1 + _SLACK:
            raise model_error(
                f"the model's one score, {scores[0]:.3g}, is no probability for two labels; add `activation: sigmoid`"
            )
        return np.clip(np.array([1 - scores[0], scores[0]], np.float32), 0, 1)

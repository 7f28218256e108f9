"""What `detect` asks of a family of detectors, and what several families need to answer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np

from inferd import _native
from inferd.errors import InferenceError, Status, model_error
from inferd.formats.description import Tensor
from inferd.inputs import Array
from inferd.inputs.tensors import dequantize
from inferd.tasks.base import ModelContext
from inferd.tasks.picture_task import Canvas, readable
from inferd.tasks.recipes import UNKNOWN_RECIPE
from inferd.tasks.selection import Selection

# Class, score, corners in fractions of the input, and more: a decoder's keypoints (x, y and perhaps a score), the
# points of its polygon, or anything.
Found = tuple[int, float, Sequence[float], Any]

FACE_POINTS = ("right_eye", "left_eye", "nose", "mouth_right", "mouth_left")
SCORE_SLACK = 0.25  # how far quantising can take a score past 0 or 1


class Shapes(NamedTuple):
    """The last item of a `Found`, where that differs from one to the next."""

    names: Sequence[str]
    keypoints: Sequence[Sequence[float]]
    polygon: Sequence[Sequence[float]]


class Clue(IntEnum):
    """What says that a model is of a family. The strongest wins."""

    NONE = 0  # it could be read so, if `decoder` said to
    SHAPES = 1
    GRAPH = 2
    METADATA = 3


class Decoder(ABC):
    recipe = UNKNOWN_RECIPE
    clue = Clue.SHAPES
    threshold = 0.5
    classes: int | None = None  # None when the model does not say
    background = False  # whether class 0 is the background
    keypoints: tuple[str, ...] = ()
    polygons = False
    fixed_inputs: tuple[Array, ...] = ()  # as `Task` has them
    prunes = False
    any_size = False  # where the file leaves its picture's size open, each picture keeps its own
    most_results = 20
    convolutional = False  # trained to find a thing wherever it lies, on pictures of any proportions
    tables: Sequence[Tensor] = ()  # the outputs that hold scores among other things
    scores: Sequence[Tensor] = ()  # those that hold nothing else
    logits = False  # whether a sigmoid or a softmax has yet to be taken of those

    @classmethod
    @abstractmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        """A decoder for `model`, if its tensors fit this family."""

    @abstractmethod
    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        """The selected detections, best first. `tuned` says that somebody chose `iou` or `sigma`."""

    def cut_off_at(self, outputs: Sequence[Array]) -> float | None:
        """For a model that has given as many boxes as it can: the score under which it may have left some out."""
        return None

    def verified(self, outputs: Sequence[Array]) -> "Decoder":
        """The decoder that the outputs for a blank picture bear out. Raises `model_error` if they belie this one."""
        return self


class Belied(InferenceError):
    """A model's outputs are not those of the family that it was taken for. `fix` is for a fault in the file."""

    def __init__(self, why: str, fix: str | None = None) -> None:
        super().__init__(Status.MODEL_ERROR, f"{why}; {f'{fix}, or ' if fix else ''}use `task: tensors`")
        self.why, self.fix = why, fix


def check_scores(scores: Array | float) -> None:
    for score in (np.min(scores, initial=0), np.max(scores, initial=0)):
        if np.isnan(score):
            raise model_error("the model's scores are NaN, so this runtime cannot compute it; export it again")
        if not -SCORE_SLACK <= score <= 1 + SCORE_SLACK:
            raise Belied(f"the detector gives the score {score:.3g}, outside 0 to 1, so its outputs are being misread")


def real(values: Array, tensor: Tensor) -> Array:
    """Some of an output's values as float32."""
    return dequantize(values, tensor.quantization).astype(np.float32, copy=False)


def reaching(scores: Array, tensor: Tensor, least: float, first: int = 0) -> Array:
    """The rows of `scores` [n, columns] in which a column from `first` on is at least `least`."""
    return np.array(_native.candidates(*readable(scores, tensor), least, False, first), np.intp)


def logit_below(score: float) -> float:
    """A logit that no rounding puts above that of `score`."""
    score = min(score, 0.999)
    return float(np.log(score / (1 - score))) - 1e-3 if score > 0 else -np.inf


def corners_of(centers: Array, sizes: Array) -> Array:
    return np.concatenate([centers - sizes / 2, centers + sizes / 2], axis=-1)


def suppressed(boxes: Array, scores: Array, selection: Selection) -> Sequence[Found]:
    """NMS of corners [n, 4], each with its best allowed class in `scores` [n, classes]. The last item is the row."""
    if not len(boxes):
        return []
    if (allowed := selection[4]) is not None:
        wanted = np.frombuffer(allowed.ljust(scores.shape[1], b"\0"), np.uint8, scores.shape[1])
        scores = np.where(wanted, scores, -np.inf)
    rows, best = np.arange(len(scores)), scores.argmax(axis=1)
    only = np.full(scores.shape, np.nan, np.float32)
    only[rows, best] = scores[rows, best]
    return _native.nms(np.ascontiguousarray(boxes, np.float32), only, selection)


def best_of(found: list[Found], selection: Selection, tuned: bool) -> list[Found]:
    """For a model that has chosen its boxes itself: they are suppressed again only on request."""
    if not (tuned and found):
        return sorted(found, key=lambda detection: -detection[1])[: selection[3] or None]
    numbers, columns = np.unique([detection[0] for detection in found], return_inverse=True)
    scores = np.full((len(found), len(numbers)), np.nan, np.float32)
    scores[np.arange(len(found)), columns] = [detection[1] for detection in found]
    boxes = np.array([detection[2] for detection in found], np.float32)
    kept = _native.nms(boxes, scores, (*selection[:4], None))
    return [(found[row][0], score, box, found[row][3]) for _, score, box, row in kept]

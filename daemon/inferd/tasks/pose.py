"""One person's keypoints: from a MoveNet, or from a heatmap for each."""

from collections.abc import Sequence

import numpy as np

from inferd.errors import model_error
from inferd.formats.description import Tensor
from inferd.inputs import Array
from inferd.inputs.pictures import Geometry
from inferd.inputs.tensors import dequantize
from inferd.protocol.requests import Request
from inferd.tasks.base import ModelContext, Result
from inferd.tasks.picture_task import AS_GIVEN, PictureTask, core_shape, misfit, result
from inferd.tasks.recipes import UNKNOWN_RECIPE, PictureRecipe
from inferd.tasks.segment import MaskLayout, mask_layout
from inferd.tasks.selection import Selector

_PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
BODY = ("nose", *(f"{side}_{part}" for part in _PAIRED for side in ("left", "right")))

# The model places a skeleton on any picture; on one without a person its keypoints average less than this.
_THRESHOLD = 0.2


def fits_pose(outputs: Sequence[Tensor]) -> bool:
    return len(outputs) == 1 and core_shape(outputs[0]) == (len(BODY), 3)


def keypoint_names(count: int) -> tuple[str, ...]:
    return BODY if count == len(BODY) else tuple(map(str, range(count)))


def keypoints(names: Sequence[str], points: Sequence[Sequence[float]], geometry: Geometry) -> list[Result]:
    """From each one's x and y in the tensor, and perhaps its score."""
    found: list[Result] = []
    for name, (column, row, *score) in zip(names, points, strict=True):
        x, y = geometry.point(column, row)
        found.append({"name": name, "x": round(x, 4), "y": round(y, 4)})
        if score:
            found[-1]["score"] = round(min(1.0, max(0.0, score[0])), 4)
    return found


class Pose(PictureTask):
    threshold: float

    def __init__(self, model: ModelContext) -> None:
        self._maps, self._names = None, BODY
        if not fits_pose(model.outputs):
            self._maps = mask_layout(model)
            if self._maps is None or not self._maps.channels:
                raise misfit(
                    "pose", "MoveNet's one output of [1, 1, 17, 3], or a heatmap for each keypoint", model.outputs
                )
            count = self._maps.channels
            labels = Selector(model, count, threshold=0, max_results=0).labels
            self._names = tuple(label or str(at) for at, label in enumerate(labels)) or keypoint_names(count)
        float_movenet = self._maps is None and bool(model.inputs) and model.inputs[0].dtype == "float32"
        super().__init__(model, PictureRecipe(mean=0, std=1) if float_movenet else UNKNOWN_RECIPE)
        self.threshold = _THRESHOLD if model.bundle.spec.threshold is None else model.bundle.spec.threshold

    def finish(self, request: Request, outputs: Sequence[Array], context: Geometry | None) -> Result:
        values = dequantize(outputs[0], self.model.outputs[0].quantization)
        points = _peaks(values, self._maps) if self._maps else values.reshape(-1, 3)[:, [1, 0, 2]].tolist()
        score = sum(point[2] for point in points) / len(points)
        if not score >= (self.threshold if request.options.threshold is None else request.options.threshold):
            return result(context, "poses", [])
        pose = {"score": round(min(score, 1.0), 4), "keypoints": keypoints(self._names, points, context or AS_GIVEN)}
        return result(context, "poses", [pose])


def _peaks(values: Array, layout: MaskLayout) -> list[list[float]]:
    width, height, count, planar = layout
    maps = values.reshape(count, -1) if planar else values.reshape(-1, count).T
    rows, columns = np.divmod(maps.argmax(axis=1), width)
    scores = maps.max(axis=1)
    if scores.min() < -0.5 or scores.max() > 1.5:
        raise model_error("the heatmaps' peaks lie outside 0 to 1; export them with a sigmoid, or use `task: tensors`")
    points: list[list[float]] = np.stack([(columns + 0.5) / width, (rows + 0.5) / height, scores], axis=1).tolist()
    return points

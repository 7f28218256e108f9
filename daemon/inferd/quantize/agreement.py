"""How far two models' results agree, from 0 to 1, in the terms of their task.

Each measure gives what two results share and what they hold in all, so a file counts by how much is found in it.
"""

import base64
import io
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from PIL import Image

from inferd.inputs import Array
from inferd.util.boxes import iou

Result = dict[str, Any]
Share = tuple[float, float]
SCORE_FLOOR = 0.05  # boxes are asked for down to here, so that one near the threshold still finds its partner
_LEAST_OVERLAP = 0.5
_NEAR = 0.05  # of the picture's side, for a keypoint


def agreement(task: str, threshold: float, pairs: Iterable[tuple[Result, Result]]) -> float | None:
    """Of pairs of the original's result and the other's. None if neither finds anything."""
    shares = np.array([_MEASURES[task](ours, theirs, threshold) for ours, theirs in pairs]).sum(0)
    return float(np.nan_to_num(shares[0] / shares[1])) if shares[1] else None


def _common(ours: Array, theirs: Array) -> Share:
    return float(2 * np.minimum(ours, theirs).sum()), float(ours.sum() + theirs.sum())


def _classes(ours: Result, theirs: Result, _: float) -> Share:
    sides = [{each["class"]: each["score"] for each in result["classes"]} for result in (ours, theirs)]
    numbers = [*sides[0].keys() | sides[1].keys()]
    scores = np.array([[side.get(number, 0) for number in numbers] for side in sides], float)
    if scores.size and (scores[0].min() < 0 or scores[0].max() > 1):  # logits
        scores = np.exp(scores - scores.max(1, keepdims=True))
        scores /= scores.sum(1, keepdims=True)
    elif len(numbers) == 1:  # a lone sigmoid says as much by being low
        scores = np.hstack([scores, 1 - scores])
    return _common(scores[0], scores[1])


def _boxes(ours: Result, theirs: Result, threshold: float) -> Share:
    free, pairs = list(theirs["detections"]), []
    for found in ours["detections"]:  # the best chooses first, and takes the best
        partner = next((other for other in free if _is_same_object(found, other)), None)
        if partner:
            free.remove(partner)
        pairs.append((found["score"], partner["score"] if partner else 0))
    scores = np.array(pairs + [(0, other["score"]) for other in free], float).reshape(-1, 2)
    reported = scores[scores.max(1) >= threshold]
    return _common(reported[:, 0], reported[:, 1])


def _is_same_object(one: Result, other: Result) -> bool:
    if one["class"] != other["class"] or iou(one["box"], other["box"]) < _LEAST_OVERLAP:
        return False
    near, total = _points(one.get("keypoints", ()), other.get("keypoints", ()))
    return near >= total / 2


def _points(ours: Iterable[Result], theirs: Iterable[Result]) -> Share:
    near = total = 0.0
    for one, other in zip(ours, theirs, strict=True):
        weight = one.get("score") or 1
        near += weight * (max(abs(one[axis] - other[axis]) for axis in "xy") <= _NEAR)
        total += weight
    return near, total


def _poses(ours: Result, theirs: Result, threshold: float) -> Share:
    if ours["poses"] and theirs["poses"]:
        return _points(ours["poses"][0]["keypoints"], theirs["poses"][0]["keypoints"])
    return 0, sum(pose["score"] * len(pose["keypoints"]) for pose in ours["poses"] + theirs["poses"])


def _masks(ours: Result, theirs: Result, _: float) -> Share:
    """The commonest class is left out, or a model that saw only background would pass."""
    files = (
        each["mask"] if isinstance(each["mask"], bytes) else base64.b64decode(each["mask"]) for each in (ours, theirs)
    )
    one, other = (np.asarray(Image.open(io.BytesIO(file))).ravel() for file in files)
    background = np.bincount(one).argmax()
    shared = 2 * np.mean((one == other) & (one != background))
    return float(shared), float(np.mean(one != background) + np.mean(other != background))


def _nearness(ours: Array, theirs: Array) -> float:
    """1 less the error, as a share of the original's size."""
    if ours.shape != theirs.shape or ours.dtype.kind != "f":
        return float(np.mean(ours == theirs)) if ours.shape == theirs.shape else 0.0
    error = float(np.nan_to_num(np.linalg.norm(ours - theirs), nan=np.inf))
    size = float(np.linalg.norm(ours))
    return 1 - error / size if error < size else float(error == 0)


def _embeddings(ours: Result, theirs: Result, _: float) -> Share:
    one, other = (np.ravel(each["embedding"]).astype(float) for each in (ours, theirs))
    return float(2 * one @ other), float(one @ one + other @ other)


def _anomalies(ours: Result, theirs: Result, _: float) -> Share:
    return _nearness(*(np.array([each["score"]], float) for each in (ours, theirs))), 1


def _tensors(ours: Result, theirs: Result, _: float) -> Share:
    """Nothing says what the values mean. So each output counts, and each field of a short axis: a row's large
    numbers, such as pixels, must not hide that its small ones, such as scores, are lost."""
    worst = 1.0
    for name, values in ours["outputs"].items():
        one, other = np.squeeze(values), np.squeeze(theirs["outputs"][name])
        worst = min(worst, _nearness(one, other))
        if one.ndim == 2 and one.shape == other.shape and one.dtype.kind == "f":
            fields = zip(*((each if len(one) < len(one.T) else each.T) for each in (one, other)), strict=True)
            worst = min(worst, float(np.mean([_nearness(*pair) for pair in fields])))
    return worst, 1


def _estimates(old: Result, new: Result, threshold: float) -> Share:
    return _nearness(*(np.array([*result["values"].values()]) for result in (old, new))), 1


_MEASURES: dict[str, Callable[[Result, Result, float], Share]] = {
    "classify": _classes,
    "detect": _boxes,
    "pose": _poses,
    "segment": _masks,
    "embed": _embeddings,
    "anomaly": _anomalies,
    "text": lambda old, new, threshold: (float(old["text"] == new["text"]), 1),
    "regress": _estimates,
    "tensors": _tensors,
}

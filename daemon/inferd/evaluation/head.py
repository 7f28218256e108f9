"""A linear head over embeddings, taught from a few examples of each class.

It is linear discriminant analysis on vectors of length 1. That is the nearest centroid, after the directions in which
one class's examples differ from each other (light, pose, background) have been damped. A few examples say little of
those directions, so their covariance is shrunk most of the way to a sphere. Nothing is tuned on the user's files, which
keeps the cross-validated accuracy honest.
"""

import io
import zipfile
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from inferd.inputs import Array
from inferd.optimize.graph import Graph, GraphTensor, Operator
from inferd.optimize.tflite import options, write

_SHRINKAGE = 0.8
_FOLDS = 10


class Head(NamedTuple):
    weights: Array  # [classes, width]
    biases: Array

    def logits(self, embeddings: Array) -> Array:
        logits: Array = _unit(embeddings) @ self.weights.T + self.biases
        return logits


def teach(embeddings: Array, classes: Array) -> tuple[Head, Array]:
    """The head, and for each example the probabilities from a head that had not seen it.

    `classes` count from 0, and each has at least two examples.
    """
    held_out = np.empty((len(classes), classes.max() + 1))
    folds = _folds(classes)
    for fold in np.unique(folds):
        out = folds == fold
        held_out[out] = _fit(embeddings[~out], classes[~out]).logits(embeddings[out])
    head, sharpness = _fit(embeddings, classes), _sharpness(held_out, classes)
    return Head(head.weights * sharpness, head.biases * sharpness), np.exp(_log_softmax(held_out * sharpness))


def _unit(embeddings: Array) -> Array:
    unit: Array = embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-6)
    return unit


def _fit(embeddings: Array, classes: Array) -> Head:
    unit = _unit(embeddings.astype(np.float64))
    centroids = np.array([unit[classes == number].mean(0) for number in range(classes.max() + 1)])
    spread, middle = unit - centroids[classes], centroids.mean(0)
    sphere = (_SHRINKAGE * np.vdot(spread, spread) / unit.shape[1] + 1e-12) / (1 - _SHRINKAGE)
    weights = centroids - middle  # what all classes share is left out, so that float32 has digits for the rest
    if len(spread) > spread.shape[1]:
        weights = np.linalg.solve(spread.T @ spread / sphere + np.eye(spread.shape[1]), weights.T).T
    else:  # the same by Woodbury's identity, which needs only a matrix of examples by examples
        weights -= np.linalg.solve(spread @ spread.T + sphere * np.eye(len(spread)), spread @ weights.T).T @ spread
    return Head(weights, -(weights * (centroids + middle)).sum(1) / 2)


def _folds(classes: Array) -> Array:
    """Files that follow each other are often frames of one moment, so each class is cut into runs, not dealt out."""
    folds = np.empty(len(classes), int)
    for number, count in enumerate(np.bincount(classes)):
        folds[classes == number] = np.arange(count) * _FOLDS // count
    return folds


def _log_softmax(logits: Array) -> Array:
    shifted: Array = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return shifted


def _sharpness(held_out: Array, classes: Array) -> float:
    """The factor that makes scores true probabilities. By the rule of succession, no target is quite 1."""
    count, doubt = held_out.shape[1], 1 / (len(classes) + 2)
    targets = np.where(np.arange(count) == classes[:, None], 1 - doubt, doubt / (count - 1))
    factors = np.geomspace(0.01, 100, 200) / max(float(held_out.std(1).mean()), 1e-9)
    return float(max(factors, key=lambda factor: (targets * _log_softmax(held_out * factor)).sum()))


def head_file(head: Head, labels: Sequence[str]) -> bytes:
    """A .tflite of three standard operators, with the labels zipped on at its end as TFLite's metadata has them."""
    (count, width), model = head.weights.shape, Graph()
    embedding, unit, logits, scores = (model.add(GraphTensor((1, n), "float32")) for n in (width, width, count, count))
    weights, biases = (model.add(GraphTensor(values.shape, "float32", values=values)) for values in head)
    model.inputs, model.outputs = [embedding], [scores]
    model.operators = [
        Operator("L2_NORMALIZATION", [embedding], [unit], options("L2Norm")),
        Operator("FULLY_CONNECTED", [unit, weights, biases], [logits], options("FullyConnected")),
        Operator("SOFTMAX", [logits], [scores], options("Softmax", beta=1.0)),
    ]
    file = io.BytesIO(write(model))
    with zipfile.ZipFile(file, "a") as packed:
        lines = (f"{number} {' '.join(label.split())}\n" for number, label in enumerate(labels))
        packed.writestr(zipfile.ZipInfo("labels.txt"), "".join(lines))
    return file.getvalue()

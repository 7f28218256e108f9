"""A linear head over embeddings, taught from a few examples of each class.

It is linear discriminant analysis on vectors of length 1. That is the nearest centroid, after the directions in which
one class's examples differ from each other (light, pose, background) have been damped. A few examples say little of
those directions, so their covariance is shrunk most of the way to a sphere. Nothing is tuned on the user's files, which
keeps the cross-validated accuracy honest.

An open head also knows how far from its centroid each class reaches. What lies beyond is `unknown`.
"""

import io
import zipfile
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from inferd.formats.labels import OPEN_HEAD
from inferd.inputs import Array
from inferd.optimize.graph import Graph, GraphTensor, Operator
from inferd.optimize.tflite import options, write
from inferd.protocol.replies import UNKNOWN

_SHRINKAGE = 0.8
_FOLDS = 10
_TOWARDS_OTHERS = 0.35  # of the way from a class's own distance to that of its neighbours' examples: how far it reaches
_ALONE, _FARTHEST = 2.0, 0.6  # times its own distance, and at most, for a class without neighbours
_OWN_WITHIN = 0.95  # of the held-out examples, at least
_PRIOR_EXAMPLES = 5  # the weight of all classes' mean distance in that of one


class Head(NamedTuple):
    weights: Array  # [classes, width]
    biases: Array

    def logits(self, embeddings: Array) -> Array:
        logits: Array = _unit(embeddings) @ self.weights.T + self.biases
        return logits


class Reach(NamedTuple):
    """Distances are 1 less the cosine."""

    centroids: Array  # [classes, width], of length 1
    limits: Array
    softness: Array  # of each limit

    @property
    def tests(self) -> list[Head]:
        """Each gives above 0 for a class that it accepts.

        The second is for examples that are all of one moment. Another light then moves a picture far from every class,
        but leaves it twice as near to its own as to that one's neighbour.
        """
        centroids, softness = self.centroids, self.softness
        tests = [Head(centroids / softness[:, None], (self.limits - 1) / softness)]
        if len(centroids) > 1:
            neighbours = centroids[(centroids @ centroids.T - 3 * np.eye(len(centroids))).argmax(1)]
            tests.append(Head((centroids - neighbours / 2) / softness[:, None], -0.5 / softness))
        return tests

    def margins(self, embeddings: Array) -> Array:
        """Above 0 within a class's reach."""
        margins: Array = np.max([test.logits(embeddings) for test in self.tests], axis=0)
        return margins


def reach_of(embeddings: Array, classes: Array) -> tuple[Reach, Array]:
    """The reach, and for each example whether it would lie beyond that, had the head not seen it."""
    unit, counts, folds = _unit(embeddings.astype(np.float64)), np.bincount(classes), _folds(classes)
    centroids, own = (
        _unit(np.array([unit[classes == number].sum(0) for number in range(len(counts))])),
        np.empty(len(unit)),
    )
    for fold in np.unique(folds):
        out = folds == fold
        rest = _unit(np.array([unit[~out & (classes == number)].sum(0) for number in range(len(counts))]))
        own[out] = np.maximum(1 - (unit[out] * rest[classes[out]]).sum(1), 1e-6)
    usual = (np.bincount(classes, own) + _PRIOR_EXAMPLES * own.mean()) / (counts + _PRIOR_EXAMPLES)
    if len(counts) > 1:
        others = np.where(np.arange(len(counts)) == classes[:, None], np.inf, 1 - unit @ centroids.T).min(1).mean()
        limits = usual + _TOWARDS_OTHERS * np.maximum(others - usual, 0)
    else:
        limits = np.minimum(_ALONE * usual, _FARTHEST)
    limits = np.maximum(limits, usual * max(float(np.quantile(own / usual[classes], _OWN_WITHIN)), 1.05))
    return Reach(centroids, limits, (limits - usual) / 4), own > limits[classes]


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
    if count == 1:
        return 1.0
    targets = np.where(np.arange(count) == classes[:, None], 1 - doubt, doubt / (count - 1))
    factors = np.geomspace(0.01, 100, 200) / max(float(held_out.std(1).mean()), 1e-9)
    return float(max(factors, key=lambda factor: (targets * _log_softmax(held_out * factor)).sum()))


def head_file(head: Head, labels: Sequence[str], reach: Reach | None = None) -> bytes:
    """A .tflite of standard operators, with the labels zipped on at its end as TFLite's metadata has them.

    With `reach` it has one more score, for `unknown`, which is what the classes leave once each is held to its reach.
    """
    (count, width), model = head.weights.shape, Graph()

    def apply(operator: str, settings: object, inputs: Sequence[int], length: int = count) -> int:
        model.operators.append(
            Operator(operator, [*inputs], [out := model.add(GraphTensor((1, length), "float32"))], settings)
        )
        return out

    def linear(source: int, weights: Array, biases: Array) -> int:
        constants = [model.add(GraphTensor(values.shape, "float32", values=values)) for values in (weights, biases)]
        return apply("FULLY_CONNECTED", options("FullyConnected"), [source, *constants], len(biases))

    model.inputs = [model.add(GraphTensor((1, width), "float32"))]
    unit = apply("L2_NORMALIZATION", options("L2Norm"), model.inputs, width)
    scores = apply("SOFTMAX", options("Softmax", beta=1.0), [linear(unit, *head)])
    if reach is not None:
        margins, *second = (linear(unit, *test) for test in reach.tests)
        margins = apply("MAXIMUM", None, [margins, *second]) if second else margins
        known = apply("MUL", options("Mul"), [scores, apply("LOGISTIC", None, [margins])])
        rest = apply("RELU", None, [linear(known, -np.ones((1, count)), np.ones(1))], 1)
        scores, labels = (
            apply("CONCATENATION", options("Concatenation", axis=1), [known, rest], count + 1),
            [*labels, UNKNOWN],
        )
    model.outputs = [scores]
    file = io.BytesIO(write(model))
    with zipfile.ZipFile(file, "a") as packed:
        lines = (f"{number} {' '.join(label.split())}\n" for number, label in enumerate(labels))
        packed.writestr(zipfile.ZipInfo("labels.txt"), "".join(lines))
        if reach is not None:
            packed.writestr(zipfile.ZipInfo(OPEN_HEAD), '{"version": 1}')
    return file.getvalue()

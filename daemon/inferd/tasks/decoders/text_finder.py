"""PP-OCR's text finder, a DBNet. It gives each pixel's chance of lying in the shrunken core of a line."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from inferd import _native
from inferd.formats.description import Description, Tensor
from inferd.inputs import Array, polygons
from inferd.tasks.base import ModelContext
from inferd.tasks.decoders.base import Clue, Decoder, Found, check_scores, real
from inferd.tasks.picture_task import Canvas, core_shape
from inferd.tasks.recipes import PictureRecipe
from inferd.tasks.selection import Selection, is_allowed

_CORE = 0.3
_GROWTH = 1.6  # times a core's area over its perimeter: how far its line reaches beyond it
_THINNEST, _MOST_CORES = 3, 1000


def is_text_finder(file: Description) -> bool:
    is_one_map = [(len(tensor.shape), tensor.shape[1:2], tensor.role) for tensor in file.outputs] == [
        (4, (1,), "probabilities")
    ]
    return is_one_map and file.is_paddles and "ConvTranspose" in file.operator_names


class TextFinder(Decoder):
    recipe = PictureRecipe("pad", 0, 127.5, 127.5, bgr=True)
    classes = 1
    polygons = any_size = True
    most_results = 100

    def __init__(self, tensor: Tensor, clue: Clue) -> None:
        self._tensor, self.scores, self.clue = tensor, [tensor], clue

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        maps = [core_shape(tensor) for tensor in model.outputs]
        if canvas.channels != 3 or maps != [(canvas.height, canvas.width)]:
            return None
        return cls(model.outputs[0], Clue.GRAPH if is_text_finder(model.file) else Clue.NONE)

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        chances, found = real(outputs[0], self._tensor).squeeze(), list[Found]()
        cores = _native.outlines((chances > _CORE) - np.float32(0.5), 0.5) if is_allowed(0, selection[4]) else []
        for outline in sorted(cores, key=len, reverse=True)[:_MOST_CORES]:
            corners = polygons.enclosing_rectangle(np.array(outline))
            width, height = polygons.sides_of(corners)
            if min(width, height) < _THINNEST:
                continue
            axes = np.array([(corners[1] - corners[0]) / width, (corners[3] - corners[0]) / height])
            if (score := _mean_within(chances, corners, axes, (width, height))) >= selection[0]:
                width, height = width - 1, height - 1  # its makers measure between the centres of pixels
                reach = _GROWTH * width * height / (2 * (width + height)) - 0.5
                grown = corners + reach * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) @ axes
                polygon = grown / chances.shape[::-1]
                found.append(
                    (0, score, [*polygon.min(axis=0).tolist(), *polygon.max(axis=0).tolist()], polygon.tolist())
                )
        return sorted(found, key=lambda one: -one[1])[: selection[3] or None]

    def verified(self, outputs: Sequence[Array]) -> Decoder:
        check_scores(real(outputs[0], self._tensor))
        return self


def _mean_within(chances: Array, corners: Array, axes: Array, sides: tuple[float, float]) -> float:
    (left, top), (right, bottom) = np.maximum(corners.min(axis=0), 0).astype(int), corners.max(axis=0).astype(int) + 1
    patch = chances[top:bottom, left:right]
    centres = np.moveaxis(np.indices(patch.shape)[::-1], 0, -1) + np.array([left, top]) + 0.5
    places = (centres - corners[0]) @ axes.T
    inside = ((places >= 0) & (places <= sides)).all(axis=-1)
    return float(patch[inside].mean()) if inside.any() else 0.0

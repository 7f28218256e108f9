"""Edge Impulse's FOMO: class scores for each cell of 8 pixels. Touching cells of one class are one object."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from inferd.inputs import Array
from inferd.tasks.base import ModelContext
from inferd.tasks.classify import holds_probabilities
from inferd.tasks.decoders.base import Clue, Decoder, Found, best_of, real
from inferd.tasks.picture_task import Canvas
from inferd.tasks.recipes import UNIT
from inferd.tasks.selection import Selection, is_allowed

_CELL = 8


class Fomo(Decoder):
    recipe = UNIT
    threshold = 0.4  # as on OpenMV's cameras: an object that straddles cells scores little in each
    background = True

    def __init__(self, model: ModelContext) -> None:
        self._output = model.outputs[0]
        self.classes, self.scores = self._output.shape[3], model.outputs

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        match [tensor.shape for tensor in model.outputs]:
            case [(1, rows, columns, classes)] if classes > 1 and 1 < canvas.width // columns == canvas.height // rows:
                decoder, operators = cls(model), model.file.operator_names
                # A network that gives masks scales its features back up, and heatmaps come from a sigmoid.
                softmax = holds_probabilities(model.outputs[0]) and (
                    "Softmax" in operators or "Sigmoid" not in operators
                )
                if not (
                    softmax
                    and "Resize" not in operators
                    and (columns, rows) == (canvas.width // _CELL, canvas.height // _CELL)
                ):
                    decoder.clue = Clue.NONE
                return decoder if holds_probabilities(model.outputs[0]) else None
        return None

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        scores = real(outputs[0][0], self._output)
        height, width, _ = scores.shape
        # However low the threshold, a cell that the model all but rules out must not join two objects.
        rows, columns, numbers = np.nonzero(scores[..., 1:] >= max(selection[0], 0.01))
        spots = zip((numbers + 1).tolist(), rows.tolist(), columns.tolist(), strict=True)
        cells = dict(zip(spots, scores[rows, columns, numbers + 1].tolist(), strict=True))
        found: list[Found] = []
        while cells:
            (number, row, column), score = cells.popitem()
            patch = [(row, column)]
            for y, x in patch:
                for near in ((y + down, x + across) for down in (-1, 0, 1) for across in (-1, 0, 1)):
                    if (other := cells.pop((number, *near), None)) is not None:
                        patch.append(near)
                        score = max(score, other)
            if is_allowed(number, selection[4]):
                ys, xs = zip(*patch, strict=True)
                box = (min(xs) / width, min(ys) / height, (max(xs) + 1) / width, (max(ys) + 1) / height)
                found.append((number, score, box, None))
        return best_of(found, selection, tuned)

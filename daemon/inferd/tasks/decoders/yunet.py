"""YuNet: faces with five landmarks. Each stride has two scores, a box and the landmarks."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from inferd.inputs import Array
from inferd.tasks.base import ModelContext
from inferd.tasks.decoders.base import FACE_POINTS, Decoder, Found, check_scores, real, suppressed
from inferd.tasks.decoders.grids import USUAL_STRIDES, Grid, cell_count
from inferd.tasks.picture_task import Canvas
from inferd.tasks.recipes import PictureRecipe
from inferd.tasks.selection import Selection

OUTPUT_NAMES = {f"{kind}_{stride}" for kind in ("cls", "obj", "bbox", "kps") for stride in USUAL_STRIDES}
_FIELDS = (1, 1, 4, 10)


class YuNet(Decoder):
    recipe = PictureRecipe("pad", 0, 0, 1, bgr=True)
    classes = 1
    keypoints = FACE_POINTS

    def __init__(self, model: ModelContext, canvas: Canvas, places: Sequence[int]) -> None:
        self._outputs, self._grid, self._places = model.outputs, Grid(canvas, USUAL_STRIDES), places
        self.scores = [tensor for tensor in model.outputs if tensor.shape[2] == 1]

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        """By shapes, since converters rename outputs. The two scores are multiplied, so either may come first."""
        shapes = [tensor.shape for tensor in model.outputs]
        if any(len(shape) != 3 for shape in shapes):
            return None
        places = sorted(range(len(shapes)), key=lambda at: (-shapes[at][1], shapes[at][2]))
        wanted = [(1, cell_count(canvas, stride), fields) for stride in USUAL_STRIDES for fields in _FIELDS]
        return cls(model, canvas, places) if [shapes[at] for at in places] == wanted else None

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        scores = self._joined(outputs, 0) * self._joined(outputs, 1)
        rows = np.flatnonzero(scores >= selection[0])
        if not len(rows):
            return []
        found = suppressed(self._grid.boxes(rows, self._joined(outputs, 2)[rows]), scores[rows], selection)
        rows = rows[[each[3] for each in found]]
        points = self._grid.points(rows, self._joined(outputs, 3)[rows].reshape(-1, len(self.keypoints), 2))
        return [(*each[:3], spots) for each, spots in zip(found, points.tolist(), strict=True)]

    def verified(self, outputs: Sequence[Array]) -> Decoder:
        check_scores(np.concatenate([self._joined(outputs, kind) for kind in (0, 1)]))
        return self

    def _joined(self, outputs: Sequence[Array], kind: int) -> Array:
        return np.concatenate([real(outputs[at][0], self._outputs[at]) for at in self._places[kind :: len(_FIELDS)]])

"""BlazeFace: a box and six keypoints for each face."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from inferd import _native
from inferd.formats.description import Tensor
from inferd.inputs import Array
from inferd.tasks.base import ModelContext
from inferd.tasks.decoders.base import Decoder, Found, real
from inferd.tasks.picture_task import Canvas, core_shape, readable
from inferd.tasks.recipes import PictureRecipe
from inferd.tasks.selection import Selection

# By the number of anchors: each grid's side, and its anchors a cell. The short-range model, then the full-range one.
_GRIDS = {896: ((16, 2), (8, 6)), 2304: ((48, 1),)}
_FIELDS = 16


class BlazeFace(Decoder):
    recipe = PictureRecipe("letterbox", 0, 127.5, 127.5)
    classes = 1
    keypoints = ("right_eye", "left_eye", "nose", "mouth", "right_ear", "left_ear")
    logits = True

    def __init__(self, canvas: Canvas, outputs: Sequence[Tensor], rows: int, parts: Sequence[int]) -> None:
        self._canvas, self._outputs = canvas, outputs
        shapes = [core_shape(tensor) for tensor in outputs]
        self._logits = [shapes.index((part,)) for part in parts]
        self.scores = [outputs[place] for place in self._logits]
        self._boxes = [shapes.index((part, _FIELDS)) for part in parts]
        grids = [((np.indices((side, side)).T + 0.5) / side, each) for side, each in _GRIDS[rows]]
        centers = [grid.reshape(-1, 2).repeat(each, axis=0) for grid, each in grids]
        self._centers = np.ascontiguousarray(np.concatenate(centers), np.float32)

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        """The logits and the boxes are an output each, or one for each grid."""
        shapes = sorted(core_shape(tensor) for tensor in model.outputs)
        for rows, grids in _GRIDS.items():
            for parts in ([rows], [side * side * each for side, each in grids]):
                if shapes == sorted(shape for part in parts for shape in ((part,), (part, _FIELDS))):
                    return cls(canvas, model.outputs, rows, parts)
        return None

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        logits, boxes = self._joined(outputs, self._logits, 1), self._joined(outputs, self._boxes, _FIELDS)
        return _native.blazeface(*logits, *boxes, self._centers, self._canvas.width, self._canvas.height, selection)

    def _joined(self, outputs: Sequence[Array], places: Sequence[int], fields: int) -> tuple[Array, tuple[float, int]]:
        if len(places) == 1:
            return readable(outputs[places[0]].reshape(-1, fields), self._outputs[places[0]])
        return np.concatenate([real(outputs[at].reshape(-1, fields), self._outputs[at]) for at in places]), (0.0, 0)

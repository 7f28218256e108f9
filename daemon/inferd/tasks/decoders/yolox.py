"""YOLOX: a row for each cell, with an offset, a size's logarithm, an objectness and the scores."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from inferd.inputs import Array
from inferd.tasks.base import ModelContext
from inferd.tasks.decoders.base import Belied, Clue, Decoder, Found, check_scores, real, suppressed
from inferd.tasks.decoders.grids import Grid, is_trained, strides_for, sweeps
from inferd.tasks.decoders.yolo import COCO_CLASSES
from inferd.tasks.decoders.yolo_tables import RawTable
from inferd.tasks.picture_task import Canvas, span_of
from inferd.tasks.recipes import PictureRecipe
from inferd.tasks.selection import Selection, label_count


class YoloX(Decoder):
    recipe = PictureRecipe("corner", 114, 0, 1, bgr=True)
    convolutional = True

    def __init__(self, model: ModelContext, canvas: Canvas, strides: Sequence[int]) -> None:
        self._table = RawTable(model, canvas, model.outputs[0], False, True)
        self.classes, self.tables = self._table.classes, model.outputs
        operators = model.file.operator_names
        self._grid = None if "Exp" in operators else Grid(canvas, strides)  # an export may place the boxes itself
        if "task" in model.file.ultralytics or "Softmax" in operators:
            self.clue = Clue.NONE
        elif labels := label_count(model):
            self.clue = Clue.GRAPH if labels == self.classes else Clue.NONE
        else:
            seen = is_trained(model) and not model.file.edgetpu and self.classes != COCO_CLASSES - 1
            self.clue = Clue.GRAPH if seen or self.classes == COCO_CLASSES else Clue.NONE

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        match [tensor.shape for tensor in model.outputs]:
            case [(1, rows, fields)] if fields > 5 and (strides := strides_for(canvas, rows)):
                return cls(model, canvas, strides)
        return None

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        table = self._table
        if self._grid is None:
            return table.in_fractions(table.select(outputs[0], selection, tuned))
        rows = np.flatnonzero(table.field(outputs[0], 4) >= selection[0])
        fields = real(table.rows(outputs[0])[rows], table.tensor)
        return suppressed(self._grid.boxes(rows, fields), fields[:, 5:] * fields[:, 4:5], selection)

    def verified(self, outputs: Sequence[Array]) -> Decoder:
        table, output = self._table, outputs[0]
        if self._grid is None:
            table.check(output)
            return self
        if (span := span_of(table.tensor)) and span[1] < 2:
            raise Belied(
                f"the model's output was quantised for {span[0]:.3g} to {span[1]:.3g}, which cuts off its boxes' sizes",
                "quantise it again with a float output",
            )
        if table.telling(output) and _placed(table, output):
            raise Belied(
                "the model's boxes are placed on the picture already, which a YOLOX's are not",
            )
        check_scores(real(table.rows(output)[:, 4:], table.tensor))
        return self


def _placed(table: RawTable, output: Array) -> bool:
    return sweeps(table.field(output, 0), table.canvas.width) and sweeps(table.field(output, 1), table.canvas.height)

"""The two forms of a YOLO's main output, a table with a row for each box. Extra fields may end a row."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from inferd import _native
from inferd.formats.description import Tensor
from inferd.formats.labels import MAX_CLASSES
from inferd.inputs import Array
from inferd.tasks.base import ModelContext
from inferd.tasks.decoders.base import Belied, Clue, Found, best_of, check_scores, real
from inferd.tasks.decoders.grids import PIXELS_FROM, is_trained, strides_for, sweeps
from inferd.tasks.picture_task import Canvas, core_shape, readable
from inferd.tasks.selection import Selection, is_allowed

USUAL_LENGTHS = (100, 300)  # of a finished table
_LONGEST = 1000
_ORDERS = ((True, False), (False, True), (False, False), (True, True))  # channels first, objectness; usual ones first


class BoxTable(ABC):
    classes: int | None
    extra: int  # fields a row, after those of the box and its class
    channels_first = False

    def __init__(self, canvas: Canvas, tensor: Tensor) -> None:
        self.canvas, self.tensor = canvas, tensor

    @abstractmethod
    def rows(self, output: Array) -> Array:
        """The output as [boxes, fields], as stored."""

    @abstractmethod
    def select(self, output: Array, selection: Selection, tuned: bool) -> Sequence[Found]:
        """Detections in the model's own units, each ending in its row."""

    @abstractmethod
    def check(self, output: Array) -> None:
        """Raises `model_error` if the output for a blank picture is no such table."""

    def extras(self, output: Array, found: Sequence[Found]) -> Array:
        return real(self.rows(output)[[each[3] for each in found], -self.extra :], self.tensor)

    def in_fractions(self, found: Sequence[Found]) -> Sequence[Found]:
        """No file says whether its boxes are in pixels, but their values do."""
        if not any(max(box[0] + box[2], box[1] + box[3]) > 2 * PIXELS_FROM for _, _, box, _ in found):
            return found
        width, height, *_ = self.canvas
        return [
            (number, score, (left / width, top / height, right / width, bottom / height), row)
            for number, score, (left, top, right, bottom), row in found
        ]


class RawTable(BoxTable):
    """Every candidate: its centre and size, perhaps an objectness, and a score for each class."""

    classes: int

    def __init__(self, model: ModelContext, canvas: Canvas, tensor: Tensor, first: bool, objectness: bool) -> None:
        super().__init__(canvas, tensor)
        self._in_doubt = is_trained(model) and "task" not in model.file.ultralytics
        self.channels_first, self.objectness = first, objectness
        self.length, fields = core_shape(tensor)[:: -1 if first else 1]
        self._shape = (fields, -1) if first else (-1, fields)  # a rewrite leaves out rows that have no score
        self.classes, self.extra = fields - 4 - objectness, 0
        self.on_grid = strides_for(canvas, self.length / (3 if objectness else 1)) is not None

    def with_extra(self, extra: int) -> "RawTable | None":
        if not 0 < extra < self.classes:
            return None
        self.classes, self.extra = self.classes - extra, extra
        return self

    def rows(self, output: Array) -> Array:
        return output.reshape(self._shape).T if self.channels_first else output.reshape(self._shape)

    def select(self, output: Array, selection: Selection, tuned: bool) -> Sequence[Found]:
        stored = readable(output.reshape(self._shape), self.tensor)
        return _native.yolo(*stored, selection, self.channels_first, self.objectness, self.classes)

    def telling(self, output: Array) -> bool:
        """Whether the output for a blank picture can show what its fields are, where no metadata does."""
        return self._in_doubt and self.length >= 64 and bool(np.mean(self.field(output, 2) != 0) > 0.5)

    def field(self, output: Array, place: int) -> Array:
        return real(self.rows(output)[:, place], self.tensor)

    def check(self, output: Array) -> None:
        scores = self.rows(output)[:, 4 : 4 + self.objectness + self.classes]
        if self.telling(output):
            x, y, width = (self.field(output, place) for place in range(3))
            if not (sweeps(x, self.canvas.width) and sweeps(y, self.canvas.height)):
                raise Belied("the model's boxes are not placed on the picture, as a YOLO's are (a YOLOX's are not)")
            if sweeps(width, self.canvas.width) and np.corrcoef(x, width)[0, 1] > 0.9:
                raise Belied("the model gives corners, where a YOLO gives a centre and a size", "export it again")
        check_scores(real(np.array([scores.min(), scores.max()]), self.tensor))


def raw_tables(model: ModelContext, canvas: Canvas, tensor: Tensor) -> list[RawTable]:
    """Each way to read `tensor`, those that fit the grids first. YOLOv5 has three candidates a cell, later ones one."""
    if len(core_shape(tensor)) != 2:
        return []
    tables = [RawTable(model, canvas, tensor, *order) for order in _ORDERS]
    tables.sort(key=lambda table: not table.on_grid)
    return [table for table in tables if table.classes > 0]


class FinishedTable(BoxTable):
    """The boxes that the model chose itself, with NMS or trained to need none: corners, score and class."""

    def __init__(self, model: ModelContext, canvas: Canvas, tensor: Tensor) -> None:
        super().__init__(canvas, tensor)
        self.extra = tensor.shape[-1] - 6
        notes, length = model.file.ultralytics, tensor.shape[1]
        self.classes = len(notes.get("names", ())) or None
        gridded = any(table.on_grid for table in raw_tables(model, canvas, tensor))
        if notes.get("end2end") or notes.get("args", {}).get("nms"):
            self.clue = Clue.METADATA
        elif "NonMaxSuppression" in model.file.operator_names:  # which many families' exports end in, in many orders
            self.clue = Clue.GRAPH if notes or tensor.name == "output0" else Clue.NONE
        elif "TopK" in model.file.operator_names:
            self.clue = Clue.GRAPH
        else:
            self.clue = Clue.SHAPES if length in USUAL_LENGTHS or not gridded else Clue.NONE

    def rows(self, output: Array) -> Array:
        return output.reshape(-1, 6 + self.extra)

    def select(self, output: Array, selection: Selection, tuned: bool) -> Sequence[Found]:
        table = real(self.rows(output)[:, :6], self.tensor)
        rows = np.flatnonzero((table[:, 4] >= selection[0]) & np.isfinite(table).all(axis=1))
        found: list[Found] = []
        for row, (*box, score, number) in zip(rows.tolist(), table[rows].tolist(), strict=True):
            self._check_class(number)
            if is_allowed(round(number), selection[4]):
                found.append((round(number), score, box, row))
        return best_of(found, selection, tuned)

    def check(self, output: Array) -> None:
        table = real(self.rows(output)[:, :6], self.tensor)
        check_scores(table[:, 4])
        for number in table[:, 5].tolist():
            self._check_class(number)

    def _check_class(self, number: float) -> None:
        if not -0.5 < number < MAX_CLASSES or abs(number - round(number)) > 0.13:
            raise Belied(f"a row of the model's output has {number:.3g} where an end-to-end YOLO has a class number")


def finished_table(model: ModelContext, canvas: Canvas, tensor: Tensor) -> FinishedTable | None:
    match tensor.shape:
        case (1, length, fields) if 6 <= fields < 256 and (
            length <= _LONGEST or not raw_tables(model, canvas, tensor)[0].on_grid
        ):
            return FinishedTable(model, canvas, tensor)
    return None

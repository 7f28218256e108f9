"""Ultralytics' detectors and their kin: YOLOv5 to YOLO26."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from inferd.inputs import Array
from inferd.protocol.replies import CORNERS
from inferd.tasks.base import ModelContext
from inferd.tasks.decoders.base import FACE_POINTS, Belied, Clue, Decoder, Found, corners_of, real, suppressed
from inferd.tasks.decoders.grids import PIXELS_FROM, sweeps
from inferd.tasks.decoders.yolo_tables import USUAL_LENGTHS, BoxTable, RawTable, finished_table, raw_tables
from inferd.tasks.picture_task import Canvas, core_shape
from inferd.tasks.recipes import ULTRALYTICS
from inferd.tasks.selection import Selection, label_count

COCO_CLASSES = 80
_BLANK_SCORE = 0.05  # no class averages more on a blank picture


class YoloBase(Decoder):
    recipe = ULTRALYTICS
    prunes = convolutional = True

    def __init__(self, table: BoxTable, clue: Clue) -> None:
        self._table, self.clue = table, clue
        self.classes, self.tables = table.classes, (table.tensor,)

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        return self._table.in_fractions(self._table.select(outputs[0], selection, tuned))

    def verified(self, outputs: Sequence[Array]) -> Decoder:
        self._table.check(outputs[0])
        return self


def likeliest_table(model: ModelContext, canvas: Canvas) -> RawTable | None:
    """By the number of candidates or, where the grids are unusual, of classes: the labels', or else COCO's."""
    tables = raw_tables(model, canvas, model.outputs[0]) if len(model.outputs) == 1 else []
    if not tables or core_shape(model.outputs[0]) in [(length, 6) for length in USUAL_LENGTHS]:
        return None
    classes = label_count(model) or COCO_CLASSES
    best = max(tables, key=lambda table: (table.on_grid, table.classes == classes))
    return best if best.on_grid or best.classes == classes else None


class Yolo(YoloBase):
    """YOLOv8, v9, 11 and 12: a box and a score for each class."""

    objectness = False
    _table: RawTable
    _counted = True  # something besides the shapes says how many classes there are

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        best = likeliest_table(model, canvas)
        if best and best.objectness == cls.objectness:
            decoder = cls(best, _clue(model, best))
            decoder._counted = bool(model.bundle.spec.decoder or label_count(model))
            return decoder
        # YOLOv6 has an objectness, and one candidate a cell.
        tables = raw_tables(model, canvas, model.outputs[0]) if len(model.outputs) == 1 else []
        for table in tables if cls.objectness or not (best and best.on_grid) else ():
            if table.objectness == cls.objectness and table.length > table.classes + 5:
                return cls(table, Clue.NONE)
        return None

    def verified(self, outputs: Sequence[Array]) -> Decoder:
        table, output = self._table, outputs[0]
        if not (self._counted or self.objectness) and table.telling(output):
            fields = [table.field(output, 4 + number) for number in range(table.classes)]
            if any(sweeps(field, table.canvas.width) for field in fields):
                raise Belied("some of the model's class scores look like keypoints")
            table.check(output)
            if odd := [number for number, field in enumerate(fields) if np.abs(field).mean() > _BLANK_SCORE]:
                raise Belied(
                    f"class {odd[0]} scores all over a blank picture, so it may be an angle or an objectness",
                )
        return super().verified(outputs)


class YoloV5(Yolo):
    """YOLOv5, v6 and v7: an objectness comes before the scores."""

    objectness = True

    def verified(self, outputs: Sequence[Array]) -> Decoder:
        table = self._table
        if not self._counted and table.telling(outputs[0]) and (points := Landmarks.count_in(table, outputs[0])):
            return Landmarks(table, points, self.clue).verified(outputs)
        return super().verified(outputs)


class Landmarks(YoloBase):
    """YOLOv5-face, and the plate finders that follow it: four or five points lie between objectness and scores."""

    _table: RawTable

    def __init__(self, table: RawTable, points: int, clue: Clue) -> None:
        super().__init__(table, clue)
        self.classes: int = table.classes - 2 * points
        self.keypoints = CORNERS if points == len(CORNERS) else FACE_POINTS

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        table, labels = likeliest_table(model, canvas), label_count(model)
        if table is None or not table.objectness or table.classes <= 8 or "task" in model.file.ultralytics:
            return None
        if labels and table.classes - labels in (8, 10):
            return cls(table, (table.classes - labels) // 2, Clue.GRAPH)
        return cls(table, 4, Clue.NONE) if model.bundle.spec.decoder == "yolov5_landmarks" and not labels else None

    @staticmethod
    def count_in(table: RawTable, blank: Array) -> int:
        """By the fields that follow each box over a blank picture."""
        sides = (table.canvas.width, table.canvas.height) * 5
        swept = [sweeps(table.field(blank, 5 + at), side) for at, side in enumerate(sides[: table.classes - 1])]
        return 5 if swept == [True] * 10 else 4 if swept[:8] == [True] * 8 else 0

    def verified(self, outputs: Sequence[Array]) -> Decoder:
        if not (points := self.count_in(self._table, outputs[0])):
            raise Belied("the model has no points where a YOLOv5 with landmarks has them, or its `labels` are too few")
        return Landmarks(self._table, points, self.clue)

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        table = self._table
        rows = real(table.rows(outputs[0])[table.field(outputs[0], 4) >= selection[0]], table.tensor)
        places = np.delete(rows[:, : -self.classes], 4, axis=1).reshape(len(rows), 2 + len(self.keypoints), 2)
        if places[:, 0].max(initial=0) > PIXELS_FROM:
            places = places / (table.canvas.width, table.canvas.height)
        found = suppressed(corners_of(places[:, 0], places[:, 1]), rows[:, 4:5] * rows[:, -self.classes :], selection)
        return [(*each[:3], places[each[3], 2:].tolist()) for each in found]


def _clue(model: ModelContext, table: RawTable) -> Clue:
    notes = model.file.ultralytics
    if "task" in notes:
        agrees = notes["task"] == "detect" and len(notes.get("names", ())) in (0, table.classes)
        if not agrees or notes.get("end2end"):
            return Clue.NONE
        if table.on_grid:
            return Clue.METADATA
    chooses = model.file.operator_names & {"TopK", "NonMaxSuppression"}
    return Clue.NONE if chooses and not table.on_grid else Clue.SHAPES


class EndToEnd(YoloBase):
    """YOLOv10, YOLO26, and any export with NMS inside."""

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        table = finished_table(model, canvas, model.outputs[0]) if len(model.outputs) == 1 else None
        if table is None or table.extra:
            return None
        notes = model.file.ultralytics
        other = notes.get("task", "detect") != "detect" or len(model.inputs) > 1 or is_rt_detr(model)
        return cls(table, Clue.NONE if other else table.clue)


def is_rt_detr(model: ModelContext) -> bool:
    """Ultralytics exports its transformer in a YOLO's shapes."""
    said = model.file.ultralytics.get("description", "").lower().replace("-", "")
    return "rtdetr" in said or "GridSample" in model.file.operator_names

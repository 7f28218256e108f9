"""YOLOs that give more than a box: keypoints, an instance's outline, or the box's angle."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from inferd import _native
from inferd.formats.description import Tensor
from inferd.inputs import Array
from inferd.tasks.base import ModelContext
from inferd.tasks.decoders.base import Belied, Clue, Decoder, Found, real
from inferd.tasks.decoders.grids import PIXELS_FROM, sweeps
from inferd.tasks.decoders.yolo import Yolo, YoloBase, YoloV5
from inferd.tasks.decoders.yolo_tables import BoxTable, FinishedTable, RawTable, finished_table, raw_tables
from inferd.tasks.picture_task import Canvas
from inferd.tasks.pose import BODY, keypoint_names
from inferd.tasks.selection import Selection, label_count

_TOLERANCE = 0.1  # cells of the mask by which a polygon may cut a corner
_MOST_TURNED = 2000  # candidates that compete


def _table(model: ModelContext, canvas: Canvas, tensor: Tensor, extra: int) -> BoxTable | None:
    """The main output, whose rows end in `extra` fields."""
    finished = finished_table(model, canvas, tensor)
    if finished and finished.extra == extra and finished.clue:
        return finished
    raw = next(iter(raw_tables(model, canvas, tensor)), None)
    return raw.with_extra(extra) if raw and raw.on_grid else None


def _clue(model: ModelContext, task: str, table: BoxTable, unsaid: Clue) -> Clue:
    notes = model.file.ultralytics
    if "task" not in notes:
        return unsaid
    agrees = notes["task"] == task and len(notes.get("names", ())) in (0, table.classes)
    return Clue.METADATA if agrees and not (notes.get("end2end") and isinstance(table, RawTable)) else Clue.NONE


class YoloPose(YoloBase):
    _otherwise: Decoder | None = None  # what the model is if its keypoints turn out to be classes

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        if len(model.outputs) != 1:
            return None
        notes, classes = model.file.ultralytics, label_count(model)
        for count, depth in cls._layouts(model, canvas, classes or 1):
            table = _table(model, canvas, model.outputs[0], count * depth)
            if table is None or (isinstance(table, RawTable) and not notes and table.classes != (classes or 1)):
                continue
            # A person's 17 keypoints are far likelier than 51 more classes that nobody has named.
            usual = (count, depth) == (len(BODY), 3)
            decoder = cls(table, _clue(model, "pose", table, Clue.GRAPH if usual else Clue.NONE))
            named = {tuple(names) for names in notes.get("kpt_names", {}).values()}
            names = named.pop() if len(named) == 1 else ()
            own = len(names) == count and not all(name.isdigit() for name in names)
            decoder.keypoints = names if own else keypoint_names(count)
            if not (notes or classes or model.bundle.spec.decoder):
                plain = YoloV5 if isinstance(table, RawTable) and table.objectness else Yolo
                decoder._otherwise = plain.match(model, canvas)
            return decoder
        return None

    @staticmethod
    def _layouts(model: ModelContext, canvas: Canvas, classes: int) -> list[tuple[int, int]]:
        """How many keypoints there may be, and how many fields each has."""
        match model.file.ultralytics.get("kpt_shape"):
            case [count, 2 | 3 as depth]:
                return [(count, depth)]
        finished = finished_table(model, canvas, model.outputs[0])
        spare = [finished.extra] if finished else []
        spare += [raw.classes - classes for raw in raw_tables(model, canvas, model.outputs[0])[:1]]
        return [(extra // depth, depth) for extra in spare for depth in (3, 2) if extra > 0 and extra % depth == 0]

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        if not (found := super().decode(outputs, selection, tuned)):
            return found
        points = self._table.extras(outputs[0], found).reshape(len(found), len(self.keypoints), -1)
        if points[..., :2].max() > PIXELS_FROM:  # some exports leave these in pixels beside boxes in fractions
            points[..., :2] /= self._table.canvas[:2]
        return [(*each[:3], spots) for each, spots in zip(found, points.tolist(), strict=True)]

    def verified(self, outputs: Sequence[Array]) -> Decoder:
        table = self._table
        if isinstance(table, RawTable) and table.telling(outputs[0]):
            depth = table.extra // len(self.keypoints)
            if not all(sweeps(table.field(outputs[0], at), table.canvas.width) for at in (-table.extra, -depth)):
                if self._otherwise:
                    return self._otherwise.verified(outputs)
                raise Belied("the model's keypoints are not placed on the picture, as a YOLO's are")
        return super().verified(outputs)


class YoloSegment(YoloBase):
    """A second output holds planes. An instance's mask is their sum, weighted by its extra fields."""

    polygons = True

    def __init__(self, table: BoxTable, clue: Clue, place: int, planes: Tensor, planar: bool) -> None:
        super().__init__(table, clue)
        self._place, self._planes, self._planar = place, planes, planar

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        ranks = [len(tensor.shape) for tensor in model.outputs]
        if sorted(ranks) != [3, 4]:
            return None
        place = ranks.index(3)
        planes = model.outputs[1 - place]
        _, first, middle, last = planes.shape
        for planar, count, height, width in ((False, last, first, middle), (True, first, middle, last)):
            if (width * 4, height * 4) != canvas[:2] or (planar != (planes.name == "output1") and first == last):
                continue
            if table := _table(model, canvas, model.outputs[place], count):
                return cls(table, _clue(model, "segment", table, Clue.SHAPES), place, planes, planar)
        return None

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        output, planes = outputs[self._place], outputs[1 - self._place][0]
        found = super().decode([output], selection, tuned)
        planes = planes.transpose(1, 2, 0) if self._planar else planes
        weights = self._table.extras(output, found)
        return [(*each[:3], self._outline(planes, mix, each[2])) for each, mix in zip(found, weights, strict=True)]

    def _outline(self, planes: Array, weights: Array, box: Sequence[float]) -> list[list[float]]:
        sides = np.array(planes.shape[1::-1])
        low, high = np.clip(np.reshape(box, (2, 2)), 0, 1) * sides
        (left, top), (right, bottom) = np.maximum(low - 1, 0).astype(int), np.ceil(high + 1).astype(int)
        field = np.ascontiguousarray(real(planes[top:bottom, left:right], self._planes) @ weights)
        patches = [np.array(patch) for patch in _native.outlines(field, _TOLERANCE)] if field.size else []
        if not patches:
            return []
        points: list[list[float]] = (np.clip(_joined(patches) + np.array((left, top)), low, high) / sides).tolist()
        return points

    def verified(self, outputs: Sequence[Array]) -> Decoder:
        return super().verified([outputs[self._place]])


def _joined(patches: list[Array]) -> Array:
    """One outline of an object that is seen in parts, which bridges of no width link where they are nearest."""
    whole, *rest = sorted(patches, key=len, reverse=True)[:16]
    for patch in rest:
        distances = ((whole[:, None] - patch) ** 2).sum(axis=2)
        here, there = divmod(int(distances.argmin()), len(patch))
        whole = np.concatenate([whole[: here + 1], patch[there:], patch[: there + 1], whole[here:]])
    return whole


class YoloObb(YoloBase):
    """Turned boxes. Each is reported as its polygon, and the upright box round that."""

    polygons = True

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        table = _table(model, canvas, model.outputs[0], 1) if len(model.outputs) == 1 else None
        if table is None or (isinstance(table, RawTable) and table.objectness):
            return None
        return cls(table, _clue(model, "obb", table, Clue.NONE))

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        threshold, _, _, most, allowed = selection
        found = self._table.select(outputs[0], (threshold, 1.0, 0.0, _MOST_TURNED, allowed), False)
        if not found:
            return found
        fields = real(self._table.rows(outputs[0])[[each[3] for each in found]], self._table.tensor).astype(float)
        sides = np.array(self._table.canvas[:2])
        boxes = fields[:, :4].reshape(-1, 2, 2) * (1 if fields[:, :2].max() > PIXELS_FROM else sides)
        cos, sin = np.cos(fields[:, -1]), np.sin(fields[:, -1])
        axes = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1) * boxes[:, 1, :, None]  # each side's vector
        kept = list(enumerate(each[1] for each in found))[: most or None]
        if tuned or not isinstance(self._table, FinishedTable):
            kept = _suppress_turned(found, boxes[:, 0], axes, selection)
        turned: list[Found] = []
        for at, score in kept:
            polygon = (boxes[at, 0] + np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) @ axes[at] / 2) / sides
            box = [*polygon.min(axis=0).tolist(), *polygon.max(axis=0).tolist()]
            turned.append((found[at][0], score, box, polygon.tolist()))
        return turned


def _suppress_turned(
    found: Sequence[Found], centers: Array, axes: Array, selection: Selection
) -> list[tuple[int, float]]:
    """NMS by the overlap that these models are trained on: one less the Hellinger distance of two boxes' Gaussians."""
    threshold, iou, sigma, most, _ = selection
    numbers, scores = np.array([each[0] for each in found]), np.array([each[1] for each in found])
    spreads = axes.transpose(0, 2, 1) @ axes / 12 + 1e-6 * np.eye(2)
    sizes = np.sqrt(_determinants(spreads))
    kept: list[tuple[int, float]] = []
    while len(kept) < (most or math.inf) and scores[at := int(scores.argmax())] > -math.inf:
        kept.append((at, float(scores[at])))
        scores[at] = -math.inf
        rivals = np.flatnonzero((numbers == numbers[at]) & (scores > -math.inf))
        mean, (x, y) = (spreads[rivals] + spreads[at]) / 2, (centers[rivals] - centers[at]).T
        volume = _determinants(mean)
        apart = (mean[:, 1, 1] * x * x - 2 * mean[:, 0, 1] * x * y + mean[:, 0, 0] * y * y) / volume
        shared = np.sqrt(sizes[rivals] * sizes[at] / volume) * np.exp(-apart / 8)
        overlap = 1 - np.sqrt(np.maximum(1 - shared, 0))
        left = (
            scores[rivals] * np.exp(-(overlap**2) / sigma)
            if sigma
            else np.where(overlap > iou, -math.inf, scores[rivals])
        )
        scores[rivals] = np.where(left >= threshold, left, -math.inf)
    return kept


def _determinants(matrices: Array) -> Array:
    values: Array = np.maximum(matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] ** 2, 1e-12)
    return values

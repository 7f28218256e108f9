"""MediaPipe's detectors, Model Maker's among them, whose metadata holds their anchors.

Field numbers are those of MediaPipe's object_detector_metadata_schema.fbs.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np

from inferd.errors import model_error
from inferd.formats.flat import DAMAGE, Table
from inferd.inputs import Array
from inferd.tasks.base import ModelContext
from inferd.tasks.classify import sigmoid
from inferd.tasks.decoders.base import Clue, Decoder, Found, corners_of, logit_below, reaching, real, suppressed
from inferd.tasks.picture_task import Canvas
from inferd.tasks.selection import Selection, find_labels


class MediaPipe(Decoder):
    clue = Clue.METADATA

    def __init__(self, model: ModelContext, options: Table) -> None:
        anchors, decoding = options.table(1), options.table(2)
        fixed = anchors and anchors.table(0)
        if fixed is None or decoding is None:
            raise ValueError("the anchors or the decoding options are missing")
        self._anchors = np.array([[each.number(at, "f") for at in range(4)] for each in fixed.tables(0)], np.float32)
        self.classes, rows, fields = (decoding.number(at, "i") for at in range(3))
        self._scales = np.array([decoding.number(at, "f") for at in range(6, 10)], np.float32)
        self._exponential, self.logits = decoding.number(10, "?"), bool(decoding.number(11, "?"))
        self._outputs, shapes = model.outputs, [tensor.shape for tensor in model.outputs]
        if (
            sorted(shapes) != sorted([(1, rows, fields), (1, rows, self.classes)])
            or len(self._anchors) != rows
            or fields < 4
            or not self._scales.all()
        ):
            raise ValueError("they are for other outputs")
        self._boxes = shapes.index((1, rows, fields))
        if fields == self.classes:
            first, second = model.outputs
            self._boxes = int(second.metadata.name == "location" or first.role == "probabilities")
        self.scores = [model.outputs[1 - self._boxes]]
        labels = find_labels(model)
        self.background = bool(labels and labels[0][0].names.get(0, "").casefold() == "background")

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        notes = model.file.custom_metadata.get("DETECTOR_METADATA")
        if notes is None or len(model.outputs) != 2:
            return None
        try:
            return cls(model, Table.root(memoryview(notes)))
        except DAMAGE:
            raise model_error(
                "the model's DETECTOR_METADATA is damaged, or is for other outputs, so no `decoder` can read them; "
                "export it again, or use `task: tensors`"
            ) from None

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        stored, tensor = outputs[1 - self._boxes][0], self._outputs[1 - self._boxes]
        least = logit_below(selection[0]) if self.logits else selection[0]
        rows = reaching(stored, tensor, least, self.background)
        scores = sigmoid(real(stored[rows], tensor)) if self.logits else real(stored[rows], tensor)
        scores[:, : self.background] = -np.inf
        fields = real(outputs[self._boxes][0, rows], self._outputs[self._boxes])[:, [1, 0, 3, 2]] / self._scales
        centers, sizes = self._anchors[rows, :2], self._anchors[rows, 2:]
        grown = np.exp(np.minimum(fields[:, 2:], 20)) if self._exponential else fields[:, 2:]
        return suppressed(corners_of(centers + fields[:, :2] * sizes, grown * sizes), scores, selection)

"""A detector whose boxes the entry's own `code` reads."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from inferd.inputs import Array
from inferd.tasks.base import ModelContext
from inferd.tasks.decoders.base import Decoder, Found, Shapes, best_of
from inferd.tasks.picture_task import Canvas
from inferd.tasks.selection import Selection, is_allowed, label_count
from inferd.tasks.user_code import UserCode, as_keypoints, as_numbers, as_score, listed

_FARTHEST = 8  # inputs from the input. A box beyond is in pixels


class Coded(Decoder):
    def __init__(self, model: ModelContext) -> None:
        self._code, self.classes = UserCode(model), label_count(model)

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        return cls(model)

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        """The last item of each is a `Shapes`."""
        found: list[Found] = []
        with self._code.returned(outputs, "detections") as detections:
            for detection in listed(detections):
                number, score = self._code.as_class(detection, self.classes), as_score(detection)
                box = as_numbers(detection, "box", (4,))
                if box[0] > box[2] or box[1] > box[3] or np.abs(box).max() > _FARTHEST:
                    raise ValueError(f"`box` must be left, top, right and bottom in fractions of the input, not {box}")
                if score >= selection[0] and is_allowed(number, selection[4]):
                    polygon = as_numbers(detection, "polygon", (-1, 2)) if "polygon" in detection else []
                    found.append((number, score, box, Shapes(*as_keypoints(detection.get("keypoints", ())), polygon)))
        return best_of(found, selection, tuned=True)

    def load(self) -> None:
        self._code.load()

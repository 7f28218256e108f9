"""The boxes that HailoRT's own NMS gives: for each class a count, and then so many rows, with no padding."""

from collections.abc import Sequence
from typing import Self

from inferd.formats.description import NMS_BY_CLASS
from inferd.inputs import Array
from inferd.tasks.base import ModelContext
from inferd.tasks.decoders.base import Clue, Decoder, Found, best_of
from inferd.tasks.picture_task import Canvas
from inferd.tasks.recipes import ULTRALYTICS
from inferd.tasks.selection import Selection, is_allowed


class HailoNms(Decoder):
    clue = Clue.METADATA
    classes: int

    @classmethod
    def match(cls, model: ModelContext, canvas: Canvas) -> Self | None:
        if [tensor.role for tensor in model.outputs] != [NMS_BY_CLASS]:
            return None
        decoder = cls()
        decoder.classes = model.outputs[0].classes or 0
        if "Ssd" not in model.file.operator_names:
            decoder.recipe = ULTRALYTICS._replace(mean=None, std=None)
        return decoder

    def decode(self, outputs: Sequence[Array], selection: Selection, tuned: bool) -> Sequence[Found]:
        threshold, _, _, _, allowed = selection
        values, place = outputs[0].ravel().data, 0
        found: list[Found] = []
        for number in range(self.classes):
            start, place = place + 1, place + 1 + 5 * int(values[place])
            for row in range(start, place, 5) if place > start and is_allowed(number, allowed) else ():
                top, left, bottom, right, score = values[row : row + 5]
                if score >= threshold:
                    found.append((number, score, (left, top, right, bottom), None))
        return best_of(found, selection, tuned)

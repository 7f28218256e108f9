"""`collect`: hands over what a model of the stream's chain was unsure of. For a `then` model, that is its crop."""

from typing import Any

import msgspec
from msgspec.structs import replace

from inferd.core.evidence_view import Evidence
from inferd.core.jobs import Box, Form, Outcome
from inferd.protocol.replies import findings
from inferd.streams.analysis import Analysis
from inferd.streams.latest import FULL_SIZE, SampleFile
from inferd.streams.subscribers.base import Subscriber, Subscription


class Collecting(Subscriber):
    def on_result(self, result: dict[str, Any], analysis: Analysis) -> None:
        if (evidence := self._services.evidence()) is None:
            return
        sample = analysis.sample
        for place, each in enumerate(analysis.inferences):
            if not (each.outcome.ok and evidence.wants_sample(each.model, each.outcome)):
                continue
            if place and each.options and (crop := each.options.crop):
                _hand_over(evidence, each.model, _within(each.outcome, crop), self._latest.crop(crop))
            elif sample.form in (Form.FRAME, Form.WINDOW):
                _hand_over(evidence, each.model, each.outcome, self._latest.file(FULL_SIZE))
            else:
                evidence.keep_sample(each.model, each.outcome, bytes(sample.payload or b""), sample.form)


def _hand_over(evidence: Evidence, model: str, outcome: Outcome, file: SampleFile | None) -> None:
    if file is not None:
        file.when_made(lambda data, _: evidence.keep_sample(model, outcome, data))


def _within(outcome: Outcome, crop: Box) -> Outcome:
    """The same answer, with its places as fractions of the crop rather than of the whole picture."""

    def placed(x: float, y: float) -> list[float]:
        spans = ((x, crop[0], crop[2]), (y, crop[1], crop[3]))
        return [round(min(max((at - start) / (end - start), 0), 1), 4) for at, start, end in spans]

    result = outcome.result()
    result.pop("image", None)
    for found in findings(result):
        if box := found.get("box"):
            found["box"] = placed(*box[:2]) + placed(*box[2:])
        if polygon := found.get("polygon"):
            found["polygon"] = [placed(*corner) for corner in polygon]
        for point in found.get("keypoints", ()):
            point["x"], point["y"] = placed(point["x"], point["y"])
    return replace(outcome, body=msgspec.json.encode(result), packed=False)


def subscribe(subscription: Subscription) -> Subscriber:
    return Collecting(subscription)

"""`collect`: hands over what a model of the stream's chain was unsure of. For a `then` model, that is its crop."""

from typing import Any

import msgspec
from msgspec.structs import replace

from inferd.core.evidence_view import Evidence
from inferd.core.jobs import Box, Form, Outcome
from inferd.protocol.replies import moved
from inferd.streams.analysis import Analysis
from inferd.streams.latest import FULL_SIZE, SampleFile
from inferd.streams.subscribers.base import Subscriber, Subscription
from inferd.streams.tracking.geometry import WHOLE
from inferd.util.boxes import placing


class Collecting(Subscriber):
    def on_result(self, result: dict[str, Any], analysis: Analysis) -> None:
        if (evidence := self._services.evidence()) is None:
            return
        sample = analysis.sample
        for place, each in enumerate(analysis.inferences):
            if not (each.outcome.ok and evidence.wants_sample(each.model, each.outcome)):
                continue
            if (place or self._plan.reads_zones) and each.options and (crop := each.options.crop):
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
    result = moved(outcome.result(), placing(crop, WHOLE))
    result.pop("image", None)
    return replace(outcome, body=msgspec.json.encode(result), packed=False)


def subscribe(subscription: Subscription) -> Subscriber:
    return Collecting(subscription)

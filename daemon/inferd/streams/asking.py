"""One sample's jobs: the stream's model, and then its cascade."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from inferd.core.host import Requests
from inferd.core.jobs import Box, Options, Outcome, Pin
from inferd.errors import Status
from inferd.streams.feeds.feed import Sample
from inferd.streams.findings import label_of
from inferd.streams.plan import Plan
from inferd.util.futures import called_back

_FRESH_MS = 1000.0


class Asker:
    """One job at a time, so that a stream with many crops still gets no more than its share of the workers."""

    def __init__(self, requests: Requests, stream: str, plan: Plan) -> None:
        self._requests, self._flow, self._model, self._plan = requests, f"stream {stream}", plan.spec.model, plan
        self._longest_ms, self._wait_ms = plan.deadline_ms, min(_FRESH_MS, plan.deadline_ms)
        self._pin: Pin | None = None

    async def ask(self, sample: Sample, regions: tuple[Box, ...] = ()) -> Outcome | None:
        """None if no worker came free while the sample was fresh. The next may wait longer, so no stream starves."""
        if self._plan.stateful and (self._pin is None or self._pin.lost):
            self.close()
            self._pin = self._requests.new_pin()
        options = replace(self._plan.options, regions=regions)
        outcome = await self._job(self._model, sample, options, self._wait_ms, self._pin)
        if outcome.status in (Status.DEADLINE_EXCEEDED, Status.OVERLOADED) and self._wait_ms < self._longest_ms:
            self._wait_ms = min(self._wait_ms * 2, self._longest_ms)
            return None
        if outcome.ok:
            self._wait_ms = min(max(_FRESH_MS, 2 * outcome.queue_ms), self._longest_ms)
        return outcome

    async def cascade(self, sample: Sample, detections: Sequence[dict[str, Any]]) -> str | None:
        """Add `then` to each detection that has a second model. Gives the problem, if one of those failed."""
        problem = None
        for detection in detections:
            if (model := self._plan.then.get(label_of(detection))) is not None:
                outcome = await self._job(model, sample, Options(crop=tuple(detection["box"])))
                answer = outcome.result() if outcome.ok else {"status": outcome.status, "error": outcome.error}
                answer.pop("image", None)
                detection["then"] = answer
                problem = problem if outcome.ok else f"`then` model {model}: {outcome.error}"
        return problem

    def close(self) -> None:
        if self._pin is not None:
            self._requests.release_pin(self._pin)
            self._pin = None

    def _job(
        self, model: str, sample: Sample, options: Options, deadline_ms: float | None = None, pin: Pin | None = None
    ) -> "asyncio.Future[Outcome]":
        submit = partial(self._requests.submit, flow=self._flow, options=options, deadline_ms=deadline_ms, pin=pin)
        return called_back(partial(submit, model, sample.form, sample.payload or b""))

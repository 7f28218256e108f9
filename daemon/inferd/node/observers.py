"""Those who hear how inferences end. One listener's fault costs no other its turn."""

import logging
import time
from collections.abc import Callable

from msgspec.structs import replace

from inferd.core.host import UNKNOWN_MODEL, Observer, Sampler
from inferd.core.jobs import Caller, Form, Inference, Outcome, Submission
from inferd.errors import Status

log = logging.getLogger(__name__)


class Observers:
    def __init__(self) -> None:
        self._observers: list[Observer] = []
        self._samplers: list[Sampler] = []

    def observe(self, observer: Observer) -> None:
        self._observers.append(observer)

    def sample(self, sampler: Sampler) -> Callable[[], None]:
        self._samplers.append(sampler)
        return lambda: self._samplers.remove(sampler) if sampler in self._samplers else None

    def count(self, model: str, outcome: Outcome, total_ms: float) -> None:
        for observer in self._observers:
            try:
                observer(UNKNOWN_MODEL if outcome.status == Status.UNKNOWN_MODEL else model, outcome, total_ms)
            except Exception:
                log.exception("a fault in inferd, while counting an answer")

    def tell(self, asked: Submission, began: float, inference: Inference, saw_input: bool) -> None:
        if asked.inferred and saw_input:
            asked.inferred(inference)
        if asked.caller is Caller.NODE:
            return
        self.count(inference.model, inference.outcome, (time.monotonic() - began) * 1000)
        if not (self._samplers and saw_input and inference.outcome.ok):
            return
        if inference.window is not None:
            asked = replace(asked, form=Form.WINDOW, payload=inference.window)
        for sampler in [*self._samplers]:
            try:
                sampler(asked, inference, began)
            except Exception:
                log.exception("a fault in inferd, while sampling an answer")

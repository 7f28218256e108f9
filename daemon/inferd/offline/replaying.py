"""What the replays of video, sound and readings share: models in this process, and lines in place of a broker."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from inferd.core.jobs import Inference, Outcome, Pin, Submission
from inferd.engine.local import LocalChain
from inferd.errors import SetupError
from inferd.manifest.document import Manifest
from inferd.manifest.models import by_label
from inferd.manifest.streams import SourceSpec
from inferd.offline.models import described
from inferd.streams.events import Event
from inferd.streams.plan import Plan, make_plan, on_node
from inferd.streams.reporter import Reporter
from inferd.streams.rules.rule import check_answers

Printer = Callable[[Mapping[str, Any]], None]
_HALF_A_TICK_S = 0.0005


def planned(manifest: Manifest, name: str, source: SourceSpec, on_mqtt: bool) -> Plan:
    """Raises `SetupError` if the stream does not fit its model."""
    spec = manifest.streams[name]
    if absent := [model for model in (spec.model, *by_label(spec.then).values()) if model not in manifest.models]:
        raise SetupError(f"model {absent[0]} is not in this manifest. Replay the release that has it.")
    try:
        plan = make_plan(spec, source, on_mqtt, manifest.models[spec.model], described(manifest, spec.model))
        if spec.rules:
            check_answers(spec, plan.then, manifest.models, functools.partial(described, manifest))
    except SetupError as error:
        raise SetupError(f"stream {name}: {error}") from None
    return on_node(plan, manifest)


def _timeless(outcome: Outcome) -> Outcome:
    """No time passes on the recording's clock."""
    return replace(outcome, prepare_ms=0.0, infer_ms=0.0, queue_ms=0.0)


class OneChain:
    """All that a replay's pipeline asks for."""

    def __init__(self, chain: LocalChain) -> None:
        self._chain, self._pins = chain, itertools.count(1)

    def submit(self, asked: Submission) -> None:
        def inferred(inference: Inference) -> None:
            if asked.inferred:
                asked.inferred(replace(inference, outcome=_timeless(inference.outcome)))

        self._chain.submit(replace(asked, done=lambda outcome: asked.done(_timeless(outcome)), inferred=inferred))

    def new_pin(self) -> Pin:
        return Pin(next(self._pins))

    def release_pin(self, pin: Pin) -> None:
        self._chain.restart(pin.number)


class LineReporter(Reporter):
    def __init__(self, node: str, out: Printer) -> None:
        super().__init__(node, "replay")
        self.start_s = 0.0  # of a video, since 1970
        self.position: dict[str, int] = {}
        self.entered: defaultdict[str | None, Counter[str]] = defaultdict(Counter)  # by zone
        self.fired: Counter[str] = Counter()  # by rule
        self.answered = 0
        self._out = out

    def _age_s(self, at: float) -> float:
        return 0.0

    def _date(self, at: float) -> float:
        return self.start_s + at + _HALF_A_TICK_S

    def send_result(self, stream: str, fields: dict[str, Any]) -> None:
        self._out(fields | self.position)

    def send_event(self, event: Event) -> None:
        if event.event == "enter" and event.label:
            self.entered[event.zone][event.label] += 1
        self.answered += event.event == "answer"
        if event.rule and event.active:
            self.fired[event.rule] += 1
        self._out(msgspec.to_builtins(event) | {"replayed": False} | self.position)

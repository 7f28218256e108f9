"""A stream's own pipeline, on a recording of sensors."""

import asyncio
import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from inferd.core.stream_view import Counters
from inferd.errors import SetupError
from inferd.manifest.document import Manifest
from inferd.manifest.streams import SourceSpec, StreamSpec, field_specs, source_kind
from inferd.offline.models import running
from inferd.offline.recorded_readings import recorded
from inferd.offline.replaying import LineReporter, OneChain, Printer, planned
from inferd.protocol.topics import matches
from inferd.streams.events import Origin
from inferd.streams.readings.gathering import HOLD_S
from inferd.streams.readings.intake import Arrival, Delivery
from inferd.streams.readings.pipeline import ReadingPipeline
from inferd.streams.services import Services

_LONE_TOPIC = "recording"  # of lines that name none
_MESSAGES_AT_ONCE = 256


class ReadingReplay:
    def __init__(
        self, manifest: Manifest, name: str, source: SourceSpec, file: Path, out: Printer, stack: contextlib.ExitStack
    ) -> None:
        """Raises `SetupError` if the stream does not fit its model."""
        spec, first = manifest.streams[name], next(recorded(file), None)
        if first is None:
            raise SetupError(f"{file} has no readings.")
        if first.topic is None:
            source, manifest = (
                SourceSpec(url=f"mqtt:{_LONE_TOPIC}"),
                replace(manifest, streams={name: _from_one_topic(spec)}),
            )
        elif source_kind(source.url) != "mqtt":
            raise SetupError(f"the recording has topics, and this manifest no source `{spec.source}`. Add it.")
        self.plan = planned(manifest, name, source, on_mqtt=True)
        assert self.plan.layout is not None
        self._lines: list[Mapping[str, Any]] = []
        self.counters, self.reporter = Counters(), LineReporter(manifest.node.name, self._lines.append)
        self.now_s = 0.0
        self.totals: Mapping[str, Mapping[str, Mapping[str, int]]] = {}
        self.warnings: list[str] = []
        self._file, self._out, self._layout, self._began = file, out, self.plan.layout, math.inf
        services = Services(OneChain(stack.enter_context(running(manifest, spec.model))), self.reporter.dated())
        pace_s = 1 / spec.sample_rate_hz if spec.sample_rate_hz else spec.every_s or 1.0
        self._pipeline = ReadingPipeline(
            Origin(name, spec.source),
            self.plan,
            self._layout,
            services,
            self.counters,
            None if first.arrived else pace_s,
        )

    def length(self) -> int:
        return sum(1 for _ in recorded(self._file))

    async def run(self, target: Path | None, advance: Callable[[], None]) -> None:
        """Raises `SetupError` once the model fails, or if nothing could be answered. Alarms that stand do not leave."""
        deliveries, problem = self._deliveries(advance), None
        while True:
            some = [*itertools.islice(deliveries, _MESSAGES_AT_ONCE)]
            await self._pipeline.step(some, some[-1].at if some else math.inf, {})
            self._print()
            sensors = self._pipeline.senders.by_name.values()
            problem = problem or next((sensor.complaint[0] for sensor in sensors if sensor.complaint), None)
            if failure := self._pipeline.failure and not self.counters.frames and self._pipeline.failure:
                raise SetupError(failure)
            await asyncio.sleep(0)  # for Ctrl-C
            if not some:
                break
        problem = problem or self._pipeline.failure or (self._pipeline.senders.refusal or (None,))[0]
        if not self.counters.frames:
            topics = ", ".join(topics.written for topics in self._layout.topics)
            short = f"it fills no window of the model, or has no message on {topics}."
            raise SetupError(f"nothing in {self._file} could be answered: {problem or short}")
        if left_out := self.counters.bad_readings + self.counters.failed + self.counters.refused:
            self.warnings.append(f"Warning: {left_out} readings are left out. The first cause: {problem}")
        self.warnings += (note for sensor in [*sensors][:10] if sensor.scores and (note := sensor.scores.summary()))

    def _deliveries(self, advance: Callable[[], None]) -> Iterator[Delivery]:
        """Without times of arrival all comes at once, and so is put in order as a whole, unless it must be joined."""
        filters = {one for topics in self._layout.topics for one in (topics.topic_filter, topics.death_filter) if one}
        at, step_s = 0.0, 2 * HOLD_S if self._layout.spans_topics and self.plan.spec.time else 0.0
        for message in recorded(self._file):
            at, topic = message.arrived or at + step_s, message.topic or self._layout.topics[0].topic_filter
            matched = (one for one in sorted(filters) if matches(one, topic))
            yield Delivery(at, [Arrival(one, topic, message.payload, message.arrived is None) for one in matched])
            advance()

    def _print(self) -> None:
        for line in sorted(self._lines, key=lambda line: line["time"]):
            at = datetime.fromisoformat(line["time"]).timestamp()
            self._began = at if self._began == math.inf else self._began
            self.now_s = max(self.now_s, at - self._began)
            self._out({**line, "position_ms": round((at - self._began) * 1000)})
        self._lines.clear()


def _from_one_topic(spec: StreamSpec) -> StreamSpec:
    """Each line has all the fields."""
    fields = {name: replace(field, source=None) for name, field in field_specs(spec)}
    return replace(spec, packed=None, fields=spec.fields if isinstance(spec.fields, tuple) else {**fields})

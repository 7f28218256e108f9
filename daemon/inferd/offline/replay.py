"""A stream's own pipeline, with a recording for its feed and its clock, and models in this process."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import av
import msgspec

from inferd.capture import recording
from inferd.capture.messages import Delivered, Want
from inferd.capture.scene import Scene
from inferd.capture.taps import Taps
from inferd.capture.upright import Upright
from inferd.capture.watched import Watched
from inferd.core.appearance import Appearance, Motion
from inferd.core.jobs import Box, Form, Frame
from inferd.core.stream_view import Counters
from inferd.errors import SetupError
from inferd.manifest.document import Manifest
from inferd.manifest.streams import SourceSpec, StreamSpec
from inferd.offline.models import running
from inferd.offline.replaying import LineReporter, OneChain, Printer, planned
from inferd.offline.video import Film
from inferd.streams.base import shown
from inferd.streams.events import Origin
from inferd.streams.feeds.feed import Feed, Sample
from inferd.streams.feeds.signal_feeds import recorded_windows
from inferd.streams.feeds.windows import Windowing
from inferd.streams.pipeline import Pipeline
from inferd.streams.services import Services

_EARLY_S = 1e-3  # frames that fall on the beat count, however their times were rounded


class Replay:
    def __init__(
        self, manifest: Manifest, name: str, source: SourceSpec, file: Path, out: Printer, stack: contextlib.ExitStack
    ) -> None:
        """Raises `SetupError` if the stream does not fit its model."""
        spec = manifest.streams[name]
        self.plan = planned(manifest, name, source, on_mqtt=False)
        self._chains = OneChain(stack.enter_context(running(manifest, spec.model, self.plan.then)))
        self.now_s = 0.0
        self.counters, self.reporter = Counters(), LineReporter(manifest.node.name, out)
        self.totals: Mapping[str, Mapping[str, Mapping[str, int]]] = {}  # by line and label
        self.warnings: list[str] = []
        self._origin = Origin(name, shown(spec.source))
        self._source, self._file, self._max_megapixels = source, file, manifest.limits.max_megapixels

    def length(self) -> int:
        if windowing := self.plan.windowing:
            return max(round(recording.sound_length_s(self._file) / windowing.hop_s), 1)
        return recording.frame_count(self._file, self._max_megapixels)

    async def run(self, target: Path | None, advance: Callable[[], None]) -> None:
        """Raises `SourceError` for a file that cannot be played, and `SetupError` once a model fails."""
        if self.plan.windowing:
            return await self._listen(self.plan.windowing, advance)
        pipeline = self._pipeline(feed := _RecordingFeed(self.plan.spec, self._max_megapixels))
        frames = recording.frames(self._file, self._source, self._max_megapixels, self._cut_short)
        with contextlib.closing(Film(target)) as film:
            for number, (frame, at_s) in enumerate(frames):
                self.now_s = max(self.now_s, at_s)
                self.reporter.position = {"position_ms": round(self.now_s * 1000), "frame": number}
                if feed.offer(frame, self.now_s):
                    await self._step(pipeline)
                    if target is not None and feed.frame is not None:
                        film.add(feed.frame, self._drawn(pipeline), self.now_s, self.plan.spec.zones)
                advance()
                await asyncio.sleep(0)  # for Ctrl-C
            pipeline.finish()
            film.finish()
        self.totals = pipeline.state.get("lines", {})
        self.warnings += (f"Warning: stream {self._origin.stream}: {notice}" for notice in pipeline.notices)
        return None

    async def _listen(self, windowing: Windowing, advance: Callable[[], None]) -> None:
        pipeline = self._pipeline(feed := _WindowFeed(windowing.hop_s))
        for sample in recorded_windows(recording.sound(self._file, windowing.model_rate_hz), windowing):
            self.now_s = sample.arrived
            self.reporter.position = {"position_ms": round(self.now_s * 1000)}
            feed.offer(sample)
            await self._step(pipeline)
            advance()
            await asyncio.sleep(0)  # for Ctrl-C
        pipeline.finish()
        if not self.counters.frames:
            self.warnings.append("Warning: the recording is shorter than one window of the model.")
        elif summary := pipeline.scores and pipeline.scores.summary():
            self.warnings.append(summary)

    def _pipeline(self, feed: Feed) -> Pipeline:
        services = Services(self._chains, self.reporter, clock=lambda: self.now_s)
        return Pipeline(self.plan, services, self._origin, feed, self.counters)

    async def _step(self, pipeline: Pipeline) -> None:
        await pipeline.step()
        pipeline.tick(self.now_s)
        if pipeline.condition[1]:
            raise SetupError(f"at {self.now_s:.1f} s: {pipeline.condition[1]}")

    def _drawn(self, pipeline: Pipeline) -> dict[str, Any]:
        """The latest result, with the trails, lines and totals that `drawing.annotate` adds to it."""
        totals = pipeline.state.get("lines", {})
        lines = [
            {"name": name, "ends": ends}
            | {way: sum(one[way] for one in totals[name].values()) for way in ("in", "out")}
            for name, ends in self.plan.spec.lines.items()
        ]
        return (pipeline.latest.result or {}) | {"lines": lines, "trails": pipeline.tracker.trails()}

    def _cut_short(self, decoded: int, stated: int) -> None:
        self.warnings.append(f"Warning: {decoded} of the file's {stated} frames could be decoded. Is it whole?")


class _RecordingFeed(Feed):
    """What a capture process does for a live stream, by the same parts."""

    def __init__(self, spec: StreamSpec, max_megapixels: float) -> None:
        super().__init__(1 / spec.fps)
        self.frame: Frame | None = None  # the last in which something moved
        self._spec, self._max_megapixels = spec, max_megapixels
        self._watched = Watched(spec.crop, spec.ignore)
        self._delivered: list[Delivered] = []
        self._taps, self._scene = Taps(self._delivered.append, Upright(0, max_megapixels)), Scene()
        self._due_s = 0.0

    def offer(self, frame: av.VideoFrame, at_s: float) -> bool:
        """True if the stream's `fps` admits it."""
        if at_s < self._due_s - _EARLY_S:
            return False
        period_s = 1 / self._spec.fps
        self._due_s = (at_s if at_s - self._due_s >= period_s else self._due_s) + period_s
        self._taps.offer(frame, at_s)
        self._heard(at_s)
        return True

    def condition(self, now: float) -> tuple[str, str | None]:
        return "ok", None

    async def take(self, force: bool) -> Sample | None:
        self._taps.want(Want(0, 0, float("inf"), self._spec.motion, force, watched=self._watched))
        delivered = self._delivered.pop()
        if delivered.frame is None:
            return Sample(delivered.arrived)
        self.frame = delivered.frame
        return Sample(delivered.arrived, Form.FRAME, msgspec.msgpack.encode(delivered.frame))

    async def motion(self, sample: Sample) -> Motion | None:
        assert self.frame is not None
        return self._scene.take_in(self.frame, sample.arrived, self._max_megapixels)

    async def describe(self, boxes: Sequence[Box]) -> list[Appearance]:
        return self._scene.describe(boxes)

    def close(self) -> None:
        self._taps.forget(0)


class _WindowFeed(Feed):
    _sample: Sample | None = None

    def offer(self, sample: Sample) -> None:
        self._sample = sample
        self._heard(sample.arrived)

    def condition(self, now: float) -> tuple[str, str | None]:
        return "ok", None

    async def take(self, force: bool) -> Sample | None:
        return self._sample

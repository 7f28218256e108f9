"""One stream's share of a camera."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import AsyncIterator, Sequence

import msgspec

from inferd.capture.messages import Delivered, DescribeBoxes, Forget, Remember, SurveyScene, Want
from inferd.capture.watched import Watched
from inferd.core.appearance import Appearance, Motion
from inferd.core.jobs import Box, Form, Frame
from inferd.core.stream_view import Counters
from inferd.manifest.streams import StreamSpec
from inferd.streams.feeds.camera import Camera
from inferd.streams.feeds.feed import Drawing, Sample, Sketch
from inferd.streams.feeds.process import CaptureProcess, StillsProcess, tickets
from inferd.streams.feeds.recorded_feed import RecordedFeed


class CameraFeed(RecordedFeed):
    """A frame in the scheduler's queue only grows older.

    So the feeds of one model wait in a `queue` of their own, and one that has waited changes its frame for the newest.
    """

    def __init__(
        self, camera: Camera, spec: StreamSpec, counters: Counters, queue: asyncio.Semaphore, stills: StillsProcess
    ) -> None:
        super().__init__(1 / spec.fps)
        self.camera, self._spec, self._counters, self._queue = camera, spec, counters, queue
        self._tap, self._buffer = next(tickets), 0
        self._taken: tuple[CaptureProcess, Frame] | None = None
        self._kept: tuple[CaptureProcess, Frame] | None = None
        self._held: int | None = None  # a descriptor of the kept frame's memory, so that it outlasts its process
        self._stills, self._watched = stills, Watched(spec.crop, spec.ignore)
        camera.users += 1

    def condition(self, now: float) -> tuple[str, str | None]:
        return self.camera.health, self.camera.problem

    async def take(self, force: bool) -> Sample | None:
        process = await self.camera.opened()
        if self._remembered_s is not None and process is not self._recorder:
            self._recorder = process
            process.tell(Remember(self._tap, self._remembered_s))
        return await self._pull(process, force, at_once=False)

    @contextlib.asynccontextmanager
    async def turn(self, sample: Sample) -> AsyncIterator[Sample]:
        waits = self._queue.locked()
        async with self._queue:
            newer = await self._pull(self._taken[0], force=True, at_once=True) if waits and self._taken else None
            self._counters.skipped += newer is not None
            yield newer or sample

    async def _pull(self, process: CaptureProcess, force: bool, at_once: bool) -> Sample | None:
        want = Want(self._tap, self._buffer, self._spec.fps, self._spec.motion, force, at_once, self._watched)
        delivered: Delivered | None = await process.ask(self._tap, want)
        if delivered is None or (at_once and delivered.frame is None):
            return None
        self._counters.skipped += delivered.skipped
        self._heard(time.monotonic())
        self.usual_gap_s = max(self.usual_gap_s, self.camera.longest_gap_s / 2)
        if delivered.frame is None:
            return Sample(delivered.arrived)
        self._taken = process, delivered.frame
        return Sample(delivered.arrived, Form.FRAME, msgspec.msgpack.encode(delivered.frame))

    def keep(self, sample: Sample) -> None:
        self._kept, self._buffer = self._taken, 1 - self._buffer
        self._let_go()
        with contextlib.suppress(OSError):  # the process has just gone
            self._held = os.open(self._kept[1].path, os.O_RDONLY) if self._kept else None

    async def motion(self, sample: Sample) -> Motion | None:
        if self._taken is None:
            return None
        answer = await self._taken[0].ask(self._tap, SurveyScene(self._tap, self._taken[1], sample.arrived, math.inf))
        return answer.motion if answer else None

    async def describe(self, boxes: Sequence[Box]) -> list[Appearance]:
        answer = self._taken and await self._taken[0].ask(self._tap, DescribeBoxes(self._tap, [*boxes]))
        return answer.appearances if answer else []

    def draw(self, sketch: Sketch) -> Drawing | None:
        if self._kept is not None and self._kept[0].alive:
            return self._kept[0].draw(self._kept[1], sketch)
        if self._kept is None or self._held is None:
            return None
        lent = os.dup(self._held)
        frame = msgspec.structs.replace(self._kept[1], path=f"/proc/{os.getpid()}/fd/{lent}")
        drawing = self._stills.draw(frame, sketch)
        drawing.add_done_callback(lambda _: os.close(lent))
        return drawing

    def _let_go(self) -> None:
        if self._held is not None:
            os.close(self._held)
        self._held = None

    def close(self) -> None:
        self._let_go()
        self.camera.users -= 1
        if self.camera.process is not None:
            self.camera.process.tell(Forget(self._tap))

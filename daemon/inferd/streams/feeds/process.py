"""The daemon's end of a capture process."""

import asyncio
import itertools
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from inferd.capture.confining import environment
from inferd.capture.messages import (
    CaptureAnswer,
    CaptureCommand,
    Confine,
    Delivered,
    DescribeBoxes,
    Draw,
    Drawn,
    Forget,
    Heard,
    Look,
    Playing,
    Record,
    Recorded,
    Remember,
    Stopped,
    SurveyScene,
    Trusted,
)
from inferd.capture.watched import Watched
from inferd.core.appearance import Appearance, Motion
from inferd.core.jobs import Box, Frame
from inferd.ipc.confinement import Confinement
from inferd.ipc.process import ChildProcess, describe_exit
from inferd.streams.feeds.feed import Drawing, Sketch
from inferd.util.futures import resolve

log = logging.getLogger(__name__)
tickets = itertools.count(1)  # taps and drawings share one series, since answers are matched by it
_DECODER = msgspec.msgpack.Decoder(CaptureAnswer)
_MOST_UNSENT_BYTES = 64 << 20
_PATIENCE_S = 20.0
_REST_S = 2.0  # between processes, so that a picture that kills one cannot keep a core busy starting more


@dataclass(slots=True)
class ProcessRecording:
    process: "CaptureProcess"
    ticket: int
    tap: int
    add: Callable[[bytes], None]
    close: Callable[[str | None], None]
    is_open: bool = True

    def extend(self, until: float) -> None:
        self.process.tell(Record(self.ticket, self.tap, -math.inf, until))


class CaptureProcess:
    def __init__(
        self,
        rules: Confinement,
        heard: Callable[[Playing | Trusted | Stopped], None] = lambda news: None,
        sounded: Callable[[bytes], None] = lambda sound: None,
        shared: bool = False,
    ) -> None:
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()  # gives how
        self._heard, self._sounded = heard, sounded
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._recordings: dict[int, ProcessRecording] = {}
        self._child = None
        try:
            self._child = ChildProcess(
                "inferd.capture", _DECODER, self._received, self._exited, environment=environment(), shared=shared
            )
            self.tell(Confine(rules))
        except OSError as error:
            self.ended.set_result(f"could not start: {error.strerror}")

    @property
    def alive(self) -> bool:
        return self._child is not None and self._child.alive

    def tell(self, command: CaptureCommand, body: bytes = b"") -> None:
        if self._child is not None:
            self._child.send(command, body)

    def ask(self, ticket: int, command: CaptureCommand, body: bytes = b"") -> "asyncio.Future[Any]":
        """Gives the answer, or a drawing's JPEG. None if the process ends first, or is far behind."""
        reply = asyncio.get_running_loop().create_future()
        if self._child is not None and self.alive and self._child.unsent_bytes <= _MOST_UNSENT_BYTES:
            self._asked[ticket] = reply
            self.tell(command, body)
        else:
            reply.set_result(None)
        return reply

    def draw(self, picture: Frame | bytes, sketch: Sketch) -> Drawing:
        frame, body = (picture, b"") if isinstance(picture, Frame) else (None, picture)
        ticket = next(tickets)
        return self.ask(ticket, Draw(ticket, frame, *sketch._replace(zones=dict(sketch.zones))), body)

    def record(
        self, tap: int, since: float, until: float, add: Callable[[bytes], None], close: Callable[[str | None], None]
    ) -> ProcessRecording:
        recording = ProcessRecording(self, next(tickets), tap, add, close)
        self._recordings[recording.ticket] = recording
        self.tell(Record(recording.ticket, tap, since, until))
        return recording

    def end_recordings(self) -> None:
        for recording in self._recordings.values():
            recording.extend(time.monotonic())

    def _recorded(self, ticket: int, problem: str | None) -> None:
        recording = self._recordings.pop(ticket)
        recording.is_open = False
        recording.close(problem)

    def close(self) -> None:
        if self._child is not None:
            self._child.kill()

    def _received(self, messages: list[tuple[CaptureAnswer, memoryview]]) -> None:
        for answer, body in messages:
            if isinstance(answer, Playing | Trusted | Stopped):
                self._heard(answer)
            elif isinstance(answer, Heard):
                self._sounded(bytes(body))
            elif isinstance(answer, Recorded):
                if answer.ticket in self._recordings and answer.is_last:
                    self._recorded(answer.ticket, answer.problem)
                elif answer.ticket in self._recordings:
                    self._recordings[answer.ticket].add(bytes(body))
            elif reply := self._asked.pop(answer.ticket, None):
                resolve(reply, (bytes(body) or None) if isinstance(answer, Drawn) else answer)

    def _exited(self, code: int | None) -> None:
        for reply in self._asked.values():
            resolve(reply, None)
        for ticket in [*self._recordings]:
            self._recorded(ticket, None)
        resolve(self.ended, describe_exit(code))


class StillsProcess:
    """The one capture process that gates and draws the pictures of all `mqtt:` sources. It starts when first needed.

    It also draws the last frame of a camera whose own process has gone.
    """

    def __init__(self, max_megapixels: float, secrets: tuple[str, ...] = ()) -> None:
        self._max_megapixels, self._rules = max_megapixels, Confinement(secrets=secrets)
        self._process: CaptureProcess | None = None
        self._rested_at = 0.0

    async def look(self, tap: int, picture: bytes, watched: Watched) -> Delivered:
        """In doubt it has moved: a failure here costs an inference, never an event."""
        answer: Delivered | None = await self._watched(
            self._running().ask(tap, Look(tap, self._max_megapixels, watched), picture)
        )
        return answer or Delivered(tap, None, moved=True)

    async def motion(self, tap: int, picture: bytes, arrived: float) -> Motion | None:
        answer = await self._watched(
            self._running().ask(tap, SurveyScene(tap, None, arrived, self._max_megapixels), picture)
        )
        return answer.motion if answer else None

    async def describe(self, tap: int, boxes: Sequence[Box]) -> list[Appearance]:
        answer = await self._watched(self._running().ask(tap, DescribeBoxes(tap, [*boxes])))
        return answer.appearances if answer else []

    def draw(self, picture: Frame | bytes, sketch: Sketch) -> Drawing:
        return self._watched(self._running().draw(picture, sketch))

    def remember(self, tap: int, seconds: float, picture: bytes, arrived: float) -> CaptureProcess:
        """Gives the process that has the picture."""
        (process := self._running()).tell(Remember(tap, seconds, arrived, self._max_megapixels), picture)
        return process

    def end_recordings(self) -> None:
        if self._process is not None:
            self._process.end_recordings()

    def forget(self, tap: int) -> None:
        if self._process is not None:
            self._process.tell(Forget(tap))

    def close(self) -> None:
        if self._process is not None:
            self._process.ended.cancel()
            self._process.close()
        self._process = None

    def _watched(self, reply: "asyncio.Future[Any]") -> "asyncio.Future[Any]":
        hung = asyncio.get_running_loop().call_later(_PATIENCE_S, self._running().close)
        reply.add_done_callback(lambda _: hung.cancel())
        return reply

    def _running(self) -> CaptureProcess:
        if self._process is None or (self._process.ended.done() and time.monotonic() >= self._rested_at):
            self._process = CaptureProcess(self._rules)
            self._process.ended.add_done_callback(self._ended)
        return self._process

    def _ended(self, how: "asyncio.Future[str]") -> None:
        if not how.cancelled():
            log.warning("the process that gates and draws pictures %s", how.result())
            self._rested_at = time.monotonic() + _REST_S

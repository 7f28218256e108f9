"""Sound as a feed of windows: from a topic, from a capture process, or from a recording."""

import time
from collections.abc import Iterable, Iterator

from inferd.core.jobs import Form
from inferd.core.stream_view import Counters
from inferd.files.signals import window_file
from inferd.streams.feeds.camera import Camera
from inferd.streams.feeds.feed import Sample
from inferd.streams.feeds.senders import QUIET_S, Sender
from inferd.streams.feeds.signals import Sound
from inferd.streams.feeds.windows import Windowing


class SoundSender(Sender):
    def __init__(self, signal: Sound, counters: Counters) -> None:
        super().__init__(counters)
        self._signal, self._encoding = signal, signal.encoding
        self._windows = signal.windows()
        self._first = self._last = 0  # the numbers of the first window of this unbroken run, and of the last taken

    def receive(self, payload: bytes, now: float) -> None:
        data, bad, problem = self._signal.parse(payload)
        if problem is not None:
            self._counters.bad_readings += bad
            self.complain(problem, now)
        if not data:
            return
        outage = len(self._gaps) > 1 and now - self._understood_at > max(QUIET_S, 10 * self.usual_gap_s)
        if outage or self._encoding != self._signal.encoding:
            self._start_afresh()
        self._heard(now)
        self._understood_at = now
        self._counters.skipped += self._windows.add(data, now)
        if self._windows:
            self._news.set()

    async def ready(self) -> None:
        while not self._windows:
            self._news.clear()
            await self._news.wait()

    async def take(self, force: bool) -> Sample | None:
        if not self._windows:
            return None
        taken = self._windows.take(time.monotonic())
        self._counters.skipped += taken.skipped
        self._last = self._first + taken.number
        return Sample(taken.at, Form.WINDOW, self._signal.request(taken.data, self._last))

    def window(self, sample: Sample) -> tuple[bytes, str]:
        return window_file(sample.payload or b"")

    def rejected(self, problem: str) -> bool:
        return False  # the stream itself made the window

    def _start_afresh(self) -> None:
        """A window that spanned an outage or a change of format would be a signal that never was."""
        self._counters.skipped += len(self._windows)
        self._encoding, self._windows = self._signal.encoding, self._signal.windows()
        self._first = self._last + self._signal.windowing.length + 1  # too far on to share a frame


class SoundFeed(SoundSender):
    """One stream's share of a microphone, or of a camera's or a file's sound."""

    def __init__(self, camera: Camera, windowing: Windowing, counters: Counters) -> None:
        super().__init__(Sound(windowing, camera.sound_rate_hz), counters)
        self.camera, self._plays = camera, camera.plays
        camera.users += 1
        camera.listeners.append(self._hear)

    def condition(self, now: float) -> tuple[str, str | None]:
        is_draining = self.camera.health == "ended" and self._windows
        return ("ok", None) if is_draining else (self.camera.health, self.camera.problem)

    def close(self) -> None:
        self.camera.users -= 1
        self.camera.listeners.remove(self._hear)

    def _hear(self, sound: bytes) -> None:
        if self._plays != self.camera.plays:
            self._plays = self.camera.plays
            self._start_afresh()
        self.receive(sound, time.monotonic())


def recorded_windows(sound: Iterable[bytes], windowing: Windowing) -> Iterator[Sample]:
    """Every window of 16-bit mono PCM at the model's rate, each at the second of the recording in which it ends."""
    signal = Sound(windowing, windowing.model_rate_hz)
    windows = signal.windows()
    for piece in sound:
        windows.add(piece, 0.0)
        while windows:
            taken = windows.take(0.0)
            ends_s = (taken.number * windowing.hop + windowing.length - windowing.lead) / windowing.model_rate_hz
            yield Sample(ends_s, Form.WINDOW, signal.request(taken.data, taken.number))

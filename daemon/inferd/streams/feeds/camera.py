"""A camera, microphone or recording: one capture process for all the streams on it, reopened whenever it fails.

    starting ─first frame─► ok ─no frame in time──────────────► stalled ─┐ after a back-off, and only
                             ├─an error, a crash, a new size──► failed ──┴─with its first frame: ok
                             └─the end of a file──────────────► ended

A file plays once, so it is tried again only if it never began.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable

from msgspec.structs import replace

from inferd.capture.confining import confinement
from inferd.capture.messages import CHECK_LOGIN, Play, Playing, Stopped, Trusted
from inferd.capture.pacing import LONGEST_REST_S, patience_of
from inferd.errors import SetupError
from inferd.ipc.secrets import secrets_of
from inferd.manifest.document import Manifest
from inferd.manifest.streams import SourceSpec, source_kind
from inferd.streams.feeds.pins import Pin
from inferd.streams.feeds.process import CaptureProcess
from inferd.streams.feeds.reopening import Reopening
from inferd.util.futures import background

_STEADY_S = 10.0  # a source that has played this long has worked
_UNTOLD_S = 0.5  # frames that follow a sign of life this closely bring none of their own
_LINGER_S = 20.0  # after a file's end, for the jobs and drawings that need its last frames


class Camera:
    """With `sound_rate_hz` it plays the source's sound, to its `listeners`. While it is `ok`, `problem` is a notice."""

    def __init__(
        self, source: SourceSpec, manifest: Manifest, sound_rate_hz: int | None = None, shared: bool = False
    ) -> None:
        self.sound_rate_hz, self._shared = sound_rate_hz, shared
        self.health = "starting"
        self.problem: str | None = None
        self.users = 0
        self.process: CaptureProcess | None = None
        self.listeners: list[Callable[[bytes], None]] = []
        self.plays = 0  # how often it has been opened
        # Between frames, where the manifest says that it may be long.
        self.longest_gap_s = max(source.timeout_s or 0, LONGEST_REST_S if source.idle == "keyframes" else 0)
        self._command, self._secrets = Play(source, manifest.limits.max_megapixels, sound_rate_hz), secrets_of(manifest)
        pinned = source.verify and not source.ca_file and source.url.lower().startswith(("rtsps:", "https:"))
        self._pin = Pin(manifest.node.state_dir, source.url) if pinned else None
        self._open_s, self._stall_s = patience_of(source)
        self._is_file = source_kind(source.url) == "file"
        self._began: float | None = None
        self._opened = asyncio.Event()
        self._task = background(self._run(), "camera")

    @property
    def joinable(self) -> bool:
        """A stream that comes later gets a file from its start."""
        return not self._is_file or (self._began is None and not self._task.done())

    async def opened(self) -> CaptureProcess:
        while self.process is None or not self.process.alive:
            await self._opened.wait()
        return self.process

    def close(self) -> None:
        self._task.cancel()

    async def _run(self) -> None:
        reopening = Reopening(self._command.source.url)
        while True:
            self._began = None
            try:
                await self._play()
            except SetupError as error:
                self.health, self.problem = "failed", f"the source {error}"
            if self._began is not None and self._is_file:
                return
            if self._began is not None and time.monotonic() - self._began > _STEADY_S + self._stall_s:
                reopening.reset()
            await reopening.wait(was_refused=CHECK_LOGIN in (self.problem or ""))

    async def _play(self) -> None:
        loop, over = asyncio.get_running_loop(), False

        command = self._command
        if self._pin:
            command = replace(command, known=await asyncio.to_thread(self._pin.read), pin_file=str(self._pin.path))

        def heard(news: Playing | Trusted | Stopped) -> None:
            nonlocal over
            if isinstance(news, Trusted):
                if self._pin and command.known != "system":
                    self._pin.write(news.known)
                return
            if over or limit.expired():
                return
            if isinstance(news, Playing):
                self.health, self._began = "ok", self._began or time.monotonic()
                self.problem = " Also, ".join(f"the source {notice}" for notice in news.notices) or None
                limit.reschedule(None if self._is_file else loop.time() + self._stall_s + news.pause_s + _UNTOLD_S)
            else:
                over = True
                self.health, self.problem = (
                    ("failed", f"the source {news.problem}") if news.problem else ("ended", None)
                )
                limit.reschedule(loop.time() + (0 if news.problem else _LINGER_S))

        self.process = CaptureProcess(confinement(command.source, self._secrets), heard, self._pass_on, self._shared)
        self.plays += 1
        self.process.tell(command)
        self._opened.set()
        self._opened.clear()
        with contextlib.suppress(TimeoutError), contextlib.closing(self.process):
            async with asyncio.timeout(self._open_s) as limit:
                how = await self.process.ended
            if not over:
                self.health, self.problem, over = "failed", f"the source's decoder {how}.", True
        if not over:
            waited_s = self._open_s if self._began is None else self._stall_s
            self.health = "stalled"
            what = "sound" if self.sound_rate_hz else "frame"
            self.problem = (
                f"the source gave no {what} for {waited_s:g} s. Check it and its network, or raise its `timeout_s`."
            )

    def _pass_on(self, sound: bytes) -> None:
        for listener in self.listeners:
            listener(sound)

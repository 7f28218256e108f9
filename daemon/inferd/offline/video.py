"""`inferd infer` on a video: every frame, by the path that a stream's frames take."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from pathlib import Path

import av
import msgspec
import numpy as np

from inferd import _native
from inferd.capture import recording
from inferd.capture.errors import SourceError
from inferd.capture.frame_buffer import FrameBuffer
from inferd.capture.stills import annotated
from inferd.core.jobs import Form, Frame, Pin
from inferd.engine.local import LocalChain
from inferd.errors import bad_request, printable
from inferd.manifest.streams import Polygon
from inferd.offline.requests import Reply, failure
from inferd.protocol.replies import envelope

_LONGEST_SIDE = 3840
_TICK = Fraction(1, 90_000)


def frame_count(path: Path, max_megapixels: float) -> int:
    """As far as the file's header tells, for the progress bar."""
    with contextlib.suppress(SourceError):
        return recording.frame_count(path, max_megapixels)
    return 1


def replies(
    chain: LocalChain, name: str, path: Path, target: Path | None, max_megapixels: float, warn: Callable[[str], None]
) -> Iterator[Reply]:
    """One for each frame, up to the first that fails. A model with state keeps it, and starts each video afresh."""
    chain.restart()
    try:
        with contextlib.closing(Film(target)) as film:
            for number, (frame, at_s) in enumerate(_frames(path, max_megapixels, warn)):
                started = time.perf_counter()
                outcome = chain.answer(Form.FRAME, msgspec.msgpack.encode(frame), pin=Pin(1))
                reply = envelope(outcome, None, None, name, (time.perf_counter() - started) * 1000) | outcome.result()
                yield reply | {"frame": number, "position_ms": round(at_s * 1000)}
                if not outcome.ok:
                    return
                film.add(frame, reply, at_s)
            film.finish()
    except SourceError as error:
        yield failure(name, bad_request(f"the video {error}"))


def _frames(path: Path, max_megapixels: float, warn: Callable[[str], None]) -> Iterator[tuple[Frame, float]]:
    """Each frame, good until the next, and its time in seconds from the first."""

    def cut_short(decoded: int, stated: int) -> None:
        warn(f"{printable(path)}: {decoded} of its {stated} frames could be decoded. Is it whole?")

    buffer = None
    for frame, at_s in recording.frames(path, None, max_megapixels, cut_short):
        buffer = buffer if buffer is not None and buffer.fits(frame) else FrameBuffer(frame)
        yield buffer.write(frame), at_s


class Film:
    """The annotated video, which takes its name only once it is whole."""

    def __init__(self, target: Path | None) -> None:
        self._target = target
        self._file: av.container.OutputContainer | None = None
        self._ticks = -1

    def add(self, frame: Frame, reply: Reply, at_s: float, zones: Mapping[str, Polygon] | None = None) -> None:
        if self._target is None:
            return
        if self._file is None:
            self._file = av.open(str(self._partial(self._target)), "w", "mp4")
            stream = self._file.add_stream("libx264", options={"preset": "veryfast"})
            scale = min(1, _LONGEST_SIDE / max(frame.width, frame.height))
            stream.width, stream.height = (max(round(side * scale) // 2 * 2, 2) for side in (frame.width, frame.height))
            stream.thread_type = "FRAME"  # so that it encodes one while the model sees the next
            stream.time_base = stream.codec_context.time_base = _TICK
        stream = self._file.streams.video[0]
        image = annotated(frame, reply, (stream.width, stream.height), zones)
        planes = np.empty((stream.height // 2 * 3, stream.width), np.uint8)
        _native.to_planes(image.tobytes("raw", "RGBX"), stream.width, stream.height, planes)
        drawn = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        self._ticks = max(round(at_s / _TICK), self._ticks + 1)
        drawn.pts, drawn.time_base = self._ticks, _TICK
        self._file.mux(stream.encode(drawn))

    def finish(self) -> None:
        if self._file is not None and self._target is not None:
            self._file.mux(self._file.streams.video[0].encode())
            self._file.close()
            self._partial(self._target).replace(self._target)

    def close(self) -> None:
        if self._file is not None and self._target is not None:
            self._partial(self._target).unlink(missing_ok=True)
            self._file.close()

    @staticmethod
    def _partial(target: Path) -> Path:
        return target.absolute().with_name(f".{target.name}.part")

"""From packets to a fragmented MP4: as they are if a browser can play them, and otherwise encoded as H.264."""

import contextlib
import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any

import av
from av.video.codeccontext import VideoCodecContext

from inferd.capture.upright import Upright

PLAYABLE = ("h264", "hevc", "av1", "vp9")
_TICK = Fraction(1, 90_000)
_FRAGMENTS = {"movflags": "frag_keyframe+delay_moov+default_base_moof+skip_trailer", "frag_duration": "1000000"}
_LONGEST_STEP_S = 10.0  # between timestamps. A longer one is a break in them
_LONGEST_SIDE, _MOST_FPS = 1280, 10

Write = Callable[[bytes], None]


class _File:
    def __init__(self, write: Write) -> None:
        self._write = write
        self.container = av.open(self, "w", "mp4", _FRAGMENTS, buffer_size=1 << 18)

    def write(self, data: bytes) -> int:
        self._write(bytes(data))
        return len(data)


class Remuxer:
    def __init__(self, source: av.VideoStream, rotate: int, write: Write) -> None:
        self._container = _File(write).container
        self._stream = self._container.add_stream_from_template(source, opaque=True)
        self._stream.time_base = _TICK
        if source.codec_context.name == "hevc":
            self._stream.codec_context.codec_tag = "hvc1"  # which Apple's players insist on
        if rotate:
            self._stream.set_display_rotation(-rotate)
        self._last: tuple[float | None, float] | None = None  # the last packet's own time, and its arrival
        self._ticks = 0

    def add(self, packet: "av.Packet[Any]", arrived: float) -> None:
        """Cameras' timestamps may be missing, repeat or jump, and the arrival then stands in."""
        own = None if packet.dts is None else float(packet.dts * packet.time_base)
        if self._last is not None:
            step_s = own - self._last[0] if own is not None and self._last[0] is not None else -1
            self._ticks += max(round((step_s if 0 < step_s < _LONGEST_STEP_S else arrived - self._last[1]) / _TICK), 1)
        delay_s = 0 if packet.pts is None or packet.dts is None else (packet.pts - packet.dts) * packet.time_base
        copy = av.Packet(bytes(packet))  # the decoder has the packet itself
        copy.stream, copy.time_base, copy.is_keyframe = self._stream, _TICK, packet.is_keyframe
        copy.dts, copy.pts = self._ticks, self._ticks + max(round(delay_s / _TICK), 0)
        copy.duration = round((packet.duration or 0) * packet.time_base / _TICK)
        self._last = own, arrived
        self._container.mux(copy)

    def finish(self, until: float) -> None:
        self._container.close()


class Encoder:
    def __init__(self, decode: Callable[[Any], Iterable[av.VideoFrame]], is_independent: bool, write: Write) -> None:
        self._container, self._decode, self._is_independent = _File(write).container, decode, is_independent
        self._began = self._shown_at = -math.inf
        self._frame: av.VideoFrame | None = None

    def add(self, packet: Any, arrived: float) -> None:
        is_due = arrived - self._shown_at >= 0.9 / _MOST_FPS
        for frame in self._decode(packet) if is_due or not self._is_independent else ():
            if arrived - self._shown_at >= 0.9 / _MOST_FPS:
                self._show(frame, arrived)

    def finish(self, until: float) -> None:
        """The last picture stands until the end, however few there were."""
        if self._frame is not None:
            self._show(self._frame, max(until, self._shown_at + 1 / _MOST_FPS))
            self._container.mux(self._container.streams.video[0].encode())
            self._container.close()

    def _show(self, frame: av.VideoFrame, at: float) -> None:
        if self._frame is None:
            options = {"preset": "veryfast", "tune": "zerolatency", "g": str(2 * _MOST_FPS), "threads": "1"}
            stream = self._container.add_stream("libx264", _MOST_FPS, options=options)
            scale = min(1, _LONGEST_SIDE / max(frame.width, frame.height))
            stream.width, stream.height = (max(round(side * scale) // 2 * 2, 2) for side in (frame.width, frame.height))
            stream.time_base = stream.codec_context.time_base = _TICK
            self._began = at
        stream = self._container.streams.video[0]
        self._frame = frame = frame.reformat(stream.width, stream.height, "yuv420p", dst_color_range=1)
        frame.pts, frame.time_base, frame.pict_type = round((at - self._began) / _TICK), _TICK, 0
        self._shown_at = at
        self._container.mux(stream.encode(frame))


def decoding(like: VideoCodecContext, upright: Upright) -> Callable[["av.Packet[Any]"], Iterable[av.VideoFrame]]:
    """With a decoder of its own."""
    context = av.CodecContext.create(like.name, "r")
    assert isinstance(context, VideoCodecContext)
    context.extradata, context.options = like.extradata, dict(like.options)
    if like.width and like.pix_fmt:
        context.width, context.height, context.pix_fmt = like.width, like.height, like.pix_fmt

    def decode(packet: "av.Packet[Any]") -> Iterable[av.VideoFrame]:
        with contextlib.suppress(av.FFmpegError):
            yield from map(upright, context.decode(packet))

    return decode


def from_files(max_megapixels: float) -> Callable[[bytes], Iterable[av.VideoFrame]]:
    """Picture files, read as a model has them."""
    from inferd.capture.stills import upright_picture

    def decode(file: bytes) -> Iterable[av.VideoFrame]:
        picture = upright_picture(file, _LONGEST_SIDE, max_megapixels)
        return [] if picture is None else [av.VideoFrame.from_ndarray(picture, "rgb24")]

    return decode

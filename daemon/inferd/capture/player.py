"""Plays one source, once. One thread reads packets as they arrive and another decodes, so a delay is seen, and cut."""

import threading
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial

import av
from av.video.codeccontext import VideoCodecContext

from inferd.capture.blindness import Blindness
from inferd.capture.decoding import VideoDecoder
from inferd.capture.errors import SourceError, check_size, explained
from inferd.capture.idle import Idler
from inferd.capture.messages import CaptureAnswer, Forget, Play, Want
from inferd.capture.opening import in_real_time, is_recording, open_video, pixel_bound
from inferd.capture.pacing import JUMP_AFTER_S, LONGEST_REST_S, PacketQueue, patience_of
from inferd.capture.playback import Playback
from inferd.capture.recorder import ClipWriter, Recorder
from inferd.capture.taps import Taps
from inferd.capture.trust import Trust
from inferd.capture.upright import Upright, is_full_range
from inferd.manifest.streams import source_kind

_CATCHING_UP_S = 1.2  # how long the streams may take over the frames that were kept, before any is skipped
_SPARSE_KEYS = (
    f"sends key frames over {LONGEST_REST_S:.0f} s apart, so `idle: keyframes` saves nothing. "
    "Shorten the camera's key frame interval."
)


class Player:
    def __init__(self, play: Play, send: Callable[[CaptureAnswer], None], recorder: Recorder) -> None:
        self._recorder = recorder
        self._source, self._max_megapixels = play.source, play.max_megapixels
        self._playback = Playback(play, send)
        self._upright = Upright(play.source.rotate, play.max_megapixels)
        self._taps = Taps(send, self._upright)
        self._backlog: PacketQueue[av.Packet[av.VideoStream]] = PacketQueue()
        self._arrival = threading.Condition()
        self._exhausted = self._polled = False
        self._size: tuple[int, int] | None = None
        self._blindness = Blindness()
        self._patient_until = 0.0
        self._stream: av.VideoStream | None = None
        threading.Thread(target=self._read, daemon=True).start()

    def obey(self, command: Want | Forget) -> None:
        with self._playback.reporting():
            if isinstance(command, Want):
                self._taps.want(command)
            else:
                self._taps.forget(command.tap)

    def _read(self) -> None:
        with self._playback.reporting():
            trust = self._playback.trust()
            context, packets = self._open_picam() or self._open_pictures(trust) or self._open_video(trust)
            independent = context.codec.intra_only or context.name == "png"
            self._recorder.open_writer = partial(self._clip_writer, context, independent)
            threading.Thread(target=self._decode, args=(context, independent), daemon=True).start()
            with explained("broke off"):
                for packet in packets:
                    packet.is_keyframe |= independent
                    self._recorder.keep(packet, packet.size, packet.is_keyframe, time.monotonic())
                    patience_s = 0.0 if independent else JUMP_AFTER_S
                    with self._arrival:
                        self._backlog.add(packet, packet.size, packet.is_keyframe, time.monotonic(), patience_s)
                        self._arrival.notify()
            with self._arrival:
                self._exhausted = True
                self._arrival.notify()

    def _clip_writer(self, context: VideoCodecContext, independent: bool, write: Callable[[bytes], None]) -> ClipWriter:
        from inferd.capture.clip_writers import PLAYABLE, Encoder, Remuxer, decoding

        if self._stream is not None and context.name in PLAYABLE:
            return Remuxer(self._stream, self._source.rotate, write)
        upright = Upright(self._source.rotate, self._max_megapixels)
        upright.aspect = self._upright.aspect
        return Encoder(decoding(context, upright), independent, write)

    def _open_picam(self) -> "tuple[VideoCodecContext, Iterator[av.Packet[av.VideoStream]]] | None":
        if source_kind(self._source.url) != "picam":
            return None
        from inferd.capture.picam import Picam

        camera = Picam(self._source)
        container = camera.open(pixel_bound(self._max_megapixels))
        return container.streams.video[0].codec_context, camera.packets(container)

    def _open_pictures(self, trust: Trust) -> "tuple[VideoCodecContext, Iterator[av.Packet[av.VideoStream]]] | None":
        if not self._source.url.lower().startswith(("http:", "https:")):
            return None
        from inferd.capture.http_camera import HttpCamera

        camera = HttpCamera(trust, sum(patience_of(self._source)))  # the daemon's patience ends first
        if not camera.open():
            return None
        context = av.CodecContext.create(camera.codec or "", "r")
        assert isinstance(context, VideoCodecContext)
        self._polled = camera.polled
        return context, map(av.Packet, filter(None, camera.pictures(self._taps.period_s)))  # type: ignore[arg-type]

    def _open_video(self, trust: Trust) -> "tuple[VideoCodecContext, Iterator[av.Packet[av.VideoStream]]]":
        container = open_video(self._source, self._max_megapixels, trust)
        stream = self._stream = container.streams.video[0]
        self._upright.aspect = stream.sample_aspect_ratio or Fraction(1)
        packets: Iterator[av.Packet[av.VideoStream]] = (packet for packet in container.demux(stream) if packet.size)
        if is_recording(self._source, container):
            packets = in_real_time(packets, 1 / float(stream.guessed_rate or 25))
        return stream.codec_context, packets

    def _decode(self, context: VideoCodecContext, independent: bool) -> None:
        with self._playback.reporting():
            decoder = VideoDecoder(context, self._source.options, self._max_megapixels, self._fell_back)
            idler: Idler[av.Packet[av.VideoStream]] = Idler()
            for packet, arrived in self._arrivals():
                if independent and not self._taps.needs(arrived):  # MJPEG at 30 a second, watched at 5
                    self._show_life(arrived)
                elif self._source.idle == "keyframes" and not independent:
                    self._decode_unless_idle(decoder, idler, packet, arrived)
                else:
                    self._offer(decoder.decode(packet), arrived)
            self._wake(decoder, idler)
            self._offer(decoder.drain(), time.monotonic())
            if self._size is None:
                raise SourceError("has no frame that can be decoded. Check that it plays elsewhere.")
            self._playback.end()

    def _arrivals(self) -> "Iterator[tuple[av.Packet[av.VideoStream], float]]":
        while True:
            with self._arrival:
                self._arrival.wait_for(lambda: self._backlog or self._exhausted)
                if not self._backlog:
                    return
                packet, arrived, dropped = self._backlog.take()
            if dropped:
                self._taps.missed(dropped)
            yield packet, arrived

    def _decode_unless_idle(
        self,
        decoder: VideoDecoder,
        idler: "Idler[av.Packet[av.VideoStream]]",
        packet: "av.Packet[av.VideoStream]",
        arrived: float,
    ) -> None:
        step = idler.step(packet, packet.size, packet.is_keyframe, arrived, self._taps.quiet(arrived))
        self._playback.notices["idle"] = _SPARSE_KEYS if idler.key_gap_s > LONGEST_REST_S else None
        if step == "keep":
            return self._show_life(arrived)
        if step == "peek":
            self._offer(decoder.drain(), arrived - self._taps.period_s())
            frames = decoder.decode(packet) + decoder.drain()
            if frames and not self._taps.stirs(frames[-1], arrived):
                idler.rest()
                return self._offer(frames, arrived)
        return self._wake(decoder, idler)

    def _wake(self, decoder: VideoDecoder, idler: "Idler[av.Packet[av.VideoStream]]") -> None:
        kept = idler.wake()
        if len(kept) > 1:
            self._patient_until = time.monotonic() + _CATCHING_UP_S
        for packet, arrived in kept:
            self._offer(decoder.decode(packet), arrived)

    def _offer(self, frames: list[av.VideoFrame], arrived: float) -> None:
        for frame in frames:
            size = frame.width, frame.height
            check_size(*size, self._max_megapixels)
            if self._size not in (None, size) and not self._playback.is_file:
                raise SourceError("changed its resolution to {} x {}.".format(*size))
            self._size = size
            self._upright.orient(frame)
            if arrived < self._patient_until:
                self._taps.wait_until_served(self._patient_until - time.monotonic())
            self._taps.offer(frame, arrived)
            if not self._playback.is_file and self._blindness.is_due(frame.key_frame, arrived):
                self._look_for_blindness(self._taps.upright(frame), arrived)
            self._show_life(time.monotonic())

    def _look_for_blindness(self, frame: av.VideoFrame, now: float) -> None:
        luma, black = frame.planes[0], 0 if is_full_range(frame) else 16
        self._blindness.look(memoryview(luma), luma.width, luma.height, luma.line_size, black, now)
        self._playback.notices["picture"] = self._blindness.notice

    def _show_life(self, now: float) -> None:
        self._playback.show_life(now, self._taps.period_s() if self._polled else 0.0)

    def _fell_back(self, notice: str) -> None:
        self._playback.notices["decoder"] = notice

"""Plays the sound of a microphone, a camera or a file, once, and sends it to the daemon as it comes."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator

import av

from inferd.capture.blindness import SILENT, Streak
from inferd.capture.errors import SourceError, explained
from inferd.capture.messages import CaptureAnswer, Heard, Play
from inferd.capture.opening import in_real_time, is_recording, open_sound
from inferd.capture.playback import Playback
from inferd.manifest.streams import source_kind

_CHUNK_S = 0.03  # the least that is sent at once
_FASTEST_CLOCK, _MOST_AHEAD_S = 1.01, 1.0
_DIGITAL_SILENCE = bytes([0, 8, 0xF8, 0xFF])  # the bytes of 0, and of A-law's nearest levels


def pcm_of(packets: "Iterable[av.Packet[av.AudioStream]]", rate_hz: int) -> Iterator[bytes]:
    """16-bit mono. A damaged packet costs its own sound, and no more."""
    resampler, layout = av.AudioResampler("s16", "mono", rate_hz), None
    for packet in packets:
        try:
            frames = packet.decode()
        except av.FFmpegError:
            continue
        for frame in frames:
            if layout not in (None, now := (frame.format.name, frame.layout.name, frame.sample_rate)):
                resampler = av.AudioResampler("s16", "mono", rate_hz)
            layout = now
            yield from map(_samples, resampler.resample(frame))
    if layout is None:
        raise SourceError("has no sound that can be decoded. Check that it plays elsewhere.")
    yield from map(_samples, resampler.resample(None))


def _samples(frame: av.AudioFrame) -> bytes:
    return bytes(memoryview(frame.planes[0])[: 2 * frame.samples])


class Listener:
    def __init__(self, play: Play, rate_hz: int, send: Callable[[CaptureAnswer, bytes], None]) -> None:
        self._source, self._rate_hz, self._send = play.source, rate_hz, send
        self._playback = Playback(play, lambda answer: send(answer, b""))
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with self._playback.reporting():
            container, silence = open_sound(self._source, self._playback.trust()), Streak()
            packets = container.demux(container.streams.audio[0])
            if source_kind(self._source.url) != "alsa" and is_recording(self._source, container):
                packets = in_real_time(packets, 0.0)
            with explained("broke off"):
                for chunk in self._paced(pcm_of(packets, self._rate_hz)):
                    now = time.monotonic()
                    silent = silence.is_long(not chunk.translate(None, _DIGITAL_SILENCE), now)
                    self._playback.notices["sound"] = SILENT if silent and not self._playback.is_file else None
                    self._playback.show_life(now)
                    self._send(Heard(), chunk)
            self._playback.end()

    def _paced(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """ALSA's plugins that have no hardware behind them have no clock either, and would run away."""
        chunk, due = b"", 0.0
        for piece in pieces:
            chunk += piece
            if (length_s := len(chunk) / 2 / self._rate_hz) >= _CHUNK_S:
                now = time.monotonic()
                due = max(due, now - _MOST_AHEAD_S) + length_s / _FASTEST_CLOCK
                if source_kind(self._source.url) == "alsa" and due > now:
                    time.sleep(due - now)
                yield chunk
                chunk = b""
        if chunk:
            yield chunk

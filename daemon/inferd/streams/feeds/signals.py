"""A sender's messages to bytes for `Windows`, and a window to a job's payload."""

from typing import NamedTuple

import msgspec

from inferd.core.signals import PCM, Encoding, Window
from inferd.errors import InferenceError
from inferd.files.signals import is_wav, read_wav
from inferd.streams.feeds.windows import Windowing, Windows
from inferd.util.buffers import Payload

_MOST_BYTES_A_SECOND = 192_000 * 8 * 4


class Parsed(NamedTuple):
    data: Payload
    bad: int = 0  # messages left out
    problem: str | None = None


class Sound:
    """A message is bare PCM, as 16-bit little-endian mono, or a WAV file of any length."""

    def __init__(self, windowing: Windowing, rate_hz: int | None = None) -> None:
        self.windowing, self._bare = windowing, Encoding(PCM, 2, 1, rate_hz or windowing.rate_hz)
        self.encoding = self._bare  # of the data last parsed

    def span(self) -> tuple[int, int]:
        """A window's length and hop, in bytes."""
        taken, stride = self.windowing, self.encoding.stride
        return max(self._own(taken.length), 1) * stride, max(self._own(taken.hop), 1) * stride

    def windows(self) -> Windows:
        bytes_a_second = self.encoding.stride * (self.encoding.rate_hz or self.windowing.rate_hz)
        return Windows(*self.span(), bytes_a_second, self.encoding.silence(self._own(self.windowing.lead)))

    def _own(self, samples: int) -> int:
        """So many of the model's samples, in the sender's."""
        return round(samples * (self.encoding.rate_hz or 1) / (self.windowing.model_rate_hz or 1))

    def request(self, data: bytes, number: int = 0) -> bytes:
        """The payload of the job for a sender's window of that number."""
        taken = self.windowing
        keys = taken.length, taken.model_rate_hz, taken.whole, taken.transposed, number * taken.hop
        return msgspec.msgpack.encode(Window(self.encoding, data, *keys))

    def parse(self, payload: bytes) -> Parsed:
        try:
            encoding, data = read_wav(payload) if is_wav(payload) else (self._bare, memoryview(payload))
        except InferenceError as error:
            return Parsed(b"", 1, str(error))
        if len(data) % encoding.stride:
            return Parsed(b"", 1, "a sound has an odd number of bytes. Send 16-bit little-endian mono PCM.")
        if encoding.stride * encoding.rate_hz > _MOST_BYTES_A_SECOND:
            return Parsed(b"", 1, "a WAV file takes over 6 MB a second. Send fewer channels, or a lower rate.")
        self.encoding = encoding
        return Parsed(data)

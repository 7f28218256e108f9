"""Sound and sensor readings as bytes: how they are encoded, and a stream's window of them.

The daemon cuts and wraps these bytes. Only a worker turns them into numbers, in `inputs/wav.py`.
"""

from msgspec import Struct

PCM, FLOAT, A_LAW, MU_LAW = 1, 3, 6, 7  # WAV's numbers


class Encoding(Struct, frozen=True, array_like=True):
    """Little-endian samples, with the channels, or a sensor's axes, interleaved."""

    coding: int
    width: int  # bytes in one channel's sample
    channels: int
    rate_hz: int  # 0 for readings

    @property
    def stride(self) -> int:
        return self.width * self.channels

    def silence(self, samples: int) -> bytes:
        code = {PCM: 0x80, A_LAW: 0xD5, MU_LAW: 0xFF}[self.coding] if self.width == 1 else 0
        return bytes([code]) * samples * self.stride


class Window(Struct, frozen=True, array_like=True):
    """What a stream gathered for one run of its model."""

    encoding: Encoding
    data: bytes
    length: int  # samples or readings that the model takes
    rate_hz: int = 0  # at which the model takes sound
    whole: bool = False  # the model takes sound as 16-bit numbers, rather than from -1 to 1
    transposed: bool = False  # the model takes each axis whole, one after another
    start: int = 0  # in the model's samples, from any origin, by which it finds the frames that it has computed
    values: list[float | str] | None = None  # in place of `data`: a lone reading, which may have text


class SignalInput(Struct, frozen=True, array_like=True):
    """How a model takes a signal, in its own samples."""

    length: int  # of a window; 0 if the model leaves it open
    hop: int
    axes: int = 1
    frame_hop: int = 0  # of its features, if it has any
    lead: int = 0  # the silence before a signal's first sample, in its first window

"""Samples as numbers, a stretch at a time, so that a long clip costs no more memory than a short one."""

import math
from functools import cache

import numpy as np

from inferd.core.signals import A_LAW, FLOAT, PCM, Encoding, Window
from inferd.errors import bad_request
from inferd.inputs import Array
from inferd.util.buffers import Payload

_LARGEST = 1e12  # whose power spectrum a float32 still holds
_MARGIN = 256  # samples resampled beyond each end of a stretch, where the filter's ringing dies away


def window_values(window: Window) -> Array:
    """One flat row of real values."""
    if window.rate_hz:
        samples: Array = Clip(window.encoding, window.data).stretch(0, window.length, window.rate_hz)[0]
        return np.rint(samples * 32768).clip(-32768, 32767) if window.whole else samples
    readings = np.frombuffer(window.data, "<f8").reshape(-1, window.encoding.channels)
    return (readings.T if window.transposed else readings).ravel()


class Series:
    """Readings, [count, axes], that come as numbers and so have no rate of their own."""

    rate_hz = 0

    def __init__(self, readings: Array) -> None:
        self._readings = readings
        self.length, self.axes = readings.shape

    @classmethod
    def of(cls, values: Array, is_sound: bool) -> "Series":
        if not values.size or not (np.abs(values) <= _LARGEST).all():
            raise bad_request(f"the signal is empty, or has NaN or a value beyond {_LARGEST:g}. Send its samples.")
        pcm = is_sound and values.dtype.kind == "i"
        return cls((values / 32768 if pcm else values).reshape(len(values), -1))

    @classmethod
    def of_window(cls, window: Window) -> "Series":
        return cls(np.frombuffer(window.data, "<f8").reshape(-1, window.encoding.channels).clip(-_LARGEST, _LARGEST))

    def stretch(self, start: int, count: int, rate_hz: int) -> Array:
        samples = np.zeros((self.axes, count), np.float32)
        samples[:, : self.length - start] = self._readings[start : start + count].T
        return samples


class Clip:
    """Its channels are averaged, unless they are kept `apart` as a sensor's axes."""

    def __init__(self, encoding: Encoding, data: Payload, apart: bool = False) -> None:
        self.axes = encoding.channels if apart else 1
        self._coding, self._width, self._channels = encoding.coding, encoding.width, encoding.channels
        self._data, self._stride = memoryview(data), encoding.stride
        self.rate_hz, self.length = encoding.rate_hz, len(data) // encoding.stride

    def stretch(self, start: int, count: int, rate_hz: int) -> Array:
        """[axes, `count`] samples from `start`, both at `rate_hz`. There is silence beyond the file's ends."""
        if rate_hz == self.rate_hz:
            return self._read(start, count)
        import soxr

        ratio = self.rate_hz / rate_hz
        source = self._read(round((start - _MARGIN) * ratio), math.ceil((count + 2 * _MARGIN) * ratio))
        samples: Array = soxr.resample(source.T, self.rate_hz, rate_hz)[_MARGIN : _MARGIN + count].T
        return samples

    def _read(self, start: int, count: int) -> Array:
        samples = np.zeros((self.axes, count), np.float32)
        first, end = max(start, 0), min(start + count, self.length)
        if first < end:
            decoded, full_scale = self._decode(self._data[first * self._stride : end * self._stride])
            channels = decoded.astype(np.float32, copy=False).reshape(-1, self._channels).T
            target = samples[:, first - start : end - start]
            total = channels[: self.axes]
            for channel in channels[self.axes :]:  # `mean` is slow along so short an axis
                total = np.add(total, channel, out=target)
            np.multiply(total, np.float32(self.axes / self._channels / full_scale), out=target)
        return samples

    def _decode(self, data: memoryview) -> tuple[Array, int]:
        """The samples, and their full scale."""
        if self._coding == FLOAT:
            with np.errstate(invalid="ignore"):
                return np.nan_to_num(np.frombuffer(data, f"<f{self._width}")).clip(-1, 1), 1
        if self._width == 1:
            return _byte_levels(self._coding)[np.frombuffer(data, np.uint8)], 1
        if self._width == 3:
            wide = np.zeros((len(data) // 3, 4), np.uint8)
            wide[:, 1:] = np.frombuffer(data, np.uint8).reshape(-1, 3)
            return wide.view("<i4"), 2**31
        return np.frombuffer(data, f"<i{self._width}"), 2 ** (8 * self._width - 1)


@cache
def _byte_levels(coding: int) -> Array:
    """What each of the 256 codes stands for; the companded ones as in ITU-T G.711."""
    codes = np.arange(256)
    if coding == PCM:
        return ((codes - 128) / 128).astype(np.float32)
    bits = codes ^ (0x55 if coding == A_LAW else 0xFF)
    exponent, mantissa = bits >> 4 & 7, bits & 15
    if coding == A_LAW:
        size = np.where(exponent, (mantissa * 16 + 264) << np.maximum(exponent - 1, 0), mantissa * 16 + 8)
    else:
        size = ((mantissa * 8 + 132) << exponent) - 132
    return (np.where(codes & 0x80, size, -size) / 32768).astype(np.float32)

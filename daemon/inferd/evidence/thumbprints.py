"""A few hundred numbers that stand for an input, and by which near-duplicates are told. The daemon never imports this.

A thumbprint is a letter for its kind, and then its values.
"""

import zlib

import numpy as np

from inferd.core.jobs import Form
from inferd.errors import InferenceError
from inferd.files.pictures import picture_format, unwrapped
from inferd.files.signals import read_wav
from inferd.inputs import Array
from inferd.inputs.pictures import PictureInput
from inferd.inputs.tensors import to_array
from inferd.inputs.wav import Clip
from inferd.protocol.requests import Npy, read_request
from inferd.util.buffers import Payload

_PICTURE, _SOUND, _NUMBERS, _BYTES = b"p", b"s", b"n", b"b"
_SIDE, _CELL = 16, 8  # a picture's cells across, and the pixels across each
_CELL_LEVELS, _ODD_CELLS = 16, 1  # a cell has changed if it is this far off; this many may, such as a camera's clock
_SLICES, _BANDS, _SOUND_DB, _FLOOR_DB = 8, 24, 2.0, 40.0
_MOST_SAMPLES, _MOST_NUMBERS, _NUMBERS_SHARE = 1 << 21, 512, 0.1
_SUFFIXES = {Form.JSON: ".json", Form.MSGPACK: ".msgpack"}


def file_and_thumbprint(form: Form, payload: Payload) -> tuple[Payload, str, bytes]:
    """A job's input as the file that was sent, its suffix, and its thumbprint. Raises `InferenceError`."""
    request = read_request(form, payload)
    if isinstance(request.picture, bytes | memoryview):
        file = unwrapped(request.picture)
        pixels = np.empty((_SIDE * _CELL, _SIDE * _CELL, 3), np.uint8)
        PictureInput(_SIDE * _CELL, _SIDE * _CELL, 3, np.uint8, max_megapixels=1e6).from_file(file, pixels)
        cells = pixels.reshape(_SIDE, _CELL, _SIDE, _CELL, 3).mean(axis=(1, 3))
        return file, f".{picture_format(file)}".lower().replace("jpeg", "jpg"), _pack(_PICTURE, cells)
    if request.audio is not None:
        return request.audio, ".wav", _pack(_SOUND, _band_levels(Clip(*read_wav(request.audio))))
    inputs = [*request.inputs.values()] if isinstance(request.inputs, dict) else request.inputs or []
    suffix = ".npy" if inputs and isinstance(inputs[0], Npy) and form is Form.FILE else _SUFFIXES.get(form, ".bin")
    try:
        values = np.concatenate([to_array(given, "input").ravel().astype(np.float32) for given in inputs])
        return payload, suffix, _numbers(np.nan_to_num(values))
    except (InferenceError, ValueError):  # raw bytes, or strings
        return payload, suffix, _BYTES + zlib.crc32(payload).to_bytes(4)


def alike(one: bytes, other: bytes) -> bool:
    if (kind := one[:1]) != other[:1] or len(one) != len(other) or kind == _BYTES:
        return one == other
    if kind == _NUMBERS:
        a, b = (np.frombuffer(each, np.float32, offset=1).astype(np.float64) for each in (one, other))
        return bool(np.linalg.norm(a - b) <= _NUMBERS_SHARE * np.linalg.norm(a - a.mean()))
    a, b = (np.frombuffer(each, np.float16, offset=1).astype(np.float64) for each in (one, other))
    if kind == _SOUND:
        return bool(np.abs(a - b).mean() < _SOUND_DB and np.abs(a - b).max() < 6 * _SOUND_DB)
    change = (a - b).reshape(-1, 3)
    change -= np.clip(np.median(change), -_CELL_LEVELS, _CELL_LEVELS)  # exposure wanders
    return int((np.abs(change).max(axis=1) > _CELL_LEVELS).sum()) <= _ODD_CELLS


def _pack(kind: bytes, values: Array) -> bytes:
    return kind + values.astype(np.float16).tobytes()


def _band_levels(clip: Clip) -> Array:
    """Decibels, in bands of rising width, for each of a few slices of time."""
    length = max(min(clip.length, _MOST_SAMPLES) // _SLICES, 512)
    slices = clip.stretch(0, length * _SLICES, clip.rate_hz).reshape(_SLICES, length)
    power = np.abs(np.fft.rfft(slices * np.hanning(length))) ** 2
    edges = (np.linspace(0, 1, _BANDS, endpoint=False) ** 1.5 * power.shape[1]).astype(int)
    levels = 10 * np.log10(np.add.reduceat(power, edges, axis=1) + 1e-9)
    return np.asarray(np.maximum(levels, levels.max() - _FLOOR_DB))


def _numbers(values: Array) -> bytes:
    """Evenly spaced values, since means would make all vibrations alike."""
    return _NUMBERS + values[:: -(-len(values) // _MOST_NUMBERS) or 1].tobytes()

"""The WAV or .npy file around a signal's bytes."""

import struct

import msgspec
from msgspec.structs import replace

from inferd.core.signals import A_LAW, FLOAT, MU_LAW, PCM, Encoding, Window
from inferd.errors import bad_request
from inferd.util.buffers import Payload

_EXTENSIBLE = 0xFFFE
_WIDTHS = {PCM: (1, 2, 3, 4), FLOAT: (4, 8), A_LAW: (1,), MU_LAW: (1,)}
_MIN_RATE_HZ, _MAX_RATE_HZ = 1000, 768_000
_MAX_CHUNKS = 1024


def is_wav(file: Payload) -> bool:
    return file[8:12] == b"WAVE"


def read_wav(file: Payload) -> tuple[Encoding, memoryview]:
    """A file's encoding and its whole samples. Raises `InferenceError`."""
    form, data = _chunks(memoryview(file))
    coding, channels, rate_hz, _, stride = struct.unpack_from("<HHIIH", form)
    if coding == _EXTENSIBLE:
        coding = int.from_bytes(form[24:26], "little")
    if coding not in _WIDTHS:
        raise bad_request(f"the WAV file is compressed (format {coding:#06x}). Send PCM, float, A-law or µ-law.")
    width, spare = divmod(stride, channels or 1)
    if spare or not channels or width not in _WIDTHS[coding]:
        raise bad_request(f"the WAV file claims {channels} channels in {stride} bytes. Write it again.")
    if not _MIN_RATE_HZ <= rate_hz <= _MAX_RATE_HZ:
        raise bad_request(f"the WAV file's rate is {rate_hz} Hz. Send {_MIN_RATE_HZ} to {_MAX_RATE_HZ} Hz.")
    if len(data) < stride:
        raise bad_request("the WAV file has no samples.")
    return Encoding(coding, width, channels, rate_hz), data[: len(data) - len(data) % stride]


def wav_file(encoding: Encoding, data: bytes) -> bytes:
    rate_hz, stride, size = encoding.rate_hz, encoding.stride, len(data)
    form = struct.pack(
        "<HHIIHH", encoding.coding, encoding.channels, rate_hz, rate_hz * stride, stride, 8 * encoding.width
    )
    return struct.pack("<4sI8sI16s4sI", b"RIFF", 36 + size, b"WAVEfmt ", 16, form, b"data", size) + data


def window_file(payload: Payload) -> tuple[bytes, str]:
    """A `Window` as a file and its media type: WAV for sound, and .npy of [readings, fields] for a sensor.

    A reading that has text is a request in JSON.
    """
    window = msgspec.msgpack.decode(payload, type=Window)
    if window.encoding.rate_hz:
        return wav_file(window.encoding, window.data), "audio/wav"
    if (values := window.values) is not None:
        if any(isinstance(value, str) for value in values):
            return msgspec.json.encode({"inputs": values}), "application/json"
        window = replace(window, data=struct.pack(f"<{len(values)}d", *values))
    shape = len(window.data) // window.encoding.stride, window.encoding.channels
    header = f"{{'descr': '<f8', 'fortran_order': False, 'shape': {shape}}}".ljust(117).encode() + b"\n"
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + window.data, "application/x-npy"


def _chunks(file: memoryview) -> tuple[memoryview, memoryview]:
    """The format and the samples."""
    form, at = None, 12
    for _ in range(_MAX_CHUNKS if bytes(file[:4]) in (b"RIFF", b"RF64") else 0):
        if at + 8 > len(file):
            break
        name, size = struct.unpack_from("<4sI", file, at)
        at += 8
        if name == b"fmt ":
            form = file[at : at + size]
        elif name == b"data" and form and len(form) >= 16:
            # A recorder that writes to a pipe cannot know the size, and leaves it 0 or huge.
            return form, file[at : at + size] if size else file[at:]
        at += size + size % 2
    raise bad_request("the WAV file is cut short or damaged: it has no format followed by samples. Send it whole.")

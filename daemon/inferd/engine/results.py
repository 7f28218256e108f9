"""A task's result as bytes. Arrays become flat lists, and in JSON anything not finite becomes null."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from inferd.inputs import Array
from inferd.util.buffers import Payload

_CHUNK = 1 << 16  # values; they are Python objects only this many at a time


def _chunks(values: Array) -> Iterator[list[Any]]:
    flat = values.ravel()
    return (flat[start : start + _CHUNK].tolist() for start in range(0, flat.size, _CHUNK))


def _listed(values: Any) -> Any:
    return values.ravel().tolist() if isinstance(values, np.ndarray) else values.item()


def _in_json(values: Any) -> Any:
    if values.size <= _CHUNK:
        return _listed(values)
    return msgspec.Raw(b"[%b]" % b",".join(msgspec.json.encode(chunk)[1:-1] for chunk in _chunks(values)))


def _in_msgpack(values: Any) -> Any:
    if values.size <= _CHUNK:
        return _listed(values)
    parts = [b"\xdd", values.size.to_bytes(4)]
    for chunk in _chunks(values):
        header = 1 if len(chunk) < 16 else 3 if len(chunk) < 65536 else 5
        parts.append(msgspec.msgpack.encode(chunk)[header:])
    return msgspec.Raw(b"".join(parts))


def _as_bytes(values: Any) -> Any:
    return values.tobytes() if isinstance(values, np.ndarray) and values.dtype != object else _listed(values)


def in_pieces(value: Any) -> Iterator[Payload]:
    """As MessagePack, without copying the bytes that its maps hold."""
    if type(value) is dict:
        yield b"\xdf" + len(value).to_bytes(4) if len(value) > 15 else bytes([0x80 + len(value)])
        for key, inner in value.items():
            yield to_msgpack(key)
            yield from in_pieces(inner)
    elif type(value) is memoryview:
        yield from (b"\xc6" + len(value).to_bytes(4), value)
    else:
        yield to_msgpack(value)


to_json = msgspec.json.Encoder(enc_hook=_in_json).encode
to_msgpack = msgspec.msgpack.Encoder(enc_hook=_in_msgpack).encode
to_binary = msgspec.msgpack.Encoder(enc_hook=_as_bytes).encode  # MessagePack whose arrays are their own bytes

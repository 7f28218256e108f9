"""A task's result as bytes. Arrays become flat lists, and in JSON anything not finite becomes null."""

from typing import Any

import msgspec
import numpy as np

from inferd.accelerators.runtime import over_limit
from inferd.tasks.base import Array, Result

_CHUNK = 1 << 16  # values; they are Python objects only this many at a time
_BYTES_A_VALUE = 16  # what a listed value counts for against the limit


class ResultEncoder:
    def __init__(self, packed: bool, binary: bool, limit_bytes: float) -> None:
        self._packed, self._binary, self._limit, self._listed = packed, binary, limit_bytes, 0
        self._format = msgspec.msgpack if packed else msgspec.json
        self._encode = self._format.Encoder(enc_hook=self._plain).encode

    def encode(self, result: Result) -> bytes:
        self._listed = 0
        encoded: bytes = self._encode(result)
        return encoded

    def _plain(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if self._binary and value.dtype != object:
            return value.tobytes()
        self._listed += value.size
        if self._listed * _BYTES_A_VALUE > self._limit:
            raise over_limit(self._limit)
        flat = value.ravel()
        return flat.tolist() if flat.size <= _CHUNK else self._long_list(flat)

    def _long_list(self, flat: Array) -> msgspec.Raw:
        chunks = (flat[start : start + _CHUNK].tolist() for start in range(0, flat.size, _CHUNK))
        if not self._packed:
            return msgspec.Raw(b"[%b]" % b",".join(msgspec.json.encode(chunk)[1:-1] for chunk in chunks))
        # Each chunk loses its own array header, whose size goes by its length.
        parts = (
            msgspec.msgpack.encode(chunk)[1 if len(chunk) < 16 else 3 if len(chunk) < 65536 else 5 :]
            for chunk in chunks
        )
        return msgspec.Raw(b"".join([b"\xdd", flat.size.to_bytes(4), *parts]))

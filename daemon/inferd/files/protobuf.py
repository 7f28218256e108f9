"""Protocol buffers by field number, without a schema and without copying.

The `onnx` package would cost every worker more memory than a small model does, and the daemon could not import it.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

DAMAGE = (ValueError, IndexError, KeyError, TypeError, RecursionError)  # what reading a bad message raises
_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class WireField(NamedTuple):
    number: int
    value: int | memoryview
    encoded: memoryview  # the whole field, tag included


class ProtoMessage:
    """A field that is absent reads as zero or empty."""

    def __init__(self, data: bytes | memoryview = b"") -> None:
        self.data = memoryview(data)
        self.fields = list(_fields(self.data))

    def has(self, number: int) -> bool:
        return any(field.number == number for field in self.fields)

    def blobs(self, number: int) -> list[memoryview]:
        return [value for at, value, _ in self.fields if at == number and not isinstance(value, int)]

    def messages(self, number: int) -> list["ProtoMessage"]:
        return [ProtoMessage(blob) for blob in self.blobs(number)]

    def message(self, number: int) -> "ProtoMessage":
        blobs = self.blobs(number)  # by the format's rules, several are merged
        return ProtoMessage(blobs[0] if len(blobs) == 1 else b"".join(blobs))

    def texts(self, number: int) -> list[str]:
        return [str(blob, "utf-8", "replace") for blob in self.blobs(number)]

    def text(self, number: int) -> str:
        return ["", *self.texts(number)][-1]

    def integers(self, number: int) -> list[int]:
        """Packed or not."""
        found = []
        for at, value, _ in self.fields:
            if at == number and isinstance(value, int):
                found.append(value)
            elif at == number and isinstance(value, memoryview):
                place = 0
                while place < len(value):
                    integer, place = _read_varint(value, place)
                    found.append(integer)
        return [each - (each >> 63 << 64) for each in found]

    def integer(self, number: int) -> int:
        return [0, *self.integers(number)][-1]

    def real(self, number: int) -> float:
        """A float or a double."""
        blob = [bytes(4), *self.blobs(number)][-1]
        return float(memoryview(bytes(blob)).cast("f" if len(blob) == 4 else "d")[0])

    def without(self, *numbers: int) -> bytes:
        """The message's bytes less some fields. Others may be appended."""
        return b"".join(field.encoded for field in self.fields if field.number not in numbers)


def encode(number: int, *values: int | str | bytes | memoryview) -> bytes:
    """A field, once for each value."""
    return b"".join(part for value in values for part in _parts(number, value))


def _parts(number: int, value: int | str | bytes | memoryview) -> Iterable[bytes | memoryview]:
    if isinstance(value, int):
        return _varint(number << 3 | _VARINT), _varint(value % 2**64)
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | _SIZED), _varint(len(content)), content


def _varint(value: int) -> bytes:
    groups = [value >> shift & 0x7F for shift in range(0, value.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def _read_varint(data: memoryview, place: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[place]
        place += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value % 2**64, place
    raise ValueError("a number does not end")


def _fields(data: memoryview) -> Iterator[WireField]:
    place = 0
    while place < len(data):
        start = place
        tag, place = _read_varint(data, place)
        if not 8 <= tag < 2**32:  # protobuf itself would drop the high bits, and so see another field than this does
            raise ValueError("a tag is out of range")
        value: int | memoryview
        if tag & 7 == _VARINT:
            value, place = _read_varint(data, place)
        else:
            size, place = _read_varint(data, place) if tag & 7 == _SIZED else (_FIXED_BYTES[tag & 7], place)
            value, place = data[place : place + size], place + size
            if place > len(data):
                raise ValueError("a field runs past the end")
        yield WireField(tag >> 3, value, data[start:place])

"""A sensor's messages as it publishes them: JSON, lines of CSV, or packed numbers."""

import csv
import re
import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from inferd.core.signals import FLOAT, Encoding
from inferd.errors import excerpt
from inferd.streams.feeds.signals import Parsed, Signal
from inferd.streams.feeds.windows import Windowing

MOST_MESSAGE_BYTES = 256 << 10  # they are parsed on the event loop
_LARGEST = 3.4e38  # of a float32
_ABSENT = object()
_TYPE_CODES = {"int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i", "float32": "f", "float64": "d"}
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
Row = list[Any] | str  # a value for each field, or why there is none


class Readings(Signal):
    most_bytes = MOST_MESSAGE_BYTES

    def __init__(self, windowing: Windowing) -> None:
        super().__init__(windowing, Encoding(FLOAT, 8, len(windowing.fields), 0))
        self._fields = windowing.fields
        self._width, self._columns = len(self._fields), [*range(len(self._fields))]  # until a header says otherwise

    def parse(self, payload: bytes) -> Parsed:
        if packed := self.windowing.packed:
            return self._unpacked(payload, packed)
        text = payload.removeprefix(b"\xef\xbb\xbf").rstrip(b"\0").lstrip()
        if not text.startswith((b"{", b"[")):
            return self._gathered(self._csv_rows(text))
        try:
            content = msgspec.json.decode(text)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return Parsed(b"", 1, f"a reading is not valid JSON: {excerpt(payload, 40)}. Check its sender.")
        return self._gathered(self._json_rows(content if isinstance(content, list) else [content]))

    def _gathered(self, rows: Iterable[Row]) -> Parsed:
        values, bad, problem = array("d"), 0, None
        for row in rows:
            if not isinstance(row, str) and all(map(_is_number, row)):
                values.extend(row)
            else:
                bad += 1
                problem = problem or (row if isinstance(row, str) else self._fault(row))
        return Parsed(values.tobytes(), bad, problem)

    def _json_rows(self, readings: list[Any]) -> Iterator[Row]:
        for reading in readings:
            if not isinstance(reading, dict):
                yield "a reading is not a JSON object. Send an object with the stream's `fields`, or a list of them."
                continue
            row = [_field(reading, name) for name in self._fields]
            lengths = {len(value) if isinstance(value, list) else None for value in row}
            if lengths == {None} or _ABSENT in row:
                yield row
            elif len(lengths) == 1:
                yield from map(list, zip(*row, strict=True))
            else:
                yield "a reading's `fields` hold different numbers of samples. Send lists of one length."

    def _csv_rows(self, payload: bytes) -> Iterator[Row]:
        try:
            text = payload.decode()
            separator = next((mark for mark in "\t;," if mark in text), " ")
            lines = [*csv.reader(map(str.strip, text.splitlines()), delimiter=separator, skipinitialspace=True)]
        except (UnicodeDecodeError, csv.Error):
            yield f"a message is neither JSON nor CSV: {excerpt(payload, 40)}. For binary numbers, add `packed`."
            return
        names = [name.casefold() for name in self._fields]
        for line in filter(None, lines):
            cells = [cell.strip().casefold() for cell in line]
            if all(name in cells for name in names) and not all(map(_NUMBER.fullmatch, cells)):
                self._width, self._columns = len(cells), [cells.index(name) for name in names]
            elif len(cells) == self._width or cells[self._width :] == [""]:
                # Beside any other separator, a comma can only be a decimal one.
                picked = (cells[column].replace(",", ".") for column in self._columns)
                yield [float(cell) if _NUMBER.fullmatch(cell) else cell for cell in picked]
            else:
                yield (
                    f"a line has {len(cells)} values, not {self._width}: {excerpt(separator.join(line), 40)}. Send one "
                    "for each of `fields`, or first a header that names them. For binary numbers, add `packed`."
                )

    def _unpacked(self, payload: bytes, packed: str) -> Parsed:
        numbers: array[Any] = array(_TYPE_CODES[packed.removesuffix("_be")])
        width = len(self._fields)
        if len(payload) % (size := numbers.itemsize * width):
            came = f"a message has {len(payload)} bytes, but a reading takes {size}"
            return Parsed(b"", 1, f"{came}. Send whole readings, or check `packed` and `fields`.")
        numbers.frombytes(payload)
        if packed.endswith("_be") != (sys.byteorder == "big"):
            numbers.byteswap()
        if numbers.typecode not in "fd" or sum(map(abs, numbers)) <= _LARGEST:
            return Parsed(array("d", numbers).tobytes())
        return self._gathered(numbers[at : at + width].tolist() for at in range(0, len(numbers), width))

    def _fault(self, row: Sequence[Any]) -> str:
        pairs = [*zip(self._fields, row, strict=True)]
        if absent := next((name for name, value in pairs if value is _ABSENT), None):
            return f"a reading has no `{absent}`. Check `fields`, and its sender."
        name, value = next(pair for pair in pairs if not _is_number(pair[1]))
        return f"a reading's `{name}` is {excerpt(value, 40)}, not a number that a model takes. Check its sender."


def _field(reading: Any, name: str) -> Any:
    """A dot leads into a nested object, unless a key has it in its name."""
    if name in reading:
        return reading[name]
    for key in name.split("."):
        reading = reading.get(key, _ABSENT) if isinstance(reading, dict) else _ABSENT
    return reading


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= _LARGEST

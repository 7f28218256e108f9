"""A sensor's message to its readings, whatever form it has."""

import sys
from array import array
from dataclasses import replace
from datetime import tzinfo
from typing import Any

from inferd.manifest.streams import StreamSpec
from inferd.streams.readings.csv_messages import read_csv
from inferd.streams.readings.json_messages import read_json
from inferd.streams.readings.layout import Layout, Topics, at_level
from inferd.streams.readings.rows import Dialect, RowReader
from inferd.streams.readings.sparkplug import BIRTHS, DATA, read_sparkplug
from inferd.streams.readings.values import LARGEST, Parsed, Reading, Row

MOST_MESSAGE_BYTES = 256 << 10  # they are parsed on the event loop
_TYPE_CODES = {"int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i", "float32": "f", "float64": "d"}


class MessageReader:
    """For one of a stream's topic filters."""

    def __init__(self, spec: StreamSpec, layout: Layout, topics: Topics, is_single: bool, zone: tzinfo | None) -> None:
        self.topics, self._packed = topics, spec.packed
        self._reader = RowReader(
            fields=topics.fields,
            time=spec.time if topics.is_own else None,
            zone=zone,
            is_single=is_single,
            has_rate=bool(spec.sample_rate_hz),
            is_part=layout.spans_topics or topics.is_sparkplug,
        )
        self._by_level: dict[str, RowReader] = {}

    def reader_for(self, level: str | None) -> RowReader | None:
        """`level` is the topic's naming one. None if such a message has nothing for this stream."""
        if self.topics.is_sparkplug:
            return self._reader if level in (*BIRTHS, *DATA) else None
        if level is None:
            return self._reader if self._reader.fields else None
        if level not in self._by_level and (fields := at_level(self.topics, level).fields):
            self._by_level[level] = replace(self._reader, fields=fields)
        return self._by_level.get(level)

    def read(self, reader: RowReader, level: str | None, payload: bytes, dialect: Dialect, now: float) -> Parsed:
        if self.topics.is_sparkplug:
            return read_sparkplug(reader, level or "", payload, dialect)
        if self._packed:
            return _unpacked(reader, payload, self._packed)
        text = payload.removeprefix(b"\xef\xbb\xbf").rstrip(b"\0").lstrip(b" \r\n")
        if text.lstrip()[:1] in (b"{", b"["):
            return read_json(reader, text, now)
        if len(reader.fields) == 1 and reader.fields[0].is_bare:
            value = text.decode(errors="replace").strip().strip('"')
            replace(reader, time=None).add(parsed := Parsed(), [value], None, now)
            return parsed
        return read_csv(reader, text, dialect, now)


def _unpacked(reader: RowReader, payload: bytes, packed: str) -> Parsed:
    parsed, width = Parsed(), len(reader.fields)
    numbers: array[Any] = array(_TYPE_CODES[packed.removesuffix("_be")])
    if len(payload) % (size := numbers.itemsize * width):
        came = f"a message has {len(payload)} bytes, but a reading takes {size}"
        return parsed.leave_out(f"{came}. Send whole readings, or check `packed` and `fields`.")
    numbers.frombytes(payload)
    if packed.endswith("_be") != (sys.byteorder == "big"):
        numbers.byteswap()
    rows: list[Row] = [*zip(*[iter(array("d", numbers))] * width, strict=True)]
    if any(field.is_text for field in reader.fields) or not sum(map(abs, numbers)) <= LARGEST:
        rows = [row for row in (reader.checked(parsed, row) for row in rows) if row is not None]
    parsed.readings = [Reading(rows)] if rows else []
    return parsed

"""Sparkplug B's births and data, by metric name. Field numbers are those of its Payload and Metric."""

import math
import struct
from typing import Any

from inferd.files.protobuf import DAMAGE, ProtoMessage
from inferd.streams.readings.rows import ABSENT, Dialect, RowReader
from inferd.streams.readings.values import Parsed, Reading

BIRTHS, DATA, DEATHS = ("NBIRTH", "DBIRTH"), ("NDATA", "DDATA"), ("NDEATH", "DDEATH")
_NAME, _ALIAS, _TIME, _TYPE, _HISTORICAL, _NULL = 1, 2, 3, 4, 5, 7
_UINT32, _UINT64, _FLOAT, _DOUBLE, _BOOLEAN, _STRING = range(10, 16)
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}  # by datatype. They come in the unsigned fields
_MOST_METRICS = 4096
_ASK = "Have its node send a rebirth."


def read_sparkplug(reader: RowReader, kind: str, payload: bytes, dialect: Dialect) -> Parsed:
    """A birth's aliases and types go in `dialect`. Metrics of one time are one reading."""
    parsed, places = Parsed(), {field.path: at for at, field in enumerate(reader.fields)}
    rows: dict[tuple[int, bool], list[Any]] = {}
    try:
        message = ProtoMessage(payload)
        metrics = message.messages(2)
        if kind in BIRTHS:
            named = metrics[:_MOST_METRICS]
            dialect.aliases = {metric.integer(_ALIAS): metric.text(_NAME) for metric in named if metric.has(_ALIAS)}
            dialect.types = {metric.text(_NAME): metric.integer(_TYPE) for metric in named}
        for metric in metrics:
            if not (name := metric.text(_NAME) or dialect.aliases.get(metric.integer(_ALIAS))):
                return parsed.leave_out(
                    f"a metric has the alias {metric.integer(_ALIAS)}, whose birth was not heard. {_ASK}"
                )
            if name in places:
                time_ms = metric.integer(_TIME) if kind in DATA else 0
                key = time_ms or message.integer(1), bool(metric.integer(_HISTORICAL))
                value = _value(metric, metric.integer(_TYPE) or dialect.types.get(name))
                rows.setdefault(key, [ABSENT] * len(places))[places[name]] = value
    except (*DAMAGE, struct.error):
        return parsed.leave_out("a message under spBv1.0 is no Sparkplug B payload. Check its sender.")
    for (time_ms, is_past), cells in _merged(rows).items():
        if (row := reader.checked(parsed, cells, partial=not is_past)) is not None:
            is_timed = (reader.time is not None or is_past) and 0 < time_ms < 1e14
            parsed.readings.append(Reading([row], time_ms / 1000 if is_timed else None, is_past))
    return parsed


def _merged(rows: dict[tuple[int, bool], list[Any]]) -> dict[tuple[int, bool], list[Any]]:
    """Metrics of one scan are stamped a little apart. A reading ends only where a metric comes again."""
    merged: dict[tuple[int, bool], list[Any]] = {}
    for key, cells in sorted(rows.items(), key=lambda pair: (not pair[0][1], pair[0][0])):
        last = next(reversed(merged), None)
        if last and last[1] == key[1] and all(ABSENT in pair for pair in zip(merged[last], cells, strict=True)):
            cells = [old if new is ABSENT else new for old, new in zip(merged.pop(last), cells, strict=True)]
        merged[key] = cells
    return merged


def _value(metric: ProtoMessage, datatype: int | None) -> Any:
    for number, value, _ in () if metric.integer(_NULL) else metric.fields:
        if isinstance(value, memoryview) and number in (_FLOAT, _DOUBLE):
            return struct.unpack("<f" if number == _FLOAT else "<d", value)[0]
        if isinstance(value, memoryview) and number == _STRING:
            return str(value, "utf-8", "replace")
        if isinstance(value, int) and number in (_UINT32, _UINT64, _BOOLEAN):
            if bits := _SIGNED_BITS.get(datatype or 0):
                return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
            return value if datatype or value < 128 else "a whole number whose sign only a birth can tell"
    return math.nan

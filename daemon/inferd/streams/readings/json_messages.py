"""Readings in JSON: an object, rows, columns, lines of those, or a batch inside an object."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from inferd.errors import excerpt
from inferd.streams.readings.rows import ABSENT, RowReader, lacks
from inferd.streams.readings.values import Parsed, Reading

_NO_NUMBER = re.compile(r'"(?:\\.|[^"\\])*+"?|([-+]?\b(?:nan|inf(?:inity)?)\b)', re.IGNORECASE | re.DOTALL)
_INDEX = re.compile(r"\[([0-9]{0,9})\]")
_MOST_CHANNELS = 8  # of one device. A longer list is samples
_DEEPEST_BATCH = 3
_decode = msgspec.json.Decoder().decode
_BROKEN: Any = object()


def read_json(reader: RowReader, payload: bytes, now: float) -> Parsed:
    parsed, documents = Parsed(), _documents(payload)
    for document in documents:
        if document is _BROKEN:
            parsed.leave_out(f"a reading is not valid JSON: {excerpt(payload, 40)}. Check its sender.")
        elif type(document) is dict:
            _read_object(reader, parsed, document, now, may_be_partial=len(documents) == 1)
        else:
            _read_list(reader, parsed, document if type(document) is list else [document], {}, now)
    return parsed


def _documents(payload: bytes) -> list[Any]:
    if (whole := _decoded(payload)) is not _BROKEN:
        return [whole]
    lines = [line for line in payload.splitlines() if line.strip()]
    return [*map(_decoded, lines)] if sum(line[:1] in b"{[" for line in lines) > 1 else [_BROKEN]


def _decoded(payload: bytes) -> Any:
    """Devices write NaN and infinity, in any spelling, though JSON has neither."""
    with contextlib.suppress(ValueError, RecursionError):
        return _decode(payload)
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(_NO_NUMBER.sub(lambda found: "NaN" if found[1] else found[0], payload.decode()))
    return _BROKEN


def _read_list(reader: RowReader, parsed: Parsed, items: list[Any], outer: dict[str, Any], now: float) -> None:
    width = len(reader.fields)
    if width > 1 and items and not any(type(item) in (list, dict) for item in items):
        items = [items]
    for item in items:
        if type(item) is dict:
            _read_object(reader, parsed, outer | item, now, may_be_partial=False, may_hold_batch=not outer)
        elif len(row := item if type(item) is list else [item]) == width:
            reader.add(parsed, row, ABSENT, now)
        else:
            parsed.leave_out(f"a row has {len(row)} values, not {width}. Send one for each of `fields`, or objects.")


def _read_object(
    reader: RowReader,
    parsed: Parsed,
    item: dict[str, Any],
    now: float,
    may_be_partial: bool,
    may_hold_batch: bool = True,
) -> None:
    cells = [item[field.path] if field.path in item else at_path(item, field.path) for field in reader.fields]
    kinds = set(map(type, cells))
    stamp = ABSENT if reader.time is None else at_path(item, reader.time)
    if object in kinds:
        if may_hold_batch and _read_batch(reader, parsed, item, cells, now):
            return
        if len(cells) == 1 and reader.fields[0].is_bare and "value" in item:
            cells = [item["value"]]
        elif kinds == {object} or list in kinds:
            parsed.leave_out(lacks(reader.fields[cells.index(ABSENT)]))
            return
    if list in kinds:
        _read_columns(reader, parsed, item, cells, stamp, now)
    else:
        reader.add(parsed, cells, stamp, now, may_be_partial and (reader.is_single or reader.is_part))


def _read_columns(
    reader: RowReader, parsed: Parsed, item: dict[str, Any], cells: list[Any], stamp: Any, now: float
) -> None:
    listed = next(field.path for field, cell in zip(reader.fields, cells, strict=True) if type(cell) is list)
    lengths = {len(cell) if type(cell) is list else None for cell in (cells + [stamp] * (type(stamp) is list))}
    count = lengths.pop()
    if lengths or count is None or (type(stamp) is not list and _may_be_channels(reader, item, listed, count)):
        parsed.leave_out(
            f"a reading's `{listed}` is a list, of channels or of samples. Name one item, as `{listed}[0]`. For "
            f"samples, write `{listed}[]`, and send every field as a list of one length."
        )
    elif type(stamp) is list:
        for one, *row in zip(stamp, *cells, strict=True):
            reader.add(parsed, row, one, now)
    elif reader.time is None or (time := reader.time_of(parsed, stamp, now)) is not None:
        checked = (reader.checked(parsed, row) for row in zip(*cells, strict=True))
        if rows := [row for row in checked if row is not None]:
            parsed.readings.append(Reading(rows, None if reader.time is None else time))


def _may_be_channels(reader: RowReader, item: dict[str, Any], path: str, count: int) -> bool:
    """As Tasmota gives a meter's phases: {"ENERGY": {"Power": [10, 20], "Total": 3.1}}."""
    if reader.has_rate or "[]" in path or not 2 <= count <= _MOST_CHANNELS:
        return False
    parent = None if path in item else at_path(item, path.rpartition(".")[0])
    if reader.is_single:
        return parent is not None or len(reader.fields) == 1
    return type(parent) is dict and any(type(sibling) in (int, float) for sibling in parent.values())


def _read_batch(reader: RowReader, parsed: Parsed, item: dict[str, Any], cells: list[Any], now: float) -> bool:
    """The values beside the batch hold for all of its readings."""
    wanted = [field.path for field, cell in zip(reader.fields, cells, strict=True) if cell is ABSENT]
    batches = [pair for pair in _lists_in(item, _DEEPEST_BATCH) if _is_batch(pair[1], wanted, len(cells))]
    if not batches:
        return False
    if len(batches) > 1:
        parsed.leave_out(f"a message has several lists of readings. Name the one meant, as in `KEY[].{wanted[0]}`.")
        return True
    ((parent, rows),) = batches
    if type(rows[0]) is list:
        names = (other for other in parent.values() if type(other) is list and set(map(type, other)) == {str})
        if header := next(names, None):
            rows = [
                dict(zip(header, row, strict=True)) if type(row) is list and len(row) == len(header) else {}
                for row in rows
            ]
    _read_list(reader, parsed, rows, item, now)
    return True


def _lists_in(item: dict[str, Any], depth: int) -> Iterator[tuple[dict[str, Any], list[Any]]]:
    for value in item.values():
        if type(value) is list and value:
            yield item, value
        elif type(value) is dict and depth > 1:
            yield from _lists_in(value, depth - 1)


def _is_batch(items: list[Any], wanted: Sequence[str], width: int) -> bool:
    if type(items[0]) is list:
        return len(wanted) == width <= len(items[0])
    return any(at_path(item, path) is not ABSENT for item in items for path in wanted)


def at_path(value: Any, path: str) -> Any:
    """A dot leads into an object, unless a key has it in its name. [2] is an item of a list, and [] each of them."""
    if not path:
        return value
    if type(value) is dict:
        for key, rest in _splits(path):
            if key in value and (found := at_path(value[key], rest)) is not ABSENT:
                return found
    elif type(value) is list and (index := _INDEX.match(path)):
        rest = path[index.end() :].removeprefix(".")
        if not index[1]:
            return [at_path(item, rest) for item in value] if rest else value
        return at_path(value[int(index[1])], rest) if int(index[1]) < len(value) else ABSENT
    return ABSENT


@lru_cache(maxsize=1024)
def _splits(path: str) -> list[tuple[str, str]]:
    """Each way to read a first key off a path, the longest first."""
    ends = [len(path), *(at for at in range(len(path) - 1, 0, -1) if path[at] in ".[")]
    return [(path[:end], path[end:].removeprefix(".")) for end in ends]

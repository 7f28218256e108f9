"""What the readers of messages share: their settings, what they remember of a sender, and the check of one row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any

from msgspec import Struct

from inferd.streams.readings.layout import Field
from inferd.streams.readings.values import (
    LARGEST,
    Parsed,
    Reading,
    Row,
    Value,
    moment,
    number,
    text,
    wrong_time,
    wrong_value,
)

ABSENT: Any = object()


class Dialect(Struct, omit_defaults=True):
    """What one sender has said on one topic filter about its later messages."""

    header: list[str] = []  # of CSV
    aliases: dict[int, str] = {}  # Sparkplug's, with the names of their metrics
    types: dict[str, int] = {}  # Sparkplug's, by name


@dataclass(frozen=True, kw_only=True)
class RowReader:
    fields: tuple[Field, ...]
    time: str | None = None  # its path
    zone: tzinfo | None = None
    is_single: bool = True  # the model takes one reading at a time
    has_rate: bool = False
    is_part: bool = False  # other topics bring further fields, so a value that has gone must be told of

    def add(self, parsed: Parsed, cells: Sequence[Any], stamp: Any, now: float, partial: bool = False) -> None:
        """`cells` has a value or `ABSENT` for each field."""
        time = None
        if self.time is not None and (time := self.time_of(parsed, stamp, now)) is None:
            return
        if (row := self.checked(parsed, cells, partial)) is not None:
            parsed.add(row, time)
        elif time is not None and not self.is_single:
            parsed.readings.append(Reading([], time))

    def time_of(self, parsed: Parsed, stamp: Any, now: float) -> float | None:
        if stamp is ABSENT:
            parsed.leave_out(f"a reading has no `{self.time}`. Check `time`, and its sender.")
        elif (time := moment(stamp, self.zone, now)) is None:
            parsed.leave_out(wrong_time(str(self.time), stamp))
        else:
            return time
        return None

    def checked(self, parsed: Parsed, cells: Sequence[Any], partial: bool = False) -> Row | None:
        row: list[Value] = []
        for field, cell in zip(self.fields, cells, strict=True):
            if type(cell) in (float, int) and -LARGEST <= cell <= LARGEST and not field.is_text:
                row.append(float(cell))
            elif cell is ABSENT:
                if not partial:
                    parsed.leave_out(lacks(field))
                    return None
                row.append(None)
            elif (value := text(cell) if field.is_text else number(cell)) is not None:
                row.append(value)
            else:
                parsed.leave_out(wrong_value(field.path, cell, field.is_text))
                return [math.nan if other is field else None for other in self.fields] if self.is_part else None
        return row


def lacks(field: Field) -> str:
    return f"a reading has no `{field.path}`. Check `fields`, and its sender."

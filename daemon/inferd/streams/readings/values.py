"""One value of a reading, and its time, as devices write them."""

import math
import re
from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import Any

from msgspec import Struct

from inferd.errors import excerpt

Value = float | str | None  # None where a message leaves a field out, and NaN where it says that there is no value
Row = Sequence[Value]

LARGEST = 3.4e38  # of a float32
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_SWITCHES = {"on": 1.0, "true": 1.0, "off": 0.0, "false": 0.0}
_LATEST_S = 1e11  # as seconds, the year 5138; as milliseconds, 1973
_LONGEST_TEXT = 256


class Reading(Struct, array_like=True, gc=False):
    """Rows that follow one another, with a value for each field that their topic brings."""

    rows: list[Row]  # none, to say that a reading of that time was left out
    time: float | None = None  # the device's own, of the last row
    is_past: bool = False  # its sender says that it is not the present


class Parsed(Struct, gc=False):
    readings: list[Reading] = []
    bad: int = 0  # readings left out
    problem: str | None = None  # with the first of them

    def add(self, row: Row, time: float | None = None) -> None:
        if time is None and self.readings and self.readings[-1].time is None:
            self.readings[-1].rows.append(row)
        else:
            self.readings.append(Reading([row], time))

    def leave_out(self, problem: str) -> "Parsed":
        self.bad += 1
        self.problem = self.problem or problem
        return self


def number(value: Any) -> float | None:
    """None for what is no number that a model takes."""
    if type(value) is str:
        text = value.strip()
        value = float(text) if _NUMBER.fullmatch(text) else _SWITCHES.get(text.lower())
    return float(value) if isinstance(value, int | float) and abs(value) <= LARGEST else None


def text(value: Any) -> str | None:
    if type(value) is int:
        return str(value)
    is_sound = type(value) is str and 0 < len(value) <= _LONGEST_TEXT and value.isprintable() and "\ufffd" not in value
    return value if is_sound else None


def wrong_value(path: str, value: Any, is_text: bool) -> str:
    wanted = f"UTF-8 text of up to {_LONGEST_TEXT} characters" if is_text else "a number that a model takes"
    return f"a reading's `{path}` is {excerpt(value, 40)}, not {wanted}. Check its sender."


def moment(value: Any, zone: tzinfo | None, now: float) -> float | None:
    """ISO 8601, or seconds, milliseconds or finer units since 1970. A time with no offset is in `zone`."""
    if type(value) is not bool and (count := number(value)) is not None:
        while count >= _LATEST_S:
            count /= 1000
        return count if count >= 0 else None
    try:
        written = datetime.fromisoformat(value.strip().upper())
        twins = [written] if written.tzinfo else [written.replace(tzinfo=zone, fold=fold) for fold in (0, 1)]
        seconds = min((twin.timestamp() for twin in twins), key=lambda one: math.fabs(one - now))  # in autumn
    except (AttributeError, ValueError, OverflowError, OSError):
        return None
    return seconds if -86400 <= seconds < _LATEST_S else None


def wrong_time(path: str, value: Any) -> str:
    return f"a reading's `{path}` is {excerpt(value, 40)}, which is no time. Send ISO 8601, or seconds since 1970."

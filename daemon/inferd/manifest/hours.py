"""A rule's `during`: days of the week, and hours of the local clock."""

import re
from datetime import datetime
from typing import NamedTuple

from inferd.manifest.problems import quoted

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_MINUTES = 24 * 60
_FORM = re.compile(r"([a-z, -]*?) ?(?:(\d\d?):([0-5]\d) ?- ?(\d\d?):([0-5]\d))?", re.ASCII)
_FIX = "Write days, hours or both, as in Mon-Fri 07:00-17:00, Sat,Sun or 22:00-06:00."


class Hours(NamedTuple):
    days: frozenset[int]  # on which they begin, from Monday
    start: int  # minutes
    length: int

    def hold_at(self, local: datetime) -> bool:
        since = local.hour * 60 + local.minute - self.start
        return since % _DAY_MINUTES < self.length and (local.weekday() - (since < 0)) % 7 in self.days


def read_hours(text: str) -> Hours:
    """Raises `ValueError`, with the cause and the fix."""
    found = _FORM.fullmatch(" ".join(text[:200].lower().replace("\u2013", "-").split()))
    if not found or not found[0]:
        raise ValueError(f"{quoted(text)} cannot be read. {_FIX}")
    days: set[int] = set()
    for span in found[1].split(",") if found[1] else ["mon-sun"]:
        first, dash, last = span.partition("-")
        begin, end = _day(first, text), _day(last if dash else first, text)
        days |= {(begin + step) % 7 for step in range((end - begin) % 7 + 1)}
    start, end = (int(found[at]) * 60 + int(found[at + 1]) for at in (2, 4)) if found[2] else (0, _DAY_MINUTES)
    if start >= _DAY_MINUTES or end > _DAY_MINUTES or start == end:
        raise ValueError(f"{quoted(text)} has no hours, or ones past 24:00. {_FIX}")
    return Hours(frozenset(days), start, (end - start) % _DAY_MINUTES or _DAY_MINUTES)


def _day(name: str, text: str) -> int:
    name = name.strip()
    if (day := next((at for at, whole in enumerate(_DAYS) if len(name) > 1 and whole.startswith(name)), None)) is None:
        raise ValueError(f"{quoted(text)} has {quoted(name)}, which is no day. {_FIX}")
    return day

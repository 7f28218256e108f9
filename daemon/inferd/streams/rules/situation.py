"""All that rules go by, for one sender at one moment."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct

from inferd.core.jobs import Box
from inferd.protocol.replies import Answer


class Subject(Struct, gc=False, array_like=True):
    """A track, an alarm, or a zone's answer."""

    track: int
    label: str
    score: float | None
    zones: tuple[str, ...] = ()
    box: Box | None = None
    answer: Answer | None = None  # once it is settled
    confirmed: bool = True  # that answer has been given since the track's last gap
    speed_kmh: float | None = None


class Situation(Struct, gc=False):
    subjects: Sequence[Subject] = ()
    values: Mapping[tuple[str | None, str], float] = {}  # by zone and name
    is_whole: bool = True  # or else there may be more to count than it has, as when a camera is down or just back
    is_late: bool = False  # it comes of a reading that waited at the broker, and has no time of its own


def values_in(result: Mapping[str, Any]) -> dict[tuple[str | None, str], float]:
    named = result.get("values", {}) | {key: result[key] for key in ("value", "score") if key in result}
    return {(None, name): value for name, value in named.items() if value is not None}


def values_of(
    answers: Mapping[str | None, Answer | None], names: Collection[str | None]
) -> dict[tuple[str | None, str], float]:
    """Of zones, or of the whole picture. `names` are a regressor's labels."""
    values: dict[tuple[str | None, str], float] = {}
    for zone, answer in answers.items():
        row: tuple[float, ...]
        if isinstance(answer, str):
            is_number = answer.removeprefix("-").replace(".", "", 1).isdecimal() and len(answer) < 32
            row = (float(answer),) if is_number else ()
        else:
            row = () if answer is None else answer if isinstance(answer, tuple) else (answer,)
        for at, (name, value) in enumerate(zip(names or [None] * len(row), row, strict=False)):
            values[zone, name or str(at)] = value
        if len(row) == 1:
            values[zone, "value"] = row[0]
    return values

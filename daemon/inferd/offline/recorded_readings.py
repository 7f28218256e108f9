"""A recording of sensors as the messages that they sent: CSV, JSON Lines, or one JSON list."""

import io
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from inferd.errors import SetupError
from inferd.streams.readings.values import moment

_MOST_TITLES = 20  # lines above a table's first row, with its header


class Recorded(NamedTuple):
    payload: bytes
    topic: str | None = None
    arrived: float | None = None  # by `tst`, as `mosquitto_sub -F %j` writes it


def recorded(path: Path) -> Iterator[Recorded]:
    """Raises `SetupError` for a file that is no text."""
    with path.open("rb") as file:
        text = io.TextIOWrapper(file, "utf-8-sig", "replace")
        lines = (line for line in text if line.strip())
        head = [*itertools.islice(lines, _MOST_TITLES)]
        if any("\0" in line for line in head):
            raise SetupError(f"{path} is not UTF-8 text. Save the readings as CSV or JSON Lines, in UTF-8.")
        start = next((at for at, line in enumerate(head) if line.lstrip()[0] in "{["), None)
        if start is None:
            yield from (Recorded(line.encode()) for line in itertools.chain(["".join(head)] if head else [], lines))
            return
        if _loaded(head[start]) is None:  # one document may spread over the lines
            head += lines
            head, start = ([whole], 0) if _loaded(whole := "".join(head[start:])) is not None else (head, start)
        for line in itertools.chain(head[start:], lines):
            yield from _messages(line)


def _messages(line: str) -> Iterator[Recorded]:
    content = _loaded(line) if '"payload"' in line else None
    items: list[Any] = content if isinstance(content, list) else [content]
    if not all(isinstance(item, dict) and isinstance(item.get("topic"), str) and "payload" in item for item in items):
        yield Recorded(line.encode())
        return
    for item in items:
        payload = item["payload"] if isinstance(item["payload"], str) else json.dumps(item["payload"])
        if not item.get("retain"):
            yield Recorded(payload.encode(errors="replace"), item["topic"], moment(item.get("tst"), None, 0.0))


def _loaded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None

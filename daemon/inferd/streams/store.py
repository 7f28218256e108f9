"""What streams remember from one run to the next: their lines' totals, and which of them are switched off."""

import itertools
import secrets
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from inferd.errors import ReportProblem
from inferd.stores.document import Document
from inferd.stores.file import Fate, StoredFile
from inferd.stores.store import Store
from inferd.streams.events import Origin

Direction = Literal["in", "out"]
Totals = dict[str, dict[str, dict[Direction, int]]]  # by line, then by label

VERSION = 1
_MOST_SENDERS = 1024  # of one stream. The one that has gone longest without a crossing is forgotten
_MOST_UNSAVED = 100_000  # changes, while the file cannot be read


class _Remembered(Struct, omit_defaults=True):
    off: bool = False
    lines: dict[str, Totals] = {}  # by sender, or "" for a source without a wildcard


class _File(Struct, omit_defaults=True):
    version: int
    streams: dict[str, _Remembered]
    last_change: int = 0  # the number of the last one that it holds


class _Change(Struct, array_like=True):
    number: int  # unlike any of another run
    stream: str
    off: bool | None = None
    crossing: tuple[str, str, str, Direction] | None = None  # the sender, the line, the label and the way


class LineTotals:
    """In memory alone, as in a replay."""

    def __init__(self) -> None:
        self._streams: dict[str, _Remembered] = {}

    def totals(self, origin: Origin) -> Totals | None:
        """None while they are not known."""
        return self._streams.get(origin.stream, _Remembered()).lines.get(origin.sender or "", {})

    def count(self, origin: Origin, line: str, label: str, direction: Direction) -> None:
        self._apply(_Change(0, origin.stream, crossing=(origin.sender or "", line, label, direction)))

    def _apply(self, change: _Change) -> None:
        stream = self._streams.setdefault(change.stream, _Remembered())
        if change.off is not None:
            stream.off = change.off
        if change.crossing is not None:
            sender, line, label, direction = change.crossing
            totals = stream.lines[sender] = stream.lines.pop(sender, {})
            ways = totals.setdefault(line, {}).setdefault(label, {"in": 0, "out": 0})
            ways[direction] = ways.get(direction, 0) + 1
            if len(stream.lines) > _MOST_SENDERS:
                del stream.lines[next(iter(stream.lines))]


class StreamStore(LineTotals, Store[_Change]):
    """Until its file has been read, no total is known, and a stream is off unless it has since been switched on."""

    name, at_stake = "streams", "line totals and switches are not kept"
    after_damage = "Line totals that were not in memory start from 0, and switches that were not are off. "
    gather_s = 0.8

    def __init__(
        self, folder: Path, report: ReportProblem, switched: Callable[[], Iterable[str]], was_read: Callable[[], None]
    ) -> None:
        """`switched` gives the streams that have a switch."""
        LineTotals.__init__(self)
        Store.__init__(self, folder, _Change, report)
        self._switched, self._was_read = switched, was_read
        self._file = StoredFile(folder / "streams.json", partial(Document, _File, VERSION))
        self._is_read = self._is_stale = False
        self._unsaved: deque[_Change] = deque(maxlen=_MOST_UNSAVED)
        self._numbers = itertools.count(secrets.randbits(52))
        self._last_change = 0

    def totals(self, origin: Origin) -> Totals | None:
        return super().totals(origin) if self._is_read else None

    def count(self, origin: Origin, line: str, label: str, direction: Direction) -> None:
        self._change(origin.stream, crossing=(origin.sender or "", line, label, direction))

    def is_off(self, stream: str) -> bool:
        if self._is_read:
            return stream in self._streams and self._streams[stream].off
        return next((it.off for it in reversed(self._unsaved) if it.stream == stream and it.off is not None), True)

    def switch(self, stream: str, on: bool) -> None:
        if self.is_off(stream) == on or not self._is_read:
            self._change(stream, off=not on)

    def _change(self, stream: str, **what: Any) -> None:
        self._unsaved.append(change := _Change(next(self._numbers), stream, **what))
        if self._is_read:
            self._apply(change)
        self._hold(change)

    def _held(self) -> Iterable[_Change]:
        return self._unsaved

    def _recovered(self, entries: list[_Change]) -> None:
        self._unsaved.extendleft(reversed(entries))

    def _close(self) -> None:
        self._file.close()

    def _lost(self, file: StoredFile[Any], fate: Fate) -> None:
        self._is_stale = self._is_read
        if fate is Fate.DAMAGED and not self._is_read:
            self._unsaved.extendleft(_Change(next(self._numbers), stream, off=True) for stream in self._switched())
            self._settle()

    async def _write(self) -> None:
        found = await self._use(self._file, Document.take)
        if not self._is_read:
            self._begin_with(found or _File(VERSION, {}))
        if self._unsaved or (self._is_stale and self._streams):
            self._last_change = self._unsaved[-1].number if self._unsaved else self._last_change
            data = msgspec.json.encode(_File(VERSION, self._streams, self._last_change))
            await self._use(self._file, lambda file: file.write(data))
            self._is_stale = False
            self._forget_up_to(self._last_change)

    def _begin_with(self, found: _File) -> None:
        self._streams, self._last_change, self._is_read = found.streams, found.last_change, True
        self._forget_up_to(found.last_change)
        for change in self._unsaved:
            self._apply(change)
        self._was_read()

    def _forget_up_to(self, number: int) -> None:
        if any(change.number == number for change in self._unsaved):
            while self._unsaved.popleft().number != number:
                pass
            self._settle()

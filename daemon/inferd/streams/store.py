"""What streams remember from one run to the next: their lines' totals, and which of them are switched off."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from inferd.util.durable import write_durably
from inferd.util.futures import background, is_set_within

Totals = dict[str, dict[str, dict[Literal["in", "out"], int]]]  # by line, then by label
DAMAGED = "streams.json as found"  # the key of a problem that is over by the time it is told
_MOST_SENDERS = 1024  # of one stream. The one that has gone longest without a crossing is forgotten
_REST_S = 1.0  # between writes, and so the most that a kill loses


class _Remembered(Struct, omit_defaults=True):
    off: bool = False
    lines: dict[str, Totals] = {}  # by sender, or "" for a source without a wildcard


class _File(Struct):
    version: Literal[1]
    streams: dict[str, _Remembered]


class StreamStore:
    """Until it is opened it has no file, as in a replay."""

    def __init__(self, report: Callable[[str, str | None], None] = lambda key, problem: None) -> None:
        self._report = report
        self._path: Path | None = None
        self._streams: dict[str, _Remembered] = {}
        self._unsaved = False
        self._stopping = asyncio.Event()
        self._saving: asyncio.Task[None] | None = None

    async def open(self, state_dir: Path) -> None:
        path = state_dir / "streams.json"
        try:
            self._streams = msgspec.json.decode(await asyncio.to_thread(path.read_bytes), type=_File).streams
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            try:
                fate = f"It is now {path.replace(path.with_suffix('.damaged')).name}"
            except OSError:
                fate = "Check the disk"
            problem = f"{path} cannot be read ({error!s:.100}), so line totals start from 0 and all streams are on."
            self._report(DAMAGED, f"{problem} {fate}.")
        self._path = path

    async def stop(self) -> None:
        self._stopping.set()
        if self._saving is not None:
            await self._saving

    def is_off(self, stream: str) -> bool:
        return stream in self._streams and self._streams[stream].off

    def switch(self, stream: str, on: bool) -> None:
        if self.is_off(stream) == on:
            self._streams.setdefault(stream, _Remembered()).off = not on
            self._changed()

    def totals(self, stream: str, sender: str | None) -> Totals:
        return self._streams[stream].lines.get(sender or "", {}) if stream in self._streams else {}

    def count(self, stream: str, sender: str | None, line: str, label: str, direction: Literal["in", "out"]) -> None:
        senders = self._streams.setdefault(stream, _Remembered()).lines
        totals = senders[sender or ""] = senders.pop(sender or "", {})
        ways = totals.setdefault(line, {}).setdefault(label, {"in": 0, "out": 0})
        ways[direction] = ways.get(direction, 0) + 1
        if len(senders) > _MOST_SENDERS:
            del senders[next(iter(senders))]
        self._changed()

    def _changed(self) -> None:
        self._unsaved = True
        if self._path is not None and (self._saving is None or self._saving.done()):
            self._saving = background(self._save(self._path), "streams.json")

    async def _save(self, path: Path) -> None:
        while self._unsaved:
            self._unsaved, last = False, self._stopping.is_set()
            try:
                await asyncio.to_thread(_write, path, msgspec.json.encode(_File(1, self._streams)))
                self._report("streams.json", None)
            except OSError as error:
                self._unsaved = not last
                problem = f"line totals and switches would not outlast a restart: {path}: {error.strerror}."
                self._report("streams.json", f"{problem} Check the disk.")
            await is_set_within(self._stopping, _REST_S)


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_durably(path, data)

"""What streams need to go on where they stopped: small values by stream, kind and name, in `checkpoints.sqlite`.

A set of changes outlasts a kill whole or not at all. Most values are replaced or gone again within moments, so only
urgent ones are written within the second, and the rest once a minute.
"""

import contextlib
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from inferd.errors import ReportProblem
from inferd.stores.file import Fate, FileFault, StoredFile, check_version
from inferd.stores.store import Store

Key = tuple[str, str, str]
Changes = dict[Key, bytes | None]  # None deletes
_Entry = tuple[int, list[tuple[Key, bytes | None]]]  # with a number above that of every earlier one

VERSION = 1
NAME = "checkpoints.sqlite"
_LONGEST_WAIT_S, _MOST_JOURNAL_BYTES = 60.0, 4 << 20
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE checkpoints (stream, kind, name, value BLOB NOT NULL, crc, PRIMARY KEY (stream, kind, name));
    CREATE TABLE last_change (number INTEGER NOT NULL);
    INSERT INTO last_change VALUES (0);
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
_NOTHING: Mapping[str, bytes] = {}


class Checkpoints:
    """In memory alone, as in a replay."""

    def __init__(self) -> None:
        self._values: dict[tuple[str, str], dict[str, bytes]] = {}

    def of(self, stream: str, kind: str) -> Mapping[str, bytes]:
        return self._values.get((stream, kind), _NOTHING)

    def streams_with(self, kind: str) -> list[str]:
        return [stream for (stream, its), values in self._values.items() if its == kind and values]

    def change(self, changes: Changes, urgent: bool = False) -> None:
        for (stream, kind, name), value in changes.items():
            if value is not None:
                self._values.setdefault((stream, kind), {})[name] = value
            elif values := self._values.get((stream, kind)):
                values.pop(name, None)

    def forget(self, stream: str) -> None:
        self.change({key: None for key, _ in self._items() if key[0] == stream}, urgent=True)

    def _items(self) -> Iterator[tuple[Key, bytes]]:
        return (((*place, name), value) for place, values in self._values.items() for name, value in values.items())


class _File:
    """It is made when there is first something to write. Every call blocks."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._db = self._open() if path.exists() else None

    def read(self) -> tuple[int, dict[Key, bytes]]:
        if self._db is None:
            return 0, {}
        rows = self._db.execute("SELECT * FROM checkpoints").fetchall()
        if any(type(row[3]) is not bytes or zlib.crc32(row[3]) != row[4] for row in rows):
            raise FileFault(Fate.DAMAGED, "a value fails its checksum")
        number = self._db.execute("SELECT coalesce(max(number), 0) FROM last_change").fetchone()[0]
        return number, {row[:3]: row[3] for row in rows}

    def write(self, number: int, changes: Changes) -> None:
        db = self._db = self._db or self._open()
        kept = ((*key, value, zlib.crc32(value)) for key, value in changes.items() if value is not None)
        with db:
            db.executemany("INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?, ?, ?)", kept)
            gone = (key for key, value in changes.items() if value is None)
            db.executemany("DELETE FROM checkpoints WHERE stream = ? AND kind = ? AND name = ?", gone)
            db.execute("UPDATE last_change SET number = ?", (number,))

    def close(self) -> None:
        if self._db is not None:
            self._db.close()

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            self._path.touch(0o600, exist_ok=False)
        db = sqlite3.connect(self._path, timeout=0, check_same_thread=False)
        try:
            check_version((version := db.execute("PRAGMA user_version").fetchone()[0]) or VERSION, VERSION)
            db.executescript("PRAGMA synchronous = FULL; PRAGMA cache_size = 64; PRAGMA journal_mode = TRUNCATE")
            if version == 0:
                db.executescript(f"PRAGMA auto_vacuum = FULL; {_SCHEMA}")
        except BaseException:
            db.close()
            raise
        return db


class CheckpointStore(Checkpoints, Store[_Entry]):
    """Until its file has been read it has only what this run gave it, and that prevails."""

    name, at_stake = "checkpoints", "alarms and waiting readings are not kept"
    after_damage = "An alarm that was not in memory enters again at its sender's next reading. "
    gather_s = 0.8

    def __init__(self, folder: Path, report: ReportProblem, was_read: Callable[[], None]) -> None:
        Checkpoints.__init__(self)
        Store.__init__(self, folder, tuple[int, list[tuple[Key, bytes | None]]], report)
        self._file, self._was_read = StoredFile(folder / NAME, _File), was_read
        self._unsaved: Changes = {}
        self._writing: Changes = {}
        self._on_file: set[Key] = set()
        self._left: list[_Entry] = []  # by a run that was killed
        self._number, self._journal_bytes, self._write_by = 0, 0, float("inf")
        self._is_read = False

    def change(self, changes: Changes, urgent: bool = False) -> None:
        if not changes:
            return
        super().change(changes)
        for key, value in changes.items():
            if value is None and self._is_read and key not in self._on_file:
                self._unsaved.pop(key, None)
            else:
                self._unsaved[key] = value
        self._number = max(self._number + 1, time.time_ns())
        self._journal_bytes += sum(64 + len(value or b"") for value in changes.values())
        is_due = urgent or self._journal_bytes > _MOST_JOURNAL_BYTES
        self._write_by = min(self._write_by, 0 if is_due else time.monotonic() + _LONGEST_WAIT_S)
        self._hold((self._number, [*changes.items()]))

    def _held(self) -> Iterator[_Entry]:
        yield from self._left
        if self._writing or self._unsaved:
            yield self._number, [*(self._writing | self._unsaved).items()]

    def _recovered(self, entries: list[_Entry]) -> None:
        self._left = entries

    def _close(self) -> None:
        self._file.close()

    def _lost(self, file: StoredFile[Any], fate: Fate) -> None:
        if fate in (Fate.GONE, Fate.DAMAGED):
            self._unsaved, self._write_by = dict(self._items()) | self._unsaved, 0

    async def _write(self) -> None:
        if not self._is_read:
            self._begin_with(*await self._use(self._file, _File.read))
        await self._use(self._file, lambda file: None)  # which notices that it has gone
        if time.monotonic() < self._write_by and not self._stopping.is_set():
            return
        changes, number = self._unsaved, self._number
        self._writing, self._unsaved, self._journal_bytes, self._write_by = changes, {}, 0, float("inf")
        self._on_file |= changes.keys()
        try:
            if changes:
                await self._use(self._file, lambda file: file.write(number, changes))
        except FileFault:
            self._unsaved, self._write_by = changes | self._unsaved, 0
            raise
        finally:
            self._writing = {}
        self._on_file -= {key for key, value in changes.items() if value is None and key[2] not in self.of(*key[:2])}
        self._settle()

    def _begin_with(self, number: int, stored: dict[Key, bytes]) -> None:
        """After a power cut the journal may be older than the file."""
        later: Changes = {key: value for its, changes in self._left if its > number for key, value in changes}
        self._number = max(self._number, number, *(its for its, _ in self._left)) + 1
        self._unsaved, self._on_file, self._left = later | self._unsaved, {*stored}, []
        Checkpoints.change(self, stored | self._unsaved)
        self._is_read, self._write_by = True, 0 if self._unsaved else float("inf")
        self._was_read()

"""`counts.sqlite`: how many visits, crossings and rules each hour of the local clock has had."""

import contextlib
import itertools
import secrets
import sqlite3
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path

from inferd.core.evidence_view import Count, Counted
from inferd.errors import ReportProblem
from inferd.stores.file import FileFault, StoredFile, check_version
from inferd.stores.store import Store

VERSION = 1
NAME = "counts.sqlite"
_MOST_HOURS = 400 * 24  # that have counts, whatever the clock says
_MOST_UNSAVED = 200_000
_KEYS = ", ".join(("hour", *Counted._fields))
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE counts ({_KEYS}, count INTEGER NOT NULL, PRIMARY KEY ({_KEYS})) WITHOUT ROWID;
    CREATE TABLE last_change (number INTEGER NOT NULL);
    INSERT INTO last_change VALUES (0);
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
_Entry = tuple[int, int, Counted]  # a number unlike any of another run, and the start of the hour


class _File:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
        self._db = db = sqlite3.connect(path, timeout=0, check_same_thread=False)
        self._newest = 0
        try:
            check_version((version := db.execute("PRAGMA user_version").fetchone()[0]) or VERSION, VERSION)
            db.executescript("PRAGMA synchronous = FULL; PRAGMA cache_size = 64; PRAGMA journal_mode = TRUNCATE")
            if version == 0:
                db.executescript(_SCHEMA)
        except BaseException:
            db.close()
            raise

    def write(self, entries: Sequence[_Entry]) -> None:
        """A run may have been killed between a write and the emptying of its journal, so the first may be here."""
        last, numbers = self._db.execute("SELECT max(number) FROM last_change").fetchone()[0], [it[0] for it in entries]
        if not (entries := entries[numbers.index(last) + 1 :] if last in numbers else entries):
            return
        marks = ", ".join("?" * (1 + len(Counted._fields)))
        with self._db as db:
            adding = f"INSERT INTO counts VALUES ({marks}, 1) ON CONFLICT DO UPDATE SET count = count + 1"
            db.executemany(adding, ((hour, *counted) for _, hour, counted in entries))
            db.execute("UPDATE last_change SET number = ?", (entries[-1][0],))
            if entries[-1][1] > self._newest:
                hours = db.execute("SELECT DISTINCT hour FROM counts ORDER BY hour").fetchall()
                db.executemany("DELETE FROM counts WHERE hour = ?", hours[:-_MOST_HOURS])
                self._newest = entries[-1][1]

    def read(self, stream: str | None, since: float, until: float, most: int) -> list[Count]:
        query = "SELECT * FROM counts WHERE hour > ? AND hour <= ? AND coalesce(stream = ?, 1) LIMIT ?"
        rows = self._db.execute(query, (since - 3600, until, stream, most))
        return [Count(row[0], Counted(*row[1:-1]), row[-1]) for row in rows]

    def close(self) -> None:
        self._db.close()


class CountStore(Store[_Entry]):
    name, at_stake = "counts", "hourly counts are not kept"
    after_damage = "Hourly counts begin afresh. "
    gather_s = 0.8

    def __init__(self, folder: Path, report: ReportProblem) -> None:
        super().__init__(folder, tuple[int, int, Counted], report)
        self._file = StoredFile(folder / NAME, _File)
        self._unsaved: deque[_Entry] = deque(maxlen=_MOST_UNSAVED)
        self._numbers = itertools.count(secrets.randbits(52))

    def add(self, hour: int, counted: Counted) -> None:
        self._unsaved.append(entry := (next(self._numbers), hour, counted))
        self._hold(entry)

    async def read(self, stream: str | None, since: float, until: float, most: int) -> list[Count] | None:
        """None while the file cannot be used."""
        await self.flush()
        with contextlib.suppress(FileFault):
            return (
                None
                if self.failing
                else await self._use(self._file, lambda file: file.read(stream, since, until, most))
            )
        return None

    def _held(self) -> Iterable[_Entry]:
        return self._unsaved

    def _recovered(self, entries: list[_Entry]) -> None:
        self._unsaved.extendleft(reversed(entries))

    def _close(self) -> None:
        self._file.close()

    async def _write(self) -> None:
        if entries := [*self._unsaved]:
            await self._use(self._file, lambda file: file.write(entries))
            written = {number for number, _, _ in entries}
            while self._unsaved and self._unsaved[0][0] in written:
                self._unsaved.popleft()
            self._settle()

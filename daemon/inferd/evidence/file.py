"""`evidence.sqlite`: events, their pictures and collected samples, in the order of their coming. Every call blocks.

It has a rollback journal rather than a write-ahead log, so a picture is written to the disk once and not twice.
"""

import contextlib
import shutil
import sqlite3
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from inferd.stores.file import check_version

VERSION = 1
NAME = "evidence.sqlite"
EVENT, EVIDENCE, SAMPLE = (
    0,
    1,
    2,
)  # Of the limit. A kind may use the room that the others leave, and gives it back as they need it.
SHARES = {EVENT: 0.1, EVIDENCE: 0.6, SAMPLE: 0.3}

_PAGE = 4096
_ROW_BYTES = 128
_SPARE_BYTES, _SPARE_SHARE = 64 << 20, 0.25  # of the disk, whichever is less: left for events and releases
_MOST_READ_BYTES = 4 << 20
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE records (
        number INTEGER PRIMARY KEY, kind INTEGER NOT NULL, owner TEXT NOT NULL, id TEXT, label TEXT,
        time REAL NOT NULL, details BLOB NOT NULL, data BLOB NOT NULL
    );
    CREATE INDEX by_kind ON records (kind, number);
    CREATE UNIQUE INDEX by_id ON records (id) WHERE id IS NOT NULL;
    CREATE TABLE unsent (number INTEGER PRIMARY KEY REFERENCES records ON DELETE CASCADE);
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
_SIZE = f"length(details) + length(data) + {_ROW_BYTES}"
_COLUMNS = "kind, owner, id, label, time, details, data, number"


class Record(NamedTuple):
    kind: int
    owner: str  # a stream, or a sample's model
    id: str | None  # of evidence
    label: str | None  # an event's label, or the media type of evidence
    time: float
    details: bytes  # of a sample, or a picture's sighting
    data: bytes
    number: int = 0
    sent: bool = False  # evidence that the broker had before the file did

    @property
    def size(self) -> int:
        return len(self.details) + len(self.data) + _ROW_BYTES


def fits(size: int, limit_bytes: float) -> bool:
    return size // _PAGE + 8 <= max(limit_bytes // _PAGE, 8)


class RecordFile:
    def __init__(self, folder: Path, limit_mb: float, last_number: int = 0) -> None:
        """New records get numbers above `last_number`."""
        self.samples_lost = 0  # in the last write
        self._sizes: dict[int, int] | None = None  # by kind, once room has had to be made
        folder.mkdir(parents=True, exist_ok=True)
        self._path, self._limit_pages = folder / NAME, max(int(limit_mb * 2**20) // _PAGE, 8)
        with contextlib.suppress(FileExistsError):
            self._path.touch(0o600, exist_ok=False)
        self._db = db = sqlite3.connect(self._path, timeout=0, check_same_thread=False)
        try:
            check_version((version := self._one("PRAGMA user_version")) or VERSION, VERSION)
            db.executescript(
                f"""PRAGMA page_size = {_PAGE}; PRAGMA temp_store = MEMORY; PRAGMA synchronous = FULL;
                PRAGMA cache_size = 64; PRAGMA secure_delete = FAST; PRAGMA foreign_keys = ON;
                PRAGMA journal_mode = TRUNCATE"""
            )
            if version == 0:
                db.executescript(f"PRAGMA auto_vacuum = INCREMENTAL; {_SCHEMA}")
            self.last_number = max(last_number, self._one("SELECT coalesce(max(number), 0) FROM records"))
            self._count()
        except BaseException:
            db.close()
            raise

    def write(self, records: Sequence[Record], sent: Collection[int]) -> int:
        """Store `records`, and note that the broker has `sent`. Gives how many unsent pictures had to make room."""
        if sent:
            with self._db:
                self._db.executemany("DELETE FROM unsent WHERE number = ?", ((number,) for number in sent))
        most_pages, lost, self.samples_lost = self._most_pages(), 0, 0
        if not fits(sum(record.size for record in records), most_pages * _PAGE):
            raise sqlite3.OperationalError("the disk is full")
        with self._db:
            for record in records:
                self._delete("id = ?", record.id)
                lost += self._make_room(most_pages - record.size // (_PAGE - 4) - 2)
                self._insert(record)
            lost += self._make_room(most_pages)
        if (excess := self._one("PRAGMA page_count") - most_pages) > 0:
            self._db.executescript(f"PRAGMA incremental_vacuum({excess})")
        self._count()
        return lost

    def check(self) -> None:
        """Raises if a write would fail."""
        self.write((), ())
        self._db.execute(f"PRAGMA user_version = {VERSION}")

    def next_unsent(self, after: int, except_streams: Collection[str]) -> Record | None:
        others = f"owner NOT IN ({','.join('?' * len(except_streams))})"
        query = f"SELECT {_COLUMNS} FROM unsent CROSS JOIN records USING (number) WHERE number > ? AND {others}"
        row = self._db.execute(f"{query} ORDER BY number LIMIT 1", (after, *except_streams)).fetchone()
        return row and Record(*row)

    def newest(self) -> Record | None:
        return next(iter(self._select("1 ORDER BY number DESC", (), 1)), None)

    def evidence(self, evidence_id: str) -> Record | None:
        return next(iter(self._select("id = ?", (evidence_id,), 1)), None)

    def events(self, conditions: dict[str, Any], limit: int) -> list[Record]:
        """Newest first. The keys are SQL, such as `time >= ?`."""
        where = " AND ".join([f"kind = {EVENT}", *conditions])
        return self._select(f"{where} ORDER BY number DESC", [*conditions.values()], limit)

    def samples(self, after: int, limit: int) -> list[Record]:
        return self._select(f"kind = {SAMPLE} AND number > ? ORDER BY number", (after,), limit)

    def sample_details(self, model: str, limit: int) -> list[bytes]:
        """Of a model's latest samples, newest first."""
        query = f"SELECT details FROM records WHERE kind = {SAMPLE} AND owner = ? ORDER BY number DESC LIMIT ?"
        return [row[0] for row in self._db.execute(query, (model, limit))]

    def close(self) -> None:
        self._db.close()

    def _select(self, where: str, values: Sequence[Any], limit: int) -> list[Record]:
        records: list[Record] = []
        size = 0
        query = f"SELECT {_COLUMNS} FROM records WHERE {where} LIMIT ?"
        with contextlib.closing(self._db.execute(query, (*values, limit))) as rows:
            for row in rows:
                records.append(Record(*row))
                if (size := size + records[-1].size) > _MOST_READ_BYTES and records[-1].kind == SAMPLE:
                    break
        return records

    def _insert(self, record: Record) -> None:
        # From the clock, so that a store which was erased does not repeat the numbers that a reader has seen.
        self.last_number = number = max(self.last_number + 1, int(time.time() * 1000))
        self._db.execute(f"INSERT INTO records ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*record[:7], number))
        if record.kind == EVIDENCE and not record.sent:
            self._db.execute("INSERT INTO unsent VALUES (?)", (number,))
        if self._sizes is not None:
            self._sizes[record.kind] += record.size

    def _delete(self, where: str, value: object) -> None:
        deleted = self._db.execute(f"DELETE FROM records WHERE {where} RETURNING kind, {_SIZE}", (value,)).fetchall()
        if self._sizes is not None:
            for kind, size in deleted:
                self._sizes[kind] -= size

    def _most_pages(self) -> int:
        disk = shutil.disk_usage(self._path.parent)
        beyond_spare = int(disk.free - min(_SPARE_BYTES, disk.total * _SPARE_SHARE)) // _PAGE
        return min(self._limit_pages, self._one("PRAGMA page_count") + max(beyond_spare, 0))

    def _make_room(self, most_pages: int) -> int:
        """The oldest go, of the kind that is furthest over its share."""
        lost = 0
        while self._one("PRAGMA page_count") - self._one("PRAGMA freelist_count") > most_pages:
            if self._sizes is None:
                sizes = self._db.execute(f"SELECT kind, sum({_SIZE}) FROM records GROUP BY kind")
                self._sizes = dict.fromkeys(SHARES, 0) | dict(sizes.fetchall())
            _, kind = max((self._sizes[kind] / share, kind) for kind, share in SHARES.items())
            if (oldest := self._one(f"SELECT min(number) FROM records WHERE kind = {kind}")) is None:
                break
            lost += self._db.execute("DELETE FROM unsent WHERE number = ?", (oldest,)).rowcount
            self.samples_lost += kind == SAMPLE
            self._delete("number = ?", oldest)
        return lost

    def _count(self) -> None:
        self.unsent = self._one("SELECT count(*) FROM unsent")
        self.size_mb = self._one("PRAGMA page_count") * _PAGE / 2**20

    def _one(self, query: str) -> int:
        value: int = self._db.execute(query).fetchone()[0]
        return value

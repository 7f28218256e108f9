"""`outbox.sqlite`. Every call blocks, and a write returns only once a power cut cannot undo it."""

import contextlib
import itertools
import shutil
import sqlite3
import zlib
from collections.abc import Collection
from pathlib import Path

from inferd.stores.file import Fate, FileFault, check_version, is_damage
from inferd.streams.outbox.policy import OutboxEntry, Transaction, TransactionResult

VERSION = 1
NAME = "outbox.sqlite"
_PAGE = 4096
_ROW_BYTES = 64  # beside the payload
_RESERVE_BYTES = 128 << 10
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE events (number INTEGER PRIMARY KEY, stream TEXT NOT NULL, payload BLOB NOT NULL, crc INTEGER NOT NULL);
    PRAGMA user_version = {VERSION};
    COMMIT;
"""


class OutboxFile:
    """Deleting takes room too, since it goes through the log. So writes stop short of filling the disk."""

    def __init__(self, folder: Path, limit_mb: float) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        pages = int(limit_mb * 2**20) // _PAGE
        self._log_pages = min(pages // 4, 256)  # the write-ahead log's share of the limit
        self._most_pages = max(pages - self._log_pages, 4)
        self.problem: str | None = None  # why the last write failed
        self._path = folder / NAME
        self._open()

    def count(self) -> tuple[int, int]:
        """Brings `rows` and `last_number` up to date, and gives them."""
        query = "SELECT count(crc), coalesce(max(number), 0) FROM events"
        self.rows, self.last_number = self._db.execute(query).fetchone()
        return self.rows, self.last_number

    def without(self, journaled: Collection[tuple[str, bytes]]) -> tuple[int, int]:
        """Like `count`, after deleting the rows that a kill left in the journal too, which are among the last."""
        twice = {(stream.encode(), payload) for stream, payload in journaled}
        last = self._db.execute(
            "SELECT number, stream, payload FROM events ORDER BY number DESC LIMIT ?", (len(twice),)
        )
        if not (numbers := [row[:1] for row in last if row[1:] in twice]):
            return self.rows, self.last_number
        with contextlib.suppress(sqlite3.OperationalError), self._db:  # with no room to delete, they go twice
            self._db.executemany("DELETE FROM events WHERE number = ?", numbers)
        return self.count()

    def check(self) -> None:
        """Find out whether `problem` has passed."""
        with contextlib.suppress(sqlite3.OperationalError):
            self._need_room(0)
            self._db.execute(f"PRAGMA user_version = {VERSION}")
            self.problem = None

    def run(self, transaction: Transaction) -> TransactionResult:
        """A failed write still lets the deleting and the reading go ahead, so a full disk drains."""
        try:
            if transaction.write:
                self._need_room(sum(len(event.payload) + _ROW_BYTES for event in transaction.write))
            with self._db:
                self._delete(transaction)
                rows = ((e.number, e.stream, e.payload, _crc(e.stream.encode(), e.payload)) for e in transaction.write)
                self._db.executemany("INSERT OR REPLACE INTO events VALUES (?, ?, ?, ?)", rows)
                lost = self._make_room()
            written = deleted = True
            self.problem = None if transaction.write else self.problem
        except sqlite3.Error as error:
            if is_damage(error):
                raise
            written, lost, self.problem = False, [], str(error)
            deleted = self._delete_without_room(transaction)
        read = []
        found = self._db.execute(
            "SELECT number, stream, payload, crc FROM events WHERE number > ? ORDER BY number",
            (transaction.read_after,),
        )
        with contextlib.closing(found):
            for number, stream, payload, crc in (
                found.fetchmany(transaction.read_count) if transaction.read_count else ()
            ):
                intact = isinstance(stream, bytes) and isinstance(payload, bytes) and crc == _crc(stream, payload)
                read.append(
                    OutboxEntry(number, stream.decode(), payload, stored=True)
                    if intact
                    else OutboxEntry(number, "", b"")
                )
        if transaction.read_count and not (read or lost):
            raise FileFault(Fate.DAMAGED, "events are missing from it")
        return TransactionResult(written, lost, read, deleted)

    def close(self, remove: bool = False) -> None:
        with contextlib.suppress(sqlite3.Error):
            self._db.close()
        if remove:
            self._path.unlink(missing_ok=True)
            Path(f"{self._path}-wal").unlink(missing_ok=True)

    def _open(self) -> None:
        self._db = db = sqlite3.connect(self._path, timeout=0, check_same_thread=False)
        try:
            db.text_factory = bytes
            # A second daemon is kept out; a commit is one fsync; the file shrinks as it drains.
            db.executescript(
                f"""PRAGMA locking_mode = EXCLUSIVE; PRAGMA page_size = {_PAGE}; PRAGMA temp_store = MEMORY;
                PRAGMA synchronous = FULL; PRAGMA cache_size = 64; PRAGMA journal_size_limit = 0;
                PRAGMA wal_autocheckpoint = {max(self._log_pages // 2, 1)}"""
            )
            if not self._one("PRAGMA page_count"):
                db.execute("PRAGMA auto_vacuum = FULL")
            check_version((version := self._one("PRAGMA user_version")) or VERSION, VERSION)
            db.execute("PRAGMA journal_mode = WAL")
            if version == 0:
                db.executescript(_SCHEMA)
            self.count()
        except BaseException:
            db.close()
            raise

    def _need_room(self, size: int) -> None:
        """What is written lies in the log and in the file at once, until the log is emptied."""
        needed = 2 * size + _RESERVE_BYTES
        if (free := self._free_bytes()) < needed + self._log_pages * _PAGE:
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            free = self._free_bytes()
        if free < needed:
            raise sqlite3.OperationalError("the disk is full")

    def _free_bytes(self) -> int:
        try:
            return shutil.disk_usage(self._path.parent).free
        except OSError as error:
            raise sqlite3.OperationalError(error.strerror) from None

    def _delete(self, transaction: Transaction) -> None:
        spared = " AND NOT (stream = ? AND number >= ?)" * len(transaction.held)
        values = (transaction.delete_from, transaction.delete_below, *itertools.chain(*transaction.held.items()))
        self._db.execute(f"DELETE FROM events WHERE number >= ? AND number < ?{spared}", values)

    def _delete_without_room(self, transaction: Transaction) -> bool:
        """Something else may have filled the disk. If so, the file is begun afresh once all of it has been sent."""
        for statement in ("SELECT 1", "PRAGMA wal_checkpoint(TRUNCATE)"):
            with contextlib.suppress(sqlite3.OperationalError):
                self._db.execute(statement).fetchall()
                with self._db:
                    self._delete(transaction)
                return True
        last_number = self._one("SELECT coalesce(max(number), 0) FROM events")
        if transaction.held or last_number >= transaction.delete_below:
            return False
        self.close(remove=True)
        self._open()
        return True

    def _make_room(self) -> list[tuple[int, str]]:
        lost: list[tuple[int, str]] = []
        while (excess := self._one("PRAGMA page_count") - self._one("PRAGMA freelist_count") - self._most_pages) > 0:
            query = "SELECT number, CAST(stream AS TEXT) FROM events ORDER BY number LIMIT ?"
            if not (oldest := self._db.execute(query, (excess,)).fetchall()):
                break
            self._db.execute("DELETE FROM events WHERE number <= ?", oldest[-1][:1])
            lost += [(number, stream.decode(errors="replace")) for number, stream in oldest]
        return lost

    def _one(self, query: str) -> int:
        value: int = self._db.execute(query).fetchone()[0]
        return value


def _crc(stream: bytes, payload: bytes) -> int:
    return zlib.crc32(payload, zlib.crc32(stream))

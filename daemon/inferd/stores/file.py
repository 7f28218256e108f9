"""One file of a store, and what each kind of fault means for it. Every call blocks."""

import contextlib
import sqlite3
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from inferd.util.durable import rename_durably


class Closable(Protocol):
    def close(self) -> None: ...


F = TypeVar("F", bound=Closable)
T = TypeVar("T")

_SQLITE_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)
_SQLITE_LOGS = ("-wal", "-journal")


class Fate(Enum):
    FAILING = auto()  # a full, locked or faulty disk, which may pass
    CHANGED = auto()  # by another program, and still readable
    GONE = auto()  # deleted or emptied
    DAMAGED = auto()
    NEWER = auto()


class FileFault(Exception):
    """`str()` gives the cause."""

    def __init__(self, fate: Fate, cause: str = "it keeps changing", path: Path = Path()) -> None:
        super().__init__(cause)
        self.fate, self.path = fate, path


def check_version(found: int, known: int) -> None:
    if found != known:
        fate = Fate.NEWER if found > known else Fate.DAMAGED
        raise FileFault(fate, f"its format is version {found}, and this inferd reads {known}")


def is_damage(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _SQLITE_DAMAGE


class StoredFile(Generic[F]):
    """It is opened when it is first used, and again after any fault."""

    def __init__(self, path: Path, opener: Callable[[Path], F]) -> None:
        self.path, self.aside = path, path.with_suffix(".damaged")
        self.opened: F | None = None
        self._opener = opener
        self._as_left: tuple[int, int, int] | None = None

    def use(self, work: Callable[[F], T]) -> T:
        """Raises `FileFault`."""
        try:
            if self.opened is None:
                self.opened = self._opener(self.path)
            elif (found := self._identity()) != self._as_left:
                raise self._tampered(found)
            result = work(self.opened)
            self._as_left = self._identity()
        except (FileFault, sqlite3.Error, OSError) as error:
            self.close()
            cause = getattr(error, "strerror", None) or str(error)
            fault = error if isinstance(error, FileFault) else FileFault(_fate(error), cause)
            fault.path = self.path
            raise fault from None
        return result

    def set_aside(self) -> None:
        """Only the latest damaged file is kept, so they cannot fill the disk. Raises `OSError`."""
        for suffix in (*_SQLITE_LOGS, ""):
            Path(f"{self.aside}{suffix}").unlink(missing_ok=True)
            with contextlib.suppress(FileNotFoundError):
                rename_durably(Path(f"{self.path}{suffix}"), Path(f"{self.aside}{suffix}"))

    def close(self) -> None:
        opened, self.opened = self.opened, None
        if opened is not None:
            with contextlib.suppress(sqlite3.Error, OSError):
                opened.close()

    def _identity(self) -> tuple[int, int, int] | None:
        """None for a file that is absent or empty."""
        try:
            status = self.path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return (status.st_ino, status.st_size, status.st_mtime_ns) if status.st_size else None

    def _tampered(self, found: tuple[int, int, int] | None) -> FileFault:
        if found is None:
            self.path.unlink(missing_ok=True)  # or closing would write a log's pages into the empty file
            return FileFault(Fate.GONE)
        self.close()
        self._opener(self.path).close()
        return FileFault(Fate.CHANGED)


def _fate(error: Exception) -> Fate:
    return Fate.DAMAGED if is_damage(error) else Fate.FAILING

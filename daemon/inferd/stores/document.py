"""A stored file that is one JSON object with a `version`, and is replaced whole. Every call blocks."""

from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from inferd.stores.file import Fate, FileFault, check_version
from inferd.util.durable import write_durably

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    version: int


class Document(Generic[T]):
    def __init__(self, kind: type[T], version: int, path: Path) -> None:
        self.path = path
        self._content: T | None = None
        try:
            data = path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            data = b""
        try:
            if data:
                check_version(msgspec.json.decode(data, type=_Versioned).version, version)
                self._content = msgspec.json.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise FileFault(Fate.DAMAGED, f"{error!s:.100}") from None

    def take(self) -> T | None:
        """What the file held when it was opened, once."""
        content, self._content = self._content, None
        return content

    def write(self, data: bytes) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_durably(self.path, data)

    def close(self) -> None:
        self._content = None

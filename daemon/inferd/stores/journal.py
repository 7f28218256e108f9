"""What a store has been given and has yet to make durable, in a file that outlasts a kill.

It is written from the event loop, before anything is published, and is never synced. So an entry costs microseconds,
and is mostly gone again before the kernel would have written it. After its first line, each entry is a little-endian
length and CRC-32, and then MessagePack. A torn or damaged entry ends the journal.
"""

import contextlib
import os
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from inferd.stores.file import check_version

E = TypeVar("E")

VERSION = 1
_TITLE = b"inferd journal "
_FIRST_LINE = b"%b%d\n" % (_TITLE, VERSION)
_HEADER = struct.Struct("<II")
_MOST_BYTES, _MOST_OF_FREE = 64 << 20, 1 / 8  # reached only while the store itself fails, and says so


class Journal(Generic[E]):
    def __init__(self, path: Path, kind: type[E]) -> None:
        self.path = path
        self.length = 0  # in entries
        self.is_read = False  # until then nothing is written, since that could undo what an earlier run left
        self._decode = msgspec.msgpack.Decoder(kind).decode
        self._descriptor: int | None = None
        self._end = 0

    def read(self) -> list[E]:
        """What an earlier run left. Blocks, and raises `OSError` or `FileFault`."""
        try:
            first_line, _, data = self.path.read_bytes().partition(b"\n")
        except (FileNotFoundError, NotADirectoryError):
            return []
        if not (first_line.startswith(_TITLE) and (version := first_line[len(_TITLE) :][:9]).isdigit()):
            return []
        check_version(max(int(version), VERSION), VERSION)
        entries, at = [], 0
        with contextlib.suppress(struct.error, msgspec.DecodeError, UnicodeDecodeError):
            while at < len(data):
                size, crc = _HEADER.unpack_from(data, at)
                at += _HEADER.size + size
                if at > len(data) or zlib.crc32(entry := data[at - size : at]) != crc:
                    break
                entries.append(self._decode(entry))
        self.length = len(entries)
        return entries

    def append(self, entry: E) -> bool:
        """False if it could not be, and the journal should be rewritten."""
        if not self.is_read:
            return True
        try:
            if self._descriptor is None or not self._is_whole(self._descriptor):
                return False
            self._write(self._descriptor, entry)
        except OSError:
            pass  # the store's own write meets the same fault, and reports it
        return True

    def rewrite(self, entries: Iterable[E]) -> None:
        """From now on it holds only these."""
        if not self.is_read:
            return None
        entries, temporary = [*entries], self.path.with_name(f"{self.path.name}.new")
        with contextlib.suppress(OSError):
            if not entries:
                return self._empty()
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.close()
            self._descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            try:
                self._end, self.length = os.write(self._descriptor, _FIRST_LINE), 0
                for entry in entries:
                    self._write(self._descriptor, entry)
                temporary.replace(self.path)
            except OSError:
                self.close()
                temporary.unlink()
        return None

    def close(self) -> None:
        """An empty journal leaves no file."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
        if self.is_read and not self.length:
            with contextlib.suppress(OSError):
                self.path.unlink()

    def _empty(self) -> None:
        if self.length and self._descriptor is not None and self._is_whole(self._descriptor):
            os.ftruncate(self._descriptor, len(_FIRST_LINE))
            self._end, self.length = len(_FIRST_LINE), 0
        elif self.length:
            self.length = 0
            self.close()

    def _is_whole(self, descriptor: int) -> bool:
        """Whether nobody has deleted or emptied it."""
        status = os.fstat(descriptor)
        return status.st_nlink > 0 and status.st_size >= self._end

    def _write(self, descriptor: int, entry: E) -> None:
        data, disk = msgspec.msgpack.encode(entry), os.fstatvfs(descriptor)
        end = self._end + _HEADER.size + len(data)
        has_room = end <= min(_MOST_BYTES, disk.f_bavail * disk.f_frsize * _MOST_OF_FREE)
        parts = _HEADER.pack(len(data), zlib.crc32(data)), data
        if has_room and self._end + os.pwritev(descriptor, parts, self._end) == end:
            self._end, self.length = end, self.length + 1

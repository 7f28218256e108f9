"""Requests that waited at the broker, until it is their turn.

The broker sends them all at once, and live requests come behind them. So they are read at once too, and what does not
fit in memory goes to a file without a name. The file need not outlast anything: the broker still has each request.
"""

import os
import shutil
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import IO

import msgspec

from inferd.errors import InferenceError
from inferd.mqtt.packets import Message
from inferd.protocol.routing import read_routing

_MOST_SERVED = 64  # at one time
_OVERHEAD_BYTES = 64
_MOST_FILE_BYTES = 1 << 30
_SPARE_DISK_BYTES = 64 << 20  # left for events and releases
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[float, str | None, Message]).decode
Serve = Callable[[Message, float, Callable[[], None]], None]  # a request, its seconds here, and what to call after


class Spool:
    """A queue of records: the oldest in memory, and the rest in a file."""

    def __init__(self, folder: Path, most_memory_bytes: float) -> None:
        self._folder, self._most_memory_bytes = folder, most_memory_bytes
        self._memory: deque[bytes] = deque()
        self._memory_bytes = 0
        self._file: IO[bytes] | None = None
        self._sizes: deque[int] = deque()
        self._read_at = self._write_at = 0

    def __len__(self) -> int:
        return len(self._memory) + len(self._sizes)

    def append(self, record: bytes) -> bool:
        """False if there is room for it neither in memory nor on disk."""
        if not self._sizes and self._memory_bytes < self._most_memory_bytes:
            self._memory.append(record)
            self._memory_bytes += len(record) + _OVERHEAD_BYTES
            return True
        try:
            if self._file is None:
                self._folder.mkdir(parents=True, exist_ok=True)
                self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            room = min(_MOST_FILE_BYTES - self._write_at, shutil.disk_usage(self._folder).free - _SPARE_DISK_BYTES)
            if len(record) > room or os.pwrite(self._file.fileno(), record, self._write_at) < len(record):
                return False
        except OSError:
            return False
        self._sizes.append(len(record))
        self._write_at += len(record)
        return True

    def pop(self) -> bytes:
        """Raises OSError if the disk fails."""
        if self._memory:
            record = self._memory.popleft()
            self._memory_bytes -= len(record) + _OVERHEAD_BYTES
        else:
            assert self._file is not None
            record = os.pread(self._file.fileno(), self._sizes.popleft(), self._read_at)
            self._read_at += len(record)
        if not self:
            self.clear()
        return record

    def clear(self) -> None:
        if self._file is not None:
            self._file.close()
        self._memory.clear()
        self._sizes.clear()
        self._file, self._memory_bytes, self._read_at, self._write_at = None, 0, 0, 0


class Backlog:
    """Serves a few requests at a time, in order.

    Once one finds no room, it and all later ones are left with the broker. When the others are done, `fetch_rest`
    is called.
    """

    def __init__(self, folder: Path, queue_bytes: float, serve: Serve, fetch_rest: Callable[[], None]) -> None:
        self._spool = Spool(folder, queue_bytes / 4)
        self._most_served_bytes, self._serve, self._fetch_rest = queue_bytes / 4, serve, fetch_rest
        self._sessions: Counter[str | None] = Counter()
        self._served = self._served_bytes = 0
        self._overflowed = self._feeding = False

    def __len__(self) -> int:
        return len(self._spool) + self._served

    def precedes(self, message: Message) -> bool:
        """Whether a live request must wait its turn here, because earlier steps of its session do."""
        return bool(self._sessions) and _session(message) in self._sessions

    def add(self, message: Message) -> bool:
        """False if it is left with the broker."""
        if session := _session(message):
            self._sessions[session] += 1
        self._overflowed = self._overflowed or not self._spool.append(_encode((time.monotonic(), session, message)))
        kept = not self._overflowed
        self._feed()
        return kept

    def clear(self) -> None:
        """The connection has ended, and the broker will deliver these again."""
        self._spool.clear()
        self._sessions, self._overflowed = Counter(), False

    def _feed(self) -> None:
        if self._feeding:  # a request was refused at once, and the loop below goes on
            return
        self._feeding = True
        try:
            while self._spool and self._served < _MOST_SERVED and self._served_bytes < self._most_served_bytes:
                self._serve_next()
        finally:
            self._feeding = False
        if self._overflowed and not self:
            self.clear()
            self._fetch_rest()

    def _serve_next(self) -> None:
        try:
            arrived, session, message = _decode(self._spool.pop())
        except (OSError, msgspec.DecodeError):
            self._spool.clear()
            self._overflowed = True
            return
        size, sessions = len(message.payload), self._sessions

        def finished() -> None:
            self._served -= 1
            self._served_bytes -= size
            if (left := sessions.pop(session, 0) - 1) > 0:
                sessions[session] = left
            self._feed()

        self._served += 1
        self._served_bytes += size
        self._serve(message, time.monotonic() - arrived, finished)


def _session(message: Message) -> str | None:
    try:
        return read_routing(message.payload)[2].session
    except InferenceError:
        return None

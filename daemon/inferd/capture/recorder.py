"""Keeps a source's last packets, and writes clips of them. Each clip has a thread, so none holds up the frames."""

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from inferd.capture.messages import Record, Recorded

_LATE_S = 6.0  # how long after its moment an event may be told
_MOST_BYTES = 96 << 20
_BATCH = 30
_SILENCE_S = 0.3  # after a clip's end, for a packet that is on its way


class Kept(NamedTuple):
    number: int
    packet: Any
    size: int
    is_key: bool
    arrived: float


class ClipWriter(Protocol):
    def add(self, packet: Any, arrived: float) -> None: ...

    def finish(self, until: float) -> None: ...


Send = Callable[[Recorded, bytes], None]
Opener = Callable[[Callable[[bytes], None]], ClipWriter]


class Recorder:
    def __init__(self, send: Send) -> None:
        self.open_writer: Opener | None = None  # once the source's format is known
        self._send = send
        self._kept: deque[Kept] = deque()
        self._keys: deque[Kept] = deque()
        self._bytes, self._numbers = 0, itertools.count()
        self._seconds: dict[int, float] = {}  # by tap
        self._ends: dict[int, float] = {}  # by ticket
        self._news = threading.Condition()

    def remember(self, tap: int, seconds: float | None) -> None:
        with self._news:
            self._seconds.pop(tap, None)
            if seconds is not None:
                self._seconds[tap] = seconds

    def keep(self, packet: Any, size: int, is_key: bool, arrived: float) -> None:
        with self._news:
            if not ((self._seconds or self._ends) and (is_key or self._kept)):
                self._kept, self._keys, self._bytes = deque(), deque(), 0
                return
            self._kept.append(kept := Kept(next(self._numbers), packet, size, is_key, arrived))
            self._bytes += size
            if is_key:
                self._keys.append(kept)
            since = arrived - max(self._seconds.values(), default=0) - _LATE_S
            while self._keys and (
                self._bytes > _MOST_BYTES or (len(self._keys) > 1 and self._keys[1].arrived <= since)
            ):
                self._keys.popleft()
                while self._kept and not (self._keys and self._kept[0] is self._keys[0]):
                    self._bytes -= self._kept.popleft().size

    def record(self, command: Record) -> None:
        with self._news:
            is_new = command.since > -math.inf
            if is_new or command.ticket in self._ends:
                self._ends[command.ticket] = command.until
                self._news.notify_all()
            if is_new:
                keys = [key for key in self._keys if key.arrived <= command.since] or [*self._keys][:1]
                first = keys[-1].number if keys else 0
                threading.Thread(target=self._write, args=(command.ticket, first), daemon=True).start()

    def _write(self, ticket: int, number: int) -> None:
        problem, writer, is_last = None, None, False
        try:
            while not is_last:
                packets, until, is_last = self._next(ticket, number)
                if packets and writer and packets[0].number != number:
                    raise ValueError("packets came faster than they could be written")
                for kept in packets:
                    assert self.open_writer is not None
                    writer = writer or self.open_writer(lambda data: self._send(Recorded(ticket), data))
                    writer.add(kept.packet, kept.arrived)
                    number = kept.number + 1
            if writer:
                writer.finish(min(until, time.monotonic()))
        except Exception as error:  # noqa: BLE001 - FFmpeg's and Pillow's share no base class
            problem = f"its video could not be written: {error!s:.200}"
        with self._news:
            self._ends.pop(ticket, None)
        self._send(Recorded(ticket, True, problem), b"")

    def _next(self, ticket: int, number: int) -> tuple[list[Kept], float, bool]:
        """About a second's packets at a time."""
        with self._news:
            if not self._kept or self._kept[-1].number < number + _BATCH or self._ends[ticket] < time.monotonic():
                self._news.wait(min(max(self._ends[ticket] + _SILENCE_S - time.monotonic(), 0), 1))
            until = self._ends[ticket]
            packets = [kept for kept in self._kept if kept.number >= number and kept.arrived <= until]
            return packets, until, time.monotonic() >= until + _SILENCE_S

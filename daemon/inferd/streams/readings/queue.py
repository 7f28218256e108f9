"""The messages that a stream has taken from the broker and has yet to answer. They outlast a kill."""

import time
import zlib
from array import array
from collections import deque
from collections.abc import Sequence

import msgspec

from inferd.mqtt.connection import Message
from inferd.streams.checkpoints import Changes, Checkpoints
from inferd.streams.readings.intake import Arrival, Delivery

WAITING, RECEIPTS = "waiting", "receipts"  # kinds of checkpoint
_MOST_TAKEN_BYTES = 64 << 10  # at a time
_MOST_RECEIPTS = 65000  # a broker's packet ids come round again after 65,535
_ACKNOWLEDGED_S = 10.0  # on a connection that has lasted so long, the broker has heard
_OVERHEAD_BYTES = 256
_decode = msgspec.msgpack.Decoder(Delivery).decode


class ReadingQueue:
    """A broker sends again what it did not hear acknowledged, so the last messages are also remembered by a mark."""

    def __init__(self, stream: str, store: Checkpoints, most_bytes: float) -> None:
        self._stream, self._store, self._most_bytes = stream, store, most_bytes
        self._keys: deque[str] = deque()  # the oldest first, but for those that are taken
        self._receipts: deque[str] = deque()
        self._marks: set[int] = set()
        self._taken: list[str] = []
        self.size = 0  # in bytes
        self.restore()

    def __bool__(self) -> bool:
        return bool(self._keys)

    @property
    def is_long(self) -> bool:
        return self.size > _MOST_TAKEN_BYTES

    @property
    def next_at(self) -> float:
        return int(self._keys[0], 16) / 1e9

    def restore(self) -> None:
        waiting, receipts = self._store.of(self._stream, WAITING), self._store.of(self._stream, RECEIPTS)
        self._keys, self._receipts = deque(sorted(waiting.keys() - {*self._taken})), deque(sorted(receipts))
        self._marks = {mark for data in receipts.values() for mark in array("Q", data)}
        self.size = sum(len(waiting[key]) + _OVERHEAD_BYTES for key in self._keys)

    def add(self, messages: Sequence[tuple[str, Message]], connected_at: float) -> int:
        """Gives how many of the oldest messages were shed to make room."""
        arrivals, marks, now = [], array("Q"), time.time()
        for topic_filter, message in messages:
            if message.qos:
                mark = message.packet_id << 32 | zlib.crc32(
                    message.payload, zlib.crc32(f"{topic_filter} {message.topic}".encode())
                )
                if message.waited and mark in self._marks:
                    continue
                marks.append(mark)
            arrivals.append(Arrival(topic_filter, message.topic, message.payload, message.waited))
        if not arrivals:
            return 0
        newest = (int(keys[-1], 16) + 1 for keys in (self._keys, self._receipts, self._taken) if keys)
        key, data = f"{max(int(now * 1e9), *newest, 0):016x}", msgspec.msgpack.encode(Delivery(now, arrivals))
        changes: Changes = {(self._stream, WAITING, key): data}
        shed = self._shed(len(data) + _OVERHEAD_BYTES, changes)
        self._keys.append(key)
        self.size += len(data) + _OVERHEAD_BYTES
        self._forget_receipts(now - _ACKNOWLEDGED_S if now - connected_at > _ACKNOWLEDGED_S else 0, changes)
        if marks:
            self._receipts.append(key)
            self._marks.update(marks)
            changes[self._stream, RECEIPTS, key] = marks.tobytes()
        self._store.change(changes)
        return shed

    def take(self) -> tuple[list[Delivery], Changes]:
        """The oldest messages, and the changes to store once they have been answered."""
        waiting, size = self._store.of(self._stream, WAITING), 0
        self._taken = []
        while self._keys and size < _MOST_TAKEN_BYTES:
            self._taken.append(key := self._keys.popleft())
            size += len(waiting[key]) + _OVERHEAD_BYTES
        self.size -= size
        return [_decode(waiting[key]) for key in self._taken], {
            (self._stream, WAITING, key): None for key in self._taken
        }

    def _shed(self, room: int, changes: Changes) -> int:
        waiting, count = self._store.of(self._stream, WAITING), 0
        while self._keys and self.size + room > self._most_bytes:
            changes[self._stream, WAITING, (key := self._keys.popleft())] = None
            self.size -= len(waiting[key]) + _OVERHEAD_BYTES
            count += len(_decode(waiting[key]).messages)
        return count

    def _forget_receipts(self, before: float, changes: Changes) -> None:
        stored = self._store.of(self._stream, RECEIPTS)
        while self._receipts and (len(self._marks) > _MOST_RECEIPTS or int(self._receipts[0], 16) < before * 1e9):
            self._marks.difference_update(array("Q", stored[key := self._receipts.popleft()]))
            changes[self._stream, RECEIPTS, key] = None

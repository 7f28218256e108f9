"""Which events go to the broker and which to disk, and when. No I/O and no clock of its own.

Events that the broker has yet to accept lie in three stretches, oldest first:

    front     in memory, and perhaps on disk too. Only these are sent, in order
    behind    on disk alone: just a count here
    back      in memory alone, until the next write

A stream whose events the broker refuses is held: its first refused event is tried again now and then, and the rest
stay on disk while the other streams pass them. When it is released, the file is read again from its start.

Nothing is written until the oldest unwritten event has waited `WRITE_AFTER_S`, so a broker that keeps up costs no
transaction. The disk does one `Transaction` at a time.
"""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

WRITE_AFTER_S = 0.25
MOST_IN_FLIGHT = 20
REPLAYS_A_SECOND = 500
FRONT_LENGTH = 256
MOST_MEMORY_BYTES = 8 << 20  # reached only when the disk fails too
MOST_HELD_IN_MEMORY = 20_000  # likewise
_DELETE_EVERY_S, _RETRY_S = 0.1, 1.0


@dataclass(slots=True, eq=False)
class OutboxEntry:
    number: int
    stream: str
    payload: bytes
    added_at: float = -math.inf
    stored: bool = False
    replayed: bool = False  # it has waited, or was sent before


@dataclass(frozen=True, slots=True)
class Transaction:
    write: Sequence[OutboxEntry]
    delete_below: int
    read_after: int
    read_count: int
    delete_from: int = 0  # what is left below this is held
    held: Mapping[str, int] = field(default_factory=dict)  # by stream: the number from which its rows are not deleted


@dataclass(frozen=True, slots=True)
class TransactionResult:
    written: bool  # and deleted
    lost: Sequence[tuple[int, str]] = ()  # the rows that made room, and their streams
    read: Sequence[OutboxEntry] = ()  # a damaged row has no payload
    deleted: bool = False  # the deleting alone, though the writing failed


class OutboxPolicy:
    def __init__(self) -> None:
        self.dropped = 0
        self._front: dict[int, OutboxEntry] = {}
        self._behind = 0
        self._back: deque[OutboxEntry] = deque()
        self._back_bytes = 0
        self._in_flight: set[OutboxEntry] = set()
        self.held: dict[str, OutboxEntry] = {}  # by stream: its first refused event
        self._held_from: dict[str, int] = {}
        self._held_unwritten: deque[OutboxEntry] = deque()
        self._held_written = 0
        self._next_number = 1
        self._loaded_to = 0  # no event behind or at the back has a number this low
        self._written_to = 0  # nor has any row on disk a higher one
        self._deleted_below = 1
        self._credit, self._credited_at = 0.0, -math.inf
        self._transacted_at = self._failed_at = -math.inf

    @property
    def depth(self) -> int:
        return len(self._front) + self._behind + len(self._back) + self.held_depth

    @property
    def held_depth(self) -> int:
        return len(self._held_unwritten) + self._held_written

    @property
    def sending(self) -> bool:
        return bool(self._in_flight)

    @property
    def idle(self) -> bool:
        """Whether time alone will bring no transaction."""
        return next(self.unwritten(), None) is None and not self._deletion_due and not self._to_read

    def unwritten(self) -> Iterator[OutboxEntry]:
        in_memory = itertools.chain(self._held_unwritten, self._front.values(), self._back)
        return (event for event in in_memory if not event.stored)

    def opened(self, rows: int, last_number: int) -> None:
        """A file has come into use, with rows that are older than anything in memory."""
        self._back = deque([*self._held_unwritten, *self._front.values(), *self._back])
        self.held, self._held_from, self._held_unwritten, self._held_written = {}, {}, deque(), 0
        self._back_bytes = sum(len(event.payload) for event in self._back)
        for number, event in enumerate(self._back, last_number + 1):
            event.number, event.stored = number, False
        self._next_number = last_number + len(self._back) + 1
        self._front, self._behind, self._loaded_to, self._written_to, self._deleted_below = {}, rows, 0, last_number, 1
        self._in_flight.clear()
        self._promote()

    def closed(self, lost: bool) -> None:
        """The file has gone out of use. Unless its rows are lost, they come back when it is opened again."""
        self.dropped += self._behind + self._held_written if lost else 0
        self._behind = self._held_written = 0
        if lost:
            for event in self._front.values():
                event.stored = False
        else:
            self._front = {number: event for number, event in self._front.items() if not event.stored}
        self._promote()

    def add(self, stream: str, payload: bytes, now: float) -> None:
        self._back.append(OutboxEntry(self._next_number, stream, payload, now))
        self._next_number += 1
        self._back_bytes += len(payload)
        self._credit += 1  # or a stream faster than the replay would never catch up
        self._promote()

    def to_send(self, now: float) -> list[OutboxEntry]:
        """Call only while the broker is there. Each must end in `accepted`, `given_up` or a `rewind`."""
        earned = min(now - self._credited_at, 1) * REPLAYS_A_SECOND
        self._credit, self._credited_at = min(self._credit + earned, MOST_IN_FLIGHT), now
        events = []
        for event in self._front.values():
            if event not in self._in_flight:
                event.replayed |= now - event.added_at >= WRITE_AFTER_S
                if len(self._in_flight) >= MOST_IN_FLIGHT or (event.replayed and self._credit < 1):
                    break
                self._credit -= event.replayed
                self._in_flight.add(event)
                events.append(event)
        return events

    def accepted(self, event: OutboxEntry) -> None:
        self._in_flight.discard(event)
        if self._front.get(event.number) is event:
            del self._front[event.number]
            self._promote()

    def given_up(self, event: OutboxEntry) -> None:
        self.dropped += self._front.get(event.number) is event
        self.accepted(event)

    def refused(self, event: OutboxEntry) -> None:
        self._in_flight.discard(event)
        if self._front.get(event.number) is event and event.stream not in self.held:
            self.held[event.stream], self._held_from[event.stream] = event, event.number
            for other in [other for other in self._front.values() if other.stream == event.stream]:
                self._in_flight.discard(other)
                self._place(self._front.pop(other.number))
            self._promote()

    def released(self, event: OutboxEntry) -> None:
        """The broker has taken a held stream's first event. The next transaction deletes it; then call `opened`."""
        if self.held.get(event.stream) is event:
            self._held_from[event.stream], self._deleted_below, self._transacted_at = event.number + 1, 0, -math.inf
            if event in self._held_unwritten:
                self._held_unwritten.remove(event)

    def rewind(self) -> None:
        """What was in flight goes again, in order."""
        for event in self._in_flight:
            event.replayed = True
        self._in_flight.clear()

    def next_transaction(self, now: float, last: bool = False) -> Transaction | None:
        """What the disk should do now. Ask again only after `done`."""
        self.shed()
        oldest = min((event.added_at for event in self._oldest_unwritten()), default=None)
        rested = now - self._failed_at >= _RETRY_S
        write = oldest is not None and (last or (rested and now - oldest >= WRITE_AFTER_S))
        delete = self._deletion_due and (last or (rested and now - self._transacted_at >= _DELETE_EVERY_S))
        count = 0 if last else self._to_read
        if not (write or delete or count):
            return None
        self._transacted_at = now
        events = [*self.unwritten()] if write else ()
        return Transaction(events, self._floor, self._loaded_to, count, self._deleted_below, dict(self._held_from))

    def done(self, transaction: Transaction, result: TransactionResult, now: float) -> None:
        if (result.written or result.deleted) and self._deleted_below == transaction.delete_from:
            self._deleted_below = transaction.delete_below
        if result.written:
            for event in transaction.write:
                event.stored, self._written_to = True, max(self._written_to, event.number)
            while self._back and self._back[0].stored:
                self._back_bytes -= len(self._back.popleft().payload)
                self._behind += 1
            unwritten = deque(event for event in self._held_unwritten if not event.stored)
            self._held_written += len(self._held_unwritten) - len(unwritten)
            self._held_unwritten = unwritten
        else:
            self._failed_at = now
        for number, stream in result.lost:
            if number > self._loaded_to:
                self._behind -= 1
                self.dropped += 1
            elif (lost := self._front.pop(number, None)) is not None:
                self._in_flight.discard(lost)
                self.dropped += 1
            elif number >= self._held_from.get(stream, math.inf):
                self._held_written -= 1
                self.dropped += 1
        for event in result.read:
            self._behind, self._loaded_to = self._behind - 1, event.number
            if event.payload:
                self._place(event)
            else:
                self.dropped += 1
        self._promote()

    def shed(self) -> None:
        """Bound the memory while the disk takes nothing. Not during a transaction, which may be writing these."""
        while len(self._held_unwritten) > MOST_HELD_IN_MEMORY:
            self._held_unwritten.popleft()
            self.dropped += 1
        while self._back_bytes > MOST_MEMORY_BYTES:
            if not self._behind and self._front:
                self.given_up(next(iter(self._front.values())))
            else:
                self._back_bytes -= len(self._back.popleft().payload)
                self.dropped += 1

    @property
    def _floor(self) -> int:
        return next(iter(self._front), self._loaded_to + 1)

    @property
    def _deletion_due(self) -> bool:
        return self._deleted_below < min(self._floor, self._written_to + 1)

    @property
    def _to_read(self) -> int:
        return min(self._behind, FRONT_LENGTH - len(self._front)) if len(self._front) <= FRONT_LENGTH // 2 else 0

    def _oldest_unwritten(self) -> Iterator[OutboxEntry]:
        """The first of the held streams, and the first of the others."""
        yield from itertools.islice(self._held_unwritten, 1)
        others = itertools.chain(self._front.values(), self._back)
        yield from itertools.islice((event for event in others if not event.stored), 1)

    def _place(self, event: OutboxEntry) -> None:
        if event.stream not in self.held:
            self._front[event.number] = event
            return
        event.replayed = True
        if event.stored:
            self._held_written += 1
        else:
            self._held_unwritten.append(event)

    def _promote(self) -> None:
        while self._back and not self._behind and len(self._front) < FRONT_LENGTH:
            event = self._back.popleft()
            self._back_bytes -= len(event.payload)
            self._loaded_to = event.number
            self._place(event)

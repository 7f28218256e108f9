"""Carries out the outbox's policy: it publishes events from the event loop, and writes to the disk on a thread."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from inferd.errors import ReportProblem
from inferd.mqtt.connection import Connection, Delivery
from inferd.stores.file import Fate, FileFault, StoredFile
from inferd.stores.store import POLL_S, Store
from inferd.streams.outbox.file import NAME, OutboxFile
from inferd.streams.outbox.policy import OutboxEntry, OutboxPolicy
from inferd.util.backoff import Backoff

log = logging.getLogger(__name__)

_BUSY_S, _CHECK_S, _DRAIN_AT_STOP_S = 0.02, 0.5, 1.0
_AFTER_HANG_UP_S = 120.0  # an MQTT 3.1.1 broker refuses by hanging up, so each try costs the connection
_REPLAYED = {False: b',"replayed":false}', True: b',"replayed":true}'}
_MOST_SENT_IN_JOURNAL = 256  # and so the most that a kill repeats


class Carrier(Protocol):
    """What takes events away: the broker, or a webhook."""

    @property
    def connected(self) -> bool: ...

    def watch(self, changed: Callable[[], None]) -> None: ...

    def carry(self, stream: str, payload: bytes, done: Callable[[Delivery], None]) -> None: ...


class BrokerCarrier:
    def __init__(self, control: Connection, root: str) -> None:
        self._control, self._root, self.watch = control, root, control.watch

    @property
    def connected(self) -> bool:
        return self._control.connected

    def carry(self, stream: str, payload: bytes, done: Callable[[Delivery], None]) -> None:
        self._control.publish(f"{self._root}/{stream}/events", payload, 1, done, keep=False)


class Outbox(Store[tuple[str, bytes]]):
    name, at_stake = "outbox", "events wait in memory alone"

    def __init__(self, folder: Path, limit_mb: float, carrier: Carrier, report: ReportProblem) -> None:
        super().__init__(folder, tuple[str, bytes], report)
        self.keeps_empty_file = True
        self._carrier = carrier
        self._policy = OutboxPolicy()
        self._file = StoredFile(folder / NAME, lambda path: OutboxFile(path.parent, limit_mb))
        self._closed_by: FileFault | None = None  # a fault that is too recent to try again
        self._journaled: list[tuple[str, bytes]] = []  # by a run that was killed, until the file has been opened
        self._round = 0  # answers to what was sent before a rewind are stale
        self._backoff, self._probe_at, self._reopen_at = Backoff(1.0, 10.0), 0.0, 0.0
        self._refused: set[str] = set()  # streams
        self._probing: set[OutboxEntry] = set()
        self._releasing = False  # nothing is sent until the file has been read again from its start
        self._reported_dropped = 0

    @property
    def depth(self) -> int:
        return self._policy.depth

    @property
    def dropped(self) -> int:
        return self._policy.dropped

    async def start(self) -> None:
        await super().start()
        self._carrier.watch(self._due.set)

    def add(self, stream: str, payload: bytes) -> None:
        """`payload` is a JSON object, which gains `replayed` as it is sent."""
        self._policy.add(stream, payload, time.monotonic())
        self._hold((stream, payload))
        self._send()

    async def stop(self) -> None:
        give_up = time.monotonic() + _DRAIN_AT_STOP_S
        while self.depth > self._policy.held_depth and self._carrier.connected and time.monotonic() < give_up:
            await asyncio.sleep(0.005)
        self._reopen_at = 0.0
        await super().stop()

    def _held(self) -> Iterator[tuple[str, bytes]]:
        return ((event.stream, event.payload) for event in self._policy.unwritten())

    def _recovered(self, entries: list[tuple[str, bytes]]) -> None:
        self._journaled = entries
        for stream, payload in entries:
            self._policy.add(stream, payload, -math.inf)

    def _close(self) -> None:
        if self._file.opened is not None and not (self.keeps_empty_file or self.depth):
            with contextlib.suppress(OSError):
                self._file.opened.close(remove=True)
        self._file.close()

    def _lost(self, file: StoredFile[Any], fate: Fate) -> None:
        self._policy.closed(lost := fate in (Fate.GONE, Fate.DAMAGED))
        if lost:
            self._settle()

    def _wait_s(self) -> float:
        policy = self._policy
        unsent = self._releasing or (self._carrier.connected and policy.depth > policy.held_depth)
        if unsent or (self._file.opened and not policy.idle):
            return _BUSY_S
        return _CHECK_S if self.failing or policy.held else POLL_S

    async def flush(self) -> None:
        await super().flush()
        self._send()
        self._probe()
        self._report_losses()

    async def _write(self) -> None:
        try:
            if self._file.opened is None:
                await self._open()
            await self._transact()
        except FileFault:
            self._policy.shed()
            raise
        finally:
            if self._releasing and not self._policy.sending:
                await self._release()
        if self._file.opened and (problem := self._file.opened.problem):
            raise FileFault(Fate.FAILING, problem, self._file.path)

    async def _open(self) -> None:
        if self._closed_by and time.monotonic() < self._reopen_at:
            raise self._closed_by.with_traceback(None)
        try:
            rows = await self._use(self._file, lambda file: file.without(self._journaled))
        except FileFault as fault:
            if fault.fate is not Fate.DAMAGED:
                self._closed_by, self._reopen_at = fault, time.monotonic() + POLL_S
            raise
        self._policy.opened(*rows)
        self._journaled, self._round = [], self._round + 1

    async def _transact(self) -> None:
        policy, file, now = self._policy, self._file, time.monotonic()
        if transaction := policy.next_transaction(now, last=self._stopping.is_set()):
            result = await self._use(file, lambda opened: opened.run(transaction))
            policy.done(transaction, result, time.monotonic())
            if transaction.write and result.written:
                self._settle()
        elif (idle := policy.idle) or not self._carrier.connected:  # any use finds out whether the file has gone
            await self._use(file, lambda opened: opened.check() if idle and opened.problem else None)

    async def _release(self) -> None:
        rows = 0, 0
        with contextlib.suppress(FileFault):  # the next round meets it again
            if self._file.opened:
                await self._transact()
                rows = await self._use(self._file, OutboxFile.count)
        self._policy.closed(lost=False)
        self._policy.opened(*rows)
        self._releasing, self._round = False, self._round + 1

    def _send(self) -> None:
        now = time.monotonic()
        if self._stopping.is_set() or self._releasing or not self._carrier.connected:
            return
        sent_in = self._round
        for event in self._policy.to_send(now):
            if sent_in == self._round:
                self._publish(event, partial(self._answered, event, sent_in))

    def _publish(self, event: OutboxEntry, done: Callable[[Delivery], None]) -> None:
        payload = event.payload[:-1] + _REPLAYED[event.replayed]
        self._carrier.carry(event.stream, payload, done)

    def _answered(self, event: OutboxEntry, sent_in: int, delivery: Delivery) -> None:
        if delivery is Delivery.ACCEPTED:
            self._policy.accepted(event)
            self._report_refusal(event.stream, False)
        elif delivery is Delivery.TOO_LARGE:
            log.warning("an event of stream %s is over the broker's packet limit, and was dropped", event.stream)
            self._policy.given_up(event)
        elif delivery is Delivery.REFUSED:
            self._policy.refused(event)
            self._report_refusal(event.stream, True)
            self._probe_later()
        elif sent_in == self._round:
            self._round += 1
            self._policy.rewind()
        if next(self._held(), None) is None or self._journal.length > self.depth + _MOST_SENT_IN_JOURNAL:
            self._settle()
        asyncio.get_running_loop().call_soon(self._send)  # not now: a lost connection is still ending the others

    def _probe_later(self) -> None:
        self._probe_at = time.monotonic() + (self._backoff.next() if self._carrier.connected else _AFTER_HANG_UP_S)
        self._due.set()

    def _probe(self) -> None:
        """Try the first event of each held stream again."""
        if self._carrier.connected and time.monotonic() >= self._probe_at and not (self._probing or self._releasing):
            self._probing = set(self._policy.held.values())
            for event in [*self._probing]:
                self._publish(event, partial(self._probed, event))

    def _probed(self, event: OutboxEntry, delivery: Delivery) -> None:
        self._probing.discard(event)
        if delivery is Delivery.REFUSED:
            self._probe_later()
        elif delivery is not Delivery.LOST:
            self._policy.dropped += delivery is Delivery.TOO_LARGE
            self._policy.released(event)
            self._report_refusal(event.stream, False)
            self._backoff.reset()
            self._releasing = True
            self._due.set()

    def _report_refusal(self, stream: str, refused: bool) -> None:
        if refused != (stream in self._refused):
            self._refused ^= {stream}
            problem = f"outbox: the broker refuses the events of stream {stream}, which wait. Check its ACL."
            self._report(f"outbox refused {stream}", problem if refused else None, True)

    def _report_losses(self) -> None:
        """Once as they begin, and with the total when the outbox has drained."""
        if self.dropped > self._reported_dropped:
            total = "" if self.depth else f" ({self.dropped} so far)"
            self._reported_dropped = self._reported_dropped if self.depth else self.dropped
            problem = f"outbox: events were dropped{total}. If it was full, raise `limits.outbox_mb`."
            self._report("outbox dropped", problem, False)

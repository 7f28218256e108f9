"""Carries out the outbox's policy: it publishes events from the event loop, and writes to the disk on a thread."""

import asyncio
import contextlib
import logging
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from inferd.mqtt.connection import Connection, Delivery
from inferd.streams.outbox.file import NAME, SET_ASIDE, DamagedError, OutboxFile, is_damage, set_aside
from inferd.streams.outbox.policy import OutboxEntry, OutboxPolicy
from inferd.util.backoff import Backoff
from inferd.util.futures import background

log = logging.getLogger(__name__)
T = TypeVar("T")
_FAULTS = (sqlite3.Error, OSError, DamagedError)
_BUSY_S, _CHECK_S, _REOPEN_S, _DRAIN_AT_STOP_S = 0.02, 0.5, 2.0, 1.0
_AFTER_HANG_UP_S = 120.0  # an MQTT 3.1.1 broker refuses by hanging up, so each try costs the connection
_REPLAYED = {False: b',"replayed":false}', True: b',"replayed":true}'}


class Outbox:
    def __init__(
        self,
        folder: Path,
        limit_mb: float,
        control: Connection,
        root: str,
        report: Callable[[str, str | None, bool], None],
    ) -> None:
        self._folder, self._limit_mb, self._control, self._root, self._report = folder, limit_mb, control, root, report
        self._policy = OutboxPolicy()
        self._file: OutboxFile | None = None
        self._disk = ThreadPoolExecutor(1, "outbox")  # its own, so that no other work delays a write
        self._wake = asyncio.Event()
        self._round = 0  # answers to what was sent before a rewind are stale
        self._backoff, self._probe_at, self._reopen_at = Backoff(1.0, 10.0), 0.0, 0.0
        self._refused: set[str] = set()  # streams
        self._probing: set[OutboxEntry] = set()
        self._releasing = False  # nothing is sent until the file has been read again from its start
        self._reported_dropped = 0
        self._stopping = False
        self._task: asyncio.Task[None] | None = None

    @property
    def depth(self) -> int:
        return self._policy.depth

    @property
    def dropped(self) -> int:
        return self._policy.dropped

    async def start(self) -> None:
        await self._open()
        self._control.watch(self._wake.set)
        self._task = background(self._run(), "outbox")

    def add(self, stream: str, payload: bytes) -> None:
        """`payload` is a JSON object, which gains `replayed` as it is sent."""
        self._policy.add(stream, payload, time.monotonic())
        self._send()
        self._wake.set()

    async def stop(self, keep_empty: bool = True) -> None:
        give_up = time.monotonic() + _DRAIN_AT_STOP_S
        while self.depth > self._policy.held_depth and self._control.connected and time.monotonic() < give_up:
            await asyncio.sleep(0.005)
        self._stopping = True
        self._wake.set()
        if self._task is not None:
            await self._task
        await self._transact(last=True)
        if self._file is not None:
            with contextlib.suppress(*_FAULTS):
                await self._on_disk(partial(self._file.close, remove=not (keep_empty or self.depth)))
        self._disk.shutdown(wait=False)

    async def _run(self) -> None:
        loop, policy = asyncio.get_running_loop(), self._policy
        while not self._stopping:
            self._wake.clear()
            if self._file is None and time.monotonic() >= self._reopen_at:
                await self._open()
            await (self._release() if self._releasing and not policy.sending else self._transact())
            self._send()
            self._probe()
            self._report_losses()
            unsent = self._releasing or (self._control.connected and policy.depth > policy.held_depth)
            ailing = self._file is None or self._file.problem or policy.held
            wait_s = _BUSY_S if unsent or (self._file and not policy.idle) else _CHECK_S if ailing else None
            timer = wait_s and loop.call_later(wait_s, self._wake.set)
            await self._wake.wait()
            if timer:
                timer.cancel()

    def _send(self) -> None:
        now = time.monotonic()
        if self._stopping or self._releasing or not self._control.connected:
            return
        sent_in = self._round
        for event in self._policy.to_send(now):
            if sent_in == self._round:
                self._publish(event, partial(self._answered, event, sent_in))

    def _publish(self, event: OutboxEntry, done: Callable[[Delivery], None]) -> None:
        payload = event.payload[:-1] + _REPLAYED[event.replayed]
        self._control.publish(f"{self._root}/{event.stream}/events", payload, 1, done, keep=False)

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
        asyncio.get_running_loop().call_soon(self._send)  # not now: a lost connection is still ending the others

    def _probe_later(self) -> None:
        self._probe_at = time.monotonic() + (self._backoff.next() if self._control.connected else _AFTER_HANG_UP_S)
        self._wake.set()

    def _probe(self) -> None:
        """Try the first event of each held stream again."""
        if self._control.connected and time.monotonic() >= self._probe_at and not (self._probing or self._releasing):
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
            self._wake.set()

    async def _release(self) -> None:
        await self._transact()
        if (file := self._file) is not None:
            with contextlib.suppress(*_FAULTS):  # the next transaction meets the fault again
                await self._on_disk(file.count)
        self._policy.closed(lost=False)
        self._policy.opened(*((file.rows, file.last_number) if file else (0, 0)))
        self._releasing, self._round = False, self._round + 1

    def _report_refusal(self, stream: str, refused: bool) -> None:
        if refused != (stream in self._refused):
            self._refused ^= {stream}
            problem = f"outbox: the broker refuses the events of stream {stream}, which wait. Check its ACL."
            self._report(f"outbox refused {stream}", problem if refused else None, True)

    async def _open(self) -> None:
        opening = partial(OutboxFile, self._folder, self._limit_mb)
        try:
            try:
                file = await self._on_disk(opening)
            except _FAULTS as error:
                if not is_damage(error):
                    raise
                await self._set_aside(error)
                file = await self._on_disk(opening)
        except _FAULTS as error:
            self._reopen_at = time.monotonic() + _REOPEN_S
            self._report_disk(str(error))
        else:
            self._file, self._round = file, self._round + 1
            self._policy.opened(file.rows, file.last_number)
            self._report_disk(None)

    async def _transact(self, last: bool = False) -> None:
        if (file := self._file) is None:
            self._policy.shed()
        elif transaction := self._policy.next_transaction(time.monotonic(), last):
            try:
                result = await self._on_disk(partial(file.run, transaction))
            except _FAULTS as error:
                self._file, self._reopen_at = None, time.monotonic() + (0 if is_damage(error) else _REOPEN_S)
                self._policy.closed(lost=is_damage(error))
                self._report_disk(str(error))
                with contextlib.suppress(*_FAULTS):
                    await self._on_disk(file.close)
                    if is_damage(error):
                        await self._set_aside(error)
                self._wake.set()
            else:
                self._policy.done(transaction, result, time.monotonic())
                self._report_disk(file.problem)
        elif file.problem and self._policy.idle and not last:
            with contextlib.suppress(*_FAULTS):
                await self._on_disk(file.check)
            self._report_disk(file.problem)

    async def _set_aside(self, error: Exception) -> None:
        await self._on_disk(partial(set_aside, self._folder))
        problem = f"outbox: it was damaged ({error}), and is set aside as {self._folder / SET_ASIDE}. Check the disk."
        self._report("outbox damaged", problem, False)

    def _report_disk(self, fault: str | None) -> None:
        problem = fault and (
            f"outbox: events wait in memory alone, since {self._folder / NAME} cannot be written: {fault}. "
            "Check the disk, and that no other daemon has this `node.state_dir`."
        )
        self._report("outbox disk", problem, True)

    def _report_losses(self) -> None:
        """Once as they begin, and with the total when the outbox has drained."""
        if self.dropped > self._reported_dropped:
            total = "" if self.depth else f" ({self.dropped} so far)"
            self._reported_dropped = self._reported_dropped if self.depth else self.dropped
            problem = f"outbox: events were dropped{total}. If it was full, raise `limits.outbox_mb`."
            self._report("outbox dropped", problem, False)

    async def _on_disk(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._disk, work)

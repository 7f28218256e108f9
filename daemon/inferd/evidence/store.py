"""The evidence file, from the event loop. A disk that fails costs records, and nothing else."""

import asyncio
import contextlib
import sqlite3
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from inferd.core.host import Host
from inferd.evidence.file import EVIDENCE, NAME, SET_ASIDE, Record, RecordFile, is_damage, set_aside
from inferd.util.futures import background, is_set_within

T = TypeVar("T")
_FAULTS = (sqlite3.Error, OSError)
_MOST_MEMORY_BYTES = 32 << 20  # waiting for the disk; and as much again that it would not take
_GATHER_S, _RETRY_S = 0.2, 2.0


class EvidenceStore:
    def __init__(self, host: Host) -> None:
        self.dropped = 0  # pictures that will never reach the broker
        self.unstored: deque[Record] = deque()  # evidence that the disk would not take, and that can still be sent
        self.written = asyncio.Event()  # set when there may be more to send
        self._host, self._folder = host, Path(host.manifest.node.state_dir)
        self._limit_mb = host.manifest.limits.evidence_mb
        self._file: RecordFile | None = None
        self._disk = ThreadPoolExecutor(1, "evidence")
        self._waiting: deque[Record] = deque()
        self._waiting_bytes = 0
        self._sent: list[int] = []
        self._due, self._stopping, self._turn = asyncio.Event(), asyncio.Event(), asyncio.Lock()
        self._failing = False
        self._task: asyncio.Task[None] | None = None

    @property
    def unsent(self) -> int:
        on_disk = max(self._file.unsent - len(self._sent), 0) if self._file else 0
        return on_disk + len(self.unstored) + sum(record.kind == EVIDENCE for record in self._waiting)

    @property
    def size_mb(self) -> float:
        return self._file.size_mb if self._file else 0.0

    async def start(self) -> None:
        await self._write([], check=True)
        self._task = background(self._run(), "evidence store")

    async def stop(self) -> None:
        self._stopping.set()
        self._due.set()
        if self._task is not None:
            await self._task
        await self.flush()
        with contextlib.suppress(*_FAULTS):
            await self._on_disk(lambda file: file.close())
        self._disk.shutdown(wait=False)

    def add(self, record: Record) -> None:
        if self._waiting_bytes > _MOST_MEMORY_BYTES:
            self.lose(record.kind == EVIDENCE)
        else:
            self._waiting.append(record)
            self._waiting_bytes += record.size
            self._due.set()

    def mark_sent(self, number: int) -> None:
        self._sent.append(number)
        self._due.set()

    def lose(self, count: int) -> None:
        if count:
            self.dropped += count
            notice = (
                "evidence: pictures were dropped before the broker had them. "
                "Check the disk, `limits.evidence_mb` and the broker's packet limit."
            )
            self._host.report("evidence dropped", notice, degrades=False)

    async def flush(self) -> None:
        async with self._turn:
            while self._waiting or self._sent:
                records, size = [], 0  # a part of the limit at a time, so that none pushes out its own fellows
                while self._waiting and (not size or size + self._waiting[0].size < self._limit_mb * 2**18):
                    records.append(self._waiting.popleft())
                    size += records[-1].size
                self._waiting_bytes -= size
                await self._write(records)

    async def read(self, query: Callable[[RecordFile], T], otherwise: T, flush: bool = True) -> T:
        """With `flush`, it sees all that was added before."""
        if self._stopping.is_set():
            return otherwise
        if flush:
            await self.flush()
        try:
            return await self._on_disk(query)
        except _FAULTS as error:
            await self._failed(error)
            return otherwise

    async def _run(self) -> None:
        while not self._stopping.is_set():
            if not self._failing:
                await self._due.wait()
            elif not await is_set_within(self._due, _RETRY_S):
                await self._write([], check=True)
            self._due.clear()
            await is_set_within(self._stopping, _GATHER_S)  # an event and its picture share one transaction
            await self.flush()

    async def _write(self, records: list[Record], check: bool = False) -> None:
        sent = [*self._sent]
        try:
            self.lose(await self._on_disk(lambda file: file.write(records, sent)))
            if check:
                await self._on_disk(lambda file: file.check())
        except _FAULTS as error:
            self.unstored += (record for record in records if record.kind == EVIDENCE)
            while sum(record.size for record in self.unstored) > _MOST_MEMORY_BYTES:
                self.unstored.popleft()
                self.lose(1)
            await self._failed(error)
        else:
            if records or check:
                self._failing = False
                self._host.report("evidence disk", None)
        del self._sent[: len(sent)]
        self.written.set()

    async def _failed(self, error: Exception) -> None:
        def put_aside() -> None:
            file, self._file = self._file, None
            if file is not None:
                file.close()
            set_aside(self._folder)

        if not self._failing:
            self._failing = True
            self._due.set()
        fault = f"evidence: nothing is kept, since {self._folder / NAME} cannot be written: {error}. Check the disk."
        self._host.report("evidence disk", fault)
        if is_damage(error):
            with contextlib.suppress(*_FAULTS):
                await asyncio.get_running_loop().run_in_executor(self._disk, put_aside)
                notice = f"evidence: the store was damaged ({error}), and is set aside as {self._folder / SET_ASIDE}."
                self._host.report("evidence damaged", notice, degrades=False)

    async def _on_disk(self, work: Callable[[RecordFile], T]) -> T:
        def run() -> T:
            if self._file is not None and not (self._folder / NAME).exists():  # the operator has erased it
                self._file.close()
                self._file = None
            self._file = self._file or RecordFile(self._folder, self._limit_mb)
            return work(self._file)

        return await asyncio.get_running_loop().run_in_executor(self._disk, run)

"""The evidence file, from the event loop. Records that the disk does not take wait in memory."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

from inferd.errors import ReportProblem
from inferd.evidence.file import EVIDENCE, NAME, SAMPLE, Record, RecordFile, fits
from inferd.stores.file import Fate, FileFault, StoredFile
from inferd.stores.store import Store

T = TypeVar("T")

_MOST_MEMORY_BYTES = 32 << 20


class EvidenceStore(Store[Record]):
    name, at_stake = "evidence", "nothing is kept"
    gather_s = 0.2  # an event and its picture share one transaction

    def __init__(self, folder: Path, limit_mb: float, report: ReportProblem) -> None:
        super().__init__(folder, Record, report)
        self.dropped = 0  # pictures that will never reach the broker
        self.samples_dropped = 0  # that made room for newer ones
        self.size_mb = 0.0
        self.written = asyncio.Event()  # set when there may be more to send
        self._limit_bytes = limit_mb * 2**20
        self._file = StoredFile(folder / NAME, lambda path: RecordFile(path.parent, limit_mb, self._last_number))
        self._last_number = 0  # which rises from one file to the next, whatever the clock does
        self._stored_unsent = 0
        self._waiting: dict[int, Record] = {}  # oldest first. Those of an earlier run have negative keys
        self._waiting_bytes = self._added = 0
        self._sent: list[int] = []
        self._is_checked = False

    @property
    def unsent(self) -> int:
        waiting = sum(record.kind == EVIDENCE and not record.sent for record in self._waiting.values())
        return max(self._stored_unsent - len(self._sent), 0) + waiting

    def add(self, record: Record) -> None:
        self._added += 1
        self._waiting[self._added] = record
        self._waiting_bytes += record.size
        while self._waiting_bytes > _MOST_MEMORY_BYTES and len(self._waiting) > 1:
            self._drop(next(iter(self._waiting)))
        self._hold(record)

    def unstored(self, except_streams: Collection[str]) -> Record | None:
        """The oldest picture that has yet to be sent, and that the file does not take."""
        unsent = (record for record in self._waiting.values() if record.kind == EVIDENCE and not record.sent)
        stuck = (record for record in unsent if self.failing or not fits(record.size, self._limit_bytes))
        return next((record for record in stuck if record.owner not in except_streams), None)

    def mark_sent(self, record: Record) -> None:
        if record.number:
            self._sent.append(record.number)
        for key in [key for key, waiting in self._waiting.items() if waiting is record]:
            self._waiting[key] = record._replace(sent=True)
        self._due.set()

    def lose(self, count: int) -> None:
        if count:
            self.dropped += count
            notice = (
                "evidence: pictures were dropped before the broker had them. "
                "Check the disk, `limits.evidence_mb` and the broker's packet limit."
            )
            self._report("evidence dropped", notice, False)

    async def read(self, query: Callable[[RecordFile], T], otherwise: T, flush: bool = True) -> T:
        """With `flush`, it sees all that was added before."""
        if self._stopping.is_set():
            return otherwise
        if flush and (self._waiting or self._sent):
            await asyncio.shield(self.flush())
        try:
            return await self._use(self._file, query)
        except FileFault:
            return otherwise

    def _held(self) -> Iterable[Record]:
        return self._waiting.values()

    def _recovered(self, entries: list[Record]) -> None:
        self._waiting = dict(enumerate(entries, -len(entries))) | self._waiting
        self._waiting_bytes += sum(record.size for record in entries)

    def _close(self) -> None:
        self._file.close()

    def _lost(self, file: StoredFile[Any], fate: Fate) -> None:
        self._is_checked = False
        if fate is Fate.DAMAGED:
            self.lose(max(self._stored_unsent - len(self._sent), 0))
        if fate in (Fate.GONE, Fate.DAMAGED):
            self._stored_unsent, self.size_mb = 0, 0.0
        if not self.failing:
            self._due.set()

    async def flush(self) -> None:
        await super().flush()
        if self.unsent:
            self.written.set()

    async def _write(self) -> None:
        newest = await self._on_file(RecordFile.newest if next(iter(self._waiting), 0) < 0 else lambda file: None)
        self._forget_up_to(newest)
        while (batch := self._batch()) or self._sent:
            await self._write_batch(batch)
        if not self._is_checked:
            await self._on_file(RecordFile.check)
            self._is_checked = True

    def _forget_up_to(self, newest: Record | None) -> None:
        """A run may have been killed between a write and the emptying of its journal."""
        written = [key for key, record in self._waiting.items() if key < 0 and newest and record[:7] == newest[:7]]
        for key in [key for key in self._waiting if written and key <= written[-1]]:
            self._waiting_bytes -= self._waiting.pop(key).size
        if written:
            self._settle()

    def _batch(self) -> dict[int, Record]:
        """A part of the limit at a time, so that no record pushes out its own fellows."""
        batch: dict[int, Record] = {}
        size = 0
        for key, record in [*self._waiting.items()]:
            if fits(record.size, self._limit_bytes):
                if (size := size + record.size) > self._limit_bytes / 4 and batch:
                    break
                batch[key] = record
            elif record.kind != EVIDENCE or record.sent:
                self._drop(key)
                self._settle()
                notice = "evidence: something was too large to keep. Raise `limits.evidence_mb`."
                self._report("evidence too large", notice, False)
        return batch

    async def _write_batch(self, batch: dict[int, Record]) -> None:
        records, sent = [*batch.values()], [*self._sent]
        pictures, samples = await self._on_file(lambda file: (file.write(records, sent), file.samples_lost))
        self.lose(pictures)
        self.samples_dropped += samples
        del self._sent[: len(sent)]
        for key in batch.keys() & self._waiting.keys():
            self._waiting_bytes -= self._waiting.pop(key).size
        self._settle()

    async def _on_file(self, work: Callable[[RecordFile], T]) -> T:
        def run(file: RecordFile) -> tuple[T, int, int, float]:
            return work(file), file.last_number, file.unsent, file.size_mb

        result, self._last_number, self._stored_unsent, self.size_mb = await self._use(self._file, run)
        return result

    def _drop(self, key: int) -> None:
        record = self._waiting.pop(key)
        self._waiting_bytes -= record.size
        self.lose(record.kind == EVIDENCE and not record.sent)
        self.samples_dropped += record.kind == SAMPLE

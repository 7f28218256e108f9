"""The baselines across restarts: a file for each sender of each stream."""

import contextlib
import hashlib
import itertools
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from inferd.errors import ReportProblem
from inferd.stores.document import Document
from inferd.stores.file import Fate, FileFault, StoredFile
from inferd.stores.store import POLL_S, Store
from inferd.streams.baselines import VERSION, Learnt
from inferd.streams.events import Origin

_MOST_FILES = 1024  # besides those in use
_SWEPT_AT_ONCE = 64


@dataclass(slots=True)
class _Slot:
    file: StoredFile[Document[Learnt]]
    users: int = 0
    data: bytes | None = None  # the latest. Empty if there is none, and None until the file has been read
    is_saved: bool = True


class BaselineStore(Store[tuple[str, bytes]]):
    name, at_stake = "baselines", "a baseline is not kept"
    after_damage = "One that was not in memory is learnt again. "
    gather_s = 0.2

    def __init__(self, folder: Path, report: ReportProblem) -> None:
        super().__init__(folder, tuple[str, bytes], report)
        self._folder = folder / self.name
        self._slots: dict[str, _Slot] = {}  # by the file's name
        self._looked_at = 0.0  # at some that are saved
        self._may_have_grown = False

    def open(self, origin: Origin) -> str:
        """The name of a sender's baseline. Pair with `release`."""
        name = f"{origin.stream}-{hashlib.sha256((origin.sender or '').encode()).hexdigest()[:16]}.json"
        self._slot(name).users += 1
        self._due.set()
        return name

    def release(self, name: str) -> None:
        self._slots[name].users -= 1

    def learnt(self, name: str, identity: str, source: str = "") -> Learnt | None:
        """What a sender has learnt so far. None until its file has been read, which `flush` tries."""
        if (data := self._slots[name].data) is None:
            return None
        stored = msgspec.json.decode(data, type=Learnt) if data else Learnt(identity="")
        learnt = stored.of(identity, source)
        if data and source and not stored.source:
            self.save(name, learnt)
        return learnt

    def save(self, name: str, learnt: Learnt) -> None:
        slot = self._slot(name)
        slot.data, slot.is_saved = msgspec.json.encode(learnt), False
        self._hold((name, slot.data))

    def _slot(self, name: str) -> _Slot:
        if name not in self._slots:
            self._slots[name] = _Slot(StoredFile(self._folder / name, partial(Document, Learnt, VERSION)))
        return self._slots[name]

    def _held(self) -> Iterator[tuple[str, bytes]]:
        return ((name, slot.data) for name, slot in self._slots.items() if slot.data and not slot.is_saved)

    def _recovered(self, entries: list[tuple[str, bytes]]) -> None:
        for name, data in entries:
            slot = self._slot(name)
            slot.data, slot.is_saved = data, False

    def _close(self) -> None:
        """No file is kept open."""

    def _lost(self, file: StoredFile[Any], fate: Fate) -> None:
        slot = self._slots[file.path.name]
        slot.is_saved = not slot.data

    async def _write(self) -> None:
        is_sweep = time.monotonic() - self._looked_at >= POLL_S or self._stopping.is_set()
        self._looked_at = time.monotonic() if is_sweep else self._looked_at
        faults, wrote = [], False
        swept = {*itertools.islice(self._slots, None if self._stopping.is_set() else _SWEPT_AT_ONCE * is_sweep)}
        for name, slot in [*self._slots.items()]:
            if name in swept:  # it goes to the back
                self._slots[name] = self._slots.pop(name)
            try:
                if name in swept or slot.data is None or not slot.is_saved:
                    wrote |= await self._attend(slot)
            except FileFault as fault:
                faults.append(fault)
            if not slot.users and slot.is_saved:
                del self._slots[name]
        if wrote:
            self._settle()
        self._may_have_grown |= wrote
        if self._may_have_grown and is_sweep:
            self._may_have_grown = False
            await self._on_disk(partial(self._prune, {*self._slots}))
        if faults:  # the kinds that a further try mends come first
            raise min(faults, key=lambda fault: fault.fate in (Fate.FAILING, Fate.NEWER))

    async def _attend(self, slot: _Slot) -> bool:
        """Gives whether it wrote."""
        found = await self._use(slot.file, _touched if slot.data is None else Document.take)
        if slot.data is None:
            slot.data = msgspec.json.encode(found) if found else b""
        if slot.is_saved:
            return False
        data = slot.data
        await self._use(slot.file, lambda file: file.write(data))
        slot.is_saved = slot.data is data
        return True

    def _prune(self, in_use: set[str]) -> None:
        with contextlib.suppress(OSError):
            spare = (path for path in self._folder.iterdir() if path.name not in in_use)
            for path in sorted(spare, key=lambda path: path.stat().st_mtime)[:-_MOST_FILES]:
                path.unlink()


def _touched(document: Document[Learnt]) -> Learnt | None:
    """A baseline that is in use is the last to be pruned."""
    with contextlib.suppress(OSError):
        os.utime(document.path)
    return document.take()

"""A store as the event loop sees it: its thread, its journal, its rounds of writing, and what it says of a fault."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from inferd.errors import ReportProblem
from inferd.stores.file import F, Fate, FileFault, StoredFile
from inferd.stores.journal import E, Journal
from inferd.util.futures import background, is_set_within

T = TypeVar("T")

POLL_S = 2.0  # between looks at a file that fails, or that somebody may have deleted
_TRIES = 3  # in one round, each on a fresh file


class Store(ABC, Generic[E]):
    """A subclass hands each new entry to `_hold`, and writes what it holds in `_write`."""

    name: str  # in messages, and of its journal
    at_stake: str  # what follows while it cannot be used
    after_damage = ""  # what follows from a damaged file, as a sentence
    gather_s = 0.0  # how long an entry waits for others to share its write

    def __init__(self, folder: Path, kind: type[E], report: ReportProblem) -> None:
        self.failing = False
        self._report = report
        self._journal = Journal(folder / f"{self.name}.pending", kind)
        self._thread = ThreadPoolExecutor(1, self.name)  # its own, so that no other work delays a write
        self._due, self._stopping, self._turn = asyncio.Event(), asyncio.Event(), asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self.flush()
        self._task = background(self._run(), self.name)

    async def stop(self) -> None:
        self._stopping.set()
        self._due.set()
        if self._task is not None:
            await self._task
        await self.flush()
        await self._on_disk(self._close)
        self._settle()
        self._journal.close()
        self._thread.shutdown(wait=False)

    async def flush(self) -> None:
        """Write what is due, and say how that went."""
        async with self._turn:
            for _ in range(_TRIES):
                try:
                    await self._recover()
                    await self._write()
                except FileFault as fault:
                    last: FileFault | None = fault
                    if fault.fate in (Fate.FAILING, Fate.NEWER):
                        break
                else:
                    last = None
                    break
            self.failing = last is not None
            self._report(f"{self.name} file", self._problem(last) if last else None, True)

    @abstractmethod
    async def _write(self) -> None:
        """One round, through `_use`. It also runs while nothing is due, and must then write nothing."""

    @abstractmethod
    def _held(self) -> Iterable[E]:
        """The entries that are not durable yet, oldest first."""

    @abstractmethod
    def _recovered(self, entries: list[E]) -> None:
        """Take over the entries of a run that was killed. The first of them may have been written."""

    @abstractmethod
    def _close(self) -> None:
        """On the store's thread."""

    def _lost(self, file: StoredFile[Any], fate: Fate) -> None:
        """The file is closed after a fault. A damaged one is set aside once this returns."""

    def _wait_s(self) -> float:
        """Until the next round, unless one falls due."""
        return POLL_S

    def _hold(self, entry: E) -> None:
        """Make an entry that `_held` now gives safe from a kill, and have it written."""
        if not self._journal.append(entry):
            self._settle()
        self._due.set()

    def _settle(self) -> None:
        """Some entries have become durable."""
        self._journal.rewrite(self._held())

    async def _use(self, file: StoredFile[F], work: Callable[[F], T]) -> T:
        """Raises `FileFault`, having dealt with it."""
        try:
            return await self._on_disk(partial(file.use, work))
        except FileFault as fault:
            self._lost(file, fault.fate)
            if fault.fate is Fate.DAMAGED:
                try:
                    await self._on_disk(file.set_aside)
                except OSError as error:
                    raise FileFault(Fate.FAILING, str(error.strerror), file.path) from None
                notice = f"{self.name}: it was damaged ({fault}), and is set aside as {file.aside}."
                self._report(f"{self.name} damaged", f"{notice} {self.after_damage}Check the disk.", False)
            raise

    async def _on_disk(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def _recover(self) -> None:
        journal = self._journal
        if journal.is_read:
            return
        try:
            self._recovered(await self._on_disk(journal.read))
        except OSError as error:
            raise FileFault(Fate.FAILING, str(error.strerror), journal.path) from None
        except FileFault as fault:
            fault.path = journal.path
            raise
        journal.is_read = True
        self._settle()

    async def _run(self) -> None:
        while True:
            if await is_set_within(self._due, self._wait_s()) and self.gather_s:
                await is_set_within(self._stopping, self.gather_s)
            if self._stopping.is_set():
                return
            self._due.clear()
            await self.flush()

    def _problem(self, fault: FileFault) -> str:
        if fault.fate is Fate.NEWER:
            cause = f"is from a later inferd, and is left alone: {fault}. Upgrade inferd, or move the file away."
        else:
            cause = f"cannot be used: {fault}. Check the disk, and that no other daemon has this `node.state_dir`."
        return f"{self.name}: {self.at_stake}, since {fault.path} {cause}"

"""The folder of clips. It is written on a thread, and a clip takes its name only once it is whole."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from inferd.errors import ReportProblem
from inferd.files.clips import FOLDER, UNFINISHED, whole_length
from inferd.util.durable import rename_durably
from inferd.util.futures import is_set_within

_SPARE_BYTES, _SPARE_SHARE = 128 << 20, 0.3  # of the disk, whichever is less: more than evidence leaves
_MOST_WAITING_BYTES = 32 << 20
_LAST_FRAGMENTS_S = 2.0


class ClipStore:
    def __init__(self, state_dir: Path, limit_mb: float, report: ReportProblem) -> None:
        self._folder, self._limit_bytes, self._report = state_dir / FOLDER, limit_mb * 2**20, report
        self._thread = ThreadPoolExecutor(1, "clips")
        self._open: set[str] = set()
        self._all_closed = asyncio.Event()
        self._waiting_bytes = self._count = 0
        self._sizes: dict[Path, int] = {}  # on the thread alone, oldest first
        self._cut_short: set[str] = set()  # likewise

    async def start(self) -> None:
        if self._folder.exists():
            await self._on_disk(self._recover)

    async def finish(self) -> None:
        """Wait a little for the ends of the clips that are open."""
        if self._open:
            self._all_closed.clear()
            await is_set_within(self._all_closed, _LAST_FRAGMENTS_S)

    async def stop(self) -> None:
        for clip in [*self._open]:
            self.close(clip)
        await asyncio.to_thread(self._thread.shutdown)

    def begin(self, boot: str) -> str:
        """A new clip's id."""
        self._count += 1
        self._open.add(clip := f"{boot}-{self._count}")
        return clip

    def add(self, clip: str, fragment: bytes) -> None:
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            self.close(clip, "the disk is too slow for it")
        elif clip in self._open:
            self._waiting_bytes += len(fragment)
            self._on_disk(partial(self._append, clip, fragment)).add_done_callback(
                partial(self._written, len(fragment))
            )

    def close(self, clip: str, problem: str | None = None) -> None:
        if clip in self._open:
            self._open.remove(clip)
            self._on_disk(partial(self._complete, self._folder / f"{clip}{UNFINISHED}"))
            self._report("clips cut", problem and f"clips: one was cut short, since {problem}.", False)
        if not self._open:
            self._all_closed.set()

    def _written(self, size: int, done: "asyncio.Future[str | None]") -> None:
        self._waiting_bytes -= size
        self._report("clips", (why := done.result()) and f"clips: {why}", True)

    def _on_disk(self, work: Callable[[], None]) -> "asyncio.Future[str | None]":
        def run() -> str | None:
            try:
                work()
            except OSError as error:
                return f"they cannot be kept in {self._folder}: {error.strerror}. Check the disk and `limits.clips_mb`."
            return None

        return asyncio.get_running_loop().run_in_executor(self._thread, run)

    def _recover(self) -> None:
        for path in sorted(self._folder.iterdir(), key=lambda path: path.stat().st_mtime):
            if path.suffix == UNFINISHED:
                self._complete(path)
            elif path.suffix == ".mp4":
                self._sizes[path] = path.stat().st_size
        self._make_room(0)

    def _append(self, clip: str, fragment: bytes) -> None:
        """After a fragment that is missing, no later one would play."""
        path = self._folder / f"{clip}{UNFINISHED}"
        if clip in self._cut_short or (path in self._sizes and not path.exists()):
            return
        self._cut_short.add(clip)
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        self._make_room(len(fragment))
        with open(path, "ab", opener=partial(os.open, mode=0o600)) as file:
            file.write(fragment)
        self._sizes[path] = self._sizes.get(path, 0) + len(fragment)
        self._cut_short.remove(clip)

    def _complete(self, path: Path) -> None:
        self._cut_short.discard(path.stem)
        self._sizes.pop(path, None)
        with contextlib.suppress(FileNotFoundError), path.open("r+b") as file:
            if not (length := file.truncate(whole_length(file))):
                return path.unlink()
            os.fsync(file.fileno())
            rename_durably(path, path.with_suffix(".mp4"))
            self._sizes[path.with_suffix(".mp4")] = length
        return None

    def _make_room(self, size: int) -> None:
        disk = shutil.disk_usage(self._folder)
        spare = disk.free - min(_SPARE_BYTES, disk.total * _SPARE_SHARE)
        excess = size - min(self._limit_bytes - sum(self._sizes.values()), spare)
        for path in [path for path in self._sizes if path.suffix != UNFINISHED] if excess > 0 else ():
            path.unlink(missing_ok=True)
            if (excess := excess - self._sizes.pop(path)) <= 0:
                return
        if excess > 0:
            raise OSError(0, "there is no room")

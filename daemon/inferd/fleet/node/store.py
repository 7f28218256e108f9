"""A node's releases on disk: `ledger.json`, and `files/SHA256` for each file that has been verified whole."""

import asyncio
import contextlib
import hashlib
import logging
import os
import shutil
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import msgspec

from inferd.errors import SetupError
from inferd.fleet.node.ledger import FORMAT, Ledger
from inferd.fleet.release import CHUNK_BYTES, File
from inferd.fleet.signing import UNREADABLE
from inferd.util.durable import rename_durably, write_durably

log = logging.getLogger(__name__)
T = TypeVar("T")


class _Version(msgspec.Struct):
    format: int


class ReleaseStore:
    """Its methods block, and are meant for `do`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files, self._ledger = folder / "files", folder / "ledger.json"
        self._saved = Ledger()
        self._thread = ThreadPoolExecutor(1, "store")

    def do(self, work: Callable[..., T], *arguments: object) -> "asyncio.Future[T]":
        """Off the event loop, and in order: a write that outlives its cancelled caller cannot cross a later one."""
        return asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def load(self) -> Ledger:
        try:
            data = self._ledger.read_bytes()
            if (version := msgspec.json.decode(data, type=_Version).format) != FORMAT:
                raise SetupError(
                    f"{self._ledger} has format {version}, and this inferd reads {FORMAT}. Upgrade inferd."
                )
            self._saved = msgspec.json.decode(data, type=Ledger)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise SetupError(f"cannot read {self._ledger}: {error.strerror}. Check `node.state_dir`.") from None
        except UNREADABLE:  # giving up here would cut the node off from every later release
            log.error("%s is damaged, so the node starts afresh and takes its release from the broker", self._ledger)
        return self._saved

    def save(self, ledger: Ledger) -> None:
        if ledger != self._saved:
            self._make_folders()
            write_durably(self._ledger, msgspec.json.encode(ledger))
            self._saved = ledger

    def save_if_possible(self, ledger: Ledger) -> None:
        """For what is safe to forget. The next `save` makes up for a failure."""
        try:
            self.save(ledger)
        except OSError as error:
            log.warning("cannot write %s: %s", self._ledger, error.strerror)

    def path(self, file: File) -> Path:
        return self._files / file.sha256

    def lacking(self, files: Collection[File]) -> list[File]:
        """Those that are absent, or that the disk has damaged."""
        return [file for file in dict.fromkeys(files) if not _intact(self.path(file), file)]

    def resume(self, file: File) -> int:
        """How many chunks an earlier transfer left. They were not synced, so each is verified again."""
        self._make_folders()
        self.path(file).unlink(missing_ok=True)
        with self._part(file).open("a+b") as part:
            part.seek(0)
            count = 0
            while count < file.chunks and file.has_chunk(count, part.read(CHUNK_BYTES)):
                count += 1
            part.truncate(min(count * CHUNK_BYTES, file.size))
        return count

    def append(self, file: File, chunk: bytes) -> None:
        with self._part(file).open("ab") as part:
            part.write(chunk)

    def finish(self, file: File) -> bool:
        """Give a file its name, or delete it if it is not what was signed."""
        part = self._part(file)
        if not _intact(part, file):
            part.unlink(missing_ok=True)
            return False
        with part.open("rb") as written:
            os.fsync(written.fileno())
        rename_durably(part, self.path(file))
        return True

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._make_folders()).free

    def prune(self, keep: Collection[str]) -> None:
        """Delete all but these hashes, and what a kill left of the ledger's temporary files."""
        with contextlib.suppress(OSError):
            for path in (*self._files.glob("*"), *self.folder.glob(".*.tmp")):
                if path.name.removesuffix(".part") not in keep:
                    path.unlink()

    def _part(self, file: File) -> Path:
        return self._files / f"{file.sha256}.part"

    def _make_folders(self) -> Path:
        if not self._files.is_dir():
            self._files.mkdir(parents=True, exist_ok=True)
            for folder in self._files.parents[:3]:  # or a power cut could take the new folders, and all in them
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
        return self._files


def _intact(path: Path, file: File) -> bool:
    try:
        with path.open("rb") as stored:
            return hashlib.file_digest(stored, "sha256").hexdigest() == file.sha256
    except OSError:
        return False

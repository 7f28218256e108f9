"""Finds a model's rewrite, or has it made.

The first worker to ask settles the matter for the bundle's whole life, in the memory that its workers share. So all of
them serve the same variant, whatever becomes of the cache in the state folder, which only saves time at the next start.
"""

import fcntl
import hashlib
import logging
import os
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import msgspec

from inferd.core.bundles import BundledFile
from inferd.optimize.artifact import VERSION, RewriteOptions, Verdict, pack, unpack

log = logging.getLogger(__name__)
FOLDER = "optimized"
MAX_BYTES, MAX_ENTRIES = 256 << 20, 256
_PATIENCE_S = 45  # the daemon gives a load 60
_RUNTIMES = ("ai_edge_litert", "onnxruntime", "openvino")  # whose versions are read without importing them
_CPU_KEYS = ("model name", "flags", "Features", "CPU implementer", "CPU part")


def settle(source: BundledFile, options: RewriteOptions, shared: str, state_dir: str) -> Verdict:
    """Leave the artifact for `source` in the file `shared`, and give its verdict. No `state_dir` means no cache."""
    with Path(shared).open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if verdict := unpack(file.read()):
            return verdict
        entry = Path(state_dir, FOLDER, _key(source, options)) if state_dir else None
        artifact, verdict = _cached_or_made(source, options, entry)
        file.seek(0)
        file.write(artifact)
        file.truncate()
        return verdict


def _cached_or_made(source: BundledFile, options: RewriteOptions, entry: Path | None) -> tuple[bytes, Verdict]:
    if entry:
        with suppress(OSError):
            if verdict := unpack(artifact := entry.read_bytes()):
                with suppress(OSError):
                    entry.touch()
                return artifact, verdict
    artifact = _make(source, options)
    if not (verdict := unpack(artifact)):  # perhaps for want of time or memory, so the next start tries again
        verdict = Verdict(declined="the rewrite did not finish")
        return pack(verdict), verdict
    if entry and len(artifact) <= MAX_BYTES:
        from inferd.util.durable import write_durably

        try:
            entry.parent.mkdir(parents=True, exist_ok=True)
            _make_room(entry.parent, len(artifact))
            write_durably(entry, artifact)
        except OSError as error:
            log.warning("cannot cache in %s: %s. Each start will be slower.", entry.parent, error.strerror)
    return artifact, verdict


def _make(source: BundledFile, options: RewriteOptions) -> bytes:
    import subprocess  # with a warm cache, a worker never holds this or `tempfile`

    command = [
        sys.executable,
        "-P",
        "-m",
        "inferd.optimize.rewrite",
        source.path,
        msgspec.json.encode(options).decode(),
    ]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_S, env=environment, check=True
        ).stdout
    except subprocess.CalledProcessError as error:
        cause = error.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {error.returncode}"
    except subprocess.TimeoutExpired:
        cause = f"it took over {_PATIENCE_S} s"
    except OSError as error:
        cause = str(error.strerror)
    log.warning("%s runs as it is, because optimizing it failed: %.300s", source.name, cause)
    return b""


def _key(source: BundledFile, options: RewriteOptions) -> str:
    cpu = {line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith(_CPU_KEYS)}
    homes = {Path(spec.origin).parents[1] for name in _RUNTIMES if (spec := find_spec(name)) and spec.origin}
    versions = sorted(path.name for home in homes for name in _RUNTIMES for path in home.glob(f"{name}*.dist-info"))
    setting = repr([VERSION, options, versions, sorted(cpu)])
    return f"{source.sha256}-{hashlib.sha256(setting.encode()).hexdigest()[:12]}"


def _make_room(folder: Path, size: int) -> None:
    """Drop what was used longest ago, which in time includes what a killed writer left."""
    entries = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            entries.append((path.stat(), path))
    for count, (status, path) in enumerate(sorted(entries, key=lambda entry: -entry[0].st_mtime), 2):
        size += status.st_size
        if size > MAX_BYTES or count > MAX_ENTRIES:
            path.unlink(missing_ok=True)

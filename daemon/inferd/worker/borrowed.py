"""A worker's own descriptors for its models' files, since the runtimes open files by path."""

import os
from pathlib import Path

from msgspec.structs import replace

from inferd.core.bundles import Bundle
from inferd.engine.engine import Engine
from inferd.errors import Status
from inferd.ipc.messages import ModelReport
from inferd.util.memory_file import open_shared


class BorrowedFiles:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._descriptors: dict[str, list[int]] = {}  # by model id

    def report(self, bundle: Bundle, describing: bool) -> ModelReport:
        """Describe or load a model. Its files stay open for as long as it is loaded."""
        held = self._descriptors.setdefault(bundle.id, [])

        def own(path: str) -> str:
            held.append(open_shared(path))
            return f"/proc/{os.getpid()}/fd/{held[-1]}"

        try:
            before = _private_mb()
            files = {key: replace(file, path=own(file.path)) for key, file in bundle.files.items()}
            bundle = replace(bundle, files=files, derived=bundle.derived and own(bundle.derived))
        except OSError as error:  # which may pass, as a want of memory may
            return ModelReport(error=f"cannot open its files: {error.strerror}.", status=Status.OUT_OF_MEMORY)
        else:
            report = self._engine.describe(bundle) if describing else self._engine.load(bundle)
            return replace(report, private_mb=_private_mb() - before)
        finally:
            self._release(bundle.id)

    def unload(self, model: str) -> None:
        self._engine.unload(model)
        self._release(model)

    def _release(self, model: str) -> None:
        if model not in self._engine.models:
            for descriptor in self._descriptors.pop(model, ()):
                os.close(descriptor)


def _private_mb() -> float:
    _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_bytes().split())
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE") / 2**20

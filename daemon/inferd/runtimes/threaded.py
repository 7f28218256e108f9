"""An executor on the CPU that takes more threads while cores are idle."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import perf_counter

from inferd.errors import InferenceError
from inferd.runtimes import memory
from inferd.runtimes.base import Accelerator, Array, Executor
from inferd.runtimes.thread_tuner import ThreadTuner

_LARGEST_THREADED = 32 << 20  # bytes; a request may have to wait while such a file is loaded again


class ThreadedExecutor(Executor):
    """Call `make_ready` before the inputs are written, and run through `timed`."""

    def __init__(self, owner: Accelerator) -> None:
        self._owner, self.threads = owner, 1
        self._tuner: ThreadTuner | None = None

    def rebuild(self, threads: int) -> None:
        """Drop the runtime's copy of the model, and make another. If that fails, so may the next run."""
        raise NotImplementedError

    def tune_threads(self, path: str) -> None:
        if Path(path).stat().st_size <= _LARGEST_THREADED:
            self._tuner = ThreadTuner()

    def make_ready(self) -> None:
        if tuner := self._tuner:
            tuner.before(self._owner.spare_cores)
            if tuner.threads != self.threads:
                self.change_threads()

    def timed(self, run: Callable[..., list[Array]], *arguments: object) -> list[Array]:
        if not (self._owner.spare_cores and (tuner := self._tuner)):
            return run(*arguments)
        started = perf_counter()
        outputs = run(*arguments)
        tuner.after(perf_counter() - started, self._owner.spare_cores)
        if tuner.threads != self.threads:
            self._owner.when_idle = self.change_threads
        return outputs

    def change_threads(self) -> None:
        tuner, started = self._tuner, perf_counter()
        if tuner is None or tuner.threads == self.threads:
            return
        self.threads = tuner.threads
        try:
            self.rebuild(self.threads)
        except (InferenceError, MemoryError):
            self.threads, self._tuner = 1, None
            with suppress(InferenceError, MemoryError):  # the next run tries again, and says why it cannot
                self.rebuild(1)
        memory.release()
        tuner.changed(perf_counter() - started)

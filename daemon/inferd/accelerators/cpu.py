"""The CPU, through the runtime's XNNPACK delegate, with a rewrite or with threads where either is faster."""

import weakref
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

from inferd.accelerators import memory
from inferd.accelerators.base import Array, Executor
from inferd.accelerators.pace import Pace
from inferd.accelerators.runtime import InterpreterAccelerator, InterpreterExecutor
from inferd.core.bundles import Bundle
from inferd.core.errors import InferenceError
from inferd.core.frames import Open
from inferd.models.description import Description

if TYPE_CHECKING:
    from inferd.models.optimize.stages import Head

_CONV_2D = 3  # every rewrite has to do with one
_MOST_THREADS = 4
# A threaded interpreter is a second copy of the weights, so only a few models get one, and no huge one.
_MOST_THREADED, _LARGEST_THREADED = 4, 32 << 20
_STALE_S = 60


class CpuExecutor(Executor):
    """The usual interpreter, perhaps a twin with threads, and the file itself for what a rewrite cannot take."""

    def __init__(self, owner: "Cpu", bundle: Bundle, file: Description, pictures: bool) -> None:
        self._owner, self._bundle, self._file = owner, bundle, file
        self._shapes = [tensor.shape for tensor in file.inputs]
        self._original = self._single = InterpreterExecutor(owner, bundle, file)
        self._head: Head | None = None
        if pictures and bundle.spec.optimize and _CONV_2D in file.operators and not file.stateful:
            self._take_rewrite()
        self._single.build()
        self._lender = self._single
        threadable = not file.stateful and Path(self._single.path).stat().st_size <= _LARGEST_THREADED
        self._pace = Pace() if threadable else None
        self.threaded: InterpreterExecutor | None = None
        self.threads_wanted_at = 0.0

    def _take_rewrite(self) -> None:
        from inferd.models.optimize.stages import open_head
        from inferd.models.optimize.store import settle

        shared = self._bundle.derived
        recipe = settle(self._bundle.files["file"], shared, self._owner.setup.state_dir)
        if recipe.declined is None:
            self.optimized = True
            self._single = InterpreterExecutor(self._owner, self._bundle, self._file, shared)
            if recipe.head:
                self._head = open_head(recipe.head, self._owner.runtime)
                self._single.read_instead(recipe.outputs)

    def reset(self) -> None:
        self._single.reset()

    def lend(self) -> Array | None:
        self._lender = self._choose()
        return self._lender.lend()

    def run(self, inputs: Sequence[Array | None], signature: str | None) -> list[Array]:
        if inputs and inputs[0] is None:
            runner = self._lender
        elif signature or (self._single.resizable and self._shapes != [getattr(each, "shape", 0) for each in inputs]):
            self._original.proven = self.proven
            return self._original.run(inputs, signature)
        else:
            runner = self._choose()
        runner.proven = self.proven
        started = perf_counter()
        outputs = runner.run(inputs, None)
        if self._pace:
            self._pace.record(perf_counter() - started, runner is not self._single)
        return self._head(outputs, self._owner.floor) if self._head else outputs

    def _choose(self) -> InterpreterExecutor:
        spare = self._owner.spare_cores
        if not (spare and self._pace):
            return self._single
        if not self._pace.wants_threads():
            if self.threaded and self._pace.given_up:
                self._owner.chore = self, 0
            return self._single
        threads, self.threads_wanted_at = min(1 + spare, _MOST_THREADS), perf_counter()
        if self.threaded is None or self.threaded.threads < threads:
            self._owner.chore = self, threads
        return self.threaded if self.threaded and self.threaded.threads <= threads else self._single

    def set_threads(self, threads: int) -> None:
        """Build the twin, or with 0 drop it."""
        self.threaded, self._lender = None, self._single
        if threads:
            twin = self._single.twin(threads)
            try:
                twin.build()
                self.threaded = twin
            except (InferenceError, MemoryError):
                self._pace = None
        memory.release()

    def close(self) -> None:
        self.threaded, self._head, self._lender = None, None, self._single
        self._single.interpreter = self._original.interpreter = None


class Cpu(InterpreterAccelerator):
    on_host = True

    def __init__(self, setup: Open) -> None:
        super().__init__(setup)
        self.chore: tuple[CpuExecutor, int] | None = None  # threads to set, once the reply has gone
        self._executors: weakref.WeakSet[CpuExecutor] = weakref.WeakSet()

    def load(self, bundle: Bundle, file: Description | None, pictures: bool) -> Executor:
        assert file is not None
        self.spare_cores = 0
        executor = CpuExecutor(self, bundle, file, pictures)
        self._executors.add(executor)
        return executor

    def unload(self, executor: Executor) -> None:
        assert isinstance(executor, CpuExecutor)
        if self.chore and self.chore[0] is executor:
            self.chore = None
        executor.close()

    def submit(self, executor: Executor, inputs: Sequence[Array | None], signature: str | None = None) -> None:
        assert isinstance(executor, CpuExecutor)
        self._outputs.append(executor.run(inputs, signature))

    def idle(self) -> None:
        if self.chore is None:
            return
        (executor, threads), self.chore = self.chore, None
        others = [each for each in self._executors if each.threaded and each is not executor]
        if threads and len(others) >= _MOST_THREADED:
            oldest = min(others, key=lambda each: each.threads_wanted_at)
            if perf_counter() - oldest.threads_wanted_at < _STALE_S:
                return
            oldest.set_threads(0)
        executor.set_threads(threads)

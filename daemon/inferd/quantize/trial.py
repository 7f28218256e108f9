"""A model on the path that a request takes, with the tensors that reach it in view."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Self

from inferd.core.devices import CPU
from inferd.core.jobs import Outcome
from inferd.engine.engine import Engine
from inferd.errors import InferenceError, Status, model_error
from inferd.files.bundles import close_bundle, open_bundle
from inferd.inputs import Array
from inferd.ipc.messages import Open, Run
from inferd.manifest.local import Accelerators, Limits
from inferd.manifest.models import ModelSpec
from inferd.protocol.routing import read_routing
from inferd.protocol.values import to_python
from inferd.quantize.agreement import Result
from inferd.runtimes.base import Cpu, Executor

_FEWEST_ROUNDS, _TIMING_S = 9, 2.0
Watcher = Callable[[Sequence[Array]], None]


class _WatchedCpu(Cpu):
    watcher: Watcher | None = None

    def submit(self, executor: Executor, inputs: Sequence[Array | None], signature: str | None = None) -> None:
        if self.watcher:
            given = (executor.lend() if values is None else values for values in inputs)
            self.watcher([values.copy() for values in given if values is not None])
        super().submit(executor, inputs, signature)


class TrialModel:
    """`content` stands in for the entry's `file`. It runs on one thread. Use it in a `with`."""

    def __init__(self, spec: ModelSpec, content: bytes, limits: Limits) -> None:
        self._bundle = open_bundle("model", spec, {"file": content})
        self._cpu = _WatchedCpu(Open(CPU, Accelerators(), limits, ""))
        self._engine = Engine(self._cpu, binary=True)
        loaded = self._engine.load(self._bundle)
        if loaded.info is None:
            close_bundle(self._bundle)
            raise model_error(loaded.error or "")
        self.info = loaded.info

    def result(self, request: bytes, watcher: Watcher | None = None) -> Result:
        """`watcher` is shown the inputs of each run."""
        self._cpu.watcher = watcher
        form, body, _ = read_routing(request, self._bundle.spec.payload == "raw")
        done, result = self._engine.run(Run(self._bundle.id, form), body)
        if done.error is not None:
            raise InferenceError(Status(done.status), done.error)
        return to_python(Outcome(done.status, None, result, True).result())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._engine.unload(self._bundle.id)
        close_bundle(self._bundle)


def request_ms(models: Sequence[TrialModel], requests: Sequence[bytes]) -> list[float]:
    """Each model's median CPU time for a whole request. They take turns, so other work slows them alike."""
    times: list[list[float]] = [[] for _ in models]
    enough = time.process_time() + _TIMING_S
    while (count := len(times[0])) < _FEWEST_ROUNDS or time.process_time() < enough:
        for model, taken in zip(models, times, strict=True):
            began = time.process_time()
            model.result(requests[count % len(requests)])
            taken.append(time.process_time() - began)
    return [statistics.median(taken) * 1000 for taken in times]

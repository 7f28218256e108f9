"""A .tflite file on the CPU, through LiteRT's XNNPACK delegate, with threads where they gain."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from inferd.core.bundles import Bundle, BundledFile
from inferd.errors import model_error
from inferd.formats.description import Description
from inferd.runtimes.base import Accelerator, Array
from inferd.runtimes.litert import InterpreterExecutor, interpreter_module
from inferd.runtimes.threaded import ThreadedExecutor


@contextmanager
def _as_model_error() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise model_error(" ".join(str(error).split())[:400]) from None


class LiteRtExecutor(ThreadedExecutor):
    def __init__(self, owner: Accelerator, bundle: Bundle, file: Description, pictures: bool) -> None:
        super().__init__(owner)
        self._shapes = [tensor.shape for tensor in file.inputs]
        self._runner = InterpreterExecutor(owner, bundle, file)
        self._runner.build()
        if not file.stateful:
            self.tune_threads(self._runner.path)

    @staticmethod
    def bare(source: BundledFile, file: Description) -> Callable[[], list[tuple[int, ...]]]:
        with _as_model_error():
            interpreter = interpreter_module().Interpreter(model_path=source.path, num_threads=1)
            if file.resized:
                interpreter.resize_tensor_input(file.inputs[0].index, file.inputs[0].shape)
            interpreter.allocate_tensors()
            for tensor in interpreter.get_input_details():
                interpreter.set_tensor(tensor["index"], np.zeros(tensor["shape"], tensor["dtype"]))

        def run() -> list[tuple[int, ...]]:
            with _as_model_error():
                interpreter.invoke()
                return [
                    () if each.dtype == "string" else interpreter.tensor(each.index)().shape for each in file.outputs
                ]

        return run

    def reset(self) -> None:
        self._runner.reset()

    def lend(self, aspect: float | None = None) -> Array | None:
        self.make_ready()
        return self._runner.lend()

    def run(self, inputs: Sequence[Array | None], signature: str | None) -> list[Array]:
        runner = self._runner
        runner.proven = self.proven
        if not inputs or inputs[0] is not None:
            self.make_ready()
            if signature or (runner.resizable and self._shapes != [getattr(each, "shape", 0) for each in inputs]):
                return runner.run(inputs, signature)
        return self.timed(runner.run, inputs, None)

    def rebuild(self, threads: int) -> None:
        self._runner.interpreter, self._runner.threads = None, threads
        self._runner.build()

    def close(self) -> None:
        self._runner.interpreter = self._tuner = None

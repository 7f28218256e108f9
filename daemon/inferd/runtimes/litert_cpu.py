"""A .tflite file on the CPU, through LiteRT's XNNPACK delegate, with a rewrite or threads where they gain."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from inferd.core.bundles import Bundle, BundledFile
from inferd.errors import model_error
from inferd.formats.description import POST_PROCESS_OPERATOR, Description
from inferd.runtimes.base import Accelerator, Array
from inferd.runtimes.litert import InterpreterExecutor, interpreter_module
from inferd.runtimes.threaded import ThreadedExecutor

if TYPE_CHECKING:
    from inferd.formats.optimize.stages import Head

_CONV_2D, _LOGISTIC, _SOFTMAX, _QUANTIZE = 3, 14, 25, 114
_LARGEST_REWRITTEN = 128 << 20  # bytes; a rewrite takes several times its file in memory


def _may_gain(file: Description, path: str) -> bool:
    """Whether it is worth starting a process to find out: the model is quantised, or ends as an SSD or a YOLO does."""
    if _CONV_2D not in file.operators or file.stateful or file.resized:
        return False
    if Path(path).stat().st_size > _LARGEST_REWRITTEN:
        return False
    quantised = file.inputs[0].dtype != "float32" or _QUANTIZE in file.operators
    yolo = _LOGISTIC in file.operators and (_SOFTMAX in file.operators or [len(t.shape) for t in file.outputs] == [3])
    return quantised or POST_PROCESS_OPERATOR in file.custom_operators or yolo


@contextmanager
def _as_model_error() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise model_error(" ".join(str(error).split())[:400]) from None


class LiteRtExecutor(ThreadedExecutor):
    """The file or its rewrite, and beside a rewrite the file itself for signatures and other shapes."""

    def __init__(self, owner: Accelerator, bundle: Bundle, file: Description, pictures: bool) -> None:
        super().__init__(owner)
        self._shapes = [tensor.shape for tensor in file.inputs]
        self._original = self._usual = InterpreterExecutor(owner, bundle, file)
        self._head: Head | None = None
        if pictures and bundle.spec.optimize and _may_gain(file, self._original.path):
            self._take_rewrite(bundle, file)
        self._usual.build()
        if not file.stateful:
            self.tune_threads(self._usual.path)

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

    def _take_rewrite(self, bundle: Bundle, file: Description) -> None:
        from inferd.formats.optimize.stages import open_head
        from inferd.formats.optimize.store import settle

        verdict = settle(bundle.files["file"], bundle.derived, self._owner.setup.state_dir)
        if verdict.declined is None:
            self.optimized = True
            self._usual = InterpreterExecutor(self._owner, bundle, file, bundle.derived)
            if verdict.head:
                self._head = open_head(verdict.head, self._usual.runtime)
                self._usual.read_instead(verdict.outputs)

    def reset(self) -> None:
        self._usual.reset()

    def lend(self) -> Array | None:
        self.make_ready()
        return self._usual.lend()

    def run(self, inputs: Sequence[Array | None], signature: str | None) -> list[Array]:
        runner = self._usual
        if not inputs or inputs[0] is not None:
            self.make_ready()
            if signature or (runner.resizable and self._shapes != [getattr(each, "shape", 0) for each in inputs]):
                self._original.proven = self.proven
                return self._original.run(inputs, signature)
        runner.proven = self.proven
        outputs = self.timed(runner.run, inputs)
        return self._head(outputs, self._owner.floor) if self._head else outputs

    def rebuild(self, threads: int) -> None:
        self._usual.interpreter, self._usual.threads = None, threads
        self._usual.build()

    def close(self) -> None:
        self._usual.interpreter = self._original.interpreter = self._head = self._tuner = None

"""Runs a .tflite file through the runtime's `Interpreter`, on the CPU or behind a delegate."""

import ctypes
import errno
import math
import re
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Any

import numpy as np

from inferd.core.bundles import Bundle
from inferd.errors import DeviceError, InferenceError, bad_request, model_error
from inferd.formats.description import EDGETPU_OPERATOR, Description
from inferd.ipc.messages import Open
from inferd.optimize.artifact import RewriteOptions
from inferd.protocol.requests import over_limit
from inferd.runtimes import memory
from inferd.runtimes.base import Accelerator, Array, Executor

_TOO_BIG = re.compile(r"overflow|Cannot multiply|too large|bad_alloc|[Ff]ailed to allocate|[Oo]ut of memory")
_VIEW_FROM = 4096  # values; a smaller output is quicker to copy than to view
_KEEP_BYTES = 16 << 20  # an interpreter that has grown by more is rebuilt, to give the memory back


def interpreter_module(folder: str | None = None) -> Any:
    """LiteRT, or the older runtime that is installed in `folder`."""
    name = "tflite_runtime" if folder else "ai_edge_litert"
    try:
        return import_module(f"{name}.interpreter")
    except ImportError as error:
        fix = f"Install it into {folder}, or correct `runtime_dir`" if folder else "Reinstall inferd"
        raise DeviceError(f"cannot import {name}: {error}. {fix}.") from None


class InterpreterExecutor(Executor):
    """The interpreter is dropped after any failure, which can leave it corrupt, and is built again when next needed."""

    def __init__(self, owner: Accelerator, bundle: Bundle, file: Description) -> None:
        self.owner, self.file = owner, file
        self.runtime = owner.runtime if isinstance(owner, InterpreterAccelerator) else interpreter_module()
        self._delegate = getattr(owner, "delegate", None)
        self.source = bundle.files[owner.file_key]
        self.path, self.threads = self.source.path, 1
        self.interpreter: Any = None
        self._indexes = [tensor.index for tensor in file.inputs]
        self._usual = self._shapes = [tensor.shape for tensor in file.inputs]
        self._outputs = [
            (each.index, each.dtype != "string" and math.prod(each.shape) >= _VIEW_FROM) for each in file.outputs
        ]
        # Whether a request's values can make a run fail or grow, or its tensors need more care than a plain copy.
        self._delicate = (
            file.grows
            or any(not tensor.shape or tensor.dtype == "string" for tensor in (*file.inputs, *file.outputs))
            or any(tensor.dtype in ("int32", "int64") for tensor in file.inputs)
        )
        self.resizable = any(tensor.dynamic for tensor in file.inputs)
        self._grown = 0

    def new_interpreter(self) -> Any:
        delegates = [self._delegate] if self._delegate else None
        return self.runtime.Interpreter(
            model_path=self.path, experimental_delegates=delegates, num_threads=self.threads
        )

    def build(self) -> Any:
        try:
            interpreter = self.new_interpreter()
            if self.file.resized:
                interpreter.resize_tensor_input(self._indexes[0], self._usual[0])
            interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise self._failure(error) from None
        self.interpreter, self._shapes, self._grown = interpreter, self._usual, 0
        return interpreter

    def reset(self) -> None:
        if self.file.resources:  # which `reset_all_variables` misses
            self.interpreter = None
        elif self.interpreter is not None:
            self.interpreter.reset_all_variables()

    def lend(self, aspect: float | None = None) -> Array | None:
        if not self.owner.on_host or self._shapes != self._usual:
            return None
        view: Array = (self.interpreter or self.build()).tensor(self._indexes[0])()
        return view

    def run(self, inputs: Sequence[Array | None], signature: str | None) -> list[Array]:
        if self.interpreter is None:
            self.build()
        shapes = self._usual
        if self.resizable and inputs[0] is not None:
            shapes = [values.shape for values in inputs if values is not None]
        if signature or self._shapes != self._usual or shapes != self._usual or (self._delicate and not _lent(inputs)):
            return self._run_bounded(inputs, shapes, signature)
        try:
            self._invoke(inputs)
            interpreter = self.interpreter
            return [interpreter.tensor(at)() if view else interpreter.get_tensor(at) for at, view in self._outputs]
        except (RuntimeError, ValueError) as error:
            raise self._failure(error) from None

    def _invoke(self, inputs: Sequence[Array | None]) -> None:
        for index, values in zip(self._indexes, inputs, strict=True):
            if values is not None:
                self.interpreter.set_tensor(index, values)
        self.interpreter.invoke()

    def _run_bounded(
        self, inputs: Sequence[Array | None], shapes: list[tuple[int, ...]], signature: str | None
    ) -> list[Array]:
        limit = int(self.owner.setup.limits.max_tensor_mb * 2**20)
        inputs = [_settable(values) for values in inputs]
        before = memory.data_bytes()
        _errno().value = 0
        try:
            with (
                memory.data_ceiling(before + max(limit - self._grown, 0)) if self.owner.owns_process else nullcontext()
            ):
                outputs = self._run_signature(inputs, signature) if signature else self._run_resized(inputs, shapes)
        except (RuntimeError, ValueError, MemoryError) as error:
            starved = _errno().value == errno.ENOMEM or isinstance(error, MemoryError) or _TOO_BIG.search(str(error))
            failure = self._failure(error)
            if starved:
                raise over_limit(limit) from None
            if isinstance(failure, InferenceError) and self.proven:
                came = ", ".join(str(list(values.shape)) for values in inputs if values is not None)
                raise bad_request(f"the model cannot run on these inputs, of shape {came}: {_said(error)}") from None
            raise failure from None
        self._grown += max(0, memory.data_bytes() - before - sum(values.nbytes for values in outputs))
        if self._grown > _KEEP_BYTES and not self.file.stateful and not self._delegate:
            self.interpreter = None
            memory.release()
        return outputs

    def _run_resized(self, inputs: Sequence[Array | None], shapes: list[tuple[int, ...]]) -> list[Array]:
        if shapes != self._shapes:
            for index, shape in zip(self._indexes, shapes, strict=True):
                self.interpreter.resize_tensor_input(index, shape)
            self.interpreter.allocate_tensors()
            self._shapes = shapes
        self._invoke(inputs)
        return [np.asarray(self.interpreter.get_tensor(index)) for index, _ in self._outputs]

    def _run_signature(self, inputs: Sequence[Array | None], key: str) -> list[Array]:
        # A runner that was kept would count as a view of the interpreter's memory, and block `invoke`.
        signature = self.file.signatures[key]
        outputs = self.interpreter.get_signature_runner(key)(**dict(zip(signature.inputs, inputs, strict=True)))
        return [np.asarray(outputs[name]) for name in signature.outputs]

    def _failure(self, error: Exception) -> Exception:
        self.interpreter = None
        said = str(error).replace(self.path, self.source.name)
        return _missing_operator(said, self.source.name, self.file) or self.failure(_said(said))

    def failure(self, said: str) -> Exception:
        """What to raise for an error of the runtime."""
        return model_error(f"the runtime cannot run {self.source.name}: {said}")

    def close(self) -> None:
        self.interpreter = None


class InterpreterAccelerator(Accelerator):
    """For a delegate: subclass it, and set `delegate` in the constructor."""

    executor = InterpreterExecutor
    delegate: Any = None  # anything with `_get_native_delegate_pointer()`

    def __init__(self, setup: Open, runtime_dir: str | None = None) -> None:
        super().__init__(setup)
        self.runtime = interpreter_module(runtime_dir)

    def load(self, bundle: Bundle, file: Description | None, rewrite: RewriteOptions | None) -> Executor:
        assert file is not None
        if file.format == "onnx":
            raise model_error(f"{self.setup.device.id} runs no ONNX models. Put `cpu` or a provider in `run_on`.")
        executor = self.executor(self, bundle, file)
        executor.build()
        return executor


_errno_location = ctypes.CDLL(None).__errno_location
_errno_location.restype = ctypes.POINTER(ctypes.c_int)


def _errno() -> ctypes.c_int:
    """This thread's errno: all that tells a failed allocation from any other failure of an operator."""
    place: ctypes.c_int = _errno_location().contents
    return place


def _lent(inputs: Sequence[Array | None]) -> bool:
    return len(inputs) == 1 and inputs[0] is None


def _settable(values: Array | None) -> Array | None:
    """Given a scalar of Python objects, the runtime copies the pointer rather than the string."""
    if values is None or values.ndim or values.dtype != object:
        return values
    text = values.item()
    return np.ndarray((), f"S{len(text)}", text)


def _said(error: object) -> str:
    return " ".join(str(error).split())[:400]


def _missing_operator(said: str, name: str, file: Description) -> InferenceError | None:
    flex = [operator for operator in file.custom_operators if operator.startswith("Flex")]
    if flex and re.search("Flex|Select TensorFlow", said):
        return model_error(
            f"{name} needs TensorFlow's Flex operators ({', '.join(flex)}), which the runtime lacks. "
            "Convert it again with built-in operators only."
        )
    unresolved = re.search(r"unresolved custom op: ([\w-]+)", said)
    if unresolved is None or unresolved[1] == EDGETPU_OPERATOR:
        return None
    if unresolved[1].startswith("Signal"):
        signal = ", ".join(operator for operator in file.custom_operators if operator.startswith("Signal"))
        return model_error(
            f"{name} needs operators that only TFLite Micro has ({signal}). "
            "Run it on the microcontroller, and send inferd its output."
        )
    return model_error(
        f"{name} needs the custom operator {unresolved[1]}, which the runtime lacks. Export the model without it."
    )

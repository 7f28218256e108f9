"""Runs an .onnx file through ONNX Runtime, on the CPU or on an execution provider."""

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from inferd.core.bundles import Bundle, BundledFile
from inferd.core.jobs import MOST_JOINED
from inferd.errors import InferenceError, SetupError, bad_request, model_error
from inferd.formats.description import Description, Tensor
from inferd.inputs.tensors import DTYPES
from inferd.optimize.respelling import with_unsigned_weights
from inferd.protocol.requests import over_limit
from inferd.runtimes import memory
from inferd.runtimes.base import Accelerator, Array
from inferd.runtimes.threaded import ThreadedExecutor
from inferd.util.extras import require_extra

# Operators whose output size can follow from a value.
_GROWING = frozenset(
    "ConstantOfShape Expand Loop NonZero OneHot Pad RandomNormal RandomUniform Range Resize Tile".split()  # noqa: SIM905
)
_TOO_BIG = re.compile(r"overflow|bad_alloc|[Ff]ailed to allocate|[Oo]ut of memory|BFCArena")
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:"
    r"|\S+\.cc:\d+ .*?> [^>]*was false\. |\S+\.(?:cc|h):\d+ .*?\) (?:const )?",
)
_SHARED_WEIGHTS = "Attempt to replace the existing tensor"  # `x64quantprecision` converts such ones twice
_FEW_VALUES = 1 << 14
FATAL_ONLY = 4  # of the log's levels: every other message also comes as an exception


@cache
def onnx_runtime() -> Any:
    """The module, imported so that it reports to nobody."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        require_extra("onnx", "An ONNX model")
    except SetupError as error:
        raise model_error(str(error)) from None
    runtime = import_module("onnxruntime")
    runtime.disable_telemetry_events()
    runtime.set_default_logger_severity(FATAL_ONLY)
    return runtime


def session_options(threads: int = 1, exact: bool = True) -> Any:
    options = onnx_runtime().SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, FATAL_ONLY
    options.add_session_config_entry("session.load_model_format", "ONNX")  # the format that was checked
    options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads would keep their cores
    # Without VNNI, the quick 8-bit kernels of x86 saturate. ShuffleNet's top-1 then falls from 0.8 to 0.68.
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    return options


def open_session(model: str | bytes, options: Any, providers: Sequence[Any] | None = ("CPUExecutionProvider",)) -> Any:
    """Without `enable_fallback`, a provider that fails would be swapped for the CPU in silence."""
    opened = partial(onnx_runtime().InferenceSession, sess_options=options, providers=providers, enable_fallback=0)
    try:
        return opened(model)
    except Exception as error:
        if _SHARED_WEIGHTS not in str(error):
            raise
    return opened(with_unsigned_weights(model if isinstance(model, bytes) else Path(model).read_bytes()))


def said(error: object) -> str:
    """An error of the runtime, without the names of its own source files. The cause comes last."""
    text = _NOISE.sub("", " ".join(str(error).split())[-2000:]).rstrip(". ")
    return text if len(text) <= 400 else f"...{text[-400:]}"


@contextmanager
def _as_model_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - the runtime's errors have no base class of their own
        raise model_error(said(error)) from None


class OnnxExecutor(ThreadedExecutor):
    def __init__(self, owner: Accelerator, bundle: Bundle, file: Description, pictures: bool) -> None:
        super().__init__(owner)
        self.source, self.file = bundle.files["file"], file
        self.path = self.source.path
        self._names = [tensor.name for tensor in file.inputs]
        self._usual = [tensor.shape for tensor in file.inputs]
        self._converts = any(tensor.keys or tensor.dtype == "string" for tensor in file.outputs)
        counts = any(tensor.dtype in ("int32", "int64") for tensor in file.inputs)
        is_choosy = "OneHotEncoder" in file.operator_names or any(t.open or t.dtype == "string" for t in file.inputs)
        self.may_refuse_blanks = not pictures and (counts or is_choosy)
        self._delicate = not pictures and (counts or bool(file.operator_names & _GROWING))
        self._session: Any = None
        self.rebuild(1)
        if owner.on_host:
            self.tune_threads(self.path)

    @staticmethod
    def bare(source: BundledFile, file: Description) -> Callable[[], list[tuple[int, ...]]]:
        options = session_options()
        with _as_model_error():
            session = open_session(source.path, options)
            given = [np.ones(tensor.shape, DTYPES[tensor.dtype]) for tensor in file.inputs]
            feed = _feed([tensor.name for tensor in file.inputs], given, _conversions(session))

        def run() -> list[tuple[int, ...]]:
            with _as_model_error():
                return [_plain(*pair).shape for pair in zip(session.run(None, feed), file.outputs, strict=True)]

        return run

    def new_session(self, threads: int) -> Any:
        return open_session(self.path, session_options(threads))

    def rebuild(self, threads: int) -> None:
        self._session = None
        onnx_runtime()
        try:
            self._session = self.new_session(threads)
        except Exception as error:  # noqa: BLE001 - the runtime's errors have no base class of their own
            raise self.failure(error) from None
        self._conversions = _conversions(self._session)
        self._output_names = [each.name for each in self._session.get_outputs()]
        self._shrinking = onnx_runtime().RunOptions()
        self._shrinking.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")

    def run(self, inputs: Sequence[Array | None], signature: str | None) -> list[Array]:
        self.make_ready()
        if self._session is None:
            self.rebuild(self.threads)
        shapes = [values.shape for values in inputs if values is not None]
        usual = shapes == self._usual
        if self._delicate or not (usual or self._are_few_rows(shapes)):
            return self._run_bounded(inputs)
        try:
            return self.timed(self._run, inputs, None) if usual else self._run(inputs, None)
        except Exception as error:  # noqa: BLE001
            raise self._run_failure(error, inputs) from None

    def _are_few_rows(self, shapes: list[tuple[int, ...]]) -> bool:
        """Such a run needs no bound, which would cost more than the run."""
        return all(
            shape[1:] == usual[1:] and shape[:1] <= (MOST_JOINED,) and math.prod(shape) <= _FEW_VALUES
            for shape, usual in zip(shapes, self._usual, strict=True)
        )

    def _run(self, inputs: Sequence[Array | None], options: Any) -> list[Array]:
        feed = _feed(self._names, inputs, self._conversions)
        outputs: list[Array] = self._session._sess.run(
            self._output_names, feed, options
        )  # past checks that we have made
        return [*map(_plain, outputs, self.file.outputs)] if self._converts else outputs

    def _run_bounded(self, inputs: Sequence[Array | None]) -> list[Array]:
        limit = int(self._owner.setup.limits.max_tensor_mb * 2**20)
        bounded = self._owner.owns_process and self._owner.on_host
        try:
            with memory.data_ceiling(memory.data_bytes() + limit) if bounded else nullcontext():
                return self._run(inputs, self._shrinking)
        except Exception as error:  # noqa: BLE001
            if isinstance(error, MemoryError) or _TOO_BIG.search(str(error)):
                raise over_limit(limit) from None
            raise self._run_failure(error, inputs) from None

    def _run_failure(self, error: Exception, inputs: Sequence[Array | None]) -> Exception:
        failure = self.failure(error)
        if self.proven and isinstance(failure, InferenceError) and failure is not error:
            came = ", ".join(str(list(values.shape)) for values in inputs if values is not None)
            return bad_request(f"the model cannot run on these inputs, of shape {came}: {said(error)}")
        return failure

    def failure(self, error: Exception) -> Exception:
        """What to raise for an error of the runtime."""
        if isinstance(error, InferenceError | MemoryError):
            return error
        if "bad_alloc" in str(error) or "Failed to allocate" in str(error):
            return MemoryError()
        if self.file.custom_operators and "is not a registered function/op" in str(error):
            return model_error(
                f"{self.source.name} needs custom operators ({', '.join(self.file.custom_operators)}), which the "
                "runtime lacks. Export the model without them."
            )
        if re.search("Unsupported model IR version|under development", str(error)):
            return model_error(
                f"{self.source.name} is newer than this ONNX Runtime. Upgrade that, or export with a lower `opset`."
            )
        return model_error(f"the runtime cannot run {self.source.name}: {said(error)}")

    def close(self) -> None:
        self._session = self._tuner = None


def _conversions(session: Any) -> dict[str, str]:
    """The inputs that the runtime takes in another form than inferd keeps them in."""
    return {each.name: each.type for each in session.get_inputs() if each.type in ("tensor(float16)", "tensor(string)")}


def _feed(names: list[str], inputs: Sequence[Any], conversions: dict[str, str]) -> dict[str, Array]:
    feed = dict(zip(names, inputs, strict=True))
    for name, kind in conversions.items():
        if kind == "tensor(float16)":
            feed[name] = feed[name].astype(np.float16, copy=False)
            continue
        try:  # given bytes, the runtime would take their repr
            feed[name] = np.array([text.decode() for text in feed[name].flat], object).reshape(feed[name].shape)
        except UnicodeDecodeError:
            raise bad_request(f"input `{name}` holds bytes that are not UTF-8, which ONNX strings must be.") from None
    return feed


def _plain(values: Any, tensor: Tensor) -> Array:
    """An output as inferd keeps it: maps as rows, and strings as bytes."""
    if tensor.keys:
        return np.array([[row[key] for key in tensor.keys] for row in values], np.float32)
    if tensor.dtype == "string":
        return np.array([text.encode() for text in values.flat], object).reshape(values.shape)
    return np.asarray(values)

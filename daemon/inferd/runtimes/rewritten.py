"""A model's rewrite on the CPU, with the file itself beside it for signatures and other shapes."""

import mmap
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from inferd.core.bundles import Bundle
from inferd.errors import InferenceError, model_error
from inferd.formats.description import POST_PROCESS_OPERATOR, Description
from inferd.optimize.artifact import MainModel, RewriteOptions, Verdict
from inferd.optimize.canvases import smallest_for
from inferd.optimize.stages import open_head
from inferd.optimize.store import settle
from inferd.runtimes import memory
from inferd.runtimes.base import Accelerator, Array, Executor
from inferd.runtimes.stages import RUNNERS, LiteRtStage, Stage
from inferd.runtimes.threaded import ThreadedExecutor

_CONV_2D, _QUANTIZE = 3, 114
_ONNX_CONVOLUTIONS = {"Conv", "ConvInteger", "QLinearConv"}
_LARGEST = 128 << 20  # bytes; a rewrite takes several times its file in memory


def rewritten(
    owner: Accelerator, bundle: Bundle, file: Description, options: RewriteOptions, original: Callable[[], Executor]
) -> Executor | None:
    """None if the file is to run as it is."""
    source = bundle.files["file"]
    convolves = _CONV_2D in file.operators if file.format == "tflite" else file.operator_names & _ONNX_CONVOLUTIONS
    if not (bundle.spec.optimize and convolves) or file.stateful or bundle.spec.state:
        return None
    if (file.format == "tflite" and file.resized) or Path(source.path).stat().st_size > _LARGEST:
        return None
    quantized = _is_quantized(file)
    options = replace(options, openvino=not quantized and find_spec("openvino") is not None)
    ends_as_ssd = POST_PROCESS_OPERATOR in file.custom_operators
    if not (
        quantized
        or ends_as_ssd
        or file.operator_names & {"ConvInteger", "DFT"}
        or options.letterboxed
        or options.prunes
        or options.openvino
    ):
        return None  # which saves starting a process to find out
    verdict = settle(source, options, bundle.derived, owner.setup.state_dir)
    return None if verdict.declined else RewrittenExecutor(owner, bundle, file, verdict, original)


def _is_quantized(file: Description) -> bool:
    if file.format == "tflite":
        return file.inputs[0].dtype != "float32" or _QUANTIZE in file.operators
    return "QuantizeLinear" in file.operator_names


class _SizedExecutor(ThreadedExecutor):
    """The main model for inputs of one size."""

    def __init__(self, owner: Accelerator, path: str, verdict: Verdict, main: MainModel) -> None:
        super().__init__(owner)
        self._path, self._verdict, self._main = path, verdict, main
        self.stage: Stage | None = None
        self.tune_threads(path)

    def rebuild(self, threads: int) -> None:
        self.stage, main, runner = None, self._main, RUNNERS[self._verdict.runner]
        try:
            if runner is LiteRtStage and not (main.before or main.after):
                self.stage = runner(self._path, threads)  # it maps the file, and ignores what follows the model
                return
            with Path(self._path).open("rb") as file:
                body = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            model = b"".join([main.before, memoryview(body)[main.start : main.stop], main.after])
            self.stage = (
                runner(model, threads, weights=body) if self._verdict.shares_weights else runner(model, threads)
            )
        except Exception as error:  # noqa: BLE001 - the runtimes' errors have no base class of their own
            raise _failure(error) from None

    def ready(self) -> Stage:
        self.make_ready()
        if self.stage is None:
            self.rebuild(self.threads)
        assert self.stage is not None
        return self.stage


class RewrittenExecutor(Executor):
    optimized = True

    def __init__(
        self, owner: Accelerator, bundle: Bundle, file: Description, verdict: Verdict, original: Callable[[], Executor]
    ) -> None:
        self._owner, self._open_original = owner, original
        self._shapes = [tensor.shape for tensor in file.inputs]
        self._head = open_head(verdict.head, file.format) if verdict.head else None
        self._canvases = {main.size: _SizedExecutor(owner, bundle.derived, verdict, main) for main in verdict.mains}
        self._size = verdict.mains[0].size
        self._whole = self._lent = self._canvases.pop(self._size)
        self._wanted: list[_SizedExecutor] = []
        self._whole_was_dropped = False
        self.has_canvases = bool(self._canvases)

    @cached_property
    def _original(self) -> Executor:
        original = self._open_original()
        original.proven = True
        return original

    def lend(self, aspect: float | None = None) -> Array:
        main = self._whole
        if aspect is not None:
            main = self._canvases.get(smallest_for(aspect, self._size, self._canvases), main)
            if main.stage is None and main is not self._whole:
                self._wanted.append(main)
                if self._owner.owns_process and self._whole.stage is not None:
                    main = self._whole  # a worker keeps nobody waiting
                else:
                    self._prepare_canvases()
        self._lent = main
        return main.ready().lend()

    def _prepare_canvases(self) -> None:
        """Most models see pictures of one shape, so the whole input's memory is given back, but only once."""
        if not self._whole_was_dropped:
            self._whole.stage, self._whole_was_dropped = None, True
        while self._wanted:
            try:
                self._wanted.pop().ready()
            except (InferenceError, MemoryError):
                self._canvases = {size: main for size, main in self._canvases.items() if main.stage}
        memory.release()

    def run(self, inputs: Sequence[Array | None], signature: str | None) -> list[Array]:
        lent = bool(inputs) and inputs[0] is None
        if signature or not (lent or self._shapes == [getattr(each, "shape", None) for each in inputs]):
            return self._original.run(inputs, signature)
        main = self._lent if lent else self._whole
        stage = main.stage if lent else main.ready()
        assert stage is not None
        try:
            outputs = main.timed(stage, *inputs)
            if self._wanted:
                self._owner.when_idle = self._prepare_canvases
            return self._head(outputs, self._owner.floor) if self._head else outputs
        except Exception as error:  # noqa: BLE001
            main.stage = None
            raise _failure(error) from None

    def close(self) -> None:
        self._whole.stage, self._canvases, self._wanted, self._head = None, {}, [], None
        if original := self.__dict__.pop("_original", None):
            original.close()


def _failure(error: Exception) -> Exception:
    said = " ".join(str(error).split())[-400:]
    if isinstance(error, MemoryError) or "bad_alloc" in said or "ailed to allocate" in said:
        return MemoryError()
    return model_error(f"the runtime cannot run this model's rewrite: {said}. Add `optimize: false`.")

"""Runs a model that inferd has written itself: a rewrite, or a piece of one. Its shapes are known and never change."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from inferd.inputs import Array


class Stage(Protocol):
    def lend(self) -> Array:
        """The first input's own memory, to be filled and dropped before a call."""

    def __call__(self, *inputs: Array | None) -> list[Array]:
        """An input that was lent is None. The outputs may be views, to be dropped before the next call."""


class LiteRtStage:
    """`model` may be a path, which the runtime maps. With `cells`, its inputs are maps of that height and width."""

    def __init__(self, model: bytes | str, threads: int = 1, cells: Sequence[int] | None = None) -> None:
        from inferd.runtimes.litert import interpreter_module

        source = {"model_path" if isinstance(model, str) else "model_content": model}
        self._interpreter = interpreter = interpreter_module().Interpreter(**source, num_threads=threads)
        for each in interpreter.get_input_details() if cells else ():
            interpreter.resize_tensor_input(each["index"], (1, *(cells or ()), each["shape"][3]))
        interpreter.allocate_tensors()
        self._inputs = [each["index"] for each in interpreter.get_input_details()]
        self._first: Callable[[], Array] = interpreter.tensor(self._inputs[0])
        self._outputs = [interpreter.tensor(each["index"]) for each in interpreter.get_output_details()]

    def lend(self) -> Array:
        return self._first()

    def __call__(self, *inputs: Array | None) -> list[Array]:
        for index, values in zip(self._inputs, inputs, strict=True):
            if values is not None:
                self._interpreter.set_tensor(index, values)
        self._interpreter.invoke()
        return [view() for view in self._outputs]


class OnnxStage:
    """With `weights`, the model is one that `optimize.shared_weights` has taken them from."""

    def __init__(
        self,
        model: bytes,
        threads: int = 1,
        cells: Sequence[int] | None = None,
        exact: bool = True,
        weights: Any = None,
    ) -> None:
        from inferd.optimize.respelling import with_unsigned_weights
        from inferd.runtimes.onnx import open_session, session_options

        options = session_options(threads, exact)
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # as fast, and stages share the heap
        if weights:
            options.graph_optimization_level = type(options.graph_optimization_level)(0)
        self._session = open_session(model if exact else with_unsigned_weights(model, first_only=True), options)
        self._session._model_bytes = None  # a copy of the weights, kept for a fallback that is turned off
        offsets, inputs = (
            self._session.get_modelmeta().custom_metadata_map if weights else {},
            self._session.get_inputs(),
        )
        self._names = [each.name for each in inputs if each.name not in offsets]
        self._feed = {
            e.name: np.ndarray(e.shape, np.float32, weights, int(offsets[e.name])) for e in inputs if e.name in offsets
        }
        self._first: Array | None = None

    def lend(self) -> Array:
        if self._first is None:
            first = self._session.get_inputs()[0]
            self._first = np.empty(first.shape, first.type[7:-1].replace("float", "float32"))  # from `tensor(TYPE)`
        return self._first

    def __call__(self, *inputs: Array | None) -> list[Array]:
        given = (self._first if values is None else values for values in inputs)
        outputs: list[Array] = self._session.run(None, self._feed | dict(zip(self._names, given, strict=True)))
        return outputs


class OpenVinoStage:
    """It reads both formats, and computes in bfloat16 where the processor can."""

    def __init__(self, model: bytes, threads: int = 1, cells: Sequence[int] | None = None) -> None:
        from tempfile import NamedTemporaryFile

        settings = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": 1, "ENABLE_CPU_PINNING": False}
        with NamedTemporaryFile(suffix=".tflite" if model[4:8] == b"TFL3" else ".onnx") as file:  # it goes by that
            file.write(model)
            file.flush()
            self._request = openvino().Core().compile_model(file.name, "CPU", settings).create_infer_request()
        self._inputs = [tensor.data for tensor in self._request.input_tensors]

    def lend(self) -> Array:
        first: Array = self._inputs[0]
        return first

    def __call__(self, *inputs: Array | None) -> list[Array]:
        for own, values in zip(self._inputs, inputs, strict=True):
            if values is not None:
                own[...] = values
        self._request.infer(share_outputs=True)
        return [tensor.data for tensor in self._request.output_tensors]


def openvino() -> Any:
    """The module, imported without its converter, which reports to its maker as it loads."""
    if "openvino" in sys.modules:
        return sys.modules["openvino"]
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    try:
        return import_module("openvino")
    finally:
        del sys.modules["openvino.tools.ovc"]


RUNNERS: dict[str, Any] = {
    "tflite": LiteRtStage,
    "onnx": OnnxStage,
    "onnx_quick": partial(OnnxStage, exact=False),
    "openvino": OpenVinoStage,
}

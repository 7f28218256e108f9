"""Finds the 8-bit model that keeps the least in float and still agrees with the original."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from inferd.errors import InferenceError, SetupError
from inferd.formats.description import Description
from inferd.manifest.local import Limits
from inferd.manifest.models import ModelSpec
from inferd.quantize.agreement import SCORE_FLOOR, Result, agreement
from inferd.quantize.graph import Calibration, FloatGraph
from inferd.quantize.trial import TrialModel, request_ms

LEAST_SPEEDUP = 1.05  # less than this is within the noise of the measurement
_GRAPHS = {"tflite": "inferd.quantize.tflite:TfliteGraph", "onnx": "inferd.quantize.onnx:OnnxFloatGraph"}
# What each task is compared with, whatever its entry says.
_COMPARED_WITH: dict[str, dict[str, Any]] = {
    "classify": {"threshold": -1e30, "max_results": 100_000},
    "detect": {"threshold": SCORE_FLOOR, "max_results": 300},
}
_BLOCKS = 24
_BLOCKS_IN_FLOAT = (1, 2, 3, 4, 6, 8, 12, 16)
_FILES_FOR_RANKING = 6


class QuantizedModel(NamedTuple):
    content: bytes
    agrees: bool
    agreement: float  # on the files that were held back
    float_ms: float
    quantized_ms: float
    layers: int
    float_layers: int

    @property
    def speedup(self) -> float:
        return self.float_ms / self.quantized_ms


class Search:
    """`original` is the entry as it is served. `advance` is called after each model that is tried."""

    def __init__(
        self, spec: ModelSpec, content: bytes, limits: Limits, original: TrialModel, advance: Callable[[], None]
    ) -> None:
        self._spec, self._content, self._limits = spec, content, limits
        self._original, self._advance, self._task = original, advance, original.info.task
        self._compared = replace(spec, optimize=False, **_COMPARED_WITH.get(self._task, {}))
        self._truth: dict[bytes, Result] = {}

    def run(
        self, file: Description, calibrating: Sequence[bytes], held_back: Sequence[bytes], least: float
    ) -> QuantizedModel:
        """The first model that agrees on both sets of requests or is too slow, or else the last that was timed."""
        with TrialModel(self._compared, self._content, self._limits) as model:
            with _tools():
                self._graph: FloatGraph = resolve_name(_GRAPHS[file.format])(self._content, file)
                calibration, layers = Calibration(self._graph), self._graph.layers()
                for request in calibrating:
                    model.result(request, calibration.add)
            if not layers:
                raise SetupError("the model has no convolution or dense layer, and only those gain from 8 bits.")
            self._ranges = calibration.ranges()
            self._truth = {request: model.result(request) for request in (*calibrating, *held_back)}
        for requests in (calibrating, held_back):
            if self._agreement([self._truth[request] for request in requests], requests) is None:
                raise SetupError(
                    "the model finds too little in these files to be compared on them. "
                    "Give files that show what it is meant to find."
                )
        for chosen in self._candidates(calibrating):
            content, in_float = self._quantized(chosen), len(set(layers).difference(chosen))
            score = self._tried(content, held_back)
            agrees = score >= least and self._tried(content, calibrating) >= least
            if agrees or not in_float or len(layers) - in_float <= len(layers) / 2:
                with TrialModel(self._spec, content, self._limits) as model:
                    float_ms, quantized_ms = request_ms([self._original, model], held_back)
                made = QuantizedModel(content, agrees, score, float_ms, quantized_ms, len(layers), in_float)
                if agrees or made.speedup < LEAST_SPEEDUP:  # more in float would only be slower
                    break
        return made

    def _candidates(self, calibrating: Sequence[bytes]) -> Iterator[Collection[int]]:
        """The whole body in 8 bits, then with more and more of its most sensitive blocks in float."""
        body, layers = self._graph.body(), self._graph.layers()
        yield body
        starts = [part[0] for part in np.array_split(layers, min(_BLOCKS, len(layers)))]
        blocks = [part.tolist() for part in np.split(np.array(body), np.searchsorted(body, starts[1:]))]
        telling = [request for request in calibrating if self._agreement([self._truth[request]], [request])]
        blocks.sort(key=lambda block: self._tried(self._quantized(block), telling[:_FILES_FOR_RANKING]))
        for count in _BLOCKS_IN_FLOAT:
            if count < len(blocks):
                yield [place for block in blocks[count:] for place in block]

    def _quantized(self, chosen: Collection[int]) -> bytes:
        with _tools():
            return self._graph.quantized(chosen, self._ranges)

    def _tried(self, content: bytes, requests: Sequence[bytes]) -> float:
        self._advance()
        try:
            with TrialModel(self._compared, content, self._limits) as model:
                if (model.info.task, model.info.labels) != (self._task, self._original.info.labels):
                    raise SetupError(f"in 8 bits the model would not be served as it is now, but as {model.info.task}.")
                return self._agreement([model.result(request) for request in requests], requests) or 0.0
        except InferenceError as error:
            raise SetupError(f"in 8 bits the model does not serve: {error}") from None

    def _agreement(self, results: Sequence[Result], requests: Sequence[bytes]) -> float | None:
        pairs = zip((self._truth[request] for request in requests), results, strict=True)
        return agreement(self._task, self._original.info.threshold or 0.0, pairs)


@contextlib.contextmanager
def _tools() -> Iterator[None]:
    """The quantisers' errors have no base class of their own."""
    try:
        yield
    except (InferenceError, MemoryError):
        raise
    except Exception as error:  # noqa: BLE001
        raise SetupError(f"the model cannot be quantised: {' '.join(str(error).split())[:300].rstrip('.')}.") from None

"""Any task on a signal: a run for each window of a clip, or for the one window that a stream brings."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from inferd.core.model_info import Quantization
from inferd.core.signals import SignalInput, Window
from inferd.errors import bad_request, model_error, too_large
from inferd.files.signals import read_wav
from inferd.formats.description import Tensor
from inferd.inputs import Array
from inferd.inputs.features import STRETCH, FeatureInput
from inferd.inputs.spectra import FrameMemory
from inferd.inputs.tensors import DTYPES, quantize, to_array
from inferd.inputs.wav import Clip, Series
from inferd.manifest.features import recipe_of
from inferd.protocol.requests import Request, over_limit
from inferd.tasks.base import MAX_RUNS, ModelContext, Result, Runs, Task

_TASKS = ("classify", "embed", "anomaly", "regress", "tensors")
_RATE_NAMES = ("sr", "sample_rate", "sampling_rate")
# Silero VAD leaves its length open, but finds speech only in these: by its inputs' names, a window and a hop at 16 kHz.
_SILERO = {frozenset(["input", "state", "sr"]): (576, 512), frozenset(["input", "h", "c", "sr"]): (512, 512)}


def with_audio(task: Task, name: str) -> Task:
    """The task, made to take signals if its manifest entry or its file says how."""
    model, spec = task.model, task.model.bundle.spec
    signals = [tensor for tensor in model.inputs if not _is_rate(tensor)]
    if spec.features or spec.sample_rate_hz:
        key = "features" if spec.features else "sample_rate_hz"
        if name not in _TASKS:
            raise model_error(f"`{key}` is for sound and sensors, but the model's task is {name}. Remove it.")
        if len(signals) != 1 or not signals[0].shape or signals[0].dtype in ("string", "bool"):
            names = ", ".join(f"`{tensor.name}`" for tensor in signals) or "none"
            raise model_error(
                f"`{key}` fills one input of numbers, but the model has {names}. "
                "Name those that carry state in `state`, as {OUTPUT: INPUT}."
            )
        return Audio(task, name, signals[0], spec.sample_rate_hz or signals[0].metadata.sample_rate_hz)
    if len(signals) == 1 and name in _TASKS and _silero_windows(model):
        return Audio(task, name, signals[0], 16000)
    if name == "classify" and len(model.file.inputs) == 1:
        tensor = model.file.inputs[0]
        if tensor.metadata.sample_rate_hz and math.prod(tensor.shape) > 1:
            return Audio(task, name, tensor, tensor.metadata.sample_rate_hz)
    return task


def _is_rate(tensor: Tensor) -> bool:
    return tensor.name.lower() in _RATE_NAMES and math.prod(tensor.shape) == 1


def _silero_windows(model: ModelContext) -> tuple[int, int] | None:
    return _SILERO.get(frozenset(tensor.name for tensor in model.file.inputs))


@dataclass(slots=True)
class _Cut:
    """The windows of one request."""

    weights: list[int]  # how many samples each is the first to bring
    is_clip: bool
    real: list[Array] = field(default_factory=list)  # the inputs before quantising, for a task that sees them


class Audio(Task):
    def __init__(self, task: Task, name: str, tensor: Tensor, rate_hz: int | None) -> None:
        super().__init__(task.model)
        spec = self.model.bundle.spec
        self.task, self._name, self._input = task, name, tensor
        self.labels, self.threshold, self.advice = task.labels, task.threshold, task.advice
        self.batches, self.sees_input = task.batches, task.sees_input
        self._dtype, self._quantization = DTYPES[tensor.dtype], tensor.quantization
        self._channels = tensor.metadata.channels or 1
        self._features: FeatureInput | None = None
        # A model that remembers answers "has it just happened?", of which the mean over a clip says little.
        remembers = self.model.file.stateful or bool(spec.state)
        self._peak_of = 1 if remembers and not tensor.metadata.sample_rate_hz else None
        if spec.features:
            recipe = recipe_of(spec.features, rate_hz)
            features = self._features = FeatureInput(recipe, tensor, spec.sample_rate_hz)
            self.signal = SignalInput(features.window, features.hop, recipe.axes, features.front_end.hop)
            rate_hz, self._peak_of = recipe.sample_rate_hz, recipe.peak_of or self._peak_of
            if self._dtype.kind != "f" and not self._quantization:
                self._quantization = Quantization(1, 0)
        else:
            self.signal = self._waveform(rate_hz or 0)
            if self._dtype.kind != "f" and not self._quantization:  # plain integers are PCM at their own full scale
                self._quantization = Quantization(2.0 ** (1 - 8 * self._dtype.itemsize), 0)
        self.sample_rate_hz = rate_hz
        self.takes = "audio" if rate_hz and self.signal.axes == 1 else "tensors"
        self._others = [
            np.full(other.shape, rate_hz or 0, DTYPES[other.dtype]) if _is_rate(other) else None
            for other in self.model.inputs
        ]

    def _waveform(self, rate_hz: int) -> SignalInput:
        tensor = self._input
        if silero := _silero_windows(self.model):
            if rate_hz not in (8000, 16000):
                raise model_error("Silero VAD takes 8000 or 16000 Hz, to which any sound is brought. Set one of those.")
            length, hop = (samples * rate_hz // 16000 for samples in silero)
            return SignalInput(length, hop, lead=length - hop)
        length = math.prod(tensor.shape) // self._channels
        if length == 1 and tensor.dynamic:
            return SignalInput(0, 0)
        if sum(size > 1 for size in tensor.shape) > 1 + (self._channels > 1) and not tensor.metadata.sample_rate_hz:
            raise model_error(
                f"`sample_rate_hz` alone feeds a waveform, but the model takes {list(tensor.shape)}. Add `features`."
            )
        return SignalInput(length, length)

    def verify(self, outputs: Sequence[Array]) -> None:
        self.task.verify(outputs)

    def hears(self, request: Request) -> bool:
        """Whether a request brings a signal. Tensors that can be the model's own input are taken as that."""
        if request.audio is not None:
            return True
        if not isinstance(given := request.inputs, list) or len(given) != 1 or request.signature:
            return False
        if isinstance(given[0], Window):
            return bool(self._features or given[0].rate_hz)
        if self._features is None:
            return False
        values, signal = to_array(given[0], self._input.name), self.signal
        rows = values.ndim == 2 and values.shape[1] == signal.axes
        is_series = (rows or (values.ndim == 1 and signal.axes == 1)) and values.dtype != object
        return is_series and (len(values) == signal.length or values.size != math.prod(self._features.shape))

    def feed(self, request: Request, memory: FrameMemory | None = None) -> Runs:
        given = request.inputs[0] if isinstance(request.inputs, list) else None
        if isinstance(given, Window):
            return self._feed_window(given, memory)
        source: Clip | Series
        if given is None:
            source = Clip(*read_wav(request.audio or b""), apart=self.signal.axes > 1)
        else:
            source = Series.of(to_array(given, self._input.name), is_sound=self.takes == "audio")
        if source.axes != self.signal.axes:
            raise bad_request(
                f"the model takes {self.signal.axes} axes, but {source.axes} came. Send one channel each."
            )
        rate_hz = self.sample_rate_hz or source.rate_hz
        length = max(1, source.length * rate_hz // source.rate_hz) if source.rate_hz else source.length
        length += self.signal.lead
        window, hop = self.signal.length or length, self.signal.hop or length
        if length < window and (given is not None or self._name == "anomaly"):  # silence would be an anomaly
            raise bad_request(f"the model takes windows of {window} samples, but {length} came. Send a longer signal.")
        if window * 8 > (limit := self.model.limits.max_tensor_mb * 2**20):
            raise over_limit(limit)
        count = max((length - window) // hop + 1, 0)
        if count > MAX_RUNS or (count == MAX_RUNS and length > window + (count - 1) * hop):
            unit, each = ("s", rate_hz) if rate_hz else ("readings", 1)
            raise too_large(
                f"the clip lasts {length / each:.0f} {unit}, over this model's limit of "
                f"{MAX_RUNS * hop / each:.0f} {unit}. Send it in parts."
            )
        weights, left = [min(hop, window)] * count, min(length - count * hop, length - (count - 1) * hop - window)
        if not count or (left > 0 and self._name != "anomaly" and not self._peak_of):
            weights.append(max(left, 1))
        cut = _Cut(weights, is_clip=True)
        return Runs(self._runs(source, rate_hz, window, hop, cut, memory or FrameMemory()), cut)

    def _feed_window(self, window: Window, memory: FrameMemory | None) -> Runs:
        length, cut = self.signal.length or window.length, _Cut([1], is_clip=False)
        source = Clip(window.encoding, window.data) if window.rate_hz else Series.of_window(window)
        if source.axes != self.signal.axes:
            raise bad_request(f"the model takes {self.signal.axes} axes, but {source.axes} came. Change `fields`.")
        samples = source.stretch(0, length, self.sample_rate_hz or source.rate_hz)
        return Runs([*self._inputs(samples, window.start, cut, memory)], cut)

    def _runs(
        self, source: Clip | Series, rate_hz: int, window: int, hop: int, cut: _Cut, memory: FrameMemory
    ) -> Iterator[list[Array]]:
        # Each stretch costs the resampler a new filter.
        at_once = self._features.windows_at_once() if self._features else max(STRETCH // max(window, hop), 1)
        for first in range(0, len(cut.weights), at_once):
            span = (min(at_once, len(cut.weights) - first) - 1) * hop + window
            samples = source.stretch(first * hop - self.signal.lead, span, rate_hz)
            if self._features:
                yield from self._inputs(samples, first * hop, cut, memory)
                continue
            for start in range(0, span - window + 1, hop):
                yield from self._inputs(samples[:, start : start + window], first * hop + start, cut, memory)

    def _inputs(self, samples: Array, start: int, cut: _Cut, memory: FrameMemory | None) -> Iterator[list[Array]]:
        if self._features:
            real = self._features.inputs(samples, start, memory)
        else:
            real = samples.repeat(self._channels) if self._channels > 1 else samples
            real = real.reshape(1, *self._shape(real.size))
        if self.sees_input:
            cut.real.append(real)
        stored = (
            quantize(real, self._quantization, self._dtype)[0] if self._quantization else np.asarray(real, self._dtype)
        )
        for values in stored:
            yield [np.ascontiguousarray(values) if other is None else other for other in self._others]

    def _shape(self, size: int) -> list[int]:
        shape = [*self._input.shape]
        if size != math.prod(shape):
            shape[self._input.dynamic[-1]] = size // math.prod(shape)
        return shape

    def finish(self, request: Request, outputs: Sequence[Array], context: Any) -> Result:
        if not isinstance(context, _Cut):
            return self.task.finish(request, outputs, context)
        if not context.is_clip or self._name == "tensors":
            return self.task.finish(request, outputs, context.real[0] if context.real else None)
        by_window = [values.reshape(len(context.weights), 1, -1) for values in outputs]
        if self.sees_input:
            real = np.concatenate(context.real)
            result = self.task.finish(request, outputs, real)
        else:
            result = self.task.finish(request, [self._pooled(values, context) for values in by_window], None)
        if (key := {"classify": "classes", "anomaly": "score"}.get(self._name)) is None:
            return result
        when, step = "start", float(self.signal.hop)
        if self.sample_rate_hz:
            when, step = "start_ms", step * 1000 / self.sample_rate_hz
        result["windows"] = [
            {
                when: round(window * step),
                key: self.task.finish(request, own, real[window] if self.sees_input else None)[key],
            }
            for window, own in enumerate(zip(*by_window, strict=True))
        ]
        return result

    def _pooled(self, values: Array, cut: _Cut) -> Array:
        """One output for a whole clip. In a mean, a short last window counts for less."""
        if len(values) == 1:
            return np.asarray(values[0])
        if self._peak_of and self._name == "classify":
            run = min(self._peak_of, len(values))
            pooled = np.lib.stride_tricks.sliding_window_view(values, run, axis=0).mean(axis=-1).max(axis=0)
        else:
            pooled = np.average(values, axis=0, weights=cut.weights)
        return np.asarray(pooled if values.dtype.kind == "f" else np.rint(pooled), values.dtype)

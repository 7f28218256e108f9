"""A stream's windows of readings as a model's inputs. The fields fill the inputs in order."""

import math
from collections.abc import Sequence

from inferd.core.model_info import TensorInfo
from inferd.core.signals import Window
from inferd.protocol.requests import Given, Listed


def as_inputs(window: Window, inputs: Sequence[TensorInfo]) -> list[Given]:
    """Of one window. Where it has several readings and the model several inputs, each takes one field's run."""
    if window.values is not None:
        return [Listed(window.values[span], 1, tensor.dtype == "string") for tensor, span in _spans(inputs)]
    if len(inputs) == 1:
        return [window]
    values = memoryview(window.data).cast("d")
    return [Listed(values[at :: len(inputs)].tolist(), 1, False) for at in range(len(inputs))]


def as_batch(readings: Sequence[Sequence[float | str]], inputs: Sequence[TensorInfo]) -> list[Given]:
    """A row for each reading, for inputs of [-1, values]."""
    return [Listed([row[span] for row in readings], 2, tensor.dtype == "string") for tensor, span in _spans(inputs)]


def _spans(inputs: Sequence[TensorInfo]) -> list[tuple[TensorInfo, slice]]:
    spans, start = [], 0
    for tensor in inputs:
        end = start + abs(math.prod(tensor.shape))
        spans.append((tensor, slice(start, end if len(inputs) > 1 else None)))
        start = end
    return spans

"""How strange an input is: an autoencoder's reconstruction error, or a one-class model's own score."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from inferd.errors import bad_request, model_error
from inferd.inputs import Array
from inferd.inputs.tensors import dequantize
from inferd.protocol.requests import Request
from inferd.tasks.base import ModelContext, Result, Task


def is_one_class(model: ModelContext) -> bool:
    """As scikit-learn's outlier detectors are written: 1 or -1, and then the `decision_function`."""
    if len(model.outputs) != 2 or not model.file.fitted:
        return False
    label, scores = model.outputs
    return label.dtype == "int64" and "float" in scores.dtype and math.prod(scores.shape) == 1 and not scores.names


def anomaly(model: ModelContext) -> Task:
    return OneClass(model) if is_one_class(model) else Autoencoder(model)


class OneClass(Task):
    def __init__(self, model: ModelContext) -> None:
        super().__init__(model)
        self.threshold: float = model.bundle.spec.threshold or 0.0

    def finish(self, request: Request, outputs: Sequence[Array], context: Any) -> Result:
        score = 0.0 - float(outputs[1].item(0))
        threshold = self.threshold if request.options.threshold is None else request.options.threshold
        return {"score": score, "anomalous": not score <= threshold}


class Autoencoder(Task):
    """The input counts as it was sent, so a reading beyond the model's range raises the score rather than hiding."""

    batches = True
    sees_input = True

    def __init__(self, model: ModelContext) -> None:
        super().__init__(model)
        inputs, outputs = model.inputs, model.outputs
        sizes = {abs(math.prod(tensor.shape)) for tensor in (*inputs, *outputs[:1]) if tensor.shape}
        if (
            len(inputs) != 1
            or not outputs
            or len(sizes) > 1
            or {inputs[0].dtype, outputs[0].dtype} & {"string", "bool"}
        ):
            raise model_error(
                "`anomaly` needs an autoencoder, with one input and an output of the same size, or a one-class model "
                "of scikit-learn's. Use `task: tensors`."
            )
        self.threshold = model.bundle.spec.threshold

    def finish(self, request: Request, outputs: Sequence[Array], context: Any) -> Result:
        rebuilt = dequantize(outputs[0], self.model.outputs[0].quantization)
        if rebuilt.size != context.size:
            raise bad_request(
                f"the model turned {context.size} values into {rebuilt.size}. Send the shape it was made for."
            )
        with np.errstate(all="ignore"):
            score = float(np.square(np.subtract(context.ravel(), rebuilt.ravel(), dtype=np.float64)).mean())
        threshold = self.threshold if request.options.threshold is None else request.options.threshold
        return {"score": score, "anomalous": None if threshold is None else not score < threshold}  # NaN is anomalous

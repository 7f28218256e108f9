"""Any model: its outputs as they are."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from inferd.protocol.requests import Request
from inferd.tasks.base import Array, Result, Subject, Task
from inferd.tasks.layout import Layout, Port
from inferd.tasks.values import DTYPES, dequantize, quantize


class Tensors(Task):
    batches = True

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._layout = Layout(subject.file, subject.bundle.spec)

    def prepare(self, request: Request, buffer: Array) -> Any:
        if self._pictures is None:
            return super().prepare(request, buffer)
        return self._pictures.prepare(request, buffer)

    @cached_property
    def _pictures(self) -> Task | None:
        """What fits a picture to the only input, if one can go there. Most such models never see one."""
        from inferd.tasks.picture_task import PictureTask, takes_pictures, tensors_of

        class Fitting(PictureTask):
            finish = self.finish

        inputs, _ = tensors_of(self.subject)
        return Fitting(self.subject) if len(inputs) == 1 and takes_pictures(self.subject, inputs[0]) else None

    def finish(self, request: Request, outputs: Sequence[Array], context: Any) -> Result:
        side = self._layout.view(request.signature).outputs
        if request.outputs is None:
            wanted = {port.info.name: port for port in side.ports}
        else:
            found = ((key, side.find(key)) for key in request.outputs)
            wanted = {str(key) if key in side.aliases else port.info.name: port for key, port in found}
        return {
            "outputs": {name: _shown(port, outputs[port.position], request.dequantize) for name, port in wanted.items()}
        }


def _shown(port: Port, values: Array, real: bool) -> Result:
    dtype, quantization = port.info.dtype, port.info.quantization
    if dtype == "string":
        texts = np.array([text.decode(errors="replace") for text in values.flat], object)
        return {"dtype": dtype, "shape": list(values.shape), "data": texts.reshape(values.shape)}
    if port.requantized and quantization:
        values, _ = quantize(dequantize(values, port.tensor.quantization), quantization, DTYPES[dtype])
    if real and quantization:
        return {"dtype": "float32", "shape": list(values.shape), "data": dequantize(values, quantization)}
    return {"dtype": dtype, "shape": list(values.shape), "data": values.copy()}

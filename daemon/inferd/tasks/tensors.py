"""Any model: its outputs as they are."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from inferd.errors import bad_request
from inferd.inputs import Array, Buffer
from inferd.inputs.pictures import Geometry
from inferd.inputs.ports import Port, PortMap
from inferd.inputs.tensors import DTYPES, dequantize, quantize
from inferd.protocol.requests import Request, over_limit
from inferd.tasks.base import ModelContext, Result, Task

_BYTES_A_VALUE = 16  # what a listed value in a reply counts for against the limit


class Tensors(Task):
    batches = True

    def __init__(self, model: ModelContext) -> None:
        super().__init__(model)
        self._ports = PortMap(model.file, model.bundle.spec)
        self._limit = model.limits.max_tensor_mb * 2**20

    def prepare(self, request: Request, buffer: Buffer) -> Any:
        if self._pictures is None:
            from inferd.tasks.picture_task import canvas_of, require_size
            from inferd.tasks.recipes import ADD_NORMALIZE

            require_size(self.model)
            if len(self.model.inputs) == 1 and canvas_of(self.model.inputs[0]):
                raise bad_request(
                    "this model takes tensors, and the payload is no JSON, MessagePack or .npy file. Send one of "
                    f"those, or set `payload: raw` for the input's bare bytes. If it is for pictures, {ADD_NORMALIZE}."
                )
            return super().prepare(request, buffer)
        return self._pictures.prepare(request, buffer)

    @cached_property
    def _pictures(self) -> Task | None:
        """What fits a picture to the only input, if one can go there. Most such models never see one."""
        from inferd.tasks.picture_task import PictureTask, takes_pictures

        class Fitting(PictureTask):
            finish = self.finish

        inputs = self.model.inputs
        return Fitting(self.model) if len(inputs) == 1 and takes_pictures(self.model, inputs[0]) else None

    def finish(self, request: Request, outputs: Sequence[Array], context: Any) -> Result:
        side = (self._ports.view(request.signature) if request.signature is not None else self._ports.main).outputs
        ports = side.ports if request.outputs is None else [side.find(key) for key in request.outputs]
        shown, room = {}, self._limit
        for at, port in enumerate(ports):
            values = outputs[port.position]
            room -= values.size * (max(values.itemsize, 4) if request.binary else _BYTES_A_VALUE)
            if room < 0:
                raise over_limit(self._limit)
            alias = request.outputs and request.outputs[at] in side.aliases and request.outputs[at]
            shown[alias or port.info.name] = _shown(port, values, request)
        if not isinstance(context, Geometry) or context.warp:
            return {"outputs": shown}
        image = {"width": context.width, "height": context.height, "placed": [round(at, 5) for at in context.placed()]}
        return {
            "image": image | ({"orientation": context.orientation} if context.orientation != 1 else {}),
            "outputs": shown,
        }


def _shown(port: Port, values: Array, request: Request) -> Result:
    dtype, quantization = port.info.dtype, port.info.quantization
    if dtype == "string":
        texts = np.array([text.decode(errors="replace") for text in values.flat], object)
        return {"dtype": dtype, "shape": values.shape, "data": texts.reshape(values.shape)}
    if port.requantized and quantization:
        values, _ = quantize(dequantize(values, port.tensor.quantization), quantization, DTYPES[dtype])
    if request.dequantize and quantization:
        dtype, values = "float32", dequantize(values, quantization)
    if request.binary and values.size and not request.options.parts:  # encoded before the runtime runs again
        return {"dtype": dtype, "shape": values.shape, "data": np.ascontiguousarray(values).data.cast("B")}
    return {"dtype": dtype, "shape": values.shape, "data": values.tobytes() if request.binary else values.copy()}

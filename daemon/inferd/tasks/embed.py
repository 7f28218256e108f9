"""A model's one vector, as it gives it: not normalised."""

from collections.abc import Sequence

from inferd.inputs import Array
from inferd.inputs.pictures import Geometry
from inferd.inputs.tensors import dequantize
from inferd.protocol.chain import head_keys
from inferd.protocol.requests import Request
from inferd.tasks.base import ModelContext, Result
from inferd.tasks.classify import check_length, is_vector
from inferd.tasks.picture_task import PictureTask, misfit, result


class Embed(PictureTask):
    def __init__(self, model: ModelContext) -> None:
        if len(model.outputs) != 1 or not is_vector(model.outputs[0]):
            raise misfit("embed", "one output that is a vector of a fixed length", model.outputs)
        super().__init__(model, optional=True)

    def finish(self, request: Request, outputs: Sequence[Array], context: Geometry | None) -> Result:
        check_length(outputs[0], self.model.outputs[0])
        vector = dequantize(outputs[0], self.model.outputs[0].quantization)
        vector, spec = vector.astype("float32").ravel(), self.model.bundle.spec
        if not spec.head:
            return result(context, "embedding", vector)
        return result(context, "embedding", vector.tolist()) | {"head_keys": head_keys(spec, request.options)}

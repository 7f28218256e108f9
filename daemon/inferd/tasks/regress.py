"""The numbers that a model estimates, from a picture, a signal or tensors."""

import math
from collections.abc import Sequence

from inferd.errors import model_error
from inferd.inputs import Array
from inferd.inputs.pictures import Geometry
from inferd.inputs.tensors import dequantize
from inferd.protocol.requests import Request
from inferd.tasks.base import ModelContext, Result
from inferd.tasks.classify import is_vector
from inferd.tasks.picture_task import PictureTask, misfit, result
from inferd.tasks.selection import find_labels

_MOST_VALUES = 1024


class Regress(PictureTask):
    def __init__(self, model: ModelContext) -> None:
        outputs = model.outputs
        count = sum(math.prod(tensor.shape) for tensor in outputs)
        if not all(map(is_vector, outputs)) or any(tensor.names for tensor in outputs) or count > _MOST_VALUES:
            raise misfit("regress", f"outputs that are numbers, {_MOST_VALUES:,} at most", outputs)
        super().__init__(model, optional=True)
        found = find_labels(model)
        self._names = [*found[0][0].names.values()] if found else []
        if found and len(set(self._names)) != len(self._names):
            raise model_error(f"{found[1]} gives two values one name; give each its own")
        self.labels = tuple(self._names)

    def verify(self, outputs: Sequence[Array]) -> None:
        self._values(outputs)

    def finish(self, request: Request, outputs: Sequence[Array], context: Geometry | None) -> Result:
        values = self._values(outputs)
        if not all(map(math.isfinite, values.values())):
            raise model_error("the model gave NaN or infinity for this input. Check that it lies in the model's range")
        return result(context, "values", values) | ({"value": next(iter(values.values()))} if len(values) == 1 else {})

    def _values(self, outputs: Sequence[Array]) -> dict[str, float]:
        """Each in the fewest digits that its own type needs."""
        pairs = zip(outputs, self.model.outputs, strict=True)
        numbers = [float(str(one)) for each, tensor in pairs for one in dequantize(each, tensor.quantization).flat]
        if self._names and len(self._names) != len(numbers):
            raise model_error(
                f"the model gives {len(numbers)} values, but has {len(self._names)} `labels`; give as many"
            )
        return dict(zip(self._names or map(str, range(len(numbers))), numbers, strict=True))

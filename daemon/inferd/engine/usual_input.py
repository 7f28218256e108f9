"""A shortcut past the checks, for the only input of a small model when it comes just as the model takes it."""

import math

import numpy as np

from inferd.formats.description import Tensor
from inferd.inputs import Array
from inferd.inputs.ports import View
from inferd.inputs.tensors import DTYPES
from inferd.protocol.requests import Held, Listed, Request

_LARGEST_LISTED = 2**53  # beyond which `conform` may have to say what is lost


class UsualInput:
    def __init__(self, tensor: Tensor, raw_only: bool) -> None:
        self._shape, self._dtype, self._raw_only = tensor.shape, DTYPES[tensor.dtype], raw_only
        self._bytes = math.prod(tensor.shape) * self._dtype.itemsize

    def of(self, request: Request) -> Array | None:
        if request.raw is not None:
            return np.ndarray(self._shape, self._dtype, request.raw) if len(request.raw) == self._bytes else None
        keyed = request.signature is not None or request.outputs or request.reset or not request.invoke
        if keyed or self._raw_only or type(request.inputs) is not list or len(request.inputs) != 1:
            return None
        given = request.inputs[0]
        if type(given) is Held and given.values.dtype == self._dtype and given.values.flags.c_contiguous:
            values: Array = given.values
        elif type(given) is Listed and self._dtype.char == "f" and _is_one_row(given):
            values = np.array(given.values, np.float32)
        else:
            return None
        return values if values.shape == self._shape else None


def usual_input(view: View, takes_signals: bool) -> UsualInput | None:
    ports = view.inputs.ports
    simple = len(ports) == 1 and ports[0].tensor.dtype not in ("string", "bool")
    return UsualInput(ports[0].tensor, takes_signals) if simple else None


def _is_one_row(given: Listed) -> bool:
    one_row = given.depth == 2 and not given.text and len(given.values) == 1
    return one_row and sum(map(abs, given.values[0])) < _LARGEST_LISTED

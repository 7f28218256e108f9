"""A request's tensors as arrays of a model's own types and shapes."""

import io
import math
import tokenize
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, combinations
from typing import Any

import numpy as np
from msgspec import Struct

from inferd.core.model_info import Quantization, TensorInfo
from inferd.core.signals import Window
from inferd.errors import bad_request, excerpt
from inferd.inputs import Array
from inferd.inputs.wav import window_values
from inferd.protocol.requests import MAX_AXES, Given, Held, Listed, Npy, Stored
from inferd.util.buffers import Payload

Shape = tuple[int, ...]

_NUMBERS = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64"
DTYPES: dict[str, np.dtype[Any]] = {name: np.dtype(name) for name in _NUMBERS.split()} | {"string": np.dtype(object)}
_FEW = 1024


class Conformed(Struct, gc=False):
    stored: Array  # in the tensor's type and shape, but for a batch
    real: Array | None = None  # what it was quantised from
    warning: str | None = None


def conform(given: Given, tensor: TensorInfo, adapt: Callable[[Array], Array] | None = None) -> Conformed:
    """Check a request's tensor against the model's. `adapt` gets the first look."""
    dtype = DTYPES[tensor.dtype]
    values = to_array(given, tensor.name)
    own = not isinstance(given, Listed) and values.dtype == dtype
    if adapt and (adapted := adapt(values)) is not values:
        values, own = adapted, adapted.dtype == dtype
    elif isinstance(given, Stored | Held) and not own:
        came = given.dtype if isinstance(given, Stored) else values.dtype.name
        raise bad_request(
            f"input `{tensor.name}` is {tensor.dtype}, but {came} came. "
            "Send that type, or a nested list of real values."
        )
    values = values.reshape(fitted_shape(values.shape, tensor))
    if own:
        return Conformed(np.asarray(values, order="C"))
    if tensor.quantization is None or values.dtype == object:
        return Conformed(cast(values, tensor.dtype, tensor.name))
    stored, clamped = quantize(values, tensor.quantization, dtype)
    if clamped and np.isnan(values).any():
        raise bad_request(f"input `{tensor.name}` is quantised, and cannot hold NaN. Send numbers.")
    return Conformed(stored, values, _saturation(tensor, clamped, values.size) if clamped * 2 > values.size else None)


def from_raw(payload: Payload, tensor: TensorInfo) -> Array:
    """A view of `payload` as one run's input."""
    dtype = DTYPES[tensor.dtype]
    if tensor.dtype == "string":
        return np.full([abs(size) for size in tensor.shape], bytes(payload), object)
    count, spare = divmod(len(payload), dtype.itemsize)
    shape = None if spare else _flat_shape(count, tensor.shape)
    if shape is None:
        raise bad_request(
            f"input `{tensor.name}` is {tensor.dtype} {list(tensor.shape)}, which takes "
            f"{abs(math.prod(tensor.shape)) * dtype.itemsize} bytes, but {len(payload)} came."
        )
    return _from_bytes(payload, dtype).reshape(shape)


def quantize(real: Array, quantization: Quantization, dtype: np.dtype[Any]) -> tuple[Array, int]:
    """Round to the nearest step and clamp. Also gives how many values were clamped; NaN counts as one."""
    low, high = _bounds(dtype)
    with np.errstate(over="ignore"):
        steps = np.divide(real.ravel(), quantization.scale, dtype=np.float64)
    np.rint(steps, out=steps)
    steps += quantization.zero_point
    held = np.fmax(steps, low)
    np.fmin(held, high, out=held)
    return held.astype(dtype).reshape(real.shape), int(np.count_nonzero(held != steps))


def dequantize(stored: Array, quantization: Quantization | None) -> Array:
    if quantization is None:
        return stored
    if stored.itemsize == 1 and stored.ndim and stored.size <= _FEW:  # one call into numpy rather than three
        return _levels(quantization.scale, quantization.zero_point, stored.dtype.char).take(stored)
    real: Array = quantization.real(stored)
    return real


@lru_cache(maxsize=256)
def _levels(scale: float, zero_point: int, code: str) -> Array:
    """The real value of each byte. An int8 below zero finds its own by counting from the end."""
    return dequantize(np.arange(256, dtype=np.uint8).view(code).astype(np.int16), Quantization(scale, zero_point))


def cast(values: Array, dtype_name: str, name: str) -> Array:
    """The same values in another type, which must be able to hold them."""
    dtype = DTYPES[dtype_name]
    if (values.dtype == object) != (dtype_name == "string"):
        came = "strings" if values.dtype == object else "numbers"
        raise bad_request(f"input `{name}` is {dtype_name}, but {came} came.")
    if values.dtype == dtype:
        return np.asarray(values, order="C")
    with np.errstate(all="ignore"):
        stored = values.astype(dtype, order="C")
        lost = np.isinf(stored) if dtype.kind == "f" else stored != values
    if np.count_nonzero(lost) and (lost := lost & np.isfinite(values) if dtype.kind == "f" else lost).any():
        raise bad_request(f"input `{name}` is {dtype_name}, which cannot hold {values[lost].flat[0]}.")
    return stored


def to_array(given: Given | Window, name: str) -> Array:
    """The values as they came. Strings become objects of `bytes`."""
    if isinstance(given, Held):
        held: Array = given.values
        return held
    if isinstance(given, Window):
        return window_values(given)
    if isinstance(given, Listed):
        return _from_lists(given, name)
    if isinstance(given, Npy):
        return _from_npy(given.file)
    dtype = DTYPES.get(given.dtype)
    if dtype is None:
        raise bad_request(f"input `{name}` has an unknown dtype, {excerpt(given.dtype)}. Use: {', '.join(DTYPES)}.")
    if isinstance(given.data, Listed):
        values = cast(_from_lists(given.data, name), given.dtype, name)
        came, unit, each = values.size, "values", 1
    else:
        came, unit, each = len(given.data), "bytes", dtype.itemsize
        values = _from_bytes(given.data[: came - came % each], dtype)
    shape = values.shape if given.shape is None else given.shape
    if (wanted := math.prod(shape) * each) != came:
        raise bad_request(f"input `{name}` as {given.dtype} {list(shape)} takes {wanted} {unit}, but {came} came.")
    return _reshaped(values, shape)


def fitted_shape(came: Shape, tensor: TensorInfo) -> Shape:
    shape = _fit(came, tensor.shape)
    if shape is None:
        note = ", where -1 is any length above 0" if -1 in tensor.shape else ""
        raise bad_request(f"input `{tensor.name}` has shape {list(tensor.shape)}{note}, but {list(came)} came.")
    return shape


@lru_cache(maxsize=256)
def _fit(came: Shape, wanted: Shape) -> Shape | None:
    """`came` with the axes of length 1 that it lacks. The first axis may be a batch."""
    if 0 in came:
        return None
    while len(came) > len(wanted) and came[0] == 1:
        came = came[1:]
    return next(_fits(came, wanted), None) or (_flat_shape(math.prod(came), wanted) if len(came) <= 1 else None)


def _fits(came: Shape, wanted: Shape) -> Iterator[Shape]:
    if len(came) > len(wanted):
        return
    optional = [axis for axis, size in enumerate(wanted) if size in (1, -1)]
    for missing in combinations(optional, len(wanted) - len(came)):
        sizes = iter(came)
        shape = tuple(1 if axis in missing else next(sizes) for axis in range(len(wanted)))
        if all(
            want in (size, -1) or (axis, want) == (0, 1)
            for axis, (size, want) in enumerate(zip(shape, wanted, strict=True))
        ):
            yield shape


@lru_cache(maxsize=256)
def _flat_shape(count: int, wanted: Shape) -> Shape | None:
    """The shape of `count` values that are one row. A single dynamic axis within the row takes up the rest."""
    shape: list[int] = [abs(size) for size in wanted]
    free = [axis for axis, size in enumerate(wanted) if size < 0 and (axis or len(wanted) == 1)]
    row: int = math.prod(shape)
    if len(free) == 1 and row:
        shape[free[0]] = count // row
    return tuple(shape) if count and math.prod(shape) == count else None


@lru_cache(maxsize=16)
def _bounds(dtype: np.dtype[Any]) -> tuple[float, float]:
    bounds = np.iinfo(dtype)
    return float(bounds.min), float(bounds.max if bounds.bits < 64 else bounds.max - 2047)


def _saturation(tensor: TensorInfo, clamped: int, count: int) -> str:
    low, high = dequantize(np.array(_bounds(DTYPES[tensor.dtype])), tensor.quantization)
    return (
        f"{clamped} of the {count} values of input `{tensor.name}` lie outside {low:.4g} to {high:.4g} and were "
        "clamped. A nested list holds real values; send values that are already quantised with `dtype`."
    )


def _reshaped(values: Array, shape: Shape) -> Array:
    try:
        return values.reshape(shape)
    except ValueError:  # an axis of 0 beside enormous ones
        raise bad_request(f"no tensor can have the shape {excerpt(list(shape))}.") from None


def _from_bytes(data: Payload, dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "b":  # kernels count on exactly 0 and 1
        return np.frombuffer(data, np.uint8).astype(dtype)
    values = np.frombuffer(data, dtype)
    return values if values.flags.aligned else values.copy()  # bytes fall anywhere in a message


def _from_lists(given: Listed, name: str) -> Array:
    flat, shape = [given.values], []
    for axis in range(given.depth):
        if len(lengths := set(map(len, flat))) > 1:
            raise bad_request(
                f"input `{name}` has lists of both {min(lengths)} and {max(lengths)} items along axis {axis}. "
                "Make them equal."
            )
        shape.append(max(lengths, default=0))
        flat = flat[0] if len(flat) == 1 else list(chain.from_iterable(flat))
    if given.text:
        return np.array([item.encode() if isinstance(item, str) else item for item in flat], object).reshape(shape)
    values = np.array(flat)
    if values.dtype == object:
        raise bad_request(f"input `{name}` has a whole number too large for 64 bits.")
    return values.reshape(shape)


def _from_npy(file: Payload) -> Array:
    head = io.BytesIO(file[:16384])
    npy: Any = np.lib.format
    try:
        with warnings.catch_warnings(action="ignore"):
            read = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
            shape, fortran, dtype = read(head)
    except (ValueError, TypeError, LookupError, SyntaxError, RecursionError, MemoryError, tokenize.TokenError):
        raise bad_request("the .npy file's header is damaged. Write it with numpy.save.") from None
    if dtype.kind not in "biufSU" or not dtype.itemsize or len(shape) > MAX_AXES or min(shape, default=0) < 0:
        raise bad_request(
            f"the .npy file holds {excerpt(str(dtype))} {excerpt(list(shape))}. "
            f"Send numbers or strings, on at most {MAX_AXES} axes; nothing is ever unpickled."
        )
    data, shape = file[head.tell() :], tuple(map(int, shape))
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise bad_request(f"the .npy file has {len(data)} bytes of data, which is not {dtype} {excerpt(list(shape))}.")
    values = _from_bytes(data, dtype)
    if dtype.kind in "SU":
        values = _npy_strings(values)
    elif not dtype.isnative:
        values = values.astype(dtype.newbyteorder("="))
    return _reshaped(values, shape[::-1]).T if fortran else _reshaped(values, shape)


def _npy_strings(values: Array) -> Array:
    if values.dtype.kind == "S":
        return values.astype(object)
    codec = "utf-32-le" if values.dtype.isnative else "utf-32-be"
    items = values.view(f"V{values.itemsize}").tolist()
    return np.array([item.decode(codec, "replace").rstrip("\0").encode() for item in items], object)

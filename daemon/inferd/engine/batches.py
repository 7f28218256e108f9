"""The first axis is the batch. A model that cannot be resized along it is run once for each row."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from random import Random

import numpy as np

from inferd.core.model_info import TensorInfo
from inferd.errors import InferenceError, bad_request, too_large
from inferd.formats.description import Tensor
from inferd.inputs import Array
from inferd.tasks.base import MAX_RUNS

_LARGEST_ROW = 1 << 16  # values. A model with larger ones keeps a core busy without help
_ROWS_TRIED, _LONGEST_TRIAL_S, _LEAST_GAIN = 8, 0.1, 1.25


def batch_size(inputs: Sequence[Array], tensors: Sequence[TensorInfo], resizable: bool) -> tuple[int, bool]:
    """The batch that the inputs agree on, and whether it must be run row by row."""
    if len(inputs) == 1 and inputs[0].shape[:1] == (1,):
        return 1, False
    axes = [(tensor, len(values)) for values, tensor in zip(inputs, tensors, strict=True) if tensor.shape]
    by_row = any(
        size > 1 and (tensor.shape[0] == 1 or (tensor.shape[0] < 0 and not resizable)) for tensor, size in axes
    )
    batched = [(tensor, size) for tensor, size in axes if by_row or tensor.shape[0] < 0]
    if len({size for _, size in batched}) > 1 or (by_row and any(tensor.shape[0] > 1 for tensor, _ in axes)):
        sizes = ", ".join(f"{size} for `{tensor.name}`" for tensor, size in batched)
        raise bad_request(f"the inputs must agree on their first axis, which is the batch, but came as {sizes}.")
    size = batched[0][1] if batched else 1
    if by_row and size > MAX_RUNS:
        raise too_large(
            f"this model runs once for each row, at most {MAX_RUNS} times, but {size} rows came. Split the batch."
        )
    return size, by_row


def rows(inputs: Sequence[Array], count: int) -> Iterator[list[Array]]:
    for row in range(count):
        yield [values[row : row + 1] if values.ndim else values for values in inputs]


def joined(runs: list[list[Array]]) -> list[Array]:
    """Several runs' outputs along the first axis. An output that has no batch axis gains one."""
    try:
        return [
            np.concatenate(parts) if parts[0].shape[:1] == (1,) else np.stack(parts)
            for parts in zip(*runs, strict=True)
        ]
    except ValueError:
        raise bad_request(
            "the rows gave outputs of different shapes, which cannot be joined. Send them one by one."
        ) from None


def pays_and_keeps_rows_apart(
    inputs: Sequence[Tensor], execute: Callable[[Sequence[Sequence[Array]]], list[list[Array]]]
) -> bool:
    """Whether several requests may run as one. An open first axis may as well be time, or rows may share a scale."""
    if any(each.dtype == "string" for each in inputs) or sum(math.prod(each.shape) for each in inputs) > _LARGEST_ROW:
        return False
    random = Random(0)  # numpy's generators would cost each worker 3 MB
    rows = [[_made_up(tensor, 4.0 ** (row - 2), random) for tensor in inputs] for row in range(_ROWS_TRIED)]
    apart_s = together_s = math.inf
    try:
        for _ in range(3):
            execute(rows[:1])  # for a runtime that must change its size back, which lone jobs never make it do
            started = time.process_time()
            apart = [execute([row])[0] for row in rows]
            middle = time.process_time()
            if middle - started > _LONGEST_TRIAL_S:
                return False
            together = execute(rows[:3]) + execute(rows[3:])  # as in service, where each batch has another size
            apart_s, together_s = min(apart_s, middle - started), min(together_s, time.process_time() - middle)
    except InferenceError:
        return False
    telling = not all(_same(apart[0], outputs) for outputs in apart)
    return telling and all(map(_same, apart, together)) and apart_s > _LEAST_GAIN * together_s


def _made_up(tensor: Tensor, scale: float, random: Random) -> Array:
    levels = np.frombuffer(random.randbytes(math.prod(tensor.shape)), np.uint8).reshape(tensor.shape)
    if "float" in tensor.dtype:
        return np.asarray((levels / 64 - 1.5) * scale, tensor.dtype)
    return np.asarray(levels % (128 if tensor.dtype.endswith("int8") else 2), tensor.dtype)


def _same(theirs: Sequence[Array], ours: Sequence[Array]) -> bool:
    """To the rounding of sums that are taken in another order."""
    return all(
        a.shape == b.shape
        and bool(np.all(np.abs(a - b) <= 1e-5 * np.abs(a).max(initial=0) if a.dtype.kind == "f" else a == b))
        for a, b in zip(theirs, ours, strict=True)
    )

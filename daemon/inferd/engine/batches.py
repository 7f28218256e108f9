"""The first axis is the batch. A model that cannot be resized along it is run once for each row."""

from collections.abc import Iterator, Sequence

import numpy as np

from inferd.core.model_info import TensorInfo
from inferd.errors import bad_request, too_large
from inferd.inputs import Array
from inferd.tasks.base import MAX_RUNS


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

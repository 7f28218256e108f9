"""Spells a TFLite sound model's spectrum as products of matrices. The runtime's own transform is half of YAMNet's time.

A frame is laid out as a matrix. Its columns are transformed, and then its rows, as Cooley and Tukey do it.
"""

from typing import Any

import numpy as np

from inferd.optimize.graph import Array, Graph, GraphTensor, Operator
from inferd.optimize.tflite import options

_LENGTHS = {2**power for power in range(4, 13)}


def spectrum_by_products(graph: Graph) -> bool:
    """For the magnitudes of a transform along the last axis, whose frames come at its own length."""
    changed, makers = False, graph.makers()
    for magnitude in graph.named("COMPLEX_ABS"):
        transform = makers.get(magnitude.inputs[0])
        while transform and transform.name in ("RESHAPE", "SQUEEZE"):
            transform = makers.get(transform.inputs[0])
        if transform is None or transform.name != "RFFT2D" or (lengths := graph.constant(transform.inputs[1])) is None:
            continue
        *_, height, length = graph.shape(transform.inputs[0])
        if lengths.tolist() == [height, length] and height == 1 and length in _LENGTHS:
            graph.swap(magnitude, *_magnitudes(graph, transform.inputs[0], magnitude.outputs[0], length))
            changed = True
    return changed


def _magnitudes(graph: Graph, source: int, target: int, length: int) -> list[Operator]:
    rows = 2 ** (length.bit_length() // 2)
    columns, frames = length // rows, int(np.prod(graph.shape(source))) // length
    kept, operators = columns // 2 + 1, list[Operator]()

    def then(name: str, shape: tuple[int, ...], *more: int, settings: Any = None, of: int | None = None) -> int:
        """A further operator, whose first input is the latest output unless `of` names another."""
        first = of if of is not None else operators[-1].outputs[0] if operators else source
        operators.append(Operator(name, [first, *more], [graph.add(GraphTensor(shape, "float32"))], settings))
        return operators[-1].outputs[0]

    def reshape(*shape: int) -> int:
        return then("RESHAPE", shape, graph.integers(shape))

    def transpose(*order: int) -> int:
        shape = graph.shape(operators[-1].outputs[0])
        return then("TRANSPOSE", tuple(shape[axis] for axis in order), graph.integers(order))

    def cut(of: int, start: int, count: int) -> int:
        return then("SLICE", (frames, count), graph.integers([0, start]), graph.integers([frames, count]), of=of)

    down, across = map(graph.floats, _waves(rows, columns, kept))
    reshape(frames, rows, columns)
    transpose(0, 2, 1)
    then("FULLY_CONNECTED", (frames * columns, 2 * rows), down, -1, settings=options("FullyConnected"))
    reshape(frames, 2 * columns, rows)
    transpose(2, 0, 1)
    parts = then("BATCH_MATMUL", (rows, frames, 2 * kept), across, settings=options("BatchMatMul"))
    then("MUL", (rows, frames, 2 * kept), parts, settings=options("Mul"))
    transpose(1, 2, 0)
    squares, bins = reshape(frames, 2 * kept * rows), length // 2 + 1
    real = cut(squares, 0, bins)
    cut(squares, kept * rows, bins)
    then("ADD", (frames, bins), real, settings=options("Add"))
    last = graph.reshape(then("SQRT", (frames, bins)), target)
    return [*operators, last]


def _waves(rows: int, columns: int, kept: int) -> tuple[Array, Array]:
    """The weights down the columns, and for each frequency of those the weights across. Real parts come first."""
    row, column = np.arange(rows), np.arange(columns)
    down = np.exp(-2j * np.pi * np.outer(row, row) / rows)
    bins = row[:, None, None] + rows * np.arange(kept)
    across = np.exp(-2j * np.pi * bins * column[:, None] / (rows * columns))
    from_parts = np.stack([across, 1j * across], 2).reshape(rows, 2 * columns, kept)
    return np.vstack([down.real, down.imag]), np.dstack([from_parts.real, from_parts.imag])

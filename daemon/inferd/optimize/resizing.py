"""Gives a graph inputs of other sizes, and works out every shape that follows.

An axis is a product of factors, so that a height is still known as one after a reshape has joined it to a width. A
result that is wrong fails in the runtime or in the trial.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from inferd.optimize.graph import Array, Declined, Graph, Operator

_RESHAPING = ("RESHAPE", "SQUEEZE", "UNSQUEEZE", "FLATTEN", "EXPANDDIMS")
_PRODUCTS = ("MATMUL", "BATCHMATMUL", "FULLYCONNECTED")
_JOINING = ("CONCAT", "CONCATENATION")
_PAIRWISE = ("ADD", "SUB", "MUL", "DIV", "POW", "MAX", "MAXIMUM", "MIN", "MINIMUM", *_JOINING)
_SELECTING = ("TOPK", "GATHER", "NONMAX", "NONZERO", "REDUCE", "ARGMAX", "MEAN", "SUM", "GLOBAL", "SHAPE")


class Factor(NamedTuple):
    old: int
    new: int
    # Where a few cells stand for a whole map: for each new place, a slot or -1, and its old place as a constant, a
    # multiple of the row of that slot's cell, and a multiple of its column.
    origins: Array | None = None

    @property
    def moves(self) -> bool:
        return self.old != self.new or self.origins is not None


Axis = tuple[Factor, ...]
Shape = tuple[Axis, ...]


def fixed(sizes: Sequence[int]) -> Shape:
    return tuple((Factor(size, size),) for size in sizes)


def resize(graph: Graph, inputs: Mapping[int, Shape]) -> dict[int, Shape]:
    """Edits the graph. Gives the constants that have an axis which changed: the caller must find them new values."""
    shapes, constants = dict(inputs), {}
    makers, computed = graph.makers(), graph.computed()
    changed = []
    for operator in [*graph.operators]:
        if not any(index in shapes for index in operator.inputs):
            continue
        for index in (each for each in operator.outputs if each >= 0):
            if any(map(_moves, shape := _output(graph, operator, shapes, graph.shape(index)))):
                shapes[index] = shape
        changed.append(operator)
        for place, index in enumerate(operator.inputs if operator.kind in _PAIRWISE else ()):
            if index >= 0 and index not in computed and (beside := _beside(graph, index, shapes, operator)):
                operator.inputs[place], source = _own_copy(graph, index, makers)
                shapes[operator.inputs[place]] = shapes[source] = constants[source] = beside
    for index, shape in shapes.items():
        graph.tensors[index].shape = tuple(math.prod(factor.new for factor in axis) for axis in shape)
    for operator in changed:
        if operator.outputs[0] in shapes:
            graph.restate(operator)
    return constants


def merged(factors: Sequence[Factor]) -> Factor:
    def both(outer: Factor, inner: Factor) -> Factor:
        origins = None
        if outer.origins is not None or inner.origins is not None:
            first, second = _origins(outer)[:, None], _origins(inner)[None]
            origins = first * inner.old + second
            origins[..., 0] = np.maximum(first[..., 0], second[..., 0])
            origins = origins.reshape(-1, 4)
        return Factor(outer.old * inner.old, outer.new * inner.new, origins)

    return reduce(both, factors, Factor(1, 1))


def _origins(factor: Factor) -> Array:
    if factor.origins is not None:
        return factor.origins
    return np.array([(-1, place, 0, 0) for place in range(factor.new)], np.int64)


def _moves(axis: Axis) -> bool:
    return any(factor.moves for factor in axis)


def _old(axis: Axis) -> int:
    return math.prod(factor.old for factor in axis)


def _output(graph: Graph, operator: Operator, shapes: Mapping[int, Shape], sizes: Sequence[int]) -> Shape:
    kind = operator.kind
    given = [shapes.get(index) or fixed(graph.shape(index)) for index in operator.inputs if index >= 0]
    moving = [shapes[index] for index in operator.inputs if index in shapes]
    if kind in _RESHAPING:
        return _regrouped(given[0], sizes)
    if kind == "TRANSPOSE":
        return tuple(given[0][axis] for axis in graph.permutation(operator))
    if kind in _PRODUCTS:
        turned = graph.transposed(operator)
        left, right = (each[:-2] + each[:-3:-1] if turn else each for each, turn in zip(given, turned, strict=False))
        stacks = [max(pair, key=_old) for pair in zip_longest(left[-3::-1], right[-3::-1], fillvalue=())]
        return _regrouped((*stacks[::-1], *left[-2:-1], right[-1]), sizes)
    if all(len(shape) != len(sizes) for shape in moving) and kind not in _PAIRWISE:
        return _in_order(moving[0], sizes)
    axes = []
    for axis, size in enumerate(sizes, -len(sizes)):
        sources = [shape[axis] for shape in moving if len(shape) >= -axis and _moves(shape[axis])]
        if like := next((source for source in sources if _old(source) == size), None):
            axes.append(like)
        elif not sources or kind.startswith(_SELECTING):
            axes.append((Factor(size, size),))
        elif kind in _JOINING:
            axes.append((_joined([merged(shape[axis]) for shape in given if len(shape) == len(sizes)]),))
        else:
            axes.append((_scaled(merged(sources[0]), size),))
    return tuple(axes)


def _scaled(factor: Factor, size: int) -> Factor:
    """Through a stride or an enlargement, which are powers of two, and any margin."""
    if factor.origins is not None:
        raise Declined("its end mixes cells")
    return Factor(size, size - round((factor.old - factor.new) * 2.0 ** round(math.log2(size / factor.old))))


def _joined(parts: Sequence[Factor]) -> Factor:
    origins = None
    if any(part.origins is not None for part in parts):
        starts = np.cumsum([0, *(part.old for part in parts)])
        origins = np.concatenate(
            [np.add(_origins(part), (0, start, 0, 0)) for part, start in zip(parts, starts, strict=False)]
        )
    return Factor(sum(part.old for part in parts), sum(part.new for part in parts), origins)


def _in_order(source: Shape, sizes: Sequence[int]) -> Shape:
    """For an operator that adds or drops axes."""
    axes, start = [], 0
    for size in sizes:
        place = next((at for at in range(start, len(source)) if _old(source[at]) == size), None)
        axes.append((Factor(size, size),) if place is None else source[place])
        start = start if place is None else place + 1
    return tuple(axes)


def _regrouped(source: Shape, sizes: Sequence[int]) -> Shape:
    waiting: list[Factor] = []
    for factor in (factor for axis in reversed(source) for factor in reversed(axis)):
        joins = waiting and not (factor.moves or waiting[-1].moves)
        waiting.append(merged([factor, waiting.pop()]) if joins else factor)
    axes = []
    for size in sizes:
        axis: list[Factor] = []
        while (lacking := size // _old(tuple(axis))) > 1:
            factor = waiting.pop() if waiting else Factor(0, 0)
            if factor.old and lacking % factor.old:
                inner, spare = divmod(factor.old, lacking)
                if spare or factor.new % inner or factor.origins is not None:
                    factor = Factor(0, 0)
                else:
                    waiting.append(Factor(inner, inner))
                    factor = Factor(lacking, factor.new // inner)
            if not factor.old:
                raise Declined("it has a reshape that mixes cells with channels")
            axis.append(factor)
        axes.append(tuple(axis))
    return tuple(axes)


def _beside(graph: Graph, constant: int, shapes: Mapping[int, Shape], operator: Operator) -> Shape | None:
    """A constant's shape, if it has an axis of the operator's output that changed."""
    output, sizes = shapes.get(operator.outputs[0], ()), graph.shape(constant)
    pairs = [*zip(output[len(output) - len(sizes) :], sizes, strict=False)]
    shape = tuple(axis if _old(axis) == size else (Factor(size, size),) for axis, size in pairs)
    return shape if any(map(_moves, shape)) else None


def _own_copy(graph: Graph, index: int, makers: Mapping[int, Operator]) -> tuple[int, int]:
    """A copy of a constant for one operator, and the tensor that holds its values, which may have to be converted."""
    copy = source = graph.like(index)
    if maker := makers.get(index):
        source = graph.like(maker.inputs[0])
        graph.operators.insert(
            0, Operator(maker.name, [source, *maker.inputs[1:]], [copy], maker.options, maker.version)
        )
    if graph.constant(source) is None:
        raise Declined("it has anchors that are computed")
    return copy, source

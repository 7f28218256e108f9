"""Cuts a one-stage detector where its last convolutions end, in a map for each stride. `stages` runs the pieces.

What comes before works on a picture of any proportions. What comes after, the tail, makes a row of each cell by itself,
so it need run only on the cells that have a score. So do the branches that give those cells' boxes and keypoints.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from inferd.optimize.artifact import Anchors, FewCells, Level, MapForm, Maps, Size
from inferd.optimize.graph import Array, Declined, Graph, Operator
from inferd.optimize.resizing import Factor, Shape, fixed, merged, resize

_CONVOLUTIONS = ("CONV", "CONV2D", "DEPTHWISECONV2D")
_CONVERTERS = ("QUANTIZE", "DEQUANTIZE", "QUANTIZELINEAR", "DEQUANTIZELINEAR")
_CELLWISE = ("LOGISTIC", "SIGMOID", "MUL", "ADD", "RELU", "RELU6", "CLIP", "HARDSWISH", "LEAKYRELU", *_CONVERTERS)
_SLOTS = 72, 312  # of all levels together: for most pictures, and more than the 300 that an end-to-end tail chooses
_NO_SCORE = -30.0  # a logit
_HIGHEST_NO_SCORE = -6.0  # an 8-bit map must reach this low
_LEAST_BRANCH_SHARE = 0.06  # of the products, under which running it apart costs more than it saves

Run = Callable[[Graph], list[Array]]  # gives a graph's outputs for a probe


def picture_axes(graph: Graph) -> tuple[int, int]:
    shape = graph.shape(graph.inputs[0])
    if len(graph.inputs) > 1 or len(shape) != 4 or shape[0] != 1:
        raise Declined("its input is not one picture")
    return (1, 2) if shape[3] <= 4 else (2, 3)


def cuts(graph: Graph, prunes: bool, run: Run) -> Iterator[tuple[Graph, Maps]]:
    """Main models with their heads, from the one that should save most to the one that is surest to be right."""
    size: Size = tuple(graph.shape(graph.inputs[0])[axis] for axis in picture_axes(graph))  # type: ignore[assignment]
    planes = [index for index in graph.outputs if _is_map(graph, index, size)]
    tables = [index for index in graph.outputs if index not in planes]
    levels = _levels(graph, tables, size, run)
    maps = [index for level in levels for index in level]
    tail = graph.part(maps, tables)
    plain = Maps(
        graph.planar,
        size,
        [Level([_form(graph, index) for index in level], len(level) - 1) for level in levels],
        [_form(graph, index) for index in planes],
        [[*tables, *planes].index(index) for index in graph.outputs],
        tail.stored(),
    )
    whole = graph.part(graph.inputs, [*maps, *planes])
    if prunes and (pruned := _pruned(graph, plain, levels, tables)):
        if branched := _branched(whole, pruned, levels, planes):
            yield branched
        yield whole, pruned
    yield whole, plain


def _is_map(graph: Graph, index: int, size: Size) -> bool:
    cells = graph.cells(index) if len(graph.shape(index)) == 4 else (0, 0)
    stride = size[0] // max(cells[0], 1)
    return stride in (2, 4, 8, 16, 32, 64) and (cells[0] * stride, cells[1] * stride) == size


def _levels(graph: Graph, tables: Sequence[int], size: Size, run: Run) -> list[list[int]]:
    """The maps that the tail begins with, by stride. That with the lowest values, which are scores, comes first."""
    makers, users, computed = graph.makers(), graph.users(), graph.computed()
    found, seen, waiting = [], set(), [*tables]
    while waiting:
        if (index := waiting.pop()) in seen or index not in computed:
            continue
        seen.add(index)
        if index not in makers:
            raise Declined("its end reads the picture itself")
        if makers[index].kind in _CONVOLUTIONS and _is_map(graph, index, size):
            while graph.planar and [each.kind in _CONVERTERS for each in users[index]] == [True]:
                index = users[index][0].outputs[0]  # ONNX's 8-bit convolution is a float one between converters
            found.append(index)
        else:
            waiting += makers[index].inputs
    if not found or (graph.planar and any(graph.tensors[index].dtype != "float32" for index in found)):
        raise Declined("it has no maps")
    means = [graph.tensors[i].real(v).mean() for i, v in zip(found, run(graph.part(graph.inputs, found)), strict=True)]
    by_cells = defaultdict(list)
    for _, index in sorted(zip(means, found, strict=True)):
        by_cells[graph.cells(index)].append(index)
    levels = [by_cells[cells] for cells in sorted(by_cells, reverse=True)]
    if any(graph.tensors[first].real(np.array(_form(graph, first).lowest)) > _HIGHEST_NO_SCORE for first, *_ in levels):
        raise Declined("its scores cannot be nothing")
    return levels


def _form(graph: Graph, index: int) -> MapForm:
    tensor = graph.tensors[index]
    return MapForm(tensor.shape, tensor.dtype, np.iinfo(tensor.dtype).min if "int" in tensor.dtype else _NO_SCORE)


def _pruned(graph: Graph, head: Maps, levels: list[list[int]], tables: list[int]) -> Maps | None:
    chooses = any(each.kind.startswith(("TOPK", "NONMAX")) for each in graph.operators)
    try:
        few = [_few_cells(graph, levels, tables, slots) for slots in _SLOTS[chooses:]]
    except Declined:
        return None
    rows_in_one = all(len(level) == 1 for level in levels)  # as YOLOv5 has them
    scored = [
        replace(old, quantization=graph.tensors[level[0]].quantization, fields=rows_in_one * graph.shape(tables[0])[-1])
        for old, level in zip(head.levels, levels, strict=True)
    ]
    if any(each.maps[0].shape[1 if graph.planar else 3] % (each.fields or 1) or 0 < each.fields < 6 for each in scored):
        return None
    return replace(head, levels=scored, few=few)


def _few_cells(graph: Graph, levels: list[list[int]], tables: list[int], together: int) -> FewCells:
    """A tail whose maps are one cell wide, and whose anchors are inputs."""
    slots, shapes, widths = math.ceil(together / len(levels)), dict[int, Shape](), []
    for number, level in enumerate(levels):
        height, width = graph.cells(level[0])
        rows = np.array([(number * slots + slot, 0, 1, 0) for slot in range(slots)], np.int64)
        cells = (Factor(height, slots, rows),), (Factor(width, 1, np.array([(-1, 0, 0, 1)], np.int64)),)
        shapes |= {index: _with_cells(graph, index, cells) for index in level}
        widths += [width] * slots
    few = graph.part([*shapes], tables)
    constants = resize(few, shapes)
    anchors = [_anchors(few, index, shape, np.array(widths)) for index, shape in constants.items()]
    return FewCells(slots, few.part([*shapes, *constants], tables).stored(), anchors)


def _with_cells(graph: Graph, index: int, cells: Shape) -> Shape:
    shape = fixed(graph.shape(index))
    return (*shape[:2], *cells) if graph.planar else (shape[0], *cells, shape[3])


def _anchors(graph: Graph, index: int, shape: Shape, widths: Array) -> Anchors:
    tensor, origins = graph.tensors[index], merged([factor for axis in shape for factor in axis]).origins
    assert tensor.values is not None and origins is not None
    slots, bases, by_row, by_column = origins.T
    if (slots < 0).any() or (by_row != by_column * widths[slots]).any():
        raise Declined("its anchors are not by cell")
    return Anchors(tensor.values.tobytes(), tensor.dtype, tensor.shape, np.stack([slots, bases, by_column]).tobytes())


def _branched(whole: Graph, head: Maps, levels: list[list[int]], planes: list[int]) -> tuple[Graph, Maps] | None:
    trunk = whole.part(whole.inputs, [*(level[0] for level in levels), *planes])
    if _products(trunk) > (1 - _LEAST_BRANCH_SHARE) * _products(whole):
        return None
    shared, outputs, branched = trunk.computed(), [], []
    for old, (scores, *others) in zip(head.levels, levels, strict=True):
        branch = whole.part(sorted(shared), others)
        branch.inputs = sorted({index for each in branch.operators for index in each.inputs} & shared)
        branch.any_size, reach = True, _reach(branch)
        outputs += [scores, *(others if reach is None else branch.inputs)]
        if reach is not None:
            old = replace(old, sources=len(branch.inputs), branch=branch.stored(), reach=reach)
        branched.append(old)
    return whole.part(whole.inputs, [*outputs, *planes]), replace(head, levels=branched)


def _products(graph: Graph) -> int:
    def of(conv: Operator) -> int:
        return math.prod(graph.cells(conv.outputs[0])) * max(
            math.prod(graph.shape(i)) for i in conv.inputs[1:] if i >= 0
        )

    return sum(of(each) for each in graph.operators if each.kind in _CONVOLUTIONS)


def _reach(branch: Graph) -> int | None:
    """How many cells away an input's value still counts. None unless every operator looks only nearby."""
    reaches = dict.fromkeys(branch.inputs, 0)
    for operator in branch.operators:
        if before := [reaches[index] for index in operator.inputs if index in reaches]:
            own = branch.reach(operator) if operator.kind in _CONVOLUTIONS else 0
            if own is None or operator.kind not in (*_CONVOLUTIONS, *_CELLWISE):
                return None
            reaches[operator.outputs[0]] = max(before) + own
    same = len({branch.cells(index) for index in reaches}) == 1 and not {*branch.inputs} & {*branch.outputs}
    return max(reaches.values()) if same else None

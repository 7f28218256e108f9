"""Cuts off the part of a detector that matters only where a score reaches the threshold. `stages` runs the pieces."""

import math
from collections.abc import Sequence

import numpy as np
from flatbuffers import flexbuffers

from inferd.formats.description import POST_PROCESS_OPERATOR
from inferd.formats.optimize.artifact import CutHead, Level, PostProcess, YoloBoxes
from inferd.formats.optimize.graph import SAME, Array, Graph, Operator, as_stage, options
from inferd.formats.optimize.rows import cut_yolo_rows

_FEW_ANCHORS = 128
_TILE_CORE = 4  # cells a side that one tile gets right; an object's candidates lie about so close together
_SIDES = 4
_MOVERS = ("RESHAPE", "TRANSPOSE", "CONCATENATION", "STRIDED_SLICE")
_CELLWISE = ("LOGISTIC", "MUL", "ADD", "RELU", "RELU6", "HARD_SWISH", "LEAKY_RELU", "QUANTIZE")


def cut_tail(graph: Graph) -> tuple[Graph, CutHead | None]:
    """The main model, and what follows it."""
    return _cut_post_process(graph) or _cut_yolo_boxes(graph) or cut_yolo_rows(graph) or (graph, None)


def _cut_post_process(graph: Graph) -> tuple[Graph, PostProcess] | None:
    """The operator dequantises, scores and sorts every anchor. Given only the good ones, it gives the same boxes."""
    found, makers, users = graph.named(POST_PROCESS_OPERATOR), graph.makers(), graph.users()
    if len(found) != 1 or any(users[index] for index in found[0].outputs):
        return None
    operator = found[0]
    boxes, scores = (
        makers[index].inputs[0] if index in makers and _only_unsigns(graph, makers[index]) else index
        for index in operator.inputs[:2]
    )
    anchors, shape = graph.constant(operator.inputs[2]), graph.tensors[scores].shape
    if anchors is None or len(shape) != 3 or shape[1] <= _FEW_ANCHORS:
        return None
    every, few = (graph.part([boxes, scores, operator.inputs[2]], operator.outputs) for _ in range(2))
    for index in few.used().difference(operator.outputs):
        *front, _, fields = few.tensors[index].shape
        few.tensors[index].shape = (*front, _FEW_ANCHORS, fields)
    others = [index for index in graph.outputs if index not in operator.outputs]
    head = PostProcess(
        graph.tensors[scores].quantization,
        shape[2] - flexbuffers.Loads(operator.options)["num_classes"],
        anchors.tobytes(),
        as_stage(few),
        as_stage(every),
        [[*operator.outputs, *others].index(index) for index in graph.outputs],
    )
    return graph.part(graph.inputs, [boxes, scores, *others]), head


def _only_unsigns(graph: Graph, operator: Operator) -> bool:
    source, target = graph.tensors[operator.inputs[0]], graph.tensors[operator.outputs[0]]
    return operator.name == "QUANTIZE" and (source.scales, source.zero + 128) == (target.scales, target.zero)


def _cut_yolo_boxes(graph: Graph) -> tuple[Graph, YoloBoxes] | None:
    """YOLOv8 and 11 spend a quarter of their time on the box of every cell, in a branch that only looks nearby.

    At each level the branch gives bins for four distances. Moved about and joined, they meet a softmax, and then a
    convolution that takes the expected bin. The rest makes a box of each cell's distances, and appends the scores.
    """
    makers = graph.makers()
    last = graph.outputs[0] if len(graph.outputs) == 1 else -1
    while last in makers and (makers[last].name == "DEQUANTIZE" or _only_unsigns(graph, makers[last])):
        last = makers[last].inputs[0]
    if last not in makers or makers[last].name != "CONCATENATION":
        return None
    scores, shape = makers[last].inputs[-1], graph.tensors[last].shape
    if len(shape) != 3 or graph.tensors[scores].shape != (1, shape[1] - _SIDES, shape[2]):
        return None
    graph = _scores_apart(graph, scores)
    makers, users = graph.makers(), graph.users()
    for softmax in graph.named("SOFTMAX"):
        following = users[softmax.outputs[0]]
        if len(following) != 1 or following[0].name != "CONV_2D" or graph.constant(following[0].inputs[1]) is None:
            continue
        expectation = following[0]
        distances = expectation.outputs[0]
        if graph.tensors[distances].shape != (1, _SIDES, shape[2], 1):
            continue
        bins = _maps_behind(graph, softmax.inputs[0], 2)
        trunk = graph.part(graph.inputs, [scores]).used()
        branches = [_branch(graph, makers, trunk, index) for index in bins]
        tail = graph.part([distances, scores], graph.outputs)
        if not branches or None in branches or tail.used().intersection(graph.inputs):
            continue
        features, levels = [], []
        for index, (feature, reach) in zip(bins, filter(None, branches), strict=True):
            side, (_, height, width, _) = _TILE_CORE + 2 * reach, graph.tensors[feature].shape
            whole, tile = (
                as_stage(_level(graph.part([feature], [index]), size, softmax, expectation))
                for size in ((height, width), (side, side))
            )
            features.append(feature)
            levels.append(Level(reach, tile if side < min(height, width) else None, whole))
        head = YoloBoxes(graph.tensors[scores].quantization, levels, as_stage(tail))
        return graph.part(graph.inputs, [scores, *features]), head
    return None


def _scores_apart(graph: Graph, scores: int) -> Graph:
    """Exporters join each level's bins to its scores, only to slice them apart again, so that each needs the other."""
    graph = graph.part(graph.inputs, graph.outputs)
    makers = graph.makers()
    while scores in makers and makers[scores].name == "QUANTIZE":
        scores = makers[scores].inputs[0]
    logistic = makers.get(scores)
    if logistic and logistic.name == "LOGISTIC" and (maps := _maps_behind(graph, logistic.inputs[0], 2)):
        _, classes, cells = graph.shape(scores)
        lists = [graph.like(each, shape=(1, math.prod(graph.shape(each)[1:3]), classes)) for each in maps]
        joined, turned = graph.like(maps[0], shape=(1, cells, classes)), graph.like(logistic.inputs[0])
        graph.swap(
            logistic,
            *map(graph.reshape, maps, lists),
            Operator("CONCATENATION", lists, [joined], options("Concatenation", axis=1), 2),
            Operator("TRANSPOSE", [joined, graph.integers([0, 2, 1])], [turned], None, 2),
            logistic,
        )
        logistic.inputs = [turned]
    return graph


def _branch(graph: Graph, makers: dict[int, Operator], trunk: set[int], index: int) -> tuple[int, int] | None:
    """The one tensor of the trunk that `index` is made from, and how many cells away a value of it still counts."""
    if index in trunk:
        return index, 0
    if (maker := makers.get(index)) is None:
        return None
    sources, reach = maker.inputs, 0
    if maker.name in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        settings, (source, weights) = maker.options, (graph.tensors[each] for each in maker.inputs[:2])
        steps = {settings.strideW, settings.strideH, settings.dilationWFactor, settings.dilationHFactor}
        sources, reach = maker.inputs[:1], max(weights.shape[1:3]) // 2
        # With int8 weights and float values, the runtime takes the scale of the values from the whole map.
        if source.dtype != weights.dtype or any(each in makers for each in maker.inputs[1:]):
            return None
        if steps != {1} or (reach and settings.padding != SAME):
            return None
    elif maker.name not in _CELLWISE:
        return None
    behind = [_branch(graph, makers, trunk, each) for each in sources]
    found = [*filter(None, behind)]
    if len(found) < len(behind) or len({feature for feature, _ in found}) != 1:
        return None
    return found[0][0], reach + max(further for _, further in found)


def _level(branch: Graph, size: tuple[int, int], softmax: Operator, expectation: Operator) -> Graph:
    """The branch for a map of this size, going on to its own cells' distances."""
    for index in (*branch.inputs, *(each for operator in branch.operators for each in operator.outputs)):
        branch.tensors[index].shape = (1, *size, branch.tensors[index].shape[3])
    shape = (1, math.prod(size), _SIDES, branch.tensors[softmax.inputs[0]].shape[3])
    logits, shares = (branch.like(index, shape=shape) for index in (softmax.inputs[0], softmax.outputs[0]))
    distances = branch.like(expectation.outputs[0], shape=(*shape[:3], 1))
    branch.operators += [
        branch.reshape(branch.outputs[0], logits),
        Operator("SOFTMAX", [logits], [shares], softmax.options, softmax.version),
        Operator("CONV_2D", [shares, *expectation.inputs[1:]], [distances], expectation.options, expectation.version),
    ]
    branch.outputs = [distances]
    return branch


def _maps_behind(graph: Graph, index: int, cell_axis: int) -> list[int]:
    """The maps [1, height, width, channels] whose cells, in order, lie along `cell_axis` of a tensor. May be none."""
    sources: dict[int, Array] = {}
    origins = _origins(graph, graph.makers(), index, sources)
    if origins is None:
        return []
    cells = np.moveaxis(origins, cell_axis, 0).reshape(origins.shape[cell_axis], -1)
    maps = [*dict.fromkeys((cells[:, 0] >> 32).tolist())]
    if any(sources[each].ndim != 4 or sources[each].shape[3] != cells.shape[1] for each in maps):
        return []
    expected = np.concatenate([sources[each].reshape(-1, cells.shape[1]) for each in maps])
    return maps if np.array_equal(expected, cells) else []


def _origins(graph: Graph, makers: dict[int, Operator], index: int, sources: dict[int, Array]) -> Array | None:
    """Follow operators that only move values. Each value's origin is a tensor's number << 32, plus a place in it."""
    tensor, maker = graph.tensors[index], makers.get(index)
    if maker is None or maker.name not in _MOVERS:
        sources[index] = (np.arange(math.prod(tensor.shape), dtype=np.int64) + (index << 32)).reshape(tensor.shape)
        return sources[index]
    moved = maker.inputs if maker.name == "CONCATENATION" else maker.inputs[:1]
    parts = [part for each in moved if (part := _origins(graph, makers, each, sources)) is not None]
    settings = [values.tolist() for each in maker.inputs[1:] if (values := graph.constant(each)) is not None]
    if len(parts) < len(moved) or not all(graph.tensors[each].is_like(tensor) for each in moved):
        return None
    match maker.name, settings:
        case "RESHAPE", _:
            return parts[0].reshape(tensor.shape)
        case "TRANSPOSE", [order]:
            return parts[0].transpose(order)
        case "CONCATENATION", _ if not maker.options.fusedActivationFunction:
            return np.concatenate(parts, maker.options.axis)
        case "STRIDED_SLICE", [begins, ends, steps]:
            return _sliced(parts[0], maker, [*zip(begins, ends, steps, strict=True)])
    return None


def _sliced(values: Array, operator: Operator, ranges: Sequence[tuple[int, int, int]]) -> Array | None:
    masks = operator.options
    if masks.ellipsisMask or masks.newAxisMask or masks.shrinkAxisMask or masks.offset:
        return None
    cuts = (
        slice(None if masks.beginMask >> axis & 1 else begin, None if masks.endMask >> axis & 1 else end, step)
        for axis, (begin, end, step) in enumerate(ranges)
    )
    return values[tuple(cuts)]

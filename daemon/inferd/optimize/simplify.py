"""Exact replacements for what the runtime is slow at, or leaves outside XNNPACK. Each says whether it changed any."""

import copy

import numpy as np

from inferd.optimize.graph import Graph, GraphTensor, Operator
from inferd.optimize.tflite import VALID, options


def pair_pixels(graph: Graph) -> bool:
    """The int8 kernels take eight channels at a time, and a picture has three.

    Read as half as wide with six channels, it lets a 3 x 3 convolution of stride 2 take six steps instead of nine,
    and a wider one half as many.
    """
    changed, makers = False, graph.makers()
    for conv in graph.named("CONV_2D"):
        # XNNPACK folds a PAD into the convolution right after it, so that has to stay right before.
        pad = makers.get(conv.inputs[0])
        margins = graph.constant(pad.inputs[1]) if pad and pad.name == "PAD" else None
        picture = pad.inputs[0] if pad and margins is not None else conv.inputs[0]
        source, weights = graph.tensors[picture], graph.tensors[conv.inputs[1]]
        settings, (*front, width, channels) = conv.options, source.shape
        if (
            (source.dtype, weights.dtype, weights.zero) != ("int8", "int8", 0)
            or weights.values is None
            or weights.shape[3] != channels
            or (settings.strideW, settings.dilationWFactor) != (2, 1)
            or channels > 4
            or width % 2
            or (weights.shape[2] != 3 if margins is None else margins[3].any() or settings.padding != VALID)
        ):
            continue
        left = 0 if margins is None else int(margins[2, 0])
        unread = left % 2, (left + weights.shape[2]) % 2  # pixels of the first and the last pair that get no weight
        pairs = (weights.shape[2] + sum(unread)) // 2
        padded_width = graph.shape(conv.outputs[0])[2] + pairs - 1
        sides = (left + 1) // 2, padded_width - (left + 1) // 2 - width // 2
        if margins is not None and sides[1] < 0:
            continue
        paired = graph.like(picture, shape=(*front, width // 2, 2 * channels))
        before = [graph.reshape(picture, paired)]
        if margins is not None:
            padded = graph.like(conv.inputs[0], shape=(*graph.shape(conv.inputs[0])[:2], padded_width, 2 * channels))
            before.append(Operator("PAD", [paired, graph.integers([*margins[:2], sides, (0, 0)])], [padded], None, 2))
            paired = padded
        wider = np.pad(weights.values, ((0, 0), (0, 0), unread, (0, 0))).reshape(*weights.shape[:2], pairs, -1)
        graph.swap(conv, *before, conv)
        conv.inputs[:2] = paired, graph.like(conv.inputs[1], shape=wider.shape, values=wider)
        conv.options = copy.copy(settings)
        conv.options.strideW = 1
        changed = True
    return changed


def convert_by_table(graph: Graph) -> bool:
    """XNNPACK leaves a QUANTIZE between uint8 and int8 to slow code. By way of floats, it makes a table of it."""
    changed = False
    for convert in graph.named("QUANTIZE"):
        source, target = graph.tensors[convert.inputs[0]], graph.tensors[convert.outputs[0]]
        if {source.dtype, target.dtype} == {"uint8", "int8"} and source.scales == target.scales:
            real = graph.add(GraphTensor(source.shape, "float32"))
            graph.swap(convert, Operator("DEQUANTIZE", convert.inputs, [real], None, 2), convert)
            convert.inputs, changed = [real], True
    return changed


def pool_by_mean(graph: Graph) -> bool:
    """XNNPACK has no quantised average pool, but it has a mean."""
    changed = False
    for pool in graph.named("AVERAGE_POOL_2D"):
        source, settings = graph.tensors[pool.inputs[0]], pool.options
        if (
            source.dtype == "int8"
            and source.is_like(graph.tensors[pool.outputs[0]])
            and source.shape[1:3] == (settings.filterHeight, settings.filterWidth)
            and settings.padding == VALID
            and not settings.fusedActivationFunction
        ):
            inputs = [pool.inputs[0], graph.integers([1, 2])]
            graph.swap(pool, Operator("MEAN", inputs, pool.outputs, options("Reducer", keepDims=True), 2))
            changed = True
    return changed


def join_slices(graph: Graph) -> bool:
    """A YOLO's blocks cut a map's channels in two, and concatenate both halves with more. The map itself will do."""
    changed, makers = False, graph.makers()
    for join in graph.named("CONCATENATION"):
        halves = [_sliced_channels(graph, makers.get(index)) for index in join.inputs[:2]]
        match halves:
            case [(whole, 0, middle), (same, start, stop)] if (
                (same, start, stop) == (whole, middle, graph.shape(whole)[-1])
                and join.options.axis in (-1, len(graph.shape(whole)) - 1)
                and len(join.inputs) > 2
            ):
                join.inputs[:2], changed = [whole], True
    return changed


def _sliced_channels(graph: Graph, cut: Operator | None) -> tuple[int, int, int] | None:
    """The tensor of which an operator gives a run of channels and nothing else, and that run's start and stop."""
    if cut is None or cut.name != "STRIDED_SLICE" or cut.options.ellipsisMask or cut.options.newAxisMask:
        return None
    whole, part = graph.tensors[cut.inputs[0]], graph.tensors[cut.outputs[0]]
    starts, steps = graph.constant(cut.inputs[1]), graph.constant(cut.inputs[3])
    if starts is None or steps is None or steps.tolist() != [1] * len(whole.shape):
        return None
    start = 0 if cut.options.beginMask >> (len(starts) - 1) & 1 else int(starts[-1])
    plain = part.shape[:-1] == whole.shape[:-1] and part.is_like(whole)
    return (cut.inputs[0], start, start + part.shape[-1]) if plain else None


def join_depthwise(graph: Graph) -> bool:
    """Some exporters spell a depthwise convolution as a split, a convolution for each channel, and a concatenation."""
    changed, makers = False, graph.makers()
    for join in graph.named("CONCATENATION"):
        convs = [makers[index] for index in join.inputs if index in makers and makers[index].name == "CONV_2D"]
        split = makers.get(convs[0].inputs[0]) if len(convs) == len(join.inputs) else None
        if split is None or split.name != "SPLIT" or [conv.inputs[0] for conv in convs] != split.outputs:
            continue
        source, joined, settings = graph.tensors[split.inputs[1]], graph.tensors[join.outputs[0]], convs[0].options
        if (
            source.shape[3] == joined.shape[3] == len(convs)
            and source.dtype == "int8"
            and join.options.axis in (3, -1)
            and not join.options.fusedActivationFunction
            and all(_is_one_channel(graph, conv, convs[0], source, joined) for conv in convs)
        ):
            inputs = [split.inputs[1], _stacked(graph, convs, 1, 3), _stacked(graph, convs, 2, 0)]
            shared = {key: value for key, value in vars(settings).items() if key != "quantizedBiasType"}
            depthwise = options("DepthwiseConv2D", depthMultiplier=1, **shared)
            graph.swap(join, Operator("DEPTHWISE_CONV_2D", inputs, join.outputs, depthwise, 3))
            changed = True
    return changed


def _is_one_channel(graph: Graph, conv: Operator, first: Operator, source: GraphTensor, joined: GraphTensor) -> bool:
    if len(conv.inputs) != 3 or any(graph.constant(index) is None for index in conv.inputs[1:]):
        return False
    channel, weights, bias = (graph.tensors[index] for index in conv.inputs)
    return (
        vars(conv.options) == vars(first.options)
        and weights.shape == (1, *graph.tensors[first.inputs[1]].shape[1:3], 1)
        and (weights.zero, len(weights.scales), len(bias.scales)) == (0, 1, 1)
        and channel.is_like(source)
        and graph.tensors[conv.outputs[0]].is_like(joined)
    )


def _stacked(graph: Graph, convs: list[Operator], place: int, axis: int) -> int:
    parts = [graph.tensors[conv.inputs[place]] for conv in convs]
    values = np.concatenate([part.values for part in parts if part.values is not None], axis)
    return graph.add(
        GraphTensor(values.shape, parts[0].dtype, tuple(part.scales[0] for part in parts), 0, axis, values)
    )

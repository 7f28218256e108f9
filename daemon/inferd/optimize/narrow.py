"""Widens an 8-bit TFLite convolution that has too few channels to fill the runtime's vectors. The sums are the same."""

import math

import numpy as np

from inferd.optimize import trial
from inferd.optimize.graph import Graph, Operator
from inferd.optimize.tflite import options

_MOST_CHANNELS = 8
_LEAST_SHARE = 1 / 16  # of the picture's pixels. A smaller map gains little, and may be one that `maps` looks for
_LEAST_GAIN = 1.15


def pair_outputs(graph: Graph) -> bool:
    """Computes two neighbouring pixels as one of twice the channels, in each layer where this CPU is faster for it."""
    changed, least = False, _LEAST_SHARE * math.prod(graph.cells(graph.inputs[0]))
    for conv in graph.named("CONV_2D", "DEPTHWISE_CONV_2D"):
        if _is_narrow(graph, conv) and math.prod(graph.cells(conv.outputs[0])) >= least:
            before, after = (graph.part(conv.inputs[:1], conv.outputs) for _ in range(2))
            _pair(after, after.operators[0])
            if _is_faster(before, after):
                _pair(graph, conv)
                changed = True
    return changed


def _is_faster(before: Graph, after: Graph) -> bool:
    return trial.speedup(trial.Variant(before), trial.Variant(after), trial.probes(before)[0]) >= _LEAST_GAIN


def _is_narrow(graph: Graph, conv: Operator) -> bool:
    if len(conv.inputs) != 3 or any(graph.constant(index) is None for index in conv.inputs[1:]):
        return False
    source, weights, (_, _, width, channels) = (
        *(graph.tensors[at] for at in conv.inputs[:2]),
        graph.shape(*conv.outputs),
    )
    return (
        (source.dtype, weights.dtype, weights.zero, conv.options.dilationWFactor) == ("int8", "int8", 0, 1)
        and weights.shape[3] == source.shape[3]  # so that it has no groups, and no multiplier
        and weights.shape[2] > 1
        and channels <= _MOST_CHANNELS
        and width % 2 == 0
    )


def _pair(graph: Graph, conv: Operator) -> None:
    """The second pixel's weights lie one stride further along a wider kernel. The padding comes out the same."""
    (source, weights_at, bias_at), (output,) = conv.inputs, conv.outputs
    weights, bias, stride = graph.constant(weights_at), graph.constant(bias_at), conv.options.strideW
    assert weights is not None and bias is not None
    if conv.name == "DEPTHWISE_CONV_2D":
        weights = weights * np.eye(len(bias), dtype=np.int8)[:, None, None]
    wider = np.concatenate([np.pad(weights, ((0, 0), (0, 0), sides, (0, 0))) for sides in ((0, stride), (stride, 0))])
    constants = []
    for index, values in ((weights_at, wider), (bias_at, np.tile(bias, 2))):
        scales = tuple(np.resize(graph.tensors[index].scales, len(values)).tolist())
        constants.append(graph.like(index, shape=values.shape, values=values, scales=scales, axis=0))
    *front, width, channels = graph.shape(output)
    paired = graph.like(output, shape=(*front, width // 2, 2 * channels))
    kept = {key: value for key, value in vars(conv.options).items() if key != "depthMultiplier"}
    settings = options("Conv2D", **kept | {"strideW": 2 * stride})
    graph.swap(conv, Operator("CONV_2D", [source, *constants], [paired], settings, 3), graph.reshape(paired, output))

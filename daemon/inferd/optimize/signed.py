"""Legacy uint8 to int8, whose symmetric weights XNNPACK multiplies much faster.

Activations shift by 128, which is exact. So is each channel of weights that fits in ±127 about its zero point; any
other is rescaled, along with its bias. The model's own inputs and outputs stay uint8.
"""

import numpy as np

from inferd.formats.description import POST_PROCESS_OPERATOR
from inferd.optimize.graph import Declined, Graph, GraphTensor, Operator

_WEIGHTED = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}  # and the axis of their output channels
# Operators that compute the same real values from either type.
_INDIFFERENT = {
    *("ADD", "SUB", "MUL", "LOGISTIC", "TANH", "SOFTMAX", "RELU", "RELU6", "HARD_SWISH", "L2_NORMALIZATION"),
    *("AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN", "ARG_MAX", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
    *("RESHAPE", "SQUEEZE", "TRANSPOSE", "PAD", "SPLIT", "STRIDED_SLICE", "CONCATENATION", "QUANTIZE", "DEQUANTIZE"),
}


def to_int8(graph: Graph) -> bool:
    if not any(graph.tensors[operator.inputs[1]].dtype == "uint8" for operator in graph.named(*_WEIGHTED)):
        return False
    if unknown := {each.name for each in graph.operators} - {*_WEIGHTED, *_INDIFFERENT, POST_PROCESS_OPERATOR}:
        raise Declined(f"it has operators that are not understood: {', '.join(sorted(unknown))}")
    for operator in graph.named(*_WEIGHTED):
        _sign_weights(graph, operator)
    unsigned = {index for index in graph.used() if graph.tensors[index].dtype == "uint8"}
    if any(len(graph.tensors[index].scales) != 1 for index in unsigned):
        raise Declined("it has uint8 tensors without a scale")

    # Those that must stay as they are get a signed twin. The rest change in place.
    post_processed = [index for operator in graph.named(POST_PROCESS_OPERATOR) for index in operator.inputs]
    staying = unsigned.intersection([*graph.inputs, *graph.outputs, *post_processed])
    twins = {index: graph.like(index) for index in sorted(staying)}
    for index in (*(unsigned - staying), *twins.values()):
        _shift(graph.tensors[index])
    operators = [Operator("QUANTIZE", [index], [twins[index]]) for index in graph.inputs if index in twins]
    for operator in graph.operators:
        back = [Operator("QUANTIZE", [twins[index]], [index]) for index in operator.outputs if index in twins]
        if operator.name != POST_PROCESS_OPERATOR:
            operator.inputs = [twins.get(index, index) for index in operator.inputs]
        operator.outputs = [twins.get(index, index) for index in operator.outputs]
        operators += *_rescale_inputs(graph, operator), operator, *back
    graph.operators = operators
    return True


def _shift(tensor: GraphTensor) -> None:
    tensor.dtype, tensor.zero = "int8", tensor.zero - 128
    if tensor.values is not None:
        tensor.values = (tensor.values ^ 128).view(np.int8)


def _sign_weights(graph: Graph, operator: Operator) -> None:
    """Into new tensors, since operators may share the old."""
    source, weights = (graph.tensors[index] for index in operator.inputs[:2])
    if weights.dtype != "uint8":
        return
    axis, biased = _WEIGHTED[operator.name], len(operator.inputs) > 2 and operator.inputs[2] >= 0
    bias = graph.constant(operator.inputs[2]) if biased else np.zeros(weights.shape[axis])
    if weights.values is None or bias is None or source.dtype != "uint8" or not (source.scales and weights.scales):
        raise Declined("it has weights that are not constant, or that meet a tensor of another type")
    centred = weights.values.astype(np.float32) - weights.zero
    others = tuple(other for other in range(centred.ndim) if other != axis)
    stretch = np.maximum(np.abs(centred).max(others, keepdims=True) / 127, 1)
    values, stretch = np.rint(centred / stretch).astype(np.int8), stretch.ravel().astype(np.float64)
    scales = stretch * weights.scales[0]
    bias_scales = tuple((scales * source.scales[0]).tolist())
    operator.inputs[1:] = [
        graph.add(GraphTensor(weights.shape, "int8", tuple(scales.tolist()), 0, axis, values)),
        graph.add(GraphTensor(stretch.shape, "int32", bias_scales, values=np.rint(bias.ravel() / stretch))),
    ]


def _rescale_inputs(graph: Graph, operator: Operator) -> list[Operator]:
    """A uint8 concatenation rescales its inputs; an int8 one does not."""
    rescaling = []
    if operator.name == "CONCATENATION":
        joined = operator.outputs[0]
        for place, index in enumerate(operator.inputs):
            if not graph.tensors[index].is_like(graph.tensors[joined]):
                operator.inputs[place] = graph.like(joined, shape=graph.tensors[index].shape)
                rescaling.append(Operator("QUANTIZE", [index], [operator.inputs[place]]))
    return rescaling

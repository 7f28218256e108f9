"""Makes float convolutions of those that ONNX Runtime's `quantize_dynamic` wrote, which run several times slower."""

import numpy as np

from inferd.optimize.graph import Array, Graph, Operator
from inferd.optimize.onnx import node


def float_convolutions(graph: Graph) -> bool:
    """Each is DynamicQuantizeLinear, ConvInteger, a cast, a product with both scales, and perhaps a sum with a bias."""
    makers, users, changed = graph.makers(), graph.users(), False

    def sole_user(operator: Operator, name: str) -> Operator | None:
        after = users[operator.outputs[0]] if operator.outputs[0] not in graph.outputs else []
        return after[0] if [each.name for each in after] == [name] else None

    def other(operator: Operator, than: int) -> int:
        return operator.inputs[operator.inputs[0] == than]

    for conv in graph.named("ConvInteger"):
        quantizer, cast = makers.get(conv.inputs[0]), sole_user(conv, "Cast")
        if not (quantizer and quantizer.name == "DynamicQuantizeLinear" and cast and (last := sole_user(cast, "Mul"))):
            continue
        scales = makers.get(other(last, cast.outputs[0]))
        if not (scales and scales.name == "Mul" and quantizer.outputs[1] in scales.inputs):
            continue
        stored, scale = graph.constant(conv.inputs[1]), graph.constant(other(scales, quantizer.outputs[1]))
        zero = graph.constant(conv.inputs[3]) if len(conv.inputs) > 3 else np.zeros(1)
        if stored is None or scale is None or zero is None or {scale.size, zero.size} - {1, len(stored)}:
            continue
        by_channel = (-1, *[1] * (stored.ndim - 1))
        constants = [(stored.astype(np.float32) - zero.reshape(by_channel)) * scale.reshape(by_channel)]
        if (add := sole_user(last, "Add")) and _is_bias(bias := graph.constant(other(add, last.outputs[0])), stored):
            constants.append(np.ravel(bias))  # type: ignore[arg-type]
            last = add
        graph.swap(last, node("Conv", [quantizer.inputs[0], *map(graph.floats, constants)], last.outputs, like=conv))
        changed = True
    return changed


def _is_bias(values: Array | None, weights: Array) -> bool:
    return values is not None and values.shape == (1, len(weights), *[1] * (weights.ndim - 2))

"""Cuts a float ONNX convolution's weights, in place of the maps before or after it. Only the order of sums changes."""

import itertools
from dataclasses import replace

from inferd.optimize.graph import Array, Graph, Operator
from inferd.optimize.onnx import node

_ACTIVATIONS = ("Sigmoid", "Mul", "Relu", "LeakyRelu", "HardSigmoid", "HardSwish")


def split_weights(graph: Graph) -> bool:
    """The runtime keeps channels in blocks, and lays a map out afresh both before and after it is split."""
    changed, makers, users = False, graph.makers(), graph.users()
    for split in graph.named("Split"):
        layer = _layer_ending_at(split.inputs[0], makers)
        if not layer or (found := _constants(graph, layer[0])) is None or _axis(split) not in (1, -3):
            continue
        within = [each.outputs[0] for each in layer]
        if {*within} & {*graph.outputs} or any(user not in (*layer, split) for at in within for user in users[at]):
            continue
        ends = itertools.accumulate((graph.shape(index)[1] for index in split.outputs), initial=0)
        parts = []
        for output, (start, stop) in zip(split.outputs, itertools.pairwise(ends), strict=True):
            own = {index: graph.like(output) for index in within[:-1]} | {within[-1]: output}
            inputs = [layer[0].inputs[0], *(graph.floats(values[start:stop]) for values in found)]
            parts.append(replace(layer[0], inputs=inputs, outputs=[own[within[0]]]))
            for each in layer[1:]:
                parts.append(replace(each, inputs=[own[at] for at in each.inputs], outputs=[own[each.outputs[0]]]))
        graph.swap(split, *parts)
        changed = True
    return changed


def convolve_before_enlarging(graph: Graph) -> bool:
    """A detector's neck enlarges a map, joins another, and mixes their channels. A quarter of the cells will do."""
    changed, makers = False, graph.makers()
    for conv in graph.named("Conv"):
        join = makers.get(conv.inputs[0])
        if not (join and join.name == "Concat" and len(join.inputs) == 2 and _axis(join) in (1, -3)):
            continue
        resize, found = makers.get(join.inputs[0]), _constants(graph, conv)
        if not (resize and resize.name == "Resize" and found and graph.reach(conv) == 0):
            continue
        small, large, output = resize.inputs[0], resize.outputs[0], conv.outputs[0]
        channels = graph.shape(large)[1]
        crops = resize.options.attribute("coordinate_transformation_mode").text(4) == "tf_crop_and_resize"
        plain = graph.shape(small)[:2] == graph.shape(large)[:2] and graph.cells(large) == graph.cells(output)
        if not plain or crops or graph.cells(small) >= graph.cells(large):
            continue
        weights, *bias = found
        mixed = graph.like(output, shape=(*graph.shape(output)[:2], *graph.cells(small)))
        enlarged, rest = graph.like(output), graph.like(output)
        enlarge = replace(resize, inputs=[mixed, *resize.inputs[1:]], outputs=[enlarged])
        graph.restate(enlarge)
        graph.swap(
            conv,
            node("Conv", [small, graph.floats(weights[:, :channels])], [mixed]),
            enlarge,
            node("Conv", [join.inputs[1], *(graph.floats(each) for each in (weights[:, channels:], *bias))], [rest]),
            node("Add", [rest, enlarged], [output]),
        )
        changed = True
    return changed


def _layer_ending_at(index: int, makers: dict[int, Operator]) -> list[Operator]:
    """A convolution, and then the operators of any activation, which read nothing else."""
    layer: list[Operator] = []
    while (maker := makers.get(index)) and maker.name in _ACTIVATIONS and len(layer) < 2:
        layer.insert(0, maker)
        index = next((at for at in maker.inputs if at in makers and makers[at].name != "Conv"), maker.inputs[0])
    if maker is None or maker.name != "Conv":
        return []
    within = {each.outputs[0] for each in (maker, *layer)}
    return [maker, *layer] if all(within.issuperset(each.inputs) for each in layer) else []


def _constants(graph: Graph, conv: Operator) -> list[Array] | None:
    """The weights and any bias, of a convolution of maps that has no groups."""
    given = [graph.constant(index) for index in conv.inputs[1:] if index >= 0]
    found = [values for values in given if values is not None and values.dtype == "float32"]
    plain = len(found) == len(given) and found[0].ndim == 4 and found[0].shape[1] == graph.shape(conv.inputs[0])[1]
    return found if plain else None


def _axis(operator: Operator) -> int:
    axis: int = operator.options.attribute("axis").integer(3)
    return axis

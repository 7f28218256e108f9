"""Cuts off an SSD's last operator, which matters only where a score reaches the threshold. `stages` runs it."""

from dataclasses import replace

from flatbuffers import flexbuffers

from inferd.formats.description import POST_PROCESS_OPERATOR
from inferd.optimize.artifact import PostProcess
from inferd.optimize.graph import Graph, Operator

_CROWD = 256
_FEW_ANCHORS = 32, 128, 512


def cut_post_process(graph: Graph) -> tuple[Graph, PostProcess] | None:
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
    if anchors is None or len(shape) != 3 or shape[1] <= _FEW_ANCHORS[0]:
        return None
    tail = graph.part([boxes, scores, operator.inputs[2]], operator.outputs)
    others = [index for index in graph.outputs if index not in operator.outputs]
    head = PostProcess(
        graph.tensors[scores].quantization,
        shape[2] - flexbuffers.Loads(operator.options)["num_classes"],
        anchors.tobytes(),
        anchors.dtype.name,
        tail.stored(),
        {count: _roomy(tail, count).stored() for count in (*_FEW_ANCHORS, shape[1]) if count <= shape[1]},
        [[*operator.outputs, *others].index(index) for index in graph.outputs],
    )
    return graph.part(graph.inputs, [boxes, scores, *others]), head


def _roomy(tail: Graph, anchors: int) -> Graph:
    """Most SSDs are exported to give ten boxes. The operator sizes its own outputs."""
    graph = tail.part(tail.inputs, tail.outputs)
    for index in graph.used().difference(graph.outputs):
        *front, _, fields = graph.tensors[index].shape
        graph.tensors[index].shape = (*front, anchors, fields)
    place, operator = next(pair for pair in enumerate(graph.operators) if pair[1].name == POST_PROCESS_OPERATOR)
    options = flexbuffers.Loads(operator.options)
    options |= {key: max(options.get(key, 0), _CROWD) for key in ("max_detections", "detections_per_class")}
    graph.operators[place] = replace(operator, options=bytes(flexbuffers.Dumps(options)))
    return graph


def _only_unsigns(graph: Graph, operator: Operator) -> bool:
    source, target = graph.tensors[operator.inputs[0]], graph.tensors[operator.outputs[0]]
    return operator.name == "QUANTIZE" and (source.scales, source.zero + 128) == (target.scales, target.zero)

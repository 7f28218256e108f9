"""An ONNX model as a `Graph`, for inputs of one size. Field numbers are those of onnx.proto."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inferd.files.protobuf import ProtoMessage, encode
from inferd.formats.onnx_graph import DTYPES, OnnxGraph, OnnxNode
from inferd.optimize.graph import Array, Declined, Graph, GraphTensor, Operator
from inferd.optimize.respelling import respell
from inferd.runtimes.onnx import open_session, session_options

_CODES = {name: code for code, name in DTYPES.items()}
_NUMBERS = ("float32", "float16", "float64", "uint8", "int8", "int32", "int64", "bool")
_UNFORESEEN = ("NonZero", "NonMaxSuppression", "Unique", "Compress")  # whose outputs' shapes follow from values


@dataclass
class EditedOnnx(Graph):
    format, planar = "onnx", True
    header: bytes = b""  # the model without its graph

    def stored(self) -> bytes:
        model = write(self)
        return respell(model) or model

    def permutation(self, transpose: Operator) -> list[int]:
        given: list[int] = transpose.options.attribute("perm").integers(8)
        return given or [*reversed(range(len(self.shape(transpose.inputs[0]))))]

    def reach(self, conv: Operator) -> int | None:
        steps = [step for name in ("strides", "dilations") for step in conv.options.attribute(name).integers(8)]
        kernel = self.shape(conv.inputs[3 if conv.name == "QLinearConv" else 1])[2:]
        return max(kernel) // 2 if {*steps} <= {1} else None

    def restate(self, operator: Operator) -> None:
        if operator.name == "Reshape" or (operator.name == "Resize" and max(operator.inputs[3:], default=-1) >= 0):
            shape = np.array(self.shape(operator.outputs[0]), np.int64)
            operator.inputs[-1] = self.add(GraphTensor(shape.shape, "int64", values=shape))


def read(data: bytes, shapes: Sequence[tuple[int, ...]]) -> EditedOnnx:
    """The file lacks its tensors' shapes, so a run gives them. What follows from shapes alone becomes a constant."""
    model = ProtoMessage(data)
    source, graph = OnnxGraph(model.message(7)), EditedOnnx(header=model.without(7, 14))
    if len([*source.every_node()]) > len(source.nodes) or model.has(25) or source.message.has(15):
        raise Declined("it has branches, functions or sparse weights")
    numbers: dict[str, int] = {"": -1}
    for name, tensor in source.initializers.items():
        numbers[name] = graph.add(_constant(tensor))
    inputs = [each for each in source.message.messages(11) if each.text(1) not in numbers]
    for each, shape in zip(inputs, shapes, strict=True):
        numbers[each.text(1)] = graph.add(GraphTensor(shape, DTYPES.get(each.message(2).message(1).integer(1), "")))
        graph.inputs.append(numbers[each.text(1)])
    for node in source.nodes:
        if node.operator == "Constant" and node.attribute("value").has(5):
            numbers[node.outputs[0]] = graph.add(_constant(node.attribute("value").message(5)))
            continue
        reads = [numbers[name] for name in node.inputs]
        numbers |= {name: graph.add(GraphTensor((), "float32")) for name in node.outputs if name}
        graph.operators.append(Operator(node.operator, reads, [numbers[name] for name in node.outputs], node))
    graph.outputs = [numbers[each.text(1)] for each in source.message.messages(12)]
    if any(graph.tensors[index].dtype not in ("float32", "uint8", "int8", "int64", "int32") for index in graph.inputs):
        raise Declined("it has an input of an unusual type")
    _measure(graph)
    return graph


def _measure(graph: EditedOnnx) -> None:
    live, unforeseen = set(graph.inputs), set[int]()
    for operator in graph.operators:
        if operator.name in _UNFORESEEN or unforeseen.intersection(operator.inputs):
            unforeseen.update(operator.outputs)
        if live.intersection(operator.inputs) and (operator.name != "Shape" or operator.inputs[0] in unforeseen):
            live.update(operator.outputs)
        if operator.name == "QuantizeLinear":
            zero = [*operator.inputs, -1][2]
            graph.tensors[operator.outputs[0]].dtype = graph.tensors[zero].dtype if zero >= 0 else "uint8"
    makers = {index: each for index, each in graph.makers().items() if index >= 0}
    read = {index for operator in graph.operators if live.intersection(operator.outputs) for index in operator.inputs}
    fixed = sorted(index for index in read - live if index in makers and makers[index].name != "DequantizeLinear")
    sized = sorted(makers.keys() - {*fixed})
    probe = graph.part(graph.inputs, [*makers])
    probe.outputs = [*fixed, *(probe.add(GraphTensor((), "int64")) for _ in sized)]
    probe.operators += (node("Shape", [of], [to]) for of, to in zip(sized, probe.outputs[len(fixed) :], strict=True))
    options = session_options()
    options.graph_optimization_level = type(options.graph_optimization_level)(0)
    feed = {_name(index): np.ones(graph.shape(index), graph.tensors[index].dtype) for index in graph.inputs}
    found = open_session(write(probe), options).run(None, feed)
    for index, values in zip(fixed, found, strict=False):
        graph.tensors[index] = GraphTensor(values.shape, values.dtype.name, values=values)
    for index, shape in zip(sized, found[len(fixed) :], strict=True):
        graph.tensors[index].shape = tuple(shape.tolist())
    graph.operators = [each for each in graph.operators if not {*each.outputs} <= {*fixed}]
    for operator in graph.operators:  # one of whose several outputs is now a constant
        operator.outputs = [graph.like(index, values=None) if index in fixed else index for index in operator.outputs]


def node(name: str, inputs: list[int], outputs: list[int], like: Operator | None = None) -> Operator:
    """With the attributes of `like`."""
    attributes = encode(5, *like.options.message.blobs(5)) if like else b""
    return Operator(name, inputs, outputs, OnnxNode(ProtoMessage(encode(4, name) + attributes)))


def _constant(stored: ProtoMessage) -> GraphTensor:
    shape, dtype = tuple(stored.integers(1)), DTYPES.get(stored.integer(2), "")
    values: Array | None = None
    if dtype in _NUMBERS and (packed := b"".join([*stored.blobs(9), *stored.blobs(4)])):
        values = np.frombuffer(packed, dtype)
    elif "int" in dtype and dtype in _NUMBERS:
        values = np.array(stored.integers(5) + stored.integers(7), dtype)
    values = values.reshape(shape) if values is not None and values.size == math.prod(shape) else None
    return GraphTensor(shape, dtype, values=values, encoded=stored.without(8))


def write(whole: Graph) -> bytes:
    """The weights come first, so that the same model at another size differs in few bytes."""
    graph = whole.part(whole.inputs, whole.outputs)
    assert isinstance(graph, EditedOnnx)
    constants = (_stored(graph.tensors[index], index) for index in sorted(graph.used()))
    nodes = (
        encode(1, *map(_name, each.inputs))
        + encode(2, *map(_name, each.outputs))
        + each.options.message.without(1, 2, 3)
        for each in graph.operators
    )
    inputs = (_input(graph.tensors[index], index, graph.any_size) for index in graph.inputs)
    body = encode(5, *filter(None, constants)) + encode(1, *nodes) + encode(2, "inferd") + encode(11, *inputs)
    body += encode(12, *(encode(1, _name(index)) for index in graph.outputs))
    return graph.header + encode(1, max(ProtoMessage(graph.header).integer(1), 4)) + encode(7, body)


def _name(index: int) -> str:
    return f"t{index}" if index >= 0 else ""


def _stored(tensor: GraphTensor, index: int) -> bytes | None:
    if tensor.encoded is not None:
        return tensor.encoded + encode(8, _name(index))
    if tensor.values is None:
        return None
    fields = encode(1, *tensor.shape) + encode(2, _CODES[tensor.dtype]) + encode(8, _name(index))
    return fields + encode(9, tensor.values.astype(tensor.dtype).tobytes())


def _input(tensor: GraphTensor, index: int, any_size: bool) -> bytes:
    axes = (encode(2, f"side{axis}") if any_size and axis > 1 else encode(1, n) for axis, n in enumerate(tensor.shape))
    kind = encode(1, _CODES[tensor.dtype]) + encode(2, encode(1, *axes))
    return encode(1, _name(index)) + encode(2, encode(1, kind))

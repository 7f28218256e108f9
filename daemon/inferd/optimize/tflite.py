"""A TFLite model as a `Graph`."""

import math
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from inferd.optimize.graph import Array, Declined, Graph, GraphTensor, Operator

SAME, VALID = 0, 1
_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if isinstance(code, int)}
_TYPES = {
    getattr(schema.TensorType, name.upper()): name
    for name in ("float32", "float16", "uint8", "int8", "int16", "int32", "int64", "bool", "complex64")
}


class TfliteGraph(Graph):
    format = "tflite"

    def stored(self) -> bytes:
        return write(self)

    def permutation(self, transpose: Operator) -> list[int]:
        return _listed(self.constant(transpose.inputs[1]))

    def transposed(self, product: Operator) -> tuple[bool, bool]:
        return (product.options.adjX, product.options.adjY) if product.kind == "BATCHMATMUL" else (False, True)

    def reach(self, conv: Operator) -> int | None:
        settings, kernel = conv.options, self.shape(conv.inputs[1])[1:3]
        steps = {settings.strideW, settings.strideH, settings.dilationWFactor, settings.dilationHFactor}
        return max(kernel) // 2 if steps == {1} else None

    def restate(self, operator: Operator) -> None:
        shape = self.shape(operator.outputs[0])
        if operator.kind == "RESHAPE":
            operator.inputs[1:], operator.options = [self.integers(shape)], None
        elif operator.kind.startswith("RESIZE"):
            operator.inputs[1] = self.integers(shape[1:3])
        elif operator.kind in ("TRANSPOSECONV", "SLICE"):
            operator.inputs[2 * (operator.kind == "SLICE")] = self.integers(shape)
        elif operator.kind == "STRIDEDSLICE" and (ends := self.constant(operator.inputs[2])) is not None:
            sizes = self.shape(operator.inputs[0])
            whole = [len(ends) == len(sizes) and size == shape[axis] for axis, size in enumerate(sizes[: len(shape)])]
            if len(whole) == len(ends):
                operator.inputs[2] = self.integers(np.where(whole, sizes, ends))
        elif operator.kind == "FULLYCONNECTED" and (bias := self.constant([*operator.inputs, -1][2])) is not None:
            if bias.any() and len(bias) != shape[-1]:
                raise Declined("it has a bias for each cell")
            operator.inputs[2] = self.like(operator.inputs[2], shape=shape[-1:], values=np.resize(bias, shape[-1]))


def options(kind: str, **fields: Any) -> Any:
    return getattr(schema, f"{kind}OptionsT")(**fields)


def read(data: bytes) -> Graph:
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    if len(model.subgraphs) != 1:
        raise Declined("it has several subgraphs")
    if any(buffer.offset > 1 for buffer in model.buffers):
        raise Declined("its weights lie outside the flatbuffer")
    main = model.subgraphs[0]
    return TfliteGraph(
        [_tensor(tensor, model.buffers[tensor.buffer].data) for tensor in main.tensors],
        [_operator(operator, model.operatorCodes[operator.opcodeIndex]) for operator in main.operators or ()],
        _listed(main.inputs),
        _listed(main.outputs),
    )


def _listed(values: Array | None) -> list[Any]:
    return [] if values is None else list(values.tolist())


def _tensor(stored: Any, data: Array | None) -> GraphTensor:
    if stored.type not in _TYPES or stored.sparsity or stored.isVariable:
        raise Declined("it has a tensor that is sparse, a variable, or of an unusual type")
    tensor = GraphTensor(tuple(_listed(stored.shape)), _TYPES[stored.type])
    if (quantization := stored.quantization) and (scales := _listed(quantization.scale)):
        zeros = set(_listed(quantization.zeroPoint))
        if len(zeros) != 1 or quantization.details:
            raise Declined("it has a tensor that is quantised in an unusual way")
        tensor.scales, tensor.zero, tensor.axis = tuple(scales), zeros.pop(), quantization.quantizedDimension
    if data is not None and len(data):
        tensor.values = data.view(tensor.dtype).reshape(tensor.shape)
    return tensor


def _operator(stored: Any, code: Any) -> Operator:
    if stored.builtinOptions2 or _listed(stored.intermediates):
        raise Declined("it has an operator that is not understood")
    inputs, outputs = _listed(stored.inputs), _listed(stored.outputs)
    name = _OPERATORS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "UNKNOWN")
    if name == "CUSTOM":
        return Operator(code.customCode.decode(), inputs, outputs, bytes(_listed(stored.customOptions)))
    return Operator(name, inputs, outputs, stored.builtinOptions, code.version)


def write(graph: Graph) -> bytes:
    """The tensors are numbered afresh: the inputs, the outputs, then the rest."""
    graph = graph.part(graph.inputs, graph.outputs)
    kept = [*dict.fromkeys([*graph.inputs, *graph.outputs, *sorted(graph.used())])]
    number = {index: place for place, index in enumerate(kept)} | {-1: -1}
    buffers, codes = [schema.BufferT()], dict[tuple[str, int], int]()
    shapes_last = sorted(kept, key=lambda index: math.prod(graph.shape(index)) <= 8)  # see `as_difference`
    tensors = {index: _stored_tensor(graph.tensors[index], f"t{index}", buffers) for index in shapes_last}
    main = schema.SubGraphT(
        tensors=[tensors[index] for index in kept],
        inputs=[number[index] for index in graph.inputs],
        outputs=[number[index] for index in graph.outputs],
        operators=[],
    )
    for operator in graph.operators:
        stored = schema.OperatorT(
            opcodeIndex=codes.setdefault((operator.name, operator.version), len(codes)),
            inputs=[number[index] for index in operator.inputs],
            outputs=[number[index] for index in operator.outputs],
        )
        if isinstance(operator.options, bytes):
            stored.customOptions = np.frombuffer(operator.options, np.uint8)
        elif operator.options is not None:
            stored.builtinOptions = operator.options
            stored.builtinOptionsType = getattr(schema.BuiltinOptions, type(operator.options).__name__[:-1])
        main.operators.append(stored)
    model = schema.ModelT(version=3, operatorCodes=[_code(*code) for code in codes], subgraphs=[main], buffers=buffers)
    builder = _AligningBuilder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class _AligningBuilder(flatbuffers.Builder):  # type: ignore[misc]
    def CreateNumpyVector(self, values: Array) -> Any:
        if values.dtype == np.uint8:
            self.Prep(16, values.nbytes)  # or the runtime copies the weights, and says so
            self.vtables.clear()  # so that nothing among the weights points at what lies beyond them
        return super().CreateNumpyVector(values)


def _stored_tensor(tensor: GraphTensor, name: str, buffers: list[Any]) -> Any:
    stored = schema.TensorT(name=name, shape=list(tensor.shape), type=getattr(schema.TensorType, tensor.dtype.upper()))
    if tensor.scales:
        stored.quantization = schema.QuantizationParametersT(
            scale=np.array(tensor.scales, np.float32),
            zeroPoint=np.full(len(tensor.scales), tensor.zero, np.int64),
            quantizedDimension=tensor.axis,
        )
    if tensor.values is not None:
        stored.buffer = len(buffers)
        buffers.append(schema.BufferT(data=np.frombuffer(tensor.values.astype(tensor.dtype).tobytes(), np.uint8)))
    return stored


def _code(name: str, version: int) -> Any:
    code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
    custom = name if code == schema.BuiltinOperator.CUSTOM else None
    return schema.OperatorCodeT(
        builtinCode=code, deprecatedBuiltinCode=min(code, 127), customCode=custom, version=version
    )

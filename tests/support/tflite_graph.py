"""Builds real .tflite files, operator by operator.

    graph = Graph()
    x = graph.input("x", [1, 4])
    graph.output(graph.op("ADD", [x, graph.constant([1.0])], [1, 4]), "y")
    graph.save(path)

Tensors are numbers within their graph. `quant` is (scale, zero point).
"""

import io
import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


def options(kind, **fields):
    """Builtin options, as in `options("Reducer", keepDims=True)`."""
    value = getattr(schema, f"{kind}OptionsT")()
    for name, field in fields.items():
        assert hasattr(value, name), name
        setattr(value, name, field)
    return value


class Graph:
    def __init__(self, parent=None):
        """With `parent`, a further subgraph of that model; its number is `index`."""
        self.model = parent.model if parent else _empty_model()
        self.index = len(self.model.subgraphs)
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.inputs, self.graph.outputs, self.graph.operators = [], [], [], []
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape, dtype="float32", quant=None, *, name=None, variable=False):
        """-1 in `shape` marks a dynamic axis."""
        tensor = schema.TensorT()
        tensor.name = name or f"tensor_{len(self.graph.tensors)}"
        tensor.type = getattr(schema.TensorType, (dtype if isinstance(dtype, str) else np.dtype(dtype).name).upper())
        tensor.shape = [1 if size < 0 else size for size in shape]
        tensor.shapeSignature = list(shape) if -1 in shape else None
        tensor.isVariable = variable
        if quant:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = [quant[0]], [quant[1]]
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, name, shape, dtype="float32", quant=None):
        self.graph.inputs.append(self.tensor(shape, dtype, quant, name=name))
        return self.graph.inputs[-1]

    def output(self, tensor, name=None):
        self.graph.tensors[tensor].name = name or self.graph.tensors[tensor].name
        self.graph.outputs.append(tensor)
        return tensor

    def constant(self, values, dtype="float32", quant=None):
        values = np.asarray(values, dtype)
        tensor = self.tensor(values.shape, dtype, quant)
        self.graph.tensors[tensor].buffer = self._buffer(values.tobytes())
        return tensor

    def op(self, name, inputs, shape, dtype="float32", quant=None, options=None):
        """An operator with one new output, which it gives."""
        output = self.tensor(shape, dtype, quant)
        self.operator(name, inputs, [output], options)
        return output

    def operator(self, name, inputs, outputs, options=None):
        """A `name` that is not builtin is a custom operator, whose `options` are bytes."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        if code.builtinCode == schema.BuiltinOperator.CUSTOM:
            code.customCode, operator.customOptions = name, np.frombuffer(options or b"", np.uint8)
        elif options:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        operator.opcodeIndex, operator.inputs, operator.outputs = len(self.model.operatorCodes), inputs, outputs
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)

    def signature(self, key, inputs, outputs):
        """`inputs` and `outputs` map names to tensors."""
        signature = schema.SignatureDefT()
        signature.signatureKey, signature.subgraphIndex = key, self.index
        signature.inputs, signature.outputs = (
            [schema.TensorMapT(name=name, tensorIndex=tensor) for name, tensor in side.items()]
            for side in (inputs, outputs)
        )
        self.model.signatureDefs.append(signature)

    def metadata(self, inputs, outputs):
        """A dict for each tensor, with any of `name`, `mean` and `std`, `sample_rate_hz` and `label_file`."""
        buffer = self._buffer(_metadata(inputs, outputs))
        self.model.metadata.append(schema.MetadataT(name="TFLITE_METADATA", buffer=buffer))

    def bytes(self, packed=None):
        """`packed` maps the names of files to zip onto the end to their contents."""
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        file = io.BytesIO(builder.Output())
        if packed:
            with zipfile.ZipFile(file, "a") as archive:
                for name, content in packed.items():
                    archive.writestr(zipfile.ZipInfo(name), content)
        return file.getvalue()

    def save(self, path, packed=None):
        Path(path).write_bytes(self.bytes(packed))
        return Path(path)

    def _buffer(self, data):
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(data, np.uint8)))
        return len(self.model.buffers) - 1


def _empty_model():
    return schema.ModelT(
        version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()], metadata=[], signatureDefs=[]
    )


def flat_table(builder, fields):
    """A table from {field number: an offset, or (type, value)}."""
    builder.StartObject(max(fields, default=0) + 1)
    for slot, value in fields.items():
        kind, value = value if isinstance(value, tuple) else ("UOffsetTRelative", value)
        getattr(builder, f"Prepend{kind}Slot")(slot, value, 0)
    return builder.EndObject()


def flat_vector(builder, offsets):
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()


def _metadata(inputs, outputs):
    builder = flatbuffers.Builder()

    def tensor(name="", mean=None, std=None, sample_rate_hz=None, label_file=None):
        fields = {0: builder.CreateString(name)}
        if mean is not None:
            values = [builder.CreateNumpyVector(np.array(value, "<f4", ndmin=1)) for value in (mean, std)]
            unit = flat_table(builder, {0: ("Uint8", 1), 1: flat_table(builder, dict(enumerate(values)))})
            fields[4] = flat_vector(builder, [unit])
            fields[3] = flat_table(builder, {0: ("Uint8", 2), 1: flat_table(builder, {})})
        if sample_rate_hz:
            audio = flat_table(builder, {0: ("Uint32", sample_rate_hz), 1: ("Uint32", 1)})
            fields[3] = flat_table(builder, {0: ("Uint8", 4), 1: audio})
        if label_file:
            file = flat_table(builder, {0: builder.CreateString(label_file), 2: ("Int8", 2)})
            fields[6] = flat_vector(builder, [file])
        return flat_table(builder, fields)

    sides = [flat_vector(builder, [tensor(**notes) for notes in side]) for side in (inputs, outputs)]
    subgraph = flat_table(builder, {2: sides[0], 3: sides[1]})
    builder.Finish(flat_table(builder, {3: flat_vector(builder, [subgraph])}), b"M001")
    return builder.Output()

"""The nodes and constants of an ONNX graph. Field numbers are those of onnx.proto."""

import struct
from collections import defaultdict
from collections.abc import Iterator

from inferd.core.model_info import Quantization
from inferd.files.protobuf import ProtoMessage

DTYPES = dict(
    enumerate(
        "unknown float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 "  # noqa: SIM905
        "complex64 complex128 bfloat16".split()
    )
)
_PACKING = {"float32": "f", "float16": "e", "uint8": "B", "int8": "b", "uint16": "H", "int16": "h", "int32": "i"}
_BRANCHING = ("If", "Loop", "Scan")


class OnnxNode:
    def __init__(self, message: ProtoMessage) -> None:
        self.message = message
        self.inputs, self.outputs = message.texts(1), message.texts(2)
        self.operator, self.domain = message.text(4), message.text(7)

    def attribute(self, name: str) -> ProtoMessage:
        return next((each for each in self.message.messages(5) if each.text(1) == name), ProtoMessage())


class OnnxGraph:
    def __init__(self, message: ProtoMessage) -> None:
        self.message = message
        self.nodes = [OnnxNode(each) for each in message.messages(1)]
        self.initializers = {each.text(8): each for each in message.messages(5)}
        self.makers = {name: node for node in self.nodes for name in node.outputs}
        self.readers: dict[str, list[OnnxNode]] = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                self.readers[name].append(node)

    def every_node(self) -> Iterator[OnnxNode]:
        """Those of branches and loops too."""
        for node in self.nodes:
            yield node
            for attribute in node.message.messages(5) if node.operator in _BRANCHING else ():
                yield from OnnxGraph(attribute.message(6)).every_node()

    def constant(self, name: str) -> ProtoMessage | None:
        maker = self.makers.get(name)
        if maker is not None and maker.operator == "Constant":
            return maker.attribute("value").message(5)
        return self.initializers.get(name)

    def scalar(self, name: str) -> tuple[float, str] | None:
        """The value and the type of a constant that holds one number."""
        tensor = self.constant(name)
        if tensor is None or set(tensor.integers(1)) - {1} or (dtype := DTYPES.get(tensor.integer(2))) not in _PACKING:
            return None
        packed = b"".join([*tensor.blobs(9), *tensor.blobs(4)])
        if not packed and "int" in dtype:
            return tensor.integer(5), dtype
        code = "<" + _PACKING[dtype]
        return (struct.unpack(code, packed)[0], dtype) if len(packed) == struct.calcsize(code) else None

    def quantization(self, node: OnnxNode) -> tuple[Quantization, str] | None:
        """Of a QuantizeLinear or DequantizeLinear with one scale for its whole tensor: that, and the stored type."""
        scale = self.scalar(node.inputs[1])
        zero = self.scalar(node.inputs[2]) if any(node.inputs[2:]) else (0, "uint8")
        if scale is None or zero is None or not scale[0] > 0:
            return None
        return Quantization(scale[0], int(zero[0])), zero[1]

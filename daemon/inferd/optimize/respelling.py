"""Respells a quantised ONNX model so that the runtime keeps more of it in 8 bits.

Such a model is float operators between DequantizeLinear and QuantizeLinear, and the runtime fuses the patterns that
it knows. Both passes are exact by ONNX's own rules, so they need no trial. Field numbers are those of onnx.proto.
"""

import functools
import platform
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from inferd.core.model_info import Quantization
from inferd.files.protobuf import ProtoMessage, encode
from inferd.formats.onnx_graph import DTYPES, OnnxGraph, OnnxNode

_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_MOVERS = ("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity")
_STORED = {"uint8": 2, "int8": 3}  # ONNX's numbers for them
_INTEGER_CLIP_OPSET = 12


def respell(data: bytes) -> bytes | None:
    """None if there is nothing to gain."""
    model = ProtoMessage(data)
    opset = max((each.integer(2) for each in model.messages(8) if each.text(1) in ("", "ai.onnx")), default=0)
    graph = OnnxGraph(model.message(7))
    if opset < _INTEGER_CLIP_OPSET or len([*graph.every_node()]) > len(graph.nodes):
        return None
    editor = _Editor(graph)
    if platform.machine() == "x86_64":  # whose quick kernels take unsigned values. ARM's take signed ones
        editor.unsign()
    editor.stay_in_8_bits()
    return model.without(7) + encode(7, editor.graph_bytes()) if editor.replaced else None


def with_unsigned_weights(data: bytes, first_only: bool = False) -> bytes:
    """The same model with its int8 weights as uint8, which no processor's kernels saturate on.

    The first convolution is the likeliest to saturate, since it reads a picture's levels, which are large.
    """
    model = ProtoMessage(data)
    graph = OnnxGraph(model.message(7))
    editor, first = _Editor(graph), next((node.inputs for node in graph.nodes if node.operator == "Conv"), [])
    editor.unsign_weights([node for node in graph.nodes if not first_only or node.outputs[:1] == first[1:2]])
    return model.without(7) + encode(7, editor.graph_bytes())


class _Editor:
    def __init__(self, graph: OnnxGraph) -> None:
        self._graph = graph
        self._outputs = {value.text(1) for value in graph.message.messages(12)}
        self.replaced: dict[OnnxNode, OnnxNode] = {}
        self._constants: list[bytes] = []
        converters = (node for node in graph.nodes if node.operator in (_QUANTIZE, _DEQUANTIZE) and not node.domain)
        found = ((node, graph.quantization(node)) for node in converters if any(node.inputs[2:]))
        self._steps = {node: steps for node, steps in found if steps and steps[1] in _STORED}

    def unsign(self) -> None:
        """The runtime makes int8 into uint8 itself, but not where a tensor is moved, or has two readers."""
        for node in self._graph.nodes:
            if node.operator == _QUANTIZE and self._dtype(node) == "int8" and (ends := self._ends(node.outputs[0])):
                for each in (node, *ends):
                    steps = Quantization(self._steps[each][0].scale, self._steps[each][0].zero_point + 128)
                    self._steps[each], each.inputs[2] = (steps, "uint8"), self._constant(steps.zero_point, "uint8")
                    self.replaced[each] = _node(each.operator, each.inputs, each.outputs)

    def unsign_weights(self, nodes: Sequence[OnnxNode]) -> None:
        @functools.cache
        def unsigned(name: str) -> str:
            tensor = self._graph.initializers[name]
            values = np.frombuffer(tensor.blobs(9)[-1], np.int8) if tensor.has(9) else np.array(tensor.integers(5))
            return self._constant(values.reshape(tensor.integers(1)).astype(np.int16) + 128, "uint8")

        signed = {name for name, tensor in self._graph.initializers.items() if tensor.integer(2) == _STORED["int8"]}
        for node in nodes:
            if node.operator == _DEQUANTIZE and len(node.inputs) == 3 and signed.issuperset(node.inputs[::2]):
                inputs = encode(1, unsigned(node.inputs[0]), node.inputs[1], unsigned(node.inputs[2]))
                self.replaced[node] = OnnxNode(ProtoMessage(inputs + node.message.without(1)))

    def stay_in_8_bits(self) -> None:
        """A limit or a margin between like steps needs no floats."""
        makers, readers = self._graph.makers, self._graph.readers
        for node in self._graph.nodes:
            before = makers.get(node.inputs[0]) if node.operator in ("Relu", "Min", "Pad") else None
            after = readers[node.outputs[0]] if before and node.outputs[0] not in self._outputs else []
            if before is None or [before.operator, *(each.operator for each in after)] != [_DEQUANTIZE, _QUANTIZE]:
                continue
            if before not in self._steps or self._steps[before] != self._steps.get(after[0]):
                continue
            if replacement := self._in_8_bits(node, *self._steps[before]):
                operator, settings = replacement
                self.replaced[after[0]] = _node(operator, [before.inputs[0], *settings], after[0].outputs)

    def graph_bytes(self) -> bytes:
        """Without the nodes that nothing reads, which the runtime would run, or the outdated notes on types."""
        wanted, nodes = set(self._outputs), []
        for node in (self.replaced.get(each, each) for each in reversed(self._graph.nodes)):
            if wanted.intersection(node.outputs):
                wanted.update(node.inputs)
                nodes.append(node.message.data)
        kept = self._graph.message.without(1, 13)
        return encode(1, *reversed(nodes)) + kept + encode(5, *self._constants)

    def _dtype(self, node: OnnxNode) -> str | None:
        return self._steps[node][1] if node in self._steps else None

    def _ends(self, name: str) -> list[OnnxNode] | None:
        """The nodes that make floats of an int8 tensor again. None if anything else sees its values."""
        ends, waiting = [], [name]
        for _ in self._graph.nodes:  # a bound, should a damaged graph hold a loop
            if (name := waiting.pop()) in self._outputs:
                return None
            for reader in self._graph.readers[name]:
                if reader.inputs[0] == name and reader.operator in _MOVERS:
                    waiting.append(reader.outputs[0])
                elif reader.operator == _DEQUANTIZE and self._dtype(reader) == "int8":
                    ends.append(reader)
                else:
                    return None
            if not waiting:
                return ends
        return None

    def _in_8_bits(self, node: OnnxNode, steps: Quantization, dtype: str) -> tuple[str, list[str]] | None:
        """An operator that does the same to the stored values, and its further inputs."""
        if node.operator == "Relu":
            idle = steps.zero_point == _ends_of(dtype)[0]
            return ("Identity", []) if idle else ("Clip", [self._constant(steps.zero_point, dtype)])
        if node.operator == "Pad":
            plain = len(node.inputs) == 2 and node.attribute("mode").text(4) in ("", "constant")
            return ("Pad", [node.inputs[1], self._constant(steps.zero_point, dtype)]) if plain else None
        if len(node.inputs) != 2 or (limits := self._real(node.inputs[1])) is None or np.isnan(limits).any():
            return None
        stored = np.clip(np.rint(limits / np.float32(steps.scale)) + steps.zero_point, *_ends_of(dtype))
        return "Min", [self._constant(stored, dtype)]

    def _real(self, name: str) -> NDArray[np.float32] | None:
        """The values of a constant, which may itself be stored in 8 bits."""
        maker = self._graph.makers.get(name)
        steps = self._steps[maker][0] if maker and maker in self._steps and maker.operator == _DEQUANTIZE else None
        tensor = self._graph.constant(maker.inputs[0] if steps and maker else name)
        if tensor is None or not tensor.has(9) or (dtype := DTYPES.get(tensor.integer(2))) not in ("float32", *_STORED):
            return None
        values = np.frombuffer(tensor.blobs(9)[-1], dtype).reshape(tensor.integers(1))
        return np.asarray(steps.real(values) if steps else values, np.float32)

    def _constant(self, values: ArrayLike, dtype: str) -> str:
        name, stored = (
            f"inferd/{len(self._graph.initializers) + len(self._constants)}",
            np.asarray(values).astype(dtype),
        )
        fields = encode(1, *stored.shape), encode(2, _STORED[dtype]), encode(8, name), encode(9, stored.tobytes())
        self._constants.append(b"".join(fields))
        return name


def _ends_of(dtype: str) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _node(operator: str, inputs: Sequence[str], outputs: Sequence[str]) -> OnnxNode:
    return OnnxNode(ProtoMessage(encode(1, *inputs) + encode(2, *outputs) + encode(4, operator)))

"""Takes an ONNX model's convolution weights out of it, so that all workers and canvases map one copy of them.

The runtime lays weights out afresh for the processor, in each session's own memory. So it is made to do that once, and
they become inputs of the model that it then writes. That model's metadata says where each lies.
"""

import os

from inferd.files.protobuf import ProtoMessage, encode
from inferd.formats.onnx_graph import OnnxGraph
from inferd.runtimes.onnx import open_session, session_options
from inferd.util.memory_file import memory_file

_FLOAT, _ALIGNMENT = 1, 64


class SharedWeights:
    def __init__(self) -> None:
        self._offsets: dict[bytes, int] = {}
        self.data = bytearray()

    def taken_from(self, stored: bytes) -> bytes:
        """The model without its weights, for this processor alone. Field numbers are those of onnx.proto."""
        model = ProtoMessage(_as_the_runtime_runs_it(stored))
        graph = OnnxGraph(model.message(7))
        read = {node.inputs[1] for node in graph.nodes if node.operator in ("Conv", "FusedConv")}
        kept, inputs, notes = [], [], []
        for name, tensor in graph.initializers.items():
            if name in read and tensor.integer(2) == _FLOAT and tensor.has(9):
                shape = encode(1, *(encode(1, size) for size in tensor.integers(1)))
                inputs.append(encode(1, name) + encode(2, encode(1, encode(1, _FLOAT) + encode(2, shape))))
                notes.append(encode(1, name) + encode(2, str(self._offset(bytes(tensor.blobs(9)[-1])))))
            else:
                kept.append(tensor.data)
        body = graph.message.without(5) + encode(5, *kept) + encode(11, *inputs)
        return model.without(7, 14) + encode(7, body) + encode(14, *notes)

    def _offset(self, values: bytes) -> int:
        if values not in self._offsets:
            self._offsets[values] = len(self.data)
            self.data += values + bytes(-len(values) % _ALIGNMENT)
        return self._offsets[values]


def _as_the_runtime_runs_it(stored: bytes) -> bytes:
    with os.fdopen(memory_file("inferd-optimized"), "rb") as file:
        options = session_options()
        options.optimized_model_filepath = f"/proc/self/fd/{file.fileno()}"
        open_session(stored, options)
        return file.read()

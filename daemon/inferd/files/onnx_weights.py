"""ONNX models that keep their weights in a second file.

The two are joined when the model is bundled or packed into a release. So its SHA-256 covers the weights, and a worker
never opens a file that a model names. Field numbers are those of onnx.proto.
"""

import re
from collections.abc import Callable
from pathlib import Path

from inferd.errors import InferenceError, excerpt, model_error
from inferd.files.protobuf import DAMAGE, ProtoMessage, encode

ONNX_MAGIC = b"\x08"
_WEIGHTS_NAME = re.compile(r"[^/\\\0]+[._](data|bin|weights|pb)", re.IGNORECASE)
_LARGEST = 2**31 - 1  # bytes in a protocol buffer
_RAW_DATA, _EXTERNAL_DATA, _DATA_LOCATION = 9, 13, 14
# Every way from a model to a tensor: for each kind of message, the kinds that its fields hold.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
_KEY = re.compile(b"location")  # a message without these bytes names no file

Fetch = Callable[[dict[str, str]], bytes | memoryview]


def read_whole(path: str | Path) -> bytes:
    """A file's bytes; of an ONNX model, with its weights inside. Raises `OSError`, or a `model_error`."""
    data = Path(path).read_bytes()
    if not data.startswith(ONNX_MAGIC) or not _KEY.search(data):
        return data
    try:
        return with_weights(data, _WeightFiles(Path(path), len(data)).fetch)
    except InferenceError:
        raise
    except DAMAGE:
        return data  # whoever reads it as a model says what is wrong


def with_weights(data: bytes | memoryview, fetch: Fetch, kind: str = "model") -> bytes:
    """A message in which each tensor that names a file holds `fetch(its location, offset and length)` instead."""
    message = ProtoMessage(data)
    if kind == "tensor":
        if not message.integer(_DATA_LOCATION):
            return bytes(data)
        place = {entry.text(1): entry.text(2) for entry in message.messages(_EXTERNAL_DATA)}
        return message.without(_RAW_DATA, _EXTERNAL_DATA, _DATA_LOCATION) + encode(_RAW_DATA, fetch(place))
    children = _CHILDREN[kind]
    return b"".join(
        encode(number, with_weights(value, fetch, children[number]))
        if number in children and not isinstance(value, int) and _KEY.search(value)
        else encoded
        for number, value, encoded in message.fields
    )


class _WeightFiles:
    def __init__(self, model: Path, size: int) -> None:
        self._model, self._room = model, _LARGEST - size
        self._files: dict[str, memoryview] = {}
        self._taken = 0

    def fetch(self, place: dict[str, str]) -> memoryview:
        name = place.get("location", "").removeprefix("./")
        if name not in self._files:
            self._files[name] = memoryview(self._read(name))
        file, start = self._files[name], int(place.get("offset") or 0)
        end = start + int(place["length"]) if place.get("length") else len(file)
        self._taken += end - start
        # A few tensors may share their bytes, but a small model must not swell without bound.
        if not 0 <= start <= end <= len(file) or self._taken > 4 * sum(map(len, self._files.values())):
            raise model_error(f"{name} does not hold the weights that {self._model} expects; copy both files again")
        return file[start:end]

    def _read(self, name: str) -> bytes:
        path = self._model.parent / name
        folders = (self._model.parent.resolve(), self._model.resolve().parent)  # a model hub's cache links both files
        if not _WEIGHTS_NAME.fullmatch(name) or path.resolve().parent not in folders:
            raise model_error(
                f"{self._model} takes its weights from {excerpt(name)}, outside its bundle. External data must be a "
                "file in the model's own folder, named *.data, *_data, *.bin, *.weights or *.pb. Save the model again"
            )
        if not path.is_file():
            raise model_error(f"{self._model} keeps its weights in {name}, which is missing; put it beside the model")
        self._room -= path.stat().st_size
        if self._room < 0:
            raise model_error(f"{self._model} and its weights come to more than 2 GB; use a smaller model")
        return path.read_bytes()

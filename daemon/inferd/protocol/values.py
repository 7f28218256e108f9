"""Python values to requests, and replies to Python values. numpy is imported only when an array is at hand."""

import base64
import io
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from inferd.core.jobs import Form
from inferd.errors import InferenceError, Status, bad_request
from inferd.protocol.routing import NPY, UNREADABLE, decode, read_routing


def encode_request(data: Any, **keys: Any) -> bytes:
    """A request from a file's bytes or path, the only input, or a mapping of inputs, with any other request keys."""
    keys = {key: value for key, value in keys.items() if value is not None}
    if isinstance(data, str):
        raise TypeError("a str is not an input. Pass a file as a pathlib.Path, and text for a string tensor in a list.")
    if isinstance(data, os.PathLike):
        data = Path(data).read_bytes()
    if isinstance(data, bytes | bytearray | memoryview):
        if not keys:
            return bytes(data)
        keys = _file_keys(bytes(data)) | keys
    elif data is not None:
        keys["inputs"] = _inputs(data)
    return msgspec.msgpack.encode(keys, enc_hook=_plain)


def _file_keys(file: bytes) -> dict[str, Any]:
    """The request object that means what a bare file does."""
    if file.startswith(NPY):
        import numpy as np

        try:
            return {"inputs": _inputs(np.load(io.BytesIO(file)))}
        except (ValueError, EOFError, MemoryError) as error:
            raise bad_request(f"the .npy file cannot be read: {error}. Save it again with numpy.save.") from None
    form, body, _ = read_routing(file)
    if form is Form.FILE:
        return {"image": file}
    try:
        request = decode(form, body)
    except UNREADABLE as error:
        raise bad_request(f"the payload is not a valid request: {error}. Send it whole.") from None
    return request if isinstance(request, dict) else {"inputs": [request]}


def _inputs(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {str(name): _tensor(value) for name, value in data.items()}
    return [_tensor(data)]


def _tensor(value: Any) -> Any:
    """An array holds the tensor's own values. No model takes float64, so that holds real values, as a list does."""
    np = sys.modules.get("numpy")
    if np is None or not isinstance(value, np.ndarray | np.generic):
        return value
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        return {"dtype": "string", "shape": array.shape, "data": array.ravel().tolist()}
    if array.dtype.name == "float64":
        return array.tolist()
    data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return {"dtype": array.dtype.name, "shape": array.shape, "data": data}


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not an input. Pass a file's bytes, a numpy array, a list or a dict.")


def read_reply(payload: bytes) -> dict[str, Any]:
    """A reply as it was sent, whatever its status."""
    return dict(decode(Form.JSON if payload.startswith(b"{") else Form.MSGPACK, payload, dict[str, Any]))


def to_python(reply: dict[str, Any]) -> dict[str, Any]:
    """Raise a failed reply. In any other, make `outputs` and `embedding` arrays, and `mask` bytes."""
    if reply.get("status", Status.OK) != Status.OK:
        raise InferenceError(reply["status"], reply.get("error") or reply["status"])
    if "outputs" in reply:
        reply["outputs"] = {name: _array(t["dtype"], t["shape"], t["data"]) for name, t in reply["outputs"].items()}
    if "embedding" in reply:
        reply["embedding"] = _array("float32", None, reply["embedding"])
    if isinstance(reply.get("mask"), str):
        reply["mask"] = base64.b64decode(reply["mask"])
    return reply


def _array(dtype: str, shape: list[int] | None, data: Any) -> Any:
    import numpy as np

    if isinstance(data, bytes):
        array = np.frombuffer(data, np.dtype(dtype).newbyteorder("<")).copy()
    else:
        array = np.array(data, object if dtype == "string" else dtype)
    return array if shape is None else array.reshape(shape)

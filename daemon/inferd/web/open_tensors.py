"""The Open Inference Protocol's requests and replies, with Triton's binary tensors, as inferd's own. No I/O."""

import math
import struct
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Raw, Struct

from inferd.core.jobs import Outcome
from inferd.core.model_info import ModelInfo
from inferd.errors import bad_request, excerpt, too_large
from inferd.protocol.requests import MAX_AXES, MAX_LISTED_VALUES, MAX_LISTS, MAX_TENSORS
from inferd.protocol.routing import UNREADABLE

RESULT = "result"  # the output that holds a task's result, as JSON
_WHOLE = {f"{sign}int{bits}": f"{sign}int{bits}".upper() for sign in ("", "u") for bits in (8, 16, 32, 64)}
DATATYPES = _WHOLE | {"float16": "FP16", "float32": "FP32", "float64": "FP64", "bool": "BOOL", "string": "BYTES"}
_DTYPES = {datatype: dtype for dtype, datatype in DATATYPES.items()}
_OPTIONS = ("threshold", "max_results", "iou")
_UNSUPPORTED = ("classification", "shared_memory_region")
Parameters = dict[str, str | float | int | bool]


class _Input(Struct):
    name: str
    datatype: str
    shape: Annotated[list[int], Meta(max_length=MAX_AXES)]
    data: Raw = Raw()
    parameters: Parameters = {}


class _Output(Struct):
    name: str
    parameters: Parameters = {}


class _Request(Struct):
    inputs: Annotated[list[_Input], Meta(max_length=MAX_TENSORS)]
    id: str | None = None
    outputs: Annotated[list[_Output], Meta(max_length=MAX_TENSORS)] | None = None
    parameters: Parameters = {}


class _Tensor(Struct):
    dtype: str
    shape: list[int]
    data: Raw


class _Tensors(Struct):
    outputs: dict[str, _Tensor]


class Translated(NamedTuple):
    keys: dict[str, Any]  # of inferd's request
    is_packed: (
        bool  # they are for MessagePack. Otherwise they are for JSON, and the client's lists are passed on unread
    )
    id: str | None
    binary: Mapping[str, bool]  # by each output that is wanted


def read_request(body: bytes, json_length: int | None, info: ModelInfo, has_head: bool) -> Translated:
    """Raises `InferenceError`. A `json_length` of 0 means that the body is the only input's bytes."""
    if json_length == 0:
        return _translated(_bare(len(body), info), memoryview(body), info, has_head)
    try:
        request = msgspec.json.decode(memoryview(body)[:json_length], type=_Request)
    except UNREADABLE as error:
        raise bad_request(f"the body is no request of this protocol: {error!s:.200}. Send it uncompressed.") from None
    return _translated(request, memoryview(body)[len(body) if json_length is None else json_length :], info, has_head)


def _bare(size: int, info: ModelInfo) -> _Request:
    if len(info.inputs) != 1:
        raise bad_request("bare bytes fill one input, and this model has several. Send a JSON header.")
    only = info.inputs[0]
    given = _Input(only.name, DATATYPES[only.dtype], [*map(abs, only.shape)], parameters={"binary_data_size": size})
    return _Request([given], parameters={"binary_data_output": True})


def _translated(request: _Request, rest: memoryview, info: ModelInfo, has_head: bool) -> Translated:
    parameters, asked = request.parameters, request.outputs or []
    for each in (*request.inputs, *asked):
        if key := next((key for key in _UNSUPPORTED if key in each.parameters), None):  # type: ignore[attr-defined]
            raise bad_request(f"the parameter `{key}` is not supported. Leave it out.")
    is_packed = any("binary_data_size" in each.parameters for each in request.inputs)
    inputs: dict[str, Any] = {}
    for given in request.inputs:
        if given.datatype not in _DTYPES or given.name in inputs:
            raise bad_request(f"input {excerpt(given.name)} is repeated, or is none of {', '.join(_DTYPES)}.")
        data, rest = _data(given, rest, is_packed)
        inputs[given.name] = {"dtype": _DTYPES[given.datatype], "shape": given.shape, "data": data}
    if rest:
        raise bad_request(f"{len(rest)} bytes follow the last input. Check each `binary_data_size`.")
    keys: dict[str, Any] = {key: parameters[key] for key in _OPTIONS if key in parameters}
    is_file = [each.datatype for each in request.inputs] == ["BYTES"] and all(
        it.dtype != "string" for it in info.inputs
    )
    keys |= {"image": _only_file(*inputs.values())} if is_file else {"inputs": inputs}
    has_task = (is_file and info.task != "tensors") or has_head or not info.outputs
    names = [each.name for each in asked] or ([RESULT] if has_task else [tensor.name for tensor in info.outputs])
    if names != [RESULT] or any(tensor.name == RESULT for tensor in info.outputs):
        keys |= {"outputs": names, "binary": True, "dequantize": False}
    if isinstance(timeout := parameters.get("timeout"), int | float) and timeout > 0:
        keys["deadline_ms"] = timeout / 1000
    if sequence := parameters.get("sequence_id"):
        ends = {"open": parameters.get("sequence_start", False), "close": parameters.get("sequence_end", False)}
        keys |= {"session": f"v2 {sequence}"} | ends
    usual, own = parameters.get("binary_data_output", False), {each.name: each.parameters for each in asked}
    return Translated(keys, is_packed, request.id, {n: bool(own.get(n, {}).get("binary_data", usual)) for n in names})


def _data(given: _Input, rest: memoryview, is_packed: bool) -> tuple[Any, memoryview]:
    size, called = given.parameters.get("binary_data_size"), f"input {excerpt(given.name)}"
    if size is None and not given.data:
        raise bad_request(f"{called} has neither `data` nor `binary_data_size`. Give one.")
    if size is None:
        if is_packed and len(given.data) > MAX_LISTS:
            raise too_large(f"{called} is a long list beside binary inputs. Send it as binary too.")
        return _decoded(given.data) if is_packed else given.data, rest
    if type(size) is not int or not 0 <= size <= len(rest):
        raise bad_request(f"the `binary_data_size` of {called} is not within the body. Send it whole.")
    return [*_elements(rest[:size], called)] if given.datatype == "BYTES" else rest[:size], rest[size:]


def _decoded(data: Raw) -> Any:
    try:
        return msgspec.json.decode(data)
    except UNREADABLE as error:
        raise bad_request(f"an input's `data` cannot be read: {error!s:.200}.") from None


def _elements(data: memoryview, called: str) -> Iterator[memoryview]:
    for _ in range(MAX_LISTED_VALUES // 64):
        if not data:
            return
        if len(data) < 4 or (end := 4 + int.from_bytes(data[:4], "little")) > len(data):
            raise bad_request(f"an element of {called} is cut short. Send its length as 4 bytes, and then its bytes.")
        yield data[4:end]
        data = data[end:]
    raise too_large(f"{called} has too many elements. Send fewer at a time.")


def _only_file(tensor: dict[str, Any]) -> Any:
    """Bytes, or their base64."""
    data = tensor["data"]
    if isinstance(data, Raw) and bytes(data).count(b'"') == 2:
        data = _decoded(data)
    while isinstance(data, list) and len(data) == 1:
        data = data[0]
    if not isinstance(data, str | memoryview) or math.prod(tensor["shape"]) != 1:
        raise bad_request("a picture or a sound is one element of BYTES. Send one at a time, with the shape [1].")
    return data


def write_reply(asked: Translated, outcome: Outcome, model: str) -> tuple[bytes, list[bytes | memoryview]]:
    """The JSON, and the binary outputs that follow it."""
    codec: Any = msgspec.msgpack if outcome.packed else msgspec.json
    found: dict[str, tuple[str, list[int], Any]] = {}
    if "outputs" in asked.keys:
        for name, it in codec.decode(outcome.body, type=_Tensors).outputs.items():
            kind = Any if it.dtype == "string" else memoryview if outcome.packed else bytes
            data = codec.decode(it.data, type=kind)
            found[name] = it.dtype, it.shape, [data] if isinstance(data, str) else data
    else:
        found[RESULT] = "string", [1], [msgspec.json.encode(outcome.result()).decode()]
    outputs, tails = [], []
    for name, (dtype, shape, data) in found.items():
        output: dict[str, Any] = {"name": name, "datatype": DATATYPES[dtype], "shape": shape}
        if not asked.binary[name]:
            output["data"] = data if dtype == "string" else _listed(data, dtype)
        else:
            texts = map(str.encode, data) if dtype == "string" else None
            tails.append(data if texts is None else b"".join(struct.pack("<I", len(text)) + text for text in texts))
            output["parameters"] = {"binary_data_size": len(tails[-1])}
        outputs.append(output)
    notes = {key: value for key in ("model_sha", "accelerator") if (value := getattr(outcome, key))}
    reply = {"model_name": model, "outputs": outputs, "parameters": notes}
    return msgspec.json.encode(reply if asked.id is None else reply | {"id": asked.id}), tails


def _listed(data: bytes | memoryview, dtype: str) -> tuple[Any, ...]:
    code = dict(zip(DATATYPES, "bhiqBHIQefd?", strict=False))[dtype]
    if (count := len(data) // struct.calcsize(f"<{code}")) > MAX_LISTED_VALUES:
        raise too_large(f"an output has over {MAX_LISTED_VALUES:,} values. Ask for it with `binary_data`.")
    return struct.unpack(f"<{count}{code}", data)

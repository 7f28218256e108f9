"""A request as a worker reads it.

Tensors are decoded with their depth and leaf type known beforehand, and counted first when the payload is large, so a
payload never becomes more Python objects than the limits here allow.
"""

import binascii
import re
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from inferd.core.jobs import Box, Form, Frame, Options
from inferd.core.signals import Window
from inferd.errors import InferenceError, Status, bad_request, excerpt, too_large
from inferd.files.signals import is_wav
from inferd.protocol.routing import MSGPACK_MAPS, NPY, UNREADABLE, Routing
from inferd.util.buffers import Payload
from inferd.util.spelling import suggestion

MAX_AXES = 8
MAX_TENSORS = 256
MAX_LISTED_VALUES = 4_000_000
MAX_LISTS = 1_000_000
NO_OPTIONS = Options()


class Listed(Struct, gc=False):
    """Real values: lists nested `depth` deep, perhaps of unequal lengths, or one value at depth 0."""

    values: Any
    depth: int
    text: bool  # the values are strings


class Stored(Struct, gc=False):
    """A tensor's own values."""

    dtype: str
    shape: tuple[int, ...] | None
    data: Payload | Listed


class Npy(Struct, gc=False):
    file: Payload


class Held(Struct, gc=False):
    """An array that a program in this process holds, with a tensor's own values."""

    values: Any


Given = Listed | Stored | Npy | Window | Held


class SharedPicture:
    """A picture file of which one model takes several crops, and which is decoded for the first of them alone."""

    def __init__(self, file: Payload, crops: tuple[Box, ...]) -> None:
        self.file, self.crops = file, crops
        self.decoded: Any = None


class Pixels(Struct, gc=False):
    """A picture that a program in this process holds: packed rows of red, green and blue."""

    data: Any
    width: int
    height: int


class Request(Struct, gc=False):
    """At most one of `picture`, `audio`, `raw` and `inputs` is set."""

    picture: Payload | SharedPicture | Frame | Pixels | None = None  # bytes are a picture file, or else no known file
    audio: Payload | None = None  # a WAV file
    raw: Payload | None = None  # the only input's own bytes
    inputs: list[Given] | dict[str, Given] | None = None
    options: Options = NO_OPTIONS  # the request's own keys over the job's; None still means the manifest's
    signature: str | None = None
    outputs: list[str | int] | None = None
    dequantize: bool = True
    binary: bool = False
    box_format: str = "corners"
    invoke: bool = True
    reset: bool = False


class _Object(Routing, frozen=True, kw_only=True, forbid_unknown_fields=True):
    image: Raw = Raw()
    inputs: Raw = Raw()
    signature: str | None = None
    outputs: Annotated[list[str | int], Meta(max_length=MAX_TENSORS)] | None = None
    dequantize: bool = True
    binary: bool = False
    box_format: Literal["corners", "center"] = "corners"
    invoke: bool | None = None
    reset: bool = False
    threshold: Annotated[float, Meta(ge=-1e38, le=1e38)] | None = None
    max_results: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None
    classes: Annotated[tuple[str | int, ...], Meta(max_length=65536)] | None = None
    iou: Annotated[float, Meta(ge=0, le=1)] | None = None
    sigma: Annotated[float, Meta(ge=0, le=1e38)] | None = None


class _Tensor(Struct, forbid_unknown_fields=True):
    dtype: str
    data: Raw
    shape: Annotated[tuple[Annotated[int, Meta(ge=0, le=2**31 - 1)], ...], Meta(max_length=MAX_AXES)] | None = None


class _Table(Struct, forbid_unknown_fields=True, gc=False):
    """The usual request to a small model, which is read in one pass."""

    inputs: tuple[Annotated[list[list[int | float | bool]], Meta(min_length=1)]]


_Inputs = Annotated[list[Raw], Meta(max_length=MAX_TENSORS)] | Annotated[dict[str, Raw], Meta(max_length=MAX_TENSORS)]
# Classes stand for the unions wherever a decoder is looked up, because a union is slow to hash.
_UNIONS: dict[type, Any] = {float: int | float | bool, dict: _Inputs}
_OPTION_KEYS = ("threshold", "max_results", "classes", "iou", "sigma")
_JSON_OPENING = re.compile(rb"[\[ \t\r\n]*")
_DATA_URL = re.compile(rb"\s*data:[^,]{0,200},")
_MSGPACK_TEXT = frozenset([*range(0xA0, 0xC0), 0xD9, 0xDA, 0xDB])
_MSGPACK_BYTES = frozenset([0xC4, 0xC5, 0xC6])
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_LARGEST_TABLE = 4096  # bytes
_TABLE_READERS = {Form.JSON: msgspec.json.Decoder(_Table).decode, Form.MSGPACK: msgspec.msgpack.Decoder(_Table).decode}
_read_window = msgspec.msgpack.Decoder(Window).decode
_read_windows = msgspec.msgpack.Decoder(list[Window]).decode
_read_frame = msgspec.msgpack.Decoder(Frame).decode


def read_request(form: Form, payload: Any, options: Options | None = None) -> Request:
    """`options` are defaults beneath the request's own keys. The request may hold views of `payload`."""
    options = options or NO_OPTIONS
    if (read_table := _TABLE_READERS.get(form)) and len(payload) <= _LARGEST_TABLE and payload[:1] != b"[":
        try:
            return Request(inputs=[Listed(read_table(payload).inputs[0], 2, False)], options=options)
        except UNREADABLE:
            pass
    if form is Form.RAW:
        return Request(raw=payload, options=options)
    if form is Form.HELD:
        assert isinstance(payload, Request)
        return payload if options is NO_OPTIONS else Request(payload.picture, options=options)
    if form is Form.FRAME:
        return Request(_read_frame(payload), options=options)
    if form is Form.WINDOW:
        return Request(inputs=[_read_window(payload)], options=options)
    if form is Form.FILE:
        if payload[:6] == NPY:
            return Request(inputs=[Npy(payload)], options=options)
        if is_wav(payload):
            return Request(audio=payload, options=options)
        return Request(payload, options=options)
    reader = _Reader(payload, form is Form.MSGPACK)
    if form is Form.JSON and payload[:1] == b"[":
        return Request(inputs=[reader.listed(payload, "the array")], options=options)
    return reader.request(payload, options)


def read_windows(payload: Payload, options: Options | None) -> list[Request]:
    return [Request(inputs=[window], options=options or NO_OPTIONS) for window in _read_windows(payload)]


def over_limit(limit_bytes: float) -> InferenceError:
    return InferenceError(
        Status.OUT_OF_MEMORY,
        f"this request needs more than {limit_bytes / 2**20:g} MB for its tensors. "
        "Send a smaller one, or raise `limits.max_tensor_mb`.",
    )


@lru_cache(maxsize=128)
def _decoder(packed: bool, kind: Any, lengths: tuple[int | None, ...] = ()) -> Any:
    """Decodes `kind` inside one list for each of `lengths`, where None is any length."""
    kind = _UNIONS.get(kind, kind)
    for length in reversed(lengths):
        kind = list[kind] if length is None else Annotated[list[kind], Meta(min_length=length, max_length=length)]
    return (msgspec.msgpack if packed else msgspec.json).Decoder(kind).decode


class _Reader:
    def __init__(self, payload: Payload, packed: bool) -> None:
        self._packed = packed
        self._large = len(payload) > MAX_LISTS  # each value and each list takes a byte at least
        self._values = self._lists = 0
        if self._large and not packed:
            text = bytes(payload)
            self._count(text.count(b","), text.count(b"[") + text.count(b"{"))

    def request(self, payload: Payload, options: Options) -> Request:
        given: _Object = self._decode(payload, "the request", _Object)
        if own := {key: value for key in _OPTION_KEYS if (value := getattr(given, key)) is not None}:
            options = msgspec.structs.replace(options, **own)
        if given.image and given.inputs:
            raise bad_request("the request has both `image` and `inputs`. Send one of them.")
        only_manages = (given.open or given.close or given.reset) and not (given.image or given.inputs or given.outputs)
        file = self._bytes(given.image, "`image`") if given.image else None
        sound = file is not None and is_wav(file)
        return Request(
            picture=None if sound else file,
            audio=file if sound else None,
            inputs=self._inputs(given.inputs) if given.inputs else None,
            options=options,
            signature=given.signature,
            outputs=given.outputs,
            dequantize=given.dequantize,
            binary=given.binary,
            box_format=given.box_format,
            invoke=not only_manages if given.invoke is None else given.invoke,
            reset=given.reset,
        )

    def listed(self, data: Payload | Raw, what: str) -> Listed:
        view = memoryview(data)
        lengths, leaf = _msgpack_opening(view) if self._packed else _json_opening(view)
        if len(lengths) > MAX_AXES:
            raise bad_request(f"{what} is nested more than {MAX_AXES} deep. A tensor has at most {MAX_AXES} axes.")
        if not (self._packed and self._large):
            return Listed(self._decode(data, what, leaf, (None,) * len(lengths)), len(lengths), leaf is not float)
        values = 1
        for length in lengths:
            self._count(0, values)
            values *= length or 0
        self._count(values, 0)
        return Listed(self._decode(data, what, leaf, tuple(lengths)), len(lengths), leaf is not float)

    def _inputs(self, data: Raw) -> list[Given] | dict[str, Given]:
        inputs = self._decode(data, "`inputs`", dict)
        if isinstance(inputs, list):
            return [self._tensor(value, f"input {position}") for position, value in enumerate(inputs)]
        return {name: self._tensor(value, f"input {excerpt(name)}") for name, value in inputs.items()}

    def _tensor(self, data: Raw, what: str) -> Given:
        first = memoryview(data)[0]
        if not (first in MSGPACK_MAPS if self._packed else first == ord("{")):
            return self.listed(data, what)
        tensor: _Tensor = self._decode(data, what, _Tensor)
        first = memoryview(tensor.data)[0]
        encoded = (first in _MSGPACK_BYTES or first in _MSGPACK_TEXT) if self._packed else first == ord('"')
        read = self._bytes if encoded and tensor.dtype != "string" else self.listed
        return Stored(tensor.dtype, tensor.shape, read(tensor.data, f"the `data` of {what}"))

    def _bytes(self, data: Raw, what: str) -> Payload:
        if self._packed and memoryview(data)[0] in _MSGPACK_BYTES:
            view: memoryview = self._decode(data, what, memoryview)
            return view
        text: bytes = self._decode(data, what, str).encode()
        prefix = _DATA_URL.match(text)
        letters = text[prefix.end() if prefix else 0 :].translate(_URL_SAFE, b" \t\r\n").rstrip(b"=")
        try:
            return binascii.a2b_base64(letters + b"=" * (-len(letters) % 4), strict_mode=True)
        except binascii.Error:
            raise bad_request(
                f"{what} is not base64: {excerpt(text, 40)}. Send the bytes themselves; inferd opens no file or URL."
            ) from None

    def _count(self, values: int, lists: int) -> None:
        self._values += values
        self._lists += lists
        if self._values > MAX_LISTED_VALUES or self._lists > MAX_LISTS:
            raise too_large(
                f"the request lists more than {MAX_LISTED_VALUES:,} values or {MAX_LISTS:,} lists. "
                "Send large tensors as bytes, with `dtype`, `shape` and `data`, or as a .npy file."
            )

    def _decode(self, data: Payload | Raw, what: str, kind: Any, lengths: tuple[int | None, ...] = ()) -> Any:
        try:
            return _decoder(self._packed, kind, lengths)(data)
        except msgspec.ValidationError as error:
            if unknown := re.match(r"Object contains unknown field `(.*)`", str(error), re.DOTALL):
                hint = suggestion(unknown[1], kind.__struct_fields__)
                raise bad_request(f"{what} has an unknown key, {excerpt(unknown[1])}. {hint}") from None
            raise bad_request(f"{what} has a wrong value: {str(error)[:200]}.") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise bad_request(f"{what} is not valid {'MessagePack' if self._packed else 'JSON'}: {error}.") from None
        except RecursionError:
            raise bad_request(f"{what} is nested too deeply. A tensor has at most {MAX_AXES} axes.") from None


def _json_opening(data: memoryview) -> tuple[list[int | None], Any]:
    """One None for each list around the first value, and that value's type."""
    opening = _JSON_OPENING.match(data)
    assert opening is not None
    depth = min(opening[0].count(b"["), MAX_AXES + 1)
    return [None] * depth, str if bytes(data[opening.end() : opening.end() + 1]) == b'"' else float


def _msgpack_opening(data: memoryview) -> tuple[list[int | None], Any]:
    """The length of each list around the first value, and that value's type."""
    lengths: list[int | None] = []
    at = 0
    while at < len(data) and len(lengths) <= MAX_AXES:
        code = data[at]
        if 0x90 <= code <= 0x9F:
            lengths.append(code & 0x0F)
            at += 1
        elif code in (0xDC, 0xDD):
            end = at + (3 if code == 0xDC else 5)
            lengths.append(int.from_bytes(data[at + 1 : end]))
            at = end
        else:
            return lengths, str if code in _MSGPACK_TEXT else bytes if code in _MSGPACK_BYTES else float
        if not lengths[-1]:
            break
    return lengths, float

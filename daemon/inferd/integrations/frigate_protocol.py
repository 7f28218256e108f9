"""The messages of Frigate's zmq detector.

A request is a JSON header, and then a tensor's bytes or a model file. The answer to a tensor is 20 rows of float32:
class, score, top, left, bottom and right, best first, padded with zeros. There is no way to answer with an error.
"""

import math
import struct
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from inferd.core.jobs import Form
from inferd.core.model_info import ModelInfo
from inferd.errors import bad_request, excerpt
from inferd.protocol.bitmap import bitmap
from inferd.protocol.routing import UNREADABLE

ROWS = 20
_ROW = struct.Struct("<6f")
NOTHING = bytes(ROWS * _ROW.size)
# Frigate never asks again after a first "no", so the answer is "yes" even while the node's model is out of service.
MODEL_IS_READY = b'{"model_available":true,"model_loaded":true}'
MODEL_IS_REFUSED = b'{"model_saved":false,"model_loaded":false}'
_ITEM_BYTES = {"uint8": 1, "float32": 4}
_MOST_HEADER_BYTES = 4096
_FRIGATES_DOG = 17  # in its default labelmap, which numbers COCO's 80 classes up to 89
_SEND_PICTURES = "In Frigate's model, leave `input_tensor`, `input_dtype` and `input_pixel_format` at their defaults."


class DetectorHeader(Struct, frozen=True):
    model_request: bool = False
    model_data: bool = False
    shape: Annotated[tuple[Annotated[int, Meta(ge=1, le=65535)], ...], Meta(max_length=8)] = ()
    dtype: str = ""
    model_type: str = ""

    @property
    def picture(self) -> tuple[int, int, bool] | None:
        """The width and height of an 8-bit RGB tensor, and whether it is in planes."""
        match self.dtype, self.shape:
            case "uint8", (1, height, width, 3):
                return width, height, False
            case "uint8", (1, 3, height, width):
                return width, height, True
        return None


def read_header(frame: bytes) -> DetectorHeader:
    try:
        return msgspec.json.decode(frame[:_MOST_HEADER_BYTES], type=DetectorHeader)
    except UNREADABLE as error:
        raise bad_request(f"a message is not of Frigate's zmq detector ({error}). Check who connects.") from None


def job_of(header: DetectorHeader, tensor: bytes, model: ModelInfo) -> tuple[Form, bytes]:
    """8-bit RGB is a picture, which the model's own recipe prepares. Floats must already be the model's very input."""
    came = f"Frigate sent {excerpt(header.dtype, 20)} {list(header.shape)}"
    if math.prod(header.shape) * _ITEM_BYTES.get(header.dtype, 0) != len(tensor) or not tensor:
        raise bad_request(f"{came} in {len(tensor)} bytes, which is no such tensor. {_SEND_PICTURES}")
    if header.picture:
        return Form.FILE, bitmap(tensor, *header.picture)
    if [(one.dtype, one.shape) for one in model.inputs] == [(header.dtype, header.shape)]:
        return Form.RAW, tensor
    takes = " and ".join(f"{one.dtype} {list(one.shape)}" for one in model.inputs)
    raise bad_request(f"{came}, but the model takes {takes}, or any 8-bit RGB picture. {_SEND_PICTURES}")


def advice(header: DetectorHeader, model: ModelInfo) -> str | None:
    """What works, but is probably not what the operator meant."""
    if header.model_type == "ssd" and "dog" in model.labels and model.labels.index("dog") != _FRIGATES_DOG:
        return (
            "the model numbers its classes otherwise than Frigate's default labelmap, so a dog would get another name. "
            "In Frigate's model, set `labelmap_path` to the model's labels and `model_type` to yolo-generic."
        )
    match [one.shape for one in model.inputs], header.picture:
        case [(1, height, width, 1 | 3 | 4) | (1, 1 | 3, height, width)], (*size, _) if size != [width, height]:
            if min(width, height) > 0:
                return (
                    f"Frigate sends pictures of {size[0]} x {size[1]}, which the node scales to the model's size. "
                    f"In Frigate's model, set `width: {width}` and `height: {height}`."
                )
    return None


def rows(detections: Sequence[Mapping[str, Any]]) -> bytes:
    packed = b""
    for found in detections[:ROWS]:
        left, top, right, bottom = found["box"]
        packed += _ROW.pack(found["class"], found["score"], top, left, bottom, right)
    return packed.ljust(len(NOTHING), b"\0")

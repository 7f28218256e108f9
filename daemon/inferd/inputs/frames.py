"""A program's frame as a request's input. An array that fits the model's input is that tensor; any other, a picture."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from inferd import _native
from inferd.core.model_info import TensorInfo
from inferd.errors import InferenceError
from inferd.inputs import Array
from inferd.inputs.tensors import fitted_shape
from inferd.protocol.bitmap import bitmap
from inferd.protocol.requests import Pixels

if TYPE_CHECKING:
    from PIL import Image

_JPEG_QUALITY, _JPEG_LONGEST_SIDE = 95, 65500


def fills(array: Array, inputs: Sequence[TensorInfo]) -> bool:
    """Whether a uint8 array is, as it stands, the model's only input."""
    if len(inputs) != 1 or inputs[0].dtype != "uint8":
        return False
    try:
        fitted_shape(array.shape, inputs[0])
    except InferenceError:
        return False
    return True


def pixels_of(frame: Any) -> Pixels:
    """Of a PIL image or an RGB array."""
    if isinstance(frame, np.ndarray):
        return Pixels(np.ascontiguousarray(frame), frame.shape[1], frame.shape[0])
    image = _upright_rgb(frame)
    return Pixels(image.tobytes(), *image.size)


def picture_file(frame: Any, most_exact_bytes: float) -> bytes:
    """A frame as a file: its exact pixels, or a fine JPEG if those would be too many to send."""
    data, width, height = msgspec.structs.astuple(pixels_of(frame))
    if 3 * width * height <= most_exact_bytes or max(width, height) > _JPEG_LONGEST_SIDE:
        return bitmap(data, width, height)
    return _native.encode_jpeg(data, width, height, _JPEG_QUALITY)


def _upright_rgb(image: "Image.Image") -> "Image.Image":
    """As a node would see the file that the image came from."""
    from PIL import Image, ImageOps  # a program with arrays never pays for Pillow

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip rather than scale
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image.info.pop("transparency", None)
    return image.convert("RGB")

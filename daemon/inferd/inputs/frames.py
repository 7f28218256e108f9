"""A program's frame as a request's input. An array that fits the model's input is that tensor; any other, a picture."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from inferd.core.model_info import TensorInfo
from inferd.errors import InferenceError
from inferd.inputs import Array
from inferd.inputs.tensors import fitted_shape
from inferd.protocol.bitmap import bitmap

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


def picture_file(frame: Any, most_exact_bytes: float = float("inf")) -> bytes:
    """A PIL image or an RGB array as a file: its exact pixels, or a fine JPEG if those would be too many to send."""
    image = Image.fromarray(frame) if isinstance(frame, np.ndarray) else _upright_rgb(frame)
    if 3 * image.width * image.height <= most_exact_bytes or max(image.size) > _JPEG_LONGEST_SIDE:
        return bitmap(image.tobytes(), *image.size)
    file = io.BytesIO()
    image.save(file, "JPEG", quality=_JPEG_QUALITY)
    return file.getvalue()


def _upright_rgb(image: Image.Image) -> Image.Image:
    """As a node would see the file that the image came from."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip rather than scale
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image.info.pop("transparency", None)
    return image.convert("RGB")

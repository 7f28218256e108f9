"""Single pictures: drawing a result on one, and telling whether one differs from its sender's last."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from inferd._native import MotionGate
from inferd.capture.blindness import Blindness
from inferd.capture.watched import Watched
from inferd.core.jobs import Box, Frame
from inferd.drawing import annotate
from inferd.errors import InferenceError
from inferd.inputs import Array
from inferd.inputs.pictures import PictureInput

_LUMA = 256, 192


def annotated(
    picture: bytes | Frame,
    result: Mapping[str, Any],
    size: tuple[int, int],
    zones: Mapping[str, Sequence[Sequence[float]]] | None = None,
    crop: Box | None = None,
) -> Image.Image:
    """The picture is decoded as it was for the model, which has already held it to the limits, so the two agree."""
    upright = np.empty((size[1], size[0], 4), np.uint8)  # as Pillow holds it
    fit = PictureInput(*size, 4, np.uint8, max_megapixels=1e6)
    if isinstance(picture, Frame):
        fit.from_frame(picture, upright, crop)
    else:
        fit.from_file(picture, upright, crop)
    image = Image.new("RGB", size, None)
    image.frombytes(upright.data, "raw", "RGBX")
    return annotate(image, result, zones) if zones or result.keys() - {"image"} else image


def scaled(
    picture: bytes | Frame,
    result: Mapping[str, Any],
    longest_side: int,
    zones: Mapping[str, Sequence[Sequence[float]]] | None = None,
    crop: Box | None = None,
) -> Image.Image:
    """Raises `InferenceError` if the picture cannot be read."""
    left, top, right, bottom = crop or (0, 0, 1, 1)
    whole = max(result["image"]["width"] * (right - left), 1), max(result["image"]["height"] * (bottom - top), 1)
    width, height = (max(1, round(side * min(1, longest_side / max(whole)))) for side in whole)
    return annotated(picture, result, (width, height), zones, crop)


def upright_picture(file: bytes, longest_side: int, max_megapixels: float) -> Array | None:
    """As RGB. None if it cannot be read."""
    try:
        _, size = PictureInput(longest_side, longest_side, 3, np.uint8, max_megapixels=max_megapixels).opened(
            file, None
        )
        return np.asarray(scaled(file, {"image": {"width": size[0], "height": size[1]}}, longest_side))
    except InferenceError:
        return None


class PictureGate:
    """The motion gate for picture files, each of which is decoded only as far as a small grey copy needs."""

    def __init__(self, max_megapixels: float, watched: Watched) -> None:
        self._gate, self._cells = MotionGate(), watched.cells()
        self.blindness = Blindness()
        self._fit = PictureInput(*_LUMA, 1, np.uint8, max_megapixels=max_megapixels)

    def moved(self, file: bytes) -> bool:
        luma = np.empty(_LUMA[::-1], np.uint8)
        try:
            self._fit.from_file(file, luma)
        except InferenceError:
            return True  # so that a worker says what is wrong with it
        if self.blindness.is_due(True, now := time.monotonic()):
            self.blindness.look(luma.reshape(-1).data, *_LUMA, _LUMA[0], 0, now)
        return self._gate.moved(luma, *_LUMA, _LUMA[0], self._cells)

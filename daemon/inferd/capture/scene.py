"""Learns a camera's background, says what stands out from it, and describes boxes for the tracker."""

import mmap
from collections.abc import Sequence
from pathlib import Path

from inferd import _appearance
from inferd.core.appearance import Appearance, Motion
from inferd.core.jobs import Box, Frame
from inferd.errors import InferenceError

_FILE_SIZE = 480, 360  # a picture file is decoded only this far


class Scene:
    """What one stream has seen of one camera or sender."""

    def __init__(self) -> None:
        self._cells = bytearray()
        self._planes: bytes | memoryview | None = None
        self._size = 0, 0
        self._tick = 0

    def take_in(self, picture: Frame | bytes, at: float, max_megapixels: float) -> Motion | None:
        """Take in the picture of the time `at`. None if it cannot be read, which a worker will explain."""
        self._planes = None
        try:
            if isinstance(picture, Frame):
                size = whole = picture.width, picture.height
                self._planes = _mapped(picture)
            else:
                size, (self._planes, whole) = _FILE_SIZE, _decoded(picture, max_megapixels)
            if size != self._size:
                self._cells, self._size = bytearray(_appearance.scene_bytes(*size)), size
            before, self._tick = self._tick, round(at * 10)
            _appearance.update(self._cells, self._planes, *size, min(max(self._tick - before, 0), 255))
        except (InferenceError, OSError, ValueError):
            self._planes = None
            return None
        return Motion(*whole, *_appearance.patches(self._cells, *size))

    def describe(self, boxes: Sequence[Box]) -> list[Appearance]:
        """One for each box of the picture last taken in, or none if that could not be read."""
        if (planes := self._planes) is None:
            return []
        return [Appearance(*_appearance.describe(self._cells, planes, *self._size, box)) for box in boxes]


def _mapped(frame: Frame) -> memoryview:
    """As `inputs.frame_memory` does, which this process cannot import without numpy."""
    with Path(frame.path).open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[frame.offset :]


def _decoded(file: bytes, max_megapixels: float) -> tuple[bytes, tuple[int, int]]:
    import numpy as np
    from PIL import Image

    from inferd.inputs.pictures import PictureInput

    width, height = _FILE_SIZE
    picture, whole = PictureInput(width, height, 3, np.uint8, max_megapixels=max_megapixels).opened(file, None)
    luma, colours = np.empty((height, width), np.uint8), np.empty((height // 2, width // 2, 3), np.uint8)
    PictureInput(width, height, 1, np.uint8).fill(picture, luma, None)
    PictureInput(width // 2, height // 2, 3, np.uint8).fill(picture, colours, None)
    _, blue, red = Image.fromarray(colours).convert("YCbCr").split()
    return luma.tobytes() + blue.tobytes() + red.tobytes(), whole

"""The part of a picture in which motion counts."""

import functools
import math

from msgspec import Struct

from inferd.core.jobs import Box

GRID = 128  # as `MotionGate` has it


class Watched(Struct, array_like=True, frozen=True):
    crop: Box | None = None
    ignore: tuple[tuple[tuple[float, float], ...], ...] = ()

    def cells(self) -> bytes | None:
        """A byte for each cell of a grid over the picture, row by row: 1 if it is watched. None if all are.

        A cell that an ignored area only touches is ignored too, or a clock at its border would still wake the model.
        """
        return None if self.crop is None and not self.ignore else _cells(self)


@functools.lru_cache(maxsize=64)  # a stream is planned again at each change on its node
def _cells(watched: Watched) -> bytes:
    cells = bytearray(GRID * GRID)
    left, top, right, bottom = watched.crop or (0, 0, 1, 1)
    for row in range(int(top * GRID), math.ceil(bottom * GRID)):
        _fill(cells, row, left, right, b"\1")
    for polygon in watched.ignore:
        sides = [(*start, *end) for start, end in zip(polygon, (*polygon[1:], polygon[0]), strict=True)]
        for row in range(GRID):
            for y in ((row + 0.01) / GRID, (row + 0.99) / GRID):
                xs = sorted(x0 + (y - y0) * (x1 - x0) / (y1 - y0) for x0, y0, x1, y1 in sides if (y0 <= y) != (y1 <= y))
                for start, end in zip(xs[::2], xs[1::2], strict=True):
                    _fill(cells, row, start, end, b"\0")
    return bytes(cells)


def _fill(cells: bytearray, row: int, start: float, end: float, value: bytes) -> None:
    first, last = max(int(start * GRID), 0), min(math.ceil(end * GRID), GRID)
    cells[row * GRID + first : row * GRID + last] = value * (last - first)

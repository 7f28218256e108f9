"""The few shapes of input, besides its own, on which a detector runs. A 16:9 picture in a square is 44% padding."""

import math
from collections.abc import Iterable

import numpy as np

from inferd.inputs import Array
from inferd.optimize.artifact import MainModel, Size

_ASPECTS = (16 / 9, 4 / 3, 3 / 4, 9 / 16)
_LARGE, _LARGE_ASPECTS = 640, (16 / 9, 5 / 4, 4 / 5, 9 / 16)  # a row of cells costs 5% here, and steadies 4:3 scores
_MARGIN = 16  # pixels of padding, both bars together, for things that touch the picture's edge
_SMALL, _SMALL_MARGIN = 256, 32  # pose models of this size lose 0.03 mAP50 with no margin, and 0.01 with the usual one
_MOST_AREA = 0.85  # of the whole input, above which a shape of its own is not worth its memory


def sizes_for(whole: Size, stride: int) -> list[Size]:
    aspects = _LARGE_ASPECTS if min(whole) >= _LARGE else _ASPECTS
    sizes = (tuple(math.ceil(side / stride - 1e-6) * stride for side in _fitted(whole, aspect)) for aspect in aspects)
    return [(a, b) for a, b in dict.fromkeys(sizes) if a * b <= _MOST_AREA * math.prod(whole)]


def smallest_for(aspect: float, whole: Size, sizes: Iterable[Size]) -> Size:
    """The smallest on which a picture of this width over height is as large as on the whole input, with a margin."""
    height, width = _fitted(whole, aspect)
    return min(
        (size for size in sizes if size[0] + 0.5 >= height and size[1] + 0.5 >= width), key=math.prod, default=whole
    )


def _fitted(whole: Size, aspect: float) -> tuple[float, float]:
    margin = _SMALL_MARGIN if max(whole) <= _SMALL else _MARGIN
    return min(whole[0], whole[1] / aspect + margin), min(whole[1], whole[0] * aspect + margin)


def as_difference(size: Size, model: bytes, main: bytes) -> MainModel:
    """Both have their weights in one stretch, which takes up most of either file."""
    middle = len(model) // 2
    if (found := main.find(model[middle : middle + 4096])) < 0:
        return MainModel(size, model, 0, 0, b"")
    ours, theirs = np.frombuffer(model, np.uint8), np.frombuffer(main, np.uint8)
    back, forth = _shared(ours[:middle][::-1], theirs[:found][::-1]), _shared(ours[middle:], theirs[found:])
    return MainModel(size, model[: middle - back], found - back, found + forth, model[middle + forth :])


def _shared(first: Array, second: Array) -> int:
    length = min(len(first), len(second))
    return int(np.append(first[:length] != second[:length], True).argmax())

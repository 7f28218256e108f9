"""Cuts what a detector outlined out of a picture, upright and square-on."""

import math
from collections.abc import Callable

import numpy as np
from PIL import Image

from inferd.core.jobs import Box, Outline
from inferd.inputs import Array, polygons
from inferd.inputs.pictures import Geometry
from inferd.protocol.requests import Pixels

# Where InsightFace's models, and most that followed, have the eyes, the nose and the mouth's corners in 112 x 112.
_FACE = np.array([(38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041)])
_FACE_SIDE, _NO_FACE = 112, 16.0  # the second is the mean distance from those, past which five points are no face's

Cutter = Callable[[Box, Array], Geometry]  # stretches a part of the picture over an array of RGB bytes


def corners_for(outline: Outline, size: tuple[int, int], aspect: float) -> Array | None:
    """Those of the straightened crop, in the picture's pixels. None if the outline gives none."""
    points = np.array(outline.points) * size
    if outline.kind == "points" and len(points) == len(_FACE):
        turn, shift, left = polygons.similarity(_FACE, points)
        if not abs(turn) or left > _NO_FACE * abs(turn):
            return None
        half = _FACE_SIDE / 2
        places = (
            turn * (half + np.array([-1, 1, 1, -1]) * half * aspect + np.array([0, 0, 1j, 1j]) * _FACE_SIDE) + shift
        )
        points = np.stack([places.real, places.imag], axis=1)
    elif outline.kind != "corners":
        points = polygons.upright_order(points) if len(points) == 4 else polygons.enclosing_rectangle(points)
    return points if polygons.is_convex(points) else None


def straightened(cut: Cutter, corners: Array, size: tuple[int, int], least: tuple[int, int]) -> tuple[Pixels, Array]:
    """The crop, and the matrix from fractions of it to fractions of the picture. `least` is the model's own size.

    A crop that is much larger is first scaled down properly, which a warp does not do.
    """
    sides = polygons.sides_of(corners)
    scale = min(1.0, max(least[0] / sides[0], least[1] / sides[1]))
    width, height = (max(round(side * scale), 2) for side in sides)
    low, high = np.clip(np.floor(corners.min(axis=0) - 2), 0, np.subtract(size, 1)), np.ceil(corners.max(axis=0) + 2)
    high = np.clip(high, low + 1, size)
    across, down = (max(math.ceil(side * scale), 1) for side in high - low)
    part = cut((*(low / size).tolist(), *(high / size).tolist()), region := np.empty((down, across, 3), np.uint8))
    to_picture = polygons.perspective(corners / size)
    from_region = np.array(
        [[part.x_scale / across, 0, part.x_offset], [0, part.y_scale / down, part.y_offset], [0, 0, 1]]
    )
    matrix = np.linalg.solve(from_region, to_picture @ np.diag([1 / width, 1 / height, 1]))
    factors = (matrix / matrix[2, 2]).ravel()[:8].tolist()
    warped = Image.fromarray(region).transform(
        (width, height), Image.Transform.PERSPECTIVE, factors, Image.Resampling.BICUBIC
    )
    return Pixels(warped.tobytes(), width, height), to_picture

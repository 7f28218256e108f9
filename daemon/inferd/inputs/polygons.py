"""Plane geometry on arrays of points [n, 2], in pixels, with y downwards."""

import numpy as np

from inferd.inputs import Array
from inferd.util.homography import fitted


def enclosing_rectangle(points: Array) -> Array:
    """The corners of the smallest turned rectangle round them, in the order of `upright_order`."""
    edges = np.roll(points, -1, axis=0) - points
    angles = np.union1d(np.arctan2(edges[:, 1], edges[:, 0]) % (np.pi / 2), np.radians(np.arange(90)))
    axes = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]]).transpose(2, 0, 1)
    turned = axes @ points.T
    low, high = turned.min(axis=2), turned.max(axis=2)
    best = int(np.prod(high - low, axis=1).argmin())
    (left, top), (right, bottom) = low[best], high[best]
    return upright_order(np.array([[left, top], [right, top], [right, bottom], [left, bottom]]) @ axes[best])


def upright_order(corners: Array) -> Array:
    """Clockwise, from the top left of the way up that takes the least turning."""
    x, y = (corners - corners.mean(axis=0)).T
    clockwise = corners[np.argsort(np.arctan2(y, x))]
    across = (
        np.roll(clockwise, -1, axis=0) - clockwise + np.roll(clockwise, -2, axis=0) - np.roll(clockwise, -3, axis=0)
    )
    first = int(np.abs(np.arctan2(across[:, 1], across[:, 0])).argmin())
    return np.concatenate([clockwise[first:], clockwise[:first]])


def is_convex(corners: Array) -> bool:
    """And clockwise, with some area."""
    x, y = (np.roll(corners, -1, axis=0) - corners).T
    return bool((x * np.roll(y, -1) - y * np.roll(x, -1) > 1).all())


def sides_of(corners: Array) -> tuple[float, float]:
    """The longer of top and bottom, and of left and right."""
    top, right, bottom, left = np.hypot(*(np.roll(corners, -1, axis=0) - corners).T).tolist()
    return max(top, bottom), max(left, right)


def perspective(corners: Array) -> Array:
    """The matrix [3, 3] that takes the unit square to these."""
    return np.reshape(fitted(((0, 0), (1, 0), (1, 1), (0, 1)), corners.tolist()).matrix, (3, 3))


def similarity(source: Array, target: Array) -> tuple[complex, complex, float]:
    """The turn with its scale, and the shift, that take `source` nearest to `target`; and the mean distance left."""
    ours, theirs = source @ np.array([1, 1j]), target @ np.array([1, 1j])
    turn = np.vdot(ours - ours.mean(), theirs - theirs.mean()) / np.vdot(ours - ours.mean(), ours - ours.mean())
    shift = theirs.mean() - turn * ours.mean()
    return complex(turn), complex(shift), float(np.abs(turn * ours + shift - theirs).mean())

"""A plane seen in perspective. In plain Python, since the daemon has no numpy."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

Point = Sequence[float]
_FLAT = 1e-3  # the least area of a triangle, in squares of the points' spread


class Homography(NamedTuple):
    matrix: tuple[float, ...]  # three rows of three. The last gives above 0 on the near side of the horizon

    def of(self, x: float, y: float) -> tuple[float, float] | None:
        """None at or beyond the horizon."""
        a, b, c, d, e, f, g, h, i = self.matrix
        depth = g * x + h * y + i
        return ((a * x + b * y + c) / depth, (d * x + e * y + f) / depth) if depth > 1e-6 else None


def spans_a_plane(points: Sequence[Point]) -> bool:
    """Whether there are four, of which no three lie on a line."""
    scaled = _normalized(points)[0]
    return any(
        all(
            abs((b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])) > 2 * _FLAT
            for a, b, c in itertools.combinations(four, 3)
        )
        for four in itertools.combinations(scaled, 4)
    )


def fitted(source: Sequence[Point], target: Sequence[Point]) -> Homography:
    """By least squares. Raises `ZeroDivisionError` for some points that fit no plane."""
    (ours, x0, y0, spread), (theirs, u0, v0, scale) = _normalized(source), _normalized(target)
    rows: list[list[float]] = []
    for (x, y), (u, v) in zip(ours, theirs, strict=True):
        rows += [[x, y, 1, 0, 0, 0, -u * x, -u * y, u], [0, 0, 0, x, y, 1, -v * x, -v * y, v]]
    if len(rows) > 8:
        rows = [[sum(row[i] * row[j] for row in rows) for j in range(9)] for i in range(8)]
    factors = [*_solved(rows), 1.0]
    across, down, depth = (
        (a / spread, b / spread, c - (a * x0 + b * y0) / spread) for a, b, c in (factors[:3], factors[3:6], factors[6:])
    )
    placed = (
        one * scale + shift * far
        for row, shift in ((across, u0), (down, v0))
        for one, far in zip(row, depth, strict=True)
    )
    return Homography((*placed, *depth))


def _normalized(points: Sequence[Point]) -> tuple[list[tuple[float, float]], float, float, float]:
    """Round their middle and in units of their spread, and then those."""
    x0, y0 = (sum(axis) / len(points) for axis in zip(*points, strict=True))
    spread = max(math.hypot(x - x0, y - y0) for x, y in points) or 1.0
    return [((x - x0) / spread, (y - y0) / spread) for x, y in points], x0, y0, spread


def _solved(rows: list[list[float]]) -> list[float]:
    """Each row is an equation's factors and then its right side."""
    for at in range(len(rows)):
        best = max(range(at, len(rows)), key=[abs(row[at]) for row in rows].__getitem__)
        rows[at], rows[best] = rows[best], rows[at]
        pivot = [one / rows[at][at] for one in rows[at]]
        rows = [
            pivot if n == at else [a - row[at] * b for a, b in zip(row, pivot, strict=True)]
            for n, row in enumerate(rows)
        ]
    return [row[-1] for row in rows]

"""The overlap of two boxes, each as left, top, right and bottom in any one unit. `_tracking.overlaps` does many."""

from collections.abc import Callable, Sequence


def area(box: Sequence[float]) -> float:
    return max(box[2] - box[0], 0.0) * max(box[3] - box[1], 0.0)


def shared_area(one: Sequence[float], other: Sequence[float]) -> float:
    return area((max(one[0], other[0]), max(one[1], other[1]), min(one[2], other[2]), min(one[3], other[3])))


def iou(one: Sequence[float], other: Sequence[float]) -> float:
    """Two boxes without area overlap only if they are the same."""
    shared = shared_area(one, other)
    either = area(one) + area(other) - shared
    return shared / either if either > 0 else float([*one] == [*other])


def placing(old: Sequence[float], new: Sequence[float]) -> Callable[[float, float], list[float]]:
    """Takes each point of one box to its like in another, within the picture."""

    def along(at: float, axis: int) -> float:
        share = (at - old[axis]) / (old[axis + 2] - old[axis] or 1)
        return round(min(max(new[axis] + share * (new[axis + 2] - new[axis]), 0), 1), 4)

    return lambda x, y: [along(x, 0), along(y, 1)]


def bounds(points: Sequence[Sequence[float]]) -> tuple[float, float, float, float]:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)

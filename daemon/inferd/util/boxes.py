"""The overlap of two boxes, each as left, top, right and bottom in any one unit. `_tracking.overlaps` does many."""

from collections.abc import Sequence


def area(box: Sequence[float]) -> float:
    return max(box[2] - box[0], 0.0) * max(box[3] - box[1], 0.0)


def shared_area(one: Sequence[float], other: Sequence[float]) -> float:
    return area((max(one[0], other[0]), max(one[1], other[1]), min(one[2], other[2]), min(one[3], other[3])))


def iou(one: Sequence[float], other: Sequence[float]) -> float:
    """Two boxes without area overlap only if they are the same."""
    shared = shared_area(one, other)
    either = area(one) + area(other) - shared
    return shared / either if either > 0 else float([*one] == [*other])

"""One result from a detector's answers for several regions of one picture."""

import math
from collections.abc import Sequence

from inferd._tracking import overlaps
from inferd.core.jobs import Box, Options
from inferd.tasks.base import Result
from inferd.util.boxes import area

_NEAR_EDGE = 0.015  # of a region's side
_FILLS = 0.5  # of a region: a cut box that is larger shows something which the region is too small for
_SAME, _WITHIN = 0.45, 0.7  # IoU, and the share of the smaller box


def merged(results: Sequence[Result], options: Options) -> Result:
    """`results` are in the order of `options.regions`, with boxes in fractions of the whole picture.

    `outgrown` is the best score of anything that is too large for its region.
    """
    view, regions = options.crop or (0.0, 0.0, 1.0, 1.0), options.regions
    found, outgrown = [], []
    for place, (result, region) in enumerate(zip(results, regions, strict=True)):
        for detection in result["detections"]:
            if not _is_cut(detection["box"], region, view):
                found.append((detection, place))
            elif area(detection["box"]) > _FILLS * area(region):
                outgrown.append(detection["score"])
    found.sort(key=lambda pair: -pair[0]["score"])
    boxes, repeats = [detection["box"] for detection, _ in found], set()
    for better, worse, iou, within in overlaps(boxes, boxes):
        (one, one_place), (other, other_place) = found[better], found[worse]
        if better in repeats or one_place == other_place or one["class"] != other["class"]:
            continue  # within one region, the model's own suppression stands
        if iou >= _SAME or within >= _WITHIN:
            repeats.add(worse)
    kept = [detection for place, (detection, _) in enumerate(found) if place not in repeats]
    fullest = max(results, key=lambda result: result.get("cut_off_at", 0))
    return fullest | {"detections": kept[: options.max_results]} | ({"outgrown": max(outgrown)} if outgrown else {})


def _is_cut(box: Box, region: Box, view: Box) -> bool:
    """Whether it touches a side of its region that is not also a side of the view."""
    near = _NEAR_EDGE * (region[2] - region[0]), _NEAR_EDGE * (region[3] - region[1])
    inner = [side for side in range(4) if not math.isclose(region[side], view[side], abs_tol=1e-6)]
    return any(abs(box[side] - region[side]) < near[side % 2] for side in inner)

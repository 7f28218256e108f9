"""From a model's result to what a stream shows and tracks: its labels, thresholds and filters."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from inferd._tracking import overlaps
from inferd.core.jobs import Box
from inferd.manifest.streams import Polygon
from inferd.protocol.replies import answer_in, label_of
from inferd.streams.tracking.geometry import clipped, contains, foot
from inferd.streams.tracking.track import Sighting
from inferd.util.boxes import area

ANOMALY = "anomaly"
FOUND = {"detect": "detections", "classify": "classes"}
CLASS_THRESHOLD = 0.5  # for events, when a classifier reports every score
FAINT = 0.5  # of a detector's threshold: the weakest box that supports a track
_CONFIDENT = 0.4  # of the way from the threshold to 1
_SAME = 0.6  # the IoU at which two boxes that were renamed alike are one

Item = dict[str, Any]


def held_from(threshold: float) -> float:
    """Hysteresis in score: what has entered stays while it scores this much."""
    return threshold - min(0.1, abs(threshold) / 5)


@dataclass(frozen=True, kw_only=True)
class Filters:
    task: str = ""
    threshold: float = 0.0  # the least score in a result
    thresholds: Mapping[str, float] = field(default_factory=dict)  # in its place, by reported label
    rename: Mapping[str, str] = field(default_factory=dict)  # by the model's own spelling
    crop: Box | None = None
    ignore: tuple[Polygon, ...] = ()
    min_area: float = 0.0

    @property
    def least(self) -> float:
        """The least score that is of any use."""
        lowest = min(self.threshold, *self.thresholds.values()) if self.thresholds else self.threshold
        return lowest * FAINT if self.task == "detect" else min(lowest, held_from(self._entering(lowest)))

    def sift(self, result: dict[str, Any]) -> list[Item]:
        """Leave in a result what it should show. Gives that, and also what serves only to keep tracks alive."""
        if (key := FOUND.get(self.task)) is None:
            return []
        found: list[Item] = [item for item in result.get(key, ()) if item["score"] is not None]
        if self.task == "detect" and (self.crop or self.ignore or self.min_area):
            found = [item for item in found if self._counts(item)]
        if self.rename:
            found = self._renamed(found)
        result[key] = [item for item in found if item["score"] >= self.thresholds.get(label_of(item), self.threshold)]
        result.pop("windows", None)
        return found

    def sightings(self, result: Mapping[str, Any], found: list[Item]) -> list[tuple[Sighting, Item]]:
        if self.task == ANOMALY:
            return [(Sighting(ANOMALY, result["score"]), {})] if result.get("anomalous") else []
        seen = []
        for item in found:
            label, score, box = label_of(item), item["score"], item.get("box")
            threshold, held = self._limits.get(label) or self._limits[None]
            if score >= held or (box and score >= threshold * FAINT):
                then = None if (then := item.get("then")) is None or "error" in then else then
                sighting = Sighting(label, score, box and tuple(box), score >= threshold, then, score < held)
                sighting.confident = score >= threshold + _CONFIDENT * (1 - threshold)
                seen.append((sighting, item))
        if len(seen) < 2:
            return seen
        # Two classes may share a label, and without boxes they are one thing.
        return seen if self.task == "detect" else [*{pair[0].label: pair for pair in reversed(seen)}.values()][::-1]

    def answer(self, result: dict[str, Any], found: list[Item], zone: str | None) -> list[tuple[Sighting, Item]]:
        """The one answer of a model that gives no boxes, if it has one."""
        if self.task in FOUND:
            seen = self.sightings(result, found)[:1]
        else:
            seen = [(Sighting("", said[1], answer=said[0]), result)] if (said := answer_in(result)) else []
        for sighting, _ in seen:
            sighting.zone, sighting.answer = zone, sighting.label or sighting.answer
            sighting.label = sighting.answer if isinstance(sighting.answer, str) else ""
        return seen

    def is_ignored(self, point: tuple[float, float]) -> bool:
        return any(contains(polygon, point) for polygon in self.ignore)

    @cached_property
    def _limits(self) -> dict[str | None, tuple[float, float]]:
        """The scores that enter and that stay: by label, and under None for any other."""
        by_label = ((label, self._entering(one)) for label, one in (*self.thresholds.items(), (None, self.threshold)))
        return {label: (threshold, held_from(threshold)) for label, threshold in by_label}

    def _entering(self, threshold: float) -> float:
        return CLASS_THRESHOLD if self.task == "classify" and not threshold else threshold

    def _counts(self, item: Item) -> bool:
        if self.crop:
            item["box"] = [*clipped(item["box"], self.crop)]
        size = area(item["box"])
        return size > 0 and size >= self.min_area and not self.is_ignored(foot(item["box"]))

    def _renamed(self, found: list[Item]) -> list[Item]:
        """A model may call one thing both `car` and `truck`, and its own suppression lets both stand."""
        for item in found:
            item["label"] = self.rename.get(label_of(item), item["label"])
        boxes, repeats = [item["box"] for item in found if "box" in item], set()
        for better, worse, iou, _ in overlaps(boxes, boxes):
            one, other = found[better], found[worse]
            if iou >= _SAME and one["class"] != other["class"] and label_of(one) == label_of(other):
                repeats.add(worse)
        return [item for place, item in enumerate(found) if place not in repeats]

"""How far two models' results for one input agree. No I/O."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from inferd.util.boxes import iou

Result = Mapping[str, Any]
Thresholds = Mapping[str | None, float]
_LOOSE = 0.3
_NEAR_TIE = 0.5  # of the best score
_FULL_LIST = 5  # classes
_SAME_BOX = 0.5  # IoU
_MARGIN = 0.1  # of score above the threshold, within which two good detectors differ by chance
_SAME_POINT = 0.05  # of the picture
_SURE_POINT = 0.3  # score
_SAME_DIRECTION = 0.9  # cosine
_SAME_VALUES = 0.1  # distance, as a share of the larger
_SAME_SCORE = 0.25
_MOST_BOXES, _MOST_VALUES = 100, 4096  # this runs on the daemon's loop


class Agreement(NamedTuple):
    share: float
    difference: str | None = None  # old first, in words that repeat from sample to sample
    is_slight: bool = False  # the two differ as any two good models may
    usual_loss: float = 0.1  # the most share that a like model loses on average, for this kind of result


class Comparer:
    """For the inputs of one asker. Each side's thresholds are by label, and under None for any other."""

    def __init__(self, old_thresholds: Thresholds, new_thresholds: Thresholds) -> None:
        self._thresholds = old_thresholds, new_thresholds
        self._largest = 0.0  # of the running regressor's values

    def compare(self, old: Result, new: Result, is_first: bool = True) -> Agreement | None:
        """None when neither saw anything, which proves nothing."""
        if "zones" in old and "zones" in new:
            shared = (zone for zone in old["zones"] if zone in new["zones"])
            return _together([self.compare(old["zones"][zone], new["zones"][zone]) for zone in shared])
        if "detections" in old and "detections" in new:
            before, after = old["detections"][:_MOST_BOXES], new["detections"][:_MOST_BOXES]
            boxes, pairs = _boxes(before, after, *(self._thresholds if is_first else _of_weakest(before + after)))
            later = _together([self._later(a["then"], b.get("then")) for a, b in pairs if "then" in a])
            worse = later if boxes is None or (later and later.share <= boxes.share) else boxes
            return worse and worse._replace(usual_loss=max(worse.usual_loss, 0 if worse is later else _LOOSE))
        if "values" in old and "values" in new:
            return self._estimates([*old["values"].values()], [*new["values"].values()])
        for key, by in _BY_KEY.items():
            if key in old and key in new:
                agreement = by(old, new)
                is_loose = key in ("segments", "poses", "text")
                return agreement._replace(usual_loss=_LOOSE) if agreement and is_loose else agreement
        return Agreement(0, "another kind of result")

    def _later(self, old: Result, new: Result | None) -> Agreement | None:
        return Agreement(0, "a box lost its `then`") if new is None else self.compare(old, new, False)

    def _estimates(self, old: list[float | None], new: list[float | None]) -> Agreement:
        """Near zero, a small difference is a large share."""
        self._largest = max(self._largest, math.hypot(*(value or 0 for value in old)))
        if _close(old, new, _SAME_SCORE):
            return Agreement(1)
        if len(old) != len(new) or None in (*old, *new):
            return Agreement(0, "other values")
        is_slight = math.dist(_numbers(old), _numbers(new)) <= _SAME_VALUES * self._largest
        way = "other values" if len(old) > 1 else f"a {'higher' if _numbers(new) > _numbers(old) else 'lower'} value"
        return Agreement(0, way, is_slight)


def _together(parts: Sequence[Agreement | None]) -> Agreement | None:
    if not (known := [each for each in parts if each is not None]):
        return None
    worst = min(known, key=lambda each: (each.is_slight, each.share))
    is_slight = all(each.is_slight or each.share == 1 for each in known) and any(each.is_slight for each in known)
    return worst._replace(share=sum(each.share for each in known) / len(known), is_slight=is_slight)


def _of_weakest(boxes: Sequence[Result]) -> tuple[Thresholds, Thresholds]:
    """For a `then` detector, whose threshold is not at hand."""
    least: Thresholds = {None: min([0.5, *(box["score"] or 0 for box in boxes)])}
    return least, least


def _name(item: Result | None) -> str:
    return "nothing" if item is None else item.get("label") or f"class {item['class']}"


def _same(old: Result, new: Result) -> bool:
    """By label, since two models may number their classes differently."""
    if old.get("label") and new.get("label"):
        return bool(old["label"].casefold() == new["label"].casefold())
    return bool(old["class"] == new["class"])


def _became(old: Result | None, new: Result | None) -> str:
    return f"{_name(old)} became {_name(new)}"


def _classes(old: Result, new: Result) -> Agreement | None:
    before, after = (_firsts(result["classes"]) for result in (old, new))
    if not before and not after:
        return None
    if any(_same(a, b) for a in before for b in after):
        if _is_outranked(old, before[0], after[0]):
            return Agreement(0, _became(None, after[0]))
        return Agreement(0, _became(before[0], None)) if _is_outranked(new, after[0], before[0]) else Agreement(1)
    is_slight = bool(before and after) and _is_runner_up(before[0], new) and _is_runner_up(after[0], old)
    return Agreement(0, _became(next(iter(before), None), next(iter(after), None)), is_slight)


def _is_outranked(result: Result, first: Result, other: Result) -> bool:
    """With `classes`, the first of a list is there whatever its score."""
    scores = [item["score"] or 0 for item in result["classes"]]
    is_far = (other["score"] or 0) >= max(0.5, scores[0] + _SAME_SCORE)
    return is_far and len(scores) < _FULL_LIST and 0 <= sum(scores) < 0.5 and first["score"] is not None


def _is_runner_up(item: Result, result: Result) -> bool:
    """In a close call that no side is sure of, as against two labels that have changed places."""
    best = result["classes"][0]["score"] or 0
    rivals = (each["score"] or 0 for each in result["classes"] if _same(item, each))
    return best > 0 and any(score >= _NEAR_TIE * best for score in rivals)


def _firsts(classes: Sequence[Result]) -> list[Result]:
    """8-bit scores often tie. A model that gives every class the same has not chosen, so only two count."""
    return [item for item in classes[:2] if item["score"] == classes[0]["score"]]


def _boxes(
    old: Sequence[Result], new: Sequence[Result], old_thresholds: Thresholds, new_thresholds: Thresholds
) -> tuple[Agreement | None, list[tuple[Result, Result]]]:
    """The share of all boxes that have a partner, and the pairs. A lone box near its threshold counts for less."""

    def margin(box: Result, thresholds: Thresholds) -> float:
        return float((box["score"] or 0) - thresholds.get(box.get("label"), thresholds[None]))

    lost, extra, pairs = [], list(new), []
    for box in old:
        partner = max((b for b in extra if _same(box, b)), key=lambda b: iou(box["box"], b["box"]), default=None)
        if partner is not None and iou(box["box"], partner["box"]) >= _SAME_BOX:
            extra.remove(partner)
            pairs.append((box, partner))
        else:
            lost.append(box)
    matched = 2 * sum(max(margin(a, old_thresholds), margin(b, new_thresholds)) >= 0 for a, b in pairs)
    margins = [*(margin(box, old_thresholds) for box in lost), *(margin(box, new_thresholds) for box in extra)]
    if not (unmatched := sum(min(max(each / _MARGIN, 0), 1) for each in margins)):
        return Agreement(1) if matched else None, pairs
    if lost:
        difference = _became(lost[0], next((b for b in extra if iou(lost[0]["box"], b["box"]) >= _SAME_BOX), None))
    else:
        difference = _became(None, extra[0])
    return Agreement(matched / (matched + unmatched), difference), pairs


def _segments(old: Result, new: Result) -> Agreement | None:
    """By each class's area, where the two put it in the same place. Class 0 is the background."""
    before, after = ([item for item in result["segments"] if item["class"]] for result in (old, new))
    if not (total := sum(item["fraction"] for item in (*before, *after))):
        return None
    pairs = [(a, b) for a in before for b in after if _same(a, b) and iou(a["box"], b["box"]) >= _SAME_BOX]
    share = min(2 * sum(min(a["fraction"], b["fraction"]) for a, b in pairs) / total, 1)
    return Agreement(share, f"the area of {_name((before or after)[0])}" if share < 1 - _SAME_VALUES else None)


def _poses(old: Result, new: Result) -> Agreement | None:
    if not old["poses"] or not new["poses"]:
        difference = "a pose became nothing" if old["poses"] else "nothing became a pose"
        return Agreement(0, difference) if old["poses"] or new["poses"] else None
    sure = [p for pose in old["poses"] for p in pose["keypoints"] if p.get("score", 1) >= _SURE_POINT]
    others = [point for pose in new["poses"] for point in pose["keypoints"]]

    def found(a: Result) -> bool:
        return any(
            a["name"] == b["name"] and math.hypot(a["x"] - b["x"], a["y"] - b["y"]) <= _SAME_POINT for b in others
        )

    moved = [point["name"] for point in sure if not found(point)]
    return Agreement(1 - len(moved) / len(sure), f"{moved[0]} moved" if moved else None) if sure else None


def _anomaly(old: Result, new: Result) -> Agreement:
    if old["anomalous"] != new["anomalous"] and None not in (old["anomalous"], new["anomalous"]):
        return Agreement(0, "anomalous became normal" if old["anomalous"] else "normal became anomalous")
    is_close = _close([old["score"]], [new["score"]], _SAME_SCORE)
    return Agreement(1) if is_close else Agreement(0, "another score", None not in (old["anomalous"], new["anomalous"]))


def _text(old: Result, new: Result) -> Agreement | None:
    if not (old["text"] or new["text"]):
        return None
    return Agreement(1) if old["text"] == new["text"] else Agreement(0, "another text" if new["text"] else "no text")


def _embedding(old: Result, new: Result) -> Agreement:
    a, b = ([x for row in r["embedding"] for x in (row if isinstance(row, list) else [row])] for r in (old, new))
    if len(a) == len(b):
        a, b = _numbers(a), _numbers(b)
        lengths = math.hypot(*a) * math.hypot(*b)
        if a == b or (lengths and sum(x * y for x, y in zip(a, b, strict=True)) / lengths >= _SAME_DIRECTION):
            return Agreement(1)
    return Agreement(0, "an embedding that points another way")


def _outputs(old: Result, new: Result) -> Agreement:
    for name, before in old["outputs"].items():
        after = new["outputs"].get(name)
        if after is None or after["shape"] != before["shape"]:
            return Agreement(0, f"output {name} is missing, or has another shape")
        a, b = (_values(tensor) for tensor in (before, after))
        if a != b and (before["dtype"] == "string" or after["dtype"] == "string" or not _close(a, b, _SAME_VALUES)):
            return Agreement(0, f"other values in output {name}")
    return Agreement(1)


def _values(tensor: Result) -> list[Any]:
    data = tensor["data"]
    return data if isinstance(data, list) else [data]


def _numbers(values: Sequence[float | None]) -> list[float]:
    """An even sample of them. JSON gives None for what is not finite."""
    return [math.nan if value is None else value for value in values[:: len(values) // _MOST_VALUES + 1]]


def _close(old: Sequence[float | None], new: Sequence[float | None], share: float) -> bool:
    a, b = _numbers(old), _numbers(new)
    return len(a) == len(b) and math.dist(a, b) <= share * max(math.hypot(*a), math.hypot(*b))


_BY_KEY: dict[str, Callable[[Result, Result], Agreement | None]] = {
    "classes": _classes,
    "segments": _segments,
    "poses": _poses,
    "anomalous": _anomaly,
    "text": _text,
    "embedding": _embedding,
    "outputs": _outputs,
}

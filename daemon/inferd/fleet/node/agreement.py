"""How far two models' results for one input agree. No I/O."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from inferd.util.boxes import iou

Result = Mapping[str, Any]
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


def compare(old: Result, new: Result, threshold: float = 0.0) -> Agreement | None:
    """None when neither saw anything, which proves nothing. `threshold` is the least score that counts."""
    if "detections" in old and "detections" in new:
        return _boxes(old["detections"][:_MOST_BOXES], new["detections"][:_MOST_BOXES], threshold)
    for key, by in _BY_KEY.items():
        if key in old and key in new:
            return by(old, new)
    return Agreement(0, "another kind of result")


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
        return Agreement(1)
    return Agreement(0, _became(next(iter(before), None), next(iter(after), None)))


def _firsts(classes: Sequence[Result]) -> list[Result]:
    """8-bit scores often tie. A model that gives every class the same has not chosen, so only two count."""
    return [item for item in classes[:2] if item["score"] == classes[0]["score"]]


def _boxes(old: Sequence[Result], new: Sequence[Result], threshold: float) -> Agreement | None:
    """The share of all boxes that have a partner. One without counts for less, the nearer it is to the threshold."""
    lost, extra, matched = [], list(new), 0
    for box in old:
        partner = max((b for b in extra if _same(box, b)), key=lambda b: iou(box["box"], b["box"]), default=None)
        if partner is not None and iou(box["box"], partner["box"]) >= _SAME_BOX:
            extra.remove(partner)
            matched += 2 * (max(box["score"] or 0, partner["score"] or 0) >= threshold)
        else:
            lost.append(box)
    unmatched = sum(min(max(((box["score"] or 0) - threshold) / _MARGIN, 0), 1) for box in (*lost, *extra))
    if not unmatched:
        return Agreement(1) if matched else None
    if lost:
        difference = _became(lost[0], next((b for b in extra if iou(lost[0]["box"], b["box"]) >= _SAME_BOX), None))
    else:
        difference = _became(None, extra[0])
    return Agreement(matched / (matched + unmatched), difference)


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
    return Agreement(1) if _close([old["score"]], [new["score"]], _SAME_SCORE) else Agreement(0, "another score")


def _estimates(old: Result, new: Result) -> Agreement:
    before, after = ([*result["values"].values()] for result in (old, new))
    return Agreement(1) if _close(before, after, _SAME_SCORE) else Agreement(0, "other values")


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
    "values": _estimates,
    "embedding": _embedding,
    "outputs": _outputs,
}

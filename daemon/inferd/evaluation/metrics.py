"""Top-1, mAP50, AUC and the mean error, and whether two models differ by more than chance.

Each measure takes one mark for each sample, and a matrix that says which marks count in each trial. A row of ones gives
the score itself, and rows of coin tosses give the permutation test.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from inferd.evaluation.dataset import Corners, TrueBox
from inferd.inputs import Array
from inferd.util.boxes import area, iou, shared_area

MIN_OVERLAP = 0.5
_RECALL_STEPS = 100
_TRIALS_AT_ONCE = 100

Measure = Callable[[Sequence[Any], Array], Array]  # marks, and bool [trials, marks], to a score for each trial


class BoxMark(NamedTuple):
    """How one picture went."""

    truths: tuple[str, ...]  # the class of each true box
    found: tuple[tuple[str, float, bool], ...]  # each detection's class and score, and whether it is right


class RankMark(NamedTuple):
    anomalous: bool
    score: float


def measured(measure: Measure, marks: Sequence[Any]) -> float:
    return float(measure(marks, np.ones((1, len(marks)), bool))[0])


def top1(marks: Sequence[bool], chosen: Array) -> Array:
    shares: Array = (chosen & np.array(marks, bool)).sum(1) / chosen.sum(1)
    return shares


def mae(marks: Sequence[float], chosen: Array) -> Array:
    means: Array = chosen @ np.array(marks) / chosen.sum(1)
    return means


def match_boxes(truths: Sequence[TrueBox], detections: Iterable[tuple[str, float, Corners]]) -> BoxMark:
    """As COCO does it: the best detection chooses first, and one that lies in a crowd is ignored."""
    free = defaultdict(list)
    for truth in truths:
        free[truth.name, truth.crowd].append(truth)
    found = []
    for name, score, corners in sorted(detections, key=lambda detection: -detection[1]):
        overlaps = [_overlap(corners, truth) for truth in free[name, False]]
        right = max(overlaps, default=0) >= MIN_OVERLAP
        if right:
            del free[name, False][overlaps.index(max(overlaps))]
        if right or not any(_overlap(corners, crowd) >= MIN_OVERLAP for crowd in free[name, True]):
            found.append((name, score, right))
    return BoxMark(tuple(truth.name for truth in truths if not truth.crowd), tuple(found))


def _overlap(box: Corners, truth: TrueBox) -> float:
    """A crowd holds a box by the share of that box which lies in it."""
    shared = shared_area(box, truth.corners)
    return shared and (shared / area(box) if truth.crowd else iou(box, truth.corners))


def average_precisions(marks: Sequence[BoxMark], chosen: Array) -> dict[str, Array]:
    """COCO's 101-point AP for each class that has a true box. It is NaN in a trial that has none."""
    truths, found = defaultdict(list), defaultdict(list)
    for place, mark in enumerate(marks):
        for name in mark.truths:
            truths[name].append(place)
        for name, score, right in mark.found:
            found[name].append((-score, place, right))
    precisions = {}
    for name, places in truths.items():
        ranked = sorted(found[name], key=lambda detection: detection[0])
        counts = chosen[:, [place for _, place, _ in ranked]]
        rights = np.array([right for *_, right in ranked], bool)
        hits, total = (counts & rights).cumsum(1)[:, rights], chosen[:, places].sum(1, keepdims=True)
        precision = hits / np.maximum(counts.cumsum(1)[:, rights], 1)
        envelope = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
        levels = hits * _RECALL_STEPS // np.maximum(total, 1) + 1  # of recall, reached so far
        area = (np.diff(levels, axis=1, prepend=0) * envelope).sum(1) / (_RECALL_STEPS + 1)
        precisions[name] = np.where(total[:, 0] > 0, area, np.nan)
    return precisions


def map50(marks: Sequence[BoxMark], chosen: Array) -> Array:
    by_class = np.array([*average_precisions(marks, chosen).values()]).reshape(-1, len(chosen))
    means: Array = np.nansum(by_class, 0) / np.maximum((~np.isnan(by_class)).sum(0), 1)
    return means


def auc(marks: Sequence[RankMark], chosen: Array) -> Array:
    """The chance that an anomalous sample outscores a normal one. A tie counts a half."""
    anomalous, scores = np.array([mark.anomalous for mark in marks]), np.array([mark.score for mark in marks])
    order = np.argsort(scores[~anomalous])
    normal, others = scores[~anomalous][order], scores[anomalous]
    below = np.pad(chosen[:, ~anomalous][:, order].cumsum(1), ((0, 0), (1, 0)))
    beaten = (
        below[:, np.searchsorted(normal, others, "left")] + below[:, np.searchsorted(normal, others, "right")]
    ) / 2
    pairs = below[:, -1] * chosen[:, anomalous].sum(1)
    shares: Array = (beaten * chosen[:, anomalous]).sum(1) / np.maximum(pairs, 1)
    return shares


def as_ranks(marks: Sequence[RankMark]) -> list[RankMark]:
    """The same AUC, on a scale that any two models share."""
    scores = np.array([mark.score for mark in marks])
    ranks = np.searchsorted(np.sort(scores), scores)
    return [RankMark(mark.anomalous, float(rank)) for mark, rank in zip(marks, ranks, strict=True)]


def best_threshold(marks: Sequence[RankMark]) -> float:
    """It catches the largest share of anomalies less the share of false alarms, and lies midway in its gap."""
    normal, anomalous = (np.sort([mark.score for mark in marks if mark.anomalous is kind]) for kind in (False, True))
    scores = np.unique(np.concatenate([normal, anomalous]))
    gains = np.searchsorted(normal, scores) / len(normal) - np.searchsorted(anomalous, scores) / len(anomalous)
    best = int(np.argmax(gains))
    low, high = float(scores[max(best - 1, 0)]), float(scores[best])
    middle = (low + high) / 2
    return next((short for digits in range(3, 17) if low < (short := float(f"{middle:.{digits}g}")) <= high), high)


def chance(measure: Measure, marks: Sequence[Any], others: Sequence[Any], trials: int) -> float:
    """How often two equally good models would differ this much on these samples: a paired permutation test's p."""
    seen = abs(measured(measure, marks) - measured(measure, others))
    both, generator, as_large = [*marks, *others], np.random.default_rng(0), 0
    for _ in range(trials // _TRIALS_AT_ONCE):
        tosses = generator.random((_TRIALS_AT_ONCE, len(marks))) < 0.5
        chosen = np.hstack([tosses, ~tosses])
        one, other = np.split(measure(both, np.vstack([chosen, ~chosen])), 2)
        as_large += int((abs(one - other) >= seen - 1e-12).sum())
    return (as_large + 1) / (trials + 1)

"""A model's score on a data set, from its results."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from inferd.errors import SetupError
from inferd.evaluation import METRIC_NAMES, metrics
from inferd.evaluation.class_layouts import ANOMALOUS, NORMAL
from inferd.evaluation.class_names import ClassNames, short_label
from inferd.evaluation.dataset import Dataset, Example
from inferd.evaluation.metrics import BoxMark, Measure, RankMark
from inferd.manifest.models import EvaluationSpec

MEASURES: dict[str, Measure] = {
    "top1": metrics.top1,
    "map50": metrics.map50,
    "auc": metrics.auc,
    "exact": metrics.top1,
    "mae": metrics.mae,
}
SIGNIFICANCE, ROUNDING = 0.05, 1e-9
Findings = list[tuple[int, float, Any]]  # of one file, best first: each class, score and box or text
_Meaning = dict[str, Sequence[int]]  # the model's classes for each of the data set's names


class ClassScore(NamedTuple):
    score: float  # the share that is right, or for a detector the AP
    samples: int  # files, or for a detector true boxes
    mistaken_for: str | None = None


@dataclass
class Score:
    metric: str  # a key of `MEASURES`
    marks: dict[Path, Any]
    classes: dict[str, ClassScore] = field(default_factory=dict)  # the worst first
    worst_files: dict[Path, str] = field(default_factory=dict)  # the worst first, with what went wrong
    threshold: float | None = None  # suggested, for an anomaly model
    faults: list[str] = field(default_factory=list)  # why the score is not that of the whole data set
    notes: list[str] = field(default_factory=list)
    unit: str = "files"  # what a mark is of

    def __post_init__(self) -> None:
        self.score = metrics.measured(MEASURES[self.metric], list(self.marks.values())) if self.marks else 0.0
        self.classes = dict(sorted(self.classes.items(), key=lambda item: (item[1].score, -item[1].samples)))

    @property
    def is_error(self) -> bool:
        """Whether less is better."""
        return self.metric == "mae"

    def __str__(self) -> str:
        figure = f"{self.score:.4g}" if self.is_error else f"{self.score:.3f}"
        return f"{METRIC_NAMES[self.metric]} {figure} on {len(self.marks)} {self.unit}"

    def shortfall(self, wanted: EvaluationSpec) -> str | None:
        """The key of a stated bound that it does not meet. One that is for another metric can never be met."""
        if self.is_error and wanted.min_accuracy:
            raise SetupError("`min_accuracy` is not for a regressor. Give `max_error`.")
        if not self.is_error and wanted.max_error is not None:
            raise SetupError("`max_error` is for a regressor. Give `min_accuracy`.")
        if wanted.max_error is not None and self.score > wanted.max_error + ROUNDING:
            return "max_error"
        return "min_accuracy" if self.score < wanted.min_accuracy - ROUNDING else None

    def worse_than(self, other: "Score") -> list[str]:
        """The classes that score less here than there, with those that lose most samples first."""
        shared = (name for name in self.classes if name in other.classes)
        losses = {
            name: (other.classes[name].score - self.classes[name].score) * self.classes[name].samples for name in shared
        }
        return sorted((name for name, loss in losses.items() if loss > 0), key=lambda name: -losses[name])


class Difference(NamedTuple):
    """Between two models, on the files that both were scored on."""

    gain: float  # of the first over the second
    chance: float  # how often two equally good models would differ as much

    @property
    def significant(self) -> bool:
        return self.chance < SIGNIFICANCE


def compare(one: Score, other: Score, trials: int = 2000) -> Difference:
    shared = [path for path in one.marks if path in other.marks]
    if one.metric != other.metric or not shared:
        raise SetupError("the two models cannot be scored on the same files in the same way. Compare two of one task.")
    marks, others = ([score.marks[path] for path in shared] for score in (one, other))
    if one.metric == "auc":
        marks, others = metrics.as_ranks(marks), metrics.as_ranks(others)
    measure = MEASURES[one.metric]
    gain = metrics.measured(measure, marks) - metrics.measured(measure, others)
    return Difference(gain, metrics.chance(measure, marks, others, trials))


def score_classes(dataset: Dataset, found: Mapping[Path, Findings], names: ClassNames) -> Score:
    meaning: _Meaning = {name: names.meant(name) for name in dataset.names()}

    def scored(meaning: _Meaning) -> Score:
        marks, by_class, wrong = {}, defaultdict(list), []
        for sample in dataset.samples:
            if sample.path in found and (meant := names.reported(meaning[sample.name])):
                number, score, _ = next(iter(found[sample.path]), (None, 0.0, None))
                truth, taken = names.label(meant[0]), "nothing" if number is None else names.label(number)
                marks[sample.path] = number in meant
                by_class[truth].append(None if number in meant else taken)
                if number not in meant:
                    why = f"{short_label(truth)}, taken for {short_label(taken)} at {score:.2f}"
                    wrong.append((-score, sample.path, why))
        classes = {name: _class_score(mistakes) for name, mistakes in by_class.items()}
        return Score("top1", marks, classes, {path: why for _, path, why in sorted(wrong)})

    return _judged(scored, meaning, names)


def _class_score(mistakes: list[str | None]) -> ClassScore:
    commonest = Counter(filter(None, mistakes)).most_common(1)
    return ClassScore(mistakes.count(None) / len(mistakes), len(mistakes), commonest[0][0] if commonest else None)


def score_boxes(dataset: Dataset, found: Mapping[Path, Findings], names: ClassNames, threshold: float) -> Score:
    """The worst files are those with most mistakes at `threshold`, the one that the model serves with."""

    def scored(meaning: _Meaning) -> Score:
        named = {number: name for name, numbers in meaning.items() for number in names.reported(numbers)}
        # Two spellings of one class count as one.
        known = {name: named[reported[0]] for name in meaning if (reported := names.reported(meaning[name]))}
        marks = {}
        for sample in (sample for sample in dataset.samples if sample.path in found):
            detections = [(named[number], score, box) for number, score, box in found[sample.path] if number in named]
            truths = [box._replace(name=known[box.name]) for box in sample.boxes if box.name in known]
            marks[sample.path] = metrics.match_boxes(truths, detections)
        counts = Counter(name for mark in marks.values() for name in mark.truths)
        if not counts:
            return Score("map50", {})
        precisions = metrics.average_precisions(list(marks.values()), np.ones((1, len(marks)), bool))
        shown = {name: name if dataset.numberings else names.label(meaning[name][0]) for name in counts}
        classes = {shown[name]: ClassScore(float(precisions[name][0]), counts[name]) for name in counts}
        return Score("map50", marks, classes, _worst_pictures(marks, threshold))

    readings = _box_meanings(dataset, names)
    best = max(readings, key=lambda note: scored(readings[note]).score) if len(readings) > 1 else next(iter(readings))
    score = _judged(scored, readings[best], names)
    score.notes += [best] * bool(best)
    return score


def _box_meanings(dataset: Dataset, names: ClassNames) -> dict[str, _Meaning]:
    """The ways to line the classes up, each under the note that tells of it. Only one gives a score worth having."""
    used = dataset.names()
    if dataset.numberings and names.labels:
        return {"": {name: names.labelled(name) for name in used}}
    readings: dict[str, _Meaning] = {}
    for numbering in dataset.numberings:
        last = max(used, key=numbering.__getitem__, default="")
        note = f"The model has no labels, so classes are matched by number: {last} is {numbering.get(last)}."
        readings.setdefault(note, {name: [numbering[name]] for name in used})
    if not readings:
        objects = names.objects()
        readings[""] = {
            name: [int(name)] * (int(name) in objects if objects else names.has(int(name))) for name in used
        }
        if objects != list(range(len(objects))):
            note = "The data set's class numbers leave out the model's background and unused classes."
            readings[note] = {name: objects[int(name) : int(name) + 1] for name in used}
    return readings


def _worst_pictures(marks: Mapping[Path, BoxMark], threshold: float) -> dict[Path, str]:
    wrong = []
    for path, mark in marks.items():
        reported = [right for _, score, right in mark.found if score >= threshold]
        missed, false = len(mark.truths) - sum(reported), reported.count(False)
        if missed or false:
            why = f"{missed} of {len(mark.truths)} missed and {false} false, at a threshold of {threshold:g}"
            wrong.append((-missed - false, path, why))
    return {path: why for _, path, why in sorted(wrong)}


def _judged(scored: Callable[[_Meaning], Score], meaning: _Meaning, names: ClassNames) -> Score:
    """The score, with whatever casts doubt on how the classes were lined up."""
    score = scored(meaning)
    unknown = [name for name, numbers in meaning.items() if not numbers]
    if unknown and names.wanted is None:
        score.faults.append(names.unknown(unknown))
    if names.wanted is not None and not all(map(names.reported, meaning.values())):
        score.notes.append("Only the entry's `classes` are scored.")
    for step in (1, -1) if score.score < 0.25 else ():
        shifted = scored({name: [number + step for number in numbers] for name, numbers in meaning.items()})
        if shifted.score > 2 * score.score + 0.1 and len(shifted.classes) > 2:
            score.faults.append(
                f"The classes look out by one: with each class number {'higher' if step > 0 else 'lower'} by 1, the "
                f"score is {shifted.score:.3f}. Check whether the labels and the data set count a background."
            )
    return score


def score_anomalies(dataset: Dataset, found: Mapping[Path, Findings]) -> Score:
    samples: list[Example] = [sample for sample in dataset.samples if found.get(sample.path)]
    marks = {sample.path: RankMark(sample.name == ANOMALOUS, _finite(found[sample.path][0][1])) for sample in samples}
    if len({mark.anomalous for mark in marks.values()}) < 2:
        return Score("auc", {}, faults=["AUC needs a usable file in each of normal/ and anomalous/."])
    threshold = metrics.best_threshold(list(marks.values()))
    wrong = {path: mark for path, mark in marks.items() if (mark.score >= threshold) != mark.anomalous}
    kinds = {False: NORMAL, True: ANOMALOUS}
    classes = {
        kind: _class_score(
            [kinds[not flag] if path in wrong else None for path in marks if marks[path].anomalous is flag]
        )
        for flag, kind in kinds.items()
    }
    ranked = sorted(wrong, key=lambda path: -abs(wrong[path].score - threshold))
    worst = {path: f"{kinds[wrong[path].anomalous]}, with a score of {wrong[path].score:.4g}" for path in ranked}
    return Score("auc", marks, classes, worst, threshold)


def score_estimates(dataset: Dataset, found: Mapping[Path, Findings]) -> Score:
    marks, said = {}, {}
    for sample in (sample for sample in dataset.samples if sample.path in found):
        given = [value for _, value, _ in found[sample.path]]
        if len(given) != len(sample.values):
            raise SetupError(
                f"the model gives {len(given)} values, but the data set {len(sample.values)}. Give as many."
            )
        marks[sample.path] = float(np.abs(np.subtract(given, sample.values)).mean())
        said[sample.path] = "{}, taken for {}".format(
            *(", ".join(f"{v:.4g}" for v in its) for its in (sample.values, given))
        )
    return Score(
        "mae", marks, {}, {path: said[path] for path in sorted(marks, key=lambda path: -marks[path]) if marks[path]}
    )


def score_texts(dataset: Dataset, found: Mapping[Path, Findings]) -> Score:
    marks, wrong = {}, []
    for sample in (sample for sample in dataset.samples if sample.path in found):
        _, score, text = next(iter(found[sample.path]), (0, 0.0, None))
        marks[sample.path] = text == sample.name
        if text != sample.name:
            wrong.append((-score, sample.path, f"{sample.name}, read as {text or 'nothing'} at {score:.2f}"))
    return Score("exact", marks, {}, {path: why for _, path, why in sorted(wrong)})


def _finite(score: float | None) -> float:
    """A score that is no number counts as anomalous, as it does in a reply."""
    return score if score is not None and math.isfinite(score) else float(np.finfo(np.float32).max)

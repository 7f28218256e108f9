"""Runs a data set through a manifest's model, on the path that a request takes. For `eval`, `check` and `deploy`."""

import contextlib
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from inferd.core.jobs import Outcome
from inferd.engine.local import LocalChain
from inferd.errors import InferenceError, SetupError, Status
from inferd.evaluation.box_layouts import has_boxes, read_boxes
from inferd.evaluation.class_layouts import read_classes, read_conditions, read_estimates, read_texts
from inferd.evaluation.class_names import ClassNames
from inferd.evaluation.dataset import Example
from inferd.evaluation.reading_tables import has_readings, read_readings
from inferd.evaluation.scoring import (
    Findings,
    Score,
    score_anomalies,
    score_boxes,
    score_classes,
    score_estimates,
    score_texts,
)
from inferd.manifest.document import Manifest, with_keys
from inferd.manifest.models import by_label
from inferd.offline.models import described, on_every_core
from inferd.offline.requests import request_from_file
from inferd.protocol.replies import deepest
from inferd.util.progress import progress_bar

# What each task is scored with, whatever its entry says.
_SCORED_WITH: dict[str, dict[str, Any]] = {
    "classify": {"threshold": -1e30, "max_results": 1},
    "detect": {"threshold": 0.05, "max_results": 100},
    "anomaly": {},
    "regress": {},
    "text": {},
}
_FILES_OWN_FAULTS = (Status.BAD_REQUEST, Status.TOO_LARGE)
_FILES_NAMED = 20


def evaluate(manifest: Manifest, name: str, dataset: Path, column: str | None = None) -> Score:
    """Raises `SetupError` if nothing can be scored, and `InferenceError` if the model does not load or run."""
    evaluation = Evaluation(manifest, name, dataset, column)
    with progress_bar(len(evaluation.samples), f"Scoring {name}", transient=True) as advance:
        found = evaluation.run({}, evaluation.samples, advance)
    return evaluation.whole_score(found)


def results(
    manifest: Manifest, name: str, paths: Iterable[Path], refused: dict[Path, str], rows: Mapping[Path, bytes] = {}
) -> Generator[tuple[Path, dict[str, Any] | None], None, None]:
    """Each file's result. It is None for a file that the model refuses, and `refused` then says why.

    `rows` has the requests that stand in a table rather than in files.
    """

    def answer(chain: LocalChain, path: Path) -> Outcome:
        try:
            return chain.run(rows.get(path) or request_from_file(path, manifest.limits.max_payload_mb)[1])
        except InferenceError as error:
            return Outcome(error.status, str(error))

    with on_every_core(manifest, name, answer, files := [*paths]) as outcomes:
        for path, outcome in zip(files, outcomes, strict=True):
            if outcome.status in _FILES_OWN_FAULTS:
                refused[path] = outcome.error or ""
            elif not outcome.ok:
                raise InferenceError(outcome.status, outcome.error or "")
            yield path, outcome.result() if outcome.ok else None


def left_out(refused: Mapping[Path, str]) -> list[str]:
    """Lines that name the files which could not be used."""
    lines = [f"{path}: {why}" for path, why in list(refused.items())[:_FILES_NAMED]]
    more = len(refused) - len(lines)
    return lines + [f"{more} more files could not be used."] * (more > 0)


class Evaluation:
    """One model and one data set. The model that answers is the entry's `head`, or the last of its chain.

    A chain's first model answers if the data set has boxes.
    """

    def __init__(self, manifest: Manifest, name: str, dataset: Path, column: str | None = None) -> None:
        first = described(manifest, name)
        self._name, self.takes = name, first.takes
        if has_boxes(dataset):
            manifest = with_keys(manifest, name, {"then": {}})
        while later := {*by_label(manifest.models[name].then).values()}:
            if len(later) > 1:
                raise SetupError(f"{name} goes on to several models, so it has no one answer. Score each by itself.")
            name = later.pop()
        spec, self._info = manifest.models[name], first if name == self._name else described(manifest, name)
        if spec.head and self._info.task == "embedding_table":
            self._info = described(manifest, spec.head)
        self.task, answering = self._info.task, spec.head or name
        if self.task not in _SCORED_WITH:
            raise SetupError(
                f"{answering} is served as `{self.task}`, and only classify, detect, anomaly, regress and text can be "
                "scored. If it is one of those, set its `task`."
            )
        if not dataset.exists():
            raise SetupError(f"the data set {dataset} does not exist. Correct its path.")
        self._manifest = manifest
        for each in {name, answering}:
            self._manifest = with_keys(self._manifest, each, _SCORED_WITH[self.task])
        count = abs(self._info.outputs[0].shape[-1]) if self.task == "classify" and self._is_one_vector() else None
        self._names = ClassNames(self._info.labels, count, spec.classes or manifest.models[answering].classes)
        if has_readings(dataset, self._info):
            streams = [stream for stream in manifest.streams.values() if stream.model == name and stream.fields]
            self._dataset = read_readings(dataset, self._info, streams, column)
        elif self.task == "text":
            self._dataset = read_texts(dataset, column)
        elif self.task == "regress":
            self._dataset = read_estimates(dataset, column)
        elif self.task == "classify":
            self._dataset = read_classes(dataset, self._names, column)
        else:
            self._dataset = read_boxes(dataset) if self.task == "detect" else read_conditions(dataset)
        self.samples: Sequence[Example] = self._dataset.samples
        self.refused: dict[Path, str] = {}

    def _is_one_vector(self) -> bool:
        outputs = self._info.outputs
        return len(outputs) == 1 and outputs[0].shape[-1:] > (1,)

    def run(
        self, keys: Mapping[str, Any], samples: Sequence[Example], advance: Callable[[], None]
    ) -> dict[Path, Findings]:
        """What the model finds in each file, with `keys` over its entry."""
        manifest, found = with_keys(self._manifest, self._name, keys), {}
        rows = {sample.path: sample.request for sample in samples if sample.request}
        answers = results(manifest, self._name, (sample.path for sample in samples), self.refused, rows)
        with contextlib.closing(answers):
            for path, result in answers:
                if result is not None:
                    found[path] = self._findings(deepest(result))
                advance()
        return found

    def _findings(self, result: Mapping[str, Any]) -> Findings:
        if self.task == "regress":
            return [(at, value, None) for at, value in enumerate(result.get("values", {}).values())]
        if self.task in ("text", "anomaly"):
            return [(0, result["score"], result.get("text"))] if "score" in result else []
        items = result.get("classes" if self.task == "classify" else "detections", ())
        last = len(self._info.labels) - 1  # a head's `unknown`
        return [(last if one["class"] is None else one["class"], one["score"], one.get("box")) for one in items]

    def score(self, found: Mapping[Path, Findings]) -> Score:
        if self.task == "classify":
            return score_classes(self._dataset, found, self._names)
        if self.task == "detect":
            return score_boxes(self._dataset, found, self._names, self._info.threshold or 0.0)
        if self.task == "text":
            return score_texts(self._dataset, found)
        if self.task == "regress":
            return score_estimates(self._dataset, found)
        return score_anomalies(self._dataset, found)

    def whole_score(self, found: Mapping[Path, Findings]) -> Score:
        """The score, with all that was left out of it."""
        score = self.score(found)
        refused = self._dataset.unreadable | {path: why for path, why in self.refused.items() if path not in found}
        faults = score.faults + left_out(refused)
        if not score.marks:
            causes = faults or ["The data set has no example of a class that the model reports."]
            raise SetupError("\n".join(["nothing could be scored.", *causes]))
        return replace(score, faults=faults, notes=self._dataset.notes + score.notes, unit=self._dataset.unit)

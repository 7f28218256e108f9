"""`smooth` and `baseline_s`: what one sender's earlier scores make of its newest."""

import asyncio
import hashlib
import math
import re
from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from inferd.core.jobs import Options
from inferd.core.model_info import ModelInfo
from inferd.errors import SetupError
from inferd.manifest.features import recipe_of
from inferd.manifest.models import ModelSpec
from inferd.manifest.streams import SourceSpec, StreamSpec
from inferd.manifest.values import as_written
from inferd.streams.baseline_store import BaselineStore
from inferd.streams.baselines import Baseline, Learnt
from inferd.streams.events import Origin
from inferd.streams.feeds.windows import Windowing

MOST_SMOOTHED = 10_000
_CLASSES_ASKED = 32  # of each window. A class that is not among them counts as 0 there
_USUAL_CLASSES = 5
_DEAD = "its scores are all 0, as of a dead signal. Its baseline is learnt once they are not."
_STEADY = 0.05  # the most by which a settled mean differs from the newest score
_LOGIN = re.compile(r"//[^/]*@")
_UNIT = 10**6  # sums are kept in whole millionths, so that they never drift


@dataclass(frozen=True, kw_only=True)
class Scoring:
    smooth: int = 1
    classifies: bool = False  # or else it finds anomalies
    most_classes: int = _USUAL_CLASSES
    threshold: float | None = None  # of an anomaly, until one is learnt
    baseline_s: float | None = None
    hop_s: float = 0.0  # from one window to the next, if that is known
    identity: str = ""  # of all that a baseline's scores depend on
    source: str = ""  # a hash of whose signal it is. A baseline does not follow its stream to another machine

    def asking(self, options: Options) -> Options:
        """A mean needs the scores that are below the threshold too."""
        if not self.classifies:
            return options
        least = options.threshold if (options.threshold or 0) < 0 else 0.0
        return replace(options, threshold=least, max_results=max(_CLASSES_ASKED, self.most_classes))


def scoring_for(
    spec: StreamSpec, model: ModelSpec, info: ModelInfo, windowing: Windowing | None, source: SourceSpec | None = None
) -> Scoring | None:
    """None for a stream that takes scores as they come. Raises `SetupError` if the model gives none to work on."""
    task = f"model {spec.model}'s task is {info.task}"
    if spec.baseline_s is not None and info.task != "anomaly":
        raise SetupError(f"`baseline_s` learns an anomaly's threshold, but {task}. Remove it, or set `task: anomaly`.")
    if spec.smooth == 1 and spec.baseline_s is None:
        return None
    if info.task not in ("classify", "anomaly"):
        raise SetupError(f"`smooth` is for the scores of classify and anomaly, but {task}. Remove it.")
    if spec.smooth > MOST_SMOOTHED:
        raise SetupError(f"`smooth` takes at most {MOST_SMOOTHED:,} windows. Lower it, or raise `hop`.")
    recipe = model.features and recipe_of(model.features, model.sample_rate_hz)
    shape = windowing and (windowing.length, windowing.fields, windowing.model_rate_hz)
    depends = msgspec.json.encode([info.sha256, recipe and as_written(recipe), shape, spec.smooth])
    return Scoring(
        smooth=spec.smooth,
        classifies=info.task == "classify",
        most_classes=model.max_results or _USUAL_CLASSES,
        threshold=spec.threshold if isinstance(spec.threshold, int | float) else info.threshold,
        baseline_s=spec.baseline_s,
        hop_s=windowing.hop_s if windowing else 0.0,
        identity=hashlib.sha256(depends).hexdigest()[:16] if spec.baseline_s else "",
        source=hashlib.sha256(repr(source and (_LOGIN.sub("//", source.url), source.broker)).encode()).hexdigest()[:16],
    )


class Scores:
    """One sender's. Until `smooth` windows have come, a result shows the mean of those that have."""

    def __init__(self, scoring: Scoring, store: BaselineStore | None = None, origin: Origin | None = None) -> None:
        """Without a `store`, a baseline is learnt afresh and not kept."""
        self.is_steady = False  # more of the same input would not change the mean
        self._scoring = scoring
        self._stored = (store, store.open(origin)) if store and origin and scoring.baseline_s is not None else None
        self._baseline: Baseline | None = None
        self._find_baseline()
        self._errors: deque[float] = deque(maxlen=scoring.smooth)
        self._classes: deque[dict[tuple[int, str | None], int]] = deque()
        self._sums: dict[tuple[int, str | None], int] = {}

    @property
    def state(self) -> dict[str, Any]:
        """What it adds to the stream's `state`."""
        self._find_baseline()
        if self._baseline is None:
            return {}
        return {"learning": self._baseline.threshold is None, "threshold": self._threshold}

    @property
    def problem(self) -> str | None:
        return _DEAD if self._baseline and self._baseline.is_dead else None

    @property
    def is_whole(self) -> bool:
        """Whether `smooth` windows have come."""
        return max(len(self._errors), len(self._classes)) == self._scoring.smooth

    @property
    def _threshold(self) -> float | None:
        learnt = self._baseline.threshold if self._baseline else None
        return self._scoring.threshold if learnt is None else learnt

    def summary(self) -> str | None:
        """For the end of a recording."""
        if not (state := self.state):
            return None
        if state["learning"]:
            return f"Warning: {self.problem or 'the recording ended before `baseline_s`.'}"
        return f"The threshold that was learnt is {state['threshold']:.6g}."

    async def ready(self) -> None:
        """Until a stored baseline has been read, or has failed to be. Then none is learnt in its place."""
        if self._stored and self._baseline is None and not self._stored[0].failing:
            await asyncio.shield(self._stored[0].flush())
        self._find_baseline()

    def apply(self, result: dict[str, Any], at: float) -> bool:
        """Put the mean in place of a result's own scores. Gives whether events may follow from it."""
        if self._scoring.classifies:
            self._mean_classes(result)
            return len(self._classes) == self._scoring.smooth
        self._mean_error(result, at)
        return True

    def close(self) -> None:
        if self._baseline is not None:
            self._baseline.close()
        if self._stored is not None:
            self._stored[0].release(self._stored[1])

    def _find_baseline(self) -> None:
        scoring = self._scoring
        if self._baseline is not None or scoring.baseline_s is None:
            return
        if self._stored is None:
            self._baseline = Baseline(Learnt(identity=""), scoring.baseline_s, scoring.hop_s)
            return
        store, name = self._stored
        if learnt := store.learnt(name, scoring.identity, scoring.source):
            self._baseline = Baseline(learnt, scoring.baseline_s, scoring.hop_s, partial(store.save, name))

    def _mean_classes(self, result: dict[str, Any]) -> None:
        found = (item for item in result.get("classes", ()) if item["score"] is not None)
        newest = {(item["class"], item["label"]): round(item["score"] * _UNIT) for item in found}
        for key, score in newest.items():
            self._sums[key] = self._sums.get(key, 0) + score
        self._classes.append(newest)
        if len(self._classes) > self._scoring.smooth:
            for key, score in self._classes.popleft().items():
                self._sums[key] = self._sums.get(key, 0) - score
                if not self._sums[key] and key not in newest:
                    del self._sums[key]
        count = len(self._classes)
        best = sorted(self._sums.items(), key=lambda pair: (-pair[1], pair[0][0] or 0))[: self._scoring.most_classes]
        result["classes"] = [
            {"class": number, "label": label, "score": round(total / count) / _UNIT} for (number, label), total in best
        ]
        gap = max((abs(total / count - newest.get(key, 0)) for key, total in best), default=0)
        self.is_steady = count == self._scoring.smooth and gap <= _STEADY * _UNIT

    def _mean_error(self, result: dict[str, Any], at: float) -> None:
        self._errors.append(math.inf if result["score"] is None else result["score"])
        total, threshold = sum(self._errors), self._threshold
        mean, is_whole = total / len(self._errors), len(self._errors) == self._scoring.smooth
        self.is_steady = is_whole and not abs(mean - self._errors[-1]) > _STEADY * abs(mean)
        result["score"] = mean if math.isfinite(mean) else None
        # Errors are never negative, so a few can already be too much for the whole run. A one-class model's may be.
        least = total / self._scoring.smooth if is_whole or (threshold or 0) > 0 else -math.inf
        is_open = threshold is not None and least < threshold <= mean
        result["anomalous"] = None if is_open or threshold is None else mean >= threshold
        if self._baseline is not None and self._baseline.threshold is None:
            self._baseline.learn(mean if is_whole and math.isfinite(mean) else None, at)

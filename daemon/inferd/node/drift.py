"""What each model has been answering, so that a dirty lens or a new season shows on a dashboard."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from inferd.core.jobs import Outcome
from inferd.core.model_info import ModelInfo

BOUNDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
MOST_LABELS = 10
_MAY_FIND_NOTHING = ("detect", "classify", "pose")


@dataclass(slots=True)
class _BestFindings:
    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    sum: float = 0.0
    nothing: int = 0
    labels: Counter[str] = field(default_factory=Counter)  # the model's own, so no request can add one


class Drift:
    def __init__(self, model_info: Callable[[str], ModelInfo | None]) -> None:
        self._model_info = model_info
        self._models: defaultdict[str, _BestFindings] = defaultdict(_BestFindings)

    def observe(self, model: str, outcome: Outcome, total_ms: float) -> None:
        if outcome.error is not None:
            return
        seen, best = self._models[model], outcome.summary
        label, score = best.hidden or (best.label, best.score)
        if score is None or not math.isfinite(score) or score < self._least(model):
            seen.nothing += 1
            return
        seen.counts[bisect_left(BOUNDS, score)] += 1
        seen.sum += score
        if label is not None:
            seen.labels[label] += 1

    def _least(self, model: str) -> float:
        """A stream asks for fainter boxes too, to hold its tracks. The same scene must count the same whoever asks."""
        info = self._model_info(model)
        return (info.threshold or 0.0) if info and info.task == "detect" else -math.inf

    def add_to(self, models: dict[str, dict[str, Any]]) -> None:
        """Fill in the `models` of `N/metrics`, for those whose results have scores, and forget any that have gone."""
        for name, seen in [*self._models.items()]:
            if name not in models or (info := self._model_info(name)) is None:
                del self._models[name]
            elif any(seen.counts) or info.task in _MAY_FIND_NOTHING:
                scores = {
                    "bounds": BOUNDS,
                    "counts": [*seen.counts],
                    "sum": round(seen.sum, 3),
                    "nothing": seen.nothing,
                }
                models[name] |= {"best_scores": scores, "best_labels": dict(seen.labels.most_common(MOST_LABELS))}

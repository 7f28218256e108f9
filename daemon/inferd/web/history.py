"""What each model has been doing: second by second for the page's plots, and by duration for Prometheus."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass

from inferd.core.jobs import Outcome

BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
SPAN_S = 120


@dataclass(slots=True)
class _Second:
    number: int
    good: int = 0
    failed: int = 0
    good_ms: float = 0.0


class ModelHistory:
    def __init__(self) -> None:
        self.total_s = 0.0
        self.last_error: str | None = None
        self.buckets = [0] * (len(BUCKETS_S) + 1)
        self._seconds: deque[_Second] = deque(maxlen=SPAN_S + 1)

    def add(self, now: int, ok: bool, total_ms: float) -> None:
        if not self._seconds or self._seconds[-1].number != now:
            self._seconds.append(_Second(now))
        second = self._seconds[-1]
        if ok:
            second.good += 1
            second.good_ms += total_ms
            self.total_s += total_ms / 1000
            self.buckets[bisect_left(BUCKETS_S, total_ms / 1000)] += 1
        else:
            second.failed += 1

    def series(self, now: int) -> dict[str, list[float | None]]:
        """The whole seconds before `now`, oldest first. One without a good result has no latency."""
        known = {second.number: second for second in self._seconds}
        seconds = [known.get(number) or _Second(number) for number in range(now - SPAN_S, now)]
        return {
            "good": [second.good for second in seconds],
            "failed": [second.failed for second in seconds],
            "mean_ms": [round(second.good_ms / second.good, 2) if second.good else None for second in seconds],
        }


class History:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.models: dict[str, ModelHistory] = {}
        self._clock = clock

    def follow(self, models: Collection[str]) -> None:
        """Keep a record of just these."""
        self.models = {name: self.models.get(name) or ModelHistory() for name in models}

    def observe(self, model: str, outcome: Outcome, total_ms: float) -> None:
        if (record := self.models.get(model)) is not None:
            record.add(int(self._clock()), outcome.ok, total_ms)
            record.last_error = outcome.error or record.last_error

    def series(self) -> dict[str, dict[str, list[float | None]]]:
        now = int(self._clock())
        return {name: record.series(now) for name, record in self.models.items()}

"""All that a pipeline knows of the world, so that it runs alike on a live source and on a recording."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from inferd.core.evidence_view import Evidence
from inferd.core.host import Chains
from inferd.core.stream_view import Trend
from inferd.streams.baseline_store import BaselineStore
from inferd.streams.checkpoints import Checkpoints
from inferd.streams.clip_store import ClipStore
from inferd.streams.feeds.feed import Drawing
from inferd.streams.reporter import Reporter
from inferd.streams.store import LineTotals


class TrackNumbers(Iterator[int]):
    def __init__(self) -> None:
        self._last = 0

    def __next__(self) -> int:
        self._last += 1
        return self._last

    def pass_over(self, numbers: Iterable[int]) -> None:
        """Tracks of an earlier run go on under these."""
        self._last = max(self._last, *numbers, 0)


@dataclass(frozen=True)
class Services:
    chains: Chains
    reporter: Reporter
    totals: LineTotals = field(default_factory=LineTotals)
    baselines: BaselineStore | None = None
    evidence: Callable[[], Evidence | None] = lambda: None
    clock: Callable[[], float] = time.monotonic
    track_numbers: TrackNumbers = field(default_factory=TrackNumbers)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    send: Callable[[Sequence[str], Mapping[str, Any]], None] = lambda sinks, fields: None  # an event or a result
    clips: ClipStore | None = None
    keeps_history: bool = False  # of every stream
    unfinished: set[Drawing] = field(default_factory=set)  # pictures to be kept that are still being encoded
    trends: dict[str, dict[str | None, Trend]] = field(default_factory=dict)  # by stream and sender

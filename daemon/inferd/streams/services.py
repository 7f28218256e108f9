"""All that a pipeline knows of the world, so that it runs alike on a live source and on a recording."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from inferd.core.evidence_view import Evidence
from inferd.core.host import Chains
from inferd.streams.baseline_store import BaselineStore
from inferd.streams.events import Event
from inferd.streams.feeds.feed import Drawing
from inferd.streams.reporter import Reporter
from inferd.streams.store import LineTotals


@dataclass(frozen=True)
class Services:
    chains: Chains
    reporter: Reporter
    totals: LineTotals = field(default_factory=LineTotals)
    baselines: BaselineStore | None = None
    evidence: Callable[[], Evidence | None] = lambda: None
    clock: Callable[[], float] = time.monotonic
    track_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    unfinished: set[Drawing] = field(default_factory=set)  # pictures to be kept that are still being encoded
    recent: dict[str, deque[Event]] = field(default_factory=dict)  # by stream

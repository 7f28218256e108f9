"""Each sender's own anomaly threshold: how it is learnt, and the file that keeps it across restarts."""

import asyncio
import contextlib
import hashlib
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct

from inferd.util.durable import write_durably
from inferd.util.futures import background, is_set_within

log = logging.getLogger(__name__)
LEAST_SCORES = 10
_MOST_SCORES = 2048
_REACH = 2.5  # times the way from the median to the 99th percentile: 5.8 standard deviations of a bell curve
_LEAST_MARGIN, _LEAST_THRESHOLD = 1.05, 1e-12  # for a score that never varies
_USUAL_GAP_S = 10.0
_SAVE_EVERY_S, _RETRY_S = 300.0, 10.0
_MOST_FILES = 1024


class Learnt(Struct, kw_only=True):
    """As it is stored."""

    version: int = 1
    identity: str  # see `Scoring`
    threshold: float | None = None  # None while it is being learnt
    by_clock_s: float = 0.0
    by_signal_s: float = 0.0
    seen: int = 0
    every: int = 1  # so many scores are seen for each that is kept
    scores: list[float] = []


Save = Callable[[Learnt], None]


class Baseline:
    """It goes by percentiles, so a knock while it learns does not leave it deaf. An outage does not count as time."""

    def __init__(self, learnt: Learnt, baseline_s: float, hop_s: float, save: Save | None = None) -> None:
        self._learnt, self._baseline_s, self._hop_s, self._save = (
            learnt,
            baseline_s,
            hop_s,
            save or (lambda learnt: None),
        )
        self._last_at: float | None = None
        self._last_gap_s = self._unsaved_s = 0.0
        if self._lasted_s < baseline_s:  # which may have been raised since
            learnt.threshold = None

    @property
    def threshold(self) -> float | None:
        return self._learnt.threshold

    @property
    def _lasted_s(self) -> float:
        return max(self._learnt.by_clock_s, self._learnt.by_signal_s)

    def learn(self, score: float | None, at: float) -> None:
        """A window without a usable score only passes time."""
        learnt, gap_s = self._learnt, 0.0 if self._last_at is None else max(at - self._last_at, 0.0)
        counted_s = min(gap_s, max(_USUAL_GAP_S, 3 * self._last_gap_s))
        self._last_at, self._last_gap_s = at, gap_s
        learnt.by_clock_s += counted_s
        learnt.by_signal_s += self._hop_s
        self._unsaved_s += counted_s
        if score is not None:
            if learnt.seen % learnt.every == 0:
                learnt.scores.append(score)
            learnt.seen += 1
            if len(learnt.scores) > _MOST_SCORES:
                learnt.scores, learnt.every = learnt.scores[::2], 2 * learnt.every
        if self._lasted_s >= self._baseline_s and len(learnt.scores) >= LEAST_SCORES:
            ranked = sorted(learnt.scores)
            median, high = ranked[len(ranked) // 2], ranked[len(ranked) * 99 // 100]
            learnt.threshold = max(median + _REACH * (high - median), median * _LEAST_MARGIN, _LEAST_THRESHOLD)
        if learnt.threshold is not None or self._unsaved_s >= _SAVE_EVERY_S:
            self._unsaved_s = 0.0
            self._save(learnt)

    def close(self) -> None:
        if self._unsaved_s:
            self._save(self._learnt)


class BaselineStore:
    """A file for each sender of each stream. `report` hears why they cannot be written, and when they can again."""

    def __init__(self, folder: Path, report: Callable[[str | None], None]) -> None:
        self._folder, self._report = folder, report
        self._writer: asyncio.Task[None] | None = None
        self._unwritten: dict[Path, bytes] = {}
        self._stopping = asyncio.Event()

    def open(self, stream: str, sender: str | None, identity: str) -> tuple[Learnt, Save]:
        """What a sender has learnt so far, and how to keep more."""
        path = self._folder / f"{stream}-{hashlib.sha256((sender or '').encode()).hexdigest()[:16]}.json"
        learnt = Learnt(identity=identity)
        try:
            stored = msgspec.json.decode(self._unwritten.get(path) or path.read_bytes(), type=Learnt)
            if (stored.version, stored.identity) == (learnt.version, identity) and stored.every > 0:
                learnt = stored
                with contextlib.suppress(OSError):
                    path.touch()
        except FileNotFoundError:
            pass
        except (OSError, msgspec.DecodeError) as error:
            log.warning("%s cannot be read, so its baseline is learnt again: %s", path, error)
        return learnt, partial(self._save, path)

    async def stop(self) -> None:
        self._stopping.set()
        if self._writer is not None:
            await self._writer

    def _save(self, path: Path, learnt: Learnt) -> None:
        self._unwritten[path] = msgspec.json.encode(learnt)
        if self._writer is None or self._writer.done():
            self._writer = background(self._write_all(), "baselines")

    async def _write_all(self) -> None:
        while batch := dict(self._unwritten):
            is_last = self._stopping.is_set()
            try:
                await asyncio.to_thread(self._write, batch)
            except OSError as error:
                self._report(f"baselines would be lost at a restart: {self._folder}: {error.strerror}. Check the disk.")
                if is_last:
                    return
                await is_set_within(self._stopping, _RETRY_S)
            else:
                self._unwritten = {path: data for path, data in self._unwritten.items() if data is not batch.get(path)}
                self._report(None)

    def _write(self, batch: dict[Path, bytes]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        for path, content in batch.items():
            write_durably(path, content)
        for path in sorted(self._folder.iterdir(), key=lambda path: path.stat().st_mtime)[:-_MOST_FILES]:
            path.unlink()

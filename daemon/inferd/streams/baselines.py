"""Each sender's own anomaly threshold, and how it is learnt."""

from collections.abc import Callable
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

VERSION = 1
LEAST_SCORES = 10
_MOST_SCORES = 2048
_REACH = 2.5  # times the way from the median to the 99th percentile: 5.8 standard deviations of a bell curve
_LEAST_MARGIN = 0.05  # of a score that never varies
_NO_SCORE = 1e-9  # as a dead signal gives, which says nothing of how large a normal score is
_MOST_EARLIER = 3
_USUAL_GAP_S = 10.0
_SAVE_EVERY_S = 300.0


class Learnt(Struct, kw_only=True):
    """As it is stored."""

    version: int = VERSION
    identity: str  # see `Scoring`
    threshold: float | None = None  # None while it is being learnt
    by_clock_s: float = 0.0
    by_signal_s: float = 0.0
    seen: int = 0
    every: Annotated[int, Meta(ge=1)] = 1  # so many scores are seen for each that is kept
    scores: list[float] = []
    source: str = ""  # see `Scoring`. Empty in a file of 0.2, which is taken to be of the stream's present one
    earlier: "list[Learnt]" = []  # of other models or sources, the latest first, which a rollback may bring back

    def of(self, identity: str, source: str) -> "Learnt":
        """What has been learnt for these, which is to be stored in place of this."""
        known = [replace(one, source=one.source or source, earlier=[]) for one in (self, *self.earlier) if one.identity]
        own = (one for one in known if (one.identity, one.source) == (identity, source))
        found = next(own, Learnt(identity=identity, source=source))
        found.earlier = [one for one in known if one is not found and one.scores][:_MOST_EARLIER]
        if found.threshold is not None and abs(found.threshold) < _NO_SCORE:
            return Learnt(identity=identity, source=source, earlier=found.earlier)
        return found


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
        self._dead = 0  # windows in a row
        self._last_gap_s = self._unsaved_s = 0.0
        if self._lasted_s < baseline_s:  # which may have been raised since
            learnt.threshold = None

    @property
    def threshold(self) -> float | None:
        return self._learnt.threshold

    @property
    def is_dead(self) -> bool:
        return self._dead >= LEAST_SCORES

    @property
    def _lasted_s(self) -> float:
        return max(self._learnt.by_clock_s, self._learnt.by_signal_s)

    def learn(self, score: float | None, at: float) -> None:
        """A window without a usable score only passes time, and one of a dead signal not even that."""
        self._dead = self._dead + 1 if score is not None and abs(score) < _NO_SCORE else 0
        if self._dead:
            self._last_at = at
            return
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
            learnt.threshold = median + max(_REACH * (high - median), abs(median) * _LEAST_MARGIN)
        if learnt.threshold is not None or self._unsaved_s >= _SAVE_EVERY_S:
            self._unsaved_s = 0.0
            self._save(learnt)

    def close(self) -> None:
        if self._unsaved_s:
            self._save(self._learnt)

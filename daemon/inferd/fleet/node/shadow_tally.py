"""The arithmetic of a shadow trial: its verdict on one model, and when it may take a worker. No I/O."""

import math
import statistics
from abc import ABC, abstractmethod
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from inferd.fleet.node.agreement import Agreement
from inferd.fleet.node.held_inputs import FEWEST_INPUTS, stream_of
from inferd.fleet.report import ShadowFigures, Verdict
from inferd.manifest.models import ShadowSpec

_TIMINGS = 15
_NOISE_MS = 0.5  # no run that is slower by less than this has been shown to be slower
_MOST_CRASHES = 2
_BY_CHANCE = 0.5  # samples, so that one odd input among five halts nothing
_FAR_UNDER = 0.3
_DELAYED_SHARE = 0.005  # of live jobs: half of those that the 99th percentile leaves out
_DELAYED_BY = 1.1
_QUIET_S = 1.0


@dataclass(eq=False, kw_only=True)
class Tally(ABC):
    samples: int = 0
    disagreed: float = 0.0
    crashes: int = 0
    differences: Counter[str] = field(default_factory=Counter)
    by_asker: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # the shares

    @property
    def crashing(self) -> bool:
        return self.crashes >= _MOST_CRASHES

    @property
    def agreement(self) -> float | None:
        return round(1 - self.disagreed / self.samples, 4) if self.samples else None

    def add(self, agreement: Agreement, asker: str = "") -> None:
        self.samples += 1
        self.disagreed += 1 - agreement.share
        self.by_asker[asker].append(agreement.share)
        if agreement.difference is not None:
            self.differences[agreement.difference] += 1

    @abstractmethod
    def figures(self, ended: bool = False) -> ShadowFigures: ...

    @abstractmethod
    def fault(self) -> str | None: ...

    def _disagreement(self, is_too_much: bool, least: float, limit: str) -> str | None:
        """One camera that goes blind must not be lost among the others."""
        common = "".join(f" Commonest: {what} ({count})." for what, count in self.differences.most_common(1))
        if self.crashing:
            return "it crashed or hung its worker on inputs that the running model answers."
        if is_too_much:
            return f"it agreed with the running model on {self.agreement:.1%} of {self.samples} samples{limit}.{common}"
        for asker, shares in self.by_asker.items():
            if len(shares) >= FEWEST_INPUTS and (mean := statistics.fmean(shares)) < least - _FAR_UNDER:
                whose = asker if stream_of(asker) else "requests"
                return f"for {whose}, it agreed with the running model on {mean:.1%} of {len(shares)} samples.{common}"
        return None


@dataclass(eq=False, kw_only=True)
class DefaultTally(Tally):
    """It has few samples and nobody has asked for it, so only a marked disagreement counts."""

    allowed: float = 0.0

    def add(self, agreement: Agreement, asker: str = "") -> None:
        super().add(Agreement(1) if agreement.is_slight else agreement, asker)
        self.allowed += agreement.usual_loss

    def figures(self, ended: bool = False) -> ShadowFigures:
        if self.fault():
            return ShadowFigures(samples=self.samples, agreement=self.agreement, verdict="disagrees")
        if self.samples < FEWEST_INPUTS:
            note = f"untried: fewer than {FEWEST_INPUTS} distinct recent inputs show anything"
            return ShadowFigures(note=note if ended else None)
        return ShadowFigures(samples=self.samples, agreement=self.agreement, verdict="agrees" if ended else None)

    def fault(self) -> str | None:
        is_marked = self.samples >= FEWEST_INPUTS and self.disagreed > self.allowed + _BY_CHANCE + 1e-9
        fault = self._disagreement(is_marked, 1 - self.allowed / max(self.samples, 1), "")
        return fault and f"{fault} If that is meant, deploy with `--accept`."


@dataclass(eq=False)
class ModelTally(Tally):
    """Of a trial that `shadow` states."""

    spec: ShadowSpec
    crowded_out: bool = False  # its latest input found no worker spare
    timings_ms: list[tuple[float, float]] = field(default_factory=list)  # old and new, both as spare jobs

    @property
    def wants_timing(self) -> bool:
        return len(self.timings_ms) < min(_TIMINGS, self.spec.samples)

    @property
    def lacking(self) -> int:
        return self.spec.samples - self.samples

    def figures(self, ended: bool = False) -> ShadowFigures:
        old_ms, new_ms = self._medians_ms()
        cause = "too little spare capacity" if self.crowded_out else "too little traffic"
        short = f"only {self.samples} of {self.spec.samples} samples came in {self.spec.wait_s:g} s"
        verdict: Verdict = "disagrees" if self.fault() else "unproven" if self.lacking > 0 else "agrees"
        return ShadowFigures(
            samples=self.samples,
            agreement=self.agreement,
            slowdown=round(new_ms / old_ms, 2) if old_ms else None,
            note=f"{cause}: {short}" if ended and verdict == "unproven" else None,
            verdict=verdict if ended else None,
        )

    def fault(self) -> str | None:
        """A trial that was cut short fails only on what the missing samples could not have mended."""
        spec, (old_ms, new_ms) = self.spec, self._medians_ms()
        is_too_much = self.disagreed > (1 - spec.min_agreement) * spec.samples + 1e-9
        least = spec.min_agreement if self.lacking <= 0 else 0.0
        if fault := self._disagreement(is_too_much, least, f", under `min_agreement` {spec.min_agreement:g}"):
            return fault
        if (self.lacking <= 0 or not self.wants_timing) and new_ms - old_ms * spec.max_slowdown > _NOISE_MS:
            took = f"{new_ms:.3g} ms against {old_ms:.3g}, {new_ms / max(old_ms, 1e-3):.1f} times as long"
            return f"it took {took}, over `max_slowdown` {spec.max_slowdown:g}."
        return None

    def _medians_ms(self) -> tuple[float, float]:
        old, new = zip(*self.timings_ms, strict=True) if self.timings_ms else ((0.0,), (0.0,))
        return statistics.median(old), statistics.median(new)


class Pacer:
    """A spare job starts on an idle worker, but a live one may arrive while it runs, and nothing can interrupt it.

    So the next one waits until the live jobs that were delayed are again a small share of all, or the node falls quiet.
    """

    def __init__(self, now: float) -> None:
        self._live = self._delayed = 0
        self._last_live = now
        self._before = self._spare_until = -math.inf
        self._usual_s: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=31))

    def spare_began(self) -> None:
        self._before, self._spare_until = self._spare_until, math.inf

    def spare_ended(self, now: float, has_run: bool = True) -> None:
        self._spare_until = now if has_run else self._before

    def live_ended(self, model: str, submitted: float, now: float) -> None:
        self._live, self._last_live, usual = self._live + 1, now, self._usual_s[model]
        if submitted > self._spare_until:
            usual.append(now - submitted)
        elif not usual or now - submitted > _DELAYED_BY * statistics.median(usual):
            self._delayed += 1

    def allows(self, now: float) -> bool:
        return self._delayed <= self._live * _DELAYED_SHARE or now - self._last_live >= _QUIET_S

"""One feed through a stream's model: samples in; results, events, state and pictures out."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from inferd.core.host import Requests
from inferd.core.jobs import Form, Outcome
from inferd.core.stream_view import Counters, Still
from inferd.errors import Status
from inferd.streams.baselines import BaselineStore
from inferd.streams.best import BestPictures, EvidenceFile
from inferd.streams.feeds.feed import Drawing, Feed, Sample
from inferd.streams.looking import Looker, Seen
from inferd.streams.plan import Plan
from inferd.streams.reporter import Reporter
from inferd.streams.scores import Scores
from inferd.streams.store import StreamStore
from inferd.streams.tracking.track import Change, Sighting
from inferd.streams.tracking.tracker import Tracker
from inferd.util.futures import background, is_set_within

log = logging.getLogger(__name__)
TRUST_S = 1.5  # the silence after which one picture is proof enough
_LONGEST_GAP_S = 300.0
_FRAME_WAIT_S = 3.0
_STILL, _SNAPSHOT, _EVIDENCE, _FULL = 960, 1280, 1920, 16384  # the longest side of each kind of JPEG
_SENDERS_FAULTS = (Status.BAD_REQUEST, Status.TOO_LARGE)


@dataclass(frozen=True)
class Services:
    """All that a pipeline knows of the world, so that it runs alike on a live source and on a recording."""

    requests: Requests
    reporter: Reporter
    store: StreamStore = field(default_factory=StreamStore)
    baselines: BaselineStore | None = None
    clock: Callable[[], float] = time.monotonic
    track_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    unfinished: set[Drawing] = field(default_factory=set)  # evidence that is still being encoded


@dataclass(frozen=True, slots=True)
class InView:
    """What a pipeline hands to the one that takes its place, so that a change of settings gives no events."""

    origin: Mapping[str, str]
    tracker: Tracker
    best: BestPictures
    model_sha: str | None


class Pipeline:
    """Its driver calls `step` for each sample and `tick` as time passes. `start` takes over the first of those."""

    def __init__(
        self,
        plan: Plan,
        services: Services,
        origin: Mapping[str, str],
        feed: Feed,
        counters: Counters,
        in_view: InView | None = None,
    ) -> None:
        self.feed, self.origin, self.counters = feed, origin, counters
        self.latest: dict[str, Any] | None = None
        self.state: dict[str, Any] = {}
        self.must_look = True  # at all of the next frame, even if nothing moves
        self.overflowed = False  # it has had to leave out objects that count
        self.tracker = in_view.tracker if in_view else Tracker(plan.rules, services.track_numbers)
        self._best = in_view.best if in_view else BestPictures()
        self._failure: str | None = None  # of the model
        self._plan, self._spec, self._services = plan, plan.spec, services
        self._reporter, self._clock = services.reporter, services.clock
        whose = origin["stream"], origin.get("sender")
        self._scores = Scores(plan.scoring, services.baselines, *whose) if plan.scoring else None
        self._looker = Looker(plan, services.requests, origin["stream"], feed, self._clock, self._scores)
        self._model_sha = in_view.model_sha if in_view else None  # of the model that last answered
        self._cascade_problem: str | None = None
        self._busy = False
        self._looked_at = self._clock()
        self._kept: Sample | None = None
        self._answered_again = asyncio.Event()
        self._drawings: dict[int, Drawing | None] = {}  # of the latest frame, clean, by longest side
        self._task: asyncio.Task[None] | None = None
        self._tell(self.tracker.change_rules(plan.rules), self._looked_at)
        self._tell_state(self._looked_at)

    def start(self, turns: asyncio.Semaphore) -> None:
        self._task = background(self._run(turns), f"stream {self.origin['stream']}")

    @property
    def condition(self) -> tuple[str, str | None]:
        return self.state["source_health"], self.state.get("problem")

    @property
    def broken(self) -> bool:
        """Whether its problem lies with the model rather than the source."""
        return self._failure is not None and self.condition[1] == self._failure

    def tick(self, now: float) -> None:
        """Do what the mere passing of time calls for."""
        if self.tracker and not self._busy:
            # While messages come that wait for their turn, or fill a window, the last answer stands.
            heard_at = (self.feed.heard_at or 0) if self.condition[0] == "ok" else 0
            silent_s = now - max(self._looked_at, heard_at)
            changes = self.tracker.expire(now, trusting=silent_s >= TRUST_S) if silent_s >= TRUST_S / 3 else []
            if silent_s >= max(self._plan.rules.leave_after_s, TRUST_S, min(3 * self.feed.usual_gap_s, _LONGEST_GAP_S)):
                changes += self.tracker.clear() if self.condition[0] == "ended" else self.tracker.lose(silent_s)
                self.must_look = True
            self._tell(changes, now)
        if self._condition(now) != self.condition:
            self._tell_state(now)

    async def still(self) -> Still | None:
        result, trails = self.latest, self.tracker.trails()
        if result is None or (drawing := self._clean(_STILL)) is None:
            return None
        jpeg = await asyncio.shield(drawing)
        return Still(jpeg, result, trails) if jpeg else None

    async def frame(self, fresh: bool) -> bytes | None:
        """With `fresh`, the next frame rather than the last."""
        if fresh:
            self.must_look = True
            self._answered_again.clear()
            if not await is_set_within(self._answered_again, _FRAME_WAIT_S + min(self.feed.usual_gap_s, 10)):
                return None
        drawing = self._clean(_FULL)
        return None if drawing is None else await asyncio.shield(drawing)

    def drawn(self) -> dict[str, Any]:
        """The latest result, with the trails, lines and totals that `drawing.annotate` adds to it."""
        totals = self.state.get("lines", {})
        lines = [
            {"name": name, "ends": ends}
            | {way: sum(one[way] for one in totals[name].values()) for way in ("in", "out")}
            for name, ends in self._spec.lines.items()
        ]
        return (self.latest or {}) | {"lines": lines, "trails": self.tracker.trails()}

    def finish(self) -> None:
        """A recording is over. If it was a single picture, that is proof enough. Then all leaves."""
        self._tell(self.tracker.expire(self._clock(), trusting=self.counters.frames == 1), self._clock())
        self.close()

    def hand_over(self) -> InView:
        """Stop, and leave what is in view to a successor."""
        in_view = InView(self.origin, self.tracker, self._best, self._model_sha)
        self.tracker = Tracker(self._plan.rules, self._services.track_numbers)
        self._stop()
        return in_view

    def close(self, health: str = "ended") -> None:
        """Whatever is in view leaves."""
        self._tell(self.tracker.clear(), self._clock())
        self._reporter.state(self.origin, self._counted() | {"source_health": health})
        self._stop()

    def _stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
        self._reporter.withdraw(self.origin)
        self._looker.close()
        if self._scores:
            self._scores.close()
        self.feed.close()

    async def _run(self, turns: asyncio.Semaphore) -> None:
        while True:
            await self.feed.ready()
            try:
                async with turns:
                    await self.step()
            except Exception:  # one sample's fault must not end a stream that nobody will come back to
                log.exception("failed on a frame", extra={"stream": self.origin["stream"]})
                self._failure = "inferd failed on a frame. Please report it, with the log."
                await asyncio.sleep(1)
            await asyncio.sleep(0)  # a refusal comes without a wait, and many windows may be ready

    async def step(self) -> None:
        if (sample := await self.feed.take(self.must_look or not self.tracker.settled)) is None:
            return
        if sample.payload is None:
            self.counters.gated += 1
            self._looked_at = self._clock()
            self._tell(self.tracker.unchanged(sample.arrived), sample.arrived)
            return
        whole = self.must_look
        self._busy = self.must_look = True  # the gate has moved on, so a frame that goes unanswered must be made up for
        try:
            seen = await self._looker.look(sample, self.tracker, whole)
        finally:
            self._busy = False
        if seen.outcome is None:
            self.counters.skipped += 1
            self._looked_at = self._clock()
        elif seen.outcome.ok:
            self._answered(seen, seen.outcome)
            if self._scores:
                self.must_look |= not self._scores.is_steady
                if not self._scores.state.items() <= self.state.items():
                    self._tell_state(self._clock())
        else:
            self._failed(seen.outcome)

    def _answered(self, seen: Seen, outcome: Outcome) -> None:
        sample, model = seen.sample, self._spec.model
        self.counters.frames += 1
        self.counters.runs += seen.runs
        self.feed.keep(sample)
        self._kept, self._drawings, self._looked_at = sample, {}, self._clock()
        self._failure, self._cascade_problem, self.must_look = None, seen.problem, False
        self._model_sha = outcome.model_sha
        self.overflowed |= seen.overflowed
        sightings = [sighting for sighting, _ in seen.sightings]
        changes = self.tracker.see(sightings, sample.arrived)
        if self._plan.task == "detect":
            for sighting, item in seen.sightings:
                item["track"] = sighting.track
        self.latest = self._reporter.result(self.origin, model, outcome, seen.result, sample.arrived)
        self._answered_again.set()
        self._offer(sightings)
        self._tell(changes, sample.arrived)
        if (evidence := self._reporter.evidence) and evidence.wants_sample(model, outcome):
            if sample.payload is not None and sample.form not in (Form.FRAME, Form.WINDOW):
                evidence.keep_sample(model, outcome, bytes(sample.payload), sample.form)
            elif file := self._file(_FULL):
                file.when_made(lambda data, _: evidence.keep_sample(model, outcome, data))

    def _failed(self, outcome: Outcome) -> None:
        self.counters.failed += 1
        error = outcome.error or outcome.status
        if outcome.status == Status.UNKNOWN_SESSION:
            log.warning("stream %s: its model's state starts afresh", self.origin["stream"])
        elif not (outcome.status in _SENDERS_FAULTS and self.feed.rejected(error)):
            self._failure = self._failure or f"model {self._spec.model}: {error}"

    def _tell(self, changes: Sequence[Change], at: float) -> None:
        if not changes:
            return
        self.counters.events += len(changes)
        for change in changes:
            self._note(change)
            self._reporter.event(self.origin, change, at, self._model_sha, self._best.get(change.track))
            ends = change.event == "leave" and change.zone is None
            if ends and (best := self._best.pop(change.track)) and not best.first:
                self._deliver(change.track, best.file)
        self._tell_state(self._clock())
        if self._spec.snapshot and any(change.event == "enter" for change in changes):
            self._snapshot()

    def _snapshot(self) -> None:
        if (
            self.latest
            and "image" in self.latest
            and (drawn := self.feed.draw(self.latest, self._spec.zones, _SNAPSHOT))
        ):
            stream = self.origin["stream"]
            EvidenceFile(drawn, "image/jpeg").when_made(lambda jpeg, _: self._reporter.snapshot(stream, jpeg))

    def _note(self, change: Change) -> None:
        if change.line is not None and change.direction is not None:
            whose = self.origin["stream"], self.origin.get("sender")
            self._services.store.count(*whose, change.line, change.sighting.label, change.direction)
        elif change.event == "enter" and change.zone is None:
            if self._looker.regions:
                self._looker.regions.reward()
            if self._best.get(change.track) is None:  # it entered between frames
                change.sighting.track = change.track
                self._offer([change.sighting])

    def _offer(self, sightings: Sequence[Sighting]) -> None:
        if self._spec.evidence and self._kept is not None:
            firsts = self._best.offer(
                sightings, self._kept.arrived, self._plan.rules.view, partial(self._file, _EVIDENCE)
            )
            for track, best in firsts.items():
                self._deliver(track, best.file)

    def _deliver(self, track: int, file: EvidenceFile | None) -> None:
        if file and (evidence := self._reporter.evidence):
            file.when_made(partial(evidence.keep_evidence, self.origin["stream"], self._reporter.evidence_id(track)))

    def _file(self, longest_side: int) -> EvidenceFile | None:
        """The latest sample, with nothing drawn on it."""
        if self._kept is not None and (window := self.feed.window(self._kept)):
            made: Drawing = asyncio.get_running_loop().create_future()
            made.set_result(window[0])
            return EvidenceFile(made, window[1])
        if (drawing := self._clean(longest_side)) is None:
            return None
        self._services.unfinished.add(drawing)
        drawing.add_done_callback(self._services.unfinished.discard)
        return EvidenceFile(drawing, "image/jpeg")

    def _clean(self, longest_side: int) -> Drawing | None:
        """One drawing of the latest frame serves everyone who wants it at that size."""
        if self.latest is None or "image" not in self.latest:
            return None
        image = self.latest["image"]
        side = min(longest_side, max(image["width"], image["height"]))
        drawing = self._drawings.get(side)
        if drawing is None or (drawing.done() and not drawing.result()):
            drawing = self._drawings[side] = self.feed.draw({"image": image}, {}, side)
        return drawing

    def _condition(self, now: float) -> tuple[str, str | None]:
        health, problem = self.feed.condition(now)
        if self._failure is not None and (problem is None or health == "ok"):
            return "failed", self._failure
        return health, problem or self._cascade_problem

    def _counted(self) -> dict[str, Any]:
        zeros, tracker = dict.fromkeys(self._plan.counted, 0), self.tracker
        zones = {zone: zeros | tracker.counts(zone) for zone in self._spec.zones}
        return {"counts": zeros | tracker.counts(), "zones": zones} | _totals(self._plan, self._services, self.origin)

    def _tell_state(self, now: float) -> None:
        health, problem = self._condition(now)
        self.state = {"source_health": health, **self._counted()} | ({"problem": problem} if problem else {})
        self.state |= self._scores.state if self._scores else {}
        self._reporter.state(self.origin, self.state)


def idle_state(
    plan: Plan, services: Services, origin: Mapping[str, str], health: str, problem: str | None
) -> dict[str, Any]:
    """The `state` of a stream that does not run."""
    zeros = dict.fromkeys(plan.counted, 0)
    zones = {} if plan.obstacle else dict.fromkeys(plan.spec.zones, zeros)
    state = {"source_health": health, "counts": zeros, "zones": zones} | _totals(plan, services, origin)
    return state | ({"problem": problem} if problem else {})


def _totals(plan: Plan, services: Services, origin: Mapping[str, str]) -> dict[str, Any]:
    """The `lines` of a `state`, for a stream that has any."""
    totals = services.store.totals(origin["stream"], origin.get("sender"))
    zeros = {label: {"in": 0, "out": 0} for label in plan.counted}
    lines = {
        line: zeros | {label: dict(ways) for label, ways in totals.get(line, {}).items()} for line in plan.spec.lines
    }
    return {"lines": lines} if lines else {}

"""One feed's way from a sample to its events. What becomes of those is for `subscribers/`."""

import asyncio
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from inferd.core.jobs import Outcome
from inferd.core.stream_view import Counters, Still
from inferd.errors import Status
from inferd.streams.analysis import Analysis, Analyzer
from inferd.streams.checkpoints import Changes
from inferd.streams.events import Event, Origin, around
from inferd.streams.feeds.feed import Feed
from inferd.streams.latest import FULL_SIZE, Latest
from inferd.streams.plan import Plan
from inferd.streams.rules.situation import Situation, values_in, values_of
from inferd.streams.services import Services
from inferd.streams.subscribers.base import Subscriber, Subscription, subscribe_all
from inferd.streams.subscribers.totals import line_totals
from inferd.streams.tracking.answers import Answers
from inferd.streams.tracking.track import Change
from inferd.streams.tracking.tracker import Tracker
from inferd.util.futures import background, is_set_within

log = logging.getLogger(__name__)

TRUST_S = 1.5  # the silence after which one picture is proof enough
_LONGEST_GAP_S = 300.0
_FRAME_WAIT_S = 3.0
_STILL_SIDE = 960
_WARMING_S = 2.0  # in which all that is in view has entered
_SENDERS_FAULTS = (Status.BAD_REQUEST, Status.TOO_LARGE)


@dataclass(frozen=True, slots=True)
class Handover:
    """What a pipeline leaves to the one that takes its place, so that a change of settings gives no events."""

    origin: Origin
    tracker: Tracker | Answers
    subscribers: Mapping[str, Subscriber]
    model_sha: str | None
    feed: Feed  # which is closed
    seeing_since: float


class Pipeline:
    """Its driver calls `step` for each sample and `tick` as time passes. `start` takes over the first of those."""

    def __init__(
        self,
        plan: Plan,
        services: Services,
        origin: Origin,
        feed: Feed,
        counters: Counters,
        handover: Handover | None = None,
    ) -> None:
        self.feed, self.origin, self.counters = feed, origin, counters
        self.latest = Latest(feed, services.unfinished)
        self.state: dict[str, Any] = {}
        self.must_look = True  # at all of the next frame, even if nothing moves
        self._overflow: str | None = None
        self.tracker = handover.tracker if handover else _tracker_for(plan, services)
        self._plan, self._spec, self._services = plan, plan.spec, services
        self._reporter, self._clock = services.reporter, services.clock
        self._analyzer = Analyzer(plan, services, origin, feed)
        self.scores = self._analyzer.scores
        subscription = Subscription(plan, origin, services, self.latest)
        self._subscribers = subscribe_all(subscription, handover.subscribers if handover else {})
        self._model_sha = handover.model_sha if handover else None  # of the model that last answered
        self._failure: str | None = None  # of the model
        self._cascade_problem: str | None = None
        self._busy = False
        self._looked_at = self._clock()
        self._answered_again = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._told_at, self._seeing_since = -math.inf, handover.seeing_since if handover else math.inf
        self._tell(self.tracker.change_rules(plan.rules), self._looked_at)
        self.tell_state()

    def start(self, turns: asyncio.Semaphore) -> None:
        self._task = background(self._run(turns), f"stream {self.origin.stream}")

    @property
    def condition(self) -> tuple[str, str | None]:
        return self.state["source_health"], self.state.get("problem")

    @property
    def notices(self) -> list[str]:
        """Why its counts may be low."""
        is_fleeting = isinstance(self.tracker, Tracker) and bool(self.tracker.fleeting)
        return [*filter(None, (self._overflow, self._plan.fleeting_notice if is_fleeting else None))]

    @property
    def broken(self) -> bool:
        """Whether its problem lies with the model rather than the source."""
        return self._failure is not None and self.condition[1] == self._failure

    def tick(self, now: float) -> None:
        """Do what the mere passing of time calls for."""
        if not self._busy:
            # While messages come that wait for their turn, or fill a window, the last answer stands.
            heard_at = (self.feed.heard_at or 0) if self.condition[0] == "ok" else 0
            silent_s, has_ended = now - max(self._looked_at, heard_at), None
            is_idle = bool(self.tracker) and silent_s >= TRUST_S / 3
            changes = self.tracker.expire(now, trusting=silent_s >= TRUST_S) if is_idle else []
            if silent_s >= max(self._plan.rules.leave_after_s, TRUST_S, min(3 * self.feed.usual_gap_s, _LONGEST_GAP_S)):
                has_ended = True if self.condition[0] == "ended" and self._seeing_since < math.inf else None
                self._tell(changes, now)
                self._seeing_since, changes = math.inf, []
                if self.tracker:
                    changes = self.tracker.clear() if self.condition[0] == "ended" else self.tracker.lose(silent_s)
                    self.must_look = True
            if changes or has_ended or silent_s >= TRUST_S / 3:
                self._tell(changes, now, ending=has_ended)
        if self._condition(now) != self.condition or self._scores_have_news():
            self.tell_state()

    async def still(self) -> Still | None:
        result, trails = self.latest.result, self.tracker.trails()
        if result is None or (drawing := self.latest.clean(_STILL_SIDE)) is None:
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
        drawing = self.latest.clean(FULL_SIZE)
        return None if drawing is None else await asyncio.shield(drawing)

    def finish(self) -> None:
        """A recording is over. If it was a single picture, that is proof enough. Then all leaves."""
        self._tell(self.tracker.expire(self._clock(), trusting=self.counters.frames == 1), self._clock())
        self._tell(self.tracker.clear(), self._clock(), ending=True)
        self.close()

    def hand_over(self) -> Handover:
        """Stop, and leave what is in view to a successor."""
        handover = Handover(
            self.origin, self.tracker, self._subscribers, self._model_sha, self.feed, self._seeing_since
        )
        self.tracker = _tracker_for(self._plan, self._services)
        self._stop()
        return handover

    def close(self, health: str = "ended") -> None:
        """Whatever is in view leaves."""
        self._tell(self.tracker.clear(), self._clock(), ending=False)
        self._reporter.state(self.origin, self._counted() | {"source_health": health})
        self._stop()

    def tell_state(self) -> None:
        health, problem = self._condition(self._clock())
        self.state = {"source_health": health, **self._counted()} | ({"problem": problem} if problem else {})
        self.state |= self.scores.state if self.scores else {}
        self._reporter.state(self.origin, self.state)

    def _stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
        self._reporter.withdraw(self.origin)
        self._analyzer.close()
        self.feed.close()

    async def _run(self, turns: asyncio.Semaphore) -> None:
        while True:
            await self.feed.ready()
            try:
                async with turns:
                    await self.step()
            except Exception:  # one sample's fault must not end a stream that nobody will come back to
                log.exception("failed on a frame", extra={"stream": self.origin.stream})
                self._failure = "inferd failed on a frame. Please report it, with the log."
                await asyncio.sleep(1)
            await asyncio.sleep(0)  # a refusal comes without a wait, and many windows may be ready

    async def step(self) -> None:
        if (sample := await self.feed.take(self.must_look or not self.tracker.settled)) is None:
            return
        if sample.payload is None:
            self.counters.gated += 1
            self._looked_at = self._clock()
            self._tell(self.tracker.unchanged(sample.arrived), sample.arrived, is_new=True)
            return
        whole = self.must_look
        self._busy = self.must_look = True  # the gate has moved on, so a frame that goes unanswered must be made up for
        try:
            analysis = await self._analyzer.analyze(sample, self.tracker, whole)
        finally:
            self._busy = False
        if analysis.outcome is None:
            self.counters.skipped += not self.feed.put_back(analysis.sample)
            self._looked_at = self._clock()
        elif analysis.outcome.ok:
            self._answered(analysis, analysis.outcome)
        else:
            self._failed(analysis.outcome)

    def _answered(self, analysis: Analysis, outcome: Outcome) -> None:
        sample, scores = analysis.sample, self.scores
        self.counters.frames += 1
        self.counters.runs += analysis.runs
        self._failure, self._cascade_problem, self._model_sha = None, analysis.problem, outcome.model_sha
        self._looked_at, self.must_look = self._clock(), scores is not None and not scores.is_steady
        self._overflow = analysis.overflow or self._overflow
        sightings = [sighting for sighting, _ in analysis.sightings]
        if isinstance(self.tracker, Answers):
            changes = self.tracker.see(sightings, sample.arrived)
            analysis.result |= self._answers()
        else:
            changes = self.tracker.see(sightings, sample.arrived, analysis.motion_share, analysis.vacated)
            for sighting, item in analysis.sightings if self._plan.task == "detect" else ():
                self.tracker.annotate(sighting, item)
        result = self._reporter.result(self.origin, self._spec.model, outcome, analysis.result, sample.arrived)
        self.latest.replace(sample, result)
        self._answered_again.set()
        for subscriber in self._subscribers.values():
            subscriber.on_result(result, analysis)
        self._seeing_since = min(self._seeing_since, sample.arrived)
        self._tell(changes, sample.arrived, is_new=True)
        if self._scores_have_news():
            self.tell_state()

    def _failed(self, outcome: Outcome) -> None:
        self.counters.failed += 1
        error = outcome.error or outcome.status
        if outcome.status == Status.UNKNOWN_SESSION:
            log.warning("stream %s: its model's state starts afresh", self.origin.stream)
        elif not (outcome.status in _SENDERS_FAULTS and self.feed.rejected(error)):
            self._failure = self._failure or f"model {self._spec.model}: {error}"

    def _tell(self, changes: Sequence[Change], at: float, is_new: bool = False, ending: bool | None = None) -> None:
        """With `ending`, all tracks have ended, and it says whether the sender has for good."""
        subscribers, reporter = self._subscribers.values(), self._reporter
        self._told_at = at_latest = max(self._told_at, at)
        further: list[Event] = []
        for subscriber in subscribers:
            if ending is not None:
                further += subscriber.finish(at_latest, ending)
            elif changes or is_new or subscriber.due_at <= at:
                further += subscriber.review(self._situation, at_latest)
        events = [reporter.event(self.origin, change, at, self._model_sha) for change in changes]
        events = around(events, further)
        self.counters.events += len(events)
        for event in events:
            reporter.numbered(event, self._model_sha)
            if event.begins_track and self._analyzer.regions:
                self._analyzer.regions.reward()
            for subscriber in subscribers:
                subscriber.on_event(event)
        stored: Changes = {}
        for subscriber in subscribers:
            subscriber.store(stored)
        self._services.checkpoints.change(stored, urgent=True)
        if events:
            self.tell_state()

    def _situation(self) -> Situation:
        tracker, is_whole = self.tracker, self._told_at - self._seeing_since >= _WARMING_S
        if isinstance(tracker, Answers):
            return Situation(tracker.subjects(), values_of(tracker.answers(), self._plan.value_names), is_whole)
        return Situation(tracker.subjects(), values_in(self.latest.result or {}), is_whole)

    def standing(self) -> list[Event]:
        return [event for subscriber in self._subscribers.values() for event in subscriber.standing(self._clock())]

    def _condition(self, now: float) -> tuple[str, str | None]:
        health, problem = self.feed.condition(now)
        if self._failure is not None and (problem is None or health == "ok"):
            return "failed", self._failure
        return health, problem or self._cascade_problem or (self.scores.problem if self.scores else None)

    def _scores_have_news(self) -> bool:
        return self.scores is not None and not self.scores.state.items() <= self.state.items()

    def _counted(self) -> dict[str, Any]:
        zeros, tracker = dict.fromkeys(self._plan.counted, 0), self.tracker
        zones = {} if self._plan.answers else {zone: zeros | tracker.counts(zone) for zone in self._spec.zones}
        state: dict[str, Any] = {"counts": zeros | tracker.counts(), "zones": zones} | self._answers()
        for subscriber in self._subscribers.values():
            state |= subscriber.state()
        return state

    def _answers(self) -> dict[str, Any]:
        if not isinstance(self.tracker, Answers):
            return {}
        answers = self.tracker.answers()
        return {"answer": answers[None]} if None in answers else {"answers": answers}


def _tracker_for(plan: Plan, services: Services) -> Tracker | Answers:
    if plan.answers:
        return Answers(plan.rules, services.track_numbers, enters=plan.task == "classify" and not plan.reads_zones)
    return Tracker(plan.rules, services.track_numbers)


def idle_state(plan: Plan, services: Services, origin: Origin, health: str, problem: str | None) -> dict[str, Any]:
    """The `state` of a stream that does not run."""
    zeros = dict.fromkeys(plan.counted, 0)
    zones = {} if plan.obstacle or plan.answers else dict.fromkeys(plan.spec.zones, zeros)
    state = {"source_health": health, "counts": zeros, "zones": zones} | line_totals(plan, services.totals, origin)
    return state | ({"problem": problem} if problem else {})

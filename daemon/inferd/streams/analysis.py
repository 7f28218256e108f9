"""One sample's way through a stream's chain: where to look, what was found there, and what that looks like."""

import asyncio
import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import replace

from inferd.core.appearance import Appearance, Motion
from inferd.core.jobs import Box, Caller, Cascade, Inference, Outcome, Pin, Submission
from inferd.errors import Status
from inferd.streams.events import Origin
from inferd.streams.feeds.feed import Feed, Sample
from inferd.streams.findings import Item
from inferd.streams.plan import Plan
from inferd.streams.regions import RegionChooser
from inferd.streams.scores import Scores
from inferd.streams.services import Services
from inferd.streams.tracking.answers import Answers
from inferd.streams.tracking.geometry import centre
from inferd.streams.tracking.track import Sighting
from inferd.streams.tracking.tracker import Tracker
from inferd.util.futures import resolve

_FRESH_MS = 1000.0


@dataclass(slots=True)
class Analysis:
    sample: Sample
    runs: int
    outcome: Outcome | None = None  # None if no worker came free in time
    result: dict[str, Any] = field(default_factory=dict)
    found: list[Item] = field(default_factory=list)  # the result's items, and those that only keep tracks alive
    sightings: list[tuple[Sighting, Item]] = field(default_factory=list)
    inferences: list[Inference] = field(default_factory=list)  # of the stream's model, and then of each crop
    overflow: str | None = None  # the notice, if objects that count were left out
    motion_share: float = 0.0
    vacated: list[Appearance] = field(default_factory=list)  # as the tracker asked for

    @property
    def problem(self) -> str | None:
        """Of a `then` model."""
        failed = (each for each in self.inferences[1:] if not each.outcome.ok)
        return next((f"`then` model {each.model}: {each.outcome.error}" for each in failed), None)


class Analyzer:
    """One submission at a time, so that a stream gets no more than its share of the workers."""

    def __init__(self, plan: Plan, services: Services, origin: Origin, feed: Feed) -> None:
        self._plan, self._feed, self._chains, self._clock = plan, feed, services.chains, services.clock
        self._flow, self._wait_ms = f"stream {origin.stream}", min(_FRESH_MS, plan.deadline_ms)
        self._pin: Pin | None = None
        self._sender = origin.sender
        self.scores = Scores(plan.scoring, services.baselines, origin) if plan.scoring else None
        self.regions = plan.model_size and RegionChooser(
            plan.model_size, plan.rules.view, plan.most_runs, plan.budget_s
        )

    async def analyze(self, sample: Sample, tracker: Tracker | Answers, whole: bool) -> Analysis:
        """With `whole`, the model sees the whole view, whatever regions it also sees."""
        plan, started = self._plan, self._clock()
        if self.scores:
            await self.scores.ready()
        async with self._feed.turn(sample) as sample:
            motion = await self._feed.motion(sample) if plan.has_boxes else None
            regions = self._regions(motion, tracker, sample.arrived, whole)
            analysis = Analysis(sample, len(regions or plan.options.crops) or 1)
            outcome = await self._submit(analysis, regions, tracker, started)
        analysis.outcome = None if self._gave_way(outcome) else outcome
        if not outcome.ok:
            self._took(analysis, started)
        elif motion is not None and isinstance(tracker, Tracker):
            boxed, analysis.motion_share = [one for one, _ in analysis.sightings], motion.share
            boxes = [one.box for one in boxed if one.box] + tracker.vacated(boxed)
            appearances = await self._feed.describe(boxes) if boxes else []
            for sighting, appearance in zip(boxed, appearances, strict=False):
                sighting.appearance = appearance
            analysis.vacated = appearances[len(boxed) :]
        return analysis

    def close(self) -> None:
        self._release_pin()
        if self.scores:
            self.scores.close()

    async def _submit(
        self, analysis: Analysis, regions: tuple[Box, ...], tracker: Tracker | Answers, started: float
    ) -> Outcome:
        plan, sample = self._plan, analysis.sample
        if plan.stateful and (self._pin is None or self._pin.lost):
            self._release_pin()
            self._pin = self._chains.new_pin()
        ended: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        is_sure = True

        def choose(outcome: Outcome) -> list[Item]:
            nonlocal is_sure
            if ended.cancelled():
                return []
            self._took(analysis, started)
            is_sure = self._sift(analysis, outcome)
            found = analysis.result.get("detections", ())
            if not (plan.then and isinstance(tracker, Tracker)):
                return []
            answered = tracker.answered([tuple(one["box"]) for one in found], sample.arrived)
            return [one for place, one in enumerate(found) if place not in answered]

        asked = Submission(plan.spec.model, sample.form, sample.payload or b"", partial(resolve, ended))
        asked.options, asked.deadline_ms, asked.pin = replace(plan.options, regions=regions), self._wait_ms, self._pin
        asked.caller, asked.flow, asked.inferred = Caller.STREAM, self._flow, analysis.inferences.append
        asked.cascade, asked.sender = Cascade(plan.then, choose) if plan.then else None, self._sender
        self._chains.submit(asked)
        if not (outcome := await ended).ok:
            return outcome
        if plan.reads_zones:
            return self._sift_zones(analysis, outcome)
        if not plan.then:
            choose(outcome)
        if is_sure and plan.answers:
            analysis.sightings = plan.filters.answer(analysis.result, analysis.found, None)
        elif is_sure:
            analysis.sightings = plan.filters.sightings(analysis.result, analysis.found)
        return outcome

    def _sift_zones(self, analysis: Analysis, job: Outcome) -> Outcome:
        filters, zones = self._plan.filters, {}
        for zone, each in zip(self._plan.spec.zones, analysis.inferences, strict=True):
            if not each.outcome.ok:
                return each.outcome
            zones[zone] = result = each.outcome.result()
            analysis.result["image"] = result.pop("image")
            analysis.sightings += filters.answer(result, filters.sift(result), zone)
        analysis.result["zones"] = zones
        return job

    def _sift(self, analysis: Analysis, outcome: Outcome) -> bool:
        """Fill in what counts of the first model's answer. Gives whether events may follow from it."""
        result = analysis.result = outcome.result()
        if result.pop("outgrown", -math.inf) >= self._plan.filters.threshold and self.regions:
            self.regions.look_wider()
        is_sure = self.scores is None or self.scores.apply(result, analysis.sample.arrived)
        found = self._plan.filters.sift(result)
        if 0 < (most := self._plan.most_results) < len(found):
            shown = {*map(id, result["detections"])}
            found = sorted(found, key=lambda item: id(item) not in shown)[:most]  # faint boxes give way first
            result["detections"] = found[: len(shown)]
            analysis.overflow = self._plan.overflow_notice if len(shown) > most else None
        if (least := result.pop("cut_off_at", None)) is not None and least >= self._plan.filters.threshold:
            analysis.overflow = self._plan.cut_off_notice
        analysis.found = found
        return is_sure

    def _gave_way(self, outcome: Outcome) -> bool:
        """Whether no worker came free while the sample was fresh. The next may wait longer, so no stream starves."""
        longest_ms = self._plan.deadline_ms
        if outcome.status in (Status.DEADLINE_EXCEEDED, Status.OVERLOADED) and self._wait_ms < longest_ms:
            self._wait_ms = min(self._wait_ms * 2, longest_ms)
            return True
        if outcome.ok:
            self._wait_ms = min(max(_FRESH_MS, 2 * outcome.queue_ms), longest_ms)
        return False

    def _took(self, analysis: Analysis, started: float) -> None:
        if self.regions:
            self.regions.took(analysis.runs, self._clock() - started)

    def _regions(self, motion: Motion | None, tracker: Tracker | Answers, now: float, whole: bool) -> tuple[Box, ...]:
        if not self.regions or motion is None:
            return ()
        if (filters := self._plan.filters).ignore:
            motion = replace(motion, boxes=[box for box in motion.boxes if not filters.is_ignored(centre(box))])
        return self.regions.choose(motion, tracker.expected(now), now, whole)

    def _release_pin(self) -> None:
        if self._pin is not None:
            self._chains.release_pin(self._pin)
            self._pin = None

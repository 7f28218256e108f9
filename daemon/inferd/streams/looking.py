"""One sample's way through the model: where to look, what was found there, and what that looks like."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from inferd.core.appearance import Motion
from inferd.core.host import Requests
from inferd.core.jobs import Box, Outcome
from inferd.streams.asking import Asker
from inferd.streams.feeds.feed import Feed, Sample
from inferd.streams.findings import Item
from inferd.streams.plan import Plan
from inferd.streams.regions import RegionChooser
from inferd.streams.scores import Scores
from inferd.streams.tracking.geometry import centre
from inferd.streams.tracking.track import Sighting
from inferd.streams.tracking.tracker import Tracker


@dataclass(slots=True)
class Seen:
    sample: Sample
    outcome: Outcome | None  # None if no worker came free in time
    runs: int
    result: dict[str, Any] = field(default_factory=dict)
    sightings: list[tuple[Sighting, Item]] = field(default_factory=list)  # each with its item of a result
    problem: str | None = None  # of a `then` model
    overflowed: bool = False  # more objects counted than `max_results` lets it report


class Looker:
    def __init__(
        self, plan: Plan, requests: Requests, stream: str, feed: Feed, clock: Callable[[], float], scores: Scores | None
    ) -> None:
        self._plan, self._feed, self._clock, self._scores = plan, feed, clock, scores
        self._asker = Asker(requests, stream, plan)
        self.regions = plan.model_size and RegionChooser(
            plan.model_size, plan.rules.view, plan.most_runs, plan.budget_s
        )

    async def look(self, sample: Sample, tracker: Tracker, whole: bool) -> Seen:
        """With `whole`, the model sees the whole view, whatever regions it also sees."""
        plan, started = self._plan, self._clock()
        async with self._feed.turn(sample) as sample:
            motion = await self._feed.motion(sample) if plan.has_boxes else None
            regions = self._regions(motion, tracker, sample.arrived, whole)
            seen = Seen(sample, await self._asker.ask(sample, regions), len(regions) or 1)
        if self.regions:
            self.regions.took(seen.runs, self._clock() - started)
        if seen.outcome is None or not seen.outcome.ok:
            return seen
        seen.result = seen.outcome.result()
        is_sure = self._scores is None or self._scores.apply(seen.result, sample.arrived)
        found = plan.filters.sift(seen.result)
        if 0 < (most := plan.most_results) < len(found):
            shown = {*map(id, seen.result["detections"])}
            found = sorted(found, key=lambda item: id(item) not in shown)[:most]  # faint boxes give way first
            seen.overflowed, seen.result["detections"] = len(shown) > most, found[: len(shown)]
        seen.problem = await self._asker.cascade(sample, seen.result.get("detections", ()))
        seen.sightings = plan.filters.sightings(seen.result, found) if is_sure else []
        if motion is not None and (boxed := [one for one, _ in seen.sightings if one.box]):
            appearances = await self._feed.describe([one.box for one in boxed if one.box])
            for sighting, appearance in zip(boxed, appearances, strict=False):
                sighting.appearance = appearance
        return seen

    def close(self) -> None:
        self._asker.close()

    def _regions(self, motion: Motion | None, tracker: Tracker, now: float, whole: bool) -> tuple[Box, ...]:
        if not self.regions or motion is None:
            return ()
        if (filters := self._plan.filters).ignore:
            motion = replace(motion, boxes=[box for box in motion.boxes if not filters.is_ignored(centre(box))])
        return self.regions.choose(motion, tracker.expected(now), now, whole)

"""`evidence`: keeps each track's first picture and then its best, and names them in its events."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from inferd.core.evidence_view import EvidenceFile
from inferd.streams.analysis import Analysis
from inferd.streams.best import Best, BestPictures
from inferd.streams.events import BestSighting, Event
from inferd.streams.subscribers.base import Subscriber, Subscription
from inferd.streams.tracking.track import Sighting

_LONGEST_SIDE = 1920


class TrackEvidence(Subscriber):
    def __init__(self, subscription: Subscription) -> None:
        super().__init__(subscription)
        before = subscription.before
        self._best: BestPictures = before._best if isinstance(before, TrackEvidence) else BestPictures()

    def on_result(self, result: dict[str, Any], analysis: Analysis) -> None:
        self._offer([sighting for sighting, _ in analysis.sightings])

    def on_event(self, event: Event) -> None:
        if event.track is None:
            return
        if (event.begins_track or event.answers_place) and self._best.get(
            event.track
        ) is None:  # it entered between frames
            self._offer([Sighting(event.label or "", event.score, event.box, track=event.track)])
        if (best := self._best.get(event.track)) is None:
            return
        event.evidence = self._id(event.track)
        if event.event == "leave":
            event.best = BestSighting(self._services.reporter.time(best.at), best.sighting.score, best.sighting.box)
        if (event.ends_track or event.answers_place) and self._best.pop(event.track) and not best.first:
            self._keep(event.track, best)

    def _offer(self, sightings: Sequence[Sighting]) -> None:
        if self._plan.spec.evidence and (sample := self._latest.sample) is not None:
            record = partial(self._latest.file, _LONGEST_SIDE)
            for track, best in self._best.offer(sightings, sample.arrived, self._plan.rules.view, record).items():
                self._keep(track, best)

    def _keep(self, track: int, best: Best) -> None:
        if best.file and (evidence := self._services.evidence()):
            keep = partial(evidence.keep_evidence, self._origin.stream, self._id(track))
            sighting = msgspec.json.encode({"score": best.sighting.score, "box": best.sighting.box})
            best.file.when_made(lambda data, media_type: keep(EvidenceFile(data, media_type, sighting)))

    def _id(self, track: int) -> str:
        return f"{self._services.reporter.boot}-{track}"


def subscribe(subscription: Subscription) -> Subscriber | None:
    """Tracks that have evidence keep it to their end, even if the key is turned off meanwhile."""
    return TrackEvidence(subscription) if subscription.plan.spec.evidence or subscription.before else None

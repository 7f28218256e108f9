"""Each track's evidence: the picture or window of its `enter`, and then the best one that it gave."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from inferd._tracking import overlaps
from inferd.core.jobs import Box
from inferd.streams.latest import SampleFile
from inferd.streams.tracking.track import Sighting
from inferd.util.boxes import area

_BETTER = 1.3  # times as good, before a picture is worth encoding
_MARGIN = 0.3  # of an object's size: a box that ends nearer to the edge may hold only a part
_CUT = 0.2  # what a picture is worth for each edge that its object may go on past


@dataclass(frozen=True, slots=True)
class Best:
    at: float
    sighting: Sighting
    worth: float
    file: SampleFile | None
    first: bool


class BestPictures:
    def __init__(self) -> None:
        self._best: dict[int, Best] = {}

    def offer(
        self, sightings: Sequence[Sighting], at: float, view: Box, record: Callable[[], SampleFile | None]
    ) -> dict[int, Best]:
        """Take in one frame's sightings. Gives the first picture of each track that had none."""
        worths = {one.track: (one, worth) for one, worth in _worths(sightings, view) if one.track}
        held = {track: best for track in worths if (best := self._best.get(track))}
        known = {track: best.worth for track, best in held.items() if not (best.file and best.file.failed)}
        if all(track in known and worth <= known[track] * _BETTER for track, (_, worth) in worths.items()):
            return {}
        file = record()
        for track, (sighting, worth) in worths.items():
            if track not in known or worth > known[track]:
                self._best[track] = Best(at, sighting, worth, file, first=track not in known)
        return {track: self._best[track] for track in worths if track not in known}

    def pop(self, track: int) -> Best | None:
        return self._best.pop(track, None)

    def get(self, track: int) -> Best | None:
        return self._best.get(track)


def _worths(sightings: Sequence[Sighting], view: Box) -> list[tuple[Sighting, float]]:
    """High in score, large, sharp, and neither cut by the edge nor mixed up with another object."""
    boxes = [one.box if one.box and (one.strong or one.track) else (0.0, 0.0, 0.0, 0.0) for one in sightings]
    hidden = [0.0] * len(boxes)
    for one, other, _, within in overlaps(boxes, boxes):
        hidden[one], hidden[other] = max(hidden[one], within), max(hidden[other], within)
    worths = []
    for sighting, share in zip(sightings, hidden, strict=True):
        worth = sighting.score or 0.0
        if box := sighting.box:
            size = math.sqrt(area(box))
            worth *= worth * size * (1 - 0.8 * math.sqrt(share))
            worth *= _CUT ** sum(abs(box[side] - view[side]) < min(_MARGIN * size, 0.04) for side in range(4))
            worth *= (1 + sighting.appearance.sharpness) ** 0.25 if sighting.appearance else 1
        worths.append((sighting, worth))
    return worths

"""What one sender's results say has begun and ended. Only a reading ends an alarm. No I/O and no clock of its own."""

import math
from collections.abc import Iterator, Sequence

from msgspec import Struct

from inferd.streams.readings.cutting import Cut
from inferd.streams.tracking.places import TrackRules
from inferd.streams.tracking.track import Change, Reason, Sighting

_PAST_S = 1.0  # for which an alarm in a backlog waits for the backlog's next reading


class Alarm(Struct, array_like=True, gc=False):
    """A track without a box."""

    label: str
    track: int
    score: float | None
    since: float
    seen_at: float
    is_past: bool = False  # only readings that came late have shown it
    dwelt: bool = False
    ended_at: float | None = None  # the time of a reading that has ended it, unless it is back within `leave_after_ms`
    due_at: float = math.inf  # on the node's clock, when that wait is over

    def left(self, reason: Reason = "gone") -> Change:
        seen = Sighting(self.label, self.score)
        return Change("leave", self.track, None, seen, reason, self.seen_at, max(self.seen_at - self.since, 0))


def see(
    alarms: dict[str, Alarm],
    sightings: Sequence[Sighting],
    cut: Cut,
    may_end: bool,
    rules: TrackRules,
    numbers: Iterator[int],
) -> list[Change]:
    """Take in one result, and fill in the `track` of each sighting. Leaves come first."""
    changes = []
    seen = {sighting.label for sighting in sightings}
    for alarm in [alarm for alarm in alarms.values() if alarm.label not in seen] if may_end else ():
        if cut.is_past and not alarm.is_past:
            continue
        if (wait_s := rules.leave_after_s - abs(cut.time - alarm.seen_at)) <= 0:
            changes.append(alarms.pop(alarm.label).left())
        elif alarm.ended_at is None:
            alarm.ended_at, alarm.due_at = cut.time, cut.arrived + wait_s
    for sighting in sightings:
        if (known := alarms.get(sighting.label)) is None:
            if not sighting.strong:
                continue
            known = alarms[sighting.label] = Alarm(sighting.label, next(numbers), None, cut.time, cut.time, cut.is_past)
            changes.append(Change("enter", known.track, None, sighting))
        sighting.track = known.track
        if cut.is_past and not known.is_past:
            continue
        known.score, known.seen_at, known.is_past = sighting.score, cut.time, cut.is_past
        # The present was without it, so it is over once the backlog is.
        known.ended_at, known.due_at = (cut.time, cut.arrived + _PAST_S) if cut.is_past else (None, math.inf)
        if rules.dwell_s and not known.dwelt and cut.time - known.since >= rules.dwell_s:
            known.dwelt = True
            changes.append(Change("dwell", known.track, None, sighting, dwell_s=cut.time - known.since))
    return changes


def expire(alarms: dict[str, Alarm], now: float) -> list[tuple[Change, float]]:
    """The alarms that a reading has ended and whose wait is over, each with the time of that reading."""
    over = [alarm for alarm in alarms.values() if alarm.ended_at is not None and alarm.due_at <= now]
    return [(alarms.pop(alarm.label).left(), alarm.ended_at or 0.0) for alarm in over]

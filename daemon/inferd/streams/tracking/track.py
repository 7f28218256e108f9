"""One object, and what is said of it."""

import copy
import math
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from inferd._tracking import blend
from inferd.core.appearance import Appearance
from inferd.core.jobs import Box
from inferd.protocol.replies import Answer
from inferd.streams.rules.situation import Subject
from inferd.streams.tracking.covers import Cover
from inferd.streams.tracking.geometry import EDGE, Point, centre, clearance, foot, shifted
from inferd.streams.tracking.speed import Speedometer
from inferd.streams.tracking.trajectory import UNDER_WAY, Trajectory
from inferd.streams.tracking.votes import Tally, Verdict

Reason = Literal["gone", "source_lost", "stopped", "restarted"]
_BLENDS_IN = 0.15  # of a box that is foreground
_TRAIL = 30
_MEMORY = 0.1  # of the way that a track's colours and steadiness move with each frame
_PARKED_S = 1.0
_MOVED = 0.008  # of the picture: more than a box on something still wavers


class Sighting(Struct, gc=False):
    """One thing that the model saw in one frame."""

    label: str
    score: float | None
    box: Box | None = None
    strong: bool = True  # at or above the threshold
    then: Mapping[str, Any] | None = None
    faint: bool = False  # so far below it that it cannot keep a track for long
    appearance: Appearance | None = None
    confident: bool = False  # well above the threshold
    track: int | None = None  # the tracker fills this in
    zone: str | None = None  # that was read, by a model that gives no boxes
    answer: Answer | None = None  # of such a model

    @property
    def stands_out(self) -> bool | None:
        """Whether most of it differs from the camera's background, if that is known."""
        return self.appearance.foreground >= 0.5 if self.appearance else None

    @property
    def blends_in(self) -> bool:
        """Whether it is known to be a piece of the camera's background."""
        return self.appearance is not None and self.appearance.foreground < _BLENDS_IN


class Expected(NamedTuple):
    """Where an object should be."""

    box: Box
    sure: bool  # the model has lately been sure of it
    answered: bool = False  # its chain has no more need of a close view


@dataclass(slots=True)
class Change:
    event: Literal["enter", "leave", "cross", "dwell", "answer"]
    track: int
    zone: str | None
    sighting: Sighting  # the latest in that place
    reason: Reason | None = None
    seen_until: float | None = None
    dwell_s: float | None = None
    line: str | None = None
    direction: Literal["in", "out"] | None = None
    at: float | None = None  # of a crossing, which is told only later
    speed: Speedometer | None = None
    verdict: Verdict | None = None  # of an `answer`, and of its track's later events


@dataclass(slots=True)
class Stay:
    """A track's time in a zone."""

    since: float
    seen_at: float
    sighting: Sighting
    entered: bool = False
    dwelt: bool = False
    outside: int = 0  # sightings in a row
    clear_since: float | None = None  # from when it has been well outside


@dataclass(slots=True)
class Side:
    """Where a track is, by a line. Positive is the side that `in` leads to."""

    counted: bool  # the side that the totals have it on
    offset: float
    along: float
    seen: tuple[float, float]  # when its own foot was last seen, and that foot's offset
    through: bool = False  # it last changed sides between the line's ends
    crossed_at: float | None = None  # when that foot last did


class Track:
    """A candidate until it has a `number`."""

    def __init__(self, sighting: Sighting, now: float, gap_s: float) -> None:
        self.number = 0
        self.label, self.sighting = sighting.label, sighting
        self.trajectory = Trajectory(sighting.box, now) if sighting.box else None
        self.extent = sighting.box  # its last box, with whatever of it was hidden
        self.first_box = sighting.box  # until it is known where it has come from
        self.first_gap_s = gap_s  # since the frame before that
        self.sightings = 1
        self._scenery_at = -math.inf  # when it last looked like the background
        self.was_confident = sighting.confident
        self.speed: Speedometer | None = None
        self.cover: Cover | None = None  # what it is hidden by
        self.colours = sighting.appearance.colours if sighting.appearance else None
        self.since = self.seen_at = now
        self.firm_at = now  # of its last sighting that had its label and was not faint
        self.run_since = now  # of its present unbroken run of sightings
        self.misses = 0  # in a row
        self.unseen_s = 0.0  # over frames that came, and in which its place was in view
        self.steadiness = 1.0  # the recent share of frames in which a candidate was seen
        self.stood_out = sighting.confident or not sighting.blends_in
        self.is_plain = sighting.confident or sighting.stands_out is not False  # or it has moved: no piece of scenery
        self.doubtful = False  # a candidate that lies on an object that has entered
        self.at_edge = False  # of the view, when it was last seen, and not on its way in
        self._is_arriving = True  # until a box shows it clear of the view's sides
        self.dwelt = False
        self.tally: Tally | None = None  # once a chain has gone on from its box
        self.told: Verdict | None = None
        self.agreed = now, sighting  # when it was last seen with nothing against its answer
        self.stays: dict[str, Stay] = {}
        self.sides: dict[str, Side] = {}
        self.trail: deque[Point] = deque(maxlen=_TRAIL)
        self._votes = Counter({sighting.label: sighting.score or 0.0})
        self._spot, self._spot_since = sighting.box, now

    @property
    def parked(self) -> bool:
        """Whether it had stood on one spot for a while when it was last seen."""
        was_there = bool(self.number) and self._spot_since <= self.since and self.sighting.blends_in
        return self._spot is not None and (was_there or self.seen_at - self._spot_since >= _PARKED_S)

    @property
    def dormant(self) -> bool:
        """A piece of the background that the model has taken for an object, remembered in case it does so again."""
        return not self.number and self.misses > 1

    @property
    def is_scenery(self) -> bool:
        """A doubtful box may hop along a row of bushes or bicycles, and that is no crossing."""
        return not self.was_confident and self.seen_at - self._scenery_at < _PARKED_S

    @property
    def is_under_way(self) -> bool:
        return self.trajectory is not None and self.trajectory.speed >= UNDER_WAY

    @property
    def sure(self) -> bool:
        return bool(self.number) and not self.misses and self.sighting.strong

    def as_subject(self) -> Subject:
        seen, zones = self.sighting, tuple(zone for zone, stay in self.stays.items() if stay.entered)
        subject = Subject(self.number, self.label, seen.score, zones, seen.box, None if seen.box else self.label)
        if self.tally and self.tally.settled:
            subject.answer, subject.confirmed = self.tally.settled.answer, self.tally.confirmed and not self.tally.rival
        subject.speed_kmh = self.speed.kmh if self.speed else None
        return subject

    def follow(self, sighting: Sighting, now: float, alone: bool, view: Box) -> None:
        """`alone` if no other box overlaps this one, so that its colours are the object's own."""
        if not self.number:
            self._votes[sighting.label] += sighting.score or 0.0  # type: ignore[assignment]
            self.label = self._votes.most_common(1)[0][0]
            self.steadiness += _MEMORY * (1 - self.steadiness)
            self.stood_out = self.stood_out or sighting.confident or not sighting.blends_in
            self.is_plain = (
                self.is_plain or sighting.confident or bool(sighting.stands_out) or self._has_moved(sighting.box)
            )
            self.run_since = now if self.misses else self.run_since
            self.since = now if self.dormant else self.since
        if not sighting.faint and sighting.label == self.label:
            self.firm_at = now
        if (box := sighting.box) and self.trajectory and (spot := self._spot):
            trajectory, parked = self.trajectory, self.parked
            self.extent = extent = trajectory.completed(box, view, parked) if self.number else box
            if self._is_arriving and not parked:
                trajectory.emerge(extent, view)
            self._is_arriving &= clearance(box, view) < EDGE
            trajectory.correct(extent, box, parked)
            self.trail.append(foot(extent))
            (x, y), reach = centre(spot), trajectory.size / 4
            if abs(x - trajectory.x) + abs(y - trajectory.y) > reach:
                self._spot, self._spot_since = extent, now
        if (appearance := sighting.appearance) and (alone or self.colours is None):
            share = _MEMORY if self.number else 0.5
            self.colours = blend(self.colours or appearance.colours, appearance.colours, share)
        then = sighting.then or self.sighting.then
        if sighting.label != self.label or then is not sighting.then:
            sighting = replace(sighting, label=self.label, then=then)
        self.sighting, self.seen_at, self.misses, self.unseen_s = sighting, now, 0, 0.0
        self.sightings, self.cover = self.sightings + 1, None
        self.was_confident |= sighting.confident
        self._scenery_at = now if sighting.blends_in else self._scenery_at

    def _has_moved(self, box: Box | None) -> bool:
        if box is None or self._spot is None:
            return True
        return math.dist(centre(box), centre(self._spot)) > _MOVED

    def shift(self, by: Point) -> None:
        """The view has moved, and the object has not. So it has crossed nothing."""
        if self.trajectory and self.extent and self._spot:
            self.trajectory.x, self.trajectory.y = self.trajectory.x + by[0], self.trajectory.y + by[1]
            self.extent, self._spot, self.sides = shifted(self.extent, by), shifted(self._spot, by), {}
            self.trail.clear()
            self.first_box = None
            if self.speed:
                self.speed.restart()

    def vote(self, sighting: Sighting, view: Box, now: float) -> None:
        if sighting.then is not None and sighting.box:
            self.tally = self.tally or Tally()
            sharpness = sighting.appearance.sharpness if sighting.appearance else 0.0
            self.tally.add(sighting.then, sighting.box, sharpness, view, now)
        if self.tally and self.tally.rival is None and (self.tally.confirmed or not self.tally.settled):
            self.agreed = now, self.sighting

    def succeeded_by(self, tally: Tally) -> "Track":
        """Another object has taken its place, and has been where it is ever since."""
        other = copy.copy(self)
        other.number, other.tally, other.told, other.dwelt = 0, tally, None, False
        other.since = other.run_since = tally.since
        other.stays = {
            zone: Stay(tally.since, it.seen_at, it.sighting) for zone, it in self.stays.items() if not it.outside
        }
        other.trail, other.first_box, self.sides = deque(maxlen=_TRAIL), None, {}
        self.seen_at, self.sighting = self.agreed
        for stay in self.stays.values():
            stay.seen_at = max(min(stay.seen_at, self.seen_at), stay.since)
        return other

    def miss(self, elapsed_s: float, view: Box) -> None:
        comes_in = self.number and self._is_arriving and self.trajectory and self.trajectory.heads_inwards(view)
        self.at_edge = (box := self.sighting.box) is not None and clearance(box, view) < EDGE and not comes_in
        if self.tally:
            self.tally.interrupt()
        self.misses += 1
        self.unseen_s += 0 if self.cover else elapsed_s
        self.steadiness -= _MEMORY * self.steadiness

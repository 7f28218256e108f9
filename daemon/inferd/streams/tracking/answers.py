"""One settled answer at a time for each zone, or for the whole picture, from a model that gives no boxes.

It stands in the tracker's place. Another answer takes over once it has held for a third of `leave_after_ms`, so a
passing shadow changes nothing. No I/O and no clock.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from inferd.protocol.replies import UNKNOWN, Answer
from inferd.streams.rules.situation import Subject
from inferd.streams.tracking.geometry import Point
from inferd.streams.tracking.places import TrackRules
from inferd.streams.tracking.track import Change, Expected, Reason, Sighting
from inferd.streams.tracking.votes import RECHECK_S, Verdict, median

_OTHER, _NONE, _STRANGE, _LAPSE = 1 / 3, 1.0, 5 / 3, 2.0  # times `leave_after_ms`, for which each must hold
_MAJORITY = 3  # frames for, to one against
_ALIKE = 0.01  # of the largest number so far
_MOST_KEPT = 64


@dataclass(slots=True)
class _Run:
    """Frames that have given one answer, or none."""

    answer: Answer | None
    since: float
    seen_at: float
    sightings: list[Sighting] = field(default_factory=list)  # the last few
    votes: int = 0
    against: int = 0
    is_last: bool = True  # the newest frame is among them
    number: int = 0  # once it is settled
    dwelt: bool = False

    def add(self, sighting: Sighting | None, now: float) -> None:
        self.sightings = [*self.sightings[1 - _MOST_KEPT :], sighting] if sighting else []
        self.votes, self.seen_at, self.is_last = self.votes + 1, now, True


@dataclass(slots=True)
class _Place:
    held: _Run | None = None
    challenger: _Run | None = None
    is_new: bool = True  # it has had neither an answer, nor time enough without one
    largest: float = 0.0


class Answers:
    def __init__(self, rules: TrackRules, numbers: Iterator[int], enters: bool) -> None:
        """With `enters`, an answer is a class that enters and leaves. Otherwise it is an `answer` event."""
        self._rules, self._numbers, self._enters = rules, numbers, enters
        self._places = {zone: _Place() for zone in rules.zones or (None,)}
        self._frame_at = self._looked_at = -math.inf
        self._sparse = False  # pictures come so seldom that each must count

    def __bool__(self) -> bool:
        return any(place.challenger or (place.held and self._enters) for place in self._places.values())

    @property
    def settled(self) -> bool:
        """A digit that turns is too small to count as motion, so zones are looked at now and then."""
        is_due = bool(self._rules.zones) and self._frame_at - self._looked_at >= RECHECK_S
        return not is_due and not any(place.challenger for place in self._places.values())

    def answers(self) -> dict[str | None, Answer | None]:
        return {zone: place.held.answer if place.held else None for zone, place in self._places.items()}

    def counts(self, zone: str | None = None) -> Counter[str]:
        held = self._places[None].held if self._enters else None
        return Counter([held.sightings[-1].label] if held else [])

    def subjects(self) -> list[Subject]:
        return [
            Subject(run.number, last.label, last.score, (zone,) if zone else (), None, run.answer)
            for zone, place in self._places.items()
            if (run := place.held)
            for last in run.sightings[-1:]
        ]

    def trails(self) -> dict[int, list[Point]]:
        return {}

    def expected(self, now: float) -> list[Expected]:
        return []

    def see(self, sightings: Sequence[Sighting], now: float) -> list[Change]:
        """Take in a frame's sightings, best first."""
        self._sparse = now - self._frame_at >= self._rules.leave_after_s
        self._frame_at = self._looked_at = now
        best = {sighting.zone: sighting for sighting in reversed(sightings)}
        for zone, place in self._places.items():
            self._take_in(place, best.get(zone), now)
        changes = self._review(now, trusting=False)
        if self._enters and (held := self._places[None].held) and held.is_last:
            held.sightings[-1].track = held.number
        return changes

    def unchanged(self, now: float) -> list[Change]:
        self._frame_at = now
        for place in self._places.values():
            if place.held and place.held.is_last:
                place.held.seen_at = now
        return self._review(now, trusting=False)

    def expire(self, now: float, trusting: bool = False) -> list[Change]:
        return self._review(now, trusting)

    def lose(self, silent_s: float) -> list[Change]:
        """An answer stands until a picture says otherwise, but a class is no longer in view."""
        return self.clear("source_lost")

    def clear(self, reason: Reason = "stopped") -> list[Change]:
        held = self._places[None].held if self._enters else None
        self._places = {zone: _Place(None if self._enters else place.held) for zone, place in self._places.items()}
        return [_left(held, reason)] if held else []

    def change_rules(self, rules: TrackRules) -> list[Change]:
        before, self._rules = self._rules, rules
        kept = {
            zone: it for zone, it in self._places.items() if not zone or before.zones[zone] == rules.zones.get(zone)
        }
        self._places = {zone: kept.get(zone) or _Place() for zone in rules.zones or (None,)}
        return []

    def _take_in(self, place: _Place, sighting: Sighting | None, now: float) -> None:
        held, challenger = place.held, place.challenger
        answer = sighting.answer if sighting else None
        if answer is not None and not isinstance(answer, str):
            place.largest = max(place.largest, *map(abs, _row(answer)))
        agrees = answer is None if held is None else _agree(answer, held.answer, place.largest * _ALIKE)
        if not (agrees or (sighting and sighting.strong)):
            sighting, answer, agrees = None, None, held is None
        if held and agrees:
            held.add(sighting, now)
        elif held:
            held.is_last = False
        place.is_new = place.is_new and not (agrees and not self._sparse)
        if challenger and not agrees and _agree(answer, challenger.answer, math.inf):
            challenger.add(sighting, now)
            return
        if challenger and challenger.is_last and (challenger.against + 1) * _MAJORITY <= challenger.votes:
            challenger.against, challenger.is_last = challenger.against + 1, False
        else:
            place.challenger = None if agrees else _Run(answer, now, now, [sighting] if sighting else [], 1)

    def _review(self, now: float, trusting: bool) -> list[Change]:
        changes: list[Change] = []
        for zone, place in self._places.items():
            held, challenger = place.held, place.challenger
            if challenger and challenger.is_last and self._has_held(place, challenger, now, trusting):
                place.challenger = None
                changes += self._settle(zone, place, challenger if challenger.sightings else None)
            elif held and not held.is_last and self._looked_at - held.seen_at > _LAPSE * self._rules.leave_after_s:
                changes += () if self._sparse else self._settle(zone, place, None)
            elif (
                held
                and self._enters
                and not held.dwelt
                and held.seen_at - held.since >= (self._rules.dwell_s or math.inf)
            ):
                held.dwelt = True
                changes.append(
                    Change("dwell", held.number, None, held.sightings[-1], dwell_s=held.seen_at - held.since)
                )
        return changes

    def _has_held(self, place: _Place, run: _Run, now: float, trusting: bool) -> bool:
        rules = self._rules
        if run.answer is None and place.held:
            return now - place.held.seen_at >= rules.leave_after_s * _NONE and (
                trusting or not self._sparse or run.votes > 1
            )
        if trusting and (self._sparse or place.held is None):
            return True
        if place.is_new:
            return run.seen_at - run.since >= rules.proof_s
        return run.seen_at - run.since >= max(
            rules.leave_after_s * (_STRANGE if run.answer == UNKNOWN else _OTHER), rules.proof_s
        )

    def _settle(self, zone: str | None, place: _Place, run: _Run | None) -> Iterator[Change]:
        before, place.held, place.is_new = place.held, run, False
        if before and self._enters:
            yield _left(before, "gone")
        if run is None:
            if before and not self._enters:
                yield Change(
                    "answer", next(self._numbers), zone, Sighting("", None), verdict=Verdict(None, None, 0, True)
                )
            return
        run.number, last = next(self._numbers), run.sightings[-1]
        if not isinstance(run.answer, str):
            run.answer = median([one.answer for one in run.sightings if one.answer is not None])
        score = round(sum(one.score or 0 for one in run.sightings) / len(run.sightings), 4)
        if self._enters:
            yield Change("enter", run.number, None, last)
        else:
            yield Change("answer", run.number, zone, last, verdict=Verdict(run.answer, score, run.votes, True))


def _left(run: _Run, reason: Reason) -> Change:
    return Change("leave", run.number, None, run.sightings[-1], reason, run.seen_at, run.seen_at - run.since)


def _row(number: float | tuple[float, ...]) -> tuple[float, ...]:
    return number if isinstance(number, tuple) else (number,)


def _agree(one: Answer | None, other: Answer | None, tolerance: float) -> bool:
    if one is None or other is None or isinstance(one, str) or isinstance(other, str):
        return one == other
    return all(abs(a - b) <= tolerance for a, b in zip(_row(one), _row(other), strict=False))

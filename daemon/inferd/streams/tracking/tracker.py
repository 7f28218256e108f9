"""Follows what a model sees from frame to frame, and says what enters, crosses and leaves. No I/O and no clock.

Whatever comes in, these hold:

- A track has one `enter` and then one `leave`, with one label. Its zones' events come in pairs between the two.
- `counts` equals the enters less the leaves.
- Only a strong sighting starts a track or proves it. A weak one, under the threshold, keeps one that has entered.

A sighting without a box, such as a class or an anomaly, is followed by its label alone.
"""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from inferd._tracking import overlaps
from inferd.core.appearance import Appearance
from inferd.core.jobs import Box
from inferd.protocol.replies import moved
from inferd.streams.rules.situation import Subject
from inferd.streams.tracking import gaps, places
from inferd.streams.tracking.covers import PATIENCE, PLACES, cover_in, with_rim
from inferd.streams.tracking.geometry import WHOLE, Point, clearance, clipped
from inferd.streams.tracking.leaps import JOLT, Fleeting, lone_leaps, view_jump
from inferd.streams.tracking.matching import match
from inferd.streams.tracking.pace import Pace
from inferd.streams.tracking.places import TrackRules
from inferd.streams.tracking.track import Change, Expected, Reason, Sighting, Track
from inferd.util.boxes import area, placing

MOST_TRACKS = 1024
DOUBTFUL_PROOF_S = 1.5  # for what may be a second box on a known object, or another name for it
STILL_PROOF_S = 1.0  # for what looks like the background
PARKED_PATIENCE = 5  # times `leave_after_s`: how long a still object outlasts its source
_STEADY = 0.8
_MOST_LOST = 64
_DORMANT_S = 60.0
_LONGEST_FRAME_S = 1.0  # a longer gap between frames is an outage, in which nothing was missed
_WALKED_OUT_S = 0.35
_TOUCHING, _NESTED, _RENAMED, _PIECE = 0.2, 0.5, 0.6, 0.85  # overlaps


class Tracker:
    def __init__(self, rules: TrackRules, numbers: Iterator[int]) -> None:
        self._rules, self._numbers = rules, numbers
        self._tracks: list[Track] = []
        self._seen: dict[int | None, Track] = {}  # in the last frame
        self._vacated: list[Track] = []
        self._lost: deque[Track] = deque(maxlen=_MOST_LOST)  # that a new track may carry on from
        self._pace = Pace()
        self.fleeting = Fleeting()

    def __bool__(self) -> bool:
        return any(not track.dormant for track in self._tracks)

    @property
    def settled(self) -> bool:
        """False while something is about to enter or leave, which takes more frames even if nothing moves."""
        return all(
            track.dormant
            or (
                track.number
                and (track.cover or not (track.misses or track.sighting.faint or (track.tally and track.tally.is_open)))
                and all(stay.entered and not stay.outside for stay in track.stays.values())
            )
            for track in self._tracks
        )

    def counts(self, zone: str | None = None) -> Counter[str]:
        if zone is None:
            return Counter(track.label for track in self._tracks if track.number)
        return Counter(track.label for track in self._tracks if zone in track.stays and track.stays[zone].entered)

    def subjects(self) -> list[Subject]:
        return [track.as_subject() for track in self._tracks if track.number]

    def trails(self) -> dict[int, list[Point]]:
        return {track.number: [*track.trail] for track in self._tracks if track.number and track.trail}

    def expected(self, now: float) -> list[Expected]:
        """In the frame of that time."""
        self._advance(now)
        return [
            Expected(
                track.trajectory.box, track.sure, track.sure and track.tally is not None and track.tally.is_unbroken
            )
            for track in self._tracks
            if track.trajectory and not track.dormant
        ]

    def answered(self, boxes: list[Box], now: float) -> set[int]:
        """The places of those boxes of the next frame for which no chain need run: their tracks have their answers."""
        if not any(track.tally and track.tally.verdict for track in self._tracks):
            return set()
        self._advance(now)
        tracks = [(track, track.trajectory.box) for track in self._tracks if track.trajectory and not track.dormant]
        known, needed = set(), set()
        for place, row, iou, _ in overlaps(boxes, [box for _, box in tracks]):
            track = tracks[row][0]
            if not track.tally or now - track.seen_at > _LONGEST_FRAME_S or track.tally.wants_look(now, track.parked):
                needed.add(place if iou > _TOUCHING else -1)
            elif iou >= _RENAMED:
                known.add(place)
        return known - needed

    def annotate(self, sighting: Sighting, item: dict[str, Any]) -> None:
        """Give a detection its track, that track's speed and answer, and the `then` that it was spared."""
        item["track"], track = sighting.track, self._seen.get(sighting.track)
        if self._rules.ground:
            item["speed_kmh"] = track.speed.kmh if track and track.speed else None
        if sighting.box and track and (tally := track.tally):
            if tally.settled and tally.confirmed:
                item["answer"] = tally.settled.answer
            if "then" not in item and (best := tally.best):
                item["then"] = moved(best[0], placing(best[1], sighting.box))

    def vacated(self, sightings: Sequence[Sighting]) -> list[Box]:
        """Round each thing that stood still, and has no good box in this frame. `see` wants to know their look."""
        still = [(track, track.extent) for track in self._tracks if track.number and track.extent and track.parked]
        boxes = [one.box for one in sightings if one.box and not one.faint] if still else []
        seen = {place for place, _, iou, _ in overlaps([box for _, box in still], boxes) if iou >= _NESTED}
        self._vacated = [track for place, (track, _) in enumerate(still) if place not in seen]
        return [one for at, (_, box) in enumerate(still) if at not in seen for one in with_rim(box, self._rules.view)]

    def see(
        self, sightings: Sequence[Sighting], now: float, motion_share: float = 0.0, vacated: Sequence[Appearance] = ()
    ) -> list[Change]:
        """Take in a frame's sightings, best first, and fill in the `track` of each."""
        sightings, tracks, rules = sightings[:MOST_TRACKS], self._tracks, self._rules
        elapsed_s, stall_s = self._pace.step(now)
        self._advance(now)
        matches = self._match(sightings, now, stall_s, motion_share > JOLT)
        for track, at in zip(self._vacated, range(0, len(vacated), PLACES), strict=False):
            track.cover = cover_in(vacated[at : at + PLACES], track.cover, motion_share)
        crowded = _crowded(sightings)
        for row, track in enumerate(tracks):
            if (column := matches.get(row)) is None:
                track.miss(min(elapsed_s, _LONGEST_FRAME_S) if track.parked else elapsed_s, rules.view)
            else:
                if track.tally and now - track.seen_at > _LONGEST_FRAME_S:
                    track.tally.interrupt()
                track.follow(sightings[column], now, column not in crowded, rules.view)
                places.note_places(track, rules, now)
        seen = [(tracks[row], sightings[column]) for row, column in matches.items()]
        taken = set(matches.values())
        for column, sighting in enumerate(sightings):
            if sighting.strong and column not in taken and len(tracks) < MOST_TRACKS:
                tracks.append(track := Track(sighting, now, elapsed_s))
                places.note_places(track, rules, now)
                seen.append((track, sighting))
        changes = []
        for place, (track, sighting) in enumerate(seen):
            track.vote(sighting, rules.view, now)
            if track.tally and (tally := track.tally.successor()):
                seen[place] = track.succeeded_by(tally), sighting
                changes += self._drop([track], "gone")
                self._tracks.append(seen[place][0])
        changes += self._review(now, trusting=False)
        for track, sighting in seen:
            sighting.track = track.number or None
        self._seen = {track.number: track for track, _ in seen}
        return changes

    def unchanged(self, now: float) -> list[Change]:
        """A frame was like the last one."""
        self._pace.step(now)
        for track in self._tracks:
            if track.number and not track.misses:
                track.seen_at = now
                track.firm_at = track.firm_at if track.sighting.faint else now
                if track.trajectory:
                    track.trajectory.halt(now)
                for stay in track.stays.values():
                    stay.seen_at = stay.seen_at if stay.outside else now
        return self._review(now, trusting=False)

    def expire(self, now: float, trusting: bool = False) -> list[Change]:
        """Time has passed without a frame. With `trusting`, so much that what the last one showed has entered."""
        return self._review(now, trusting)

    def lose(self, silent_s: float) -> list[Change]:
        """The source has given nothing for too long. What stood still may well be there when it returns."""
        patient = silent_s < PARKED_PATIENCE * self._rules.leave_after_s
        lost = [track for track in self._tracks if not (track.dormant or (patient and track.number and track.parked))]
        return self._drop(lost, "source_lost")

    def clear(self, reason: Reason = "stopped") -> list[Change]:
        return self._drop(self._tracks, reason)

    def change_rules(self, rules: TrackRules) -> list[Change]:
        """Tracks go on. A zone that has moved is left or entered as the next frames show, and a line starts afresh."""
        changes, before, self._rules = [], self._rules, rules
        self._lost.clear()
        for track in self._tracks:
            track.speed = track.speed if rules.ground == before.ground else None
            track.sides = {
                line: side for line, side in track.sides.items() if rules.lines.get(line) == before.lines[line]
            }
            for zone in [zone for zone in track.stays if zone not in rules.zones]:
                if (stay := track.stays.pop(zone)).entered:
                    changes.append(places.left(track, zone, stay, "stopped"))
        return changes

    def _match(self, sightings: Sequence[Sighting], now: float, stall_s: float, jolted: bool) -> dict[int, int]:
        tracks, view = self._tracks, self._rules.view
        for track in tracks if stall_s else ():
            if track.trajectory:
                track.trajectory.loosen(stall_s)
        doubted_before = now - stall_s - max(self._rules.leave_after_s, _LONGEST_FRAME_S)
        matches = match(tracks, sightings, doubted_before, view)
        has_strays = len(matches) < len(tracks) and any(
            one.strong for at, one in enumerate(sightings) if at not in matches.values()
        )
        if (has_strays or jolted) and (shift := view_jump(tracks, sightings, len(matches), jolted)):
            for track in tracks:
                track.shift(shift)
            self._lost.clear()
            return match(tracks, sightings, doubted_before, view)
        return matches | lone_leaps(tracks, sightings, matches, stall_s > 0) if has_strays else matches

    def _advance(self, now: float) -> None:
        for track in self._tracks:
            if trajectory := track.trajectory:
                if track.dormant or (track.parked and (track.misses or now - track.seen_at > _LONGEST_FRAME_S)):
                    trajectory.halt(now)
                trajectory.advance(now)

    def _review(self, now: float, trusting: bool) -> list[Change]:
        rules, doubtful = self._rules, self._doubtful()
        changes = self._drop([one for one in self._tracks if one.misses and self._is_gone(one, now, doubtful)], "gone")
        for track in self._tracks:
            track.doubtful, first = track in doubtful, len(changes)
            if not track.number:
                if track.misses or not self._is_proven(track, trusting):
                    continue
                track.number, track.doubtful = next(self._numbers), False
                changes.append(Change("enter", track.number, None, track.sighting))
            if track.tally and track.tally.settled and not track.told:
                changes.append(Change("answer", track.number, None, track.sighting, verdict=track.tally.settled))
            if track.stays or rules.dwell_s:
                changes += places.stay_changes(track, rules, now, 0.0 if trusting else rules.proof_s)
            if rules.lines and track.first_box and track.seen_at - track.since >= gaps.SEEN_FOR_S:
                self._look_back(track)
            if track.sides:
                changes += places.crossings(track, rules)
            if track.tally:
                _add_answer(track, changes[first:])
        return changes

    def _look_back(self, track: Track) -> None:
        first, track.first_box, rules = track.first_box, None, self._rules
        if not (first and track.extent and track.trajectory):
            return
        if way := gaps.WayBack(track, first, track.extent, track.trajectory.size):
            lost = (other for other in (*self._lost, *self._tracks) if other.sides and other.misses)
            if before := way.forerunner(lost, rules.leave_after_s):
                places.carry_on(track, before.sides, rules)
                before.sides = {}
            elif track.was_confident and track.first_gap_s:
                places.carry_on(track, places.sides_of(*way.step(), rules), rules)

    def _is_proven(self, track: Track, trusting: bool) -> bool:
        if not track.stood_out and track.steadiness < _STEADY:
            return False
        if trusting or (track.stood_out and track.is_plain and not track.doubtful):
            return trusting or track.seen_at - track.since >= self._rules.proof_s
        return track.seen_at - track.run_since >= (DOUBTFUL_PROOF_S if track.doubtful else STILL_PROOF_S)

    def _is_gone(self, track: Track, now: float, doubtful: set[Track]) -> bool:
        if not track.number:
            if track.stood_out:
                return track.misses > 1 or track in doubtful  # which gets no second chance
            return now - track.seen_at >= _DORMANT_S
        if track.cover:
            return now - track.seen_at >= PATIENCE * self._rules.leave_after_s
        unseen_s = track.unseen_s + self._pace.standing_s(now)
        return unseen_s >= self._rules.leave_after_s - 1e-6 or self._walked_out(track)

    def _walked_out(self, track: Track) -> bool:
        """It was last seen near a side, and its trajectory has since taken most of it beyond."""
        trajectory, last, view = track.trajectory, track.sighting.box, self._rules.view
        if trajectory is None or last is None or track.misses < 2 or track.unseen_s < _WALKED_OUT_S:
            return False
        near = clearance(last, view) < trajectory.size * (0.25 + trajectory.speed * _WALKED_OUT_S)
        return near and area(clipped(trajectory.box, view)) < 0.6 * trajectory.width * trajectory.height

    def _doubtful(self) -> set[Track]:
        """The candidates that lie on an object that has entered."""
        candidates = [one for one in self._tracks if not one.number and not one.dormant and one.sighting.box]
        if not candidates:
            return set()
        known = [track for track in self._tracks if track.number and track.extent and track.misses < 3]
        boxes = [[box for track in tracks if (box := track.extent)] for tracks in (candidates, known)]
        doubtful = set()
        for one, other, iou, within in overlaps(*boxes):
            candidate, track = candidates[one], known[other]
            if within >= _NESTED if candidate.label == track.label else iou >= _RENAMED:
                doubtful.add(candidate)
                if (
                    track.parked
                    and within >= _PIECE
                    and area(track.sighting.box or WHOLE) < _PIECE * area(boxes[1][other])
                ):
                    candidate.run_since = candidate.seen_at  # it shows on both sides of what covers its middle
        return doubtful

    def _drop(self, tracks: Sequence[Track], reason: Reason) -> list[Change]:
        changes: list[Change] = []
        for track in tracks:
            if reason == "gone" and not track.doubtful:
                self.fleeting.note(track)
                if track.sides and track.stood_out:
                    self._lost.append(track)
            if track.number:
                why, first = "gone" if track.misses and reason == "source_lost" else reason, len(changes)
                if track.tally and not track.told and (verdict := track.tally.verdict):
                    changes.append(Change("answer", track.number, None, track.sighting, verdict=verdict))
                changes += places.crossings(track, self._rules, ended=True, walked_out=self._walked_out(track))
                changes += (places.left(track, zone, stay, why) for zone, stay in track.stays.items() if stay.entered)
                seen_s = track.seen_at - track.since
                changes.append(
                    Change("leave", track.number, None, track.sighting, why, track.seen_at, seen_s, speed=track.speed)
                )
                _add_answer(track, changes[first:])
        if tracks:
            dropped = set(tracks)
            self._tracks = [track for track in self._tracks if track not in dropped]
        return changes


def _add_answer(track: Track, changes: Sequence[Change]) -> None:
    """From its `answer` on, a track's events have that. Each has the best `then` that agrees with the vote."""
    for change in changes:
        change.verdict = track.told = change.verdict or track.told
        if track.tally and (best := track.tally.best) and (box := change.sighting.box):
            change.sighting = replace(change.sighting, then=moved(best[0], placing(best[1], box)))


def _crowded(sightings: Sequence[Sighting]) -> set[int]:
    """The places of the sightings that share much of their box with a strong one."""
    boxes = [one.box if one.box and one.appearance else (0.0, 0.0, 0.0, 0.0) for one in sightings]
    pairs = [(one, other) for one, other, _, within in overlaps(boxes, boxes) if within > 0.25]
    return {a for one, other in pairs for a, b in ((one, other), (other, one)) if sightings[b].strong}

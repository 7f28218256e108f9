"""One answer for each track, from what its chain made of it in many frames.

A vote weighs its score, times how good its view is beside the best that the track has given. So margins are in views.
"""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from inferd.core.jobs import Box
from inferd.protocol.replies import UNKNOWN, Answer, answer_in
from inferd.streams.tracking.geometry import clearance
from inferd.util.boxes import area

RECHECK_S = 2.0
_MARGIN_OF_TEXT, _MARGIN = 2.2, 4.0  # wrong texts seldom agree, and wrong labels have few to choose from
_LEAD = 2.0  # times the runner-up
_AFTER_A_GAP, _IN_PLAIN_VIEW, _TURNED_AWAY = 0.6, 2.0, 4.0  # times the margin, for another answer to be another object
_CUT_OFF, _EDGE = 0.2, 0.004  # what a view is worth that the picture's edge may have cut
_ONLY_CLASS, _ONE_OF_SEVERAL = 0.5, 0.1  # the least scores with which a class is an answer
_MOST_ANSWERS, _MOST_NUMBERS = 32, 15
_HOPELESS = 15  # looks at something that stands still
_BULKY = ("outputs", "mask")


class Vote(NamedTuple):
    answer: Answer
    score: float
    is_text: bool
    box: Box  # that the chain's last model looked at


class Verdict(NamedTuple):
    answer: Answer | None
    score: float | None
    votes: int
    settled: bool


def vote_of(then: Mapping[str, Any], box: Box) -> Vote | None:
    """What the deepest model of a box's chain says."""
    for found in then.get("detections", ()):
        if "then" in found and (vote := vote_of(found["then"], tuple(found["box"]))):
            return vote
    if (said := answer_in(then)) is None:
        return None
    if (classes := then.get("classes")) and said[1] < (_ONE_OF_SEVERAL if len(classes) > 1 else _ONLY_CLASS):
        return None
    return Vote(*said, "text" in then, box)


def slimmed(then: Mapping[str, Any]) -> dict[str, Any]:
    """For an event, which is stored and sent again: without tensors and masks."""
    slim = {key: value for key, value in then.items() if key not in _BULKY}
    if "detections" in slim:
        slim["detections"] = [it | {"then": slimmed(it["then"])} if "then" in it else it for it in slim["detections"]]
    return slim


def median(numbers: "list[Answer]") -> Answer:
    """Of numbers, or of each place in rows of them."""
    rows = [one if isinstance(one, tuple) else (float(one),) for one in numbers]
    middle = tuple(map(statistics.median_low, zip(*rows, strict=True)))
    return middle if isinstance(numbers[0], tuple) else middle[0]


@dataclass(slots=True)
class _Support:
    """For one answer. All numbers count as one."""

    weight: float = 0.0
    scores: float = 0.0
    votes: int = 0
    best: float = -1.0  # the weight of the vote that gave the next two
    then: Mapping[str, Any] | None = None
    box: Box | None = None  # the track's
    numbers: list[Answer] = field(default_factory=list)


class Tally:
    def __init__(self) -> None:
        self.settled: Verdict | None = None
        self.confirmed = False  # the answer has been given again since the track was last out of sight
        self.is_unbroken = False  # it is settled, and has not been out of sight since
        self.rival: Tally | None = None  # the votes since the last that agreed
        self.since = math.inf  # of its first vote
        self._support: dict[str | None, _Support] = {}
        self._leader: str | None = None
        self._best_view, self._margin = 0.0, _MARGIN
        self._looks, self._looked_at = 0, -math.inf  # since it last had news

    @property
    def verdict(self) -> Verdict | None:
        if self.settled or not self._support:
            return self.settled
        return self._verdict(settled=False)

    @property
    def best(self) -> tuple[Mapping[str, Any], Box] | None:
        """The best result that agrees with the vote, and the track's box at the time."""
        support = self._support.get(self._leader)
        return (support.then, support.box) if support and support.then and support.box else None

    @property
    def is_open(self) -> bool:
        """Whether another look at the same scene could tell more."""
        return bool(self._support) and self._looks < _HOPELESS and not (self.confirmed and self.rival is None)

    def wants_look(self, now: float, parked: bool) -> bool:
        if self.confirmed and self.rival is None:
            return now - self._looked_at >= RECHECK_S
        return not (parked and self._support and self._looks >= _HOPELESS) or now - self._looked_at >= RECHECK_S

    def interrupt(self) -> None:
        """The track was out of sight."""
        self.confirmed, self.is_unbroken, self._looks = False, False, 0

    def add(self, then: Mapping[str, Any], box: Box, sharpness: float, view: Box, now: float) -> None:
        self._looks, self._looked_at = self._looks + 1, now
        if (vote := vote_of(then, box)) is None:
            return
        worth = math.sqrt(area(vote.box) * (1 + sharpness))
        self._best_view = max(self._best_view, worth)
        weight = min(vote.score, 1) * worth * (_CUT_OFF if clearance(vote.box, view) < _EDGE else 1)
        key = vote.answer if isinstance(vote.answer, str) else None
        if self.settled and key != self._leader:
            self.rival = self.rival or Tally()
            self.rival._best_view, self.rival._looked_at = max(self.rival._best_view, worth), now
            self.rival._count(key, vote, weight, then, box, now)
            return
        self._count(key, vote, weight, then, box, now)
        if not self.settled and self._leads_by(1, self._best_view):
            self.settled, self.is_unbroken = self._verdict(settled=True), True
        if self.settled:
            self.confirmed, self.rival, self._looks = True, None, 0

    def successor(self) -> "Tally | None":
        """The votes for another object, once those are firm. Its views count beside the best of this one's."""
        if (rival := self.rival) is None:
            return None
        firmness = _IN_PLAIN_VIEW if rival._leader != UNKNOWN else _TURNED_AWAY
        if not rival._leads_by(firmness if self.confirmed else _AFTER_A_GAP, self._best_view):
            return None
        if rival._leads_by(1, rival._best_view):
            rival.settled, rival.confirmed = rival._verdict(settled=True), True
        self.rival = None
        return rival

    def _count(self, key: str | None, vote: Vote, weight: float, then: Mapping[str, Any], box: Box, now: float) -> None:
        if key not in self._support and len(self._support) >= _MOST_ANSWERS:
            del self._support[min(self._support, key=lambda one: self._support[one].weight)]
        support = self._support.setdefault(key, _Support())
        support.weight, support.scores, support.votes = (
            support.weight + weight,
            support.scores + vote.score,
            support.votes + 1,
        )
        if key is None and not self.settled:
            support.numbers = [*support.numbers[1 - _MOST_NUMBERS :], vote.answer]
        if median(support.numbers) == vote.answer if key is None and support.numbers else weight > support.best:
            support.best, support.then, support.box = weight, then, box
        self._leader = max(self._support, key=lambda one: self._support[one].weight)
        self._margin, self.since = _MARGIN_OF_TEXT if vote.is_text else _MARGIN, min(self.since, now)

    def _leads_by(self, margins: float, view: float) -> bool:
        first, second, *_ = *sorted((one.weight for one in self._support.values()), reverse=True), 0.0
        return first - second > margins * self._margin * view and first >= _LEAD * second

    def _verdict(self, settled: bool) -> Verdict:
        support = self._support[self._leader]
        answer = median(support.numbers) if self._leader is None else self._leader
        return Verdict(answer, round(support.scores / support.votes, 4), support.votes, settled)

"""Which of one sender's rules hold. A situation stands until the next, and time alone may start or end one."""

import math
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from datetime import datetime

from msgspec import Struct

from inferd.streams.rules.rule import Rule, folded
from inferd.streams.rules.situation import Situation, Subject

_MINUTE_S, _LONGEST_GAP_S = 60, 8 * 86400
_ROUNDING_S = 1e-4


class Case(Struct, array_like=True, gc=False):
    """A rule whose keys all hold, for the sender or for one track."""

    rule: str
    since: float
    subject: Subject | None
    value: float | None
    active: bool = False  # it has held for `for_s`


class Ruling(Struct, gc=False):
    """A rule starts or ends."""

    case: Case
    active: bool
    at: float
    is_late: bool = False


class Judge:
    __slots__ = ("_at", "_local", "_rules", "cases", "situation")

    def __init__(self, rules: Mapping[str, Rule], local: Callable[[float], datetime], cases: list[Case]) -> None:
        """`local` gives the wall clock at a moment of the stream's."""
        self.cases = {_key(case.rule, case.subject): case for case in cases}
        self.situation: Situation | None = None
        self._rules, self._local, self._at = rules, local, -math.inf

    @property
    def due_at(self) -> float:
        """When time alone may next change something."""
        if self.situation is None:
            return math.inf
        waits = (case.since + self._rules[case.rule].spec.for_s for case in self.cases.values() if not case.active)
        due_at = min(waits, default=math.inf)
        if any(rule.hours for rule in self._rules.values()):
            if self._at == -math.inf:
                return self._at
            local = self._local(self._at + _ROUNDING_S)
            due_at = min(due_at, self._at + _ROUNDING_S + _MINUTE_S - local.second - local.microsecond / 1e6)
        return due_at

    def number(self, rule: Rule) -> float | None:
        """What a sender's rule goes by, if it is known."""
        if (situation := self.situation) is None:
            return None
        if rule.spec.of == "count":
            return sum(_matches(rule, subject, True) for subject in situation.subjects)
        return situation.values.get((rule.spec.zone, rule.spec.of or ""))

    def see(self, situation: Situation, at: float) -> list[Ruling]:
        rulings = self.wait(at - _ROUNDING_S)
        for case in self.cases.values():
            case.since = min(case.since, at)  # a device's clock may be set back
        self.situation = situation
        return rulings + self._review(at)

    def wait(self, until: float) -> list[Ruling]:
        rulings = []
        self._at = until if self._at == -math.inf else max(self._at, until - _LONGEST_GAP_S)
        while (due_at := self.due_at) <= until:
            rulings += self._review(max(due_at, self._at))
        return rulings

    def end(self, at: float, ending: Callable[[Case], bool]) -> list[Ruling]:
        ended = [self.cases.pop(key) for key, case in [*self.cases.items()] if ending(case)]
        return [Ruling(case, False, at) for case in ended if case.active]

    def _review(self, at: float) -> list[Ruling]:
        assert self.situation is not None
        before, self.cases, self._at, started = self.cases, {}, at, []
        for name, rule in self._rules.items():
            if rule.hours and not any(hours.hold_at(self._local(at + _ROUNDING_S)) for hours in rule.hours):
                continue
            for subject, value in self._holding(name, rule, before):
                key = _key(name, subject)
                case = self.cases[key] = before.pop(key) if key in before else Case(name, at, subject, value)
                case.subject, case.value = subject, case.value if value is None else value
                if not case.active and at >= case.since + rule.spec.for_s - _ROUNDING_S:
                    case.active = True
                    started.append(case)
        for case in before.values():
            case.value = self._value_now(case)
        changed = [*((case, False) for case in before.values() if case.active), *((case, True) for case in started)]
        return [Ruling(copy(case), active, at, self.situation.is_late) for case, active in changed]

    def _holding(
        self, name: str, rule: Rule, before: Mapping[tuple[str, int], Case]
    ) -> Iterator[tuple[Subject | None, float | None]]:
        assert self.situation is not None
        if rule.is_senders:
            value, is_active = self.number(rule), (name, 0) in before and before[name, 0].active
            holds = is_active if value is None else _is_within(rule, value, is_active)
            if (
                rule.spec.of == "count"
                and not self.situation.is_whole
                and holds != _is_within(rule, math.inf, is_active)
            ):
                holds = is_active  # what is not counted could decide it
            yield from [(None, value)] * holds
            return
        for subject in self.situation.subjects:
            case, value = before.get((name, subject.track)), _number_of(rule, subject)
            is_active = case is not None and case.active
            if _matches(rule, subject, is_active) and (
                rule.spec.of is None or (is_active if value is None else _is_within(rule, value, is_active))
            ):
                yield subject, value

    def _value_now(self, case: Case) -> float | None:
        """The number that has ended it."""
        assert self.situation is not None
        rule, track = self._rules[case.rule], case.subject and case.subject.track
        subject = next((one for one in self.situation.subjects if one.track == track), None)
        value = self.number(rule) if rule.is_senders else _number_of(rule, subject) if subject else None
        return case.value if value is None else value


def _key(rule: str, subject: Subject | None) -> tuple[str, int]:
    return rule, subject.track if subject else 0


def _number_of(rule: Rule, subject: Subject) -> float | None:
    return subject.speed_kmh if rule.spec.of == "speed_kmh" else subject.score if rule.spec.of else None


def _matches(rule: Rule, subject: Subject, has_begun: bool) -> bool:
    """A rule that has begun rides out a gap in its track. None begins after one, until the answer is confirmed."""
    if (rule.labels and subject.label not in rule.labels) or rule.spec.zone not in (None, *subject.zones):
        return False
    if rule.answers is None:
        return True
    return (
        isinstance(subject.answer, str) and (has_begun or subject.confirmed) and folded(subject.answer) in rule.answers
    )


def _is_within(rule: Rule, value: float, is_active: bool) -> bool:
    above, below, clear = rule.spec.above, rule.spec.below, rule.spec.clear
    if is_active and clear is not None:
        return value >= clear if below is None else value <= clear
    return (above is None or value > above) and (below is None or value < below)

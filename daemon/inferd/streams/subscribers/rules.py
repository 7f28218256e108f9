"""`rules`: gives further events, and stores which rules hold so that neither a reload nor a restart repeats one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from msgspec import UNSET, Struct

from inferd.manifest.actions import listed
from inferd.streams.checkpoints import Changes
from inferd.streams.events import Event, Origin
from inferd.streams.plan import Plan
from inferd.streams.rules.judge import Case, Judge, Ruling
from inferd.streams.rules.situation import Situation
from inferd.streams.services import Services
from inferd.streams.subscribers.base import Subscriber, Subscription

RULES = "rules"  # a kind of checkpoint, by sender


class _Stored(Struct, array_like=True):
    origin: Origin
    boot: str | None  # of the run whose tracks these are, unless they are alarms, which outlast it
    cases: list[Case]
    places: dict[str, tuple[str | None, tuple[str, ...]]]  # each rule's zone and sinks


_decode = msgspec.msgpack.Decoder(_Stored).decode


class Rules(Subscriber):
    def __init__(self, subscription: Subscription) -> None:
        super().__init__(subscription)
        before, self._key = subscription.before, (self._origin.stream, RULES, self._origin.sender or "")
        self._saved = self._services.checkpoints.of(*self._key[:2]).get(self._key[2])
        stored = _decode(self._saved) if self._saved else None
        cases = [*before._judge.cases.values()] if isinstance(before, Rules) else stored.cases if stored else []
        has_tracks = before or stored is None or stored.boot in (None, self._services.reporter.boot)
        cases = [case for case in cases if _goes_on(case, self._plan) and (has_tracks or case.subject is None)]
        self._zone = ZoneInfo(self._plan.timezone) if self._plan.timezone else None
        self._judge: Judge = Judge(self._plan.conditions, self._local, cases)
        if isinstance(before, Rules) and not self._plan.obstacle:
            self._judge.situation = before._judge.situation
        self._has_news = False

    @property
    def due_at(self) -> float:
        return self._judge.due_at

    def review(self, situation: Callable[[], Situation] | None, at: float) -> Sequence[Event]:
        shape = [(key, case.active) for key, case in self._judge.cases.items()]
        rulings = self._judge.see(situation(), at) if situation else self._judge.wait(at)
        self._has_news |= shape != [(key, case.active) for key, case in self._judge.cases.items()]
        return [*map(self._event, rulings)]

    def finish(self, at: float, for_good: bool) -> Sequence[Event]:
        self._has_news, self._judge.situation = True, None
        return [*map(self._event, self._judge.end(at, lambda case: for_good or case.subject is not None))]

    def store(self, changes: Changes) -> None:
        if self._has_news:
            plan, rules = self._plan, self._plan.spec.rules
            cases = [case for case in self._judge.cases.values() if case.active or plan.takes_readings]
            places = {case.rule: (rules[case.rule].zone, listed(rules[case.rule].send)) for case in cases}
            boot = None if plan.takes_readings else self._services.reporter.boot
            data = msgspec.msgpack.encode(_Stored(self._origin, boot, cases, places)) if cases else None
            if data != self._saved:
                changes[self._key] = self._saved = data
            self._has_news = False

    def state(self) -> Mapping[str, Any]:
        active = {case.rule for case in self._judge.cases.values() if case.active}
        return {"rules": {name: name in active for name in self._plan.spec.rules}}

    def standing(self, at: float) -> Iterator[Event]:
        for name, rule in self._plan.conditions.items():
            cases = [case for case in self._judge.cases.values() if case.rule == name and case.active]
            if cases or self._judge.situation is not None:
                for case in cases or [Case(name, at, None, self._judge.number(rule) if rule.is_senders else None)]:
                    yield self._event(Ruling(case, case.active, at))

    def _local(self, at: float) -> datetime:
        return datetime.fromtimestamp(self._services.reporter.date(at), self._zone)

    def _event(self, ruling: Ruling) -> Event:
        return _event(self._services, self._origin, ruling, self._plan.spec.rules[ruling.case.rule].zone)


def _goes_on(case: Case, plan: Plan) -> bool:
    if plan.obstacle and case.rule in plan.spec.rules:
        return True
    return case.rule in plan.conditions and plan.conditions[case.rule].is_senders == (case.subject is None)


def _event(services: Services, origin: Origin, ruling: Ruling, zone: str | None) -> Event:
    case, subject = ruling.case, ruling.case.subject
    event = services.reporter.blank("rule", origin, ruling.at)
    event.rule, event.active, event.zone, event.late = case.rule, ruling.active, zone, ruling.is_late or UNSET
    event.value = UNSET if case.value is None else case.value
    if subject:
        event.label, event.track, event.score, event.box = subject.label, subject.track, subject.score, subject.box
        event.answer = UNSET if subject.answer is None else subject.answer
        event.speed_kmh = UNSET if subject.speed_kmh is None else subject.speed_kmh
    return event


def orphans(
    services: Services, plans: Mapping[str, Plan], streams: Sequence[str]
) -> Iterator[tuple[Event, tuple[str, ...]]]:
    """The ends of stored rules that have gone, or whose tracks went with an earlier run, each with its sinks."""
    store = services.checkpoints
    for stream in streams:
        plan = plans.get(stream)
        for sender, data in [*store.of(stream, RULES).items()]:
            stored = _decode(data)
            has_tracks = stored.boot in (None, services.reporter.boot)
            kept = [
                case
                for case in stored.cases
                if plan and not plan.off and _goes_on(case, plan) and (has_tracks or not case.subject)
            ]
            for case in (case for case in stored.cases if case.active and case not in kept):
                zone, sinks = stored.places[case.rule]
                event = _event(services, stored.origin, Ruling(case, False, services.clock()), zone)
                event.reason = "stopped" if has_tracks else "restarted"
                yield services.reporter.numbered(event), sinks
            if kept != stored.cases:
                stored.cases = kept
                store.change({(stream, RULES, sender): msgspec.msgpack.encode(stored) if kept else None}, urgent=True)


def subscribe(subscription: Subscription) -> Subscriber | None:
    return Rules(subscription) if subscription.plan.spec.rules else None

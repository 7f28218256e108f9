"""The way from messages to results and events, for all senders of one stream. A node and a replay both drive it.

What a run of messages has changed is stored in one step, together with its events and before they are told. So after a
kill those messages are either read again from where their senders stood, or not at all.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import msgspec

from inferd.core.jobs import Form, Inference
from inferd.core.signals import FLOAT, Encoding, Window
from inferd.core.stream_view import Counters
from inferd.errors import Status
from inferd.manifest.actions import listed
from inferd.streams.analysis import Analysis
from inferd.streams.checkpoints import Changes
from inferd.streams.events import Event, Origin, around
from inferd.streams.feeds.feed import Sample
from inferd.streams.plan import Plan
from inferd.streams.readings import alarms
from inferd.streams.readings.cutting import Cut
from inferd.streams.readings.evaluator import Evaluator
from inferd.streams.readings.intake import Delivery, Intake
from inferd.streams.readings.layout import Layout
from inferd.streams.readings.senders import Senders
from inferd.streams.readings.sensor import Sensor
from inferd.streams.rules.situation import Situation, Subject, values_in
from inferd.streams.services import Services
from inferd.streams.subscribers.owed import announce
from inferd.streams.tracking.track import Change

UNTOLD, EVALUATED = "untold", "evaluated"  # kinds of checkpoint
_MOST_BATCH_BYTES = 2 << 20
_TICK_S = 0.001
_SENDERS_FAULTS = (Status.BAD_REQUEST, Status.TOO_LARGE)
Values = list[float | str]
_encode = msgspec.msgpack.Encoder().encode


class ReadingPipeline:
    def __init__(
        self,
        origin: Origin,
        plan: Plan,
        layout: Layout,
        services: Services,
        counters: Counters,
        pace_s: float | None = None,
    ) -> None:
        """`services` has a reporter whose clock is the calendar's. `pace_s` is as `Gatherer` has it."""
        self.senders = Senders(origin, plan, layout, services, counters)
        self.evaluator = Evaluator(plan, services.chains, origin.stream)
        self.intake = Intake(origin.stream, plan, layout, self.senders, services.checkpoints, counters, pace_s)
        self.failure: str | None = None  # of the model
        self.obstacle: tuple[str, str | None] | None = plan.obstacle  # of all senders alike
        self._stream, self._plan, self._services, self._counters = origin.stream, plan, services, counters
        self._events: list[tuple[Sensor, Event]] = []
        self._ending: dict[Sensor, None] = {}  # those with an alarm that may be over by now
        self._reviews: dict[Sensor, float] = {}  # when a subscriber wants one, on the node's clock
        self._reviews_due_at = math.inf
        self._last_results: dict[Sensor, dict[str, Any]] = {}
        self._answered = 0

    @property
    def evaluated(self) -> int:
        """Windows that have been answered, over all runs."""
        return int(self._services.checkpoints.of(self._stream, EVALUATED).get("", b"0"))

    def is_reading(self, sensor: Sensor) -> bool:
        """Whether it is in the middle of a step, and so must not be stored."""
        return self.intake.has_touched(sensor)

    @property
    def due_at(self) -> float:
        """When `step` has something to do, even if no message comes."""
        ends = (alarm.due_at for sensor in self._ending for alarm in sensor.record.alarms.values())
        return min(self.intake.due_at, self._reviews_due_at, min(ends, default=math.inf))

    def restore(self, before: Mapping[str | None, Sensor], now: float) -> None:
        restored = self.senders.restore(before)
        self.intake.restore(restored)
        self._ending |= dict.fromkeys(sensor for sensor in restored if sensor.record.alarms)
        for sensor in restored:
            self.review(sensor, now, has_news=True)
            self._await_review(sensor, sensor.ahead_s)
        if data := self._services.checkpoints.of(self._stream, UNTOLD).get(""):
            for event in msgspec.json.decode(data, type=list[Event]):
                rule = self._plan.spec.rules.get(event.rule or "")
                announce(self._services, event, listed(rule.send) if rule else ())
            self._services.checkpoints.change({(self._stream, UNTOLD, ""): None}, urgent=True)

    async def step(self, deliveries: Sequence[Delivery], now: float, changes: Changes) -> None:
        """Take in messages, and all that is due by `now`. `changes` are stored with what those change."""
        cuts = self.intake.cuts(deliveries, now, changes)
        while windows := self._next_windows(cuts):
            for sensor in {sensor: None for sensor, _, _ in windows if sensor.scores}:
                assert sensor.scores is not None
                await sensor.scores.ready()
            await self._services.reporter.room()
            inferences = await self.evaluator.answer([(sensor, payload) for sensor, _, payload in windows])
            for (sensor, cut, payload), inference in zip(windows, inferences, strict=True):
                self._take_in(sensor, cut, payload, inference)
        for sensor in [*self._ending]:
            for change, at in alarms.expire(sensor.record.alarms, now):
                self._note(sensor, [change], at, _situation(sensor, sensor.latest_values, False))
            if all(alarm.ended_at is None for alarm in sensor.record.alarms.values()):
                del self._ending[sensor]
        if self._reviews_due_at <= now < math.inf:
            reviews, self._reviews, self._reviews_due_at = self._reviews, {}, math.inf
            for sensor, due_at in reviews.items():
                if due_at <= now:
                    self._further(sensor, [], None, now - sensor.ahead_s + _TICK_S)
                self._await_review(sensor, sensor.ahead_s)
        self._commit(changes, now)

    def end_alarms(self, now: float, changes: Changes) -> None:
        """The stream is no longer watching these senders."""
        for sensor in self.senders.by_name.values():
            self._note(sensor, [alarm.left("stopped") for alarm in sensor.record.alarms.values()], now)
            sensor.record.alarms.clear()
        self._commit(changes, now)

    def review(self, sensor: Sensor, now: float, has_news: bool = False) -> None:
        condition = self.obstacle or sensor.health(now, self._plan.spec.every_s)
        self.senders.tell(sensor, condition, has_news)

    def _next_windows(self, cuts: Iterator[tuple[Sensor, Cut]]) -> list[tuple[Sensor, Cut, bytes]]:
        """Each with its part of a job's payload."""
        windows: list[tuple[Sensor, Cut, bytes]] = []
        if (how := self._plan.windowing) is None:
            return windows
        size, encoding = 0, Encoding(FLOAT, 8, len(how.fields), 0)
        for sensor, cut in itertools.islice(cuts, self.evaluator.batch_length):
            data, values = (cut.data, None) if isinstance(cut.data, bytes) else (b"", cast(Values, cut.data))
            payload = _encode(Window(encoding, data, how.length, 0, how.whole, how.transposed, cut.start, values))
            windows.append((sensor, cut, payload))
            if (size := size + len(payload)) >= _MOST_BATCH_BYTES:
                break
        return windows

    def _take_in(self, sensor: Sensor, cut: Cut, payload: bytes, inference: Inference) -> None:
        plan, outcome, record, scores = self._plan, inference.outcome, sensor.record, sensor.scores
        if not outcome.ok:
            self._counters.failed += 1
            if outcome.status in _SENDERS_FAULTS:
                sensor.complain(f"the model cannot take a reading: {outcome.error}", cut.arrived)
            self.failure = self.failure or f"model {plan.spec.model}: {outcome.error or outcome.status}"
            return
        self.failure, record.model_sha = None, outcome.model_sha
        self._answered, sensor.frames = self._answered + 1, sensor.frames + 1
        found = outcome.result()
        is_sure = scores is None or scores.apply(found, cut.time)
        sample = Sample(cut.time, Form.WINDOW, payload)
        analysis = Analysis(sample, 1, outcome, found, plan.filters.sift(found), [], [inference])
        if is_sure:
            analysis.sightings = plan.filters.sightings(found, analysis.found)
        changes = []
        if analysis.sightings or record.alarms:
            may_end = found.get("anomalous", False) is not None and (scores is None or scores.is_whole)
            sightings = [sighting for sighting, _ in analysis.sightings]
            changes = alarms.see(record.alarms, sightings, cut, may_end, plan.rules, self._services.track_numbers)
            if any(alarm.ended_at is not None for alarm in record.alarms.values()):
                self._ending[sensor] = None
        if plan.conditions and not cut.is_past:
            sensor.latest_values = values_in(found) if is_sure else {}
            self._note(sensor, changes, cut.time, _situation(sensor, sensor.latest_values, cut.is_late))
            self._await_review(sensor, cut.arrived - cut.time)
        elif changes:
            self._note(sensor, changes, cut.time)
        result = self._services.reporter.result(sensor.origin, plan.spec.model, outcome, found, cut.time)
        if cut.is_late:
            result["late"] = True
        self.senders.latest.replace(sample, result)
        for subscriber in sensor.subscribers.values():
            subscriber.on_result(result, analysis)
        self._last_results[sensor] = result

    def _note(self, sensor: Sensor, changes: Iterable[Change], at: float, situation: Situation | None = None) -> None:
        reporter = self._services.reporter
        events = [reporter.event(sensor.origin, change, at, sensor.record.model_sha) for change in changes]
        if situation is None:
            self._events += ((sensor, reporter.numbered(event)) for event in events)
        else:
            self._further(sensor, events, lambda: situation, at)

    def _further(
        self, sensor: Sensor, events: list[Event], situation: Callable[[], Situation] | None, at: float
    ) -> None:
        further = [event for subscriber in sensor.subscribers.values() for event in subscriber.review(situation, at)]
        numbered = self._services.reporter.numbered
        self._events += ((sensor, numbered(event, sensor.record.model_sha)) for event in around(events, further))

    def _await_review(self, sensor: Sensor, ahead_s: float) -> None:
        sensor.ahead_s = ahead_s
        if (due_at := min(subscriber.due_at for subscriber in sensor.subscribers.values()) + ahead_s) < math.inf:
            self._reviews[sensor], self._reviews_due_at = due_at, min(self._reviews_due_at, due_at)

    def _commit(self, changes: Changes, now: float) -> None:
        store, counters, key = self._services.checkpoints, self._counters, (self._stream, UNTOLD, "")
        events, self._events = self._events, []
        while self._last_results:
            sensor, result = self._last_results.popitem()
            sensor.latest = msgspec.json.encode(result)
        eventful = {sensor: None for sensor, _ in events}
        touched, is_urgent = self.intake.settle(changes)
        self.senders.note(touched | eventful, changes)
        if self._answered:
            changes[self._stream, EVALUATED, ""] = b"%d" % (self.evaluated + self._answered)
        if events:
            changes[key] = msgspec.json.encode([event for _, event in events])
        store.change(changes, urgent=is_urgent or bool(events))
        counters.frames, counters.runs = counters.frames + self._answered, counters.runs + self._answered
        counters.events, self._answered = counters.events + len(events), 0
        for sensor, event in events:
            for subscriber in sensor.subscribers.values():
                subscriber.on_event(event)
        if events:
            store.change({key: None})
        for sensor, is_new in (touched | dict.fromkeys(eventful, True)).items():
            self.review(sensor, now, bool(is_new) or sensor.scores is not None)


def _situation(sensor: Sensor, values: Mapping[tuple[str | None, str], float], is_late: bool) -> Situation:
    standing = (alarm for alarm in sensor.record.alarms.values() if not alarm.is_past)
    return Situation([Subject(it.track, it.label, it.score, answer=it.label) for it in standing], values, True, is_late)

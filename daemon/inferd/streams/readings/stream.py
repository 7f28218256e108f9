"""One entry of `streams` that has `fields`, on a node."""

import asyncio
import logging
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from inferd.core.stream_view import Counters
from inferd.manifest.streams import SourceSpec, StreamSpec
from inferd.mqtt.connection import Connection, Message
from inferd.streams.base import BaseStream, refused_subscription
from inferd.streams.checkpoints import Changes
from inferd.streams.events import Event, Origin
from inferd.streams.feeds.senders import QUIET_S
from inferd.streams.feeds.sources import Sources
from inferd.streams.plan import Plan
from inferd.streams.readings.layout import layout_for
from inferd.streams.readings.messages import MOST_MESSAGE_BYTES
from inferd.streams.readings.pipeline import ReadingPipeline
from inferd.streams.readings.queue import ReadingQueue
from inferd.streams.readings.sensor import Sensor
from inferd.streams.services import Services
from inferd.streams.subscribers.owed import announce
from inferd.streams.subscribers.rules import orphans
from inferd.util.futures import background, is_set_within

log = logging.getLogger(__name__)

SCENE = "scene"  # a kind of checkpoint
_GATHER_S = 0.002  # from one step to the next for each message, so that a busy stream's readings share their jobs
_MOST_GATHER_S = 0.02
_SWEEP_S = 0.5
_REJOIN_S = 3.0  # after a start or an outage, for which readings wait for a connection to send results on
_LOSS_S = 60.0  # for which a loss keeps the node degraded


class _Scene(msgspec.Struct, array_like=True):
    """Whose alarms are stored. Under another, they have ended."""

    source: str  # as the stream's entry has it
    url: str
    broker: str | None
    task: str


class ReadingStream(BaseStream):
    def __init__(self, name: str, plan: Plan, services: Services, sources: Sources, before: BaseStream | None) -> None:
        """It goes on from where the stream of its name last stood, in this run or an earlier one."""
        assert plan.source is not None
        super().__init__(name, plan, services, before)
        services = replace(services, reporter=services.reporter.dated())
        self._subscriptions, self._store = sources.readings, services.checkpoints
        scene = _Scene(plan.spec.source, plan.source.url, plan.source.broker, plan.task)
        sensors = before._hand_over() if isinstance(before, ReadingStream) and not plan.off else {}
        if before is not None:
            before.close("off" if plan.off else "ended")
        if plan.off or not _goes_on(name, scene, services):
            abandon(name, self._services)
            sensors = {}
        if not plan.off and (scene.task or not self._store.of(name, SCENE)):
            self._store.change({(name, SCENE, ""): msgspec.msgpack.encode(scene)})
        self._layout = plan.layout or layout_for(plan.spec, plan.source.url)
        self._pipeline = ReadingPipeline(self._origin, plan, self._layout, services, self._counters)
        self._pipeline.obstacle = self._idle
        self._queue = ReadingQueue(name, self._store, plan.queue_bytes)
        self._news, self._swept_at, self._listening_since = asyncio.Event(), -math.inf, math.inf
        self._loss: tuple[str, float] | None = None
        self._is_closed = False
        self._reading_at = math.inf  # the arrival of the oldest message in the present step
        self._pipeline.restore(sensors, time.time())
        if not (self._layout.topics[0].has_senders or self._senders):
            only = self._pipeline.senders.admit(None, time.time(), {})
            assert only is not None
            self._pipeline.review(only, time.time(), has_news=True)
        filters = {one for topics in self._layout.topics for one in (topics.topic_filter, topics.death_filter) if one}
        self._connections: dict[str, Connection] = {
            one: self._subscriptions.add(plan.source, one, self._heard) for one in sorted(filters) if not plan.off
        }
        self._task = None if self._idle else background(self._run(), f"stream {name}")

    @property
    def _senders(self) -> dict[str | None, Sensor]:
        return self._pipeline.senders.by_name

    def counters_of(self, sender: str | None) -> Counters:
        if sender is None:
            return self.counters
        sensor = self._senders.get(sender)
        return Counters(frames=sensor.frames, bad_readings=sensor.bad_readings) if sensor else Counters()

    def metrics(self) -> dict[str, Any]:
        stalled = sum(sensor.condition[0] == "stalled" for sensor in self._senders.values())
        own = {"senders": len(self._senders), "stalled": stalled, "queue_mb": round(self._queue.size / 2**20, 3)}
        return super().metrics() | own | {"evaluated": self._pipeline.evaluated}

    def states(self) -> Mapping[str | None, Mapping[str, Any]]:
        return {name: sensor.state(self.plan.counted) for name, sensor in self._senders.items()}

    def latest(self, sender: str | None = None) -> Mapping[str, Any] | None:
        sensor = self._senders.get(sender)
        return msgspec.json.decode(sensor.latest, type=dict[str, Any]) if sensor and sensor.latest else None

    def standing(self) -> Iterable[Event]:
        subscribers = (one for sensor in self._senders.values() for one in sensor.subscribers.values())
        return [event for subscriber in subscribers for event in subscriber.standing(time.time())]

    def tell_state(self) -> None:
        self._queue.restore()
        self._pipeline.restore({}, time.time())
        self._news.set()

    def tick(self, now: float) -> None:
        self._listening_since = min(self._listening_since, now) if self._is_connected() else math.inf
        if now - self._swept_at >= _SWEEP_S * min(len(self._senders) / 50, 1):
            self._swept_at = now
            self._sweep(now - self._listening_since, time.time())

    def close(self, health: str = "ended") -> None:
        """Its alarms stay in the store, for its successor or the next run, until `abandon`."""
        if not self._is_closed:
            for sensor in self._senders.values():
                self._pipeline.senders.tell(sensor, (health, None))
            self._hand_over()

    def _is_connected(self) -> bool:
        return all(connection.connected for connection in self._connections.values())

    def _hand_over(self) -> dict[str | None, Sensor]:
        self._is_closed = True
        for topic_filter in self._connections:
            self._subscriptions.remove(topic_filter, self._heard)
        if self._task is not None:
            self._task.cancel()
        self._pipeline.senders.let_go(self._senders.values())
        return self._senders

    def _heard(self, messages: Sequence[tuple[str, Message]]) -> None:
        taken = [one for one in messages if not one[1].skipped_bytes and len(one[1].payload) <= MOST_MESSAGE_BYTES]
        if refused := len(messages) - len(taken):
            self._counters.refused += refused
            self._loss = f"a message is over {MOST_MESSAGE_BYTES >> 10} KB. Send fewer readings in one.", time.time()
        listened_s = time.monotonic() - self._listening_since
        if shed := self._queue.add(taken, time.time() - listened_s):
            self._counters.skipped += shed
            fix = "Use a faster model or a longer `hop`, or raise `limits.queue_mb`."
            self._loss = f"its queue is full, and the oldest readings are shed. {fix}", time.time()
        self._news.set()

    async def _run(self) -> None:
        pipeline, began = self._pipeline, time.monotonic()
        for sensor in [*self._senders.values()]:
            if sensor.scores:
                await sensor.scores.ready()
                pipeline.review(sensor, time.time(), has_news=True)
        await self._services.reporter.reachable(began + _REJOIN_S)
        while True:
            if not self._queue and (wait_s := pipeline.due_at - time.time()) > 0:
                self._news.clear()
                await is_set_within(self._news, min(wait_s, 3600))
            if self._queue and self._is_connected():  # the connection for results may be a moment behind
                await self._services.reporter.reachable(min(self._listening_since, time.monotonic()) + _REJOIN_S)
            deliveries, changes = self._queue.take()
            began, self._reading_at = time.monotonic(), deliveries[0].at if deliveries else math.inf
            try:
                await pipeline.step(deliveries, self._queue.next_at if self._queue else time.time(), changes)
            except Exception:  # one message's fault must not end a stream that nobody will come back to
                log.exception("failed on readings", extra={"stream": self._origin.stream})
                self._counters.skipped += sum(len(delivery.messages) for delivery in deliveries)
                self._loss = "inferd failed on some readings. Please report it, with the log.", time.time()
                self._store.change(changes)
                await asyncio.sleep(1)
            self._reading_at = math.inf
            gather_s = min(_GATHER_S * sum(len(delivery.messages) for delivery in deliveries), _MOST_GATHER_S)
            await asyncio.sleep(0 if self._queue.is_long else began + gather_s - time.monotonic())

    def _sweep(self, listened_s: float, now: float) -> None:
        """Time in which the node could not have heard a sender, or has yet to read it, does not count against it."""
        pipeline, every_s, changes = self._pipeline, self.spec.every_s, Changes()
        cut_off = next(filter(None, map(refused_subscription, self._connections.values(), self._connections)), None)
        pipeline.obstacle = self._idle or (("failed", cut_off) if cut_off else None)
        read_to = min(self._reading_at, self._queue.next_at if self._queue else now)
        has_rhythm = every_s is not None or not self._layout.topics[0].is_sparkplug  # which sends only changes
        for sensor in self._senders.values():
            record = sensor.record
            rhythm = record.rhythm if has_rhythm and not record.quiet else None
            is_late = rhythm and min(read_to - rhythm.last_at, listened_s) > rhythm.patience_s(every_s)
            if is_late and not pipeline.is_reading(sensor):
                record.quiet = "the sender has gone quiet."
                pipeline.senders.note([sensor], changes)
            if (record.quiet or sensor.condition[1] or pipeline.obstacle) and not pipeline.is_reading(sensor):
                pipeline.review(sensor, now)
        self._store.change(changes)
        if not self._idle:
            self.health, self.problem, self.degrades = self._condition(cut_off, now)

    def _condition(self, cut_off: str | None, now: float) -> tuple[str, str | None, bool]:
        """A sender that sleeps or sends rubbish is reported, but does not degrade the node. A loss does."""
        pipeline = self._pipeline
        if problem := next(filter(None, (connection.problem for connection in self._connections.values())), None):
            return "failed", problem, False  # the connection itself degrades the node
        if failure := cut_off or pipeline.evaluator.obstacle or pipeline.failure:
            return "failed", failure, True
        healths = {sensor.condition[0] for sensor in self._senders.values()}
        health = next((one for one in ("ok", "failed", "stalled") if one in healths), "starting")
        for loss in (self._loss, pipeline.senders.refusal):
            if loss and now - loss[1] < _LOSS_S:
                return health, loss[0], True
        if (shared := pipeline.intake.problem) and now - shared[1] < QUIET_S:
            return health, shared[0], False
        troubled = ((name, sensor.condition[1]) for name, sensor in self._senders.items() if sensor.condition[1])
        name, problem = next(troubled, (None, None))
        return health, problem if name is None else f"{name}: {problem}", False


def _goes_on(name: str, scene: _Scene, services: Services) -> bool:
    if data := services.checkpoints.of(name, SCENE).get(""):
        stored = msgspec.msgpack.decode(data, type=_Scene)
        same_task = scene.task == stored.task or "" in (scene.task, stored.task)
        return same_task and (stored.url, stored.broker) == (scene.url, scene.broker)
    return True


def abandon(name: str, services: Services) -> None:
    """End the stored alarms of a stream that has gone or now watches something else, and forget its senders."""
    store = services.checkpoints
    for event, sinks in orphans(services, {}, [name]):
        announce(services, event, sinks)
    if data := store.of(name, SCENE).get(""):
        scene = msgspec.msgpack.decode(data, type=_Scene)
        spec = StreamSpec(source=scene.source, model="")
        plan, dated = (
            Plan(spec=spec, source=SourceSpec(url=scene.url)),
            replace(services, reporter=services.reporter.dated()),
        )
        pipeline = ReadingPipeline(Origin(name, scene.source), plan, layout_for(spec, scene.url), dated, Counters())
        pipeline.obstacle = "ended", None
        pipeline.restore({}, time.time())
        pipeline.end_alarms(time.time(), {})
        pipeline.senders.let_go(pipeline.senders.by_name.values())
        store.forget(name)

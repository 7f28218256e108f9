"""One entry of `streams`: its source, and a pipeline for each of that source's senders."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from typing import Any

from inferd.core.host import Host
from inferd.core.stream_view import Counters, Still
from inferd.errors import SetupError
from inferd.manifest.streams import SourceSpec, StreamSpec, source_kind
from inferd.mqtt.connection import Connection, Message
from inferd.streams.base import BaseStream, refused_subscription
from inferd.streams.events import Event, Origin
from inferd.streams.feeds.senders import MOST_SENDERS, QUIET_S, Sender, name_fault
from inferd.streams.feeds.sources import Sources
from inferd.streams.feeds.subscriptions import sender_of
from inferd.streams.pipeline import Handover, Pipeline, idle_state
from inferd.streams.plan import Plan, make_plan, on_node
from inferd.streams.rules.rule import check_answers
from inferd.streams.services import Services
from inferd.util.extras import require_extra

_JOBS_AT_ONCE = 4  # of one stream's senders; the others hold their newest message rather than a place in the queue


def plan_for(host: Host, spec: StreamSpec) -> Plan:
    """The plan of a stream on this node, just now."""
    named = source_kind(spec.source) == "name"
    source = host.manifest.sources.get(spec.source) if named else SourceSpec(url=spec.source)
    if source is None:
        return Plan(spec=spec, obstacle=("missing", f"skipped, since this node has no source `{spec.source}`."))
    info, models, on_mqtt = host.model_info(spec.model), host.workload.models, source_kind(source.url) == "mqtt"
    why = "is out of service" if spec.model in models else "is not served here"
    obstacle = ("failed", f"its model, {spec.model}, {why}.") if models else ("starting", None)
    manifest = host.manifest
    local = Plan(spec=spec, source=source, obstacle=obstacle)
    try:
        if not on_mqtt or spec.clips:
            require_extra("video", "`clips`" if on_mqtt else "its source")
        if info is not None:
            local = make_plan(spec, source, on_mqtt, models[spec.model], info)
            check_answers(spec, local.then, models, host.model_info)
    except SetupError as error:
        local = Plan(spec=spec, source=source, obstacle=("failed", str(error)))
    return on_node(local, manifest)


class Stream(BaseStream):
    def __init__(self, name: str, plan: Plan, services: Services, sources: Sources, before: BaseStream | None) -> None:
        """It takes the place of `before`, which it closes. What both can see stays in view, and gives no events."""
        taken_over = before._hand_over() if isinstance(before, Stream) and plan.continues(before.plan) else {}
        if before is not None:
            before.close("off" if plan.off else "ended")
        super().__init__(name, plan, services, before)  # its counters are without its present senders' own
        self._sources = sources
        self._pipelines: dict[str | None, Pipeline] = {}
        self._turns = asyncio.Semaphore(_JOBS_AT_ONCE)
        self._filter = ""
        self._connection: Connection | None = None
        self._refusal: tuple[str, float] | None = None
        self._idle_state: dict[str, Any] | None = None
        if plan.source is not None:
            self._begin(plan.source, taken_over)

    @property
    def notice(self) -> str | None:
        notices = {notice: None for pipeline in self._pipelines.values() for notice in pipeline.notices}
        return " ".join(filter(None, (self.plan.notice, *notices))) or None

    @property
    def counters(self) -> Counters:
        return sum((pipeline.counters for pipeline in self._pipelines.values()), self._counters)

    def counters_of(self, sender: str | None) -> Counters:
        if sender is None:
            return self.counters
        return self._pipelines[sender].counters if sender in self._pipelines else Counters()

    def states(self) -> Mapping[str | None, Mapping[str, Any]]:
        if self._idle_state is not None:
            return {None: self._idle_state}
        return {sender: pipeline.state for sender, pipeline in self._pipelines.items()}

    def latest(self, sender: str | None = None) -> Mapping[str, Any] | None:
        return self._pipelines[sender].latest.result if sender in self._pipelines else None

    async def still(self, sender: str | None = None) -> Still | None:
        return await self._pipelines[sender].still() if sender in self._pipelines else None

    async def frame(self, sender: str | None = None) -> bytes | None:
        if (pipeline := self._pipelines.get(sender)) is None:
            return None
        if self._filter or pipeline.condition[0] == "ended":
            return await pipeline.frame(fresh=False)
        return await pipeline.frame(fresh=True) if pipeline.condition[0] == "ok" else None

    def standing(self) -> Iterable[Event]:
        return [event for pipeline in self._pipelines.values() for event in pipeline.standing()]

    def look_again(self) -> None:
        for pipeline in self._pipelines.values():
            pipeline.must_look = True

    def tell_state(self) -> None:
        if self._idle and self._idle_state is not None:
            self._idle_state = idle_state(self.plan, self._services, self._origin, *self._idle)
            self._services.reporter.state(self._origin, self._idle_state)
        for pipeline in self._pipelines.values():
            pipeline.tell_state()

    def tick(self, now: float) -> None:
        cut_off = self._cut_off()
        for pipeline in self._pipelines.values():
            if isinstance(pipeline.feed, Sender):
                pipeline.feed.cut_off = cut_off
            pipeline.tick(now)
        if not self._idle:
            self.health, self.problem, self.degrades = self._condition(now)

    def close(self, health: str = "ended") -> None:
        if self._filter:
            self._sources.subscriptions.remove(self._filter, self._heard)
        if self._idle_state is not None:
            self._services.reporter.withdraw(self._origin)
        for sender in [*self._pipelines]:
            self._end(sender, health)

    def _end(self, sender: str | None, health: str = "ended") -> None:
        self._pipelines[sender].close(health)
        self._counters += self._pipelines.pop(sender).counters

    def _begin(self, source: SourceSpec, taken_over: Mapping[str | None, Handover]) -> None:
        topics = source.url.removeprefix("mqtt:") if source_kind(source.url) == "mqtt" else ""
        if topics and not self.plan.off:
            self._filter = topics
            self._connection = self._sources.subscriptions.add(source, topics, self._heard)
        if sender_of(topics, topics) is not None:
            for sender, handover in taken_over.items():
                self._open(sender, handover.origin, source, handover)
        elif self._idle:
            self._idle_state = {}
            self.tell_state()
        else:
            self._open(None, self._origin, source, taken_over.get(None))

    def _hand_over(self) -> dict[str | None, Handover]:
        pipelines, self._counters, self._pipelines = self._pipelines, self.counters, {}
        return {sender: pipeline.hand_over() for sender, pipeline in pipelines.items()}

    def _cut_off(self) -> str | None:
        return refused_subscription(self._connection, self._filter) if self._connection else None

    def _condition(self, now: float) -> tuple[str, str | None, bool]:
        """A sender that sleeps or sends rubbish is reported, but does not degrade the node."""
        pipelines, connection = self._pipelines, self._connection
        if connection is not None and connection.problem:
            return "failed", connection.problem, False  # the connection itself degrades the node
        if cut_off := self._cut_off():
            return "failed", cut_off, True
        if broken := next((pipeline for pipeline in pipelines.values() if pipeline.broken), None):
            return *broken.condition, True
        healths = [pipeline.condition[0] for pipeline in pipelines.values()]
        health = "ok" if "ok" in healths else next(iter(healths), "starting")
        problems = (
            problem if sender is None else f"{sender}: {problem}"
            for sender, pipeline in pipelines.items()
            if (problem := pipeline.condition[1]) and not (pipeline.condition[0] == "stalled" and health == "ok")
        )
        refusal = self._refusal[0] if self._refusal and now - self._refusal[1] < QUIET_S else None
        return health, refusal or next(problems, None), connection is None and health in ("failed", "stalled")

    def _heard(self, message: Message) -> None:
        if self._idle:
            return
        sender, now = sender_of(self._filter, message.topic), time.monotonic()
        if message.skipped_bytes:
            self._refuse("a message is over `limits.max_payload_mb`. Send less, or raise the limit.", now)
        elif sender in self._pipelines or self._admit(sender or "", message.topic, now):
            feed = self._pipelines[sender].feed
            assert isinstance(feed, Sender)
            feed.receive(message.payload, now)

    def _admit(self, sender: str, topic: str, now: float) -> bool:
        if fault := name_fault(sender):
            return self._refuse(fault, now)
        if len(self._pipelines) >= MOST_SENDERS:
            if (gone := next((name for name, one in self._pipelines.items() if _has_left(one, now)), None)) is None:
                return self._refuse(f"more than {MOST_SENDERS} topics are sending. Split the stream.", now)
            self._end(gone)
            self._services.reporter.prune()
        source = self.spec.source if source_kind(self.spec.source) == "name" else f"mqtt:{topic}"
        origin = Origin(self._origin.stream, source, sender)
        assert self.plan.source is not None
        self._open(sender, origin, self.plan.source)
        return True

    def _refuse(self, problem: str, now: float) -> bool:
        self._counters.refused += 1
        self._refusal = problem, now
        return False

    def _open(self, sender: str | None, origin: Origin, source: SourceSpec, handover: Handover | None = None) -> None:
        plan, sources, counters = self.plan, self._sources, Counters()
        before = handover.feed if handover else None
        feed = sources.sender(plan, counters) if self._filter else sources.camera(source, plan, counters, before)
        self._pipelines[sender] = Pipeline(plan, self._services, origin, feed, counters, handover)
        self._pipelines[sender].start(self._turns)


def _has_left(pipeline: Pipeline, now: float) -> bool:
    feed = pipeline.feed
    return pipeline.condition[0] != "ok" and isinstance(feed, Sender) and now - feed.active_at > QUIET_S

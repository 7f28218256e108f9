"""Keeps the running streams equal to those of the workload."""

import asyncio
import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from inferd.core.host import Host
from inferd.core.model_info import ModelInfo
from inferd.core.stream_view import StreamsView
from inferd.errors import excerpt
from inferd.manifest.streams import StreamSpec
from inferd.mqtt.connection import Connection, Message
from inferd.protocol.topics import node_root
from inferd.streams.base import BaseStream
from inferd.streams.baseline_store import BaselineStore
from inferd.streams.checkpoints import CheckpointStore
from inferd.streams.clip_store import ClipStore
from inferd.streams.feeds.sources import Sources
from inferd.streams.outbox.outbox import BrokerCarrier, Outbox
from inferd.streams.plan import Plan
from inferd.streams.readings.stream import SCENE, ReadingStream, abandon
from inferd.streams.reporter import BusReporter
from inferd.streams.services import Services
from inferd.streams.sinks.sinks import Sinks
from inferd.streams.store import StreamStore
from inferd.streams.stream import Stream, plan_for
from inferd.streams.subscribers.owed import settle_debts

log = logging.getLogger(__name__)
_TICK_S = 0.1
_LAST_PICTURES_S = 2.0


class Streams(StreamsView):
    def __init__(self, host: Host, control: Connection) -> None:
        manifest = host.manifest
        root = f"{node_root(manifest.mqtt.prefix, manifest.node.name)}/streams"
        self.streams: dict[str, BaseStream] = {}
        self._host, self._control = host, control
        folder = Path(manifest.node.state_dir)
        self._outbox = Outbox(folder, manifest.limits.outbox_mb, BrokerCarrier(control, root), host.report)
        self._reporter = BusReporter(manifest.node.name, root, control, self._outbox)
        self._store = StreamStore(folder, host.report, self._with_switches, self._store_was_read)
        self._baselines = BaselineStore(folder, host.report)
        self._checkpoints = CheckpointStore(folder, host.report, self._store_was_read)
        stores = self._store, self._baselines, lambda: host.evidence
        self._sinks = Sinks(host, self._checkpoints, self.views)
        self._clips = ClipStore(folder, manifest.limits.clips_mb, host.report)
        self._services = Services(
            host.requests,
            self._reporter,
            *stores,
            checkpoints=self._checkpoints,
            send=self._sinks.send,
            clips=self._clips,
            keeps_history=manifest.http is not None,
        )
        self._sources = Sources(host, self._checkpoints)
        self._stores = self._outbox, self._store, self._baselines, self._checkpoints, self._clips
        self._root = root
        self._switches: set[str] = set()  # the topics that are subscribed to
        self._refused: list[str] = []  # those that the broker does not allow
        self._models: dict[str, ModelInfo | None] = {}  # by stream
        self._told: dict[str, tuple[str, str | None, bool, str | None]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._stopped = False

    async def start(self) -> None:
        await asyncio.gather(*(store.start() for store in self._stores))
        self._reporter.start()
        self._host.watch(self._reconcile)
        self._reconcile()

    async def stop(self) -> None:
        self._stopped = True
        if self._timer is not None:
            self._timer.cancel()
        self._sources.readings.stop_taking()
        for stream in self.streams.values():
            stream.close()
        if self._services.unfinished:
            await asyncio.wait(self._services.unfinished, timeout=_LAST_PICTURES_S)
        # The file is also what brings this feature up to clear the topics of streams that were removed meanwhile.
        self._outbox.keeps_empty_file = bool(self.streams) or not self._control.ready
        self._sources.end_recordings()
        await self._clips.finish()
        await asyncio.gather(self._sinks.stop(), self._sources.stop())
        await asyncio.gather(*(store.stop() for store in self._stores))

    async def settled(self) -> None:
        await self._sources.settled()

    def views(self) -> dict[str, BaseStream]:
        return self.streams

    def metrics(self) -> dict[str, Any]:
        return {
            "streams": {name: stream.metrics() for name, stream in self.streams.items()},
            "outbox": {"depth": self._outbox.depth, "dropped": self._outbox.dropped},
        } | self._sinks.metrics()

    def info(self) -> dict[str, Any]:
        return {"streams": {name: stream.info() for name, stream in self.streams.items()}}

    def _reconcile(self) -> None:
        if self._stopped:
            return
        self._sinks.reconcile()
        host, before = self._host, self.streams
        plans = {name: self._plan(name, spec) for name, spec in (host.workload.streams or {}).items()}
        kept = {name: stream for name, stream in before.items() if stream.plan == plans.get(name)}
        for name in before.keys() - kept.keys():
            del self._told[name]
            if name not in plans:
                before[name].close()
                self._services.trends.pop(name, None)
                host.report(f"stream {name}", None)
                host.report(f"stream {name} events", None)
                host.changed()
        for name in self._checkpoints.streams_with(SCENE) if host.workload.models else ():
            if name not in plans or plans[name].spec.fields is None:
                if name in before:
                    before[name].close()
                abandon(name, self._services)
        self.streams = {}
        for name, plan in plans.items():
            kind = ReadingStream if plan.takes_readings else Stream
            self.streams[name] = kept.get(name) or kind(name, plan, self._services, self._sources, before.get(name))
        settle_debts(self._services, plans if host.workload.models else None)
        self._listen({f"{self._root}/{name}/set" for name, plan in plans.items() if plan.spec.switch})
        self._sources.prune()
        self._reporter.prune()
        if not any(plan.takes == "pictures" for plan in plans.values()):
            self._sources.stills.close()
        models = {name: host.model_info(plan.spec.model) for name, plan in plans.items()}
        for name, stream in kept.items():
            if models[name] != self._models[name]:
                stream.look_again()
        self._models = models
        self._tick()

    def _plan(self, name: str, spec: StreamSpec) -> Plan:
        return replace(plan_for(self._host, spec), off=spec.switch and self._store.is_off(name))

    def _listen(self, switches: set[str]) -> None:
        for topic in self._switches - switches:
            self._control.unsubscribe(topic, self._switched)
        for topic in switches - self._switches:
            self._control.subscribe(topic, self._switched, retained=False, optional=True)
        self._switches = switches

    def _note_refusals(self) -> None:
        refused = sorted(topic for topic in self._switches if self._control.granted(topic) is False)
        if refused != self._refused:
            self._refused = refused
            problem = f"a switch cannot work: the broker refuses {', '.join(refused)}. Allow it in the ACL."
            self._host.report("stream switches", problem if refused else None, degrades=False)

    def _switched(self, message: Message) -> None:
        """A retained command would undo every later one at each reconnection."""
        name, order = message.topic.split("/")[-2], bytes(message.payload[:64]).strip().upper()
        if message.retained or not message.payload or message.topic not in self._switches:
            return
        if order not in (b"ON", b"OFF"):
            log.warning("stream %s: its `set` topic takes ON or OFF, not %s", name, excerpt(message.payload, 40))
        else:
            if self._store.is_off(name) != (order == b"OFF"):
                log.info("stream %s: switched %s", name, order.decode().lower())
            self._store.switch(name, on=order == b"ON")
            self._reconcile()

    def _with_switches(self) -> set[str]:
        specs = (*self._host.manifest.streams.items(), *(self._host.workload.streams or {}).items())
        return {name for name, spec in specs if spec.switch}

    def _store_was_read(self) -> None:
        if self.streams and not self._stopped:
            self._reconcile()
            for stream in self.streams.values():
                stream.tell_state()

    def _tick(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(_TICK_S, self._tick) if self.streams else None
        now = time.monotonic()
        self._note_refusals()
        for name, stream in self.streams.items():
            stream.tick(now)
            _, problem, degrades, notice = condition = stream.health, stream.problem, stream.degrades, stream.notice
            if condition != self._told.get(name):
                self._told[name] = condition
                self._host.report(f"stream {name}", problem and f"stream {name}: {problem}", degrades)
                self._host.report(f"stream {name} events", notice and f"stream {name}: {notice}", degrades=False)
                self._host.changed()


def create(host: Host, control: Connection) -> Streams:
    return Streams(host, control)

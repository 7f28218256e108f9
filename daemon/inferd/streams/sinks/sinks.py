"""Keeps the running sinks equal to those of the manifest."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from inferd.core.host import Host
from inferd.manifest.action_rules import heard_on, is_fixed, is_topic, sending_faults
from inferd.manifest.actions import SinkSpec, listed
from inferd.manifest.local import MqttSpec
from inferd.mqtt.connection import Connection, Identity
from inferd.protocol.topics import matches
from inferd.streams.base import BaseStream
from inferd.streams.checkpoints import Checkpoints
from inferd.streams.feeds.subscriptions import broker_of
from inferd.streams.sinks.sink import Fields, Sink
from inferd.streams.sinks.topic import TopicSink
from inferd.util.futures import background

if TYPE_CHECKING:
    from inferd.streams.sinks.webhook import WebhookSink


class Sinks:
    def __init__(self, host: Host, store: Checkpoints, streams: Callable[[], Mapping[str, BaseStream]]) -> None:
        self._host, self._store, self._streams = host, store, streams
        self._topics: dict[str, TopicSink] = {}
        self._webhooks: dict[str, WebhookSink] = {}
        self._connections: dict[MqttSpec, Connection] = {}
        self._opened = 0
        self._ending: dict[object, asyncio.Task[None]] = {}  # by a webhook's name, or by what else is ending
        self._known: object = None
        self._barred: dict[str | None, list[str]] = {}  # topic filters, by broker

    def reconcile(self) -> None:
        host, manifest = self._host, self._host.manifest
        streams = host.workload.streams or {}
        if self._known == (known := (manifest, streams, {*self._ending})):
            return
        self._known, wanted = known, manifest.sinks
        for name in [name for name, sink in self._topics.items() if wanted.get(name) != sink.spec]:
            self._end(sink := self._topics.pop(name), sink)
        for name in [name for name in self._webhooks if name not in wanted or is_topic(wanted[name])]:
            self._end(name, self._webhooks.pop(name))
        for name, spec in wanted.items():
            if name in self._webhooks:
                self._webhooks[name].edit(spec)
            elif name not in self._topics and name not in self._ending:
                self._open(name, spec)
        used = {sink.connection for sink in self._topics.values()}
        for broker in [broker for broker, connection in self._connections.items() if connection not in used]:
            self._end(connection := self._connections.pop(broker), connection)
        own = f"{manifest.mqtt.prefix}/#"
        self._barred = {spec.broker: [own, *heard_on(spec.broker, streams, manifest)] for spec in wanted.values()}
        key, fault = next(sending_faults(streams, manifest, is_whole=True), ((), None))
        host.report("sinks", fault and f"{'.'.join(map(str, key))}: {fault}")

    def send(self, names: Sequence[str], fields: Fields) -> None:
        """A fixed payload, such as a relay's, goes only when a rule starts."""
        for name in names:
            sink = self._topics.get(name) or self._webhooks.get(name)
            if sink and (fields.get("active") or not is_fixed(sink.spec)):
                sink.send(fields)

    def metrics(self) -> dict[str, Any]:
        sinks: dict[str, Sink] = {**self._topics, **self._webhooks}
        counts = {name: {"sent": it.sent, "withheld": it.withheld, "depth": it.depth} for name, it in sinks.items()}
        for name, webhook in self._webhooks.items():
            counts[name]["withheld"] += webhook.dropped
        return {"sinks": counts} if counts else {}

    async def stop(self) -> None:
        await asyncio.gather(*(sink.stop() for sink in (*self._topics.values(), *self._webhooks.values())))
        await asyncio.gather(*(connection.stop() for connection in self._connections.values()), *self._ending.values())

    def _open(self, name: str, spec: SinkSpec) -> None:
        manifest, report = self._host.manifest, self._host.report
        if is_topic(spec):
            connection = self._connection(broker_of(spec, manifest.mqtt))
            self._topics[name] = TopicSink(name, spec, report, connection, self._store, self._standing, self._is_barred)
        else:
            from inferd.streams.sinks.webhook import WebhookSink  # and the HTTP client with it

            folder = Path(manifest.node.state_dir, "sinks", name)
            self._webhooks[name] = WebhookSink(name, spec, report, folder, manifest.limits.outbox_mb)

    def _connection(self, broker: MqttSpec) -> Connection:
        """Their own, since a broker may hang up on what it refuses, and a silent line is cut."""
        if broker not in self._connections:
            manifest, self._opened = self._host.manifest, self._opened + 1
            name = f"{manifest.mqtt.client_id or manifest.node.name}-sinks{f'-{self._opened}' * (self._opened > 1)}"
            connection = self._connections[broker] = Connection(broker, Identity(client_id=name))
            connection.watch(lambda: self._connection_changed(connection))
            connection.start()
        return self._connections[broker]

    def _connection_changed(self, connection: Connection) -> None:
        for sink in self._topics.values():
            if sink.connection is connection:
                sink.connection_changed()

    def _end(self, key: object, ending: Sink | Connection) -> None:
        def ended(_: object) -> None:
            del self._ending[key]
            self._host.changed()

        self._ending[key] = background(ending.stop(), "ending a sink")
        self._ending[key].add_done_callback(ended)

    def _standing(self, sink: str) -> Iterator[Fields]:
        for stream in self._streams().values():
            if rules := {name for name, rule in stream.spec.rules.items() if sink in listed(rule.send)}:
                yield from (msgspec.to_builtins(event) for event in stream.standing() if event.rule in rules)

    def _is_barred(self, spec: SinkSpec, topic: str) -> bool:
        return not topic or any(matches(one, topic) for one in self._barred.get(spec.broker, ()))

"""The latest that each node has said of itself, for the exporter."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from inferd.fleet.signing import UNREADABLE
from inferd.manifest.values import NAME
from inferd.mqtt.connection import Connection, Message
from inferd.protocol.topics import node_root

_FIELDS = {"info": "info", "metrics": "metrics", "release/status": "release"}  # by topic


@dataclass(frozen=True)
class NodeReading:
    status: str | None = None
    info: dict[str, Any] = field(default_factory=dict)
    release: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    metrics_at: float = field(default_factory=time.monotonic)


class FleetReadings:
    """With no broker nothing is known, so `nodes` is then empty."""

    def __init__(self, connection: Connection, prefix: str, named: Sequence[str] = ()) -> None:
        self.nodes: dict[str, NodeReading] = {}
        self.connected = False
        self._connection, self._root = connection, node_root(prefix, "")
        connection.watch(self._connection_changed)
        for name in named or ["+"]:
            for topic in ("status", *_FIELDS):
                connection.subscribe(f"{self._root}{name}/{topic}", self._hear, qos=0)

    def _connection_changed(self) -> None:
        self.connected = self._connection.ready
        if not self._connection.connected:
            self.nodes = {}

    def _hear(self, message: Message) -> None:
        name, _, topic = message.topic.removeprefix(self._root).partition("/")
        if not NAME.fullmatch(name):
            return
        reading = self.nodes.get(name) or NodeReading()
        if topic == "status" and not message.payload:  # it has been retired
            self.nodes.pop(name, None)
        elif (
            topic == "status" and (status := "online" if message.payload == b"online" else "offline") != reading.status
        ):
            kept = reading.metrics if reading.status is None else {}  # retained ones may come before the status
            self.nodes[name] = replace(reading, status=status, metrics=kept, metrics_at=time.monotonic())
        elif topic in _FIELDS and (message.payload or name in self.nodes):
            try:
                fields: Any = msgspec.json.decode(message.payload, type=dict[str, Any])
            except UNREADABLE:
                fields = {}
            heard_at = time.monotonic() if topic == "metrics" and fields else reading.metrics_at
            self.nodes[name] = replace(reading, metrics_at=heard_at, **{_FIELDS[topic]: fields})

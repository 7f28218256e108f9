"""Which nodes a broker knows, for commands and clients."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from inferd.mqtt.connection import Connection, Message
from inferd.protocol.routing import UNREADABLE
from inferd.protocol.topics import node_root


@dataclass(slots=True)
class KnownNode:
    online: bool = False
    info: dict[str, Any] = field(default_factory=dict)
    release: dict[str, Any] = field(default_factory=dict)  # its `release/status`


class Survey:
    """Follows the nodes' retained topics. `names` serves brokers that give wildcards no retained messages."""

    def __init__(
        self,
        connection: Connection,
        prefix: str,
        names: Iterable[str] = ("+",),
        topics: Iterable[str] = ("status", "info"),
        changed: Callable[[str], None] | None = None,
    ) -> None:
        self.nodes: dict[str, KnownNode] = {}
        self._connection, self._root, self._changed = connection, node_root(prefix, ""), changed
        self._heard = 0
        self._filters = [f"{self._root}{name}/{topic}" for topic in topics for name in names]
        for topic_filter in self._filters:
            connection.subscribe(topic_filter, self._hear, qos=0)  # at QoS 1 a broker queues only so many
        self._filters.append(f"{self._root}+/uplink")
        connection.subscribe(self._filters[-1], self._hear, qos=0, optional=True)
        self._saying_online: set[str] = set()
        self._cut_off: set[str] = set()  # by their sites' bridges, whose wills are on `uplink`

    async def settled(self, quiet_s: float = 0.25) -> dict[str, KnownNode]:
        """The nodes, once the retained messages have stopped coming. MQTT does not mark the last one."""
        await self._connection.wait_ready()
        seen = -1
        while seen != self._heard:
            seen = self._heard
            await asyncio.sleep(quiet_s)
        return self.nodes

    def close(self) -> None:
        for topic_filter in self._filters:
            self._connection.unsubscribe(topic_filter, self._hear)

    def _hear(self, message: Message) -> None:
        name, _, topic = message.topic.removeprefix(self._root).partition("/")
        self._heard += message.retained or name not in self.nodes
        if topic in ("status", "uplink"):
            names, sign = (self._saying_online, b"online") if topic == "status" else (self._cut_off, b"0")
            names.add(name) if message.payload == sign else names.discard(name)
            if topic == "uplink" and name not in self.nodes:
                return
        node = self.nodes.setdefault(name, KnownNode())
        if topic in ("status", "uplink"):
            node.online = name in self._saying_online and name not in self._cut_off
        else:
            try:
                fields = msgspec.json.decode(message.payload, type=dict[str, Any])
            except UNREADABLE:
                fields = {}
            setattr(node, "info" if topic == "info" else "release", fields)
        if self._changed is not None:
            self._changed(name)

"""The connections that `mqtt:` sources arrive on."""

import asyncio
import itertools
from collections.abc import Callable
from functools import partial

from inferd.core.host import Host
from inferd.mqtt.connection import Connection, Identity, Message
from inferd.mqtt.health import report_health
from inferd.protocol.topics import node_root

Handler = Callable[[Message], None]


def overlap(one: str, other: str) -> bool:
    """Whether some topic may match both filters."""
    for first, second in itertools.zip_longest(one.split("/"), other.split("/")):
        if "#" in (first, second):
            return True
        if first is None or second is None or (first != second and "+" not in (first, second)):
            return False
    return True


def sender_of(topic_filter: str, topic: str) -> str | None:
    """The levels that the wildcards matched, or None for a filter that has none."""
    wanted, levels = topic_filter.split("/"), topic.split("/")
    if "+" not in wanted and "#" not in wanted:
        return None
    matched = [level for level, want in zip(levels, wanted, strict=False) if want == "+"]
    return "/".join(matched + levels[len(wanted) - 1 :] if wanted[-1] == "#" else matched)


class Subscriptions:
    """One connection serves all filters that do not overlap.

    A broker may send a message once for each of a client's filters that it matches, and a reading must not count twice.
    """

    def __init__(self, host: Host) -> None:
        self._host, self._manifest = host, (manifest := host.manifest)
        self._own = f"{node_root(manifest.mqtt.prefix, manifest.node.name)}/streams/"
        self._connections: list[tuple[Connection, dict[str, list[Handler]]]] = []

    @property
    def connections(self) -> list[Connection]:
        return [connection for connection, _ in self._connections]

    def add(self, topic_filter: str, handler: Handler) -> Connection:
        connection, filters = self._connection_for(topic_filter)
        if topic_filter not in filters:
            handlers = filters[topic_filter] = []
            # At QoS 0 a busy node's broker drops what is late, rather than queueing it.
            passing = partial(self._pass, handlers)
            connection.subscribe(topic_filter, passing, qos=0, retained=False, optional=True)
        filters[topic_filter].append(handler)
        return connection

    def remove(self, topic_filter: str, handler: Handler) -> None:
        """The subscription itself lasts until `prune`, in case the stream's successor wants it."""
        self._connection_for(topic_filter)[1][topic_filter].remove(handler)

    def prune(self) -> None:
        for connection, filters in self._connections:
            for topic_filter in [topic_filter for topic_filter, handlers in filters.items() if not handlers]:
                del filters[topic_filter]
                connection.unsubscribe(topic_filter)

    async def stop(self) -> None:
        await asyncio.gather(*(connection.stop() for connection in self.connections))

    def _pass(self, handlers: list[Handler], message: Message) -> None:
        """A stored message is old news, an empty one only clears it, and the streams' own would feed back."""
        if (message.payload or message.skipped_bytes) and not (message.retained or message.topic.startswith(self._own)):
            for handler in handlers:
                handler(message)

    def _connection_for(self, topic_filter: str) -> tuple[Connection, dict[str, list[Handler]]]:
        having = (pair for pair in self._connections if topic_filter in pair[1])
        free = (pair for pair in self._connections if not any(overlap(topic_filter, other) for other in pair[1]))
        if found := next(itertools.chain(having, free), None):
            return found
        manifest, suffix = self._manifest, f"-{len(self._connections) + 1}" if self._connections else ""
        identity = Identity(
            client_id=f"{manifest.mqtt.client_id or manifest.node.name}-sources{suffix}",
            max_payload=int(manifest.limits.max_payload_mb * 2**20),
        )
        connection = Connection(manifest.mqtt, identity)
        report_health(self._host, connection, f"sources{suffix}")
        connection.start()
        self._connections.append((connection, {}))
        return self._connections[-1]

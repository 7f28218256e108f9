"""The connections that `mqtt:` sources arrive on."""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Coroutine, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from inferd.core.host import Host
from inferd.manifest.actions import SinkSpec
from inferd.manifest.local import MqttSpec, Tls
from inferd.manifest.streams import SourceSpec
from inferd.mqtt.connection import Connection, Identity, Message
from inferd.mqtt.health import report_health
from inferd.protocol.topics import node_root
from inferd.util.futures import background
from inferd.util.topic_filters import overlap

Handler = Callable[[Message], None]
H = TypeVar("H")


def sender_of(topic_filter: str, topic: str) -> str | None:
    """The levels that the wildcards matched, or None for a filter that has none."""
    wanted, levels = topic_filter.split("/"), topic.split("/")
    if "+" not in wanted and "#" not in wanted:
        return None
    matched = [level for level, want in zip(levels, wanted, strict=False) if want == "+"]
    return "/".join(matched + levels[len(wanted) - 1 :] if wanted[-1] == "#" else matched)


def broker_of(source: SourceSpec | SinkSpec, own: MqttSpec) -> MqttSpec:
    """The node's own login goes to no other broker."""
    if source.broker is None:
        return own
    tls = Tls(ca_file=source.ca_file) if source.ca_file else None
    return MqttSpec(url=source.broker, username=source.username, password_file=source.password_file, tls=tls)


@dataclass(eq=False)
class Client(Generic[H]):
    """One connection, and who hears each of its filters."""

    role: str  # the end of its client id
    broker: MqttSpec
    connection: Connection
    stop_reporting: Callable[[], None]
    handlers: dict[str, list[H]] = field(default_factory=dict)


class Clients(ABC, Generic[H]):
    """One connection to each broker serves all filters that do not overlap.

    A broker may send a message once for each of a client's filters that it matches, and a reading must not count twice.
    """

    role: str

    def __init__(self, host: Host) -> None:
        self._host, self._manifest = host, (manifest := host.manifest)
        self._own = f"{node_root(manifest.mqtt.prefix, manifest.node.name)}/streams/"
        self._clients: list[Client[H]] = []
        self._ending: dict[str, asyncio.Task[None]] = {}  # by role

    def add(self, source: SourceSpec, topic_filter: str, handler: H) -> Connection:
        client = self._client_for(broker_of(source, self._manifest.mqtt), topic_filter)
        if topic_filter not in client.handlers:
            client.handlers[topic_filter] = []
            self._subscribe(client, topic_filter)
        client.handlers[topic_filter].append(handler)
        return client.connection

    def remove(self, topic_filter: str, handler: H) -> None:
        """The subscription itself lasts until `prune`, in case the stream's successor wants it."""
        for client in self._clients:
            if handler in client.handlers.get(topic_filter, ()):
                client.handlers[topic_filter].remove(handler)

    def prune(self) -> None:
        for client in [*self._clients]:
            for topic_filter in [topic_filter for topic_filter, handlers in client.handlers.items() if not handlers]:
                del client.handlers[topic_filter]
                client.connection.unsubscribe(topic_filter)
            if not client.handlers:
                self._clients.remove(client)
                client.stop_reporting()
                self._end(client.role, self._leave(client))

    async def settled(self) -> None:
        """Until each broker has answered. The node's own must, and another may have failed instead."""
        for client in [*self._clients]:
            if client.broker is self._manifest.mqtt:
                await client.connection.wait_ready()
            await client.connection.wait_settled()

    async def stop(self) -> None:
        await asyncio.gather(*(client.connection.stop() for client in self._clients), *self._ending.values())

    @abstractmethod
    def _subscribe(self, client: Client[H], topic_filter: str) -> None: ...

    def _connect(self, broker: MqttSpec, identity: Identity, role: str) -> Connection:
        return Connection(broker, identity)

    async def _leave(self, client: Client[H]) -> None:
        await client.connection.stop()

    def _end(self, role: str, leaving: Coroutine[Any, Any, None]) -> None:
        self._ending[role] = background(leaving, f"leaving {role}")
        self._ending[role].add_done_callback(lambda _: self._ending.pop(role, None))

    def _is_news(self, message: Message) -> bool:
        """A stored message is old news, an empty one only clears it, and the streams' own would feed back."""
        return bool(message.payload or message.skipped_bytes) and not (
            message.retained or message.topic.startswith(self._own)
        )

    def _client_id(self, role: str) -> str:
        return f"{self._manifest.mqtt.client_id or self._manifest.node.name}-{role}"

    def _client_for(self, broker: MqttSpec, topic_filter: str, taken: Collection[str] = ()) -> Client[H]:
        its = [client for client in self._clients if client.broker == broker]
        having = (client for client in its if topic_filter in client.handlers)
        free = (client for client in its if not any(overlap(topic_filter, other) for other in self._filters(client)))
        if found := next(itertools.chain(having, free), None):
            return found
        used = {*taken, *self._ending, *(client.role for client in self._clients)}
        roles = (f"{self.role}-{number}" if number > 1 else self.role for number in itertools.count(1))
        return self._open(next(role for role in roles if role not in used), broker)

    def _filters(self, client: Client[H]) -> Iterable[str]:
        return client.handlers

    def _open(self, role: str, broker: MqttSpec) -> Client[H]:
        identity = Identity(
            client_id=self._client_id(role), max_payload=int(self._manifest.limits.max_payload_mb * 2**20)
        )
        connection = self._connect(broker, identity, role)
        self._clients.append(client := Client[H](role, broker, connection, report_health(self._host, connection, role)))
        connection.start()
        return client


class Subscriptions(Clients[Handler]):
    """For pictures and sound. At QoS 0 a busy node's broker drops what is late, rather than queueing it."""

    role = "sources"

    def _subscribe(self, client: Client[Handler], topic_filter: str) -> None:
        passing = partial(self._pass, client.handlers[topic_filter])
        client.connection.subscribe(topic_filter, passing, qos=0, retained=False, optional=True)

    def _pass(self, handlers: list[Handler], message: Message) -> None:
        if self._is_news(message):
            for handler in handlers:
                handler(message)

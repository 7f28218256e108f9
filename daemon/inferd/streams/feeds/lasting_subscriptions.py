"""The connections that readings arrive on: at QoS 1, in sessions that the broker keeps while the node is away.

A message is acknowledged once its streams have stored it. Which session has which filter is stored too, so that the
next run finds what waits for it.
"""

import asyncio
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

import msgspec

from inferd.core.host import Host
from inferd.manifest.local import MqttSpec
from inferd.mqtt.connection import Connection, Identity, Message
from inferd.mqtt.sessions import end_session
from inferd.protocol.topics import matches
from inferd.streams.checkpoints import Checkpoints
from inferd.streams.feeds.subscriptions import Client, Clients
from inferd.util.topic_filters import overlap

Handler = Callable[[Sequence[tuple[str, Message]]], None]  # hears messages in order, each with the filter it matched

_SESSION = "session"  # a kind of checkpoint
_LEAST_REST_S, _MOST_REST_S = 0.008, 0.1
_SMALLEST_WINDOW, _PLENTY = 10, 500  # messages at a time


class _Session(msgspec.Struct, array_like=True):
    url: str
    username: str | None
    filters: list[str]


class LastingSubscriptions(Clients[Handler]):
    role = "readings"

    def __init__(self, host: Host, store: Checkpoints) -> None:
        super().__init__(host)
        self._store, self._loop = store, asyncio.get_running_loop()
        self._unwanted: dict[str, set[str]] = {}  # by role: filters that the broker may still have
        self._gathered: list[tuple[Client[Handler], Message]] = []
        self._is_taking, self._rest_s, self._last_count = True, _LEAST_REST_S, 0

    def stop_taking(self) -> None:
        """Whatever comes from now on stays with the broker."""
        self._pass()
        self._is_taking = False

    def prune(self) -> None:
        stored = self._stored()
        for client in self._clients:
            known = {*client.handlers, *(stored[client.role].filters if client.role in stored else ())}
            self._unwanted.setdefault(client.role, set()).update(one for one in known if not client.handlers.get(one))
        super().prune()
        for role, session in stored.items():
            if role not in self._ending and not any(client.role == role for client in self._clients):
                self._store.change({("", _SESSION, role): None}, urgent=True)
                if _is_at(session, own := self._manifest.mqtt):  # the login for any other is no longer known
                    self._end(role, end_session(own, self._client_id(role)))
        for client in self._clients:
            self._unwanted[client.role] -= client.handlers.keys()
            self._tidy(client)

    def _stored(self) -> dict[str, _Session]:
        return {
            role: msgspec.msgpack.decode(data, type=_Session) for role, data in self._store.of("", _SESSION).items()
        }

    def _tidy(self, client: Client[Handler]) -> None:
        unwanted = self._unwanted.setdefault(client.role, set())
        if client not in self._clients:
            return
        data = msgspec.msgpack.encode(
            _Session(client.broker.url, client.broker.username, sorted({*client.handlers, *unwanted}))
        )
        if data != self._store.of("", _SESSION).get(client.role):
            self._store.change({("", _SESSION, client.role): data}, urgent=True)
        for topic_filter in [*unwanted] if client.connection.connected else ():
            agreed = client.connection.unsubscribe(topic_filter, stored=True)
            agreed.add_done_callback(partial(_forget, unwanted, topic_filter))

    def _client_for(self, broker: MqttSpec, topic_filter: str, taken: Collection[str] = ()) -> Client[Handler]:
        stored = {role: session for role, session in self._stored().items() if role not in self._ending}
        for role, session in stored.items():
            client = next((client for client in self._clients if client.role == role), None)
            if _is_at(session, broker) and topic_filter in session.filters:
                if client is None:
                    return self._open(role, broker)
                if client.broker != broker:  # its password or certificate has changed
                    self._clients.remove(client)
                    client.stop_reporting()
                    self._end(f"{role} as it was", client.connection.stop(0))
                    return self._open(role, broker)
                if not any(overlap(topic_filter, other) for other in client.handlers.keys() - {topic_filter}):
                    return client
        return super()._client_for(broker, topic_filter, stored)

    def _filters(self, client: Client[Handler]) -> Iterable[str]:
        session = self._stored().get(client.role)
        return {*client.handlers, *(session.filters if session else ())}

    def _connect(self, broker: MqttSpec, identity: Identity, role: str) -> Connection:
        return Connection(broker, replace(identity, persistent=True), lambda message: self._gather(role, message))

    def _open(self, role: str, broker: MqttSpec) -> Client[Handler]:
        client = super()._open(role, broker)
        client.connection.watch(partial(self._tidy, client))
        return client

    def _subscribe(self, client: Client[Handler], topic_filter: str) -> None:
        client.connection.subscribe(topic_filter, retained=False, optional=True)

    async def _leave(self, client: Client[Handler]) -> None:
        self._unwanted.pop(client.role, None)
        self._store.change({("", _SESSION, client.role): None}, urgent=True)
        await super()._leave(client)
        await end_session(client.broker, client.connection.client_id)

    def _gather(self, role: str, message: Message) -> None:
        if self._is_taking and (client := next((one for one in self._clients if one.role == role), None)):
            if not self._gathered:
                self._loop.call_soon(self._pass)
            self._gathered.append((client, message))

    def _rest(self, gathered: Sequence[tuple[Client[Handler], Message]]) -> None:
        """A rest grows for as long as it brings several messages, so that they share a wake-up, a write and a job.

        It must not hold up a broker that waits for acknowledgements, which then sends as many each time.
        """
        count, unacknowledged = len(gathered), sum(message.qos > 0 for _, message in gathered)
        is_held_up, self._last_count = unacknowledged == self._last_count >= _SMALLEST_WINDOW, unacknowledged
        if is_held_up or count >= _PLENTY or any(message.waited for _, message in gathered[-1:]):
            self._rest_s /= 4
        else:
            self._rest_s = min(max(2 * self._rest_s * (count > 1), _LEAST_REST_S), _MOST_REST_S)
        for client in {client for client, _ in gathered} if self._rest_s >= _LEAST_REST_S else ():
            client.connection.rest(self._rest_s)

    def _pass(self) -> None:
        gathered, self._gathered = self._gathered, []
        self._rest(gathered)
        by_handler: dict[Handler, list[tuple[str, Message]]] = {}
        for client, message in gathered:
            for topic_filter, handlers in client.handlers.items() if self._is_news(message) else ():
                for handler in handlers if matches(topic_filter, message.topic) else ():
                    by_handler.setdefault(handler, []).append((topic_filter, message))
        for handler, messages in by_handler.items():
            handler(messages)
        for client, message in gathered:
            if message.qos:
                client.connection.acknowledge(message.receipt)


def _is_at(session: _Session, broker: MqttSpec) -> bool:
    return (session.url, session.username) == (broker.url, broker.username)


def _forget(unwanted: set[str], topic_filter: str, agreed: "asyncio.Future[bool]") -> None:
    if agreed.result():
        unwanted.discard(topic_filter)

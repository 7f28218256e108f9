"""Requests and their replies over one connection. All of this runs on the client's event loop.

Each request has a topic of its own, `infer/MODEL/CLIENT/NUMBER`, so replies are matched alike on MQTT 3.1.1 and 5.
A broker that restarts, or a pool member that dies, loses what it held. Whatever is unanswered then goes again, which
is safe: a request has no effects outside a session, and inside one its `step` number makes it run once.
"""

import asyncio
import contextlib
import itertools
import math
import os
import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from inferd.client.events import EventReader
from inferd.errors import InferenceError, Status, bad_request, excerpt, too_large
from inferd.files.pictures import picture_format
from inferd.manifest.local import MqttSpec
from inferd.manifest.values import NAME
from inferd.mqtt.connection import Connection, Delivery, Identity, Message
from inferd.mqtt.sessions import end_session
from inferd.mqtt.survey import KnownNode, Survey
from inferd.protocol.topics import client_status, node_root, pool_root
from inferd.protocol.values import encode_request, read_reply, to_python
from inferd.util.futures import called_back

T = TypeVar("T")
Finish = Callable[[bytes | InferenceError], None]
EVERY_NODE = "+"
_REPEAT_AFTER_S = 0.2  # gathers a burst of nodes coming and going into one repeat
_NO_BINARY = re.compile(rb"\xabbad_request.*the request has an unknown key, .binary.\.", re.DOTALL)  # in MessagePack
_RETAINED_WAIT_S = 1.0
_EVENTS_S = 24 * 3600  # how long the broker keeps them for a client that is away, or has crashed


@dataclass(slots=True)
class _Pending:
    model: str
    payload: bytes
    finish: Finish
    timer: asyncio.TimerHandle
    in_flight: bool = False  # the connection has it, and will itself send it again


def unavailable(error: str) -> InferenceError:
    return InferenceError(Status.UNAVAILABLE, error)


def settle(reply: bytes | InferenceError, read: Callable[[bytes], T]) -> T:
    """What a request came to. Raises `InferenceError`."""
    if isinstance(reply, InferenceError):
        raise reply
    try:
        return read(reply)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise unavailable(f"the reply is not one of inferd's: {error}.") from None


class Requester:
    def __init__(self, mqtt: MqttSpec, node: str | None, pool: str | None, timeout_s: float) -> None:
        if node is not None and pool is not None:
            raise ValueError("a request goes to a node or to a pool. Give only one.")
        _check_name(pool)
        _check_name(None if node == EVERY_NODE else node)
        if not 0 < timeout_s <= 10**9:
            raise ValueError(f"{timeout_s:g} is not a timeout. Give a number of seconds above 0.")
        self.client = f"client-{secrets.token_hex(8)}"  # 23 characters, which every broker allows
        self._prefix, self._node, self._pool, self.timeout_s = mqtt.prefix, node, pool, timeout_s
        self._status_topic = client_status(mqtt.prefix, self.client)
        self._connection = Connection(
            mqtt, Identity(client_id=self.client, will=(self._status_topic, b"offline", False))
        )
        self._root = ""
        self._requests: dict[str, _Pending] = {}
        self._numbers = itertools.count(1)
        self._online: dict[str, bool] = {}
        self._listening = False  # whether a reply would reach us
        self._repeat: asyncio.TimerHandle | None = None
        self._readers: set[EventReader] = set()
        self._mqtt = mqtt
        self._events: Connection | None = None  # with a lasting session, in which events wait while it is away
        self._had_sessions = self._closed = False
        self._has_binary = True  # until a node says that it does not know the key
        self._give_tensors: set[str] = set()  # models

    async def open(self) -> None:
        self._connection.start()
        await self._connect()
        if self._pool is not None:
            self._root = pool_root(self._prefix, self._pool)
        else:
            self._node = self._node or await self._only_node()
            self._root = node_root(self._prefix, self._node)
        self._connection.subscribe(f"{node_root(self._prefix, self._node or '+')}/status", self._on_status, qos=0)
        if self._node != EVERY_NODE:
            self._connection.subscribe(f"{self._root}/result/+/{self.client}/+", self._on_reply)
        await self._connect()
        self._listening = True
        self._connection.watch(self._on_change)

    async def close(self) -> None:
        self._closed = True
        for reader in [*self._readers]:
            reader.close()
        for number in list(self._requests):
            self._end(number, unavailable("the client was closed before the reply came."))
        if self._had_sessions:  # leaving cleanly cancels the will
            self._connection.publish(self._status_topic, b"offline", 1, keep=False)
        await self._connection.stop()
        if events := self._events:
            reachable = events.connected
            await events.stop()
            if reachable:
                await end_session(self._mqtt, events.client_id)

    def check_model(self, model: str) -> None:
        """Any thread may call this."""
        if not NAME.fullmatch(model):
            error = f"{excerpt(model)} is not a model's name. Use one from `models`."
            raise InferenceError(Status.UNKNOWN_MODEL, error)
        if self._node == EVERY_NODE:
            raise bad_request("a client of every node can only list them and follow events. Name a node or a pool.")

    def allow_session(self) -> None:
        """Any thread may call this."""
        if self._pool is not None:
            raise bad_request("a session lives on one node, so it cannot go through a pool. Name a node.")
        self._had_sessions = True

    def request(self, model: str, data: Any, keys: Mapping[str, Any]) -> bytes:
        """As `encode_request`, asking for tensors as bytes. Any thread may call this.

        A bare file stays bare until its model has been seen to answer with tensors.
        """
        data = Path(data).read_bytes() if isinstance(data, os.PathLike) else data
        bare = isinstance(data, bytes | bytearray | memoryview) and all(value is None for value in keys.values())
        may_wrap = not bare or (model in self._give_tensors and picture_format(data) is not None)
        binary = self._has_binary and may_wrap and "session" not in keys
        return encode_request(data, **{"binary": binary or None, **keys})

    def python_reply(self, payload: bytes) -> dict[str, Any]:
        reply = to_python(read_reply(payload))
        if "outputs" in reply:
            self._give_tensors.add(reply["model"])
        return reply

    def send(self, model: str, payload: bytes, finish: Finish, deadline: float | None = None) -> None:
        number, loop = str(next(self._numbers)), asyncio.get_running_loop()
        timer = loop.call_at(deadline or loop.time() + self.timeout_s, lambda: self._end(number, self._no_reply()))
        self._requests[number] = _Pending(model, payload, finish, timer)
        self._publish(number)

    async def ask(self, model: str, payload: bytes, deadline: float | None = None) -> dict[str, Any]:
        self.check_model(model)
        if self._closed:
            raise unavailable("the client was closed before the request went.")
        return settle(await called_back(lambda finish: self.send(model, payload, finish, deadline)), self.python_reply)

    def abandon(self, model: str, session: str) -> None:
        """Free a session that may have opened, without waiting to hear."""
        if not self._closed and NAME.fullmatch(model) and self._node != EVERY_NODE:
            self.send(model, encode_request(None, session=session, close=True, invoke=False), lambda reply: None)

    async def nodes(self) -> list[dict[str, Any]]:
        try:
            async with asyncio.timeout(self.timeout_s):
                known = await self._survey("status", "info", "release/status")
        except TimeoutError:
            raise self._no_broker() from None
        return [
            {**node.info, "node": name, "status": "online" if node.online else "offline" if node.info else "unknown"}
            | {"last_seen": node.release.get("time")}
            for name, node in sorted(known.items())
            if NAME.fullmatch(name)
        ]

    def events(self, stream: str | None) -> EventReader:
        _check_name(stream)
        if self._pool is not None:
            raise bad_request('a stream lives on one node, not in a pool. Name the node, or give node="+" for all.')
        if self._events is None:
            name = self.client.replace("client", "events")
            self._events = Connection(self._mqtt, Identity(client_id=name, persistent=True, session_expiry_s=_EVENTS_S))
            self._events.start()
        self._readers.add(reader := EventReader(self._events, self._root, stream, self._readers.discard))
        return reader

    async def subscribed(self) -> None:
        """Wait until the broker has granted every subscription to events."""
        assert self._events is not None
        try:
            async with asyncio.timeout(self.timeout_s):
                while not (self._events.ready or self._closed):
                    await asyncio.sleep(0.002)
        except TimeoutError:
            raise unavailable(f"{self._events.problem or 'the broker did not answer'}.") from None

    async def describe(self, model: str) -> dict[str, Any]:
        self.check_model(model)
        try:
            async with asyncio.timeout(self.timeout_s):
                nodes = [self._node] if self._node else await self._members()
                return await self._description(nodes, model)
        except TimeoutError:
            raise self._no_reply() from None

    def obstacle(self) -> str | None:
        """What is known to stand between a request and its reply."""
        if not self._connection.ready:
            return str(self._no_broker())
        if self._node is None:
            return None if any(self._online.values()) else f"no node is online to serve pool {self._pool}. Start one."
        if self._node not in self._online:
            return f"the broker knows no node {self._node}. Check the name and the prefix, and that the node runs."
        return None if self._online[self._node] else f"node {self._node} is offline. Start it."

    async def _connect(self) -> None:
        """A wrong address or password is reported at once. Only a connection that has worked is waited for."""
        deadline = asyncio.get_running_loop().time() + self.timeout_s
        while not self._connection.ready:
            if self._connection.problem:
                raise unavailable(f"{self._connection.problem}.")
            if asyncio.get_running_loop().time() > deadline:
                raise unavailable(f"the broker at {self._connection.broker} did not answer. Check its address.")
            await asyncio.sleep(0.002)

    async def _survey(self, *topics: str) -> dict[str, KnownNode]:
        with contextlib.closing(Survey(self._connection, self._prefix, topics=topics)) as survey:
            return await survey.settled()

    async def _nodes_online(self, *topics: str) -> dict[str, KnownNode]:
        return {name: node for name, node in (await self._survey(*topics)).items() if node.online}

    async def _only_node(self) -> str:
        try:
            async with asyncio.timeout(self.timeout_s):
                names = sorted(await self._nodes_online("status"))
        except TimeoutError:
            raise unavailable(f"{self._connection.problem or 'the nodes cannot be listed'}. Name the node.") from None
        if not names:
            raise unavailable(f"no node is online under {self._prefix}/ at {self._connection.broker}. Start one.")
        if len(names) > 1:
            listed = ", ".join(names[:10]) + ", ..." * (len(names) > 10)
            raise InferenceError(Status.BAD_REQUEST, f"{len(names)} nodes are online: {listed}. Name a node or a pool.")
        return names[0]

    async def _members(self) -> list[str]:
        nodes = await self._nodes_online("status", "info")
        if members := [name for name, node in nodes.items() if self._pool in node.info.get("pools", ())]:
            return members
        raise unavailable(f"no node of pool {self._pool} is online. Start one.")

    async def _description(self, nodes: list[str], model: str) -> dict[str, Any]:
        found: list[dict[str, Any]] = []
        heard = asyncio.Event()

        def hear(message: Message) -> None:
            with contextlib.suppress(msgspec.DecodeError):  # an empty one is a removal
                if message.topic in topics:
                    found.append(msgspec.json.decode(message.payload, type=dict[str, Any]))
                    heard.set()

        topics = {f"{node_root(self._prefix, node)}/models/{model}" for node in nodes}
        topic_filter = f"{node_root(self._prefix, self._node or '+')}/models/{model}"
        self._connection.subscribe(topic_filter, hear, qos=0)
        try:
            while not found:
                await self._connection.wait_ready()
                was_served = self.obstacle() is None
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_RETAINED_WAIT_S):
                        await heard.wait()
                if not found and was_served and self.obstacle() is None:
                    where = self._node or f"pool {self._pool}"
                    raise InferenceError(Status.UNKNOWN_MODEL, f"{where} serves no model {model}. See its `info`.")
            return found[0]
        finally:
            self._connection.unsubscribe(topic_filter, hear)

    def _publish(self, number: str) -> None:
        if number not in self._requests or not self._listening or (request := self._requests[number]).in_flight:
            return

        def delivered(delivery: Delivery) -> None:
            request.in_flight = False
            if delivery is Delivery.TOO_LARGE:
                self._end(
                    number, too_large(f"the broker takes no message of {size} bytes. Send less, or raise its limit.")
                )
            elif delivery is Delivery.REFUSED:
                self._end(number, unavailable(f"the broker refused a request to {self._root}. Check its ACL."))

        request.in_flight, size = True, len(request.payload)
        left_s = max(1, math.ceil(request.timer.when() - asyncio.get_running_loop().time()))
        topic = f"{self._root}/infer/{request.model}/{self.client}/{number}"
        self._connection.publish(topic, request.payload, 1, delivered, expiry_s=left_s + 1)

    def _publish_unanswered(self) -> None:
        self._repeat = None
        for number in list(self._requests):
            self._publish(number)

    def _end(self, number: str, reply: bytes | InferenceError) -> None:
        if request := self._requests.pop(number, None):
            request.timer.cancel()
            request.finish(reply)

    def _no_broker(self) -> InferenceError:
        return unavailable(
            f"{self._connection.problem or f'no connection to the broker at {self._connection.broker}'}."
        )

    def _no_reply(self) -> InferenceError:
        waited = f"no reply in {self.timeout_s:g} s"
        if obstacle := self.obstacle():
            return unavailable(f"{waited}: {obstacle}")
        if self._pool is not None:
            return unavailable(f"{waited} from pool {self._pool}. Check that one of its nodes has the model.")
        return InferenceError(Status.DEADLINE_EXCEEDED, f"{waited} from {self._node}. Allow longer, or send less.")

    def _on_reply(self, message: Message) -> None:
        number = message.topic.rpartition("/")[2]
        if (
            len(message.payload) < 2048
            and _NO_BINARY.search(message.payload)
            and (request := self._requests.get(number))
        ):
            self._has_binary, keys = False, msgspec.msgpack.decode(request.payload, type=dict[str, msgspec.Raw])
            del keys["binary"], self._requests[number]
            request.timer.cancel()
            self.send(request.model, msgspec.msgpack.encode(keys), request.finish, request.timer.when())
        else:
            self._end(number, message.payload)

    def _on_status(self, message: Message) -> None:
        self._online[message.topic.split("/")[-2]] = online = message.payload == b"online"
        if not message.retained and (online or self._pool) and self._requests and self._repeat is None:
            self._repeat = asyncio.get_running_loop().call_later(_REPEAT_AFTER_S, self._publish_unanswered)

    def _on_change(self) -> None:
        if not self._connection.connected:
            self._listening = False
            self._online.clear()
        elif self._connection.ready and not self._listening:
            self._listening = True
            self._publish_unanswered()


def _check_name(name: str | None) -> None:
    if name is not None and not NAME.fullmatch(name):
        raise ValueError(f"{excerpt(name)} is not a name. Use letters, digits, '_', '.' and '-'.")

"""Requests in and replies out.

The session is persistent, so whatever a crash or a cut link leaves unacknowledged is delivered again, and no request
needs the disk to outlast a fault.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from inferd.core.host import Host
from inferd.core.jobs import Outcome
from inferd.errors import Status, excerpt
from inferd.mqtt.backlog import Backlog
from inferd.mqtt.connection import Connection, Identity, Message
from inferd.mqtt.health import report_grants, report_health
from inferd.mqtt.pools import Membership
from inferd.mqtt.replier import OpenRequest, Replier, fingerprint
from inferd.protocol.topics import node_root, reply_topic_fault


class Intake:
    def __init__(self, host: Host, dropped: Counter[str]) -> None:
        manifest = host.manifest
        self._host, self._request, self._dropped, self._spec = host, host.requests.request, dropped, manifest.mqtt
        self._root = node_root(manifest.mqtt.prefix, manifest.node.name)
        self._taking, self._connected, self._may_be_online = True, False, False
        self.reconnected = asyncio.Event()  # for whoever is to call `go_online`
        client_id = manifest.mqtt.client_id or manifest.node.name
        max_payload = int(manifest.limits.max_payload_mb * 2**20)
        will = (f"{self._root}/status", b"offline", True)
        identity = Identity(client_id=client_id, persistent=True, will=will, max_payload=max_payload)
        self.connection = Connection(manifest.mqtt, identity, self._own_request)
        self.connections = [self.connection]
        self._replier = Replier(host, self.connection, dropped, "requests")
        folder, queue_bytes = Path(manifest.node.state_dir), manifest.limits.queue_mb * 2**20
        self._backlog = Backlog(folder, queue_bytes, self._waited_request, self.connection.redial)
        self._membership: Membership | None = None
        if manifest.node.pools:
            identity = Identity(client_id=f"{client_id}-pools", max_payload=max_payload)
            self._membership = Membership(host, identity, self._pool_request)
            self._pool_replier = Replier(host, self._membership.connection, dropped, "pools")
            self.connections.append(self._membership.connection)

    def start(self) -> None:
        report_health(self._host, self.connection, "requests")
        report_grants(self._host, self.connection)
        self.connection.watch(self._connection_changed)
        self.connection.subscribe(f"{self._root}/infer/#", retained=False)
        self.connection.start()
        if self._membership is not None:
            self._membership.start()
            self._membership.connection.watch(self._pools_changed)

    def go_online(self) -> None:
        """Say `online` whenever requests can arrive, until the connection is lost."""
        self._may_be_online = self.connection.connected
        self._connection_changed()

    async def stop_taking(self) -> None:
        self._taking = False
        self._backlog.clear()
        self._connection_changed()
        if self._membership is not None:
            await self._membership.leave()

    async def stop(self) -> None:
        await asyncio.gather(*(connection.stop(5.0) for connection in self.connections))

    def _connection_changed(self) -> None:
        connection = self.connection
        if connection.connected != self._connected:
            self._connected = connection.connected
            self._backlog.clear()
            if connection.connected and not connection.grants.resumed:
                self._replier.forget()
            self._may_be_online = False
            if connection.connected:
                self.reconnected.set()
            else:
                connection.retained_state.forget(f"{self._root}/status")
        if not self._taking or (connection.connected and connection.problem):
            connection.retain(f"{self._root}/status", b"offline")
        elif connection.ready and self._may_be_online:
            connection.retain(f"{self._root}/status", b"online")

    def _pools_changed(self) -> None:
        """A pool's clients repeat their requests when a node says `online`, so it says so once it has joined."""
        if self._taking and self.connections[1].ready:
            self.connection.retained_state.send_all(again=True)

    def _own_request(self, message: Message) -> None:
        if (address := self._address(self.connection, message, self._root)) is None:
            return
        if message.waited and self._replier.recognises(message, self._root, address):
            return
        if not (self._taking and message.qos and (message.waited or self._backlog.precedes(message))):
            self._serve(self._replier, message, self._root, address)
        elif not self._backlog.add(message):
            self.connection.withhold(message.receipt)

    def _waited_request(self, message: Message, backlog_s: float, finished: Callable[[], None]) -> None:
        address = message.topic.removeprefix(f"{self._root}/infer/")
        self._serve(self._replier, message, self._root, address, backlog_s, finished)

    def _pool_request(self, message: Message, root: str) -> None:
        if (address := self._address(self.connections[1], message, root)) is not None:
            self._serve(self._pool_replier, message, root, address)

    def _address(self, connection: Connection, message: Message, root: str) -> str | None:
        """MODEL[/ID], or None for a message that is no request to answer."""
        address = message.topic.removeprefix(f"{root}/infer/")
        if message.retained:
            self._dropped["retained_request"] += 1
        elif address != message.topic:
            return address
        connection.look_for_split_dots(message.topic)
        connection.acknowledge(message.receipt)
        return None

    def _serve(
        self,
        replier: Replier,
        message: Message,
        root: str,
        address: str,
        backlog_s: float | None = None,
        finished: Callable[[], None] | None = None,
    ) -> None:
        pooled = replier is not self._replier
        known = fingerprint(message) if message.qos and not pooled else None
        request = OpenRequest(message, root, address, time.monotonic() - (backlog_s or 0), known, finished)
        payload, message.payload = message.payload, b""  # the message outlives the job, until the broker has the reply
        if known is None:
            reply = partial(replier.reply, request)
        else:
            reply = partial(self._reply_or_leave, request)
            replier.open(request)
        topic, spec = message.response_topic, self._spec
        if topic is not None and (fault := reply_topic_fault(topic, spec.prefix, spec.reply_topics)):
            message.response_topic = None
            return reply(Outcome(Status.BAD_REQUEST, f"the response topic {excerpt(topic)} {fault}. Choose another."))
        if not (self._taking or pooled):
            return reply(Outcome(Status.UNAVAILABLE, "the node is stopping. Try again."))
        return self._request(
            address.partition("/")[0],
            payload,
            reply,
            at_least_once=message.qos > 0,
            expiry_s=message.expiry_s,
            pooled=pooled,
            skipped_bytes=message.skipped_bytes,
            backlog_s=backlog_s,
        )

    def _reply_or_leave(self, request: OpenRequest, outcome: Outcome) -> None:
        """What a stopping node cannot serve waits at the broker for the next start."""
        if not self._taking and outcome.status == Status.UNAVAILABLE:
            self._replier.close(request, acknowledge=False)
        else:
            self._replier.reply(request, outcome)

"""The control connection: what a node says about itself, kept apart so that no flood of requests delays it."""

import asyncio
import time
from collections import deque

import msgspec

from inferd.core.host import Host
from inferd.core.model_info import ModelInfo
from inferd.mqtt.connection import Connection, Identity, Message
from inferd.mqtt.health import report_health
from inferd.mqtt.quiet import LONGEST_S, USUAL_S, has_news, quiet_s
from inferd.protocol.topics import client_status, node_root

_PUBLISHED = ("task", "inputs", "outputs", "signatures", "sha256", "optimized", "stateful")


def describe(info: ModelInfo) -> bytes:
    """The payload of `N/models/MODEL`."""
    return msgspec.json.encode({key: getattr(info, key) for key in _PUBLISHED})


class Announcer:
    def __init__(self, host: Host) -> None:
        manifest = host.manifest
        self._host, self._root = host, node_root(manifest.mqtt.prefix, manifest.node.name)
        self._announced: set[str] = set()
        self._metrics_sent: deque[int] = deque(maxlen=256)  # their hashes
        self._last_metrics: object = None  # that the broker has had
        self._twin_until = 0.0
        identity = Identity(
            client_id=f"{manifest.mqtt.client_id or manifest.node.name}-control",
            max_payload=max(int(manifest.limits.max_payload_mb * 2**20), 1 << 20),
        )
        self.connection = Connection(manifest.mqtt, identity)

    def start(self) -> None:
        report_health(self._host, self.connection, "control")
        self._host.watch(self._announce)
        self._announce()
        self.connection.subscribe(f"{self._root}/models/+", self._clear_if_stale, qos=0)
        clients = client_status(self._host.manifest.mqtt.prefix, "+")
        self.connection.subscribe(clients, self._client_left, retained=False)
        if self._host.manifest.mqtt.client_id:  # otherwise the broker ends the connection of a daemon with this name
            self.connection.subscribe(f"{self._root}/metrics", self._look_for_twin, 0, retained=False, optional=True)
        self.connection.watch(self._forget_metrics)
        self.connection.start()

    async def send_metrics(self) -> None:
        """Without a stated interval they are retained, since whoever begins to listen might wait minutes for more."""
        stated_s, due_at = self._host.manifest.node.metrics_interval_s, 0.0
        while True:
            await asyncio.sleep(stated_s or USUAL_S)
            if self.connection.connected:
                metrics = self._host.metrics()
                if stated_s or time.monotonic() >= due_at or has_news(metrics, self._last_metrics):
                    self._metrics_sent.append(hash(payload := msgspec.json.encode(metrics)))
                    self.connection.publish(f"{self._root}/metrics", payload, retain=not stated_s)
                    self._last_metrics, due_at = metrics, time.monotonic() + quiet_s(len(payload))
            if time.monotonic() > self._twin_until:
                self._host.report("twin", None)

    def _forget_metrics(self) -> None:
        if not self.connection.connected:
            self._last_metrics = None

    def _announce(self) -> None:
        infos = {name: info for name in self._host.workload.models if (info := self._host.model_info(name))}
        for name in self._announced - infos.keys():
            self.connection.retain(f"{self._root}/models/{name}", b"")
            self.connection.unsubscribe(f"{self._root}/models/{name}")
        for name, info in infos.items():
            if "." in name and name not in self._announced:  # its echo shows what the broker makes of the dot
                self.connection.subscribe(f"{self._root}/models/{name}", qos=0, optional=True)
            self.connection.retain(f"{self._root}/models/{name}", describe(info))
        self._announced = set(infos)
        self.connection.retain(f"{self._root}/info", msgspec.json.encode(self._host.info()))

    def _clear_if_stale(self, message: Message) -> None:
        """A model may have been removed while the daemon was down."""
        if message.retained and message.payload and message.topic.rpartition("/")[2] not in self._announced:
            self.connection.retain(message.topic, b"")

    def _look_for_twin(self, message: Message) -> None:
        if not message.retained and hash(message.payload) not in self._metrics_sent:
            node = self._host.manifest.node
            self._twin_until = time.monotonic() + max(3 * (node.metrics_interval_s or LONGEST_S / 2), 5)
            problem = f"another daemon has the same name, {node.name}, and both answer. Give each its own `node.name`."
            self._host.report("twin", problem)

    def _client_left(self, message: Message) -> None:
        if message.payload == b"offline" and not message.retained:
            self._host.requests.client_left(message.topic.split("/")[-2])

"""A plain paho client that records what it hears, as any user's program might."""

import itertools
import json
import socket
import threading
import uuid
from collections import defaultdict

import msgspec
from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties


def decode(payload):
    return json.loads(payload) if payload.startswith(b"{") else msgspec.msgpack.decode(payload)


class Bus:
    """Hears every node's and pool's topics but requests, unless given other `topics`. Use it in a `with`."""

    TOPICS = tuple(
        f"inferd/{rest}"
        for rest in (
            "+/+/result/#",
            "+/+/status",
            "+/+/info",
            "+/+/models/#",
            "+/+/metrics",
            "+/+/streams/#",
            "+/+/release/status",
        )
    )

    def __init__(self, broker, topics=TOPICS, version_5=True, client_id=None, persistent=False, prepare=None):
        self.messages = defaultdict(list)  # by topic
        self._news, self._numbers, self._name = threading.Condition(), itertools.count(), uuid.uuid4().hex[:8]
        self.subscribed = threading.Event()
        self.client = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            client_id or f"bus-{self._name}",
            clean_session=None if version_5 else not persistent,
            protocol=paho.MQTTv5 if version_5 else paho.MQTTv311,
        )
        self.client.reconnect_delay_set(0.05, 0.2)
        self.client.on_socket_open = lambda c, d, s: s.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.client.on_connect = lambda *_: self.client.subscribe([(topic, 1) for topic in topics])
        self.client.on_subscribe = lambda *_: self.subscribed.set()
        self.client.on_disconnect = lambda *_: self.subscribed.clear()
        self.client.on_message = self._heard
        if prepare:
            prepare(self.client)
        options = {}
        if version_5:
            properties = Properties(PacketTypes.CONNECT)
            properties.ReceiveMaximum, properties.SessionExpiryInterval = 65535, 3600 if persistent else 0
            options = {"clean_start": not persistent, "properties": properties}
        self.client.connect("127.0.0.1", broker.port, **options)
        self.client.loop_start()
        assert self.subscribed.wait(30)

    def _heard(self, client, data, message):
        with self._news:
            self.messages[message.topic].append(message)
            self._news.notify_all()

    def publish(self, topic, payload, qos=0, retain=False, **properties):
        """A dict or list goes as JSON. Other keywords are MQTT 5 properties, as paho names them."""
        packed = Properties(PacketTypes.PUBLISH) if properties else None
        for name, value in properties.items():
            setattr(packed, name, value)
        payload = json.dumps(payload) if isinstance(payload, dict | list) else payload
        return self.client.publish(topic, payload, qos, retain, packed)

    def wait(self, topic, condition=lambda message: True, timeout=60):
        """The latest message on a topic, once it meets the condition, which alone can rule out an old one."""
        with self._news:
            heard = self.messages[topic]
            met = self._news.wait_for(lambda: heard and condition(heard[-1]), timeout)
            assert met, f"timed out on {topic}; the latest was {heard[-1].payload[:2000] if heard else None}"
            return heard[-1]

    def first(self, topic, condition, timeout=60):
        """The first message that meets the condition, for a topic on which not only the last one counts."""
        with self._news:
            found = self._news.wait_for(lambda: next(filter(condition, self.messages[topic]), None), timeout)
            assert found, f"timed out on {topic}, after {len(self.messages[topic])} others"
            return found

    def latest(self, topic, condition=lambda fields: True, timeout=60):
        """Like `wait`, for JSON."""
        return decode(self.wait(topic, lambda m: m.payload and condition(decode(m.payload)), timeout).payload)

    def send(self, root, model, payload, qos=0, **properties):
        """Send a request to a node's or pool's root, and give the topic of its reply, for `latest`."""
        address = f"{model}/{self._name}/{next(self._numbers)}"
        self.publish(f"{root}/infer/{address}", payload, qos, **properties)
        return f"{root}/result/{address}"

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

"""What the way round paho gains: CPU for each message that is received and answered, beside paho's own loop."""

import asyncio
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from paho.mqtt import client as paho

from inferd.manifest.local import MqttSpec
from inferd.mqtt.connection import Connection, Identity
from tests.support.broker import Broker

CASES = {"490 bytes": (490, 20_000), "a 200 KB picture": (200_000, 2000)}
REPLY, IN_FLIGHT = bytes(400), 8


def plain_client(port, topic, heard):
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5)
    client.on_message = heard
    client.on_socket_open = lambda c, d, s: s.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.connect("127.0.0.1", port)
    client.subscribe(topic)
    return client


def ask(port, size, count):
    payload, answers = bytes(size), []

    def heard(client, data, message):
        answers.append(None)
        client.disconnect() if len(answers) == count else client.publish("ask", payload)

    client = plain_client(port, "answer", heard)
    for _ in range(IN_FLIGHT):
        client.publish("ask", payload)
    client.loop_forever()


def load(port, *case):
    return subprocess.run([sys.executable, "-m", "benchmarks.mqtt", *map(str, (port, *case))], check=True)


def by_paho(broker, case):
    client = plain_client(broker.port, "ask", lambda client, data, message: client.publish("answer", REPLY))
    client.loop_start()
    began = time.process_time()
    load(broker.port, *case)
    took = time.process_time() - began
    client.disconnect()
    client.loop_stop()
    return took


async def by_inferd(broker, case):
    connection = Connection(MqttSpec(url=broker.url), Identity(client_id="bench"))
    connection.subscribe("ask", lambda message: connection.publish("answer", REPLY), qos=0)
    connection.start()
    await connection.wait_ready()
    began = time.process_time()
    await asyncio.to_thread(load, broker.port, *case)
    took = time.process_time() - began
    await connection.stop()
    return took


def main():
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        for name, case in CASES.items():
            rounds = [(by_paho(broker, case), asyncio.run(by_inferd(broker, case))) for _ in range(3)]
            theirs, ours = (statistics.median(side) / case[1] * 1e6 for side in zip(*rounds, strict=True))
            print(f"{name}: {theirs:.0f} us by paho, {ours:.0f} us by inferd, {theirs / ours:.1f} times less")


if __name__ == "__main__":
    ask(*map(int, sys.argv[1:])) if sys.argv[1:] else main()

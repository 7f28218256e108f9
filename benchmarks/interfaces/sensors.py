"""Readings from 200 senders through a stream, by the CPU time that each costs."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack

from benchmarks.interfaces.case import Case, Side
from benchmarks.interfaces.served import node
from benchmarks.speed.common import data
from tests.support.bus import Bus
from tests.support.waiting import until

SENDERS, MODEL = 200, data("sensor/models/clf.onnx")
READING = {"power": 500.5, "voltage": 230.1, "current": 2.2}


def sending(bus, root, results, pid, per_second, qos, length):
    payload = json.dumps(READING if length == 1 else [READING] * length)

    def run():
        heard, began = bus.messages[results], time.perf_counter()
        heard.clear()
        for sender in range(SENDERS):
            time.sleep(max(began + sender / per_second - time.perf_counter(), 0))
            bus.publish(f"{root}/{sender}", payload, qos)
        until(lambda: len(heard) == SENDERS * length, what=lambda: len(heard))
        return SENDERS * length

    return Side(run, [pid], False)


def readings(folder):
    stream = {"source": "mqtt:tele/+", "model": "m", "fields": [*READING], "classes": ["fault"]}
    with ExitStack() as stack:
        models = {"m": {"file": MODEL, "task": "classify"}}
        broker, daemon = stack.enter_context(node(folder, models, streams={"s": stream}))
        command = [sys.executable, "-m", "benchmarks.interfaces.sensor_peer", MODEL, str(broker.port)]
        peer = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(peer.terminate)
        assert peer.stdout.readline() == "ready\n"
        sides = ("script", "peer/results", peer.pid), ("tele", f"{daemon.root}/streams/s", daemon.process.pid)
        bus = stack.enter_context(Bus(broker, [results for _, results, _ in sides]))
        for per_second, qos, length in ((200, 0, 1), (2000, 0, 1), (2000, 1, 1), (10**6, 1, 1), (200, 1, 20)):
            pace = "a flood" if per_second > 10**5 else f"{per_second:,} messages a second"
            name = f"Readings: {pace}, QoS {qos}" + f", {length} in each" * (length > 1)
            yield Case(name, *(sending(bus, *side, per_second, qos, length) for side in sides))


GROUPS = (readings,)

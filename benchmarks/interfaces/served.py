"""Through a node: MQTT, HTTP and `Client`."""

import json
import select
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import cv2
import msgspec
import numpy as np

import inferd
from benchmarks.interfaces import scripts
from benchmarks.interfaces.case import Case, Side
from benchmarks.speed.load import Load
from tests.support import onnx_models
from tests.support.broker import Broker, free_port
from tests.support.bus import Bus
from tests.support.daemon import Daemon

_BURST_S = 0.1


@contextmanager
def node(folder, models, **sections):
    with Broker(folder) as broker, Bus(broker, ["inferd/nodes/+/status", "inferd/nodes/+/info"]) as bus:
        defaults = {"node": {"metrics_interval_s": 10}, "accelerators": {"cpu": {"workers": "auto"}}}
        daemon = Daemon(folder, broker, bus, models, **defaults | sections)
        try:
            daemon.start()
            yield broker, daemon
        finally:
            daemon.stop()


def start_peer(stack, model, mqtt_port=0, http_port=0):
    command = [sys.executable, "-m", "benchmarks.interfaces.peer", model, str(mqtt_port), str(http_port)]
    peer = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(peer.terminate)
    assert peer.stdout.readline() == "ready\n"
    return peer.pid


def by_mqtt(stack, broker, name, pid, payload, in_flight):
    load = stack.enter_context(closing(Load(broker, name)))
    return Side(lambda: len(load.burst([payload], in_flight, _BURST_S).results), [pid], False)


def by_http(stack, port, pid, payload, in_flight):
    """For replies of one small JSON object."""
    links = [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(in_flight)]
    request = b"POST /infer/m HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n%b" % (len(payload), payload)

    def run(count=400):
        sent, answered = len([link.sendall(request) for link in links]), 0
        while answered < count:
            for link in select.select(links, [], [])[0]:
                if (reply := link.recv(4096)).endswith(b"}"):
                    assert b'"ok"' in reply, reply
                    answered += 1
                    sent += sent < count and not link.sendall(request)
        return count

    return Side(run, [pid], False)


def forest(folder):
    ours, theirs, row = free_port(), free_port(), b'{"inputs": [[[5.1, 3.5, 1.4, 0.2]]]}'
    with ExitStack() as stack:
        sections = {"http": {"listen": f"127.0.0.1:{ours}"}}
        broker, daemon = stack.enter_context(node(folder, {"m": {"file": scripts.FOREST}}, **sections))
        on_mqtt, on_http = start_peer(stack, scripts.FOREST, broker.port), start_peer(stack, scripts.FOREST, 0, theirs)
        for in_flight in (1, 8):
            sides = (("peer", on_mqtt), (daemon.name, daemon.process.pid))
            with ExitStack() as links:
                yield Case(
                    f"MQTT: one row, a forest, {in_flight} in flight",
                    *(by_mqtt(links, broker, *s, row, in_flight) for s in sides),
                )
            sides = ((theirs, on_http), (ours, daemon.process.pid))
            yield Case(
                f"HTTP: one row, a forest, {in_flight} in flight", *(by_http(stack, *s, row, in_flight) for s in sides)
            )


def tensors(folder):
    for megabytes in (0.1, 10):
        graph = f"m (float[1, 1] x) => (float[1, {int(megabytes * 250_000)}] y) {{ y = Mul(x, w) }}"
        weights = {"w": np.random.default_rng(0).random((1, int(megabytes * 250_000)), np.float32)}
        model = onnx_models.save(folder / "large.onnx", graph, weights)
        with ExitStack() as stack:
            broker, daemon = stack.enter_context(node(folder, {"m": {"file": model, "task": "tensors"}}))
            sides = (("peer", start_peer(stack, model, broker.port)), (daemon.name, daemon.process.pid))
            for name, encode in (("JSON", msgspec.json.encode), ("MessagePack", msgspec.msgpack.encode)):
                request = encode({"inputs": [[[2.0]]], "binary": True})
                with ExitStack() as links:
                    yield Case(
                        f"MQTT: a {megabytes} MB tensor out, {name}",
                        *(by_mqtt(links, broker, *s, request, 1) for s in sides),
                    )


def client(folder):
    """The caller's time alone. The script sends a JPEG of the same quality."""
    with (
        node(folder, {"m": {"file": scripts.TINY}}) as (broker, daemon),
        inferd.Client(broker.url) as ours,
        Bus(broker, [f"{daemon.root}/result/m/script"]) as bus,
    ):

        def script(frame):
            jpeg = cv2.imencode(".jpg", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 95])[1]
            bus.publish(f"{daemon.root}/infer/m/script", jpeg.tobytes(), qos=1)
            return json.loads(bus.wait(f"{daemon.root}/result/m/script").payload)

        for size in ((640, 360), (1920, 1080)):
            frame = scripts.scene(*size)
            yield Case(f"Client: {size[1]}p array", Side(partial(script, frame)), Side(partial(ours.infer, "m", frame)))


GROUPS = forest, tensors, client

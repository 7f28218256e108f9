"""Numbered readings through bursts, kills, reloads and outages of either broker: python -m tests.streams.readings.soak

The readings have no time, so nothing but the node's own bookkeeping can tell a repeat.
"""

import json
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from tests.streams.scenes import Topics
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.daemon import Daemon
from tests.support.data import real
from tests.support.waiting import until

_QUEUES = "max_queued_messages 0"
_HEARD = [f"inferd/+/+/{rest}" for rest in ("status", "info", "metrics", "streams/s/events")]


def messages(readings, senders, chance, planted):
    """Each is one reading or a burst. A sender's fault is never its first reading after another, nor its last."""
    was_faulty, number = dict.fromkeys(range(senders), False), 0
    while number < readings - senders:
        sender, rows = chance.randrange(senders), []
        for _ in range(min(chance.choices([1, 10, 1000], [890, 109, 1])[0], readings - senders - number)):
            was_faulty[sender] = not was_faulty[sender] and chance.random() < 0.002
            planted[str(sender)] += was_faulty[sender]
            rows.append({"n": (number := number + 1), "power": 1500 if was_faulty[sender] else 500, "voltage": 230})
        yield sender, rows
    yield from ((sender, [{"n": number + 1 + sender, "power": 500, "voltage": 230}]) for sender in range(senders))


def run(folder, readings, senders, rounds):
    chance, planted, began = random.Random(0), Counter(), time.monotonic()
    script = [*messages(readings, senders, chance, planted)]
    stream = {"source": "plant", "model": "m", "classes": ["fault"]}
    stream["fields"] = {"power": "power", "voltage": "voltage", "current": {"value": "4.5"}}
    with (
        Broker(folder, _QUEUES, persistent=True) as local,
        Broker(folder, _QUEUES, persistent=True) as uplink,
        Bus(local, ["none"], prepare=lambda client: client.max_inflight_messages_set(2000)) as plant,
        Bus(uplink, _HEARD, client_id="cloud", persistent=True) as cloud,
        Daemon(
            *(folder, uplink, cloud, {"m": {"file": real("sensor/models/clf.onnx"), "task": "classify"}}),
            sources={"plant": {"url": "mqtt:tele/+", "broker": local.url}},
            streams={"s": stream},
        ) as node,
    ):

        def restart_local():
            """The sender's own repeats, of what the broker took and did not acknowledge, are new messages to anyone."""
            sent.wait_for_publish()
            local.restart()
            assert plant.subscribed.wait(30)

        def reload():
            node.write(streams={"s": stream | {"fps": chance.randrange(1, 1000)}})
            node.reload()

        def start():
            lines = node.log.count("is ready")
            node.start(wait=False)
            until(lambda: node.log.count("is ready") > lines)

        troubles = [
            node.kill,
            start,
            reload,
            uplink.stop,
            node.kill,
            start,
            uplink.start,
            restart_local,
            node.stop,
            start,
        ]
        troubles = [*troubles, lambda: [worker.kill() for worker in node.workers()]] * rounds
        every = len(script) // (len(troubles) + 1)
        for at, (sender, rows) in enumerate(script, 1):
            sent = plant.publish(f"tele/{sender}", rows if len(rows) > 1 else rows[0], 1)
            if at % 1000 == 0:
                sent.wait_for_publish()
            if at % every == 0 and at // every <= len(troubles):
                troubles[at // every - 1]()
        topics = Topics(node, "s")
        node.bus.latest(f"{node.root}/metrics", lambda m: m["streams"]["s"]["evaluated"] >= readings, 600)
        node.metrics(lambda metrics: metrics["outbox"]["depth"] == 0)
        counters, memory_mb = topics.counters(), psutil.Process(node.process.pid).memory_info().rss / 1e6
        assert (counters["evaluated"], counters["queue_mb"], counters["senders"]) == (readings, 0, senders), counters
        events = {(event["boot"], event["seq"]): event for event in topics.events}.values()
        for kind in ("enter", "leave"):
            assert Counter(event["sender"] for event in events if event["event"] == kind) == +planted
        assert "Traceback" not in node.log, node.log
    figures = {"readings": readings, "messages": len(script), "faults": planted.total(), "troubles": len(troubles)}
    return figures | {"seconds": round(time.monotonic() - began), "daemon_mb": round(memory_mb)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(run(Path(scratch), 1_000_000, 2000, 10)))

"""Readings through real daemons and brokers."""

import json
import signal

import pytest

from tests.streams.readings import soak
from tests.streams.scenes import Topics
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.data import real
from tests.support.waiting import until

WELL, FAULTY = {"power": 500, "voltage": 230, "current": 2.2}, {"power": 1500, "voltage": 200, "current": 7.5}
PLUGS = {"source": "mqtt:tele/+/SENSOR", "model": "faults", "fields": [*WELL], "classes": ["fault"]}


@pytest.fixture
def faults():
    return {"faults": {"file": real("sensor/models/clf.onnx"), "task": "classify"}}


def told(topics):
    """A kill may repeat an event, with its `boot` and `seq`."""
    events = {(event["boot"], event["seq"]): event for event in topics.events}.values()
    return [(event["event"], event["sender"], event["track"]) for event in events]


def test_a_burst_is_answered_whole_and_each_fault_has_its_alarm(serve, bus, faults):
    plugs = Topics(serve(faults, streams={"s": PLUGS | {"evidence": True}}), "s")
    bus.publish("tele/a/SENSOR", [FAULTY if n % 100 == 50 else WELL for n in range(1000)])
    assert [n for n, one in enumerate(plugs.wait_results(1000)) if one["classes"][0]["score"] > 0.5] == [
        *range(50, 1000, 100)
    ]
    assert [event["event"] for event in plugs.wait_events(20)] == ["enter", "leave"] * 10
    assert all(event["evidence"] for event in plugs.events)
    assert plugs.counters().items() >= {"frames": 1000, "evaluated": 1000, "skipped": 0, "senders": 1}.items()
    assert plugs._node.metrics()["models"]["faults"]["requests"]["ok"]["count"] == 1000


def test_an_alarm_and_a_header_outlast_silence_reloads_and_restarts(serve, bus, faults):
    node = serve(faults, streams={"s": PLUGS | {"every_s": 0.1}})
    plugs = Topics(node, "s")
    bus.publish("tele/a/SENSOR", "current (A),voltage (V),power (W)\n7.5,200,1500", 1)
    plugs.state("stalled", "a", fault=1)
    assert plugs.counters()["stalled"] == 1 and plugs.info("stalled")["node_health"] == "ok"
    assert node.reload(streams={"s": PLUGS})
    for stop in (node.stop, node.kill):
        stop()
        bus.publish("tele/a/SENSOR", "7.5,200,1500", 1).wait_for_publish()
        answered = len(plugs.results)
        node.start()
        assert plugs.wait_results(answered + 1)[-1]["classes"][0]["score"] > 0.5
    bus.publish("tele/b/SENSOR", FAULTY)
    bus.publish("tele/a/SENSOR", "2.2,230,500")
    plugs.state("ok", "a", fault=0)
    until(lambda: len(told(plugs)) == 3)
    assert told(plugs) == [("enter", "a", 1), ("enter", "b", 2), ("leave", "a", 1)]
    node.kill()
    node.write(streams={})
    node.start()
    until(lambda: told(plugs)[3:] == [("leave", "b", 2)])
    assert plugs.events[-1]["reason"] == "stopped"


def test_a_backlog_has_the_devices_time_and_a_stated_wait_rides_out_a_waver(serve, bus, faults):
    streams = {"s": PLUGS | {"time": "Time", "leave_after_ms": 500}}
    plugs = Topics(serve(faults, streams=streams, node={"timezone": "Europe/Berlin"}), "s")
    moments = {"00.000": FAULTY, "00.200": WELL, "00.400": FAULTY, "00.600": WELL}
    readings = [reading | {"Time": f"2026-01-05T11:00:{at}"} for at, reading in moments.items()]
    bus.publish("tele/a/SENSOR", readings[::-1] + readings[:2])
    assert [(one["event"], one["time"][11:]) for one in plugs.wait_events(2)] == [
        ("enter", "10:00:00.000Z"),
        ("leave", "10:00:00.600Z"),
    ]
    assert [one["time"][17:23] for one in plugs.results] == [*moments]
    bus.publish("tele/a/SENSOR", FAULTY | {"Time": "2026-01-05T09:00:00Z"})
    assert [(one["event"], one["time"][11:19]) for one in plugs.wait_events(4)[2:]] == [
        ("enter", "09:00:00"),
        ("leave", "09:00:00"),
    ]


def test_what_is_refused_or_shed_is_counted_and_degrades_the_node(serve, bus, faults):
    node = serve(faults, streams={"s": PLUGS}, limits={"max_senders": 70, "queue_mb": 0.05})
    plugs = Topics(node, "s")
    for sender in range(75):
        bus.publish(f"tele/{sender}/SENSOR", WELL, 1)
    assert len({one["sender"] for one in plugs.wait_results(70)}) == 70
    assert plugs.counters(lambda counters: counters["refused"] == 5)["senders"] == 70
    assert "`limits.max_senders`" in node.info(lambda info: info["health"] == "degraded")["problems"][0]
    (worker,) = node.workers()
    worker.send_signal(signal.SIGSTOP)
    for _ in range(2000):
        sent = bus.publish("tele/0/SENSOR", WELL, 1)
    sent.wait_for_publish()
    node.info(lambda info: any("queue is full" in problem for problem in info["problems"]))
    worker.send_signal(signal.SIGCONT)
    assert plugs.counters(lambda counters: counters["frames"] + counters["skipped"] == 2070)["skipped"] > 0


def test_a_reading_that_the_model_cannot_take_costs_no_other(serve, bus):
    fields = {"rpm": "rpm", "kind": "type", "temp": {"source": "mqtt:temp/+"}}
    models = {"m": {"file": real("sensor/models/pipe.onnx"), "task": "classify"}}
    node = serve(models, streams={"s": {"source": "mqtt:drive/+", "model": "m", "fields": fields}})
    drives = Topics(node, "s")
    bus.publish("temp/a", "90")
    bus.publish("drive/a", [{"rpm": 1000, "type": kind} for kind in ("pump", "kettle", "pump")])
    assert [one["classes"][0]["label"] for one in drives.wait_results(2)] == ["fault", "fault"]
    assert drives.counters(lambda counters: counters["frames"] == 2)["failed"] == 1


def test_a_source_on_its_own_broker_goes_on_while_the_uplink_is_down(serve, faults, tmp_path):
    with (
        Broker(tmp_path) as local,
        Broker(tmp_path, persistent=True) as uplink,
        Bus(local, ["none"]) as plant,
        Bus(uplink, client_id="cloud", persistent=True) as cloud,
    ):
        sources = {"plant": {"url": PLUGS["source"], "broker": local.url}}
        node = serve(faults, broker=uplink, bus=cloud, sources=sources, streams={"s": PLUGS | {"source": "plant"}})
        uplink.stop()
        plant.publish("tele/a/SENSOR", [FAULTY, WELL], 1)
        until(lambda: (node.state_dir / "checkpoints.sqlite").exists() and (node.state_dir / "outbox.pending").exists())
        uplink.start()
        plugs = Topics(node, "s")
        assert [(one["event"], one["replayed"]) for one in plugs.wait_events(2)] == [
            ("enter", True),
            ("leave", True),
        ]
        node.stop()


def test_online_is_said_only_once_sources_are_heard(serve, faults, tmp_path):
    def on_online(client, data, message):
        if message.payload == b"online":
            client.publish("tele/a/SENSOR", json.dumps(WELL))

    def prepare(client):
        client.message_callback_add("inferd/nodes/+/status", lambda *said: (on_online(*said), bus._heard(*said)))

    with Broker(tmp_path) as broker, Bus(broker, prepare=prepare) as bus:
        node = serve(faults, broker=broker, bus=bus, streams={"s": PLUGS})
        plugs = Topics(node, "s")
        for count in (1, 2):
            plugs.counters(lambda counters: counters["frames"] >= count)  # noqa: B023
            broker.restart()
        plugs.counters(lambda counters: counters["frames"] >= 3)
        assert node.reload(streams={"s": PLUGS, "t": PLUGS | {"source": "mqtt:tele/b/#"}})
        bus.publish("tele/b/SENSOR", WELL)
        assert Topics(node, "t").wait_results(1)
        node.stop()


def test_a_short_soak(tmp_path):
    soak.run(tmp_path, readings=12_000, senders=200, rounds=1)

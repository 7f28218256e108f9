"""What waited at the broker is all served, behind live requests and in bounded memory."""

import contextlib

import psutil
import pytest

from tests.support import tflite
from tests.support.broker import MOSQUITTO, SHIPPED_SETTINGS, Broker
from tests.support.bus import Bus
from tests.support.daemon import Daemon
from tests.support.small_disk import SmallDisk
from tests.support.waiting import until


@contextlib.contextmanager
def absent_node(folder, models, settings=SHIPPED_SETTINGS, wrapper=(), broker_keys=None, **sections):
    """A node that the broker knows, and that is off."""
    with (
        Broker(folder, settings, **broker_keys or {}) as broker,
        Bus(broker) as bus,
        Daemon(folder, broker, bus, models, wrapper=wrapper, **sections) as node,
    ):
        node.stop()
        yield node
    assert "Traceback" not in node.log, node.log


def leave_waiting(node, model, payloads, **properties):
    topics = [node.send(model, payload, 1, **properties) for payload in payloads]
    node.bus.publish("last", b"", 1).wait_for_publish(60)
    return topics


def statuses(node, topics):
    return [node.bus.latest(topic)["status"] for topic in topics]


def peak_mb(node):
    with open(f"/proc/{node.process.pid}/status") as status:  # noqa: PTH123
        return int(next(line for line in status if line.startswith("VmHWM")).split()[1]) / 1024


def photograph():
    """Large enough that they arrive faster than they are decoded."""
    return tflite.picture("red", (3200, 2400)).ljust(206_000, b"\0")


def test_pictures_far_past_the_queue_are_all_served_in_little_memory(tmp_path, program):
    version = "3.1.1" if program == MOSQUITTO else "5"
    models = {"m": {"file": tflite.colour_classifier(tmp_path / "m.tflite")}}
    keys = {"mqtt": {"version": version}, "limits": {"queue_mb": 8}, "broker_keys": {"program": program}}
    with absent_node(tmp_path, models, **keys) as node:
        topics = leave_waiting(node, "m", [photograph()] * 600)
        assert set(statuses(node.start(), topics)) == {"ok"}
        assert peak_mb(node) < 90, "the backlog is 118 MB"
        assert not [file for file in psutil.Process(node.process.pid).open_files() if "deleted" in file.path]


@pytest.mark.timeout(400)  # a minute of both cores; a stall still fails sooner, in the wait for its reply
@pytest.mark.slow
def test_sixty_thousand_tiny_requests_outlast_the_default_deadline(tmp_path):
    with absent_node(tmp_path, {"m": {"file": tflite.slow(tmp_path / "m.tflite", 0.5)}}) as node:
        topics = leave_waiting(node, "m", [[[0] * 4]] * 60_000)
        assert set(statuses(node.start(), topics)) == {"ok"}


def test_with_no_room_on_the_disk_the_broker_keeps_the_rest(tmp_path):
    models = {"m": {"file": tflite.colour_classifier(tmp_path / "m.tflite")}}
    with SmallDisk(tmp_path / "disk") as disk:
        keys = {"node": {"state_dir": disk.folder}, "limits": {"queue_mb": 8}}
        with absent_node(tmp_path, models, wrapper=disk.wrapper, **keys) as node:
            topics = leave_waiting(node, "m", [photograph()] * 60)
            assert set(statuses(node.start(), topics)) == {"ok"}
            node.info(lambda info: info["health"] == "ok")
            assert [len(node.bus.messages[topic]) for topic in topics] == [1] * 60


@pytest.mark.parametrize(("version", "settings"), [("5", SHIPPED_SETTINGS), ("3.1.1", "")], ids=["shipped", "default"])
def test_a_live_request_passes_the_backlog(tmp_path, version, settings):
    models = {"m": {"file": tflite.slow(tmp_path / "m.tflite", 5)}}
    with absent_node(tmp_path, models, settings, mqtt={"version": version}) as node:
        topics = leave_waiting(node, "m", [[[0] * 4]] * 300)
        worker = until(node.start().workers)[0]
        worker.suspend()
        served = sum(bool(node.bus.messages[topic]) for topic in topics)
        live = node.send("m", [[0] * 4])
        node.ask("absent", b"")
        worker.resume()
        assert set(statuses(node, [live, *topics])) == {"ok"}
        at = node.bus.messages[live][0].timestamp
        assert sum(node.bus.messages[topic][0].timestamp < at for topic in topics) < served + 30


def test_only_a_stated_deadline_refuses_what_waited(tmp_path):
    file = tflite.slow(tmp_path / "m.tflite", 5)
    with absent_node(tmp_path, {"m": {"file": file}, "hasty": {"file": file, "deadline_ms": 20}}) as node:
        patient = leave_waiting(node, "m", [[[0] * 4]] * 100)
        hasty = leave_waiting(node, "m", [{"inputs": [[[0] * 4]], "deadline_ms": 20}])
        hasty += leave_waiting(node, "hasty", [[[0] * 4]])
        assert statuses(node.start(), patient + hasty) == ["ok"] * 100 + ["deadline_exceeded"] * 2


def test_live_overload_is_still_shed_after_a_resumed_session(tmp_path, add):
    with absent_node(tmp_path, add, limits={"queue_mb": 1}) as node:
        waiting = leave_waiting(node, "add", [[[0] * 4]] * 5)
        assert set(statuses(node.start(), waiting)) == {"ok"}
        node.bus.messages[f"{node.root}/metrics"].clear()
        node.metrics()
        node.workers()[0].suspend()
        flood = [node.send("add", b"[[0,0,0,0]]" + b" " * 200_000, 1) for _ in range(40)]
        assert statuses(node, flood[-1:]) == ["overloaded"]
        node.workers()[0].resume()

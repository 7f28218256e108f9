"""QoS 1 is at least once from end to end, and a node outlasts its broker."""

import pytest

from tests.support import tflite
from tests.support.broker import SHIPPED_SETTINGS, Broker
from tests.support.bus import Bus
from tests.support.proxy import Proxy
from tests.support.waiting import until

VERSIONS = pytest.mark.parametrize("version", ["5", "3.1.1"])


def send(daemon, count, model="add"):
    return [daemon.send(model, [[n, 0, 0, 0]], qos=1) for n in range(count)]


def assert_answered(daemon, topics):
    replies = [daemon.bus.latest(topic) for topic in topics]
    assert [reply.get("error") or reply["outputs"]["y"]["data"][0] - 1 for reply in replies] == list(range(len(topics)))


def hold(daemon, count):
    """Send requests that the daemon takes but cannot answer yet."""
    daemon.workers()[0].suspend()
    topics = send(daemon, count)
    daemon.metrics(lambda metrics: metrics["queue_depth"] >= count - 16)
    return topics


@VERSIONS
def test_a_node_starts_without_its_broker_and_recovers_from_one_that_forgets(serve, add, tmp_path, version):
    late = Broker(tmp_path)
    daemon = serve(add, wait=False, broker=late, mqtt={"version": version})
    until(lambda: "no connection to the broker" in daemon.log)
    for _ in range(2):
        with late, Bus(late) as daemon.bus:
            daemon.wait_online()
            assert daemon.ask("add", [[1, 2, 3, 4]])["status"] == "ok"
            with Bus(late) as newcomer:
                for topic in ("status", "info", "models/add"):
                    assert newcomer.wait(f"{daemon.root}/{topic}").payload


@VERSIONS
def test_a_stored_retained_request_is_never_replayed(serve, add, bus, version):
    bus.publish("inferd/nodes/n/infer/add/stale", [[0] * 4], qos=1, retain=True).wait_for_publish(30)
    daemon = serve(add, node={"name": "n"}, mqtt={"version": version})
    assert daemon.ask("add", [[0] * 4], qos=1)["status"] == "ok"
    assert not bus.messages["inferd/nodes/n/result/add/stale"]


@VERSIONS
def test_requests_held_by_a_killed_daemon_and_sent_while_it_is_down_are_answered(
    serve, add, tmp_path, program, version
):
    with Broker(tmp_path, SHIPPED_SETTINGS, program=program) as broker, Bus(broker) as bus:
        daemon = serve(add, broker=broker, bus=bus, mqtt={"version": version})
        held = hold(daemon, 40)
        daemon.kill()
        backlog = send(daemon, 1200)  # past `queue_length`, and past what the broker would keep by default
        daemon.start()
        assert_answered(daemon, held)
        assert_answered(daemon, backlog)
        assert daemon.stop() == 0
        heard = sum(len(bus.messages[topic]) for topic in held + backlog)
        daemon.start()
        daemon.ask("add", [[0] * 4], qos=1)
        assert sum(len(bus.messages[topic]) for topic in held + backlog) == heard, "they were never acknowledged"


@pytest.mark.parametrize("black_hole", [False, True])
def test_a_link_that_fails_in_mid_packet_loses_nothing(serve, add, broker, black_hole):
    with Proxy(broker) as proxy:
        daemon = serve(add, broker=proxy, mqtt={"keepalive_s": 2})
        topics = hold(daemon, 40)
        proxy.tear(black_hole)
        daemon.workers()[0].resume()
        assert_answered(daemon, topics)
        daemon.bus.wait(f"{daemon.root}/status", lambda message: message.payload == b"online")


def test_requests_that_come_during_a_stop_wait_for_the_next_start(serve, add):
    daemon = serve(add)
    early = hold(daemon, 20)
    daemon.process.terminate()
    daemon.bus.wait(f"{daemon.root}/status", lambda message: message.payload == b"offline")
    late = send(daemon, 5)
    assert daemon.ask("add", [[0] * 4])["status"] == "unavailable"
    daemon.workers()[0].resume()
    assert daemon.process.wait(60) == 0
    assert_answered(daemon, early)
    daemon.start()
    assert_answered(daemon, late)


@pytest.mark.parametrize(("version", "qos"), [("5", 0), ("5", 1), ("3.1.1", 1)])
def test_a_reply_too_large_for_the_broker_becomes_too_large(serve, tmp_path, version, qos):
    models = {"add": {"file": tflite.adder(tmp_path / "add.tflite", 0.1, shape=(-1, 4))}}
    with Broker(tmp_path, "max_packet_size 20000") as broker, Bus(broker) as bus:
        daemon = serve(models, broker=broker, bus=bus, mqtt={"version": version})
        large, small = daemon.send("add", [[0] * 4] * 1000, qos), daemon.send("add", [[0] * 4], qos)
        assert [bus.latest(topic)["status"] for topic in (large, small)] == ["too_large", "ok"]
        assert version != "5" or "no connection" not in daemon.log
        daemon.stop()


def test_the_brokers_receive_maximum_is_kept(serve, add, tmp_path, program):
    with Broker(tmp_path, "max_inflight_messages 2", program=program) as broker, Bus(broker) as bus:
        daemon = serve(add, broker=broker, bus=bus)
        assert_answered(daemon, send(daemon, 100))
        assert "no connection" not in daemon.log
        daemon.stop()


def test_a_reply_dropped_at_qos_0_is_counted(serve, add, broker):
    with Proxy(broker) as proxy:
        daemon = serve(add, broker=proxy)
        (worker,) = daemon.workers()
        worker.suspend()
        daemon.send("add", [[0] * 4])
        daemon.ask("absent", b"")
    until(lambda: "requests: no connection" in daemon.log)
    worker.resume()
    until(lambda: "a reply was not delivered" in daemon.log)
    with proxy:
        assert daemon.metrics(lambda metrics: metrics["dropped"])["dropped"] == {"reply_lost": 1}

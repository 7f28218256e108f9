"""Nodes share a pool's requests."""

from collections import Counter

import pytest

from tests.support import tflite
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.waiting import until

POOL = "inferd/pools/vision"


def members(bus, model, count=12):
    return {bus.latest(topic)["node"] for topic in [bus.send(POOL, model, [[0] * 4]) for _ in range(count)]}


def joined(broker, count):
    until(lambda: broker.log.read_text().count("$share/vision/") >= count)


@pytest.mark.parametrize(("version", "qos"), [("5", 1), ("3.1.1", 0)])
def test_three_nodes_share_a_pool_and_one_leaves_under_load_losing_nothing(serve, tmp_path, program, version, qos):
    models = {"slow": {"file": tflite.slow(tmp_path / "slow.tflite", 3)}}
    with Broker(tmp_path, "log_type subscribe", program=program) as broker, Bus(broker) as bus:
        sections = {"node": {"pools": ["vision"]}, "mqtt": {"version": version}}
        nodes = [serve(models, wait=False, broker=broker, bus=bus, **sections) for _ in range(3)]
        joined(broker, 3)
        topics = []
        while len(topics) < 100 or nodes[0].process.poll() is None:
            topics.append(bus.send(POOL, "slow", [[len(topics), 0, 0, 0]], qos))
            if len(topics) == 60:
                nodes[0].process.terminate()
            if len(topics) >= 30:
                bus.wait(topics[-30])
        replies = [bus.latest(topic) for topic in topics]
        assert [reply["outputs"]["y"]["data"][0] for reply in replies] == list(range(len(topics)))
        assert min(Counter(reply["node"] for reply in replies).values()) >= 15
        assert members(bus, "slow") == {node.name for node in nodes[1:]}
        assert [node.stop() for node in nodes] == [0, 0, 0]


def test_a_member_takes_only_the_models_it_can_serve_and_no_sessions(serve, add, tmp_path):
    with Broker(tmp_path, "log_type subscribe") as broker, Bus(broker) as bus:
        options = {"broker": broker, "bus": bus, "node": {"pools": ["vision"]}}
        able = serve(add, **options)
        other = serve({"add": {"file": tmp_path / "absent.tflite"}, "more": add["add"]}, **options)
        joined(broker, 2)
        assert (members(bus, "add"), members(bus, "more")) == ({able.name}, {other.name})
        assert "pool" in bus.latest(bus.send(POOL, "add", {"session": "s", "open": True}))["error"]
        assert other.reload(models=add)
        until(lambda: members(bus, "add") == {able.name, other.name})
        assert [able.stop(), other.stop()] == [0, 0]


def test_a_request_without_an_id_is_dealt_once_on_a_broker_that_follows_the_standard(serve, bus, add):
    node = serve(add, node={"pools": ["vision"]})
    bus.wait(f"{node.root}/streams/_probe/parent/child")
    since = node.metrics()["uptime_s"]
    node.metrics(lambda metrics: metrics["uptime_s"] > since + 1.5)  # it has judged the echoes
    bus.publish(f"{POOL}/infer/add", [[0] * 4])
    assert members(bus, "add", 1) and len(bus.messages[f"{POOL}/result/add"]) == 1

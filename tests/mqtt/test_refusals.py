"""Replies that the broker will not take, and links that only seem to refuse them."""

import signal
import threading

import pytest

from tests.support import tflite
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.proxy import Proxy
from tests.support.waiting import until

OLD_MQTT = {"version": "3.1.1"}


@pytest.fixture
def rows(tmp_path):
    return {"add": {"file": tflite.adder(tmp_path / "add.tflite", 0.1, shape=(-1, 4))}}


def problem(node, words):
    return node.info(lambda info: any(words in each for each in info["problems"]))


def test_a_link_that_keeps_dropping_invents_no_limit_and_the_reply_is_resent_as_a_duplicate(serve, rows, broker):
    with Proxy(broker) as proxy:
        node, tries = serve(rows, broker=proxy, mqtt=OLD_MQTT), []
        topic = node.root.encode() + b"/result/add/large"

        def drop_four_times(data):
            if (at := data.find(topic)) > 0:  # before it: the flags, two bytes of length, and the topic's length
                tries.append((data[at - 5], data[at + len(topic) :][:2]))
            return at > 0 and len(tries) <= 4

        proxy.watch = drop_four_times
        node.bus.publish(f"{node.root}/infer/add/large", [[0] * 4] * 100, 1)
        assert node.bus.latest(topic.decode())["status"] == "ok"
        assert tries == [(0x32, tries[0][1]), *[(0x3A, tries[0][1])] * 4]
        assert node.ask("add", [[0] * 4] * 100, 1)["status"] == "ok"
        assert node.metrics(lambda m: m["models"]["add"]["requests"].get("ok", {}).get("count") == 2)


def test_a_limit_that_has_come_down_costs_only_the_large_replies(serve, rows, tmp_path):
    with Broker(tmp_path, persistent=True) as broker, Bus(broker, persistent=True) as bus:
        node = serve(rows, broker=broker, bus=bus, mqtt=OLD_MQTT)
        settings = (broker.folder / "conf").read_text()

        def restart(more):
            broker.stop()
            bus.messages[f"{node.root}/status"].clear()
            (broker.folder / "conf").write_text(settings + more)
            broker.start()
            node.wait_online()

        assert node.ask("add", [[0] * 4] * 1000, 1)["status"] == "ok"
        restart("max_packet_size 20000\n")
        topics = [node.send("add", [[0] * 4] * count, 1) for count in (1000, 1, 1000, 1, 1100, 1)]
        assert [bus.latest(topic)["status"] for topic in topics] == ["too_large", "ok"] * 3
        assert node.ask("add", [[0] * 4], 1)["status"] == "ok"
        restart("")
        assert node.ask("add", [[0] * 4] * 1000, 1)["status"] == "ok"
        node.stop()


def test_requests_whose_replies_the_acl_refuses_wait_until_it_is_mended(serve, add, tmp_path):
    acl = tmp_path / "acl"
    acl.write_text("topic readwrite #\ntopic deny inferd/nodes/+/result/add/#\ntopic deny secret/#\n")
    with Broker(tmp_path, f"acl_file {acl}") as broker, Bus(broker) as bus:
        node = serve(add | {"other": add["add"]}, broker=broker, bus=bus, mqtt={"reply_topics": ["secret/#"]})
        assert "response topic" in node.ask("other", [[0] * 4], 1, ResponseTopic="secret/a")["error"]
        assert problem(node, "refuses this node the response topic")["health"] == "ok"
        topics = [node.send("add", [[0] * 4], 1) for _ in range(50)]
        assert problem(node, "the broker refuses replies")["health"] == "degraded"
        assert node.ask("other", [[0] * 4], 1)["status"] == "ok"
        acl.write_text("topic readwrite #\n")
        broker.process.send_signal(signal.SIGHUP)
        assert {bus.latest(topic)["status"] for topic in topics} == {"ok"}
        node.info(lambda info: info["health"] == "ok")
        node.stop()


def test_retained_state_does_not_pile_up_on_a_slow_link(serve, add, broker):
    with Proxy(broker) as proxy:
        node, passable = serve(add, broker=proxy), threading.Event()
        node.info()
        proxy.watch = lambda data: not passable.wait(60)
        heard = len(node.bus.messages[f"{node.root}/info"])
        for number in range(4):
            assert node.reload(models={f"m{number}": add["add"]})
        passable.set()
        node.info(lambda info: "m3" in info["models"])
        assert len(node.bus.messages[f"{node.root}/info"]) <= heard + 2
        until(lambda: node.bus.messages[f"{node.root}/models/m3"])

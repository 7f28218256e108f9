"""A node says what its broker denies it, and says `online` only once it hears."""

import threading
import time

import pytest

from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.proxy import Proxy
from tests.support.waiting import until


def is_connect(data, client_id):
    return data[0] == 0x10 and len(client_id).to_bytes(2) + client_id.encode() in data


def problem(node, words):
    return node.info(lambda info: any(words in each for each in info["problems"]))


@pytest.mark.parametrize(("suffix", "role"), [("", "requests"), ("-pools", "pools")])
def test_any_connection_that_is_down_degrades_the_node(serve, add, broker, suffix, role):
    with Proxy(broker) as proxy:
        node = serve(add, broker=proxy, node={"name": "n1", "pools": ["p"]}, mqtt={"version": "5"})
        proxy.watch = lambda data: is_connect(data, f"n1{suffix}")
        proxy.cut()
        info = node.info(lambda info: len(info["problems"]) == 1 and f"{role}: no connection" in info["problems"][0])
        assert info["health"] == "degraded"
        heard = len(statuses := node.bus.messages[f"{node.root}/status"])
        proxy.watch = None
        node.info(lambda info: info["health"] == "ok")
        until(lambda: len(statuses) > heard and statuses[-1].payload == b"online")  # the cue for clients to repeat


@pytest.mark.parametrize("slow", ["n1-sources", "n1-control"])
def test_what_is_sent_the_moment_that_a_node_is_online_is_heard(serve, add, broker, bus, slow):
    streams = {name: {"source": f"mqtt:{name}", "model": "add", "switch": True} for name in ("pump", "fan")}
    with Proxy(broker) as proxy:
        proxy.watch = lambda data: is_connect(data, slow) and time.sleep(1)  # a slow link
        node = serve(add, broker=proxy, node={"name": "n1"}, streams=streams)
        bus.publish("pump", [[0] * 4])
        bus.publish(f"{node.root}/streams/fan/set", "OFF")
        assert bus.latest(f"{node.root}/streams/pump")["status"] == "ok"
        bus.latest(f"{node.root}/streams/fan/state", lambda state: state["source_health"] == "off")


@pytest.mark.parametrize("fate", ["reset", "unanswered"])
def test_a_source_that_cannot_connect_does_not_keep_a_node_offline(serve, add, broker, fate):
    ended = threading.Event()
    with Proxy(broker) as proxy:
        proxy.watch = lambda data: is_connect(data, "n1-sources") and (fate == "reset" or ended.wait())
        node = serve(add, broker=proxy, node={"name": "n1"}, streams={"pump": {"source": "mqtt:pump", "model": "add"}})
        assert node.ask("add", [[0] * 4])["status"] == "ok"
        assert problem(node, "sources: no")["health"] == "degraded"
        ended.set()


@pytest.mark.parametrize(
    ("setting", "words"), [("retain_available false", "no retained messages"), ("max_qos 0", "only QoS 0")]
)
def test_what_the_broker_does_not_grant_is_done_without_and_listed(serve, add, tmp_path, setting, words):
    with (
        Broker(tmp_path, setting) as broker,
        Bus(broker) as bus,
    ):
        node = serve(add, broker=broker, bus=bus)
        problem(node, words)
        assert node.ask("add", [[0] * 4])["status"] == "ok" and "no connection" not in node.log
        node.stop()


@pytest.mark.parametrize("keys", [{"client_id": "other"}, {"version": "3.1.1"}])
def test_two_daemons_with_one_name_say_so(serve, add, tmp_path, keys):
    first = serve(add, node={"name": "twin"})
    first.folder.rename(moved := tmp_path / "first")
    first.folder = moved
    second = serve(add, wait=False, node={"name": "twin"}, mqtt=keys)
    assert problem(second, "has the same name")["health"] == "degraded"


def test_a_short_session_and_no_sharing_are_listed_with_their_consequences(serve, add, broker):
    """Mosquitto cannot be made to deny either, so its CONNACK gains the properties on the way."""

    def deny(data):
        more = b"\x11" + (3600).to_bytes(4) + b"\x2a\0"
        end = 2 + data[1]
        return bytes([0x20, data[1] + len(more), *data[2:4], data[4] + len(more)]) + data[5:end] + more + data[end:]

    with Proxy(broker) as proxy:
        proxy.rewrite = deny
        node = serve(add, broker=proxy, node={"pools": ["p"]})
        problem(node, "session for 3600 s instead of seven days, so requests are lost")
        assert problem(node, "no shared subscriptions, so no request")["health"] == "degraded"

import socket
import threading

import pytest

import inferd
from tests.support.broker import Broker, free_port
from tests.support.bus import Bus
from tests.support.tflite import adder
from tests.support.waiting import until

ONE = [[1, 1, 1, 1]]


def failure(call, *arguments, **options):
    with pytest.raises(inferd.InferenceError) as caught:
        call(*arguments, **options)
    return f"{caught.value.status}: {caught.value}"


def announce(bus, name, status):
    bus.publish(f"inferd/nodes/{name}/status", status, 1, retain=True).wait_for_publish(30)


def test_a_broker_that_cannot_be_used_is_named_and_no_thread_is_left(tmp_path):
    port = free_port()
    assert f"127.0.0.1:{port}: Connection refused" in failure(inferd.Client, f"mqtt://127.0.0.1:{port}")
    with Broker(tmp_path, anonymous=False) as locked:
        assert "Not authorized" in failure(inferd.Client, locked.url)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert "did not answer" in failure(inferd.Client, f"mqtt://127.0.0.1:{mute.getsockname()[1]}", timeout_s=0.2)
    assert "inferd-client" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize(
    "arguments",
    [{"url": "broker"}, {"node": "a/#"}, {"node": "a", "pool": "b"}, {"timeout_s": 0}, {"config": "absent.yaml"}],
)
def test_wrong_arguments_are_refused_before_connecting(broker, arguments):
    with pytest.raises(ValueError, match=r"\. \w"):
        inferd.Client(**{"url": broker.url} | arguments)


def test_the_default_node_must_be_the_only_one(broker, bus):
    announce(bus, "gone", b"offline")
    assert "no node is online" in failure(inferd.Client, broker.url)
    announce(bus, "a", b"online")
    announce(bus, "b", b"online")
    assert "2 nodes are online: a, b." in failure(inferd.Client, broker.url)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ({"node": "typo"}, "unavailable: no reply in 2 s: the broker knows no node typo"),
        ({"node": "gone"}, "unavailable: no reply in 2 s: node gone is offline"),
        ({"node": "mute"}, "deadline_exceeded: no reply in 2 s from mute"),
        ({"pool": "empty"}, "unavailable: no reply in 2 s from pool empty"),
    ],
)
def test_a_timeout_says_what_is_missing(broker, bus, target, words):
    announce(bus, "gone", b"offline")
    announce(bus, "mute", b"online")
    with inferd.Client(broker.url, timeout_s=2, **target) as client:
        assert failure(client.infer, "adder", ONE).startswith(words)


def test_closing_fails_what_is_in_flight(broker):
    with inferd.Client(broker.url, node="absent") as client:
        future = client.submit("adder", ONE)
    assert "closed before the reply" in failure(future.result, 0)


def test_a_request_past_the_brokers_limit_is_too_large(tmp_path):
    with Broker(tmp_path, "max_packet_size 10000") as broker, inferd.Client(broker.url, node="any") as client:
        assert failure(client.infer, "objects", bytes(20000)).startswith("too_large")


@pytest.mark.parametrize("target", [{"node": "porch"}, {"pool": "vision"}], ids=["node", "pool"])
def test_requests_outlast_a_broker_that_restarts_and_forgets_them(serve, broker, tmp_path, target):
    with Bus(broker, ["inferd/+/+/infer/#"]) as watcher, inferd.Client(broker.url, timeout_s=120, **target) as client:
        forgotten = client.submit("adder", ONE)
        until(lambda: watcher.messages)
        broker.stop()
        meanwhile = client.submit("adder", [[5, 5, 5, 5]])
        broker.start()
        with Bus(broker) as bus:
            serve({"adder": {"file": adder(tmp_path / "m")}}, bus=bus, node={"name": "porch", "pools": ["vision"]})
        assert [future.result()["outputs"]["y"][0, 0] for future in (forgotten, meanwhile)] == [2, 6]
        broker.restart()
        assert client.infer("adder", ONE)["outputs"]["y"][0, 0] == 2

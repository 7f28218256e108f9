"""TLS, WebSockets, the shipped ACL, and where a reply may go."""

import subprocess

import pytest

from inferd.protocol.topics import matches, reply_topic_fault
from tests.support import tflite
from tests.support.broker import Broker, free_port
from tests.support.bus import Bus
from tests.support.data import ROOT
from tests.support.waiting import until

X = [[0] * 4]


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Two authorities, and from the first a certificate for 127.0.0.1 and one for a client."""
    folder = tmp_path_factory.mktemp("keys")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    authority = ["-addext", "keyUsage=keyCertSign"]
    kinds = {"ca": authority, "stranger": authority, "client": signed}
    kinds |= {"server": [*signed, "-addext", "subjectAltName=IP:127.0.0.1"]}
    for name, extra in kinds.items():
        new = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", f"/CN={name}"]
        command = ["openssl", *new, "-keyout", f"{name}.key", "-out", f"{name}.pem", *extra]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


def listener(port, scheme, keys):
    settings = f"listener {port} 127.0.0.1\n"
    if scheme.startswith("ws"):
        settings += "protocol websockets\nsocket_domain ipv4\n"
    if scheme in ("mqtts", "wss"):
        settings += f"cafile {keys}/ca.pem\ncertfile {keys}/server.pem\nkeyfile {keys}/server.key\n"
        settings += "require_certificate true\n"
    return settings


def credentials(keys, authority="ca"):
    return {"ca_file": keys / f"{authority}.pem", "cert_file": keys / "client.pem", "key_file": keys / "client.key"}


@pytest.mark.parametrize("scheme", ["mqtts", "ws", "wss"])
def test_large_and_small_messages_cross_each_transport(serve, tmp_path, keys, scheme):
    port = free_port()
    mqtt = {"url": f"{scheme}://127.0.0.1:{port}"} | ({} if scheme == "ws" else {"tls": credentials(keys)})
    models = {"add": {"file": tflite.adder(tmp_path / "add.tflite", shape=(-1, 4))}}
    with Broker(tmp_path, listener(port, scheme, keys)) as broker, Bus(broker) as bus:
        daemon = serve(models, broker=broker, bus=bus, mqtt=mqtt)
        sizes = [1, 20_000, 1, 1, 5000, 1]
        topics = [daemon.send("add", [[n] * 4 for n in range(size)], qos=1) for size in sizes]
        for size, topic in zip(sizes, topics, strict=True):
            assert bus.latest(topic)["outputs"]["y"]["data"][::4] == list(range(1, size + 1))
        assert daemon.stop() == 0


@pytest.mark.parametrize(
    ("host", "authority", "says"), [("localhost", "ca", "mismatch"), ("127.0.0.1", "stranger", "")]
)
def test_a_broker_with_the_wrong_certificate_is_refused(serve, add, tmp_path, keys, host, authority, says):
    port = free_port()
    with Broker(tmp_path, listener(port, "mqtts", keys)):
        daemon = serve(add, wait=False, mqtt={"url": f"mqtts://{host}:{port}", "tls": credentials(keys, authority)})
        until(lambda: "its certificate was refused" in daemon.log, what=lambda: daemon.log)
        assert says in daemon.log and "connected to" not in daemon.log


def test_certificates_turn_tls_on_and_nothing_falls_back_to_plain(serve, add, broker, tmp_path, keys):
    plain = serve(add, wait=False, mqtt={"url": f"mqtt://127.0.0.1:{broker.port}", "tls": credentials(keys)})
    until(lambda: "Check that this port speaks TLS" in plain.log, what=lambda: plain.log)
    assert "connected to" not in plain.log and plain.stop() == 0
    port = free_port()
    (tmp_path / "tls").mkdir()
    with Broker(tmp_path / "tls", listener(port, "mqtts", keys)) as secure, Bus(secure) as bus:
        mqtt = {"url": f"mqtt://127.0.0.1:{port}", "tls": credentials(keys)}
        assert serve(add, broker=secure, bus=bus, mqtt=mqtt).ask("add", [[1] * 4])["status"] == "ok"


def test_the_shipped_acl_is_enough_and_no_more(serve, add, tmp_path):
    (tmp_path / "users").touch(0o600)
    for user in ("porch", "app"):
        subprocess.run(["mosquitto_passwd", "-b", tmp_path / "users", user, f"{user} s3cret"], check=True)
    (tmp_path / "password").write_bytes(b"wrong s3cret")
    settings = f"password_file {tmp_path}/users\nacl_file {ROOT}/config/mosquitto/inferd.acl\nlog_type subscribe"
    login = lambda client: client.username_pw_set("app", "app s3cret")  # noqa: E731
    with Broker(tmp_path, settings, anonymous=False) as broker, Bus(broker, ["#"], client_id="c", prepare=login) as bus:
        mqtt = {"username": "porch", "password_file": tmp_path / "password", "reply_topics": ["#"]}
        daemon = serve(add, False, broker, bus, node={"name": "porch", "pools": ["vision"]}, mqtt=mqtt)
        until(lambda: "Not authorized" in daemon.log, what=lambda: daemon.log)
        (tmp_path / "password").write_bytes(b"\xef\xbb\xbfporch s3cret\r\n")
        daemon.wait_online()
        until(lambda: all(topic in broker.log.read_text() for topic in ("$share/vision", "clients/+/status")))
        for forged in ("status", "info", "release", "models/add", "result/add/forged"):
            bus.publish(f"{daemon.root}/{forged}", b"forged", qos=1).wait_for_publish(30)
        assert daemon.ask("add", {"session": "s", "open": True, "client": "c"}, qos=1)["status"] == "ok"
        bus.publish("inferd/clients/c/status", "offline")
        until(lambda: daemon.ask("add", {"session": "s", "inputs": [X]})["status"] == "unknown_session")
        assert bus.latest(bus.send("inferd/pools/vision", "add", X, qos=1))["status"] == "ok"
        daemon.send("add", X, qos=1, ResponseTopic="replies/app")
        assert bus.latest("replies/app")["status"] == "ok"
        assert daemon.info(lambda info: info["health"] == "ok") and bus.wait(f"{daemon.root}/models/add")
        daemon.send("add", X, qos=1, ResponseTopic="garage/door/set")
        until(lambda: "a reply was not delivered: refused" in daemon.log)
        assert daemon.stop() == 0
        heard = b"".join(message.payload for messages in bus.messages.copy().values() for message in messages)
        assert b"forged" not in heard and b"s3cret" not in heard + daemon.log.encode()
        assert all("garage/door/set" in line for line in daemon.log.splitlines() if "ACL" in line)


def test_a_forbidden_response_topic_is_refused_on_the_usual_one(serve, add):
    daemon = serve(add, mqtt={"reply_topics": ["replies/#", "inferd/#"]})
    for topic in (f"{daemon.root}/infer/add/loop", f"{daemon.root}/status", "elsewhere"):
        reply = daemon.ask("add", X, ResponseTopic=topic)
        assert (reply["status"], "response topic" in reply["error"]) == ("bad_request", True)
    assert daemon.bus.wait(f"{daemon.root}/status").payload == b"online"


@pytest.mark.parametrize(
    "topic",
    [
        *(f"a/b/nodes/n/{rest}" for rest in ("infer/m", "status", "info", "models/m", "release", "streams/s/events")),
        *("a/b/pools/p/infer/m", "a/b/groups/g/release", "a/b/files/0/0", "a/b/clients/c/status", "a/b/nodes"),
        *("", "$SYS/x", "x/+", "x/#", "x" * 1025, "/" * 300, "homeassistant/device/x/config"),
    ],
    ids=lambda topic: topic[:30],
)
def test_these_are_never_response_topics(topic):
    assert reply_topic_fault(topic, "a/b", ("#",))


@pytest.mark.parametrize(
    "topic", ["a/b/nodes/n/result/m/1", "a/b/pools/p/result/m", "a/b/clients/c/inbox", "a/bc/nodes/n/info"]
)
def test_these_are_response_topics(topic):
    assert reply_topic_fault(topic, "a/b", ("#",)) is None


def test_filters_match_as_paho_has_it():
    from itertools import product

    from paho.mqtt.client import topic_matches_sub

    def paths(levels):
        return ["/".join(path) for size in (1, 2, 3) for path in product(levels, repeat=size) if path != ("",)]

    for topic_filter, topic in product([*paths(["a", "+", ""]), "#", "a/#", "+/#", "a/+/#"], paths(["a", "$b", ""])):
        assert matches(topic_filter, topic) == topic_matches_sub(topic_filter, topic), (topic_filter, topic)


def test_no_request_can_name_a_file_or_url(serve, tmp_path):
    (tmp_path / "red.jpg").write_bytes(tflite.picture("red"))
    daemon = serve({"c": {"file": tflite.colour_classifier(tmp_path / "c.tflite")}})
    path = str(tmp_path / "red.jpg")
    frame = {"path": path, "offset": 0, "width": 8, "height": 8}
    for request in (path, {"image": path}, {"image": f"file://{path}"}, {"file": path}, frame, {"image": frame}):
        assert daemon.ask("c", request)["status"] == "bad_request"


def test_by_default_a_requester_cannot_make_the_node_publish_outside_replies(serve, broker, add):
    node = serve(add)
    refused = node.ask("add", [0] * 4, ResponseTopic="gate/open")
    assert refused["status"] == "bad_request" and "replies/#" in refused["error"]
    with Bus(broker, ["replies/#"]) as requester:
        node.send("add", [0] * 4, ResponseTopic="replies/mine")
        assert requester.latest("replies/mine")["status"] == "ok"

"""A request in and its reply out, through Mosquitto."""

import base64
import hashlib
import json
import subprocess
from pathlib import Path

import msgspec
import pytest

import inferd
from tests.support import tflite
from tests.support.broker import Broker, free_port, listening
from tests.support.bus import Bus
from tests.support.daemon import Daemon
from tests.support.waiting import until

X = [[1, 2, 3, 4]]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    (folder / "junk.tflite").write_bytes(b"<html>404</html>")
    models = {
        "add": {"file": tflite.adder(folder / "add.tflite")},
        "raw": {"file": folder / "add.tflite", "payload": "raw"},
        "colour": {"file": tflite.colour_classifier(folder / "colour.tflite", labels=["red", "green", "blue"])},
        "junk": {"file": folder / "junk.tflite"},
        "missing": {"file": folder / "missing.tflite"},
    }
    sections = {"accelerators": {"cpu": {"workers": 2}}, "limits": {"max_payload_mb": 1}}
    with Broker(folder) as broker, Bus(broker) as bus, Daemon(folder, broker, bus, models, **sections) as daemon:
        yield daemon
        assert "Traceback" not in daemon.log


def test_a_reply_has_the_whole_envelope(node):
    node.bus.publish(f"{node.root}/infer/colour/cam1/42", tflite.picture("red"))
    reply = node.bus.latest(f"{node.root}/result/colour/cam1/42")
    timing, time, classes = reply.pop("timing_ms"), reply.pop("time"), reply.pop("classes")
    assert reply == {
        "status": "ok",
        "id": "cam1/42",
        "node": node.name,
        "model": "colour",
        "model_sha": hashlib.sha256(node.manifest["models"]["colour"]["file"].read_bytes()).hexdigest()[:8],
        "release": 0,
        "accelerator": "cpu",
        "image": {"width": 64, "height": 48},
    }
    assert classes[0]["label"] == "red"
    assert len(time) == len("2026-01-05T10:00:00.123Z")
    assert timing["total"] >= timing["queue"] + timing["prepare"] + timing["infer"] > 0


def test_the_id_is_optional(node):
    node.bus.publish(f"{node.root}/infer/add", X)
    assert node.bus.latest(f"{node.root}/result/add")["id"] is None


def test_twenty_pictures_in_flight_each_get_their_own_answer(node):
    reds = range(30, 230, 10)
    topics = [node.send("colour", tflite.picture((red, 0, 0), format="PNG")) for red in reds]
    scores = [node.bus.latest(topic)["classes"][0]["score"] for topic in topics]
    assert scores == pytest.approx([red / 255 for red in reds], abs=0.01)


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_a_reply_comes_at_the_requests_qos_up_to_1(node, qos):
    assert node.bus.wait(node.send("add", X, qos)).qos == min(qos, 1)


def test_a_response_topic_gets_the_reply_and_the_correlation_data(node):
    node.send(
        "add", X, ResponseTopic=f"{node.root}/result/elsewhere", CorrelationData=b"\0\xff", UserProperty=("a", "b")
    )
    assert node.bus.wait(f"{node.root}/result/elsewhere").properties.CorrelationData == b"\0\xff"


def test_messagepack_is_answered_in_messagepack_even_when_it_fails(node):
    for model, status in (("colour", "ok"), ("nothing", "unknown_model"), ("add", "bad_request")):
        reply = node.bus.wait(node.send(model, msgspec.msgpack.encode({"image": tflite.picture("blue")})))
        assert msgspec.msgpack.decode(reply.payload)["status"] == status


def test_json_with_a_byte_order_mark_is_json(node):
    request = {"image": base64.b64encode(tflite.picture("blue")).decode(), "max_results": 1}
    assert len(node.ask("colour", f"\r\n{json.dumps(request)}".encode("utf-8-sig"))["classes"]) == 1


@pytest.mark.parametrize("start", [b"{", b"[", b"\x81", b" "])
def test_raw_bytes_stay_raw_however_they_start(node, start):
    assert node.ask("raw", start + bytes(15))["outputs"]["y"]["data"] == pytest.approx([1, 1, 1, 1])


def test_a_brief_reply_fits_a_microcontroller(node):
    node.bus.publish(f"{node.root}/infer/colour/esp/brief", tflite.picture("lime"))
    reply = node.bus.latest(f"{node.root}/result/colour/esp/brief")
    assert reply == {"status": "ok", "label": "green", "score": pytest.approx(1, abs=0.02), "count": 3}


@pytest.mark.parametrize(
    ("model", "payload", "status", "says"),
    [
        ("colour", b"", "bad_request", "empty"),
        ("colour", b"<!DOCTYPE html><html>", "bad_request", "HTML"),
        ("colour", b'{"image": ', "bad_request", "JSON"),
        ("colour", b'{"deadline_ms": "soon"}', "bad_request", "deadline_ms"),
        ("colour", b'{"a":' * 100_000, "bad_request", "nested"),
        ("colour", bytes(1_100_000), "too_large", "max_payload_mb"),
        ("colour", bytes(3_000_000), "too_large", "max_payload_mb"),
        ("color", b"", "unknown_model", "colour"),
        ("junk", b"[1]", "model_error", "junk.tflite"),
        ("missing", b"[1]", "model_error", "No such file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_failure_names_its_cause_and_the_node_serves_on(node, model, payload, status, says):
    reply = node.ask(model, payload, qos=1)
    assert (reply["status"], says in reply["error"]) == (status, True), reply
    assert node.ask("add", X)["status"] == "ok"


def test_info_names_the_models_that_failed_and_models_describes_the_rest(node):
    info = node.info()
    assert info["health"] == "degraded"
    assert [problem.split(":")[0] for problem in info["problems"]] == ["model junk", "model missing"]
    assert [name for name, model in info["models"].items() if model["usable"]] == ["add", "raw", "colour"]
    assert info["accelerators"][0].items() >= {"id": "cpu", "kind": "cpu", "usable": True, "problem": None}.items()
    described = node.bus.latest(f"{node.root}/models/add")
    assert described["inputs"] == [{"name": "x", "dtype": "float32", "shape": [1, 4], "quantization": None}]
    assert (described["task"], len(described["sha256"]), described["optimized"]) == ("tensors", 64, False)


def test_metrics_count_requests_and_loads_by_status(node):
    for model in ("add", "made-up"):
        node.ask(model, X)
    metrics = node.metrics(lambda m: "_unknown" in m["models"] and "ok" in m["models"]["add"]["requests"])
    assert "made-up" not in metrics["models"]
    assert metrics["models"]["add"]["loads"]["ok"]["count"] == 2
    assert metrics["models"]["junk"]["loads"]["model_error"]["count"] == 1
    assert metrics["models"]["add"]["latency_ms"]["p99"] > 0
    assert metrics["memory_mb"] > 10 and metrics["cpu_s"] > 0


def test_the_daemon_maps_neither_numpy_nor_the_runtime_nor_a_decoder(node):
    node.ask("colour", tflite.picture("red", format="PNG"))
    for word in ("numpy", "litert", "inferd/_native"):
        assert word not in Path(f"/proc/{node.process.pid}/maps").read_text()
        assert word in "".join(Path(f"/proc/{worker.pid}/maps").read_text() for worker in node.workers())
    assert "_imaging" not in Path(f"/proc/{node.process.pid}/maps").read_text()


def test_the_embedded_broker_serves_mosquittos_own_clients(serve, tmp_path):
    port = free_port()
    models = {"add": {"file": tflite.adder(tmp_path / "add.tflite")}}
    daemon = serve(models, wait=False, mqtt={"url": f"embedded://127.0.0.1:{port}"})
    until(lambda: listening(port))
    at = ["-h", "127.0.0.1", "-p", str(port), "-W", "60"]
    assert subprocess.check_output(["mosquitto_sub", *at, "-C", "1", "-t", f"{daemon.root}/status"]) == b"online\n"
    topics = ["-t", f"{daemon.root}/infer/add", "-e", f"{daemon.root}/result/add"]
    reply = subprocess.check_output(["mosquitto_rr", *at, "-V", "311", *topics, "-m", json.dumps(X)])
    assert json.loads(reply)["outputs"]["y"]["data"] == [2, 3, 4, 5]
    with inferd.Client(f"mqtt://127.0.0.1:{port}", node=daemon.name) as client:  # it tries MQTT 5 first
        assert client.infer("add", X)["outputs"]["y"].tolist() == [[2, 3, 4, 5]]
    assert daemon.stop() == 0

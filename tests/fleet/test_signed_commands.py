"""`fleet ask` and `fleet pull`, and the commands that a node must not obey."""

import base64
import io
import json
import secrets
import signal

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from PIL import Image

from inferd.core.evidence_view import CollectedSample
from inferd.evidence.dataset import write_sample
from inferd.fleet.commands import COMMAND, NodeCommand
from inferd.fleet.release import RELEASE
from tests.fleet import models
from tests.fleet.desk import SHIPPED_ACL, Desk, status, with_logins
from tests.fleet.models import X, answer
from tests.fleet.test_stored_formats_stay_readable import VERSION_1
from tests.support import tflite
from tests.support.broker import Broker
from tests.support.bus import Bus
from tests.support.cameras import MjpegCamera
from tests.support.waiting import until


def test_a_node_shows_its_log_its_settings_and_its_camera(nodes, desk, tmp_path):
    (secret := tmp_path / "camera-password").write_text("s3cret")
    with MjpegCamera(tflite.picture("red", (640, 480)), login="admin:s3cret") as camera:
        sources = {
            "front": {"url": camera.url.replace("//", "//admin@") + "?token=s3cret", "password_file": secret},
            "unused": {"url": "rtsp://127.0.0.1/s3cret", "options": {"headers": "s3cret"}},
        }
        streams = {"door": {"source": "front", "model": "colours"}}
        (a,) = nodes("a", models=models.seeing(tmp_path), sources=sources, streams=streams)
        a.bus.wait(f"{a.root}/streams/door")
        a.info(lambda info: info["streams"]["door"]["health"] == "ok")
        frame = Image.open(io.BytesIO(desk.ask("a", "frame", "door").stdout_bytes))
        assert frame.size == (640, 480) and frame.getpixel((5, 5)) == pytest.approx((255, 0, 0), abs=8)
        assert "door" in desk.ask("a", "frame", "dor", exit_code=1).stderr
        assert "no stream" in desk.ask("a", "frame", "../inferd.yaml", exit_code=1).stderr
    a.info(lambda info: info["streams"]["door"]["health"] != "ok")
    assert "no current frame" in desk.ask("a", "frame", "door", exit_code=1).stderr
    config, logs = desk.ask("a", "config").stdout, desk.ask("a", "logs").stdout
    assert json.loads(config)["streams"]["door"]["fps"] == 5 and "command config, signed by key" in logs
    assert "s3cret" not in config + logs
    assert "not known to the broker" in desk.ask("b", "logs", exit_code=1).stderr


def test_forged_replayed_and_misaddressed_commands_are_refused(nodes, desk, broker):
    (a,) = nodes("a")
    nonce = status(a)["nonce"]

    def signed(key=desk.key, purpose=COMMAND, **fields):
        fields = {"node": "a", "nonce": nonce, "id": secrets.token_hex(16), "what": "restart"} | fields
        fields.setdefault("answer_key", X25519PrivateKey.generate().public_key().public_bytes_raw())
        return purpose.sign(NodeCommand(**fields), key)

    with Bus(broker, [f"{a.root}/command", f"{a.root}/command/result/#"]) as bus:
        sent = set()

        def said(payload):
            sent.add(payload if isinstance(payload, bytes) else payload.encode())
            topic = f"{a.root}/command/result/{json.loads(payload)['order']['id']}"
            bus.messages[topic].clear()
            bus.publish(f"{a.root}/command", payload, qos=1)
            return bus.latest(topic).get("error", "obeyed")

        logs = signed(what="logs")
        assert said(logs) == "obeyed"
        for says, payload in [
            ("a replay", logs),
            ("unknown key", signed(Ed25519PrivateKey.generate())),
            ("altered", signed(what="logs").replace(b'"logs"', b'"restart"')),
            ("altered", signed(purpose=RELEASE)),
            ("unsigned", json.dumps({"order": json.loads(signed())["order"]})),
            ("another node", signed(node="b")),
            ("stale", signed(nonce="0" * 32)),
            ("no key to seal", signed(what="logs", answer_key=None)),
            ("cannot read it", signed(what="shell")),
        ]:
            assert says in said(payload)
        assert status(a)["nonce"] == nonce
        a.bus.messages[f"{a.root}/status"].clear()
        desk.ask("a", "restart")
        restart = bus.first(f"{a.root}/command", lambda message: message.payload not in sent).payload
        status(a, lambda report: report["nonce"] != nonce)
        a.wait_online()
        assert "a replay" in said(restart) and answer(a.ask("m", X)) == 0


def test_an_answer_crosses_the_broker_sealed_and_a_forged_one_is_passed_over(nodes, desk, broker):
    (a,) = nodes("a")
    with Bus(broker, [f"{a.root}/command", f"{a.root}/command/result/#"]) as bus:

        def forge(client, _, message):
            topic = f"{a.root}/command/result/{json.loads(message.payload)['order']['id']}"
            for key in (b"", secrets.token_bytes(32)):
                parts = {"key": key, "data": b"all is well"}
                client.publish(
                    topic, json.dumps({"status": "ok"} | parts, default=lambda b: base64.b64encode(b).decode())
                )
            a.process.send_signal(signal.SIGCONT)

        bus.client.message_callback_add(f"{a.root}/command", forge)
        a.process.send_signal(signal.SIGSTOP)  # so the forgery comes first
        try:
            assert "command logs, signed by key" in desk.ask("a", "logs").stdout
        finally:
            a.process.send_signal(signal.SIGCONT)
        (heard,) = until(
            lambda: [each for topic, each in bus.messages.copy().items() if "/result/" in topic and len(each) == 3]
        )
        assert not any(b"signed by" in base64.b64decode(json.loads(each.payload)["data"]) for each in heard)


def test_under_the_first_acl_a_node_stays_ok_and_takes_releases(serve, add, tmp_path):
    assert (VERSION_1 / "inferd.acl").read_text() != SHIPPED_ACL.read_text()
    (folder := tmp_path / "first").mkdir()
    with Broker(folder, with_logins(folder, VERSION_1 / "inferd.acl")) as broker, Bus(broker) as bus:
        desk = Desk(folder, broker, bus)
        a = serve(add(0), broker=broker, bus=bus, **desk.node("a"))
        assert "not kept" in desk.deploy(add(1), "--note", "why").stderr
        assert "ACL" in desk.ask("a", "logs", exit_code=1).stderr
        assert a.info(lambda info: info["health"] == "ok") and answer(a.ask("m", X)) == 1
        a.stop()


def test_pull_resumes_and_gives_a_data_set(nodes, desk, tmp_path):
    path = tflite.colour_classifier(tmp_path / "c.tflite", labels=tflite.COLOURS)
    (a,) = nodes("a", models={"m": {"file": path, "collect": {"scores": [0, 1], "per_hour": 10**6}}})
    out, sent = tmp_path / "set", [models.noise(seed) for seed in range(12)]

    def pulled(count):
        desk.run("fleet", "pull", "a", "--key", desk.private, "--out", out)
        return len(files := [*out.rglob("*.jpg")]) == count and files

    for picture in sent[:10]:
        a.ask("m", picture)
    first = until(lambda: pulled(10))
    assert {file.read_bytes() for file in first} == {*sent[:10]} and {file.parent.name for file in first} == {"red"}
    first[0].unlink()  # one that its labeller has thrown out does not come back
    for picture in sent[10:]:
        a.ask("m", picture)
    until(lambda: pulled(11))
    assert not first[0].exists()


@pytest.mark.parametrize("label", ["README.md", "readme.MD", "model-labelled.jsonl", "data.yaml"])
def test_no_class_takes_the_name_of_a_data_sets_own_file(tmp_path, label):
    for number in range(2):
        result = json.dumps({"classes": [{"class": 0, "label": label, "score": 0.5}]}).encode()
        fields = {
            "model": "m",
            "name": f"s{number}",
            "suffix": ".jpg",
            "time": 0,
            "model_sha": "0",
            "labels": (),
            "task": "classify",
        }
        write_sample(tmp_path, "a", CollectedSample(number=number, result=result, data=b"x", **fields))
    assert len([*tmp_path.rglob("*.jpg")]) == 2 and (tmp_path / "m/README.md").is_file()

import json
import re
import shutil
import signal

import numpy as np
import yaml
from PIL import Image

from tests.guides.reader import Reader
from tests.support.broker import Broker, free_port
from tests.support.bus import Bus
from tests.support.cameras import clip
from tests.support.data import ROOT, real
from tests.support.docs import examples
from tests.support.waiting import until
from tests.support.webhook import Webhook

SSD = "models/detect/coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite"


def lines(text):
    return [json.loads(line) for line in text.splitlines() if line.startswith('{"')]


def test_counting(tmp_path, broker):
    shutil.copy(real(SSD), tmp_path / "ssd.tflite")
    shutil.copy(real("cases/track-line-short-of-edge/clip.mp4"), tmp_path / "walk.mp4")
    swaps = {"http: {}": f"http: {{listen: '127.0.0.1:{free_port()}'}}"}
    with Reader("counting", tmp_path, swaps, broker) as reader:
        assert reader.follow(1) == ""
        assert "Crossed middle: person 2 in, 0 out." in reader.follow(2)
        assert (tmp_path / "drawn/walk.mp4").stat().st_size
        *events, state = lines(reader.follow(3))
        assert events[0]["event"] == "enter" and "cross" in [event["event"] for event in events]
        assert state["lines"]["middle"]["person"]["in"] >= 1
        assert re.search("gate +online +ok", reader.follow(4))


def test_the_gate(tmp_path, broker):
    shutil.copytree(real("jobs/plates"), tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    tmp_path.chmod(0o700)
    with Reader("gate", tmp_path, {"car.jpg": "car_KX58TRV.jpg"}, broker) as reader:
        reader.follow(1)
        assert lines(reader.follow(2))[0]["detections"][0]["then"]["text"] == "KX58TRV"
        told = lines((tmp_path / "lines.jsonl").read_text())
        assert [line["answer"] for line in told if line.get("active")] == ["AB12CDE"]
        assert reader.follow(3) == "ON\n"


def test_the_sensor(tmp_path, broker, bus):
    def report(power, voltage, second):
        energy = {"Power": power, "Voltage": voltage, "Current": power / voltage}
        bus.publish(
            "tele/pump/SENSOR", {"Time": f"2026-01-05T10:{second // 60:02}:{second % 60:02}", "ENERGY": energy}, 1
        )

    power, voltage = np.random.default_rng(0).normal((500, 230), (20, 2), (1000, 2)).T
    np.savetxt(tmp_path / "normal.csv", np.c_[power, voltage, power / voltage], delimiter=",", header="P,V,C")
    webhook, seconds = Webhook().start(), iter(range(3600))
    with Reader("sensor", tmp_path, {"https://hooks.example": webhook.url}, broker) as reader:
        reader.follow(1)
        reader.follow(2)
        record, *others = reader.commands(3)
        recording = reader.start(record)
        until(lambda: report(500, 230, next(seconds)) or recording.poll() == 0)
        assert [line["anomalous"] for line in lines("".join(map(reader.run, others)))] == [False] * 12
        daemon, listen = reader.commands(4)
        listening = reader.start(listen)
        reader.run(daemon)
        bus.wait("inferd/nodes/cellar/status", lambda message: message.payload == b"online")
        report(1500, 200, next(seconds))
        assert json.loads(listening.communicate(timeout=60)[0])["sender"] == "pump"
        report(500, 230, next(seconds))
        until(lambda: len(webhook.taken) == 2)
        assert [(told["rule"], told["active"]) for told in webhook.taken] == [("strange", True), ("strange", False)]
    webhook.stop()


def test_your_own_model(tmp_path, broker, bus):
    shutil.copy(real("models/onnx/shufflenet-v2-12-int8.onnx"), tmp_path / "birds.onnx")
    names = [f"class {number}" for number in range(1000)]
    for number, picture in ((1, "n01443537_goldfish"), (22, "n01614925_bald_eagle")):
        names[number] = "robin" if number == 22 else "goldfish"
        (folder := tmp_path / "photos" / names[number]).mkdir(parents=True)
        with Image.open(real(f"eval/imagenet200/{picture}.JPEG")) as image:
            image.save(folder / "1.jpg")
            image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(folder / "2.jpg")
    (tmp_path / "birds.txt").write_text("\n".join(names))
    with Reader("own-model", tmp_path, {"inferd bench": "inferd bench --duration-s 0.2"}, broker) as reader:
        assert "add `task: classify`" in reader.follow(1)
        assert "top-1 1.000 on 4 files" in reader.follow(2)
        assert "1 check passed" in reader.follow(3)
        daemon, send, listen, publish = reader.commands(4)
        listening = reader.start(f"{listen[:-1]} -C 2")
        reader.run(daemon)
        bus.wait("inferd/nodes/porch/status", lambda message: message.payload == b"online")
        assert lines(reader.run(send))[0]["classes"][0]["label"] == "robin"
        until(lambda: reader.run(publish) or listening.poll() == 0)
        assert '"label":"robin"' in listening.stdout.read().replace(" ", "").splitlines()[-1]


def test_your_own_decoder(tmp_path):
    shutil.copy(real("jobs/hands/palm_detection_lite.tflite"), tmp_path)
    pixels = np.array(Image.open(shutil.copy(real("jobs/hands/hand.png"), tmp_path)).convert("RGB"))
    clip(tmp_path / "hands.mp4", [np.roll(pixels, 2 * step, axis=1) for step in range(15)], 5)
    with Reader("own-decoder", tmp_path, {}) as reader:
        reader.follow(1)
        reader.follow(2)
        result, *replayed = lines(reader.follow(3))
    assert (tmp_path / "palms.py").read_text().count("\n") < 40
    boxes = np.array([found["box"] for found in result["detections"]]) * (400, 328, 400, 328)
    assert np.allclose(boxes, [(44, 177, 74, 207), (215, 171, 242, 198)], atol=2.5)
    assert np.allclose([found["score"] for found in result["detections"]], [0.93, 0.86], atol=0.04)
    point = result["detections"][0]["keypoints"][2]
    assert np.allclose((point["x"] * 400, point["y"] * 328), (70, 189), atol=2.5)
    assert [line["label"] for line in replayed if line.get("event") == "enter"] == ["palm", "palm"]


def test_a_fleet(tmp_path):
    """Three of the five gateways are switched on, and have a short probation."""

    def switch_on(name):
        manifest = yaml.safe_load((path := tmp_path / name / "inferd.yaml").read_text())
        manifest["fleet"]["probation_s"] = 0.1
        manifest["node"]["state_dir"] = "state"
        path.write_text(yaml.safe_dump(manifest | {"accelerators": {"cpu": {"workers": 1}}}))
        return reader.start(f"inferd run {path}")

    def wait_for(status):
        for name in gateways:
            bus.wait(f"inferd/nodes/{name}/status", lambda message: message.payload == status)

    shutil.copy(real(SSD), tmp_path / "ssd.tflite")
    port, video = free_port(), real("video/one-by-one-person-detection.mp4")
    swaps = {":8883": f":{port}", "broker.example": "localhost", "rtsp://admin:PASSWORD@192.168.1.20/live": video}
    tls = (ROOT / "config/mosquitto/tls.conf").read_text().replace("/etc/mosquitto/inferd", str(tmp_path))
    tls = re.sub("allow_anonymous.*", "", tls.replace("listener 8883", f"listener {port} 127.0.0.1"))
    with Reader("fleet", tmp_path, swaps) as reader:
        reader.follow(1)
        reader.follow(2)
        (acl := tmp_path / "inferd.acl").write_text(f"topic readwrite #\n{acl.read_text()}")  # for `bus`
        with Broker(tmp_path, tls) as broker, Bus(broker) as bus:
            gateways = {name: switch_on(name) for name in ("gw-01", "gw-03", "gw-05")}
            wait_for(b"online")
            assert len(re.findall("gw-0. +online", reader.follow(3))) == 3
            gateways.pop("gw-05").terminate()
            bus.wait("inferd/nodes/gw-05/status", lambda message: message.payload == b"offline")
            reader.follow(4)
            assert Image.open(tmp_path / "yard.jpg").size == (768, 432)
            with (tmp_path / "release.yaml").open("a") as release:
                release.write(examples("guides/fleet.md", "yaml")[-1])
            assert "a gate at gw-03" in reader.follow(5)
            bus.latest("inferd/nodes/gw-03/streams/yard/state", lambda state: "gate" in state.get("zones", ()))
            keygen, *others = reader.commands(6)
            reader.run(keygen)
            for name, process in gateways.items():
                shutil.copy(tmp_path / "next.pub", tmp_path / name / "fleet.pub")
                process.send_signal(signal.SIGHUP)
                bus.latest(f"inferd/nodes/{name}/info", lambda info: "trust" in str(info["problems"]))
            for command in others:
                reader.run(command)
            assert re.findall(r"(?m)^(gw-0.) ", reader.follow(7).split("NODE")[-1]) == ["gw-01", "gw-03"]
            for name in gateways:
                bus.latest(f"inferd/nodes/{name}/info", lambda info: (info["release"], info["problems"]) == (2, []))

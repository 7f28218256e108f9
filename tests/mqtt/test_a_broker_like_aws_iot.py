import io
import json

import numpy as np
import pytest
from PIL import Image

from tests.doubles.aws_iot import MOST_PAYLOAD, AwsIot
from tests.streams.scenes import Topics
from tests.support import tflite
from tests.support.bus import Bus
from tests.support.cameras import MjpegCamera
from tests.support.waiting import until


@pytest.fixture
def cloud(request, tmp_path, serve):
    """`cloud(...)` serves a node through the imitation."""
    with AwsIot(tmp_path, getattr(request, "param", True)) as broker, Bus(broker, ["#"]) as bus:
        models = {"objects": {"file": tflite.colour_detector(tmp_path / "m.tflite", labels=tflite.COLOURS)}}

        def start(**sections):
            return serve(models, broker=broker, bus=bus, mqtt={"url": broker.strict_url, "version": "5"}, **sections)

        start.broker = broker
        yield start


def scene_of_135_kb():
    """Over the payload's limit, and under the packet's."""
    noise = np.random.default_rng(0).integers(0, 90, (1000, 640, 3), np.uint8)
    for height in range(300, 1000, 8):
        picture = Image.fromarray(noise[:height])
        picture.paste("red", (0, 0, 160, 200))
        picture.save(file := io.BytesIO(), "JPEG", quality=85)
        if file.tell() > 139_000:
            return file.getvalue()
    raise AssertionError


@pytest.mark.parametrize("cloud", [True, False], ids=["disconnect", "hang-up"], indirect=True)
def test_a_picture_that_it_hangs_up_on_is_made_to_fit(cloud):
    with MjpegCamera(scene_of_135_kb()) as camera:
        node = cloud(streams={"door": {"source": camera.url, "model": "objects", "evidence": True, "regions": False}})
        event = until(lambda: Topics(node, "door").events)[0]
        picture = node.bus.wait(f"{node.root}/streams/door/evidence/{event['evidence']}").payload
        assert MOST_PAYLOAD / 2 < len(picture) <= MOST_PAYLOAD and Image.open(io.BytesIO(picture)).width == 640
        assert 0 < cloud.broker.hang_ups < 12
        node.info(lambda info: info["health"] == "ok")
        assert "ACL" not in node.log and node.metrics()["evidence"]["dropped"] == 0


def test_after_one_snapshot_too_large_the_next_fit(cloud):
    with MjpegCamera(scene_of_135_kb()) as camera:
        door = {"source": camera.url, "model": "objects", "snapshot": True, "regions": False, "leave_after_ms": 0}
        node, scene = cloud(streams={"door": door}), camera.scene
        until(lambda: cloud.broker.hang_ups)
        camera.scene = tflite.picture(size=Image.open(io.BytesIO(scene)).size)
        until(lambda: "leave" in [event["event"] for event in Topics(node, "door").events])
        camera.scene = scene
        assert len(node.bus.wait(f"{node.root}/streams/door/snapshot").payload) <= MOST_PAYLOAD
        assert cloud.broker.hang_ups == 1


def test_home_assistants_entities_are_shared_among_messages_that_fit(cloud):
    zones = {f"zone{number}": [[0, 0], [1, 0], [1, 1]] for number in range(8)}
    streams = {name: {"source": f"mqtt:{name}", "model": "objects", "zones": zones} for name in "abcd"}
    node = cloud(streams=streams, home_assistant={"discovery": True})

    def announced():
        latest = (
            heard[-1].payload for topic, heard in node.bus.messages.copy().items() if "/config" in topic and heard
        )
        entities = [entity for payload in latest if payload for entity in json.loads(payload)["components"].values()]
        return sorted(entity["name"] for entity in entities if entity.get("name", "").endswith("red count"))

    expected = sorted(" ".join(filter(None, (name, zone, "red count"))) for name in streams for zone in (None, *zones))
    until(lambda: announced() == expected, what=announced)
    assert node.reload(streams={"d": streams["d"]})
    until(lambda: announced() == [name for name in expected if name.startswith("d ")], what=announced)
    node.info(lambda info: info["problems"] == [])


def test_a_pool_takes_a_request_without_an_id(cloud):
    node = cloud(node={"pools": ["vision"]})
    until(lambda: "/infer/objects\n" in cloud.broker.log.read_text())
    node.bus.publish("inferd/pools/vision/infer/objects", tflite.picture("red"))
    assert node.bus.latest("inferd/pools/vision/result/objects")["status"] == "ok"


def test_the_state_of_a_stream_that_has_gone_is_cleared(cloud):
    with Bus(cloud.broker) as bus:
        bus.publish("inferd/nodes/porch/streams/old/state", b"{}", 1, retain=True).wait_for_publish()
    node = cloud(node={"name": "porch"}, streams={"door": {"source": "mqtt:door", "model": "objects"}})
    node.bus.wait(f"{node.root}/streams/old/state", lambda message: not message.payload)

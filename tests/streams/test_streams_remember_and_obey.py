"""Totals, switches, evidence and notices, through a real daemon."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.streams.scenes import EMPTY, RIGHT, SIZE, Topics, decoders, person
from tests.support import tflite
from tests.support.cameras import MjpegCamera, clip
from tests.support.waiting import until

GATE = {"model": "objects", "fps": 20, "classes": ["person"], "lines": {"Tür": [[0.5, 0], [0.5, 1]]}}


def test_totals_and_a_switch_outlast_a_restart(serve, bus, models, tmp_path):
    video = clip(tmp_path / "walk.mp4", [EMPTY] * 4 + [person(x) for x in np.linspace(0.05, 0.75, 30)] + [EMPTY] * 4)
    node = serve(models, streams={"door": GATE | {"source": video, "switch": True, "leave_after_ms": 500}})
    door = Topics(node, "door")
    once = {"Tür": {"person": {"in": 1, "out": 0}}}
    assert door.state("ended", person=0)["lines"] == once
    assert {one["model_sha"] for one in door.events + door.results} == {node.ask("objects", EMPTY)["model_sha"]}

    bus.publish(f"{door.root}/set", "off\n", 1)
    assert door.state("off")["lines"] == once and door.info("off")["node_health"] == "ok"
    until(lambda: not decoders(node))
    assert node.stop() == 0
    bus.publish(f"{door.root}/set", "ON", 1, retain=True)
    bus.messages[f"{door.root}/state"].clear()
    node.start()
    bus.publish(f"{door.root}/set", "perhaps", 1)
    until(lambda: "takes ON or OFF" in node.log)
    assert door.state("off")["lines"] == once and not decoders(node)
    bus.publish(f"{door.root}/set", "ON", 1)
    assert door.state("ended", person=0)["lines"]["Tür"]["person"]["in"] == 2


def test_a_parked_thing_stays_through_a_reload_and_a_drop(serve, models):
    with MjpegCamera(person(0.7)) as camera:
        keys = GATE | {"source": camera.url, "zones": {"bay": RIGHT}}
        node = serve(models, streams={"yard": keys})
        yard = Topics(node, "yard")
        yard.wait_events(2)
        seen = len(yard.results)
        assert node.reload(streams={"yard": keys | {"zones": {"bay": [[0.6, 0], [1, 0], [1, 1], [0.6, 1]]}}})
        yard.wait_results(seen + 1)
        camera.scene = None
        assert yard.state("stalled")["counts"] == {"person": 1}
        camera.scene = person(0.7)
        assert yard.state("ok")["zones"] == {"bay": {"person": 1}}
        assert node.stop() == 0
    assert [event.get("reason") for event in yard.wait_events(4)] == [None, None, "stopped", "stopped"]
    assert {event["track"] for event in yard.events} == {1}


def test_a_track_has_its_first_picture_and_then_its_best(serve, bus, models):
    with MjpegCamera(person(-0.1)) as camera:
        node = serve(models, streams={"door": GATE | {"source": camera.url, "evidence": True, "regions": False}})
        door = Topics(node, "door")
        door.wait_events(1)
        for x in (-0.05, 0, 0.05, 0.1):
            camera.scene = person(x)
            bus.latest(door.root, lambda result: result["detections"][0]["box"][2] > x + 0.18)  # noqa: B023
        camera.scene = EMPTY
        entered, left = door.wait_events(2)
    assert entered["evidence"] == left["evidence"] and entered["box"][0] < 0.02 < left["best"]["box"][0]
    pictures = bus.messages[f"{door.root}/evidence/{left['evidence']}"]
    until(lambda: len(pictures) == 2)
    for message, box in zip(pictures, (entered["box"], left["best"]["box"]), strict=True):
        pixels = np.asarray(Image.open(io.BytesIO(message.payload)), int)
        red = np.flatnonzero(pixels[200, :, 0] > 200) / SIZE[0]
        assert [red.min(), red.max()] == pytest.approx(box[::2], abs=0.03)
        assert np.abs(pixels[:50] - 128).max() < 8  # where a label would be


def test_a_stream_that_can_give_no_event_is_a_notice_and_a_damaged_store_is_set_aside(serve, models, tmp_path):
    plain = {"file": tflite.slow(tmp_path / "plain.tflite", 1), "task": "tensors"}
    (state_dir := tmp_path / "state").mkdir()
    (state_dir / "streams.json").write_text('{"version": 1, "str')
    streams = {"mute": {"source": "mqtt:a", "model": "plain"}}
    node = serve(models | {"plain": plain}, streams=streams, node={"state_dir": state_dir})
    info = node.info(lambda info: len(info["problems"]) == 2 and info["health"] == "ok")
    assert all(words in str(info["problems"]) for words in ("mute: it can never give an event", "streams.damaged"))
    assert node.reload(streams={"mute": streams["mute"] | {"model": "objects"}})
    node.info(lambda info: len(info["problems"]) == 1)


def test_a_crowd_past_max_results_is_a_notice_until_that_is_raised(serve, bus, models):
    pair = tflite.picture("grey", SIZE, [("red", (0.1, 0.2, 0.3, 0.9)), ("blue", (0.6, 0.2, 0.8, 0.9))])
    streams = {"yard": {"source": "mqtt:yard", "model": "objects"}}
    streams["gate"] = streams["yard"] | {"crop": [0, 0, 0.9, 1], "lines": {"far": [[0.95, 0], [0.95, 1]]}}
    node = serve({"objects": models["objects"] | {"max_results": 1}}, streams=streams)
    until(lambda: bus.publish("yard", pair) and Topics(node, "yard").results and Topics(node, "gate").results)
    info = node.info(lambda info: str(info["problems"]).count("it has seen more objects at once") == 2)
    assert info["health"] == "ok" and "can never give an event" in str(info["problems"])
    assert node.reload(models={"objects": models["objects"] | {"max_results": 2}})
    node.info(lambda info: "more objects" not in str(info["problems"]))

"""`code`, by its guide and through a real daemon."""

import shutil

import numpy as np
import pytest
from PIL import Image

from tests.support import tflite
from tests.support.broker import free_port
from tests.support.cameras import clip
from tests.support.data import real
from tests.support.docs import examples
from tests.support.replay import run

MOODY = """import os, socket
def decode(outputs):
    red, green, blue = (level > 0.5 for level in outputs[0][0])
    if red and green:
        return [{"class": 0, "score": 1, "box": [10, 10, 200, 200]}]
    if red and blue:
        return "boxes"
    if green and blue:
        os._exit(1)
    if red:
        raise KeyError("anchors")
    while green:
        pass
    if blue:
        socket.create_server(("127.0.0.1", PORT))
    return [{"class": 0, "score": 0.9, "box": [0.25, 0.25, 0.5, 0.75]}]
"""


def test_the_guides_decoder_finds_and_tracks_both_palms(tmp_path):
    (code,), (entry,) = examples("guide-own-decoder.md", "py"), examples("guide-own-decoder.md", "yaml")
    assert code.count("\n") < 40
    (tmp_path / "palms.py").write_text(code)
    (path := tmp_path / "inferd.yaml").write_text(entry)
    shutil.copy(real("jobs/hands/palm_detection_lite.tflite"), tmp_path)
    (result,) = run("infer", "--manifest", path, "palms", hand := real("jobs/hands/hand.png")).results
    boxes = np.array([found["box"] for found in result["detections"]]) * (400, 328, 400, 328)
    assert boxes == pytest.approx(np.array([(44, 177, 74, 207), (215, 171, 242, 198)]), abs=2.5)
    assert [found["score"] for found in result["detections"]] == pytest.approx([0.93, 0.86], abs=0.04)
    point = result["detections"][0]["keypoints"][2]
    assert (point["x"] * 400, point["y"] * 328) == pytest.approx((70, 189), abs=2.5)

    pixels = np.array(Image.open(hand).convert("RGB"))
    clip(tmp_path / "hands.mp4", [np.roll(pixels, 2 * step, axis=1) for step in range(15)], 5)
    assert [event["label"] for event in run("replay", path, "desk").of("enter")] == ["palm", "palm"]


def test_code_that_fails_costs_one_request(tmp_path, serve):
    (code := tmp_path / "moody.py").write_text(MOODY.replace("PORT", str(free_port())))
    model = tflite.colour_classifier(tmp_path / "m.tflite")
    node = serve({"m": {"file": model, "task": "detect", "code": code, "labels": ["thing"], "timeout_ms": 1500}})
    for colour, cause in (
        ("red", "moody.py, line 11: KeyError: 'anchors'"),
        ("lime", "it has used up `timeout_ms`"),
        ("blue", "moody.py, line 15: PermissionError"),
        ("yellow", "in fractions of the input"),
        ("magenta", "`decode` returned 'boxes'"),
        ("cyan", ""),
    ):
        reply = node.ask("m", tflite.picture(colour))
        assert reply["status"] != "ok" and cause in reply["error"]
        assert node.ask("m", tflite.picture("black"))["detections"][0]["box"] == [0.25, 0.25, 0.5, 0.75]


def test_a_tensors_reply_says_where_the_picture_lies(tmp_path):
    import inferd

    with inferd.load(tflite.colour_classifier(tmp_path / "m.tflite"), task="tensors", resize="letterbox") as model:
        assert model.infer(tflite.picture("red", (64, 32)))["image"]["placed"] == [0, 0.25, 1, 0.75]

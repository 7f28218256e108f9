"""Published results, as a user gets them with Mosquitto's own commands."""

import json
import subprocess

import pytest

from tests.support.data import real

# TensorFlow Lite Support's object detector test: label, score, and x, y, width, height in pixels.
PUBLISHED = [
    ("cat", 0.64, (54, 396, 393, 196)),
    ("cat", 0.61, (602, 157, 394, 447)),
    ("cat", 0.56, (260, 394, 180, 209)),
    ("dog", 0.50, (389, 197, 278, 409)),
]


def overlap(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def test_mosquitto_pub_and_sub_give_the_published_ssd_result(serve, broker):
    model = real("models/detect/coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite")
    daemon = serve({"objects": {"file": model, "threshold": 0.45}})
    at = ["-h", "127.0.0.1", "-p", str(broker.port)]
    topics = ["-t", f"{daemon.root}/result/#", "-t", f"{daemon.root}/status"]
    with subprocess.Popen(["mosquitto_sub", *at, *topics, "-C", "2", "-W", "60"], stdout=subprocess.PIPE) as listener:
        assert listener.stdout.readline() == b"online\n"
        picture = real("images/tflite_support/cats_and_dogs.jpg")
        subprocess.check_call(["mosquitto_pub", *at, "-t", f"{daemon.root}/infer/objects", "-f", picture])
        reply = json.loads(listener.stdout.readline())
    assert reply["image"] == {"width": 1200, "height": 600}
    for label, score, (x, y, width, height) in PUBLISHED:
        box = (x / 1200, y / 600, (x + width) / 1200, min((y + height) / 600, 1))  # replies are clamped
        found = max(reply["detections"], key=lambda detection: overlap(detection["box"], box))
        assert (found["label"], found["score"]) == (label, pytest.approx(score, abs=0.05))
        assert overlap(found["box"], box) > 0.9

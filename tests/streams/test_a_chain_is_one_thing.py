"""`head` and `then`, through a real daemon and in this process."""

import asyncio
import io

import numpy as np
import pytest
from PIL import Image

import inferd
from inferd.core.host import Workload
from inferd.evaluation.head import head_file, teach
from tests.evidence.test_collecting import stored
from tests.streams.scenes import Topics
from tests.support import tflite
from tests.support.cameras import MjpegCamera
from tests.support.home_assistant import film
from tests.support.node import ask, manifest_of, running_node, soon
from tests.support.startup import at_startup
from tests.support.tensor_models import table

PAINTS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
BOXES = [(0.05, 0.1, 0.3, 0.6), (0.4, 0.3, 0.6, 0.9), (0.7, 0.1, 0.95, 0.5)]
LOG_DECODING = """
import inferd._native as native
def logged(function):
    def call(*arguments):
        with open(2, "w", closefd=False) as log:
            print("decoding a JPEG", file=log)
        return function(*arguments)
    return call
for name in dir(native):
    if name.endswith("_jpeg"):
        setattr(native, name, logged(getattr(native, name)))
"""


def scene(format="JPEG"):
    return tflite.picture("grey", (640, 480), [*zip(PAINTS.values(), BOXES, strict=True)], format)


@pytest.fixture
def paints(tmp_path):
    """An embedding that is a picture's mean colour, and a head that names it."""
    examples = np.repeat(np.eye(3, dtype="f4"), 5, 0) + np.random.default_rng(0).normal(0, 0.02, (15, 3)).astype("f4")
    (head := tmp_path / "head.tflite").write_bytes(head_file(teach(examples, np.arange(15) // 5)[0], [*PAINTS]))
    mean = {"file": tflite.colour_classifier(tmp_path / "mean.tflite", "float32"), "task": "embed", "head": "paints"}
    return {"mean": mean, "paints": {"file": head, "task": "classify"}}


def test_a_request_that_waits_across_a_reload_gets_the_head_of_its_own_backbone(tmp_path):
    def pair(number):
        """Each backbone gives its number, which only its own head takes off again."""
        rows = table([[128 + number] * 4], [1]).save(tmp_path / f"table{number}.tflite")
        head = tflite.adder(tmp_path / f"head{number}.tflite", -number)
        return {"words": {"file": rows, "head": "head"}, "head": {"file": head}}

    async def scenario():
        async with running_node(pair(1)) as node:
            async with node.stage(Workload(manifest_of(pair(50)).models)) as staged:
                waiting = ask(node, "words", [0])
                staged.commit()
            outcomes = [await waiting, await ask(node, "words", [0])]
            await soon(lambda: len(node.supervisor.models) == 2)
            return [outcome.result()["outputs"]["y"]["data"] for outcome in outcomes]

    assert asyncio.run(scenario()) == [[0] * 4] * 2


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_all_crops_of_a_picture_are_one_decoding_and_each_has_its_own_answer(
    serve, bus, models, paints, tmp_path, format
):
    stream = {"source": "mqtt:cam", "model": "objects", "regions": False, "motion": False}
    stream["then"] = dict.fromkeys(("person", "cat", "bird"), "mean")
    node = serve(models | paints, streams={"s": stream}, env=at_startup(tmp_path, "inferd.worker", LOG_DECODING))
    bus.publish("cam", scene(format))
    (result,) = Topics(node, "s").wait_results(1)
    answers = {found["label"]: found["then"]["classes"][0]["label"] for found in result["detections"]}
    assert answers == {"person": "red", "cat": "green", "bird": "blue"}
    assert node.log.count("decoding a JPEG") == (2 if format == "JPEG" else 0)
    counts = node.metrics(lambda metrics: "paints" in metrics["models"] and metrics["streams"]["s"]["frames"])["models"]
    assert [counts[name]["requests"]["ok"]["count"] for name in ("objects", "mean", "paints")] == [1, 3, 3]


@pytest.mark.parametrize("camera", [False, True])
def test_a_then_model_collects_its_crops_from_a_stream(serve, bus, models, camera):
    colours = models["colours"] | {"collect": {"scores": [0.5, 1]}}
    with MjpegCamera(scene()) as mjpeg:
        stream = {"source": mjpeg.url if camera else "mqtt:cam", "model": "objects", "then": {"cat": "colours"}}
        node = serve(models | {"colours": colours}, streams={"s": stream})
        film(bus, "cam", scene(), lambda: Topics(node, "s").results)
        node.metrics(lambda metrics: metrics["evidence"]["samples"])
        sample, *_ = stored(node)
    crop = Image.open(io.BytesIO(sample.data))
    assert sample.model == "colours" and b'"green"' in sample.result
    assert crop.size == pytest.approx((128, 288), abs=16) and np.asarray(crop)[..., 1].mean() > 230


def test_load_takes_a_head(paints):
    mean, head = paints["mean"]["file"], paints["paints"]["file"]
    for given in (head, inferd.load(head, task="classify")):
        model = inferd.load(mean, task="embed", head=given)
        assert [model.infer(tflite.picture(name))["classes"][0]["label"] for name in ("red", "blue")] == ["red", "blue"]
        assert [each["label"] for each in model.infer(scene(), classes=["green"])["classes"]] == ["green"]
    with pytest.raises(inferd.InferenceError, match="takes an embedding"):
        inferd.load(mean, task="classify", head=head)

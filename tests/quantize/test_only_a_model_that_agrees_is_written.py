import json

import numpy as np
import pytest

import inferd
from inferd.formats import describe
from inferd.manifest.local import Limits
from inferd.manifest.models import ModelSpec, Normalize
from inferd.quantize.agreement import agreement
from inferd.quantize.search import Search
from inferd.quantize.trial import TrialModel
from tests.support import onnx_models, tflite
from tests.support.data import real
from tests.support.quantizer import quantize
from tests.support.startup import at_startup


def searched(path, monkeypatch, least=0.9):
    """As if every model were twice as fast, which one this small never is."""
    monkeypatch.setattr("inferd.quantize.search.request_ms", lambda *_: [2, 1])
    colours = np.random.default_rng(0).integers(0, 256, (16, 3)).tolist()
    requests = [tflite.picture(tuple(colour), (8, 8), (), "PNG") for colour in colours]
    spec, content = ModelSpec(file=str(path), task="tensors", normalize=Normalize(std=255)), path.read_bytes()
    with TrialModel(spec, content, Limits()) as original:
        search = Search(spec, content, Limits(), original, lambda: None)
        return search.run(describe(content), requests[:12], requests[12:], least)


def convolution(*rows):
    return np.array(rows, "f4")[..., None, None]


@pytest.mark.slow
def test_a_real_detector_finds_the_same_and_needs_no_more_keys(tmp_path):
    original, pictures = real("models/yolo_copyleft/yolov5n-fp16.tflite"), real("eval/coco_val128/images")
    (tmp_path / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    files = [tmp_path / "broken.jpg", *sorted(pictures.iterdir())[:6]]
    # Whether 8 bits are faster depends on the processor, and is for `make bench-quantize` to show.
    faster = at_startup(tmp_path, "inferd", "import inferd.quantize.search as s; s.request_ms = lambda *_: [2, 1]")
    done = quantize("--json", original, *files, "--out", tmp_path / "8.tflite", first_on_path=faster.values())
    assert done.returncode == 0 and "broken.jpg is left out" in done.stderr, done.stderr
    assert json.loads(done.stdout)["files"] == {"calibrated": 3, "compared": 3}
    before, after = (describe(path.read_bytes()) for path in (original, tmp_path / "8.tflite"))
    assert after.quantized and not before.quantized
    assert [each.info() for each in after.inputs + after.outputs] == [t.info() for t in before.inputs + before.outputs]
    (cat,) = inferd.load(tmp_path / "8.tflite").infer(real("images/coral/cat.bmp"))["detections"]
    assert cat["class"] == 15 and cat["score"] == pytest.approx(0.63, abs=0.12)


def test_pixel_boxes_that_are_joined_to_scores_stay_in_float(tmp_path, monkeypatch):
    graph = """m (float[1, 3, 8, 8] x) => (float[1, 2, 8, 8] y) {
        sides = Conv(x, w)
        pixels = Mul(sides, size)
        logits = Conv(x, w)
        scores = Sigmoid(logits)
        y = Concat <axis = 1> (pixels, scores)
    }"""
    weights = {"w": convolution([1, -1, 1]), "size": np.float32(640)}
    path = onnx_models.save(tmp_path / "m.onnx", graph, weights, {"names": "{0: 'thing'}"})
    made, grey = searched(path, monkeypatch), np.full((1, 3, 8, 8), 0.5, "f4")
    assert made.agrees and describe(made.content).quantized
    assert describe(made.content).ultralytics["names"] == {0: "thing"}
    assert inferd.load(made.content, task="tensors").infer(grey)["outputs"]["y"][0, 1] == pytest.approx(0.622, abs=0.02)


def test_a_layer_that_8_bits_would_ruin_is_found_and_kept_in_float(tmp_path, monkeypatch):
    graph = """m (float[1, 3, 8, 8] x) => (float[1, 1, 8, 8] y) {
        a = Conv(x, same)
        uneven = Conv(a, apart)
        b = Conv(uneven, small)
        y = Conv(b, one)
    }"""
    weights = {"same": convolution(*np.eye(3)), "apart": convolution([9000, 0, 0], [0, 1, 0])}
    path = onnx_models.save(
        tmp_path / "m.onnx", graph, weights | {"small": convolution([0, 1]), "one": convolution([2])}
    )
    made = searched(path, monkeypatch)
    assert (made.agrees, made.float_layers, made.layers) == (True, 2, 4)
    assert not searched(path, monkeypatch, least=1).agrees


def test_a_refusal_names_its_cause_and_leaves_the_old_file(tmp_path):
    model, out = real("models/classify/mobilenet_v1_0.25_224_1_metadata_1.tflite"), tmp_path / "8.tflite"
    pictures = sorted(real("eval/imagenet200").glob("*.JPEG"))[:4]
    out.write_bytes(b"old")
    cases = {
        "quantised already": (real("models/classify/mobilenet_v1_0.25_224_quant.tflite"), *pictures),
        "at least 4 different files": (model, *pictures[:2] * 2),
        "Nothing was written": (model, *pictures, "--min-agreement=1"),
    }
    for words, arguments in cases.items():
        done = quantize(*arguments, "--out", out)
        assert (done.returncode, out.read_bytes()) == (1, b"old") and words in done.stderr, done.stderr
    assert "would overwrite" in quantize(model, *pictures, "--out", model).stderr


def box(score, number=0, left=0.0):
    return {"class": number, "score": score, "box": [left, 0, left + 0.2, 0.2]}


@pytest.mark.parametrize(
    ("theirs", "expected"),
    [
        ([box(0.8), box(0.1, 1)], 1),
        ([box(0.4)], 2 / 3),
        ([box(0.8, 1)], 0),
        ([box(0.8, left=0.1)], 0),
        ([box(0.8), box(0.8, left=0.5)], 2 / 3),
        ([], 0),
    ],
)
def test_boxes_agree_by_the_scores_that_they_share(theirs, expected):
    assert agreement("detect", 0.5, [({"detections": [box(0.8)]}, {"detections": theirs})]) == pytest.approx(expected)


def test_nothing_found_is_no_agreement_and_large_values_hide_no_small_ones():
    assert agreement("detect", 0.5, [({"detections": []}, {"detections": [box(0.1)]})]) is None
    rows = np.tile(np.float32([300, 200, 50, 50, 0.9]), (1, 100, 1))
    lost = rows * np.float32([1, 1, 1, 1, 0])
    assert agreement("tensors", 0, [({"outputs": {"y": rows}}, {"outputs": {"y": lost}})]) < 0.9
    assert agreement("tensors", 0, [({"outputs": {"y": rows}}, {"outputs": {"y": rows * np.nan}})]) == 0

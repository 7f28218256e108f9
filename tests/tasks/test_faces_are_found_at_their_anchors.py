"""Models in each family's shapes, which give one find at one anchor. The places follow from its formula."""

import math

import numpy as np
import pytest

import inferd
from tests.support import onnx_models, tflite

SIDE = 128
POINTS = [-1, -1, 1, -1, 0, 0, -1, 1, 1, 1]


def found(path, outputs, **keys):
    """The outputs are constant, but for a picture that is blank."""
    listed = ", ".join(f"float{list(values.shape)} {name}" for name, (values, _) in outputs.items())
    lines = "\n".join(f"{name} = Where(is_blank, {name}_idle, {name}_busy)" for name in outputs)
    graph = f"""g (float[1, 3, {SIDE}, {SIDE}] x) => ({listed}) {{
        most = ReduceMax<keepdims=0, axes=[2, 3]>(x)
        least = ReduceMin<keepdims=0, axes=[2, 3]>(x)
        spans = Sub(most, least)
        span = ReduceMax<keepdims=0>(spans)
        is_blank = Less(span, one)
        {lines} }}"""
    weights = {"one": np.float32(1)}
    for name, (busy, idle) in outputs.items():
        weights |= {f"{name}_busy": busy, f"{name}_idle": idle}
    picture = tflite.picture(size=(SIDE, SIDE), boxes=[("red", (0.25, 0.25, 0.75, 0.75))], format="PNG")
    (one,) = inferd.load(onnx_models.save(path, graph, weights), **keys).infer(picture)["detections"]
    points = [(point["x"] * SIDE, point["y"] * SIDE) for point in one.get("keypoints", ())]
    return one, [side * SIDE for side in one["box"]], np.array(points)


def output(rows, idle, at=None, busy=None):
    quiet = np.tile(np.float32(idle), (1, rows, 1))
    loud = quiet.copy()
    if at is not None:
        loud[0, at] = busy
    return loud, quiet


def test_scrfd(tmp_path):
    outputs = {}
    for stride in (8, 16, 32):
        rows, at = 2 * (SIDE // stride) ** 2, 2 * (3 * 8 + 4) + 1 if stride == 16 else None  # the cell at 64, 48
        outputs[f"score{stride}"] = output(rows, [0], at, [0.9])
        outputs[f"box{stride}"] = output(rows, [1] * 4, at, [1, 2, 3, 4])
        outputs[f"points{stride}"] = output(rows, [0] * 10, at, POINTS)
    face, box, points = found(tmp_path / "m.onnx", outputs)
    assert (face["score"], box) == (pytest.approx(0.9), pytest.approx([48, 16, 112, 112], abs=0.1))
    assert points == pytest.approx(np.reshape(POINTS, (5, 2)) * 16 + (64, 48), abs=0.1)


def test_retinaface(tmp_path):
    rows, at = 2 * (256 + 64 + 16), 2 * 256 + 2 * (3 * 8 + 4)  # the anchor of 64 pixels at 72, 56
    outputs = {
        "boxes": output(rows, [0] * 4, at, [-1.25, 0, 0, math.log(0.5) / 0.2]),
        "logits": output(rows, [5, -5], at, [0, math.log(9)]),
        "points": output(rows, [0] * 10, at, POINTS),
    }
    face, box, points = found(tmp_path / "m.onnx", outputs)
    assert (face["score"], box) == (pytest.approx(0.9, abs=1e-3), pytest.approx([32, 40, 96, 72], abs=0.1))
    assert points == pytest.approx(np.reshape(POINTS, (5, 2)) * 6.4 + (72, 56), abs=0.1)


def test_ultraface(tmp_path):
    rows, at = 3 * 256 + 2 * 64 + 2 * 16 + 3 * 4, 3 * 256 + 2 * (3 * 8 + 4) + 1  # the anchor of 48 pixels at 72, 56
    outputs = {"logits": output(rows, [5, -5], at, [0, math.log(9)]), "boxes": output(rows, [0] * 4, at, [0, 5, 0, 0])}
    assert found(tmp_path / "m.onnx", outputs)[1] == pytest.approx([48, 56, 96, 104], abs=0.1)


def test_picodet(tmp_path):
    outputs = {}
    for stride in (8, 16, 32, 64):
        rows, at = (SIDE // stride) ** 2, 3 * 8 + 4 if stride == 16 else None  # the cell whose centre is 72, 56
        outputs[f"cls{stride}"] = output(rows, [0] * 3, at, [0, 0, 0.9])
        outputs[f"sides{stride}"] = output(rows, [0] * 32, at, 30 * np.eye(8)[[1, 2, 3, 1]].ravel())
    thing, box, _ = found(tmp_path / "m.onnx", outputs, decoder="picodet")
    assert (thing["class"], box) == (2, pytest.approx([56, 24, 120, 72], abs=0.1))

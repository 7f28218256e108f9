import json

import numpy as np
import pytest
from msgspec.structs import replace

import inferd
from inferd.core.devices import CPU
from inferd.core.jobs import Form
from inferd.engine import describing
from inferd.engine.engine import Engine
from inferd.ipc.messages import Open, Run
from inferd.manifest.local import Accelerators, Limits
from inferd.manifest.models import ModelSpec
from inferd.offline.models import bundled
from inferd.runtimes import open_accelerator
from tests.support.tflite import canned, picture
from tests.tasks.families import (
    BOX,
    CELLS,
    CENTERED,
    ROW,
    SIDE,
    SQUARE,
    STRIDES,
    area,
    detections,
    detector_metadata,
    network,
    notes,
    one,
)

LOGIT = np.log(9)  # of 0.9


def yolo(path, finished, extra, task, unit=1, more=(), **said):
    """BOX as class 1 of 2 with the fields `extra`, and a weaker twin that a raw table must suppress."""
    if finished:
        table = np.zeros((50, 6 + len(extra)))
        table[0] = [*(CENTERED if task == "obb" else np.array(BOX)) * unit, 0.9, 1, *extra]
    else:
        table = np.zeros((CELLS, 6 + len(extra)))
        table[:2] = [[*CENTERED * unit, 0, score, *extra] for score in (0.8, 0.9)]
    outputs = [[table if finished else table.T], *more]
    return inferd.load(canned(path, outputs, "float32", SIDE, notes(task, 2, end2end=finished, **said)))


@pytest.mark.parametrize("unit", [1, SIDE])
@pytest.mark.parametrize("length", [1, 50, 300])
def test_an_end_to_end_export_of_any_length(path, unit, length):
    table = np.zeros((1, length, 6))
    table[0, 0] = [*np.multiply(BOX, unit), 0.9, 7]
    model = inferd.load(canned(path, [table], "float32", SIDE))
    assert detections(model) == one(7)
    assert detections(model, classes=[6]) == detections(model, threshold=0.95) == []


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize(("unit", "point_unit"), [(1, 1), (SIDE, SIDE), (1, SIDE)])
def test_keypoints_follow_their_box(path, finished, unit, point_unit):
    extra = [0.25 * point_unit, 0.5 * point_unit, 0.75, 0.75 * point_unit, point_unit, 1.02]
    model = yolo(path, finished, extra, "pose", unit, kpt_shape=[2, 3], kpt_names={0: ["head", "tail"]})
    assert detections(model) == one(1)
    assert model.infer(picture(size=(SIDE, 2 * SIDE)))["detections"][0]["keypoints"] == [
        {"name": "head", "x": 0.0, "y": 0.5, "score": 0.75},
        {"name": "tail", "x": 1.0, "y": 1.0, "score": 1.0},
    ]


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("planar", [False, True])
def test_an_instance_in_two_parts_has_one_outline_inside_its_box(path, finished, planar):
    planes = np.full((24, 24, 2), -1.0)
    planes[14:18, :10, 1] = planes[20:22, 12:16, 1] = 1  # the first reaches six cells out of the box
    model = yolo(path, finished, [0, 2], "segment", more=[[planes.transpose(2, 0, 1) if planar else planes]])
    assert detections(model) == one(1)
    polygon = model.infer(SQUARE)["detections"][0]["polygon"]
    assert area(polygon) * 24**2 == pytest.approx(4 * 4 + 2 * 4, abs=1)
    assert np.min(polygon, axis=0).tolist() == pytest.approx([0.25, 14 / 24], abs=1e-3)
    assert detections(model, threshold=0.95) == []


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("unit", [1, SIDE])
def test_a_turned_box_is_a_polygon(path, finished, unit):
    (found,) = yolo(path, finished, [np.pi / 2], "obb", unit).infer(SQUARE)["detections"]
    assert found["box"] == list(BOX)
    assert found["polygon"] == [[0.75, 0.5], [0.75, 1.0], [0.25, 1.0], [0.25, 0.5]]


def test_turned_boxes_side_by_side_both_stay(path):
    table = np.zeros((CELLS, 6))
    table[:3] = [[48 + shift, 48 - shift, 80, 6, score, np.pi / 4] for shift, score in ((0, 0.9), (7, 0.8), (0.2, 0.7))]
    model = inferd.load(canned(path, [[table.T]], size=SIDE, packed=notes("obb", 1)))
    assert [score for _, score, _ in detections(model)] == [0.9, 0.8]


def test_yolox_is_read_from_its_grid_with_the_picture_at_top_left(path):
    table = np.zeros((1, CELLS, 4 + 1 + 3))
    table[0, ROW] = [1, 0.5, np.log(3), np.log(3), 0.95, 0, 0.7, 0.95]
    model = inferd.load(network(path, {"output": table}))
    assert detections(model) == one(2)
    assert detections(model, classes=[1]) == one(1, 0.665)
    assert model.infer(picture(size=(SIDE * 3 // 4, SIDE)))["detections"][0]["box"] == [0.3333, 0.5, 1, 1]


def distances(bins):
    """From the centre of the cell ROW to BOX's sides: 1, 1.5, 2 and 1.5 cells."""
    table = np.full((CELLS, 4, bins), -12.0)
    table[ROW, 0, 1] = table[ROW, 1, 1:3] = table[ROW, 2, 2] = table[ROW, 3, 1:3] = 0
    return table.reshape(1, CELLS, -1)


@pytest.mark.parametrize("joined", [False, True])
def test_nanodet(path, joined):
    scores = np.zeros((1, CELLS, 32))
    scores[0, ROW, 3] = 0.9
    outputs = {
        f"{kind}_pred_stride_{stride}": part
        for kind, table in (("dis", distances(8)), ("cls", scores))
        for stride, part in zip(STRIDES, np.split(table, [144, 180], axis=1), strict=True)
    }
    file = network(path, {"output": np.dstack([scores, distances(8)])} if joined else outputs)
    assert detections(inferd.load(file, labels=list(map(str, range(32))))) == one(3)


@pytest.mark.parametrize("order", [(0, 1), (1, 0), (2, 0, 1), (1, 0, 2)])
def test_the_split_yolo_for_a_coral(path, order):
    logits = np.full((1, CELLS, 17), -4.0)
    logits[0, ROW, 3] = LOGIT
    parts = [(logits, "int8", (8 / 255, 0)), (distances(16), "int8", (0.1, 0))]
    parts.append((logits.max(axis=2, keepdims=True), "int8", (8 / 255, 0)))
    assert detections(inferd.load(canned(path, [parts[at] for at in order], "int8", SIDE), task="detect")) == one(3)


def test_yunet_in_any_order(path):
    tables = [np.zeros((1, CELLS, fields)) for fields in (10, 1, 4, 1)]
    tables[0][0, ROW, :2], tables[2][0, ROW] = (1, 2), [1, 0.5, np.log(3), np.log(3)]
    tables[1][0, ROW] = tables[3][0, ROW] = 0.95
    model = inferd.load(
        canned(path, [part for each in tables for part in np.split(each, [144, 180], 1)], "float32", SIDE)
    )
    assert detections(model) == one(0)
    assert model.infer(SQUARE)["detections"][0]["keypoints"][0] == {"name": "right_eye", "x": 0.5, "y": 1.0}


def test_a_detr_with_post_processing_gets_its_second_input(path):
    outputs = {"labels": [[4, 5]], "boxes": [np.multiply([BOX, BOX], SIDE)], "scores": [[0.1, 0.9]]}
    model = inferd.load(network(path, outputs, size_input=True))
    assert detections(model) == one(5)
    with bundled("model", ModelSpec(file=str(path.with_suffix(".onnx")))) as bundle:
        engine = Engine(open_accelerator(Open(CPU, Accelerators(), Limits(), "")))
        engine.load(bundle)
        _, in_session = engine.run(Run(bundle.id, Form.FILE, None, session=1), SQUARE)
    assert json.loads(in_session) == model.infer(SQUARE)


@pytest.mark.parametrize(
    ("names", "classes", "keys"),
    [
        (("logits", "pred_boxes"), 92, {}),
        (("labels", "dets"), 91, {}),
        (("logits", "pred_boxes"), 3, {"decoder": "rt_detr"}),
    ],
)
def test_a_detr_without_it(path, names, classes, keys):
    logits = np.full((1, 100, classes), -20.0)
    logits[0, 7, 1] = LOGIT
    if classes == 92:
        logits[..., -1] = 0
    file = network(path, dict(zip(names, (logits, np.tile(CENTERED, (1, 100, 1))), strict=True)))
    assert detections(inferd.load(file, **keys)) == one(1)


@pytest.mark.parametrize("fields", [[0, 0.9, 0], [0.9, 1]])
def test_ultralytics_rt_detr(path, fields):
    table = np.zeros((1, 300, 4 + len(fields)))
    table[0, 5] = [*CENTERED, *fields]
    packed = notes("detect", 3, description="Ultralytics RT-DETR-l model")
    assert detections(inferd.load(canned(path, [table], "float32", SIDE, packed), task="detect")) == one(1)


@pytest.mark.parametrize("sigmoid", [False, True])
def test_mediapipe_anchors_come_from_the_metadata(path, monkeypatch, refusal, sigmoid):
    metadata = {"DETECTOR_METADATA": detector_metadata([(0.5, 0.5, 1, 1), (0.25, 0.5, 0.5, 0.25)], 2, sigmoid)}
    describe = describing.describe
    monkeypatch.setattr(describing, "describe", lambda *file: replace(describe(*file), custom_metadata=metadata))
    scores = [[[5, -5], [5, LOGIT]]] if sigmoid else [[[1, 0], [1, 0.9]]]
    canned(path, [[[[0, 0, 0, 0], [10, 5, 5 * np.log(2), 0]]], scores], packed={"labels.txt": "background\ncar"})
    assert detections(inferd.load(path, task="detect")) == one(1)
    metadata["DETECTOR_METADATA"] = metadata["DETECTOR_METADATA"][:40]
    assert "DETECTOR_METADATA is damaged" in refusal(path, task="detect")


def test_fomo_joins_touching_cells_of_one_class(path):
    scores = np.zeros((1, 12, 12, 3))
    scores[0, 3, 3, 1], scores[0, 4, 4, 1], scores[0, 4, 5, 2], scores[0, 9, 9, 1] = 0.6, 0.9, 0.8, 0.7
    model = inferd.load(canned(path, [(scores, "int8", (1 / 256, -128))], "int8", SIDE), labels=["a", "b"])
    cells = [(1, 0.9, (3, 3, 5, 5)), (2, 0.8, (5, 4, 6, 5)), (1, 0.7, (9, 9, 10, 10))]
    assert detections(model) == [one(number, score, np.divide(box, 12))[0] for number, score, box in cells]
    assert model.infer(SQUARE)["detections"][0]["label"] == "a"


@pytest.mark.parametrize("planar", [False, True])
def test_a_heatmaps_peak_is_its_keypoint(path, planar):
    maps = np.zeros((24, 24, 2))
    maps[5, 11, 0], maps[17, 2, 1] = 0.75, 0.25
    canned(path, [[maps.transpose(2, 0, 1) if planar else maps]], size=SIDE)
    (pose,) = inferd.load(path, task="pose", labels=["head", "tail"]).infer(SQUARE)["poses"]
    assert pose == {
        "score": 0.5,
        "keypoints": [
            {"name": "head", "x": 0.4792, "y": 0.2292, "score": 0.75},
            {"name": "tail", "x": 0.1042, "y": 0.7292, "score": 0.25},
        ],
    }

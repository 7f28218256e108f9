import numpy as np
import pytest

import inferd
from inferd.engine.local import LocalModel
from inferd.manifest.models import ModelSpec
from inferd.offline.models import bundled
from inferd.tasks.decoders import DECODERS
from tests.support.tflite import canned
from tests.tasks.families import (
    BOX,
    CELLS,
    CENTERED,
    CENTERS,
    SIDE,
    SQUARE,
    blank_table,
    detections,
    network,
    notes,
    one,
)


def advice(path, **keys):
    with bundled("model", ModelSpec(file=str(path), **keys)) as bundle, LocalModel(bundle) as model:
        return model.info.advice


def finished(length=50):
    table = np.zeros((1, length, 6))
    table[0, 0] = [*BOX, 0.9, 1]
    return table


def test_two_families_that_fit_alike_need_a_decoder(path, refusal):
    canned(path, [finished()], size=SIDE)
    assert "set `decoder` to `yolo` or `yolo_end2end`" in refusal(path, labels=["a", "b"])
    assert detections(inferd.load(path, labels=["a", "b"], decoder="yolo_end2end")) == one(1)
    queries = {"logits": np.full((1, 300, 5), -9), "pred_boxes": np.zeros((1, 300, 4))}
    assert "`detr` or `rf_detr` or `rt_detr`" in refusal(network(path, queries))


@pytest.mark.parametrize("packed", [notes("detect", 5), notes("detect", 2, end2end=True), notes("segment", 2)])
def test_metadata_that_the_shapes_belie_needs_a_decoder(path, refusal, packed):
    canned(path, [np.zeros((1, 6, CELLS))], size=SIDE, packed=packed)
    assert "set `decoder` to `yolo`" in refusal(path)
    assert "outputs" in inferd.load(path, task="tensors").infer(SQUARE)


def test_a_named_decoder_must_exist_and_fit(path, refusal):
    canned(path, [np.zeros((1, 3 * CELLS, 85))], size=SIDE)
    assert "Did you mean `yolo`" in refusal(path, decoder="yoloz")
    assert "set `decoder` to `yolov5`, or" in refusal(path, decoder="yolo")


@pytest.mark.parametrize("score", [-6, 3, np.nan])
def test_scores_outside_0_to_1_fail_at_load(path, refusal, score):
    error = refusal(canned(path, [np.full((1, 7, CELLS), score)], size=SIDE))
    assert ("NaN" if np.isnan(score) else "outside 0 to 1") in error


def test_a_step_that_rounds_every_score_to_0_fails_at_load(path, refusal):
    canned(path, [(np.zeros((1, 84, CELLS)), "int8", (2.6, -128))], "int8", SIDE)
    assert "steps of 2.6, which rounds its scores to 0" in refusal(path)


def test_a_blank_picture_tells_52_classes_from_17_keypoints(path):
    table = blank_table(56)
    table[0, :4], table[0, 30] = CENTERED * SIDE, 0.9
    assert detections(inferd.load(network(path, {"output": [table.T]}))) == one(26)
    older = np.tile(np.insert(table, 4, 1, axis=1), (3, 1))  # as YOLOv5 lays it out
    assert detections(inferd.load(network(path, {"output": [older]}))) == one(26)
    table[:, 5::3], table[:, 6::3], table[0, 4] = CENTERS[:, :1], CENTERS[:, 1:], 0.9
    (person,) = inferd.load(network(path, {"output": [table.T]})).infer(SQUARE)["detections"]
    assert (person["class"], len(person["keypoints"])) == (0, 17)


@pytest.mark.parametrize(
    ("fields", "values", "decoder"),
    [([5, 6], CENTERS, "yolo_pose"), ([6], 0.4, "yolo_obb")],
)
def test_fields_that_are_no_classes_are_not_read_as_such(path, refusal, fields, values, decoder):
    table = blank_table(7)
    table[:, fields] = values
    file = network(path, {"output": [table.T]})
    assert f"`{decoder}`" in refusal(file).replace("decoder: ", "")
    assert detections(inferd.load(file, decoder=decoder)) == []


def test_a_yolov6_is_not_read_as_a_yolox_nor_the_reverse(path, refusal):
    table = blank_table(85)
    table[:, 4], table[0, :4], table[0, 8] = 1, CENTERED * SIDE, 0.9
    file = network(path, {"output": [table]})
    assert "`yolov5`" in refusal(file)
    assert detections(inferd.load(file, decoder="yolov5")) == one(3)
    table[:, :4] = 0.5
    assert "not placed" in refusal(network(path, {"output": [table]}), decoder="yolov5")


def test_corners_are_not_read_as_centres(path, refusal):
    table = blank_table(84)
    table[:, 2:4] += CENTERS
    assert "corners" in refusal(network(path, {"output": [table]}, softmax=True))


@pytest.mark.parametrize(
    ("dtype", "keys"),
    [
        ("uint8", {}),
        ("uint8", {"task": "detect"}),
        ("uint8", {"decoder": "yolo_end2end"}),
        ("uint8", {"labels": ["a", "b"]}),
        ("float32", {}),
        ("float32", {"normalize": {"std": 255}}),
    ],
)
def test_a_recognised_detector_detects_whatever_else_its_entry_says(path, dtype, keys):
    model = inferd.load(canned(path, [finished(300)], dtype, SIDE), **keys)
    assert detections(model) == one(1)
    blank = np.zeros((1, SIDE, SIDE, 3), dtype)
    assert "detections" in model.infer(blank) and "outputs" in model.infer(blank, outputs=[0])


def test_a_model_that_only_has_a_detectors_shape_is_refused_with_the_key_to_add(path):
    canned(path, [np.full((1, 10, 6), 0.5)], "float32", SIDE)
    with pytest.raises(inferd.InferenceError, match=r"class number.*`task: tensors`"):
        inferd.load(path)
    assert "outputs" in inferd.load(path, task="tensors").infer(np.zeros((1, SIDE, SIDE, 3), np.float32))


def test_logits_are_offered_a_softmax(path):
    assert advice(canned(path, [[[-3, 1]]]), task="classify") == {"activation": "softmax"}
    assert advice(path, task="classify", activation="softmax") == {}


@pytest.mark.parametrize("seed", range(4))
def test_any_shapes_are_served_or_refused_with_a_reason(path, seed):
    random = np.random.default_rng(seed)
    sizes = [1, 1, 2, 4, 5, 6, 7, 12, 17, 24, 32, 38, 56, 64, 85, 100, 144, CELLS, 3 * CELLS]
    for _ in range(40):
        rows = random.choice(sizes)
        shapes = [
            [
                (1, rows, random.choice(sizes)),
                (1, random.choice(sizes), rows),
                (rows,),
                (1, 24, 24, random.choice(sizes[:11])),
            ][kind]
            for kind in random.choice(4, random.choice([1, 1, 2, 3]), p=[0.5, 0.25, 0.05, 0.2])
        ]
        canned(path, [random.random(shape) for shape in shapes], "float32", SIDE)
        for keys in ({"task": "detect"}, {"decoder": str(random.choice(list(DECODERS)))}):
            try:
                found = detections(inferd.load(path, optimize=False, **keys), threshold=0.3)
            except inferd.InferenceError as error:
                found = []
                assert "report it" not in str(error), shapes
            assert all(0.3 <= score <= 1 and 0 <= min(box) <= max(box) <= 1 for _, score, box in found)

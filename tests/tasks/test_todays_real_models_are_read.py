"""Files that users brought, against what independent decoders measured."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

import inferd
from tests.support.accuracy import MAP_SETTINGS, iou, map50
from tests.tasks.families import area
from tests.tasks.test_published_results_hold import image, load, pixels


def spots(result, points):
    size = result["image"]["width"], result["image"]["height"]
    return np.multiply([(point["x"], point["y"]) for point in points], size)


def enclosed_pixels(polygon):
    """At 1080p. A rucksack is a hole in one mask, and on a canvas a slit narrower than the mask's cells leads to it."""
    mask = Image.new("L", (480, 270))
    ImageDraw.Draw(mask).polygon([(x * 480, y * 270) for x, y in polygon], 1)
    closed = mask.filter(ImageFilter.MaxFilter(3)).filter(ImageFilter.MinFilter(3))
    ImageDraw.floodfill(closed, (0, 0), 2)
    return area(polygon) * 1920 * 1080 + 16 * np.sum(np.array(closed) == 0)


@pytest.mark.parametrize(
    ("model", "score", "box"),
    [
        ("onnx/yolox_nano.onnx", 0.74, (34, 59, 387, 329)),
        ("onnx/nanodet_m_320.onnx", 0.76, (43, 44, 359, 340)),
        ("onnx/deimv2_hgnetv2_atto_coco.onnx", 0.86, (48, 34, 365, 337)),
        ("yolo_copyleft/yolov8n_int8.onnx", 0.93, (47, 36, 362, 335)),
        ("yolo_copyleft/yolov8n-seg_int8.onnx", 0.88, (51, 43, 364, 335)),
        ("yolo_copyleft/yolo26n_int8.onnx", 0.88, (47, 36, 364, 341)),
    ],
)
def test_each_finds_the_cat_and_the_four_people(model, score, box):
    loaded = load(model, threshold=0.4)
    found = loaded.infer(image("coral/cat.bmp"))
    cat = found["detections"][0]
    assert (cat["class"], cat["score"]) == (15, pytest.approx(score, abs=0.05))
    assert iou(pixels(found, cat["box"]), box) >= 0.9
    people = loaded.infer(image("street/peds_0.jpg"), classes=[0])["detections"]
    assert [person["score"] > 0.65 for person in people] == [True] * 4
    if "seg" in model:
        assert area(cat["polygon"]) * 512 * 341 == pytest.approx(62_600, rel=0.05)
        plain = load(model, threshold=0.4, optimize=False).infer(image("street/peds_0.jpg"), classes=[0])["detections"]
        for those, measure in ((plain, lambda polygon: area(polygon) * 1920 * 1080), (people, enclosed_pixels)):
            areas = [measure(each["polygon"]) for each in sorted(those, key=lambda each: each["box"])]
            assert areas == pytest.approx([142_000, 140_000, 166_000, 108_000], rel=0.05)


def test_a_yolo_calibrated_on_another_range_keeps_its_accuracy():
    loaded = load("yolo_copyleft/yolov8n_full_integer_quant_192", "ultralytics_metadata.yaml", **MAP_SETTINGS)
    assert map50(loaded.infer) >= 0.215 - 0.02


def test_yolo26_is_a_detector_that_gives_its_outputs_on_request():
    loaded = load("yolo_copyleft/yolo26n_int8", optimize=False)
    best = [(each["label"], each["score"] > 0.8) for each in loaded.infer(image("street/peds_0.jpg"))["detections"]]
    assert best[:5] == [("person", True)] * 4 + [("car", True)]
    assert loaded.infer(np.zeros((1, 640, 640, 3), np.float32), outputs=[0])["outputs"]["Identity"].shape == (1, 300, 6)


@pytest.mark.parametrize(
    ("model", "within"), [("yolo26_pose_256_qdq_int8.onnx", 15), ("yolov8n_pose_256_no_metadata", 30)]
)
def test_yolo_pose_finds_one_person(model, within):
    """The figures are the first model's."""
    found = load(f"yolo_copyleft/{model}").infer(image("coral/squat.bmp"))
    (person,) = found["detections"]
    assert (person["class"], person["score"]) == (0, pytest.approx(0.91, abs=0.05))
    assert iou(pixels(found, person["box"]), (104, 133, 363, 599)) > 0.9
    named = {point["name"]: point for point in person["keypoints"]}
    points = [named[name] for name in ("nose", "left_knee", "right_knee", "left_ankle", "right_ankle")]
    wanted = [(293, 196), (293, 396), (204, 411), (252, 507), (156, 555)]
    assert np.abs(spots(found, points) - wanted).max() <= within
    assert all(0.5 < point["score"] <= 1 for point in points)


def test_yunet_agrees_with_opencv():
    loaded = load("onnx/yunet_n_dynamic.onnx")
    found = loaded.infer(image("coral/face.jpg"))
    boxes = sorted(pixels(found, each["box"]).tolist() for each in found["detections"])
    wanted = [(6, 102, 49, 160), (132, 83, 222, 206), (258, 48, 350, 168), (440, 119, 490, 183)]
    assert np.abs(np.subtract(boxes, wanted)).max() <= 2
    found = loaded.infer(image("coral/grace_hopper.bmp"))
    (face,) = found["detections"]
    assert face["score"] == pytest.approx(0.88, abs=0.02)
    landmarks = [(224, 197), (305, 194), (264, 237), (234, 277), (303, 274)]
    assert np.abs(spots(found, face["keypoints"]) - landmarks).max() <= 2


def test_fomo_counts_the_faces():
    assert len(load("detect/fomo_face_detection").infer(image("coral/face.jpg"))["detections"]) == 4
    assert "mask" in load("detect/fomo_face_detection", task="segment").infer(image("coral/face.jpg"))


def test_the_four_output_blazeface_finds_the_face():
    found = load("detect/blazeface_front_128").infer(image("coral/grace_hopper.bmp"))
    (face,) = found["detections"]
    assert iou(pixels(found, face["box"]), (180, 142, 355, 347)) > 0.8


def test_heatmaps_are_a_pose():
    (pose,) = load("pose/movenet_heatmaps_192", optimize=False).infer(image("coral/squat.bmp"))["poses"]
    nose = pose["keypoints"][0]
    assert (nose["name"], int(nose["x"] * 48), int(nose["y"] * 48)) == ("nose", 27, 16)


def test_an_ultralytics_classifier_needs_no_normalize():
    best = load("yolo_copyleft/yolov8n-cls_int8").infer(image("coral/parrot.jpg"))["classes"][0]
    assert (best["class"], best["score"]) == (88, pytest.approx(0.94, abs=0.05))


def test_a_model_of_open_size_asks_for_one():
    with pytest.raises(inferd.InferenceError, match="add `size"):
        load("onnx/ch_PP-OCRv4_det_infer.onnx", task="segment").infer(image("coral/cat.bmp"))

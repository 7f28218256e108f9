"""Real models with `file:` alone, against what their publishers assert and what independent decoders measured."""

import csv
import io

import numpy as np
import pytest
from PIL import Image

import inferd
from tests.support.accuracy import MAP_SETTINGS, coco_pictures, iou, map50, mean_average_precision, top1
from tests.support.data import real

SSD = "detect/coco_ssd_mobilenet_v1_1.0_quant_2018_06_29"
YOLO11 = "yolo_copyleft/yolo11n_full_integer_quant_416"


def load(name, labels=None, **keys):
    file = name if name.endswith(".onnx") else f"{name}.tflite"
    return inferd.load(real(f"models/{file}"), labels=labels and real(f"labels/{labels}"), **keys)


def image(name):
    return real(f"images/{name}").read_bytes()


def pixels(result, box):
    return np.multiply(box, [result["image"]["width"], result["image"]["height"]] * 2)


@pytest.mark.parametrize(
    ("model", "picture", "number", "within", "score"),
    [
        ("mobilenet_v1_0.25_128_quant", "coral/cat.bmp", 283, 3, 0.25),
        ("mobilenet_v1_0.5_160_quant", "coral/cat.bmp", 286, 3, 0.51),
        ("mobilenet_v2_1.0_224_quant", "coral/cat.bmp", 286, 3, 0.7),
        ("mobilenet_v2_1.0_224_quant", "coral/grace_hopper.bmp", 653, 1, 0.8),
        ("mobilenet_v2_1.0_224_inat_bird_quant", "coral/bird.bmp", 659, 1, 0.5),
        ("mobilenet_v2_1.0_224_inat_bird_quant", "coral/parrot.jpg", 923, 1, 0.66),
        ("keras_lstm_mnist_ptq", "coral/mnist_nine.bmp", 9, 1, 0.99),
        ("mobilenet_v1_0.25_224_quant", "tflite_support/burger.jpg", 934, 1, 0.95),
    ],
)
def test_classifiers(model, picture, number, within, score):
    loaded = load(f"classify/{model}", max_results=within)
    found = loaded.infer(image(picture))
    assert {each["class"]: each["score"] for each in found["classes"]}[number] >= score
    assert loaded.infer(image(picture)) == found


def test_the_ssd_on_cats_and_dogs():
    found = load(SSD).infer(image("tflite_support/cats_and_dogs.jpg"), threshold=0.45, max_results=4)
    for label, score, x, y, width, height in [
        ("cat", 0.64, 54, 396, 393, 196),
        ("cat", 0.61, 602, 157, 394, 447),
        ("cat", 0.56, 260, 394, 180, 209),
        ("dog", 0.50, 389, 197, 278, 409),
    ]:
        overlaps = [iou(pixels(found, each["box"]), (x, y, x + width, y + height)) for each in found["detections"]]
        best = found["detections"][np.argmax(overlaps)]
        assert (best["label"], best["score"]) == (label, pytest.approx(score, abs=0.05))
        assert max(overlaps) > 0.85


@pytest.mark.parametrize(
    ("model", "labels", "floor", "cat"),
    [
        (SSD, None, 0.345, (29, 39, 377, 347)),
        ("detect/ssd_mobilenet_v2_fpnlite_10_256_int8", "coco80_with_background.txt", 0.313 - 0.02, (46, 48, 379, 332)),
        ("yolo_copyleft/yolov8n_int8_224", None, 0.354 - 0.02, (46, 35, 363, 339)),
        (YOLO11, None, 0.451 - 0.02, (54, 38, 358, 334)),
        ("onnx/yolox_nano.onnx", "coco80.txt", 0.486 - 0.02, (34, 59, 387, 329)),
        ("yolo_copyleft/yolov5n-int8", "coco80.txt", 0.463 - 0.02, (31, 33, 387, 343)),
        pytest.param(
            "yolo_copyleft/yolov5n-fp16", "coco80.txt", 0.493 - 0.02, (28, 37, 397, 336), marks=pytest.mark.slow
        ),
    ],
)
def test_detectors_reach_their_map50(model, labels, floor, cat):
    loaded = load(model, labels, **MAP_SETTINGS)
    found = loaded.infer(image("coral/cat.bmp"))
    best = found["detections"][0]
    assert best["label"] == "cat"
    assert iou(pixels(found, best["box"]), cat) >= 0.8
    published = load(model, labels, optimize=False).infer(image("coral/cat.bmp"), threshold=0.05)["detections"][0]
    assert published["score"] > (0.7 if model == SSD else 0.5)
    assert best["score"] > published["score"] - 0.1, "less padding moves a score, either way"
    reached = map50(loaded.infer)
    print(f"{model}: mAP50 {reached:.3f}")
    assert reached >= floor


def test_the_scorer_counts_misses_and_repeats():
    one, two = (0, 0, 0.5, 0.5), (0.5, 0.5, 1, 1)
    found = [{"label": "a", "score": score, "box": box} for score, box in ((0.9, one), (0.8, one), (0.7, two))]
    truth = [("a", one), ("a", two), ("b", one)]
    assert mean_average_precision([(found, truth)]) == pytest.approx((51 + 50 * 2 / 3) / 101 / 2)


@pytest.mark.parametrize(("model", "measured"), [("v1_0.25_224_1_metadata_1", 100), ("v2_1.0_224_quant", 160)])
def test_classifiers_reach_their_top1(model, measured):
    reached = top1(load(f"classify/mobilenet_{model}").infer)
    print(f"{model}: top-1 {reached}")
    assert reached >= measured - 5


def test_visual_wake_words_reaches_its_target():
    model = load("mlperf_tiny/vww_96_int8", "vww.txt")
    right = [
        (model.infer(path.read_bytes())["classes"][0]["label"] == "person")
        == any(label == "person" and (box[2] - box[0]) * (box[3] - box[1]) > 0.005 for label, box in truth)
        for path, truth in coco_pictures()
    ]
    assert np.mean(right) >= 0.8


def test_blazeface():
    found = load("detect/face_detection_short_range").infer(image("coral/grace_hopper.bmp"))
    (face,) = found["detections"]
    assert face["score"] > 0.85
    assert iou(pixels(found, face["box"]), (180, 142, 355, 347)) > 0.75
    points = {point["name"]: point for point in face["keypoints"]}
    assert points["right_eye"]["x"] < points["nose"]["x"] < points["left_eye"]["x"]
    assert points["left_eye"]["y"] < points["nose"]["y"] < points["mouth"]["y"]


def test_the_traffic_model_asks_for_its_state_and_then_runs(refusal):
    state = {"raw_outputs/lstm_c": "raw_inputs/init_lstm_c", "raw_outputs/lstm_h": "raw_inputs/init_lstm_h"}
    assert f"state: {state}".replace("'", '"') in refusal(real("models/detect/traffic_model.tflite"))
    model = load("detect/traffic_model", "traffic_label_map.pbtxt", state=state, threshold=0.3)
    best = model.infer(image("traffic_frames/0001.bmp"))["detections"][0]
    assert (best["class"], best["score"]) == (1, pytest.approx(0.41, abs=0.06))
    assert best["label"] == real("labels/traffic_label_map.pbtxt").read_text().split('"')[3]


def test_deeplab_on_the_bird():
    model = load("segment/deeplabv3_mnv2_dm05_pascal_quant", "pascal_voc_segmentation_labels.txt")
    found = model.infer(image("coral/bird_segmentation.bmp"))
    mask = np.array(Image.open(io.BytesIO(found["mask"])))
    equal = np.sum(mask == np.array(Image.open(real("images/coral/bird_segmentation_mask.bmp"))))
    assert equal / (2 * mask.size - equal) > 0.90
    assert {each["label"] for each in found["segments"][:2]} == {"background", "bird"}


def test_deeplab_against_its_golden_mask():
    found = load("segment/deeplabv3").infer(image("tflite_support/segmentation_input_rotation0.jpg"))
    golden = np.array(Image.open(real("images/tflite_support/segmentation_golden_rotation0.png")))
    assert np.mean(np.array(Image.open(io.BytesIO(found["mask"]))) * 10 != golden) < 0.01


def test_movenet_against_its_reference():
    (pose,) = load("pose/movenet_single_pose_lightning_ptq").infer(image("coral/squat.bmp"))["poses"]
    with real("eval/movenet_single_pose_lightning_ptq_reference.csv").open() as file:
        errors = [
            max(abs(ours[axis] - float(theirs[f"keypoint_{axis}"])) for axis in "xy")
            for ours, theirs in zip(pose["keypoints"], csv.DictReader(file), strict=True)
            if min(ours["score"], float(theirs["keypoint_score"])) > 0.4
        ]
    assert len(errors) >= 8
    assert max(errors) <= 0.04


@pytest.mark.parametrize(
    ("model", "similarities"),
    [("v1_1.0_224_quant_embedding_extractor", [0.966, 0.463]), ("v2_035_96_embedder_with_metadata", [0.863, 0.408])],
)
def test_embeddings_put_like_with_like(model, similarities):
    loaded = load(f"embed/mobilenet_{model}")
    names = ("tflite_support/burger.jpg", "tflite_support/burger_crop.jpg", "coral/cat.bmp")
    vectors = np.array([loaded.infer(image(name))["embedding"] for name in names])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    assert vectors[1:] @ vectors[0] == pytest.approx(similarities, abs=0.06)


def test_file_alone_is_a_complete_entry():
    keys = {"classify": "classes", "detect": "detections", "yolo_copyleft": "detections", "pose": "poses"}
    keys |= {"segment": "segments", "embed": "embedding"}
    paths = {path: key for folder, key in keys.items() for path in real(f"models/{folder}").glob("*.tflite")}
    classifiers = ("mlperf_tiny/vww_96_int8", "mlperf_tiny/pretrainedResnet_quant", "yolo_copyleft/yolov8n-cls_int8")
    paths |= {real(f"models/{name}.tflite"): "classes" for name in classifiers}
    paths = {path: key for path, key in paths.items() if not path.name.startswith(("traffic", "textclassifier"))}
    assert len(paths) == 30
    for path, key in paths.items():
        with inferd.load(path) as model:
            assert len(model.infer(image("coral/grace_hopper.bmp"), threshold=0.1)[key]), path.name

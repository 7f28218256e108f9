import json
from pathlib import Path

import numpy as np
import pytest
import yaml

from inferd.evaluation.dataset import TrueBox
from tests.evaluation.test_metrics_agree_with_their_references import coco_map50
from tests.support import tflite
from tests.support.data import real
from tests.support.tensor_models import npy
from tests.support.tflite_graph import Graph

PAINTS = {"red": (200, 20, 20), "green": (20, 200, 20), "blue": (20, 20, 200)}


def save(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.fixture
def score(cli):
    tflite.colour_classifier(Path("paint.tflite"), labels=tflite.COLOURS)

    def score(*arguments, exit_code=0):
        return json.loads(cli("eval", *arguments, "--json", exit_code=exit_code).stdout)

    return score


@pytest.fixture
def folders(cli):
    """Ten pictures of each colour, and in `red` a blue one besides."""
    for colour, paint in PAINTS.items():
        for number in range(10):
            save(f"set/{colour}/{number}.jpg", tflite.picture(tuple(value + number for value in paint)))
    save("set/red/odd.jpg", tflite.picture(PAINTS["blue"]))


def test_top1_from_folders_names_the_worst_class_and_file(cli, score, folders):
    Path("set/green").rename("set/1")
    Path("set/blue").rename("set/BLUE")
    for litter in ("set/.DS_Store", "set/red/Thumbs.db", "set/red/._0.jpg", "set/README.md"):
        save(litter, b"\0")
    found = score("paint.tflite", "set")
    assert (found["metric"], found["count"], found["score"]) == ("top1", 31, pytest.approx(30 / 31, abs=1e-6))
    assert found["classes"]["red"] == {"score": pytest.approx(10 / 11, abs=1e-6), "count": 11}
    shown = cli("eval", "paint.tflite", "set").stdout
    assert "top-1 0.968 on 31 files" in shown and "set/red/odd.jpg  red, taken for blue" in shown


@pytest.mark.parametrize(
    "table",
    [
        "red/0.jpg,red\nblue/0.jpg,blue\nred/odd.jpg,red\n",
        "\ufeffFile;Label\r\n\r\nred\\0.jpg;Red\r\nblue\\0.jpg;BLUE\r\nodd.jpg;red\r\n;\r\n",
        "My labels\nlabel\tfile\tnote\n0\tred/0.jpg\tx\n2.0\tblue/0.jpg\ty\n0\tred/odd.jpg\tz\n",
        'sep=,\n"red/0.jpg", "red"\n"blue/0.jpg", "blue"\n"red/odd.jpg", "red"',
        "red/0.jpg 0\nblue/0.jpg 2\nred/odd.jpg 0\n",
    ],
)
def test_a_table_scores_the_same_however_it_was_saved(score, folders, table):
    save("set/labels.csv", table)
    found = score("paint.tflite", "set/labels.csv")
    assert (found["count"], found["score"]) == (3, pytest.approx(2 / 3, abs=1e-6))


def test_unknown_labels_and_unreadable_files_are_named_and_fail_it(score, folders):
    save("set/bleu/0.jpg", tflite.picture("blue"))
    save("set/green/cut.jpg", b"\xff\xd8\xff")
    found = score("paint.tflite", "set", exit_code=1)
    unknown, unreadable = found["problems"]
    assert found["count"] == 31 and "'bleu' (did you mean 'blue'?)" in unknown and "set/green/cut.jpg" in unreadable


def test_against_tells_a_real_difference_from_chance(score, folders):
    tflite.colour_classifier(Path("same.tflite"), "float32", tflite.COLOURS)
    tflite.colour_classifier(Path("swapped.tflite"), labels=tflite.COLOURS[::-1])
    assert not score("paint.tflite", "set", "--against", "same.tflite")["significant"]
    found = score("paint.tflite", "set", "--against", "swapped.tflite")
    assert found["significant"] and found["against"]["score"] == pytest.approx(11 / 31, abs=1e-6)


def test_find_recovers_a_channel_order(score, folders):
    tflite.colour_classifier(Path("bgr.tflite"), "float32", tflite.COLOURS[::-1])
    found = score("bgr.tflite", "set", "--find")
    assert found["entry"] == {"file": str(Path("bgr.tflite").absolute()), "channels": "bgr"}
    assert found["score"] == pytest.approx(30 / 31, abs=1e-6)


@pytest.mark.slow
def test_find_recovers_shufflenets_recipe_and_its_entry_scores_as_it_said(score):
    model, pictures = real("models/onnx/shufflenet-v2-12-int8.onnx"), real("eval/imagenet200")
    found = score(model, pictures, "--find")
    entry = found["entry"]
    assert entry["normalize"] == {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
    assert (entry["resize"], entry.get("channels", "rgb"), entry["activation"]) == ("crop", "rgb", "softmax")
    save("m.yaml", yaml.dump({"version": 1, "models": {"found": entry}}))
    assert score("--manifest", "m.yaml", "found", pictures)["score"] == found["score"] > 0.78


@pytest.mark.parametrize("layout", ["yolo", "ultralytics", "coco"])
def test_map50_is_the_same_from_each_layout(score, layout):
    """The detector finds both red boxes, and one of the two blue ones."""
    painted = {"a": [("red", (0.1, 0.1, 0.5, 0.5)), ("blue", (0.6, 0.6, 0.9, 0.9))], "b": [("red", (0.2, 0.5, 0.9, 1))]}
    truths = painted | {"c": [("blue", (0.2, 0.2, 0.4, 0.4))], "empty": []}
    pictures, labels = {"ultralytics": ("set/valid/images", "set/valid/labels")}.get(
        layout, ("set/images", "set/labels")
    )
    numbers = {"red": 0, "blue": 2} if layout == "yolo" else {"blue": 0, "red": 1}
    coco = {"images": [], "annotations": [], "categories": [{"id": 7 + i, "name": n} for n, i in numbers.items()]}
    for name, boxes in truths.items():
        save(f"{pictures}/{name}.jpg", tflite.picture(size=(200, 100), boxes=painted.get(name, ())))
        coco["images"].append({"id": name, "file_name": f"{name}.jpg", "width": 200, "height": 100})
        lines = ""
        for colour, (x0, y0, x1, y1) in boxes:
            lines += f"{numbers[colour]} {(x0 + x1) / 2} {(y0 + y1) / 2} {x1 - x0} {y1 - y0}\r\n"
            box = [x0 * 200, y0 * 100, (x1 - x0) * 200, (y1 - y0) * 100]
            coco["annotations"].append({"image_id": name, "category_id": 7 + numbers[colour], "bbox": box})
        if lines and layout != "coco":
            save(f"{labels}/{name}.txt", "\ufeff" + lines)
    if layout == "coco":
        save("set/annotations/instances.json", json.dumps(coco))
    elif layout == "ultralytics":
        save("set/data.yaml", "val: ../valid/images\nnames: [Blue, red]\n")
    found = score("colours.tflite", "set", "--threshold", "0.99")
    assert (found["metric"], found["count"]) == ("map50", 4)
    assert found["score"] == pytest.approx((1 + 51 / 101) / 2, abs=1e-6)


def test_boxes_in_pixels_are_refused_with_their_line(cli):
    save("set/images/a.jpg", tflite.picture())
    save("set/labels/a.txt", "0 0.5 0.5 0.1 0.1\n0 32 24 10 10\n")
    error = cli("eval", "colours.tflite", "set", exit_code=1).stderr
    assert "line 2 of" in error and "Divide pixels" in error


def test_a_real_detectors_map50_is_what_pycocotools_makes_of_its_answers(cli, score):
    model, folder = real("models/yolo_copyleft/yolov8n_int8_224.tflite"), real("eval/coco_val128")
    entry = {"file": str(model), "threshold": 0.05, "max_results": 100}
    save("m.yaml", yaml.dump({"version": 1, "models": {"yolo": entry}}))
    truths, detections = [], []
    for reply in cli("infer", "--manifest", "m.yaml", "yolo", folder / "images").replies:
        labels = folder / "labels" / Path(reply["id"]).with_suffix(".txt").name
        rows = np.array(labels.read_text().split() if labels.exists() else [], float).reshape(-1, 5)
        truths.append([TrueBox(int(c), (x - w / 2, y - h / 2, x + w / 2, y + h / 2)) for c, x, y, w, h in rows])
        detections.append([(each["class"], each["score"], each["box"]) for each in reply["detections"]])
    assert score(model, folder)["score"] == pytest.approx(coco_map50(truths, detections), abs=0.005)


def test_auc_and_a_threshold_that_parts_the_two_folders(score):
    graph = Graph()  # it rebuilds every input as zeros
    graph.output(graph.op("MUL", [graph.input("x", [1, 4]), graph.constant([0])], [1, 4]))
    graph.save("zeros.tflite")
    for folder, levels in {"Normal": (1, 2, 3, 6), "anomalous": (5, 7, 8, 9, 10)}.items():
        for level in levels:
            save(f"set/{folder}/{level}.npy", npy(np.full((1, 4), level, np.float32)))
    found = score("zeros.tflite", "set")
    assert (found["metric"], found["score"]) == ("auc", 19 / 20) and 6**2 < found["threshold"] < 7**2


def test_check_holds_a_model_to_its_least_accuracy(cli, score, folders):
    def check(evaluation, exit_code):
        save("m.yaml", f"version: 1\nmodels:\n  paint:\n    file: paint.tflite\n    evaluation: {evaluation}\n")
        return cli("check", "m.yaml", exit_code=exit_code)

    assert "top-1 0.968 on 31 files" in check("{dataset: set, min_accuracy: 0.9}", 0).stdout
    failed = check("{dataset: set, min_accuracy: 0.99}", 1)
    assert (
        failed.stderr.startswith("m.yaml:5: models.paint.evaluation.min_accuracy: is 0.99, but") and not failed.stdout
    )
    assert "does not exist" in check("{dataset: absent}", 2).stderr
    save("set/red/cut.jpg", b"\xff\xd8\xff")
    assert "cut.jpg" in check("{dataset: set}", 1).stderr

import json

import yaml

import inferd
from tests.support import tflite
from tests.support.docs import examples


def test_the_manifest_gives_the_result_shown(tmp_path):
    tflite.colour_classifier(tmp_path / "classifier.tflite")
    tflite.colour_detector(tmp_path / "detector.tflite")
    square = tflite.picture(size=(64, 64), boxes=[("red", (0.25, 0.25, 0.75, 0.75))], format="PNG")
    entries = yaml.safe_load(*examples("reference/models.md", "yaml"))["models"]
    results = {name: inferd.load(tmp_path / keys.pop("file"), **keys).infer(square) for name, keys in entries.items()}
    assert results["colours"]["classes"][0]["class"] == 0
    assert results["objects"] == json.loads(*examples("reference/models.md", "json"))


def test_each_label_file_gives_the_same_classes(path):
    files = examples("reference/models.md", "text")
    assert len(files) == 5
    for text in files:
        path.with_suffix(".txt").write_text(text)
        model = inferd.load(tflite.colour_classifier(path), labels=path.with_suffix(".txt"))
        assert tuple(each["label"] for each in model.infer(tflite.picture((200, 100, 0)))["classes"]) == tflite.COLOURS

import json
from pathlib import Path

import msgspec
import pytest
import yaml

from tests.support import tflite
from tests.support.cameras import clip

PAINTS = {"brick": (170, 60, 40), "Küche 2": (40, 160, 70), "sky": (70, 120, 220)}


def painted(paint, shade=0):
    return tflite.picture(tuple(value + shade * (place + 1) for place, value in enumerate(paint)))


@pytest.fixture
def teach(cli):
    """The embedding is a picture's mean colour."""
    tflite.colour_classifier(Path("mean.tflite"), "float32")
    for label, paint in PAINTS.items():
        Path("set", label).mkdir(parents=True)
        for shade in range(6):
            Path("set", label, f"{shade}.jpg").write_bytes(painted(paint, 2 * shade))

    def teach(*more, exit_code=0):
        return cli(
            "teach", "mean.tflite", "set", "--task", "embed", "--out", "paints.tflite", *more, exit_code=exit_code
        )

    return teach


def manifest_from(taught, streams=None, **keys):
    models = yaml.safe_load(taught.stdout[taught.stdout.index("models:") :])["models"]
    models["mean"] |= keys
    Path("m.yaml").write_text(yaml.dump({"version": 1, "models": models, "streams": streams or {}}))


def test_the_printed_entries_answer_as_a_classifier_does(cli, teach):
    taught = teach()
    assert "Cross-validated accuracy: 1.000" in taught.stdout
    manifest_from(taught, max_results=2, checks=[{"input": "new.jpg", "expect": "Küche 2"}])
    Path("new.jpg").write_bytes(painted(PAINTS["Küche 2"], 5))
    Path("sky.msgpack").write_bytes(msgspec.msgpack.encode({"image": Path("new.jpg").read_bytes(), "classes": ["sky"]}))
    plain, chosen = cli("infer", "--manifest", "m.yaml", "mean", "new.jpg", "sky.msgpack").replies
    assert plain["image"] == {"width": 64, "height": 48} and len(plain["classes"]) == 2 and "head_keys" not in plain
    assert plain["classes"][0]["label"] == "Küche 2" and plain["classes"][0]["score"] > 0.7
    assert [each["label"] for each in chosen["classes"]] == ["sky"]
    assert "mean: ok (classify, ran on the CPU, 1 check passed)" in cli("check", "m.yaml").stdout
    assert json.loads(cli("eval", "--manifest", "m.yaml", "mean", "set", "--json").stdout)["score"] == 1


def test_the_head_answers_for_a_video_too(cli, teach):
    manifest_from(teach())
    replies = cli("infer", "--manifest", "m.yaml", "mean", clip(Path("sky.mp4"), [painted(PAINTS["sky"])] * 2)).replies
    assert [reply["classes"][0]["label"] for reply in replies] == ["sky"] * 2


def test_a_class_that_the_head_lacks_fails_at_load(cli, teach):
    manifest_from(teach(), classes=["bricks"])
    assert "the nearest is 'brick'" in cli("check", "m.yaml", exit_code=1).stderr


def test_it_warns_of_classes_that_it_confuses_and_names_what_it_left_out(teach):
    Path("set/tile").mkdir()
    for shade in range(6):
        Path(f"set/tile/{shade}.jpg").write_bytes(painted(PAINTS["brick"], 2 * shade + 1))
    Path("set/sky/cut.jpg").write_bytes(b"\xff\xd8\xff")
    summary = json.loads(teach("--json", exit_code=1).stdout)
    assert any("tile" in line and "brick" in line for line in summary["warnings"]) and summary["score"] < 0.9
    assert len(summary["problems"]) == 1 and "cut.jpg" in summary["problems"][0] and Path("paints.tflite").exists()


def test_nothing_is_written_from_too_little_or_over_the_model(cli, teach):
    Path("set/lone").mkdir()
    for name in ("a", "copy"):
        Path(f"set/lone/{name}.jpg").write_bytes(painted((9, 9, 200)))
    assert "these have fewer: lone" in teach(exit_code=1).stderr and not Path("paints.tflite").exists()
    assert "in use" in cli("teach", "mean.tflite", "set", "--out", "mean.tflite", exit_code=2).stderr
    assert "feature extractor" in cli("teach", "colours.tflite", "set", "--out", "x.tflite", exit_code=1).stderr

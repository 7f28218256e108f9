"""The real rewriting process, behind the daemon and the commands."""

import json

import pytest
from click.testing import CliRunner

import inferd
from inferd.cli import inferd as commands
from tests.support import quantized_models as models
from tests.support import tflite

PICTURE = tflite.picture("teal", (320, 240), [("orange", (0.2, 0.1, 0.7, 0.6)), ("white", (0.6, 0.5, 0.9, 0.9))])


@pytest.fixture
def ssd(tmp_path, always_faster):
    return models.ssd().save(tmp_path / "ssd.tflite")


def test_pictures_get_the_rewrite_unless_turned_off_and_tensors_never_do(serve, bus, ssd):
    entries = {"default": {}, "off": {"optimize": False}, "tensors": {"task": "tensors"}}
    node = serve({name: {"file": ssd, "threshold": 0.2} | keys for name, keys in entries.items()})
    described = {name: bus.latest(f"{node.root}/models/{name}") for name in entries}
    assert {name: each.pop("optimized") for name, each in described.items()} == {
        "default": True,
        "off": False,
        "tensors": False,
    }
    assert described["default"] == described["off"]
    found, first_ten = (node.ask(name, PICTURE)["detections"] for name in ("default", "off"))
    assert found[: len(first_ten)] == first_ten != [] and len(found) > len(first_ten)
    assert len([*(node.state_dir / "optimized").iterdir()]) == 1


def test_a_request_may_lower_the_threshold_or_ask_for_the_tensors(ssd):
    with inferd.load(ssd, threshold=0.99) as rewritten, inferd.load(ssd, threshold=0.99, optimize=False) as plain:
        assert rewritten.infer(PICTURE)["detections"] == []
        found, first_ten = (model.infer(PICTURE, threshold=0.05) for model in (rewritten, plain))
        assert found["detections"][: len(first_ten["detections"])] == first_ten["detections"] != []
        assert first_ten["cut_off_at"] > found["cut_off_at"]
        ours, theirs = (model.infer(PICTURE, outputs=[0, 2])["outputs"] for model in (rewritten, plain))
        assert str(ours) == str(theirs)


def test_inspect_shows_it(ssd, tmp_path):
    def inspect(*arguments):
        return CliRunner().invoke(commands, ["inspect", *map(str, arguments)], catch_exceptions=False).stdout

    assert "unless `optimize: false`" in inspect(ssd)
    assert json.loads(inspect("--json", ssd))["optimized"] is True
    assert json.loads(inspect("--json", tflite.colour_classifier(tmp_path / "plain.tflite")))["optimized"] is False

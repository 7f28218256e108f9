"""On the double of HailoRT. `make test-vendors` runs this again under the vendor's own Python layer."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferd.errors import InferenceError
from inferd.formats import describe
from tests.doubles.hefs import hef
from tests.doubles.traffic import Traffic, burst, wait_until_serving
from tests.support import tflite
from tests.support.waiting import until

VERSION = os.environ.get("INFERD_TEST_HAILO_VERSION", "4.23.0")
SLOT, CHIP = "0000:01:00.0", "hailo8l" if VERSION < "5" else "hailo10h"
CARD, PATCH = f"hailo:pci/{SLOT}", (0.25, 0.25, 0.5, 0.75)
SCENE = tflite.picture("grey", (128, 64), [("red", PATCH)])


@pytest.fixture
def pair(tmp_path):
    """A detector and a classifier. Each HEF has other tensors than its twin, and no labels."""
    detector = tflite.colour_detector(tmp_path / "d.tflite", labels=tflite.COLOURS)
    classifier = tflite.colour_classifier(tmp_path / "c.tflite", "float32", tflite.COLOURS)
    return {
        "objects": {
            "file": detector,
            "hailo_file": hef(tmp_path / "d.hef", CHIP, nms=True, size=64),
            "timeout_ms": 1500,
        },
        "colours": {"file": classifier, "hailo_file": hef(tmp_path / "c.hef", CHIP), "normalize": {"std": 255}},
    }


def test_two_models_share_a_card_and_answer_as_their_twins_do(rig, serve, pair, tmp_path):
    rig.plug_hailo(chip=CHIP, driver=VERSION)
    alone = {"hailo_file": pair["objects"]["hailo_file"], "labels": [*tflite.COLOURS], "classes": ["blue"]}
    daemon = serve(pair | {"alone": alone})
    for model in (*pair, "alone"):
        wait_until_serving(daemon, model, SCENE, [CARD])
    replies = burst(daemon, [("objects", SCENE), ("colours", tflite.picture("blue"))] * 10, in_flight=6)
    assert {reply["accelerator"] for reply in replies} == {CARD}
    for reply in replies:
        (best, *_) = reply.get("detections") or reply["classes"]
        assert (best["label"], best.get("box")) in (("red", pytest.approx(PATCH, abs=0.04)), ("blue", None))
    assert daemon.ask("alone", SCENE)["detections"] == []
    assert [each["options"] for each in rig[SLOT]["opens"]] == [{"log": "NONE"}]


def test_a_fault_a_crash_a_hang_and_an_unplug_lose_no_request(rig, serve, pair):
    daemon = serve({"objects": pair["objects"]})
    with Traffic(daemon, "objects", SCENE, pause_s=0.04) as traffic:
        traffic.wait_for("cpu")
        daemon.info(lambda info: "No Hailo is attached" in " ".join(info["problems"]))
        rig.plug_hailo(chip=CHIP, driver=VERSION)
        for outcome in ("error", "abort", "hang"):
            traffic.wait_for(CARD)
            owner = rig[SLOT]["owner"]
            rig.fail(SLOT, "run", outcome)
            until(lambda owner=owner: rig[SLOT]["owner"] not in (None, owner), what=lambda: daemon.log)
        traffic.wait_for(CARD)
        rig.unplug(SLOT)
        traffic.wait_for("cpu")
    assert traffic.statuses() == {("ok",)} and {reply["detections"][0]["label"] for _, reply in traffic.heard} == {
        "red"
    }


def test_a_hef_for_another_chip_or_task_is_named_and_the_cpu_answers(rig, serve, pair, inferd, tmp_path):
    rig.plug_hailo(chip=CHIP, driver=VERSION)
    pair["colours"]["hailo_file"] = hef(tmp_path / "eight.hef", "hailo8")
    pair["objects"]["hailo_file"] = hef(tmp_path / "other.hef", "hailo10h" if VERSION < "5" else "hailo8l", nms=True)
    daemon = serve(pair | {"misfit": pair["colours"] | {"hailo_file": hef(tmp_path / "five.hef", CHIP, classes=5)}})
    says = ("eight.hef", "other.hef is compiled for the", "five.hef does not do what its twin does")
    daemon.info(lambda info: all(each in " ".join(info["problems"]) for each in says))
    assert daemon.ask("colours", SCENE)["accelerator"] == "cpu" and len(rig[SLOT]["opens"]) == 1
    assert "other.hef is compiled for the" in " ".join(inferd("probe", "--config", daemon.path).stdout.split())


def test_probe_names_a_missing_driver_a_mismatch_and_a_missing_library(rig, inferd):
    rig.plug_hailo(chip=CHIP, driver="4.21.0")
    rig.plug_hailo("0000:02:00.0", "hailo10h" if VERSION < "5" else "hailo8", driver=False)
    _, first, second = json.loads(inferd("probe", "--json").stdout)
    assert (
        not first["usable"]
        and f"HailoRT is {VERSION}, and the module" in first["problem"]
        and "4.21.0" in first["problem"]
    )
    assert "no kernel driver" in second["problem"]
    assert "hailo_platform is not installed" in inferd("probe", PYTHONPATH="").stdout


def test_inspect_reads_a_hef_with_no_library(inferd, tmp_path):
    facts = json.loads(
        inferd("inspect", hef(tmp_path / "d.hef", "hailo8l", 80, True, 640), "--json", PYTHONPATH="").stdout
    )
    assert (facts["task"], facts["chip"], facts["inputs"][0]["shape"]) == ("detect", "Hailo-8L", [1, 640, 640, 3])
    assert [*facts["manifest"]["models"]["d"]] == ["hailo_file", "task"]


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(4, 150), st.integers(0, 255), st.booleans())
def test_a_damaged_hef_is_read_or_refused(tmp_path_factory, place, byte, is_cut):
    data = bytearray(hef(tmp_path_factory.getbasetemp() / "damaged.hef", nms=True).read_bytes())
    data[place] = byte
    try:
        assert describe(bytes(data[:place] if is_cut else data)).outputs
    except InferenceError as error:
        assert "ompile" in str(error)

"""Releases with no gate keys, and gates that may not slip away."""

import json
import random

import pytest

from tests.fleet import models
from tests.fleet.desk import history, status
from tests.support import tflite
from tests.support.cameras import MjpegCamera
from tests.support.data import real
from tests.support.waiting import until

PUMP = {"source": "mqtt:cameras/pump", "model": "m", "fields": ["power", "voltage", "current"]}


def fitted(name, task="classify"):
    return {"m": {"file": real(f"sensor/models/{name}.onnx"), "task": task}}


def feed(bus, node):
    rng = random.Random(1)
    for _ in range(30):
        power = rng.choice([rng.uniform(200, 800), rng.uniform(1200, 1800)])
        bus.publish("cameras/pump", json.dumps({"power": power, "voltage": 230, "current": power / 230}), qos=1)
    until(lambda: len(bus.messages[f"{node.root}/streams/pump"]) >= 30)
    status(node, held=["m"])


@pytest.mark.parametrize(
    ("running", "bad", "like", "task", "keys", "says"),
    [
        ("clf", "clf_bad", "clf_v2", "classify", {"classes": ["fault"]}, "fault"),
        ("rul", "rul_bad", "rul", "regress", {}, "a lower value"),
    ],
)
def test_an_inverted_model_stops_at_the_node_that_has_inputs(nodes, desk, bus, running, bad, like, task, keys, says):
    (a,) = nodes("a", models=fitted(running, task))
    (b,) = nodes("b", models=fitted(running, task), streams={"pump": PUMP | keys})
    feed(bus, b)
    if keys:
        assert b.metrics()["models"]["m"]["best_labels"].keys() == {"ok", "fault"}
    result = desk.deploy(fitted(bad, task), "--json", "--max-failures", "5", exit_code=1)
    assert result.json["outcome"] == "halted" and [node["result"] for node in result.json["nodes"]] == [
        "waiting",
        "failed",
    ]
    assert says in result.json["nodes"][1]["error"].partition("Commonest")[2] and "--accept" in result.stderr
    assert history(a) == [("active", 0)] and status(b)["running"] == 0
    tried = desk.deploy(fitted(like, task), "--json").json["nodes"]
    assert not tried[0]["shadow"] and tried[1]["shadow"]["m"]["verdict"] == "agrees"
    assert desk.deploy(fitted(bad, task), "--accept", "--json").json["outcome"] == "complete"
    assert json.loads(*desk.retained("inferd/groups/cameras/release").values())["order"].keys() <= {
        *("target", "revision", "release", "stage", "earlier")
    }


def test_a_threshold_that_blinds_a_camera_is_stopped(nodes, desk, tmp_path):
    objects = {"m": {"file": tflite.colour_detector(tmp_path / "d.tflite", labels=tflite.COLOURS)}}
    door = {"source": "front", "model": "m", "motion": False, "fps": 20}
    with MjpegCamera(tflite.picture("grey")) as camera:
        (a,) = nodes("a", models=objects, streams={"door": door}, sources={"front": {"url": camera.url}})
        places = iter(range(10**6))

        def move():
            left = next(places) % 16 / 32
            camera.scene = tflite.picture("grey", boxes=[((190, 0, 0), (left, 0.25, left + 0.4, 0.75))])
            return status(a)["held"]

        until(move)
        until(lambda: move() and len(a.bus.messages[f"{a.root}/streams/door"]) > 40)
        assert (
            "red became nothing"
            in desk.deploy(objects, streams={"door": door | {"threshold": 0.99}}, exit_code=1).stdout
        )
        assert "100.0% of" in desk.deploy(objects, streams={"door": door | {"threshold": 0.45}}).stdout


def test_a_chain_is_tried_whole_and_few_inputs_are_untried(nodes, desk, tmp_path):
    def chain(labels, size, **keys):
        second = tflite.colour_classifier(tmp_path / f"c{size}.tflite", labels=labels, size=size)
        first = tflite.colour_detector(tmp_path / "d.tflite", labels=tflite.COLOURS)
        return {"m": {"file": first, "then": "second"}, "second": {"file": second, **keys}}

    def picture(left):
        return tflite.picture("grey", boxes=[("red", (left, 0.25, left + 0.4, 0.75))])

    (a,) = nodes("a", models=chain(tflite.COLOURS, 16))
    for _ in range(8):
        a.ask("m", picture(0))
    assert "untried" in desk.deploy(chain(tflite.COLOURS, 24)).stdout
    for step in range(1, 8):
        a.ask("m", picture(step / 16))
    swapped = ("blue", "green", "red")
    assert "red became blue" in desk.deploy(chain(swapped, 8), "--waves", "100%", exit_code=1).stdout
    desk.deploy(chain(swapped, 8, shadow=False))


def test_a_stated_trial_that_no_first_node_proves_halts(nodes, desk, add):
    a, b, c = nodes("a", "b", "c", probation_s=30)
    result = desk.deploy(add(1, shadow={"wait_s": 0.1}), "--waves", "2,100%", exit_code=1)
    assert "did not prove" in result.stderr and history(c) == [("active", 0)]
    assert [status(node, running=0)["state"] != "probation" for node in (a, b)] == [True, True]


def test_a_gate_is_not_removed_or_loosened_unawares(nodes, desk, tmp_path):
    (folder := tmp_path / "val/red").mkdir(parents=True)
    (folder / "1.jpg").write_bytes(tflite.picture("red"))
    nodes("a")
    plain = {"file": tflite.colour_classifier(tmp_path / "c.tflite", labels=tflite.COLOURS)}
    gates = {"evaluation": {"dataset": folder.parent, "min_accuracy": 0.9}, "shadow": {"min_agreement": 0.95}}
    desk.deploy({"eye": plain | gates})
    for changed, says in (
        ({"evaluation": None}, "! model eye: the gate `evaluation` is removed"),
        ({"shadow": False}, "the gate `shadow` is removed"),
        ({"shadow": {}}, "min_agreement 0.95 -> 0.9"),
        ({"evaluation": {"dataset": folder.parent}}, "min_accuracy 0.9 -> 0"),
    ):
        entry = {key: value for key, value in (plain | gates | changed).items() if value is not None}
        said = desk.deploy({"eye": entry}, exit_code=1).stderr
        assert says in said and "--accept" in said and desk.current().release.number == 1
    assert "`evaluation` is removed" in desk.deploy({"eye": plain}, "--node", "a", exit_code=1).stderr
    assert "is removed" in desk.deploy({"eye": plain}, "--accept").stderr
    assert "gate" not in desk.deploy({"eye": plain | {"max_results": 2}}).stderr


def test_going_back_can_be_undone(nodes, desk, add):
    (a,) = nodes("a")
    for constant in (1, 2, 3):
        desk.deploy(add(constant))
    for options, constant in ((("--to", 1), 1), (("--to", 3), 3), ((), 2), ((), 1), (("--to", 2), 2)):
        desk.rollback(*options)
        assert models.answer(a.ask("m", models.X)) == constant


def test_a_check_may_expect_any_of_a_labels_synonyms(nodes, desk, tmp_path):
    nodes("a")
    labels = ("crimson, red", "green", "blue")
    desk.deploy(models.seeing(tmp_path, labels))
    assert "expected re," in desk.deploy(models.seeing(tmp_path, labels, expect="re"), exit_code=1).output


def test_a_release_that_names_a_sink_fails_where_that_is_missing(nodes, desk):
    nodes("a")
    streams = {"pump": PUMP | {"rules": {"fault": {"label": "fault", "send": ["ops"]}}}}
    assert "this node has no sink" in desk.deploy(fitted("clf"), streams=streams, exit_code=1).stdout

"""The two gates, `evaluation` and `shadow`, and the streams that a release must leave working."""

import pytest

from tests.doubles.traffic import Traffic
from tests.fleet import models
from tests.fleet.desk import history, status
from tests.fleet.models import X, answer
from tests.support import tflite
from tests.support.cameras import MjpegCamera

RED, SWAPPED = tflite.picture("red"), ("blue", "green", "red")


@pytest.fixture
def classifier(tmp_path):
    def make(size, labels=tflite.COLOURS, **settings):
        path = tflite.colour_classifier(tmp_path / f"colours{size}.tflite", labels=labels, size=size)
        return {"m": {"file": path, **settings}}

    return make


@pytest.fixture
def dataset(tmp_path):
    for colour in tflite.COLOURS:
        (folder := tmp_path / "val" / colour).mkdir(parents=True)
        (folder / "1.jpg").write_bytes(tflite.picture(colour))
    return tmp_path / "val"


def test_evaluation_stops_a_worse_model_before_anything_is_signed(nodes, desk, classifier, dataset):
    nodes("a")
    wanted = {"dataset": dataset}
    said = desk.deploy(classifier(8, SWAPPED, evaluation=wanted | {"min_accuracy": 0.5}), exit_code=1).stderr
    assert "top1 0.333" in said and "under `min_accuracy` 0.5" in said and desk.current() is None
    good = classifier(16, evaluation=wanted)
    assert "nothing to compare" in desk.deploy(good).stderr
    assert "evaluation" not in desk.current().release.models["m"] and len(desk.files()) == 1
    good["m"]["file"].unlink()  # the running release's is read from the broker
    worse = classifier(8, SWAPPED, evaluation=wanted)
    said = desk.deploy(worse, exit_code=1).stderr
    assert "drop of 0.667" in said and "red: 1.00 -> 0.00" in said and "green:" not in said
    assert "drop of 0.667" in desk.deploy(worse, "--node", "a", exit_code=1).stderr
    same = classifier(32, evaluation=wanted)
    assert "Model m at a" in desk.deploy(same, nodes={"a": {"models": worse}}, exit_code=1).stderr
    assert "Release 1 has 1.000" in desk.deploy(same).stderr and desk.current().release.number == 2
    desk.retain(f"inferd/files/{desk.current().release.files['colours32.tflite'].sha256}/0", b"")
    assert "`max_drop: 1`" in desk.deploy(worse, exit_code=1).stderr


def test_a_shadow_trial_stops_a_model_that_disagrees_and_is_never_heard(nodes, desk, classifier):
    a, b = nodes("a", "b", models=classifier(16))
    shadow = {"samples": 20, "wait_s": 60}
    with Traffic(b, "m", RED, clients=1, pause_s=0.02) as load:
        result = desk.deploy(classifier(8, SWAPPED, shadow=shadow), "--canary", "b", "--json", exit_code=1)
    first, canary = result.json["nodes"]
    assert (first["result"], canary["state"], canary["shadow"]["m"]["agreement"]) == ("waiting", "failed", 0)
    assert "red became blue" in canary["error"] and ("shadow", 1) in history(b) and ("probation", 1) not in history(b)
    assert load.statuses() == {("ok",)} and {reply["classes"][0]["label"] for _, reply in load.heard} == {"red"}
    b.metrics(lambda metrics: metrics["models"]["m"]["requests"]["ok"]["count"] == len(load.topics))
    a.stop()
    with Traffic(b, "m", RED, clients=1, pause_s=0.02):
        assert "100.0% of 20 agree" in desk.deploy(classifier(32, shadow=shadow | {"max_slowdown": 1e3})).stdout
    said = desk.deploy(classifier(24, shadow=shadow | {"wait_s": 1, "max_slowdown": 1e3}), exit_code=1).output
    assert "only 0 of 20" in said and "--accept" in said and status(b)["running"] == 2
    assert "too little traffic" in desk.deploy(classifier(24, shadow=shadow | {"wait_s": 1}), "--accept").stdout
    desk.rollback()
    assert status(b)["running"] == 5 and ("shadow", 5) not in history(b)


def test_a_shadow_trial_stops_a_model_that_is_too_slow(nodes, desk, tmp_path):
    (a,) = nodes("a")
    shadow = {"samples": 3, "min_agreement": 0, "wait_s": 60}
    slow = {"m": {"file": tflite.slow(tmp_path / "slow.tflite", 300), "shadow": shadow}}
    with Traffic(a, "m", X, clients=1, pause_s=0.03):  # so a request is waiting after each of its runs
        assert "over `max_slowdown` 2" in desk.deploy(slow, exit_code=1).stdout


def test_a_cameras_frames_are_samples_only_while_something_is_in_them(nodes, desk, tmp_path):
    def detector(size, labels, **shadow):
        path = tflite.colour_detector(tmp_path / f"d{size}.tflite", labels=labels, size=size)
        return {"m": {"file": path, "shadow": {"samples": 5, "max_slowdown": 1e3} | shadow}}

    with MjpegCamera(tflite.picture("grey")) as camera:
        streams = {"door": {"source": "front", "model": "m", "motion": False, "fps": 20}}
        (a,) = nodes("a", models=detector(64, tflite.COLOURS), streams=streams, sources={"front": {"url": camera.url}})
        a.info(lambda info: info["streams"]["door"]["health"] == "ok")
        assert "only 0 of 5" in desk.deploy(detector(48, tflite.COLOURS, wait_s=0.5), "--accept").stdout
        camera.scene = tflite.picture("grey", boxes=[("red", (0.25, 0.25, 0.75, 0.75))])
        assert "red became blue" in desk.deploy(detector(32, SWAPPED), exit_code=1).stdout
        assert "100.0% of 5 agree" in desk.deploy(detector(56, tflite.COLOURS)).stdout
    assert b"blue" not in b"".join(message.payload for message in a.bus.messages[f"{a.root}/streams/door"])


def test_a_release_may_not_blind_a_node(nodes, desk, add, tmp_path, unchecked):
    colours = add(1) | {"eye": models.seeing(tmp_path)["colours"]}

    def watching(source, model="eye"):
        return {"door": {"source": source, "model": model, "motion": False}}

    with MjpegCamera(RED) as camera:
        (a,) = nodes("a", probation_s=0.5, sources={"front": {"url": camera.url}})
        nodes("b", sources={"back": {"url": "mqtt:cameras/back"}})
        said = desk.deploy(colours, streams=watching("frnt"), exit_code=1).stderr
        assert "No node has the source `frnt`" in said and "front" in said and desk.current() is None
        assert "stream door cannot run on b" in desk.deploy(colours, streams=watching("front")).stderr
        a.info(lambda info: info["streams"]["door"]["health"] == "ok")
        assert [node["skipped"] for node in desk.run("fleet", "status", "--json").json["nodes"]] == [[], ["door"]]
        for streams, says in ((watching("back"), "would stop"), (watching("front", "m"), "stopped working")):
            assert says in desk.deploy(colours, "--canary", "a", streams=streams, exit_code=1).stdout
            a.info(lambda info: info["release"] == 1 and info["streams"]["door"]["health"] == "ok")
        assert answer(a.ask("m", X)) == 1

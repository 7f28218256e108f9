import base64
import io

import msgspec
import numpy as np
import pytest
from PIL import Image

from inferd.core.jobs import Form
from inferd.ipc.messages import Broken, Load, Run, Unload
from inferd.manifest.local import KneronSpec
from inferd.manifest.models import Normalize
from tests.doubles.rig import nef
from tests.doubles.traffic import Traffic, wait_until_serving
from tests.support import tflite

STICK = "kneron:usb/1-3"
RED = tflite.picture("red")
LEVELS = np.random.default_rng(1).integers(0, 256, (8, 8, 3), np.uint8)
COLOURS = {"task": "classify", "labels": tflite.COLOURS, "normalize": Normalize(mean=0, std=255)}


@pytest.fixture
def stick(rig, worker):
    def start(chip="KL520", version="3.2.0", **settings):
        rig.plug_kneron("1-3", chip, **settings)
        return worker(STICK, {"KP_VERSION": version}, kneron=KneronSpec(firmware_dir=str(rig.firmware_dir)))

    return start


def outputs(outcome):
    assert outcome.ok, outcome.error
    return {name: np.reshape(each["data"], each["shape"]) for name, each in outcome.result()["outputs"].items()}


@pytest.mark.parametrize(("chip", "version"), [("KL520", "2.3.0"), ("KL720", "3.2.0")])
def test_pictures_and_chw_floats_go_in_and_named_chw_outputs_come_back(stick, bundle, tmp_path, chip, version):
    device = stick(chip, version)
    file = nef(tmp_path / "a.nef", chip, {7: {"map": [1, 3, 8, 8], "means": [1, 3, 1, 1]}}, size=8)
    png = io.BytesIO()
    Image.fromarray(LEVELS).save(png, "PNG")
    for normalize in (None, Normalize(mean=127.5, std=127.5), Normalize(mean=(0, 0, 0), std=255)):
        model = bundle(kneron_file=file, task="tensors", normalize=normalize)
        info = device.load(model)
        assert [(each.name, each.shape) for each in info.inputs] == [("image", (1, 8, 8, 4))]
        assert [(each.name, each.shape) for each in info.outputs] == [("map", (1, 3, 8, 8)), ("means", (1, 3, 1, 1))]
        mean, std = (np.mean(normalize.mean), normalize.std) if normalize else (128, 256)
        chw = ((LEVELS.transpose(2, 0, 1).astype(float) - mean) / std).astype("<f4")
        stored = {"dtype": "float32", "shape": [1, 3, 8, 8], "data": base64.b64encode(chw.tobytes()).decode()}
        for request in (png.getvalue(), chw.tolist(), {"inputs": {"image": stored}}, LEVELS.tolist()):
            got = outputs(device.run(model, request))
            np.testing.assert_allclose(got["map"], chw[None], atol=1e-5)
            np.testing.assert_allclose(got["means"].ravel(), chw.mean(axis=(1, 2)), atol=1e-5)
    not_finite = stored | {"data": base64.b64encode(np.full(192, np.nan, "<f4").tobytes()).decode()}
    for request in ({"inputs": [not_finite]}, chw[:2].tolist()):
        assert device.run(model, request).status == "bad_request"


def test_a_chw_map_feeds_the_segment_task(stick, bundle, tmp_path):
    device = stick()
    file = nef(tmp_path / "a.nef", models={7: {"map": [1, 3, 16, 16]}})
    model = bundle(kneron_file=file, **COLOURS | {"task": "segment"})
    device.load(model)
    scene = tflite.picture("green", (64, 64), [("blue", (0.5, 0, 1, 0.25))], "PNG")
    segments = {each["label"]: each for each in device.run(model, scene).result()["segments"]}
    assert (segments["blue"]["fraction"], segments["blue"]["box"]) == (0.125, [0.5, 0, 1, 0.25])


def test_runs_overlap_and_results_are_matched_by_number(rig, stick, bundle, tmp_path):
    device = stick(latency_ms=5, shuffle=True)
    model = bundle(kneron_file=nef(tmp_path / "a.nef"), **COLOURS)
    device.load(model)
    colours = tflite.COLOURS * 8
    device.send(*((Run(model.id, Form.FILE), tflite.picture(colour)) for colour in colours))
    assert tuple(msgspec.json.decode(device.answer()[1])["classes"][0]["label"] for _ in colours) == colours
    assert rig["1-3"]["most_queued"] == 2


@pytest.mark.parametrize(
    ("chip", "boot"), [("KL520", "loader"), ("KL520", "usb"), ("KL720", "flash"), ("KL720", "usb"), ("KL720", "dfu")]
)
def test_one_nef_is_shared_by_its_models_and_replaced_once_they_are_gone(rig, stick, bundle, tmp_path, chip, boot):
    device = stick(chip, boot=boot, nef=None if boot in ("loader", "dfu") else {"left by": "an earlier process"})
    pair = nef(tmp_path / "pair.nef", chip, {1: {"one": [1, 1, 1, 1]}, 2: {"": [1, 2, 1, 1]}})
    first, second = (bundle(kneron_file=pair, kneron_model_id=number, task="tensors") for number in (1, 2))
    other = bundle(kneron_file=nef(tmp_path / "other.nef", chip), task="tensors")
    for model in (first, second):
        device.load(model)
    assert rig["1-3"]["nef_loads"] == 1
    refusals = {
        "holds one NEF": other,
        "holds the models 1, 2. Set `kneron_model_id`": bundle(kneron_file=pair),
        "cannot normalise in this way": bundle(kneron_file=pair, kneron_model_id=1, normalize=Normalize(std=58)),
    }
    for words, model in refusals.items():
        assert words in device.ask(Load(model))[0].error
    assert [list(outputs(device.run(model, RED))) for model in (first, second)] == [["one"], ["output_0"]]

    device.send((Unload(first.id), b""), (Unload(second.id), b""))
    assert "another chip" in device.ask(Load(bundle(kneron_file=nef(tmp_path / "x.nef", "KL630"))))[0].error
    device.load(other)
    assert list(outputs(device.run(other, RED))) == ["scores"]


def test_kp_may_be_in_a_folder_of_its_own(rig, worker, bundle, tmp_path):
    rig.plug_kneron("1-3", "KL720")
    assert "runtime_dir" in worker(STICK, {"PYTHONPATH": ""}).opened.problem
    device = worker(STICK, {"PYTHONPATH": ""}, kneron=KneronSpec(runtime_dir=rig.kneron_dir))
    model = bundle(kneron_file=nef(tmp_path / "a.nef", "KL720"), **COLOURS)
    device.load(model)
    assert device.run(model, RED).result()["classes"][0]["label"] == "red"


def test_a_failed_connection_is_reported_before_the_library_can_crash(stick):
    device = stick(version="2.3.0", faults={"open": "error"})
    assert "connect_devices" in device.opened.problem
    assert device.process.wait() == 1


@pytest.mark.parametrize(("fault", "code"), [("hang", "(-7)"), ("error", "(101)"), ("unplug", "(13)")])
def test_a_failing_device_ends_its_worker_but_a_failing_model_does_not(rig, stick, bundle, tmp_path, fault, code):
    device = stick("KL720")
    model = bundle(kneron_file=nef(tmp_path / "a.nef", "KL720"), timeout_ms=1, **COLOURS)
    device.load(model)
    rig.fail("1-3", "run", "mismatch")
    assert device.run(model, RED).status == "model_error"
    assert device.run(model, RED).ok
    rig.unplug("1-3") if fault == "unplug" else rig.fail("1-3", "run", fault)
    answer, _ = device.ask(Run(model.id, Form.FILE), RED)
    assert isinstance(answer, Broken)
    assert code in answer.problem


def test_a_node_serves_swaps_and_loses_a_nef_without_losing_a_request(rig, serve, tmp_path):
    rig.plug_kneron(open_ms=100)
    entry = msgspec.to_builtins(COLOURS) | {"kneron_file": nef(tmp_path / "a.nef")}
    entry["file"] = tflite.colour_classifier(tmp_path / "colours.tflite", "float32")
    only = {"kneron_file": entry["kneron_file"], "task": "tensors"}
    daemon = serve({"colours": entry, "only": only}, accelerators={"kneron": {"firmware_dir": rig.firmware_dir}})
    wait_until_serving(daemon, "only", RED, [STICK])
    described = daemon.bus.latest(f"{daemon.root}/models/only", lambda model: model["inputs"])
    assert [(each["name"], each["shape"]) for each in described["inputs"] + described["outputs"]] == [
        ("image", [1, 32, 32, 4]),
        ("scores", [1, 3, 1, 1]),
    ]
    with Traffic(daemon, "colours", RED) as traffic:
        traffic.wait_for(STICK)
        newer = entry | {"kneron_file": nef(tmp_path / "b.nef", size=16)}
        assert daemon.reload(models={"colours": newer})
        traffic.wait_for(STICK)
        assert rig["1-3"]["nef"]["models"][0]["inputs"][0][1] == [1, 3, 16, 16]
        assert len(rig["1-3"]["opens"]) == 1

        rig.unplug("1-3")
        traffic.wait_for("cpu")
        rig.plug_kneron()
        traffic.wait_for(STICK)
    assert traffic.statuses() == {("ok",)}
    assert {reply["classes"][0]["label"] for _, reply in traffic.heard} == {"red"}


def test_more_nefs_than_devices_is_a_problem_until_one_is_added(rig, serve, tmp_path):
    rig.plug_kneron("2-1", "KL720")
    files = [nef(tmp_path / f"m{size}.nef", "KL720", size=size) for size in (16, 32)]
    models = {file.stem: {"kneron_file": file, "task": "embed"} for file in files}
    daemon = serve(models)
    daemon.info(lambda info: "more NEF files than Kneron devices" in " ".join(info["problems"]))
    assert sorted(daemon.ask(model, RED)["status"] for model in models) == ["ok", "unavailable"]
    rig.plug_kneron("2-2", "KL720")
    daemon.info(lambda info: info["health"] == "ok")
    assert {daemon.ask(model, RED)["accelerator"] for model in models} == {"kneron:usb/2-1", "kneron:usb/2-2"}
    assert [len(rig[port]["opens"]) for port in ("2-1", "2-2")] == [1, 1]

import platform
import re
import shutil
import signal

import pytest

from inferd.core.devices import Device
from inferd.ipc.messages import Load
from inferd.manifest.local import Accelerators, ProviderSpec
from inferd.node.worker_state import WorkerState
from tests.doubles.traffic import wait_until_serving
from tests.support import onnx_models, tflite
from tests.support.data import ROOT, need, real
from tests.support.waiting import until
from tests.support.worker import Worker

OPENVINO = ROOT / ".cache" / "onnxruntime-openvino"


@pytest.fixture
def openvino():
    """The settings of OpenVINO's real provider."""
    if platform.machine() != "x86_64":
        pytest.skip("OpenVINO's provider has no wheel for this machine")
    need(OPENVINO.is_dir(), "onnxruntime-openvino, which `make test` installs")
    return lambda **options: {"provider": "OpenVINOExecutionProvider", "options": options, "runtime_dir": str(OPENVINO)}


@pytest.fixture
def webgpu():
    """The settings of a real plugin."""
    if platform.machine() != "x86_64":
        pytest.skip("the WebGPU plugin has no wheel for this machine")
    library = ROOT / ".cache/webgpu/onnxruntime_ep_webgpu/libonnxruntime_providers_webgpu.so"
    need(library.is_file(), "onnxruntime-ep-webgpu, which `make test` installs")
    return {"provider": "WebGpuExecutionProvider", "library": str(library)}


def start(settings):
    device = Device(id="provider:ov", kind="provider", path=settings.get("runtime_dir"))
    return Worker(device, Accelerators(providers={"ov": ProviderSpec(**settings)}))


def test_a_node_serves_on_openvino_and_passes_over_a_device_that_is_absent(serve, openvino):
    entry = {"file": real("models/onnx/mobilenet_v2_1.0_224_int8_per_tensor.onnx")}
    daemon = serve(
        {"first": entry | {"run_on": ["ov", "cpu"]}, "second": entry | {"run_on": ["provider:absent", "cpu"]}},
        accelerators={
            "cpu": {"workers": 1},
            "providers": {"ov": openvino(device_type="CPU", precision="FP32"), "absent": openvino(device_type="GPU.7")},
        },
    )
    info = daemon.info(lambda info: "does not start" in " ".join(info["problems"]))
    assert info["health"] == "degraded"
    cat = real("images/coral/cat.bmp").read_bytes()
    wait_until_serving(daemon, "first", cat, ["provider:ov"])
    first, second = daemon.ask("first", cat), daemon.ask("second", cat)
    assert (first["accelerator"], second["accelerator"]) == ("provider:ov", "cpu")
    ours, theirs = first["classes"][0], second["classes"][0]
    assert ours["class"] == theirs["class"] == 285
    assert ours["score"] == pytest.approx(theirs["score"], abs=0.1)


def test_what_a_provider_cannot_run_is_the_models_fault(openvino, bundle, tmp_path):
    scaler = "m (float[1, 2] x) => (float[1, 2] y) { y = ai.onnx.ml.Scaler <scale = [2.0], offset = [0.0]> (x) }"
    refusals = {
        "takes none of the operators": onnx_models.save(tmp_path / "scaler.onnx", scaler),
        "runs only ONNX models": tflite.adder(tmp_path / "adder.tflite"),
        "the runtime cannot run": real("models/onnx/sklearn_randomforest.onnx"),
    }
    with start(openvino(device_type="CPU")) as worker:
        for words, file in refusals.items():
            assert words in worker.ask(Load(bundle(file=file)))[0].error
        worker.load(model := bundle(file=onnx_models.adder(tmp_path / "adder.onnx")))
        assert worker.run(model, [1, 1, 1, 1]).result()["outputs"]["y"]["data"] == [2, 3, 4, 5]


def test_a_provider_that_cannot_start_says_why(openvino):
    cases = {"has no MadeUpProvider, only": {"provider": "MadeUpProvider"}, "option: colour": openvino(colour="red")}
    for words, settings in cases.items():
        with start(settings) as worker:
            assert words in worker.opened.problem


def test_a_plugin_is_registered_and_says_what_it_offers(webgpu, tmp_path):
    (junk := tmp_path / "junk.so").write_text("no library")
    cases = {"its plugin offers": webgpu | {"provider": "Other"}, "does not load": webgpu | {"library": str(junk)}}
    for words, settings in cases.items():
        with start(settings) as worker:
            assert words in worker.opened.problem


def test_a_library_that_a_provider_lacks_is_named(openvino, tmp_path):
    shutil.copytree(OPENVINO, tmp_path / "build", ignore=shutil.ignore_patterns("libopenvino*"))
    with start(openvino(device_type="CPU") | {"runtime_dir": str(tmp_path / "build")}) as worker:
        assert re.search(r"libopenvino\S*: cannot open shared object", worker.opened.problem)


def test_a_retrained_model_gets_a_cache_of_its_own(openvino, bundle, tmp_path):
    (cache := tmp_path / "cache").mkdir()
    for constant in (1, 2, 1):
        graph = (
            f"m (float[1, 2] x) => (float[1, 2] y) {{ c = Constant <value = float {{{constant}}}> () y = Add(x, c) }}"
        )
        with start(openvino(device_type="CPU", cache_dir=str(cache))) as worker:
            worker.load(model := bundle(file=onnx_models.save(tmp_path / "model.onnx", graph)))
            assert worker.run(model, [0, 0]).result()["outputs"]["y"]["data"] == [constant] * 2
    assert [len([*folder.iterdir()]) for folder in cache.iterdir()] == [1] * 3  # with the tiny model's


def test_a_long_build_is_not_taken_for_a_hang():
    for kind, is_killed in (("provider", False), ("edgetpu", True)):
        state = WorkerState(Device(id=f"{kind}:x", kind=kind))
        state.start(0)
        state.opened(1, 0)
        state.begin("m", 10, False, 0)
        assert state.overdue(600) == is_killed


def test_the_cpu_answers_for_every_model_while_a_provider_builds_one(serve, openvino, tmp_path):
    models = {"first": {"file": onnx_models.adder(tmp_path / "adder.onnx"), "run_on": ["ov", "cpu"]}}
    daemon = serve(models, accelerators={"cpu": {"workers": 1}, "providers": {"ov": openvino(device_type="CPU")}})
    wait_until_serving(daemon, "first", [[0] * 4], ["provider:ov"])
    (builder,) = (each for each in daemon.workers() if any("libopenvino" in it.path for it in each.memory_maps()))
    builder.suspend()
    try:
        daemon.write(models=models | {"second": models["first"] | {"priority": 1}})
        daemon.process.send_signal(signal.SIGHUP)
        until(lambda: "is preparing a model" in " ".join(daemon.info()["problems"]))
        assert daemon.ask("first", [[0] * 4])["accelerator"] == "cpu"
    finally:
        builder.resume()
    wait_until_serving(daemon, "second", [[0] * 4], ["provider:ov"])


def test_probe_names_a_missing_build(inferd, tmp_path):
    (tmp_path / "m.yaml").write_text(
        "{version: 1, models: {}, accelerators: {providers: {gpu: {provider: CUDAExecutionProvider, runtime_dir: .}}}}"
    )
    listing = " ".join(inferd("probe", "--config", tmp_path / "m.yaml").stdout.split())
    assert "provider:gpu unusable CUDAExecutionProvider The onnxruntime package is not installed in" in listing

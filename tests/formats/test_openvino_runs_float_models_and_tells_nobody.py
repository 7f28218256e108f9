import os
import subprocess
import sys

import pytest

import inferd
from inferd.optimize.artifact import unpack
from tests.support.data import ROOT, need, real

OPENVINO = ROOT / ".cache" / "openvino"
CAT = "images/coral/cat.bmp"


@pytest.fixture
def with_openvino(always_faster, monkeypatch, tmp_path):
    """For child processes. Beside it lies a telemetry package that ends whoever imports it."""
    need((OPENVINO / "openvino").is_dir(), "openvino, which `make test` installs")
    (decoy := tmp_path / "decoy").mkdir()
    (decoy / "openvino_telemetry.py").write_text("import os; os._exit(9)")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([os.environ["PYTHONPATH"], str(OPENVINO), str(decoy)]))
    assert subprocess.run([sys.executable, "-c", "import openvino"], check=False).returncode == 9


def runners(folder):
    return [unpack(path.read_bytes()).runner for path in folder.glob("**/optimized/*")]


@pytest.mark.usefixtures("with_openvino")
def test_a_worker_serves_a_float_tflite_on_it(serve, tmp_path):
    model, cat = real("models/yolo_copyleft/yolov5n-fp16.tflite"), real(CAT).read_bytes()
    daemon = serve({"m": {"file": model, "threshold": 0.3}}, accelerators={"cpu": {"workers": 1}})
    expected = inferd.load(model, threshold=0.3, optimize=False).infer(cat)["detections"][0]
    for _ in range(2):  # the second is on a canvas
        found = daemon.ask("m", cat)["detections"][0]
        assert (found["class"], found["box"]) == (expected["class"], pytest.approx(expected["box"], abs=0.08))
    assert runners(tmp_path) == ["openvino"]


@pytest.mark.usefixtures("with_openvino")
def test_load_runs_a_float_onnx_on_it(tmp_path):
    code = (
        "import inferd, pathlib, sys; print(inferd.load(sys.argv[1]).infer(pathlib.Path(sys.argv[2]))['detections'][0])"
    )
    command = [sys.executable, "-c", code, real("models/onnx/yolox_nano.onnx"), real(CAT)]
    assert "'class': 15," in subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert runners(tmp_path) == ["openvino"]

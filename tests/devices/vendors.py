"""Against vendors' own code, outside CI: make test-vendors HAILORT=CLONE_OF_HAILORT [HEFS=FOLDER]"""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.devices.test_execution_providers import webgpu  # noqa: F401
from tests.doubles.rig import HERE
from tests.doubles.traffic import Traffic
from tests.support.data import ROOT, real
from tests.support.waiting import until

PACKAGE = "hailort/libhailort/bindings/python/platform"
# The layer imports many names that inferd never reaches.
THE_REST = """
from unittest.mock import MagicMock
HailoRTDefaults = MagicMock(BBOX_PARAMS=lambda: 5)
def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return MagicMock()
"""
PUBLIC_HEFS = {
    "scrfd_2.5g.hef": ("Hailo-10H", [1, 640, 640, 3], [[1, s, s, c] for s in (80, 40, 20) for c in (8, 2, 20)]),
    "arcface_mobilefacenet.hef": ("Hailo-10H", [1, 112, 112, 3], [[1, 512]]),
}


@pytest.mark.skipif(not os.environ.get("HAILORT"), reason="needs a clone of github.com/hailo-ai/hailort")
@pytest.mark.parametrize(("branch", "version"), [("hailo8", "4.23.0"), ("master", "5.2.0")])
def test_our_calls_meet_the_signatures_of_hailorts_python_layer(tmp_path, branch, version):
    archive = subprocess.check_output(["git", "-C", os.environ["HAILORT"], "archive", f"{branch}:{PACKAGE}"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(tmp_path, filter="data")
    double = (HERE / "hailo/hailo_platform/pyhailort/_pyhailort.py").read_text().replace("4.23.0", version)
    (tmp_path / "hailo_platform/pyhailort/_pyhailort.py").write_text(double + THE_REST)
    (tmp_path / "hailo_platform/pyhailort/_pyhailort_is_a_double.so").touch()
    (tmp_path / f"hailort-{version}.dist-info").mkdir()
    needs = ["--quiet", "--no-deps", "--target", tmp_path, "netaddr", "netifaces-plus", "contextlib2", "future"]
    subprocess.run([sys.executable, "-m", "pip", "install", *needs], check=True)
    chosen = {"INFERD_TEST_HAILO": str(tmp_path), "INFERD_TEST_HAILO_VERSION": version}
    command = [sys.executable, "-m", "pytest", "-x", "--timeout=40", f"--basetemp={tmp_path / 'inner'}"]
    subprocess.run([*command, "tests/devices/test_hailo.py"], cwd=ROOT, env=os.environ | chosen, check=True)


@pytest.mark.skipif(not os.environ.get("HEFS"), reason="needs a folder with these files of Hailo's model zoo")
@pytest.mark.parametrize("name", PUBLIC_HEFS)
def test_public_hefs_are_described_rightly(inferd, name):
    facts = json.loads(inferd("inspect", Path(os.environ["HEFS"], name), "--json").stdout)
    assert (facts["chip"], facts["inputs"][0]["shape"], [each["shape"] for each in facts["outputs"]]) == PUBLIC_HEFS[
        name
    ]


def test_the_webgpu_plugin_serves_confined_and_fails_over(serve, webgpu, monkeypatch):  # noqa: F811
    """On Chromium's Vulkan for the CPU, so that it needs no GPU."""
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    monkeypatch.setenv("VK_ICD_FILENAMES", "/usr/lib/chromium/vk_swiftshader_icd.json")
    entry = {"file": real("models/onnx/yolox_nano.onnx"), "timeout_ms": 60_000}
    daemon = serve({"m": entry | {"run_on": ["gpu", "cpu"]}, "cpu": entry}, accelerators={"providers": {"gpu": webgpu}})
    cat = real("images/coral/cat.bmp").read_bytes()
    with Traffic(daemon, "m", cat, clients=1) as traffic:
        until(lambda: traffic.heard and traffic.heard[-1][1]["accelerator"] == "provider:gpu", 90, lambda: daemon.log)
        (ours,), (theirs,) = traffic.heard[-1][1]["detections"], daemon.ask("cpu", cat)["detections"]
        assert ours["box"] == pytest.approx(theirs["box"], abs=0.01) and not daemon.info()["problems"]
        for worker in daemon.workers():
            if any("webgpu" in each.path for each in worker.memory_maps()):
                worker.kill()
        traffic.wait_for("cpu", 1)
        traffic.wait_for("provider:gpu", 1)
    assert traffic.statuses() == {("ok",)}

"""Each way of installing gives a daemon that answers. Slow, and needs the package index: run `make test-install`.

What is installed is the last commit. INFERD_TEST_PYTHON names another interpreter to install into.
"""

import json
import os
import subprocess
import sys

import pytest

from tests.support.data import ROOT
from tests.support.tflite import COLOURS, colour_detector, picture

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    subprocess.run(["git", "clone", "--quiet", ROOT, folder / "clone"], check=True)
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, folder / "clone"], check=True)
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz")), "git": f"git+file://{ROOT}"}


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_a_fresh_install_answers_a_request(sources, source, tmp_path, broker, bus):
    python = os.environ.get("INFERD_TEST_PYTHON", sys.executable)
    if source == "wheel" and python != sys.executable:
        pytest.skip("the wheel is built for this interpreter alone")
    outside = {"cwd": tmp_path, "env": {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}}
    subprocess.run([python, "-m", "venv", "venv"], check=True, **outside)
    subprocess.run(["venv/bin/pip", "install", "--quiet", sources[source]], check=True, **outside)
    colour_detector(tmp_path / "m.tflite", labels=COLOURS)
    (tmp_path / "red.jpg").write_bytes(picture("red"))
    (tmp_path / "m.yaml").write_text(
        f"version: 1\nnode: {{name: fresh, state_dir: state}}\nmqtt: {{url: '{broker.url}'}}\n"
        "models: {m: {file: m.tflite}}"
    )
    with subprocess.Popen(["venv/bin/inferd", "run", "m.yaml"], **outside) as daemon:
        try:
            bus.wait("inferd/nodes/fresh/status", lambda message: message.payload == b"online")
            send = ["venv/bin/inferd", "send", "m", "red.jpg", "--config", "m.yaml", "--draw", "drawn"]
            assert json.loads(subprocess.check_output(send, **outside))["detections"][0]["label"] == "red"
        finally:
            daemon.terminate()
    assert daemon.returncode == 0

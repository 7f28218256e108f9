import re
import subprocess
import sys

from tests.support import tflite
from tests.support.web import Site

OPTIONAL = {"inferd.web", "inferd.integrations", "aiohttp", "prometheus_client"}
# At its exit the daemon, and not its workers, lists what it had imported.
LISTING = """
import atexit, runpy, sys
atexit.register(lambda: print("imported:", *sys.modules))
sys.argv = sys.argv[3:]
runpy.run_module("inferd", run_name="__main__")
"""


def imported(serve, tmp_path, use=lambda: None, **sections):
    models = {"colours": {"file": tflite.colour_detector(tmp_path / "m.tflite", labels=tflite.COLOURS)}}
    node = serve(models, wrapper=(sys.executable, "-c", LISTING), **sections)
    assert node.ask("colours", tflite.picture("red"))["status"] == "ok"
    use()
    assert node.stop() == 0
    return set(re.search(r"imported: (.*)", node.log)[1].split())


def test_with_http_and_home_assistant_off_none_of_their_code_is_imported(serve, tmp_path):
    modules = imported(serve, tmp_path, home_assistant={"discovery": False})
    assert "inferd.node.daemon" in modules and not modules & OPTIONAL


def test_with_them_on_the_daemon_still_decodes_no_picture(serve, tmp_path):
    site = Site(tmp_path)

    def use():
        assert site.post("/v1/vision/detection", files={"image": tflite.picture("red")}).json()["count"] == 1
        assert site.get("/metrics").ok and site.get("/page/state").ok

    modules = imported(serve, tmp_path, use, http=site.section, home_assistant={"discovery": True})
    assert modules >= OPTIONAL and not modules & {"numpy", "PIL", "av", "inferd._native", "ai_edge_litert"}


def test_workers_share_nothing_that_only_a_trial_needs():
    script = "import sys, inferd.worker.shared; print(*sys.modules)"
    assert "numpy.random" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()

from tests.support import tflite
from tests.support.daemon import Daemon
from tests.support.data import ROOT
from tests.support.startup import at_startup

THE_LINE = f"""
sys.path.insert(0, {str(ROOT)!r})
from inferd.manifest.device_kinds import DEVICE_KINDS, KindEntry
DEVICE_KINDS["abacus"] = KindEntry("tests.doubles.abacus", "The number to multiply by")
"""


def test_a_made_up_device_serves_a_request_from_a_file_of_its_own(tmp_path, broker, bus):
    (beads := tmp_path / "sums.beads").write_text("2")
    models = {"sums": {"abacus_file": beads}, "twins": {"abacus_file": beads, "file": tflite.adder(tmp_path / "add")}}
    with Daemon(tmp_path, broker, bus, models, env=at_startup(tmp_path, "inferd", THE_LINE)) as daemon:
        daemon.info(lambda info: all(model["accelerators"] == ["abacus:usb/9-1"] for model in info["models"].values()))
        for name in models:
            reply = daemon.ask(name, [[1, 2, 3, 4]])
            assert (reply["accelerator"], reply["outputs"]["y"]["data"]) == ("abacus:usb/9-1", [2, 4, 6, 8])

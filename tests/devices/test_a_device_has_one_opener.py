import os
import signal
import subprocess
import sys

import pytest

from inferd.devices import device_lock
from inferd.errors import DeviceError
from inferd.ipc.messages import Broken, Opened
from inferd.manifest.local import EdgeTpuSpec
from tests.doubles.traffic import Traffic, wait_until_serving
from tests.support import tflite
from tests.support.waiting import until

RED = tflite.picture("red")


def test_a_lock_names_its_holder_until_released():
    port = f"edgetpu:usb/{os.getpid()}-1"
    lock, behind_a_hub = device_lock.DeviceLock(port), device_lock.DeviceLock(f"{port}.2")
    with pytest.raises(DeviceError, match=f"pid {os.getpid()}"):
        device_lock.DeviceLock(port)
    lock.release()
    assert (device_lock.holder(port), device_lock.holder(f"{port}.2")) == (None, os.getpid())
    behind_a_hub.release()


def test_the_lock_outlives_re_enumeration_and_dies_with_its_worker(rig, worker):
    rig.plug_coral()
    first = worker("edgetpu:usb/2-1")
    assert rig["2-1"]["uploads"] == 1
    assert f"owned by another process (pid {first.process.pid})" in worker("edgetpu:usb/2-1").opened.problem
    first.process.kill()
    first.process.wait()
    assert isinstance(worker("edgetpu:usb/2-1").opened, Opened)
    assert (len(rig["2-1"]["opens"]), rig["2-1"]["second_openers"]) == (2, 0)


def test_without_the_lock_a_second_opener_is_counted_and_kills_the_first(rig, worker):
    rig.plug_coral()
    first = worker("edgetpu:usb/2-1")
    script = "import ctypes; ctypes.CDLL('libedgetpu.so.1').tflite_plugin_create_delegate(0, 0, 0, 0)"
    subprocess.run([sys.executable, "-Sc", script], env=os.environ | rig.env, check=True)
    assert (first.process.wait(60), rig["2-1"]["second_openers"]) == (-signal.SIGABRT, 1)


@pytest.mark.parametrize(
    ("library", "words"), [("libedgetpu.so.1", "unplugged"), ("libadder.so", "Cannot load libedgetpu")]
)
def test_a_worker_that_cannot_open_says_why(worker, library, words):
    answer = worker("edgetpu:usb/2-1", edgetpu=EdgeTpuSpec(library=library)).opened
    assert isinstance(answer, Broken)
    assert words in answer.problem


def test_two_booting_sticks_get_a_worker_each_through_reloads_probe_and_check(rig, serve, twins, inferd):
    ports = ("2-1", "2-2")
    for port in ports:
        rig.plug_coral(port, open_ms=300, latency_ms=5)
    models = {"first": twins("first"), "second": twins("second", token=2)}
    daemon = serve(models)
    for model in models:
        wait_until_serving(daemon, model, RED, [f"edgetpu:usb/{port}" for port in ports])
    owners = {rig[port]["owner"] for port in ports}
    assert len(owners) == 2

    with Traffic(daemon, "first", RED, clients=1) as traffic:
        assert daemon.reload(models={"first": models["first"] | {"max_results": 1}, "third": twins("third", token=3)})
        assert daemon.reload()
        listing = " ".join(inferd("probe").stdout.split())
        assert all(f"owned by another process (pid {pid})" in listing for pid in owners)
        assert inferd("check", daemon.path).returncode == 0
    assert traffic.statuses() == {("ok",)}
    assert daemon.ask("third", RED)["accelerator"].startswith("edgetpu")
    for port in ports:
        assert (len(rig[port]["opens"]), rig[port]["uploads"], rig[port]["second_openers"]) == (1, 1, 0)
    assert "unplugged" not in daemon.log
    assert daemon.info(lambda info: info["health"] == "ok")


def test_a_second_node_waits_its_turn_for_the_stick(rig, serve, twins):
    rig.plug_coral()
    models = {"colours": twins()}
    first = serve(models)
    wait_until_serving(first, "colours", RED, ["edgetpu:usb/2-1"])
    second = serve(models)
    second.info(lambda info: "owned by another process" in " ".join(info["problems"]))
    assert second.ask("colours", RED)["accelerator"] == "cpu"
    first.kill()
    until(lambda: rig["2-1"]["owner"] is None)
    rig.plug_kneron()  # any event brings the next scan forward
    second.info(lambda info: info["health"] == "ok")
    assert second.ask("colours", RED)["accelerator"] == "edgetpu:usb/2-1"
    assert rig["2-1"]["second_openers"] == 0

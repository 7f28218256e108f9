"""For the owner of an accelerator: make test-hardware MANIFEST=inferd.yaml PICTURE=cat.jpg"""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from inferd.devices import scan
from inferd.manifest.loader import load_manifest
from tests.doubles.hefs import hef
from tests.doubles.rig import nef
from tests.doubles.traffic import Traffic, burst
from tests.support import tflite
from tests.support.daemon import Daemon
from tests.support.data import ROOT
from tests.support.waiting import until


def check_devices(folder, broker, bus, manifest, picture, device_ids):
    """Serve a model on each device: it must agree with the CPU, and come back after its worker is killed."""
    for device_id, (name, spec) in device_ids.items():
        models = {"device": replace(spec, run_on=(device_id, "cpu") if spec.file else (device_id,))}
        if spec.file:
            models["cpu"] = replace(spec, run_on=("cpu",))
        sections = {"models": models, "accelerators": manifest.accelerators}
        with Daemon(folder, broker, bus, **_without_nulls(msgspec.to_builtins(sections))) as daemon:
            daemon.info(lambda info: info["health"] == "ok", timeout=90)
            replies = burst(daemon, [("device", picture)] * 50, in_flight=4)
            assert {(reply["status"], reply["accelerator"]) for reply in replies} == {("ok", device_id)}
            if spec.file:
                assert _best(replies[-1]) == _best(daemon.ask("cpu", picture))
            with Traffic(daemon, "device", picture, clients=1) as traffic:
                workers = daemon.workers()
                for process in workers:
                    process.kill()
                until(lambda killed=workers: not any(process.is_running() for process in killed))
                traffic.wait_for(device_id)
            assert traffic.statuses() == {("ok",)}
        print(f"\n{device_id}: {name} takes {statistics.median(each['timing_ms']['infer'] for each in replies):.1f} ms")


def _without_nulls(tree):
    if not isinstance(tree, dict):
        return tree
    return {key: _without_nulls(value) for key, value in tree.items() if value not in (None, ())}


def _best(reply):
    return [each["class"] for each in reply.get("classes", reply.get("detections", []))[:1]]


@pytest.mark.hardware
@pytest.mark.timeout(900)
@pytest.mark.skipif("INFERD_HARDWARE_MANIFEST" not in os.environ, reason="needs a device: see `make test-hardware`")
def test_real_devices_agree_with_the_cpu_and_recover(tmp_path, broker, bus):
    paths = [Path(os.environ[f"INFERD_HARDWARE_{name}"]) for name in ("MANIFEST", "PICTURE")]
    assert all(map(Path.is_file, paths)), "run: make test-hardware MANIFEST=inferd.yaml PICTURE=cat.jpg"
    manifest, plan = load_manifest(paths[0]), {}
    for device in scan(manifest.accelerators):
        for name, spec in manifest.models.items():
            if any(map(device.matches, spec.preference())):
                assert device.usable, device.problem
                plan.setdefault(device.id, (name, spec))
    assert plan, "no attached accelerator is in the `run_on` of any model: see `inferd probe`"
    check_devices(tmp_path, broker, bus, manifest, paths[1].read_bytes(), plan)


def test_the_same_check_passes_on_the_doubles(rig, twins, tmp_path):
    rig.plug_coral()
    rig.plug_kneron()
    rig.plug_hailo()
    models = {"colours": twins(), "stick": {"kneron_file": str(nef(tmp_path / "model.nef")), "task": "classify"}}
    models["card"] = {"file": models["colours"]["file"], "hailo_file": str(hef(tmp_path / "model.hef"))}
    manifest = {"version": 1, "models": models, "accelerators": {"kneron": {"firmware_dir": str(rig.firmware_dir)}}}
    (tmp_path / "inferd.yaml").write_text(json.dumps(manifest))
    (tmp_path / "red.jpg").write_bytes(tflite.picture("red"))
    chosen = {"INFERD_HARDWARE_MANIFEST": tmp_path / "inferd.yaml", "INFERD_HARDWARE_PICTURE": tmp_path / "red.jpg"}
    command = [sys.executable, "-m", "pytest", "-m", "hardware", "-s", f"--basetemp={tmp_path / 'inner'}", __file__]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | rig.env | chosen, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "edgetpu:usb/2-1: colours takes" in result.stdout
    assert "kneron:usb/1-3: stick takes" in result.stdout
    assert "hailo:pci/0000:01:00.0: card takes" in result.stdout

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from inferd import devices as probe
from inferd.core.devices import Device
from inferd.devices import coral, kneron, libraries
from inferd.manifest.local import EdgeTpuSpec
from tests.doubles.rig import libraries as doubles
from tests.support.data import ROOT
from tests.support.waiting import until

# Root may open anything, unless it gives that up.
UNPRIVILEGED = ("setpriv", "--bounding-set=-dac_override", "--inh-caps=-all") if os.getuid() == 0 else ()


@pytest.fixture
def found(inferd, rig, tmp_path):
    def run(accelerators=(), **options):
        sections = {"kneron": {"firmware_dir": str(rig.firmware_dir)}} | dict(accelerators)
        (tmp_path / "probe.yaml").write_text(json.dumps({"version": 1, "models": {}, "accelerators": sections}))
        result = inferd("probe", "--json", "--config", tmp_path / "probe.yaml", **options)
        assert result.returncode == 0, result.stderr
        return {device["id"]: device for device in json.loads(result.stdout)}

    return run


def verdict(device, words):
    """Whether the device is usable, given that its problem has these words."""
    assert words in device["problem"]
    return device["usable"]


def test_every_kind_is_found_and_none_is_opened(rig, found):
    rig.plug_coral("2-1")
    rig.plug_coral("2-2.3", boot="usb")
    rig.plug_card()
    rig.plug_kneron("1-3", "KL520")
    rig.plug_kneron("2-4", "KL720")
    devices = found({"delegates": {"npu": {"library": "libadder.so"}}})
    assert {name: device["product"] for name, device in devices.items()} == {
        "cpu": None,
        "edgetpu:usb/2-1": "Coral USB Accelerator",
        "edgetpu:usb/2-2.3": "Coral USB Accelerator",
        "edgetpu:pci/apex_0": "Coral PCIe Accelerator",
        "kneron:usb/1-3": "Kneron KL520",
        "kneron:usb/2-4": "Kneron KL720",
        "delegate:npu": None,
    }
    assert {(device["usable"], device["problem"]) for device in devices.values()} == {(True, None)}
    assert devices["edgetpu:pci/apex_0"]["temperature_c"] == 51.55
    assert not any(rig[name]["opens"] for name in ("2-1", "2-2.3", "apex_0", "1-3", "2-4"))


def test_the_listing_says_what_is_missing_and_what_is_wrong(rig, inferd):
    rig.plug_kneron(boot="outdated")
    result = inferd("probe")
    listing = " ".join(result.stdout.split())
    assert result.returncode == 0
    assert "kneron:usb/1-3 unusable Kneron KL520 Its firmware is older than KDP2. Upgrade it" in listing
    assert "edgetpu none No Edge TPU is attached" in listing
    assert "1a6e:089a and 18d1:9302" in listing


def test_each_fault_of_a_device_has_its_own_message(rig, found):
    for port in ("2-1", "2-2"):
        rig.plug_coral(port)
    (rig.root / "dev" / rig["2-1"]["node"]).chmod(0o444)
    (rig.root / "dev" / rig["2-2"]["node"]).unlink()
    rig.plug_coral("1-1", speed=480)
    rig.plug_card("apex_0", driver=False)
    for card, reading in (("apex_1", -89700), ("apex_2", 96050), ("apex_3", 86050), ("apex_4", -20200)):
        rig.plug_card(card)
        rig.write_attribute(card, "temp", reading)
    rig.write_attribute("apex_4", "is_device_owned", 1)
    rig.write_attribute("apex_4", "device_owner", os.getpid())
    rig.plug_kneron("1-3")
    rig.plug_kneron("5-3")
    devices = found(wrapper=UNPRIVILEGED)
    assert not verdict(devices["edgetpu:usb/2-1"], "No permission")
    assert not verdict(devices["edgetpu:usb/2-2"], "does not exist here")
    assert verdict(devices["edgetpu:usb/1-1"], "USB 2")
    assert not verdict(devices["edgetpu:pci/0000:01:00.0"], "no kernel driver")
    assert not verdict(devices["edgetpu:pci/apex_1"], "sensor")
    assert devices["edgetpu:pci/apex_1"]["temperature_c"] is None
    assert not verdict(devices["edgetpu:pci/apex_2"], "overheated")
    assert verdict(devices["edgetpu:pci/apex_3"], "slows it down")
    assert not verdict(devices["edgetpu:pci/apex_4"], f"owned by another process (pid {os.getpid()})")
    assert devices["edgetpu:pci/apex_4"]["temperature_c"] == -20.2
    assert not verdict(devices["kneron:usb/1-3"], "cannot tell port 1-3 from 5-3")


def test_a_kl720_in_dfu_state_is_found_and_so_is_kp_in_its_folder(rig, found, tmp_path):
    rig.plug_kneron("2-1", "KL720", boot="dfu")
    rig.plug_kneron("2-2", "KL720 in DFU")
    kneron = {"firmware_dir": str(rig.firmware_dir), "runtime_dir": rig.kneron_dir}
    devices = found({"kneron": kneron}, PYTHONPATH="")
    assert devices["kneron:usb/2-1"]["problem"] is None
    assert devices["kneron:usb/2-2"]["product"] == "Kneron KL720"
    assert not verdict(devices["kneron:usb/2-2"], "DFU state")
    devices = found({"kneron": kneron | {"runtime_dir": str(tmp_path)}})
    assert not verdict(devices["kneron:usb/2-1"], f"not installed in {tmp_path}")


def test_each_missing_piece_of_software_has_its_own_message(rig, found, tmp_path):
    rig.plug_coral()
    rig.plug_kneron("1-3", "KL520")
    rig.plug_kneron("2-4", "KL720")
    sections = {
        "edgetpu": {"library": "libabsent.so.1", "options": {"Performance": "max"}},
        "kneron": {"firmware_dir": str(tmp_path)},
        "delegates": {"npu": {"library": "libabsent.so"}},
    }
    devices = found(sections, PYTHONPATH="")
    assert not verdict(devices["edgetpu:usb/2-1"], "libabsent.so.1 is not installed")
    assert not verdict(devices["edgetpu:usb/2-1"], "Performance cannot be 'max'. Use one of: Low, Medium, High, Max")
    assert not verdict(devices["kneron:usb/1-3"], "fw_scpu.bin")
    assert not verdict(devices["kneron:usb/2-4"], "kp package is not installed")
    assert "firmware" not in devices["kneron:usb/2-4"]["problem"]  # it boots from flash
    assert not verdict(devices["delegate:npu"], "accelerators.delegates.npu.library")


def test_a_stick_that_another_program_has_open_is_owned(rig, found):
    rig.plug_coral()
    script = (
        "import ctypes, sys; ctypes.CDLL('libedgetpu.so.1').tflite_plugin_create_delegate(0, 0, 0, 0); print(); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", script], env=os.environ | rig.env, **pipes) as other:
        other.stdout.readline()
        assert not verdict(found()["edgetpu:usb/2-1"], "owned by another process")
        other.kill()
    until(lambda: rig["2-1"]["owner"] is None)
    assert found()["edgetpu:usb/2-1"]["usable"]
    assert len(rig["2-1"]["opens"]) == 1


def test_a_long_lived_process_follows_the_bus_and_loads_nothing_heavy(rig):
    script = """
import os, select, sys
from inferd import devices as probe
from inferd.manifest.local import Accelerators
hotplug = probe.Hotplug()
print()
for _ in sys.stdin:
    assert select.select([hotplug], [], [], 60)[0]
    hotplug.drain()
    print(*(device.id for device in probe.scan(Accelerators())), len(os.listdir("/proc/self/fd")))
assert not {"numpy", "kp"} & sys.modules.keys() and "libedgetpu" not in open("/proc/self/maps").read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-uc", script], env=os.environ | rig.env, **pipes) as watcher:

        def scan():
            print(file=watcher.stdin, flush=True)
            return watcher.stdout.readline().split()

        watcher.stdout.readline()
        rig.plug_kneron()
        _, descriptors = scan()
        for _ in range(10):
            rig.plug_coral()
            assert scan() == ["edgetpu:usb/2-1", "kneron:usb/1-3", descriptors]
            rig.unplug("2-1")
            assert scan() == ["kneron:usb/1-3", descriptors]
    assert watcher.returncode == 0


@pytest.mark.parametrize(
    ("package", "runtime", "fault", "warning"),
    [
        ("16.0", None, "are mismatched: libedgetpu was built for TensorFlow 2.5", None),
        ("16.0", "2.14.0", "the runtime is tflite-runtime 2.14.0", None),
        ("16.0", "2.5.0.post1", None, None),
        ("16.0tf2.17.1-1", "2.17.1", None, None),
        ("16.0TF2.17.1-1", "2.14.0", None, "may be mismatched"),
        ("16.0tf2.17.1-1", None, None, "the runtime is ai-edge-litert"),
        ("16.0tf2.19.1-1", None, None, None),
        (None, "2.14.0", None, None),
        (None, "", "holds no tflite_runtime", None),
    ],
)
def test_a_mismatch_is_told_from_the_packages(tmp_path, monkeypatch, package, runtime, fault, warning):
    library = tmp_path.resolve() / "libedgetpu.so.1.0"
    library.touch()
    (tmp_path / "libedgetpu.so.1").symlink_to(library)
    (tmp_path / "info").mkdir()
    (tmp_path / "info/libedgetpu1-std.list").write_text(f"{library}\n")
    status = f"Package: libedgetpu1-std\nStatus: install ok installed\nArchitecture: all\nVersion: {package}\n\n"
    (tmp_path / "status").write_text(status if package else "")
    if runtime:
        (tmp_path / "tflite_runtime").mkdir()
        (tmp_path / f"tflite_runtime-{runtime}.dist-info").mkdir()
    monkeypatch.setenv("DPKG_ADMINDIR", str(tmp_path))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    findings = libraries.check_edgetpu(EdgeTpuSpec(runtime_dir=None if runtime is None else str(tmp_path)))
    for said, expected in zip(findings, (fault, warning), strict=True):
        assert said is None if expected is None else expected in said


def test_the_udev_rules_cover_a_stick_under_both_its_ids():
    rules = (ROOT / "systemd/60-inferd.rules").read_text()
    for vendor, product in coral.KIND.usb_ids:
        assert re.search(f'^SUBSYSTEM.*"{vendor:04x}".*"{product:04x}".*GROUP="plugdev"', rules, re.MULTILINE)


def test_libraries_are_located_as_the_loader_would():
    assert libraries.locate("libusb-1.0.so.0").is_file()
    assert libraries.locate(str(doubles() / "libadder.so")) == doubles() / "libadder.so"
    assert libraries.locate("usb-1.0.so.0") is None


def test_a_crash_is_explained_by_its_signal_and_moment():
    stick, card = (Device(id=f"edgetpu:{place}", kind="edgetpu") for place in ("usb/2-1", "pci/apex_0"))
    assert "mismatched" in probe.crash_hint(stick, signal.SIGSEGV, True)
    assert "USB error" in probe.crash_hint(stick, signal.SIGABRT, True)
    assert "PCIe" in probe.crash_hint(card, signal.SIGABRT, False)


def test_knerons_numbers_are_read_as_its_library_reads_them():
    assert [kneron.port_id(port) for port in ("1-3", "2-4", "5-3", "1-2.3")] == [13, 18, 13, 393]
    states = {(0x100, 0x83): "LOADER", (0x100, 0x400): "USB", (0x100, 0x81): "FLASH", (0x100, 1): "OUTDATED"}
    states |= {(0x720, 0xBA): "LOADER", (0x720, 0x431): "FLASH", (0x720, 0x101): "LOADER", (0x200, 0x401): "OUTDATED"}
    assert {ids: kneron.boot_state(*ids).name for ids in states} == states

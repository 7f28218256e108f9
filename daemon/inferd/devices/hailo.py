"""Hailo-8, 8L and 10H cards, found through sysfs."""

import re
import sys
from pathlib import Path

from inferd.core.devices import Device
from inferd.devices import device_lock, libraries, system
from inferd.devices.kind import DeviceKind
from inferd.files.hef import chip_fault, compiled_for, hef_body
from inferd.files.protobuf import DAMAGE
from inferd.manifest.local import Accelerators, HailoSpec

DEBIANS_PACKAGES = "/usr/lib/python3/dist-packages"
_PCI, _VENDOR = Path("/sys/bus/pci/devices"), "0x1e60"
_CLASSES = ("hailo_chardev", "hailo1x")
# By PCI id: the product, its kernel module, and Raspberry Pi OS's package.
_CARDS = {
    "0x2864": ("Hailo-8 or 8L", "hailo_pci", "hailo-all"),
    "0x45c4": ("Hailo-10H", "hailo1x_pci", "hailo-h10-all"),
}


class HailoKind(DeviceKind):
    accelerator = "inferd.runtimes.hailo:Hailo"
    subsystems = _CLASSES

    def find(self, accelerators: Accelerators) -> list[Device]:
        slots = [
            slot
            for slot in system.entries(_PCI)
            if system.attribute(slot / "vendor") == _VENDOR and system.attribute(slot / "device") in _CARDS
        ]
        nodes = [entry for name in _CLASSES for entry in system.entries(Path("/sys/class", name))]
        located = {system.attribute(node / "board_location"): node for node in nodes}
        if "" in located and len(nodes) == len(slots):  # a driver that does not say numbers them in the bus's order
            located = {slot.name: node for slot, node in zip(slots, nodes, strict=True)}
        return [_card(slot, located.get(slot.name), accelerators.hailo) for slot in slots]

    def absence(self, place: str) -> str:
        where = f" at {place}" if place else ""
        return f"No Hailo is attached{where}. Check that `lspci -d 1e60:` lists it, and any ribbon cable."

    def crash_hint(self, device: Device, aborted: bool, while_loading: bool) -> str:
        return "HailoRT crashed. Look for hailo in the kernel's log, and check the card's power and cooling."

    def runtime_dir(self, device: Device, accelerators: Accelerators) -> str | None:
        """Debian's folder holds much else, so the runtime looks there last."""
        folder = accelerators.hailo.runtime_dir
        return None if folder == DEBIANS_PACKAGES else folder

    def misfit(self, device: Device, path: str) -> str | None:
        try:
            return chip_fault(Path(path).name, compiled_for(hef_body(Path(path).read_bytes())), device.product or "")
        except (OSError, *DAMAGE):
            return None  # `inferd check` says why


KIND = HailoKind()


def _card(slot: Path, node: Path | None, spec: HailoSpec) -> Device:
    product, module, package = _CARDS[system.attribute(slot / "device")]
    device = Device(
        id=f"hailo:pci/{slot.name}", kind="hailo", product=product, path=f"/dev/{node.name}" if node else None
    )
    if device.path is None:
        opening: str | None = f"The card has no kernel driver. Install {package}, then run: modprobe {module}"
    elif (owner := device_lock.holder(device.id)) and not system.is_ours(owner):
        opening = device_lock.owned_message(device.id, owner)
    else:
        opening = system.access_problem(device.path, "plugdev")
    return system.verdict(device, [opening, _library_problem(spec, module, package)], [])


def _library_problem(spec: HailoSpec, module: str, package: str) -> str | None:
    places = [spec.runtime_dir] if spec.runtime_dir else [*filter(None, sys.path), DEBIANS_PACKAGES]
    place = next((each for each in places if not libraries.missing_package("hailo_platform", each)), None)
    if place is None:
        where = f"in {spec.runtime_dir}" if spec.runtime_dir else "here"
        return f"hailo_platform is not installed {where}. Install {package}, or set accelerators.hailo.runtime_dir."
    built = [file.name for file in Path(place, "hailo_platform/pyhailort").glob("_pyhailort.cpython-*.so")]
    if built and not any(sys.implementation.cache_tag in name for name in built):
        return (
            f"hailo_platform is built for another Python ({built[0]}). Install it for {sys.implementation.cache_tag}."
        )
    library, driver = _version(Path(place)), system.attribute(Path("/sys/module", module, "version"))
    if library and driver and library != driver:
        return (
            f"Library and driver are mismatched: HailoRT is {library}, and the module {module} is {driver}. "
            f"Install both from {package}, and reboot."
        )
    return None


def _version(place: Path) -> str | None:
    stated = re.search(r'__version__ = "([\d.]+)"', system.attribute(place / "hailo_platform/__init__.py"))
    installed = (re.match(r"hailort-(\d+\.\d+\.\d+)", entry.name) for entry in system.entries(place))
    return next((found[1] for found in (stated, *installed) if found), None)

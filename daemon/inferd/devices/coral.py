"""Coral Edge TPUs, on USB and on PCIe."""

from pathlib import Path

from inferd.core.devices import Device
from inferd.devices import device_lock, libraries, system, usb
from inferd.devices.kind import DeviceKind
from inferd.errors import excerpt
from inferd.manifest.local import Accelerators

_APEX = Path("/sys/class/apex")
_PCI = Path("/sys/bus/pci/devices")
_PCI_ID = ("0x1ac1", "0x089a")
_PLAUSIBLE_MC = range(-45_000, 150_000)  # a dead chip's converter reads all zeros or all ones: about -89 or 166 °C
_THROTTLE_MC, _OVERHEAT_MC = 85_000, 95_000  # the driver's own first and last trip points
_OPTIONS = {
    "Performance": ("Low", "Medium", "High", "Max"),
    "Usb.AlwaysDfu": ("True", "False"),
    "Usb.MaxBulkInQueueLength": tuple(map(str, range(256))),
}
_CARD = "Coral PCIe Accelerator"
_USB_ABORT = (
    "libedgetpu aborts on a USB error: the stick was unplugged or lost power. "
    "It draws up to 900 mA, so try a short cable and a powered hub."
)
_PCI_ABORT = "libedgetpu aborts on a PCIe interrupt or DMA fault. Look for apex in the kernel's log, and check cooling."


class CoralKind(DeviceKind):
    accelerator = "inferd.runtimes.edgetpu:EdgeTpu"
    usb_ids = ((0x1A6E, 0x089A), (0x18D1, 0x9302))  # in the bootloader, and with firmware running
    subsystems = ("apex",)
    caches_parameters = True

    def find(self, accelerators: Accelerators) -> list[Device]:
        spec, cards, sticks = accelerators.edgetpu, system.entries(_APEX), usb.attached(self)
        software = libraries.check_edgetpu(spec) if cards or sticks else libraries.Findings()
        if fault := _option_fault(spec.options):
            software = software._replace(fault=f"{software.fault or ''} {fault}".lstrip())
        return [*(_card(card, software) for card in cards), *_driverless(), *(_stick(s, software) for s in sticks)]

    def absence(self, place: str) -> str:
        return usb.absence("Edge TPU", place, "both of a stick's USB ids, 1a6e:089a and 18d1:9302")

    def crash_hint(self, device: Device, aborted: bool, while_loading: bool) -> str:
        if aborted:
            return _USB_ABORT if ":usb/" in device.id else _PCI_ABORT
        if while_loading:
            return f"Most likely libedgetpu and the TFLite runtime are mismatched. {libraries.PAIRING_FIX}"
        return "libedgetpu or the runtime crashed. Check that they are built for the same TensorFlow version."

    def runtime_dir(self, device: Device, accelerators: Accelerators) -> str | None:
        return accelerators.edgetpu.runtime_dir


KIND = CoralKind()


def _option_fault(options: dict[str, str]) -> str | None:
    """libedgetpu ignores a misspelt option, and fails without a word on a misspelt value."""
    for name, value in options.items():
        if name not in _OPTIONS:
            return (
                f"libedgetpu has no option {excerpt(name)}. Use {', '.join(_OPTIONS)} in accelerators.edgetpu.options."
            )
        if value not in (allowed := _OPTIONS[name]):
            choices = ", ".join(allowed) if len(allowed) < 5 else f"{allowed[0]} to {allowed[-1]}"
            return f"accelerators.edgetpu.options.{name} cannot be {excerpt(value)}. Use one of: {choices}."
    return None


def _stick(stick: usb.Stick, software: libraries.Findings) -> Device:
    device = Device(id=f"edgetpu:usb/{stick.port}", kind="edgetpu", product="Coral USB Accelerator", path=stick.path)
    return system.verdict(
        device,
        faults=[usb.opening_problem(stick, device.id), software.fault],
        warnings=[usb.slow_port_warning(stick), software.warning],
    )


def _card(folder: Path, software: libraries.Findings) -> Device:
    device_id, node = f"edgetpu:pci/{folder.name}", f"/dev/{folder.name}"
    temperature_c, heat = _temperature(folder)
    owner = device_lock.holder(device_id)
    if not owner and system.number(folder / "is_device_owned"):
        owner = system.number(folder / "device_owner")
    owned = device_lock.owned_message(device_id, owner) if owner and not system.is_ours(owner) else None
    return system.verdict(
        Device(id=device_id, kind="edgetpu", product=_CARD, path=node, temperature_c=temperature_c),
        faults=[owned or system.access_problem(node, "apex"), heat.fault, software.fault],
        warnings=[heat.warning, software.warning],
    )


def _temperature(folder: Path) -> tuple[float | None, libraries.Findings]:
    """The sentences leave out the reading, so that a problem stays the same from one scan to the next."""
    reading = system.number(folder / "temp")
    if reading is None:
        return None, libraries.Findings()
    if reading not in _PLAUSIBLE_MC:
        fault = (
            "Its temperature sensor gives an impossible value, as a dead or unpowered chip does. "
            "Power the machine off and reseat the card; if that does not help, replace it."
        )
        return None, libraries.Findings(fault=fault)
    throttle = system.number(folder / "trip_point0_temp") or _THROTTLE_MC
    overheat = system.number(folder / "trip_point2_temp") or _OVERHEAT_MC
    findings = libraries.Findings()
    if reading >= overheat:
        findings = libraries.Findings(
            fault=f"It is overheated ({overheat / 1000:.0f} °C or more), and rests until it cools. Fit a heat sink."
        )
    elif reading >= throttle:
        findings = libraries.Findings(
            warning=f"It is hot ({throttle / 1000:.0f} °C or more), so its driver slows it down. Improve its cooling."
        )
    return reading / 1000, findings


def _driverless() -> list[Device]:
    problem = (
        "The card has no kernel driver. Install gasket-dkms built for this kernel (signed, under Secure Boot), "
        "then run: modprobe apex"
    )
    return [
        Device(id=f"edgetpu:pci/{slot.name}", kind="edgetpu", product=_CARD, usable=False, problem=problem)
        for slot in system.entries(_PCI)
        if system.attribute(slot / "vendor") == _PCI_ID[0]
        and system.attribute(slot / "device") == _PCI_ID[1]
        and not system.entries(slot / "apex")
    ]

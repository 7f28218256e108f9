"""Kneron sticks. The vendor's own scan opens every one of them, so it is never used."""

from enum import Enum, auto
from pathlib import Path

from inferd.core.devices import Device
from inferd.devices import libraries, system, usb
from inferd.devices.kind import DeviceKind
from inferd.manifest.local import Accelerators, KneronSpec

VENDOR = 0x3231
KL720_LEGACY = 0x0200
KL720_DFU = 0x0101  # as its release number, kp boots it. As its product id, kp does not know it
CHIPS = {0x0100: "KL520", 0x0720: "KL720", KL720_LEGACY: "KL720", KL720_DFU: "KL720"}
_IN_DFU = "It is in DFU state. Plug it in again, or restore its firmware with Kneron's DFUT tool."
_OUTDATED = "Its firmware is older than KDP2. Upgrade it with Kneron's DFUT tool."


class Boot(Enum):
    LOADER = auto()  # waits for firmware from the host
    USB = auto()  # runs firmware that a host sent; only fresh firmware clears a NEF
    FLASH = auto()  # runs firmware of its own
    OUTDATED = auto()  # the `kp` package cannot talk to it


def boot_state(product: int, bcd_device: int) -> Boot:
    if CHIPS.get(product) == "KL720" and (bcd_device in (0x00BA, KL720_DFU) or product == KL720_DFU):
        return Boot.LOADER
    if product == KL720_LEGACY or not bcd_device & 0x480:
        return Boot.OUTDATED
    mode = bcd_device & (0b111 if bcd_device & 0x400 else 0b11)
    return {0: Boot.USB, 3: Boot.LOADER}.get(mode, Boot.FLASH)


def port_id(port: str) -> int:
    """The number by which `kp` knows a port such as 1-2.3. It keeps two bits of the bus, so buses 1 and 5 collide."""
    bus, _, hops = port.partition("-")
    number = int(bus) & 3
    for depth, hop in enumerate(hops.split(".")):
        number |= int(hop) << (2 + 5 * depth)
    return number


def firmware_files(firmware_dir: str, chip: str) -> tuple[Path, Path] | None:
    """The two images, from a folder for each chip as Kneron ships them, or from the folder itself."""
    for folder in (Path(firmware_dir, chip), Path(firmware_dir)):
        scpu, ncpu = folder / "fw_scpu.bin", folder / "fw_ncpu.bin"
        try:
            if scpu.is_file() and ncpu.is_file():
                return scpu, ncpu
        except PermissionError:
            continue
    return None


def no_firmware_message(firmware_dir: str, chip: str) -> str:
    return (
        f"This {chip} takes its firmware from the host, and fw_scpu.bin and fw_ncpu.bin cannot be read in "
        f"{Path(firmware_dir, chip)}. Copy them from res/firmware in Kneron PLUS, "
        "or set accelerators.kneron.firmware_dir."
    )


class KneronKind(DeviceKind):
    accelerator = "inferd.runtimes.kneron:Kneron"
    usb_ids = tuple((VENDOR, product) for product in CHIPS)
    holds_one_file = True
    crowded = "there are more NEF files than Kneron devices. Add a device, or compile the models into one."
    resets_on_load = True

    def find(self, accelerators: Accelerators) -> list[Device]:
        sticks = usb.attached(self)
        return [_device(stick, sticks, accelerators.kneron) for stick in sticks]

    def absence(self, place: str) -> str:
        return usb.absence("Kneron device", place, "USB vendor 3231")

    def crash_hint(self, device: Device, aborted: bool, while_loading: bool) -> str:
        return "Kneron's library crashes when it loses its device. Check the cable, and that firmware and kp match."

    def runtime_dir(self, device: Device, accelerators: Accelerators) -> str | None:
        return accelerators.kneron.runtime_dir


KIND = KneronKind()


def _device(stick: usb.Stick, others: list[usb.Stick], spec: KneronSpec) -> Device:
    chip = CHIPS[stick.product]
    device = Device(id=f"kneron:usb/{stick.port}", kind="kneron", product=f"Kneron {chip}", path=stick.path)
    return system.verdict(
        device,
        faults=[
            usb.opening_problem(stick, device.id),
            _package_problem(spec.runtime_dir),
            _firmware_problem(stick, chip, spec),
            _collision(stick, others),
        ],
        warnings=[usb.slow_port_warning(stick) if chip != "KL520" else None],  # a KL520 has only USB 2
    )


def _package_problem(folder: str | None) -> str | None:
    missing = libraries.missing_package("kp", folder)
    return missing and (
        f"Kneron's {missing}. Download Kneron PLUS from Kneron's developer site, "
        "install its KneronPLUS wheel into a folder, and name that as accelerators.kneron.runtime_dir."
    )


def _firmware_problem(stick: usb.Stick, chip: str, spec: KneronSpec) -> str | None:
    if stick.product == KL720_DFU:
        return _IN_DFU
    state = boot_state(stick.product, stick.bcd_device)
    if state is Boot.OUTDATED:
        return _OUTDATED
    if state is not Boot.FLASH and firmware_files(spec.firmware_dir, chip) is None:
        return no_firmware_message(spec.firmware_dir, chip)
    return None


def _collision(stick: usb.Stick, others: list[usb.Stick]) -> str | None:
    for other in others:
        if other is not stick and port_id(other.port) == port_id(stick.port):
            return f"Kneron's library cannot tell port {stick.port} from {other.port}. Move one stick to another port."
    return None

"""What a Kneron stick's USB identity says, for the probe that finds it and the worker that opens it."""

from enum import Enum, auto
from pathlib import Path

VENDOR = 0x3231
KL720_LEGACY = 0x0200
CHIPS = {0x0100: "KL520", 0x0720: "KL720", KL720_LEGACY: "KL720"}


class Boot(Enum):
    LOADER = auto()  # waits for firmware from the host
    USB = auto()  # runs firmware that a host sent; only sending it again clears a NEF
    FLASH = auto()  # runs firmware of its own
    OUTDATED = auto()  # the `kp` package cannot talk to it


def boot_state(product: int, bcd_device: int) -> Boot:
    if CHIPS.get(product) == "KL720" and bcd_device == 0x00BA:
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

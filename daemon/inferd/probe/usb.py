"""The USB sticks of the vendors that inferd knows, as libusb (and so each vendor's library) will see them.

A long-lived libusb context learns of changes only from udev, which containers lack. So sysfs, which is cheap to
read, says when something has changed, and a fresh context then lists the bus.
"""

import functools
from pathlib import Path
from typing import Any, NamedTuple

from inferd.core import device_lock, kneron
from inferd.probe import system

DEVICES = Path("/sys/bus/usb/devices")
CORAL_IDS = ((0x1A6E, 0x089A), (0x18D1, 0x9302))  # in the bootloader, and with firmware running
_IDS = {*CORAL_IDS, *((kneron.VENDOR, product) for product in kneron.CHIPS)}
_SPELLED = {(f"{vendor:04x}", f"{product:04x}") for vendor, product in _IDS}
_SUPER_SPEED = 4  # libusb's code; 0 is unknown


class Stick(NamedTuple):
    port: str  # 2-1.3: the only identity that outlives a firmware upload
    vendor: int
    product: int
    bcd_device: int
    node: str
    slow: bool  # linked at less than USB 3's speed

    @property
    def path(self) -> str:
        return str(DEVICES / self.port)


def attached() -> tuple[Stick, ...]:
    present = _present()
    if not present:
        return ()
    sticks = _list_bus(present)
    if len(sticks) != len(present):
        _list_bus.cache_clear()  # caught in the middle of a change
    return sticks


def libusb_is_missing() -> bool:
    return bool(_present()) and _backend() is None


def opening_problem(stick: Stick, device_id: str) -> str | None:
    """What would stop this process's worker from opening a stick."""
    if pid := device_lock.holder(device_id):
        # While our own worker opens it, the node comes and goes, and udev sets its permissions a moment late.
        return None if system.is_ours(pid) else device_lock.owned_message(device_id, pid)
    if _is_claimed(stick):
        return device_lock.owned_message(device_id, None)
    return system.access_problem(stick.node, "plugdev")


def slow_port_warning(stick: Stick) -> str | None:
    if not stick.slow:
        return None
    return "It is linked at USB 2 speed, which slows every inference. Use a USB 3 port and cable."


def _is_claimed(stick: Stick) -> bool:
    """A program that claims an interface through libusb shows as its driver, whoever runs it and wherever."""
    try:
        return (DEVICES / f"{stick.port}:1.0" / "driver").readlink().name == "usbfs"
    except OSError:
        return False


def _present() -> tuple[tuple[str, ...], ...]:
    return tuple(
        (folder.name, *ids, system.attribute(folder / "devnum"))
        for folder in system.entries(DEVICES)
        if ":" not in folder.name
        and (ids := (system.attribute(folder / "idVendor"), system.attribute(folder / "idProduct"))) in _SPELLED
    )


@functools.cache
def _backend() -> Any:
    from usb.backend import libusb1

    return libusb1.get_backend(find_library=lambda _: "libusb-1.0.so.0")


@functools.lru_cache(maxsize=1)
def _list_bus(_present: object) -> tuple[Stick, ...]:
    import usb.core

    if (shared := _backend()) is None:
        return ()
    try:
        context = type(shared)(shared.lib)  # outlives the devices, which are dropped within the next statement
        return tuple(
            sorted(
                _stick(device)
                for device in usb.core.find(find_all=True, backend=context)
                if (device.idVendor, device.idProduct) in _IDS and device.port_numbers
            )
        )
    except usb.core.USBError:
        return ()


def _stick(device: Any) -> Stick:
    return Stick(
        port=f"{device.bus}-{'.'.join(map(str, device.port_numbers))}",
        vendor=device.idVendor,
        product=device.idProduct,
        bcd_device=device.bcdDevice,
        node=f"/dev/bus/usb/{device.bus:03}/{device.address:03}",
        slow=0 < (device.speed or 0) < _SUPER_SPEED,
    )

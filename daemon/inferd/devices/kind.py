"""What the rest of inferd asks of a kind of device. The defaults describe the CPU."""

from importlib import import_module

from inferd.core.devices import Device
from inferd.manifest.device_kinds import DEVICE_KINDS
from inferd.manifest.local import Accelerators


class DeviceKind:
    """The daemon uses it too, so it neither opens a device nor loads a vendor's library."""

    accelerator = "inferd.runtimes.base:Cpu"  # the class by which a worker opens one
    usb_ids: tuple[tuple[int, int], ...] = ()  # vendor and product
    subsystems: tuple[str, ...] = ()  # udev's, besides USB, in which one may appear
    caches_parameters = False  # changing between models of different `cache_token` costs time
    holds_one_file = False  # at a time, for however many models
    crowded = ""  # the cause and the fix when there are more such files than devices
    resets_on_load = False  # it leaves the bus for a moment while a model loads
    builds = False  # a first load may compile the model, for many minutes

    def find(self, accelerators: Accelerators) -> list[Device]:
        return []

    def absence(self, place: str) -> str:
        """The cause and the fix when there is none, or none at `place`."""
        return "No such device is attached. Put an id from `inferd probe` in run_on."

    def crash_hint(self, device: Device, aborted: bool, while_loading: bool) -> str:
        """The likely cause and the fix when its worker aborts or faults."""
        return ""

    def runtime_dir(self, device: Device, accelerators: Accelerators) -> str | None:
        """A folder of Python packages that its worker must prefer to inferd's own."""
        return None

    def misfit(self, device: Device, path: str) -> str | None:
        """The cause and the fix if it cannot run this file of its own kind, as far as that shows without opening it."""
        return None


KIND = DeviceKind()


def named_kind(name: str) -> DeviceKind:
    kind: DeviceKind = import_module(DEVICE_KINDS[name].module).KIND
    return kind


def all_kinds() -> list[DeviceKind]:
    return [named_kind(name) for name in DEVICE_KINDS]

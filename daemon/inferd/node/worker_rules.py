"""How far each worker is confined."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from inferd.core.devices import CPU, Device
from inferd.ipc.confinement import Confinement, listed_in, without_secrets
from inferd.ipc.secrets import secrets_of
from inferd.manifest.device_kinds import DEVICE_KINDS
from inferd.manifest.document import Manifest
from inferd.manifest.local import Accelerators

_CACHE = "optimized"
_DRIVERS = ("/run/udev", "/etc/udev", "/etc/OpenCL", "/etc/vulkan", "/etc/glvnd", "/etc/drirc", "/etc/os-release")
_DAEMONS_OWN = ("NOTIFY_SOCKET", "CREDENTIALS_DIRECTORY")


def environment(device: Device) -> dict[str, str]:
    if _is_external(device):
        return {name: text for name, text in os.environ.items() if name not in _DAEMONS_OWN}
    return without_secrets(os.environ)


def confinement(device: Device, manifest: Manifest) -> Confinement:
    secrets, state_dir = secrets_of(manifest), manifest.node.state_dir
    if device.kind == CPU.kind:
        return Confinement((str(Path(state_dir, _CACHE)),) if state_dir else (), (), secrets)
    settings = _settings(device, manifest.accelerators)
    library = getattr(settings, "library", None) or ""
    folders = (getattr(settings, key, None) for key in ("runtime_dir", "firmware_dir"))
    readable = [*_DRIVERS, *_linker_folders(), *filter(None, folders), *_beside(library)]
    own = [*getattr(settings, "paths", ()), *getattr(settings, "options", {}).values()]
    own += [str(Path(state_dir, "providers"))] if state_dir and device.kind == "provider" else []
    writable = ["/dev", "/sys", *listed_in("UMOCKDEV_DIR"), *(path for path in own if path.startswith("/"))]
    return Confinement(tuple(writable), tuple(readable), secrets, "local")


def _settings(device: Device, accelerators: Accelerators) -> object:
    if section := DEVICE_KINDS[device.kind].section:
        return getattr(accelerators, section).get(device.id.partition(":")[2])
    return getattr(accelerators, device.kind, None)


def _beside(library: str) -> list[str]:
    """A library that is named by its path may need its neighbours, and not whatever else lies there."""
    return [library, *map(str, Path(library).parent.glob("*.so*"))] if library.startswith("/") else []


def _linker_folders() -> Iterator[str]:
    for file in Path("/etc/ld.so.conf.d").glob("*.conf"):
        with suppress(OSError):
            yield from (line for line in file.read_text(errors="replace").split() if line.startswith("/"))


def _is_external(device: Device) -> bool:
    """Whether the manifest names its library, of whose needs inferd knows nothing."""
    return DEVICE_KINDS[device.kind].section is not None

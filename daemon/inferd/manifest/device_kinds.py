"""The kinds of device that `run_on` can name, in their default order. A new kind is a module and a line here."""

from typing import NamedTuple


class KindEntry(NamedTuple):
    module: str  # defines `KIND`, a `devices.kind.DeviceKind`
    own_file: str | None = None  # what the file is, if it runs one of its own. A model names that as KIND_file
    section: str | None = None  # the key of `accelerators` under which its devices are named, if they are not found


DEVICE_KINDS = {
    "edgetpu": KindEntry("inferd.devices.coral", "The same model compiled for the Edge TPU"),
    "hailo": KindEntry("inferd.devices.hailo", "The same model as a Hailo .hef"),
    "kneron": KindEntry("inferd.devices.kneron", "The same model as a Kneron .nef"),
    "delegate": KindEntry("inferd.devices.delegate", section="delegates"),
    "provider": KindEntry("inferd.devices.provider", section="providers"),
    "cpu": KindEntry("inferd.devices.kind"),
}


def file_key(kind: str) -> str:
    """The key of a model that names the file which this kind runs."""
    return f"{kind}_file" if kind in DEVICE_KINDS and DEVICE_KINDS[kind].own_file else "file"

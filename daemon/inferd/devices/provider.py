"""ONNX Runtime's execution providers. They are named in the manifest, and found if a build of the runtime is."""

import os

from inferd.core.devices import Device
from inferd.devices import libraries
from inferd.devices.kind import DeviceKind
from inferd.manifest.local import Accelerators, ProviderSpec


class ProviderKind(DeviceKind):
    accelerator = "inferd.runtimes.provider:Provider"
    builds = True

    def find(self, accelerators: Accelerators) -> list[Device]:
        return [_device(name, spec) for name, spec in accelerators.providers.items()]

    def absence(self, place: str) -> str:
        return f"No provider is named {place or 'provider'}. Add it under accelerators.providers."

    def crash_hint(self, device: Device, aborted: bool, while_loading: bool) -> str:
        return f"Check that the driver suits this build of {device.product}, and that it supports the model."

    def runtime_dir(self, device: Device, accelerators: Accelerators) -> str | None:
        return device.path


KIND = ProviderKind()


def _device(name: str, spec: ProviderSpec) -> Device:
    folder = spec.runtime_dir
    missing = libraries.missing_package("onnxruntime", folder)
    problem = missing and (
        f"The {missing}. Install the build that has {spec.provider} into a folder, "
        f"and name that as accelerators.providers.{name}.runtime_dir."
    )
    if spec.library and not os.access(spec.library, os.R_OK):
        problem = f"Its plugin, {spec.library}, cannot be read. Correct accelerators.providers.{name}.library."
    return Device(
        id=f"provider:{name}", kind="provider", usable=not problem, problem=problem, product=spec.provider, path=folder
    )

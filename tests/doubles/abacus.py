"""A made-up kind of device, whole in one module. It multiplies its input by the number in its file."""

from pathlib import Path

from inferd.core.devices import Device
from inferd.core.model_info import TensorInfo
from inferd.devices import DeviceKind


class AbacusKind(DeviceKind):
    accelerator = f"{__name__}:open_abacus"

    def find(self, accelerators):
        return [Device(id="abacus:usb/9-1", kind="abacus", product="Abacus")]


KIND = AbacusKind()


def open_abacus(setup):
    from inferd.runtimes.base import Accelerator, Executor  # only a worker may import numpy

    class Beads(Executor):
        inputs, outputs = ((TensorInfo(name, "float32", (1, 4)),) for name in "xy")

        def __init__(self, factor):
            self._factor = factor

        def run(self, inputs, signature):
            return [inputs[0] * self._factor]

    class Abacus(Accelerator):
        def load(self, bundle, file, pictures):
            return Beads(int(Path(bundle.files[self.file_key].path).read_text()))

    return Abacus(setup)

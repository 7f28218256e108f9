"""A model while the daemon holds it, and which Kneron device gets which NEF."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from inferd.core.backoff import Backoff
from inferd.core.bundles import Bundle
from inferd.core.devices import Device
from inferd.core.model_info import ModelInfo


@dataclass(slots=True)
class Failure:
    error: str
    crashed: bool = False  # the worker died, rather than naming a fault of the model
    retry_at: float = math.inf
    backoff: Backoff = field(default_factory=lambda: Backoff(4.0, 600.0))


@dataclass(slots=True, eq=False)
class Held:
    bundle: Bundle
    users: int = 0  # routing tables and jobs
    described: bool = False
    info: ModelInfo | None = None
    fault: str | None = None  # of its files, so on every device
    failures: dict[str, Failure] = field(default_factory=dict)  # by device id
    proven: set[str] = field(default_factory=set)  # ids of the devices where it has loaded and passed its checks
    crashes: int = 0  # of CPU workers that were reading or loading it, in a row

    @property
    def nef(self) -> str | None:
        file = self.bundle.files.get("kneron_file")
        return file.sha256 if file else None

    def wants(self, device: Device) -> bool:
        return self.fault is None and any(map(device.matches, self.bundle.spec.preference()))


def assign_nefs(wanted: Mapping[str, Sequence[str]], current: Mapping[str, str | None]) -> dict[str, str | None]:
    """Give each Kneron device one NEF. `wanted` lists the devices fit for each NEF, the most deserving NEF first.

    Every NEF gets a device before any gets a second, and a device keeps what it has where that allows.
    """
    assigned: dict[str, str | None] = dict.fromkeys(current)
    while True:
        before = dict(assigned)
        for nef, devices in wanted.items():
            free = [device for device in devices if assigned[device] is None]
            if free:
                assigned[min(free, key=lambda device: (current[device] != nef, current[device] in wanted))] = nef
        if assigned == before:
            return assigned

"""What the daemon has learnt of one model from its workers. No I/O and no clock of its own."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from inferd.core.bundles import Bundle
from inferd.core.devices import CPU, Device
from inferd.core.jobs import Form, Pin
from inferd.core.model_info import ModelInfo
from inferd.errors import Status
from inferd.ipc.messages import ModelReport
from inferd.manifest.device_kinds import file_key
from inferd.protocol.routing import read_routing
from inferd.util.backoff import Backoff
from inferd.util.buffers import Payload

_LOAD_CRASHES = 3  # fewer could be somebody's `kill`, or the OOM killer's


@dataclass(slots=True)
class LoadFailure:
    """A passing cause, such as memory or a slow moment, must not cost a model the rest of its year."""

    error: str
    crashed: bool = False  # the worker died, rather than naming a fault of the model
    retry_at: float = 0.0  # 0 while a reload waits for a fresh verdict
    backoff: Backoff = field(default_factory=lambda: Backoff(4.0, 600.0))


@dataclass(slots=True, eq=False)
class LoadedModel:
    bundle: Bundle
    users: int = 0  # routing tables and jobs
    described: bool = False
    info: ModelInfo | None = None
    sha: str | None = None  # as replies give it
    fault: str | None = None  # of its files, so on every device and for good
    failures: dict[str, LoadFailure] = field(default_factory=dict)  # by device id
    proven: set[str] = field(default_factory=set)  # ids of the devices where it has loaded and passed its checks
    placed_at: float = math.inf  # when it last had a worker, if it is waiting for one
    pins: set[Pin] = field(default_factory=set)
    asked_at: deque[float] = field(default_factory=lambda: deque([-math.inf] * 3, 3))  # when its latest jobs came
    loaded_at: float = -math.inf  # its latest copy on the CPU
    # What such a copy costs. A worker's first load also imports a runtime, so these are the least yet seen.
    copy_mb: float = math.inf
    load_ms: float = math.inf
    _crashes: int = 0  # of CPU workers that were describing or loading it, in a row

    def wants(self, device: Device) -> bool:
        has_file = device.kind == CPU.kind or file_key(device.kind) in self.bundle.files  # a delegate may be `hailo`
        return self.fault is None and has_file and any(map(device.matches, self.bundle.spec.preference()))

    def has_failed(self, device: Device) -> bool:
        return device.id in self.failures and self.failures[device.id].retry_at > 0

    def may_try(self, device: Device, now: float) -> bool:
        return self.users > 0 and (device.id not in self.failures or self.failures[device.id].retry_at <= now)

    def try_again(self) -> None:
        for failure in self.failures.values():
            failure.retry_at = 0.0

    def forget(self, device: Device) -> None:
        self.failures.pop(device.id, None)

    def reported(self, device: Device, report: ModelReport, check_fault: str | None, now: float) -> None:
        """A worker has finished describing it, or loading and checking it."""
        if report.info is not None and (device.id == CPU.id or CPU.id not in self.proven):
            self.info, self.sha = report.info, report.info.sha256 and report.info.sha256[:8]
        if (error := report.error or check_fault) and (self.described or report.status == Status.OUT_OF_MEMORY):
            return self._fail(device, error, False, now)
        if self.described:
            self.proven.add(device.id)
            if device.id == CPU.id:
                self.copy_mb, self.load_ms = min(self.copy_mb, report.private_mb), min(self.load_ms, report.cpu_ms)
                self.loaded_at = now
        self.described, self.fault, self._crashes = True, error, 0
        return self.forget(device)

    def ended_worker(self, device: Device, cause: str, hung: bool, now: float) -> bool:
        """A worker died or hung over it. Gives whether that counts as a failure yet."""
        error = f"the worker that was loading it {cause.rstrip('.')}."
        self._crashes += _LOAD_CRASHES if hung else 1
        if device.id == CPU.id:
            if self._crashes < _LOAD_CRASHES:
                return False
            error += " The file may be damaged or too large for this machine."
        self._fail(device, error, True, now)
        return True

    def _fail(self, device: Device, error: str, crashed: bool, now: float) -> None:
        failure = self.failures.setdefault(device.id, LoadFailure(error))
        failure.error, failure.crashed, failure.retry_at = error, crashed, now + failure.backoff.next()


def check_request(bundle: Bundle, number: int) -> tuple[Form, Payload]:
    """The request of one of a model's checks. Raises `InferenceError`."""
    return read_routing(Path(bundle.check_inputs[number].path).read_bytes(), bundle.spec.payload == "raw")[:2]


def assign_files(wanted: Mapping[str, Sequence[str]], current: Mapping[str, str | None]) -> dict[str, str | None]:
    """Give one file to each device that holds only one. `wanted` lists each file's devices, the most deserving first.

    Every file gets a device before any gets a second, and a device keeps what it has where that allows.
    """
    assigned: dict[str, str | None] = dict.fromkeys(current)
    while True:
        before = dict(assigned)
        for file, devices in wanted.items():
            free = [device for device in devices if assigned[device] is None]
            if free:
                assigned[min(free, key=lambda device: (current[device] != file, current[device] in wanted))] = file
        if assigned == before:
            return assigned

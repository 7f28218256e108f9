"""A Hailo-8, 8L or 10H, through the InferModel of the host's `hailo_platform`, 4.x or 5.x.

One `VDevice` holds every model, and HailoRT's scheduler changes between them.
"""

import math
import os
import re
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from inferd.core.bundles import Bundle
from inferd.devices.device_lock import DeviceLock
from inferd.devices.hailo import DEBIANS_PACKAGES
from inferd.errors import DeviceError, InferenceError, model_error
from inferd.files.hef import chip_fault
from inferd.formats.description import NMS_BY_CLASS, Description, Tensor
from inferd.ipc.messages import Open
from inferd.optimize.artifact import RewriteOptions
from inferd.runtimes.base import Accelerator, Array, Executor

_GRACE_MS = 1_000  # past `timeout_ms`, which is for the daemon to judge
_FAINTEST = 0.1  # the least score that HailoRT's NMS is to keep, unless the entry's threshold is under twice that
_RECOMPILE = "Use a HEF from the compiler that goes with this HailoRT"
# By a status's number, or else by the exception that stands for it.
_MODEL_FAULTS = {
    "HailoRTHEFNotCompatibleWithDevice": "it is for another chip. An 8L runs only a HEF for the 8L",
    "HailoRTInvalidHEFException": f"HailoRT finds it invalid. {_RECOMPILE}",
    "HailoRTInvalidArgumentException": "HailoRT refuses its streams' formats. Compile it with their defaults",
    "HailoRTInvalidOperationException": "HailoRT refuses its last operator. Compile it without that",
    "91": "it is damaged. Download or compile it again",
    "92": f"it is too new or too old for this HailoRT. {_RECOMPILE}",
}
_DEVICE_FAULTS = {
    "64": "Its driver is not loaded. Run modprobe, or reboot",
    "73": "Another program has it open. Stop that, and any hailort.service",
    "74": "Another program has it open. Stop that, and any hailort.service",
    "76": "Library and driver are mismatched. Install the same version of both, and reboot",
    "79": "An 8 or 8L needs HailoRT 4, and a 10H needs 5",
}


class _Hef(Executor):
    def __init__(self, bundle: Bundle, file: Description, model: Any, names: list[list[str]]) -> None:
        self.file, self.input_names, self.output_names = file, *names
        self.wait_ms = min(math.ceil(bundle.spec.timeout_ms) + _GRACE_MS, 2**31 - 1)
        self.configured = model.configure()


class _Run(NamedTuple):
    executor: _Hef
    job: Any
    failures: list[Exception]  # from its callback, which has been called once the job's wait is over
    outputs: list[Array]
    bindings: Any


class Hailo(Accelerator):
    depth = 2

    def __init__(self, setup: Open) -> None:
        super().__init__(setup)
        os.environ.setdefault("HAILORT_LOGGER_PATH", "NONE")  # or it writes a log into the working folder
        sys.path.append(DEBIANS_PACKAGES)
        try:
            self._hailo: Any = import_module("hailo_platform")
        except Exception as error:  # noqa: BLE001 - it raises a class of its own for a missing library
            raise DeviceError(f"Cannot import hailo_platform: {error}. Install HailoRT for this Python.") from None
        self._lock = DeviceLock(setup.device.id)
        self._runs: deque[_Run] = deque()
        self._loaded: set[_Hef] = set()
        address = setup.device.id.partition("/")[2]
        with self._blaming():
            if not (ids := [each for each in self._hailo.Device.scan() if address in each]):
                raise DeviceError(f"HailoRT does not see {address}. Check that its driver is loaded, and its version.")
            # In 4.x the scheduler is off by default, and also when ids are given to the constructor.
            params = self._hailo.VDevice.create_params()
            params.device_ids = ids[:1]
            params.scheduling_algorithm = self._hailo.HailoSchedulingAlgorithm.ROUND_ROBIN
            self._device = self._hailo.VDevice(params)

    def load(self, bundle: Bundle, file: Description | None, rewrite: RewriteOptions | None) -> Executor:
        assert file is not None
        source, spec, hailo = bundle.files[self.file_key], bundle.spec, self._hailo
        if fault := chip_fault(source.name, file.chip, self.setup.device.product or ""):
            raise model_error(fault)
        with self._blaming(source.name):
            model = self._device.create_infer_model(Path(source.path).read_bytes())
            model.set_batch_size(1)
            sides = [
                _paired(*side, source.name) for side in ((file.inputs, model.inputs), (file.outputs, model.outputs))
            ]
            for tensor, stream in (*sides[0], *sides[1]):
                stream.set_format_type(getattr(hailo.FormatType, tensor.dtype.upper()))
                if tensor.role == NMS_BY_CLASS:
                    stream.set_format_order(hailo.FormatOrder.HAILO_NMS_BY_CLASS)
                    stream.set_nms_score_threshold(min(_FAINTEST, 1 if spec.threshold is None else spec.threshold / 2))
                    stream.set_nms_iou_threshold(spec.iou)
                if math.prod(stream.shape) != math.prod(tensor.shape):
                    raise model_error(_misread(source.name, f"{stream.name} is {list(stream.shape)}, not {tensor}"))
            self._loaded.add(executor := _Hef(bundle, file, model, [[it.name for _, it in side] for side in sides]))
        return executor

    def unload(self, executor: Executor) -> None:
        """Dropping it shuts it down. `shutdown()` itself keeps the GIL, for which HailoRT's threads may be waiting."""
        assert isinstance(executor, _Hef)
        self._loaded.discard(executor)
        executor.configured = None

    def submit(self, executor: Executor, inputs: Sequence[Array | None], signature: str | None = None) -> None:
        assert isinstance(executor, _Hef)
        outputs = [np.empty(tensor.shape, tensor.dtype) for tensor in executor.file.outputs]
        given = (np.require(values, requirements=("C", "W")) for values in inputs if values is not None)
        failures: list[Exception] = []

        def ended(completion_info: Any) -> None:
            failures.extend(filter(None, [completion_info.exception]))

        with self._blaming():
            bindings = executor.configured.create_bindings(
                input_buffers=dict(zip(executor.input_names, given, strict=True)),
                output_buffers=dict(zip(executor.output_names, outputs, strict=True)),
            )
            executor.configured.wait_for_async_ready(timeout_ms=executor.wait_ms)
            job = executor.configured.run_async([bindings], ended)
        self._runs.append(_Run(executor, job, failures, outputs, bindings))

    def collect(self) -> list[Array]:
        run = self._runs.popleft()
        with self._blaming():
            run.job.wait(run.executor.wait_ms)
            if run.failures:
                raise run.failures[0]
        return run.outputs

    def close(self) -> None:
        self._runs.clear()
        for executor in [*self._loaded]:
            self.unload(executor)
        with self._blaming():
            self._device.release()
        self._lock.release()

    @contextmanager
    def _blaming(self, loading: str | None = None) -> Iterator[None]:
        """Only while a file is `loading` can that be at fault."""
        try:
            yield
        except (DeviceError, InferenceError, MemoryError):
            raise
        except Exception as error:  # noqa: BLE001 - the wrapper lets some of its binding's own exceptions through
            status = re.search(r"(?:^|error: )(\d+)", str(error))
            key = status[1] if status else type(error).__name__
            if loading and key in _MODEL_FAULTS:
                raise model_error(f"{loading} cannot run: {_MODEL_FAULTS[key]}.") from None
            fix = _DEVICE_FAULTS.get(key, "Look for hailo in the kernel's log, and check the card's power and cooling")
            raise DeviceError(f"HailoRT failed: {str(error).partition('. See hailort.log')[0]:.200}. {fix}.") from None


def _paired(tensors: Sequence[Tensor], streams: Sequence[Any], name: str) -> list[tuple[Tensor, Any]]:
    by_name = {tensors[0].name if len(streams) == 1 else stream.name: stream for stream in streams}
    if by_name.keys() != {tensor.name for tensor in tensors}:
        raise model_error(_misread(name, f"its streams are {', '.join(stream.name for stream in streams)}"))
    return [(tensor, by_name[tensor.name]) for tensor in tensors]


def _misread(name: str, how: str) -> str:
    return f"HailoRT reads {name} otherwise than inferd does: {how}. Please report it, with the file."

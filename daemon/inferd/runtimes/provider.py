"""An execution provider of ONNX Runtime.

The runtime hides a provider's troubles: one whose device is absent is swapped for the CPU, and every error has the
same type. So a tiny model is run at the start and after each failure. If that fails too, the device is at fault.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from inferd.core.bundles import Bundle
from inferd.errors import DeviceError, InferenceError, model_error
from inferd.files.protobuf import encode
from inferd.formats.description import Description
from inferd.ipc.messages import Open
from inferd.optimize.artifact import RewriteOptions
from inferd.runtimes.base import Accelerator, Executor
from inferd.runtimes.onnx import FATAL_ONLY, OnnxExecutor, onnx_runtime, open_session, said, session_options
from inferd.runtimes.provider_cache import own_caches
from inferd.util.memory_file import memory_file

_TINY_SHAPE = (1, 1, 8, 8)
_TENSORRT, _CUDA = "TensorrtExecutionProvider", "CUDAExecutionProvider"
_WARNINGS = 2  # of the log's levels


class Provider(Accelerator):
    def __init__(self, setup: Open) -> None:
        super().__init__(setup)
        name = setup.device.id.removeprefix("provider:")
        self.spec, self._key = setup.accelerators.providers[name], f"accelerators.providers.{name}"
        try:
            runtime = onnx_runtime()
        except (InferenceError, ImportError) as error:
            raise DeviceError(f"Cannot import onnxruntime: {error}. Correct {self._key}.runtime_dir.") from None
        available = runtime.get_available_providers()
        self._cache = Path(setup.state_dir, "providers", name) if setup.state_dir else None
        self._devices = self._plugin_devices(runtime) if self.spec.library else []
        if not self._devices and self.spec.provider not in available:
            raise DeviceError(
                f"This build of onnxruntime has no {self.spec.provider}, only {', '.join(available)}. "
                f"Name a folder with one that has it as {self._key}.runtime_dir, or its plugin as `library`."
            )
        # What TensorRT cannot take would otherwise run on the CPU.
        self._helpers = [_CUDA] if self.spec.provider == _TENSORRT and _CUDA in available else []
        self.check_device()

    def _plugin_devices(self, runtime: Any) -> list[Any]:
        """The first that the plugin offers, of the type that the option `device_type` names."""
        if not hasattr(runtime, "register_execution_provider_library"):
            raise DeviceError(f"onnxruntime {runtime.__version__} takes no plugins. Install 1.23 or later.")
        before = len(runtime.get_ep_devices())
        try:
            runtime.register_execution_provider_library(self.spec.provider, self.spec.library)
        except Exception as error:  # noqa: BLE001 - the runtime's errors have no base class of their own
            raise DeviceError(f"Its plugin does not load: {said(error)}. Check {self._key}.library.") from None
        offered = runtime.get_ep_devices()[before:]
        kind = self.spec.options.get("device_type", "").upper()
        fitting = [each for each in offered if each.ep_name == self.spec.provider]
        fitting = [each for each in fitting if kind not in ("CPU", "GPU", "NPU") or each.device.type.name == kind]
        if not fitting:
            has = ", ".join(f"{each.ep_name} on a {each.device.type.name}" for each in offered) or "no device"
            raise self._fault(f"its plugin offers {has} on this machine")
        return fitting[:1]

    def load(self, bundle: Bundle, file: Description | None, rewrite: RewriteOptions | None) -> Executor:
        assert file is not None
        if file.format != "onnx":
            raise model_error(f"{self.setup.device.id} runs only ONNX models. Give an .onnx, or change `run_on`.")
        return _Provided(self, bundle, file, rewrite is not None)

    def open_session(self, model: bytes, sha256: str) -> Any:
        """Operators that the provider lacks run on the CPU. From bytes, since a path would be part of a cache's key."""
        options = session_options()
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        own = own_caches(self.spec.options, sha256, onnx_runtime().__version__, self._cache)
        if self._devices:
            options.add_provider_for_devices(self._devices, {k: v for k, v in own.items() if k != "device_type"})
        session = open_session(model, options, None if self._devices else [(self.spec.provider, own), *self._helpers])
        if self.spec.provider not in session.get_providers():
            raise LookupError("it finds no such device, or lacks a library")
        return session

    def check_device(self) -> None:
        model = _tiny_model()
        try:
            with _runtime_log() as logged:
                session = self.open_session(model, hashlib.sha256(model).hexdigest())
                session.run(None, {"x": np.ones(_TINY_SHAPE, np.float32)})
        except MemoryError:
            raise
        except Exception as error:  # noqa: BLE001 - the runtime's errors have no base class of their own
            lacking = re.search(r"[^\s:/]+: cannot open shared object file", " ".join([*logged, str(error)]))
            raise self._fault(lacking[0] if lacking else said(logged[0] if logged else error)) from None

    def _fault(self, reason: str) -> DeviceError:
        return DeviceError(
            f"{self.spec.provider} does not start: {reason}. Check its device and driver, and {self._key}.options."
        )


class _Provided(OnnxExecutor):
    _owner: Provider

    def new_session(self, threads: int) -> Any:
        session = self._owner.open_session(Path(self.path).read_bytes(), self.source.sha256)
        parts = getattr(session, "get_provider_graph_assignment_info", None)  # since 1.24
        if parts and not any(part.ep_name == self._owner.spec.provider for part in parts()):
            raise model_error(
                f"{self._owner.setup.device.id} takes none of the operators in {self.source.name}, which would run on "
                "the CPU. Convert the model as the provider's makers describe, or take the provider out of `run_on`."
            )
        return session

    def failure(self, error: Exception) -> Exception:
        if isinstance(error, DeviceError | InferenceError):
            return error
        self._owner.check_device()
        return super().failure(error)


@contextmanager
def _runtime_log() -> Iterator[list[str]]:
    """The warnings that the runtime logs meanwhile, once the block has ended. Only they name a missing library."""
    lines: list[str] = []
    with os.fdopen(memory_file("inferd-log"), "rb") as log:
        own = os.dup(2)
        os.dup2(log.fileno(), 2)
        onnx_runtime().set_default_logger_severity(_WARNINGS)
        try:
            yield lines
        finally:
            os.dup2(own, 2)
            os.close(own)
            onnx_runtime().set_default_logger_severity(FATAL_ONLY)
            log.seek(0)
            lines += re.findall(r"\[[EW]:onnxruntime[^\]]*\] ([^\n\x1b]+)", log.read(1 << 16).decode(errors="replace"))


def _tiny_model() -> bytes:
    """y = Relu(x). Field numbers are those of onnx.proto."""
    shape = encode(1, *(encode(1, side) for side in _TINY_SHAPE))
    floats = encode(2, encode(1, encode(1, 1) + encode(2, shape)))
    node = encode(1, "x") + encode(2, "y") + encode(4, "Relu")
    graph = encode(1, node) + encode(2, "tiny") + encode(11, encode(1, "x") + floats)
    return encode(1, 7) + encode(7, graph + encode(12, encode(1, "y") + floats)) + encode(8, encode(2, 13))

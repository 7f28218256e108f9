"""An execution provider of ONNX Runtime.

The runtime hides a provider's troubles: one whose device is absent is swapped for the CPU, and every error has the
same type. So a tiny model is run at the start and after each failure. If that fails too, the device is at fault.
"""

from typing import Any

import numpy as np

from inferd.core.bundles import Bundle
from inferd.errors import DeviceError, InferenceError, model_error
from inferd.files.protobuf import encode
from inferd.formats.description import Description
from inferd.ipc.messages import Open
from inferd.optimize.artifact import RewriteOptions
from inferd.runtimes.base import Accelerator, Executor
from inferd.runtimes.onnx import OnnxExecutor, onnx_runtime, open_session, said, session_options

_TINY_SHAPE = (1, 1, 8, 8)


class Provider(Accelerator):
    def __init__(self, setup: Open) -> None:
        super().__init__(setup)
        name = setup.device.id.removeprefix("provider:")
        self.spec, self._key = setup.accelerators.providers[name], f"accelerators.providers.{name}"
        try:
            available = onnx_runtime().get_available_providers()
        except (InferenceError, ImportError) as error:
            raise DeviceError(f"Cannot import onnxruntime: {error}. Correct {self._key}.runtime_dir.") from None
        if self.spec.provider not in available:
            raise DeviceError(
                f"This build of onnxruntime has no {self.spec.provider}, only {', '.join(available)}. "
                f"Install one that has it into a folder, and name that as {self._key}.runtime_dir."
            )
        self.check_device()

    def load(self, bundle: Bundle, file: Description | None, pictures: RewriteOptions | None) -> Executor:
        assert file is not None
        if file.format != "onnx":
            raise model_error(f"{self.setup.device.id} runs only ONNX models. Give an .onnx, or change `run_on`.")
        return _Provided(self, bundle, file, pictures is not None)

    def open_session(self, model: str | bytes) -> Any:
        """Operators that the provider lacks run on the CPU."""
        options = session_options()
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        session = open_session(model, options, [(self.spec.provider, self.spec.options)])
        if self.spec.provider not in session.get_providers():
            raise self._fault("it finds no such device, or lacks a library")
        return session

    def check_device(self) -> None:
        try:
            self.open_session(_tiny_model()).run(None, {"x": np.ones(_TINY_SHAPE, np.float32)})
        except (DeviceError, MemoryError):
            raise
        except Exception as error:  # noqa: BLE001 - the runtime's errors have no base class of their own
            raise self._fault(said(error)) from None

    def _fault(self, reason: str) -> DeviceError:
        return DeviceError(
            f"{self.spec.provider} does not start: {reason}. Check its device and driver, and {self._key}.options."
        )


class _Provided(OnnxExecutor):
    _owner: Provider

    def new_session(self, threads: int) -> Any:
        session = self._owner.open_session(self.path)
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


def _tiny_model() -> bytes:
    """y = Relu(x). Field numbers are those of onnx.proto."""
    shape = encode(1, *(encode(1, side) for side in _TINY_SHAPE))
    floats = encode(2, encode(1, encode(1, 1) + encode(2, shape)))
    node = encode(1, "x") + encode(2, "y") + encode(4, "Relu")
    graph = encode(1, node) + encode(2, "tiny") + encode(11, encode(1, "x") + floats)
    return encode(1, 7) + encode(7, graph + encode(12, encode(1, "y") + floats)) + encode(8, encode(2, 13))

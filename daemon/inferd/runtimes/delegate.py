"""Any external delegate: a library that exports TFLite's plugin entry points, and its options."""

import ctypes
from typing import Any

from inferd.errors import DeviceError, model_error
from inferd.ipc.messages import Open
from inferd.runtimes.litert import InterpreterAccelerator, InterpreterExecutor


class _Delegated(InterpreterExecutor):
    def new_interpreter(self) -> Any:
        """A delegate that takes no operator reports success. The CPU's own joins later, so this is when it shows."""
        interpreter = super().new_interpreter()
        if not any(node["op_name"] == "DELEGATE" for node in interpreter._get_ops_details()):
            raise model_error(
                f"{self.owner.setup.device.id} takes none of the operators in {self.source.name}, which would run on "
                "the CPU. Convert the model as the delegate's makers describe, or take the delegate out of `run_on`."
            )
        return interpreter


class Delegate(InterpreterAccelerator):
    executor = _Delegated

    def __init__(self, setup: Open) -> None:
        super().__init__(setup)
        name = setup.device.id.removeprefix("delegate:")
        spec, key = setup.accelerators.delegates[name], f"accelerators.delegates.{name}"
        try:
            is_plugin = hasattr(ctypes.CDLL(spec.library), "tflite_plugin_create_delegate")
        except OSError as error:
            raise DeviceError(f"Cannot load the delegate: {error}. Install it, or correct {key}.library.") from None
        if not is_plugin:
            raise DeviceError(f"{spec.library} is not a TFLite external delegate. Correct {key}.library.")
        try:
            self.delegate = self.runtime.load_delegate(spec.library, spec.options)
        except ValueError as error:
            reason = str(error).partition("\n")[2].strip() or "it gives no reason"
            raise DeviceError(f"{spec.library} did not start: {reason}. Check its device, and {key}.options.") from None

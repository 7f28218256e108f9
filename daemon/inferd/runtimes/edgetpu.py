"""A Coral Edge TPU, through libedgetpu's delegate.

The plugin entry point takes only `usb:N`, an index that moves between sticks as they boot. `edgetpu_create_delegate`
takes a path, and gives the same delegate. Opening takes seconds, so one delegate serves all of a worker's models.
"""

import ctypes
from pathlib import Path

from inferd.devices.device_lock import DeviceLock
from inferd.errors import DeviceError, model_error
from inferd.ipc.messages import Open
from inferd.runtimes.litert import InterpreterAccelerator, InterpreterExecutor

_PCI, _USB = 0, 1


class _Option(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("value", ctypes.c_char_p))


class _PinnedDelegate:
    """Stands where the runtime expects its own `Delegate`."""

    def __init__(self, pointer: int) -> None:
        self._pointer = pointer

    def _get_native_delegate_pointer(self) -> int:
        return self._pointer


class _Compiled(InterpreterExecutor):
    def failure(self, said: str) -> Exception:
        if "Failed to execute request" in said:
            return DeviceError(f"The Edge TPU could not run {self.source.name} ({said}). Check its power and cooling.")
        if "runtime version" in said:
            return model_error(
                f"{self.source.name} was compiled for a newer libedgetpu ({said}). "
                "Upgrade it, or compile again with a lower --min_runtime_version."
            )
        return super().failure(said)


class EdgeTpu(InterpreterAccelerator):
    executor = _Compiled

    def __init__(self, setup: Open) -> None:
        super().__init__(setup, setup.accelerators.edgetpu.runtime_dir)  # libedgetpu must match its runtime
        spec, path = setup.accelerators.edgetpu, setup.device.path or ""
        self._library = _load(spec.library)
        self._lock = DeviceLock(setup.device.id)
        if not Path(path).exists():  # the library would go on looking for 25 s
            raise DeviceError("The Edge TPU was unplugged before it could be opened.")
        bus = _USB if ":usb/" in setup.device.id else _PCI
        pairs = [_Option(key.encode(), text.encode()) for key, text in spec.options.items()]
        options = (_Option * len(pairs))(*pairs)
        self._pointer = self._library.edgetpu_create_delegate(bus, path.encode(), options, len(options))
        if not self._pointer:
            fix = (
                "Plug it in again, or cut its power" if bus == _USB else "Look for apex in the kernel's log, or reboot"
            )
            raise DeviceError(f"libedgetpu could not open it, and gives no reason: it may have locked up. {fix}.")
        self.delegate = _PinnedDelegate(self._pointer)

    def close(self) -> None:
        self._library.edgetpu_free_delegate(self._pointer)
        self._lock.release()


def _load(name: str) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(name)
        create, free = library.edgetpu_create_delegate, library.edgetpu_free_delegate
    except (OSError, AttributeError) as error:
        raise DeviceError(
            f"Cannot load libedgetpu: {error}. Install a build for this machine, or set accelerators.edgetpu.library."
        ) from None
    create.argtypes = (ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(_Option), ctypes.c_size_t)
    create.restype = ctypes.c_void_p
    free.argtypes, free.restype = (ctypes.c_void_p,), None
    return library

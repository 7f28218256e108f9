"""As much of HailoRT's Python layer as inferd calls, for where the vendor's own is not at hand."""

import functools
from datetime import timedelta
from types import SimpleNamespace

from hailo_platform.pyhailort import _pyhailort
from hailo_platform.pyhailort._pyhailort import Device, FormatOrder, FormatType, HailoRTException
from hailo_platform.pyhailort._pyhailort import SchedulingAlgorithm as HailoSchedulingAlgorithm

__all__ = ["Device", "FormatOrder", "FormatType", "HailoSchedulingAlgorithm", "VDevice"]
__version__ = "4.23.0"


class HailoRTHEFNotCompatibleWithDevice(HailoRTException):
    pass


def _exception(status):
    if status == 93:
        return HailoRTHEFNotCompatibleWithDevice("HEF file is not compatible with device")
    return HailoRTException(f"libhailort failed with error: {status} ({_pyhailort.get_status_message(status)})")


def _translated(method):
    @functools.wraps(method)
    def call(*arguments, **named):
        try:
            return method(*arguments, **named)
        except _pyhailort.HailoRTStatusException as error:
            raise _exception(int(error.args[0])) from error

    return call


class VDevice:
    create_params = _pyhailort.VDeviceParams.default

    @_translated
    def __init__(self, params):
        self._device = _pyhailort.VDevice.create(params, [])
        self.release = self._device.release

    def create_infer_model(self, hef_source):
        model = self._device.create_infer_model_from_buffer(hef_source, "")
        return SimpleNamespace(
            inputs=[*map(_Stream, model.inputs())],
            outputs=[*map(_Stream, model.outputs())],
            set_batch_size=model.set_batch_size,
            configure=_translated(lambda: _Configured(model.configure())),
        )


class _Stream:
    def __init__(self, stream):
        self._stream, self.name, self.shape = stream, stream.name(), stream.shape()

    def __getattr__(self, setter):
        return getattr(self._stream, setter)


class _Configured:
    def __init__(self, configured):
        self._configured = configured

    @_translated
    def create_bindings(self, input_buffers, output_buffers):
        bindings = self._configured.create_bindings()
        for side, buffers in ((bindings.input, input_buffers), (bindings.output, output_buffers)):
            for name, buffer in buffers.items():
                side(name).set_buffer(buffer)
        return bindings

    def wait_for_async_ready(self, timeout_ms):
        self._configured.wait_for_async_ready(timedelta(milliseconds=timeout_ms), 1)

    @_translated
    def run_async(self, bindings, callback):
        def ended(status):
            callback(completion_info=SimpleNamespace(exception=_exception(status) if status else None))

        job = self._configured.run_async(bindings, ended)
        return SimpleNamespace(wait=lambda timeout_ms: job.wait(timedelta(milliseconds=timeout_ms)))

"""A Kneron KL520 or KL720, through the vendor's `kp` package, 2.x or 3.x.

The device holds one NEF, which may hold several models. Pictures are fitted on the host and go in at the model's own
size as RGBA, since the chips have no 24-bit format and their resizers have many limits. The device normalises them.
"""

import itertools
import math
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from inferd.core.bundles import Bundle, BundledFile
from inferd.core.model_info import TensorInfo
from inferd.devices import kneron
from inferd.devices.device_lock import DeviceLock
from inferd.errors import DeviceError, InferenceError, bad_request, model_error
from inferd.formats.description import Description
from inferd.ipc.messages import Open
from inferd.manifest.device_kinds import file_key
from inferd.manifest.models import Normalize
from inferd.optimize.artifact import RewriteOptions
from inferd.runtimes.base import Accelerator, Array, Executor

_SETUP_MS = 20_000  # for firmware and NEFs. Without a timeout, kp waits for ever
_GRACE_MS = 1_000  # past `timeout_ms`, which is for the daemon to judge
_Scaling = tuple[float, float]  # value = (level - mean) / std
_NORMALIZE_MODES = {(128.0, 256.0): "KNERON", (127.5, 127.5): "TENSOR_FLOW", (0.0, 255.0): "YOLO"}
# The error codes that blame the model. Any other blames the device.
_MODEL_FAULTS = {
    12: "the device refuses its inputs",
    15: "its input is too large for the device",
    21: "it is no NEF, or one for another chip",
    22: "its input is too small for the device",
    23: "the device cannot take its input's width (a KL520 needs a multiple of 4)",
    45: "the device cannot take its input's height",
    48: "it has too many inputs",
    102: "it does not fit in the device's memory",
    104: "the device's firmware cannot load it",
    107: "the device expects another input size",
}


class _NefModel(Executor):
    def __init__(self, bundle: Bundle, model: Any, scaling: _Scaling) -> None:
        self.id, self.file, self.scaling = model.id, bundle.files[file_key("kneron")].name, scaling
        self.timeout_ms = math.ceil(bundle.spec.timeout_ms)
        self.inputs = tuple(
            TensorInfo(name, "uint8", self._picture_shape(shape)) for name, shape in _nodes(model.input_nodes, "input")
        )
        self.outputs = tuple(TensorInfo(name, "float32", shape) for name, shape in _nodes(model.output_nodes, "output"))

    def _picture_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if len(shape) != 4 or shape[0] != 1 or shape[1] not in (1, 3, 4):
            raise model_error(
                f"{self.file} has an input of shape {list(shape)}, and inferd gives a Kneron only pictures. "
                "Build the NEF from a model whose inputs are [1, 1 or 3, height, width]."
            )
        return 1, shape[2], shape[3], 1 if shape[1] == 1 else 4

    def adapt(self, position: int, values: Array) -> Array:
        """Takes normalised floats as CHW, the layout of the model behind the NEF, and levels as RGB."""
        _, height, width, channels = shape = self.inputs[position].shape
        colours = min(channels, 3)
        given = values.shape[1:] if values.ndim == 4 and len(values) == 1 else values.shape
        if given == (colours, height, width) and values.dtype.kind in "fi" and values.dtype.itemsize > 1:
            if not np.isfinite(values).all():
                raise bad_request(f"input `{self.inputs[position].name}` holds NaN or infinity. Send finite values.")
            planes = values.reshape(given).astype(np.float64).clip(-2, 2) * self.scaling[1] + self.scaling[0]
            levels = planes.round().clip(0, 255).transpose(1, 2, 0)
        elif given == (height, width, 3) and channels == 4 and _are_levels(values):
            levels = values.reshape(given)
        else:
            return values
        picture = np.full(shape, 255, np.uint8)
        picture[0, ..., :colours] = levels
        return picture


class Kneron(Accelerator):
    depth = 2  # the input buffers that every device has. One more send could block the thread that must receive

    def __init__(self, setup: Open) -> None:
        super().__init__(setup)
        try:
            self._kp: Any = import_module("kp")
        except (ImportError, OSError) as error:
            raise DeviceError(
                f"Cannot import kp: {error}. Install the KneronPLUS wheel for this machine, with what it requires, "
                "into accelerators.kneron.runtime_dir."
            ) from None
        self._lock = DeviceLock(setup.device.id)
        self._nef: str | None = None  # the digest of the one that is loaded
        self._models: dict[int, Any] = {}  # its descriptors, by id
        self._executors: list[_NefModel] = []
        self._numbers = itertools.count(1)
        self._sent: deque[tuple[int, _NefModel]] = deque()
        self._early: dict[int, Any] = {}  # results that overtook an older one
        self._path = Path(setup.device.path or "")
        self._chip, self._boot = _identity(self._path)
        try:
            self._connect()
            self._clear()
        except self._kp.ApiKPException as error:
            # The cause must live until the worker exits: finalising a failed connection crashes kp 2.x.
            raise _device_error(error) from error

    def load(self, bundle: Bundle, file: Description | None, rewrite: RewriteOptions | None) -> Executor:
        nef, scaling = bundle.files[self.file_key], _scaling(bundle.spec.normalize)
        if nef.sha256 != self._nef:
            self._replace_nef(nef)
        wanted = bundle.spec.kneron_model_id
        if wanted is None and len(self._models) == 1:
            (wanted,) = self._models
        if wanted not in self._models:
            ids = ", ".join(map(str, self._models))
            raise model_error(f"{nef.name} holds the models {ids}. Set `kneron_model_id` to one of them.")
        self._executors.append(_NefModel(bundle, self._models[wanted], scaling))
        longest = max(executor.timeout_ms for executor in self._executors)
        self._kp.core.set_timeout(self._group, min(longest + _GRACE_MS, 2**31 - 1))
        return self._executors[-1]

    def unload(self, executor: Executor) -> None:
        self._executors = [each for each in self._executors if each is not executor]

    def submit(self, executor: Executor, inputs: Sequence[Array | None], signature: str | None = None) -> None:
        assert isinstance(executor, _NefModel)
        kp, number = self._kp, next(self._numbers) % 2**31
        try:
            images = [self._image(values, executor.scaling) for values in inputs if values is not None]
            request = kp.GenericImageInferenceDescriptor(
                inference_number=number, model_id=executor.id, input_node_image_list=images
            )
            kp.inference.generic_image_inference_send(self._group, request)
        except kp.ApiKPException as error:
            raise self._failure(error, executor.file) from error
        self._sent.append((number, executor))

    def collect(self) -> list[Array]:
        kp, (number, executor) = self._kp, self._sent.popleft()
        chw = kp.ChannelOrdering.KP_CHANNEL_ORDERING_CHW  # a KL520's own order is HCW
        try:
            while number not in self._early:
                result = kp.inference.generic_image_inference_receive(self._group)
                if (came := result.header.inference_number) == number or came in dict(self._sent):
                    self._early[came] = result
            result = self._early.pop(number)
            return [
                np.ascontiguousarray(
                    kp.inference.generic_inference_retrieve_float_node(index, result, chw).ndarray, np.float32
                ).reshape(tensor.shape)
                for index, tensor in enumerate(executor.outputs)
            ]
        except kp.ApiKPException as error:
            raise self._failure(error, executor.file) from error

    def close(self) -> None:
        try:
            self._kp.core.disconnect_devices(self._group)
        except self._kp.ApiKPException as error:
            raise _device_error(error) from error
        self._lock.release()

    def _connect(self) -> None:
        self._group = self._kp.core.connect_devices([kneron.port_id(self._path.name)])
        self._kp.core.set_timeout(self._group, _SETUP_MS)

    def _reboot(self) -> None:
        """Bring a KL720 back to its loader, since kp sends no firmware to one that runs some."""
        self._kp.core.reset_device(self._group, self._kp.ResetMode.KP_RESET_REBOOT)
        self._kp.core.disconnect_devices(self._group)
        give_up = time.monotonic() + _SETUP_MS / 1000
        while time.monotonic() < give_up:
            time.sleep(0.1)
            with suppress(DeviceError):  # it is off the bus
                if _identity(self._path)[1] is not kneron.Boot.USB:
                    return self._connect()
        raise DeviceError("The KL720 did not come back from a reboot. Plug it in again.")

    def _clear(self) -> None:
        """Only fresh firmware rids a USB-booted device of a NEF, even another process's. kp reboots any other."""
        if self._boot is not kneron.Boot.FLASH:
            folder = self.setup.accelerators.kneron.firmware_dir
            if (images := kneron.firmware_files(folder, self._chip)) is None:
                raise DeviceError(kneron.no_firmware_message(folder, self._chip))
            if (self._chip, self._boot) == ("KL720", kneron.Boot.USB):
                self._reboot()
            self._kp.core.load_firmware_from_file(self._group, *map(str, images))
            self._boot = kneron.Boot.USB
        self._fresh = True

    def _replace_nef(self, nef: BundledFile) -> None:
        if self._executors:
            raise model_error(
                f"a Kneron holds one NEF, and this one has {self._executors[0].file}. "
                f"Add a device for {nef.name}, or compile the models into one NEF."
            )
        self._nef, self._models = None, {}
        try:
            self._kp.core.set_timeout(self._group, _SETUP_MS)
            if not self._fresh:
                self._clear()
            self._fresh = False
            loaded = self._kp.core.load_model(self._group, Path(nef.path).read_bytes())
        except self._kp.ApiKPException as error:
            raise self._failure(error, nef.name) from error
        self._nef, self._models = nef.sha256, {model.id: model for model in loaded.models}

    def _image(self, values: Array, scaling: _Scaling) -> Any:
        kp = self._kp
        return kp.GenericInputNodeImage(
            image=values[0],
            image_format=kp.ImageFormat[f"KP_IMAGE_FORMAT_{'RGBA8888' if values.shape[3] == 4 else 'RAW8'}"],
            resize_mode=kp.ResizeMode.KP_RESIZE_DISABLE,
            padding_mode=kp.PaddingMode.KP_PADDING_DISABLE,
            normalize_mode=kp.NormalizeMode[f"KP_NORMALIZE_{_NORMALIZE_MODES[scaling]}"],
        )

    def _failure(self, error: Any, name: str) -> InferenceError | DeviceError:
        if fault := _MODEL_FAULTS.get(code := error.api_return_code.value):
            return model_error(f"{name} cannot run: {fault} (kp error {code}). Build it again for the {self._chip}.")
        return _device_error(error)


def _device_error(error: Any) -> DeviceError:
    code = error.api_return_code.value
    if code in (20, 24, 34, 41):
        fix = "Give it the firmware that came with this version of kp: in firmware_dir, or with Kneron's DFUT tool"
    else:
        fix = "Check its cable and power, and plug it in again"
    return DeviceError(f"Kneron's {error.function_name} gave {error.api_return_code.name} ({code}). {fix}.")


def _identity(path: Path) -> tuple[str, kneron.Boot]:
    try:
        product, bcd_device = (int((path / name).read_text(), 16) for name in ("idProduct", "bcdDevice"))
        return kneron.CHIPS[product], kneron.boot_state(product, bcd_device)
    except (OSError, KeyError, ValueError):
        raise DeviceError("The Kneron was unplugged before it could be opened.") from None


def _scaling(normalize: Normalize | None) -> _Scaling:
    if normalize is None:
        return 128, 256
    means, stds = (set(np.ravel(each).tolist()) for each in (normalize.mean, normalize.std))
    if len(means) == len(stds) == 1 and (scaling := (min(means), min(stds))) in _NORMALIZE_MODES:
        return scaling
    known = ", ".join(f"{{mean: {mean:g}, std: {std:g}}}" for mean, std in _NORMALIZE_MODES)
    raise model_error(f"a Kneron cannot normalise in this way. Set `normalize` to one of {known}.")


def _nodes(nodes: Sequence[Any], side: str) -> list[tuple[str, tuple[int, ...]]]:
    """Each node's name, and its shape as batch, channels, height and width. Most NEFs leave the names out."""
    shapes = [(node if hasattr(node, "shape_npu") else node.tensor_shape_info.v1).shape_npu for node in nodes]
    names = [node.name for node in nodes]
    if not all(names) or len(set(names)) < len(names):
        names = [f"{side}_{index}" for index in range(len(nodes))]
    return [(name, tuple(map(int, shape))) for name, shape in zip(names, shapes, strict=True)]


def _are_levels(values: Array) -> bool:
    return values.dtype.kind in "ui" and bool(values.min() >= 0 and values.max() <= 255)

"""A stand-in for HailoRT's compiled module, with the signatures of its bindings. The device is in bus.py.

`make test-vendors` puts it under the vendor's own Python layer. Its files are those of `hefs.py`.
"""

import enum
import json
import os
import signal
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np

__version__ = "4.23.0"
FormatType = enum.Enum("FormatType", "AUTO UINT8 UINT16 FLOAT32")
FormatOrder = enum.Enum("FormatOrder", "NHWC NC HAILO_NMS_BY_CLASS HAILO_NMS_BY_SCORE HAILO_NMS_WITH_BYTE_MASK")
_STATUSES = {2: "INVALID_ARGUMENT", 4: "TIMEOUT", 6: "INVALID_OPERATION", 36: "DRIVER_OPERATION_FAILED"}
_STATUSES |= {74: "OUT_OF_PHYSICAL_DEVICES", 76: "INVALID_DRIVER_VERSION", 93: "HEF_NOT_COMPATIBLE_WITH_DEVICE"}
_RUNS = {"hailo8": ("hailo8", "hailo8l"), "hailo8l": ("hailo8l",), "hailo10h": ("hailo10h",)}


class SchedulingAlgorithm:
    NONE, ROUND_ROBIN = "none", "round robin"


class HailoRTException(Exception):
    pass


class HailoRTStatusException(Exception):
    pass


def get_status_message(status):
    return f"HAILO_{_STATUSES[status]}"


def _require(condition, status):
    if not condition:
        raise HailoRTStatusException(str(status))


class _Link:
    def __init__(self):
        self._socket, self._turn = socket.socket(socket.AF_UNIX), threading.Lock()
        self._socket.connect(f"{os.environ['UMOCKDEV_DIR']}/control")

    def ask(self, *words):
        try:
            with self._turn:
                self._socket.sendall(json.dumps(words).encode())
                return json.loads(self._socket.recv(1 << 20))
        except (OSError, ValueError):
            raise HailoRTStatusException("36") from None

    def step(self, *words, failure=36):
        outcome, microseconds = self.ask(*words)
        if outcome in ("abort", "segfault"):
            signal.raise_signal(signal.SIGABRT if outcome == "abort" else signal.SIGSEGV)
        time.sleep(3600 if outcome == "hang" else microseconds / 1e6)
        _require(outcome == "ok", failure)


class Device:
    @staticmethod
    def scan():
        return _Link().ask("hailos")


class VDeviceParams:
    @staticmethod
    def default():
        return SimpleNamespace(device_ids=[], scheduling_algorithm=SchedulingAlgorithm.NONE)


class VDevice:
    @staticmethod
    def create(params, device_ids):
        _require(not (params.device_ids and device_ids), 6)
        self = VDevice()
        self.is_scheduled = not device_ids and params.scheduling_algorithm is SchedulingAlgorithm.ROUND_ROBIN
        self.link, self.core = _Link(), ThreadPoolExecutor(1)
        name = (params.device_ids or device_ids or Device.scan())[0]
        self.record = self.link.ask("get", name)
        _require(self.record["driver"] == __version__, 76)
        self.link.step("open", name, {"log": os.environ.get("HAILORT_LOGGER_PATH")}, failure=74)
        return self

    def create_infer_model_from_buffer(self, data, name):
        return _InferModel(self, _notes(data))

    def release(self):
        self.link.ask("close")


def _notes(data):
    return SimpleNamespace(**json.loads(data[32 + struct.unpack_from(">I", data, 8)[0] :]))


class Hef:
    @staticmethod
    def create_from_buffer(data):
        notes = _notes(data)
        shape = SimpleNamespace(number_of_classes=notes.classes, max_bboxes_per_class=notes.most)
        return SimpleNamespace(get_output_vstream_infos=lambda name: [SimpleNamespace(name="net/nms", nms_shape=shape)])


class _Stream:
    def __init__(self, name, shape, order):
        self.name, self.shape, self.threshold = lambda: name, lambda: shape, 0.3
        self.type, self.order = FormatType.FLOAT32 if "nms" in name else FormatType.UINT8, order

    def format(self):
        return self

    def is_nms(self):
        return "NMS" in self.order.name

    def get_quant_infos(self):
        return [SimpleNamespace(qp_zp=0, qp_scale=1)]

    def set_format_type(self, type):
        self.type = FormatType(type)

    def set_format_order(self, order):
        self.order = FormatOrder(order)

    def set_nms_score_threshold(self, threshold):
        self.threshold = float(threshold)

    def set_nms_iou_threshold(self, threshold):
        _require(self.is_nms() and 0 <= threshold <= 1, 2)


class _InferModel:
    def __init__(self, device, notes):
        self.device, self.notes = device, notes
        self.source = _Stream("net/input", [notes.size, notes.size, 3], FormatOrder.NHWC)
        boxes = _Stream("net/nms", [notes.classes * (1 + 5 * notes.most)], FormatOrder.HAILO_NMS_BY_CLASS)
        self.sink = boxes if notes.most else _Stream("net/conv", [notes.classes], FormatOrder.NC)
        self.inputs, self.outputs = lambda: [self.source], lambda: [self.sink]
        self.input, self.output = lambda name: self.source, lambda name: self.sink
        self.get_input_names, self.get_output_names = lambda: [self.source.name()], lambda: [self.sink.name()]

    def set_batch_size(self, size):
        _require(size >= 0, 2)

    def configure(self):
        _require(self.notes.chip in _RUNS[self.device.record["chip"]], 93)
        self.device.link.step("step", "apply")
        return _Configured(self)


class _Binding:
    def __init__(self, stream):
        self._stream, self.buffer = stream, None

    def set_buffer(self, buffer):
        size = np.prod(self._stream.shape()) * (4 if self._stream.type is FormatType.FLOAT32 else 1)
        _require(buffer.nbytes == size and buffer.flags.writeable, 2)
        self.buffer = buffer


class _Configured:
    def __init__(self, model):
        self._model = model

    def create_bindings(self):
        bindings = {stream.name(): _Binding(stream) for stream in (self._model.source, self._model.sink)}
        return SimpleNamespace(input=bindings.__getitem__, output=bindings.__getitem__)

    def wait_for_async_ready(self, timeout, frames_count):
        _require(timeout.total_seconds() > 0 and frames_count == 1, 4)

    def run_async(self, bindings, callback):
        model = self._model
        _require(model.device.is_scheduled, 6)

        def run():
            try:
                model.device.link.step("run")
            except HailoRTStatusException as error:
                return callback(int(error.args[0]))
            picture = bindings[0].input("net/input").buffer.reshape(model.source.shape()) / 255
            values = _boxes(picture, model) if model.notes.most else picture.mean(axis=(0, 1))
            bindings[0].output(model.sink.name()).buffer.ravel()[: len(values)] = values
            return callback(0)

        future = model.device.core.submit(run)
        return SimpleNamespace(wait=lambda timeout: future.result(timeout.total_seconds()))


def _boxes(picture, model):
    values = []
    for colour in range(model.notes.classes):
        excess = 2 * picture[..., colour % 3] - picture.sum(axis=2)
        rows, columns = np.nonzero(excess > 0.5)
        if len(rows) and excess.max() >= model.sink.threshold:
            corners = np.array([rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]) / len(picture)
            values += [1, *corners, excess.max()]
        else:
            values.append(0)
    return values

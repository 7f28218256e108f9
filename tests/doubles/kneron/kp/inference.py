import math
import time
from types import SimpleNamespace

import numpy as np

from kp.values import OLD, ApiKPException, ResizeMode

_MEAN_AND_STD = {1: (128, 256), 2: (127.5, 127.5), 3: (0, 255), 0xFF: (0, 1)}
_AXES = {0: (1, 0, 2), 1: (0, 1, 2), 2: (1, 2, 0)}  # from CHW to each ordering
_SEND, _RECEIVE = "generic_image_inference_send", "generic_image_inference_receive"


def generic_image_inference_send(device_group, generic_inference_input_descriptor):
    group, request, device = device_group, generic_inference_input_descriptor, device_group.device
    if not group.models:
        raise ApiKPException(35, _SEND)
    model = group.models.get(request.model_id)
    if model is None or len(request.input_node_image_list) != len(model["inputs"]):
        raise ApiKPException(12, _SEND)
    for node, (_, shape) in zip(request.input_node_image_list, model["inputs"], strict=True):
        if device["chip"] == "KL520" and node.image.shape[1] % 4:
            raise ApiKPException(23, _SEND)
        resizing = node.resize_mode is ResizeMode.KP_RESIZE_ENABLE
        if list(node.image.shape[:2]) != shape[2:] or (resizing and device["chip"] == "KL520"):
            raise ApiKPException(22, _SEND)
    if len(group.queue) >= device["input_buffers"]:
        group.time_out(_SEND)  # only a receive would make room, and this thread is the one to do it
    time.sleep(device["transfer_ms"] / 1000)
    outcome, microseconds = group.ask("run", failure=13)
    start = max([time.monotonic(), *(result.ready for result in group.queue)])
    header = SimpleNamespace(inference_number=request.inference_number, num_output_node=len(model["outputs"]))
    maps = [_run(request.input_node_image_list[0], shape) for _, shape in model["outputs"]]
    group.queue.append(SimpleNamespace(header=header, maps=maps, outcome=outcome, ready=start + microseconds / 1e6))
    if len(group.queue) > device["most_queued"]:
        device["most_queued"] = len(group.queue)
        group.ask("set", group.port, {"most_queued": len(group.queue)}, failure=13)


def generic_image_inference_receive(device_group):
    group = device_group
    if not group.queue or group.queue[0].outcome == "hang":
        group.time_out(_RECEIVE)
    result = group.queue.pop(-1 if group.device["shuffle"] else 0)
    time.sleep(max(0, result.ready - time.monotonic()))
    group.ask("step", "receive", failure=16)
    if result.outcome != "ok":
        raise ApiKPException({"error": 101, "mismatch": 107}[result.outcome], _RECEIVE)
    return result


def generic_inference_retrieve_float_node(node_idx, generic_raw_result, channels_ordering):
    values = generic_raw_result.maps[node_idx].transpose(_AXES[channels_ordering.value])[None].copy()
    if not OLD and math.prod(values.shape[2:]) == 1:
        values = values.reshape(1, -1)  # 3.x gives the shape that the ONNX model had
    return SimpleNamespace(ndarray=values)


def _run(node, shape):
    _, channels, height, width = shape
    mean, std = _MEAN_AND_STD[node.normalize_mode.value]
    planes = (node.image[..., :3].transpose(2, 0, 1).astype(np.float32) - mean) / std
    pooled = planes.reshape(len(planes), height, -1, width, planes.shape[2] // width).mean(axis=(2, 4))
    return pooled[np.arange(channels) % len(planes)]

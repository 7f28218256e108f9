"""What a user would write instead of inferd, on the same runtimes, with OpenCV. It checks nothing."""

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks.speed.common import data
from inferd.runtimes.onnx import onnx_runtime

cv2.setNumThreads(1)
SSD = data("models/detect/coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite")
TINY = data("models/mlperf_tiny/vww_96_int8.tflite")
FOREST = data("models/onnx/sklearn_randomforest.onnx")
SCENES = sorted(data("eval/coco_val128/images").iterdir())


def session(path):
    options = onnx_runtime().SessionOptions()
    options.intra_op_num_threads = 1
    return onnx_runtime().InferenceSession(path, options)


def tflite(path):
    """A function from the only input to the outputs, and that input's details."""
    interpreter = Interpreter(model_path=str(path), num_threads=1)
    interpreter.allocate_tensors()
    (entry,), exits = interpreter.get_input_details(), [each["index"] for each in interpreter.get_output_details()]

    def run(values):
        interpreter.set_tensor(entry["index"], values)
        interpreter.invoke()
        return [interpreter.get_tensor(index)[0] for index in exits]

    return run, entry


def on_pictures(path):
    """A function from an RGB array to the outputs of an 8-bit model."""
    run, entry = tflite(path)

    def infer(pixels):
        small = cv2.resize(pixels, entry["shape"][2:0:-1].tolist())
        return run((small if entry["dtype"] == np.uint8 else (small ^ 128).view(np.int8))[None])

    return infer


def decoded(file, shrink=1):
    mode = getattr(cv2, f"IMREAD_REDUCED_COLOR_{shrink}", cv2.IMREAD_COLOR)
    return cv2.cvtColor(cv2.imdecode(np.frombuffer(file, np.uint8), mode), cv2.COLOR_BGR2RGB)


def scene(width, height, number=3):
    return cv2.resize(decoded(SCENES[number].read_bytes()), (width, height), interpolation=cv2.INTER_CUBIC)

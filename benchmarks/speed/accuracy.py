"""What speed costs in accuracy: python -m benchmarks.speed.accuracy [MODEL...]

The reference is the file as it is, shown pictures that Pillow decoded at full size. Exits 1 past the allowance.
"""

import functools
import io
import sys

from PIL import Image, ImageOps

import inferd
from benchmarks.speed.common import as_camera, data, keep
from tests.support.accuracy import MAP_SETTINGS, map50, top1

ALLOWANCES = {top1: 3, map50: 0.01}
MODELS = {  # the file, and its labels if it packs none
    "MobileNet v1 0.25 128": ("classify/mobilenet_v1_0.25_128_quant.tflite", None),
    "MobileNet v1 0.25 224": ("classify/mobilenet_v1_0.25_224_quant.tflite", None),
    "MobileNet v1 0.25 224 float": ("classify/mobilenet_v1_0.25_224_1_metadata_1.tflite", None),
    "MobileNet v1 0.5 160": ("classify/mobilenet_v1_0.5_160_quant.tflite", None),
    "MobileNet v2": ("classify/mobilenet_v2_1.0_224_quant.tflite", None),
    "SSD MobileNet v1": ("detect/coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite", None),
    "SSD MobileNet v2 FPNLite": ("detect/ssd_mobilenet_v2_fpnlite_10_256_int8.tflite", "coco80_with_background"),
    "YOLOv5n": ("yolo_copyleft/yolov5n-int8.tflite", "coco80"),
    "YOLOv5n float": ("yolo_copyleft/yolov5n-fp16.tflite", "coco80"),
    "YOLOv8n": ("yolo_copyleft/yolov8n_int8_224.tflite", None),
    "YOLO11n": ("yolo_copyleft/yolo11n_full_integer_quant_416.tflite", None),
}


@functools.cache
def enlarged(jpeg):
    return as_camera(io.BytesIO(jpeg), (1920, 1080))


def at_full_size(jpeg):
    bitmap = io.BytesIO()
    ImageOps.exif_transpose(Image.open(io.BytesIO(jpeg))).convert("RGB").save(bitmap, "BMP")
    return bitmap.getvalue()


def load(file, labels, **keys):
    return inferd.load(data(f"models/{file}"), labels=labels and data(f"labels/{labels}.txt"), **keys)


def measure(name):
    """For the pictures as they are and enlarged: the reference's score, and that of the default path."""
    file, labels = MODELS[name]
    score, keys = (top1, {}) if file.startswith("classify") else (map50, MAP_SETTINGS)
    with load(file, labels, optimize=False, **keys) as plain, load(file, labels, **keys) as default:
        return ALLOWANCES[score], {
            "as they are": [score(lambda jpeg: plain.infer(at_full_size(jpeg))), score(default.infer)],
            "1080p": [
                score(lambda jpeg: plain.infer(at_full_size(enlarged(jpeg)))),
                score(lambda jpeg: default.infer(enlarged(jpeg))),
            ],
        }


if __name__ == "__main__":
    missed = False
    for model in [name for name in MODELS if not sys.argv[1:] or any(word in name for word in sys.argv[1:])]:
        allowance, scores = measure(model)
        keep("accuracy", {model: scores})
        for pictures, (reference, reached) in scores.items():
            within = reference - reached <= allowance
            missed |= not within
            print(f"{model:30}{pictures:13}{reference:7.4g}{reached:8.4g}", "" if within else "MISSED", flush=True)
    sys.exit(missed)

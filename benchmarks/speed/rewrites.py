"""What `optimize` does to each real detector's mAP50, on the COCO pictures as they are and cut to 16:9.

One object of a rare class moves the score of 128 pictures by 0.01, so the mean over mirrored and closer views follows.
"""

import argparse
from multiprocessing import Pool
from statistics import mean

from benchmarks.speed.accuracy import ALLOWANCES, MODELS, load
from tests.support.accuracy import coco_view, map50, view_map50

DETECTORS = {name: model for name, model in MODELS.items() if not model[0].startswith("classify")} | {
    "YOLO26n": ("yolo_copyleft/yolo26n_int8.tflite", "coco80"),
    "YOLO26n ONNX": ("yolo_copyleft/yolo26n_int8.onnx", "coco80"),
    "YOLO26n float ONNX": ("yolo_copyleft/yolo26n_float.onnx", "coco80"),
    "YOLO26n pose": ("yolo_copyleft/yolo26_pose_256_qdq_int8.onnx", None),
    "YOLOv8n 192": ("yolo_copyleft/yolov8n_full_integer_quant_192.tflite", "coco80"),
    "YOLOv8n dynamic ONNX": ("yolo_copyleft/yolov8n_int8.onnx", "coco80"),
    "YOLOv8n pose": ("yolo_copyleft/yolov8n_pose_256_no_metadata.tflite", None),
    "YOLOv8n segment": ("yolo_copyleft/yolov8n-seg_int8.onnx", "coco80"),
    "DEIMv2 Atto": ("onnx/deimv2_hgnetv2_atto_coco.onnx", "coco80"),
    "NanoDet": ("onnx/nanodet_m_320.onnx", "coco80"),
    "YOLOX Nano": ("onnx/yolox_nano.onnx", "coco80"),
}


def scores(name, optimize, views):
    with load(*DETECTORS[name], optimize=optimize, threshold=0.05, max_results=100) as model:
        return [
            [view_map50(model.infer, coco_view(number, wide), people="pose" in name) for number in range(views)]
            for wide in (False, True)
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=DETECTORS)
    parser.add_argument("--views", type=int, default=8)
    args = parser.parse_args()
    with Pool() as pool:
        runs = {name: [pool.apply_async(scores, (name, on, args.views)) for on in (False, True)] for name in args.names}
        for name, (plain, fast) in runs.items():
            for shape, before, after in zip(("as they are", "16:9"), plain.get(), fast.get(), strict=True):
                changes = after[0] - before[0], mean(after) - mean(before)
                verdict = "MISSED" if -min(changes) > ALLOWANCES[map50] else ""
                print(
                    f"{name:26}{shape:13}{before[0]:.4f} {changes[0]:+.4f}, mean {changes[1]:+.4f}", verdict, flush=True
                )


if __name__ == "__main__":
    main()

"""Through the commands. Those that take many files are compared with themselves on one core."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import av
import cv2

from benchmarks.interfaces import scripts
from benchmarks.interfaces.case import Case, Side
from benchmarks.speed.common import data
from tests.support.cameras import clip


def command(*words, one_core=False):
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] * one_core
    words = [*pinned, Path(sys.executable).with_name("inferd"), *words]
    return Side(partial(subprocess.run, words, check=True, capture_output=True))


def on_every_core(name, *words):
    return Case(f"{name}, beside one core", command(*words, one_core=True), command(*words), wall=True)


def many_files(folder):
    yolo, labels = data("models/yolo_copyleft/yolo26n_float.onnx"), data("labels/coco80.txt")
    yield on_every_core("eval: 128 pictures", "eval", yolo, data("eval/coco_val128"), "--labels", labels)
    yield on_every_core("infer: 128 pictures", "infer", yolo, *scripts.SCENES)
    for number in range(600):
        (kind := folder / "classes" / f"class{number % 3}").mkdir(parents=True, exist_ok=True)
        cv2.imwrite(kind / f"{number}.jpg", scripts.scene(640 + number, 480, number % 120))
    embedder = data("models/embed/mobilenet_v1_1.0_224_quant_embedding_extractor.tflite")
    yield on_every_core(
        "teach: 600 pictures", "teach", embedder, folder / "classes", "--task", "embed", "--out", folder / "head.tflite"
    )


def replay(folder):
    wide = scripts.scene(1600, 720)
    video = clip(folder / "pan.mp4", (wide[:, 2 * step : 2 * step + 1280].copy() for step in range(150)), fps=10)
    stream = {"source": "camera", "model": "m", "fps": 10, "regions": False}
    manifest = {"version": 1, "models": {"m": {"file": str(scripts.SSD)}}, "streams": {"s": stream}}
    (folder / "inferd.yaml").write_text(json.dumps(manifest | {"sources": {"camera": {"url": str(video)}}}))
    infer = scripts.on_pictures(scripts.SSD)

    def script():
        with av.open(video) as source, av.open(folder / "script.mp4", "w") as target:
            encoder = target.add_stream("libx264", 10, width=1280, height=720, options={"preset": "veryfast"})
            for frame in source.decode(video=0):
                boxes, classes, scores, _ = infer(pixels := frame.to_ndarray(format="rgb24"))
                for box, number in zip(boxes[scores > 0.5] * (720, 1280, 720, 1280), classes, strict=False):
                    top, left, bottom, right = box.astype(int).tolist()
                    cv2.rectangle(pixels, (left, top), (right, bottom), (0, 255, 0), 2)
                    cv2.putText(pixels, str(number), (left, top), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 255, 0))
                target.mux(encoder.encode(av.VideoFrame.from_numpy_buffer(pixels, "rgb24")))
            target.mux(encoder.encode())

    yield Case(
        "replay --draw: 150 frames of 720p",
        Side(script),
        command("replay", folder / "inferd.yaml", "s", "--draw", folder / "drawn"),
    )


GROUPS = many_files, replay

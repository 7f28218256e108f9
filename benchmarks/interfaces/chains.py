"""Chains in streams, beside scripts that give every box of every frame to the second model."""

import itertools
import json
import time
from contextlib import ExitStack

import av
import cv2
import numpy as np

from benchmarks.interfaces import scripts
from benchmarks.interfaces.case import Case, Side
from benchmarks.interfaces.served import node
from benchmarks.speed.common import data
from tests.support import tflite
from tests.support.bus import Bus
from tests.support.jobs import PLATES, plate_models
from tests.support.replay import replayed


def _plate_reader():
    models = plate_models()
    finder, reader = (scripts.session(models[name]["file"]) for name in ("plates", "reader"))
    characters = ["", *reader.get_modelmeta().custom_metadata_map["character"].splitlines(), " "]

    def read(frame):
        scale, canvas = 320 / frame.shape[1], np.zeros((320, 320, 3), np.uint8)
        small = cv2.resize(frame, None, fx=scale, fy=scale)
        canvas[(top := (320 - len(small)) // 2) : top + len(small)] = small
        rows = finder.run(None, {"input": cv2.dnn.blobFromImage(canvas, 1 / 255, swapRB=True)})[0][0]
        rows = rows[rows[:, 4] > 0.5]
        boxes, scores = np.c_[rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]], rows[:, 4] * rows[:, 13:].max(1, initial=0)
        for row in rows[[*cv2.dnn.NMSBoxes(boxes.tolist(), scores.tolist(), 0.5, 0.45)]]:
            corners = ((row[5:13].reshape(4, 2) - (0, top)) / scale).astype(np.float32)
            warp = cv2.getPerspectiveTransform(corners, np.float32([(0, 0), (160, 0), (160, 48), (0, 48)]))
            line = cv2.dnn.blobFromImage(cv2.warpPerspective(frame, warp, (160, 48)), 1 / 127.5, mean=(127.5,) * 3)
            best = reader.run(None, {"x": np.pad(line, [(0, 0)] * 3 + [(0, 160)])})[0][0].argmax(1)
            yield "".join(characters[number] for number, _ in itertools.groupby(best))

    return read


def gate(folder):
    """Both load their models. The clips have ten frames a second, of which a stream takes five."""
    for name, step in (("gate", 1), ("gate", 2), ("gate_blurred", 1)):
        video = data(f"jobs/plates/{name}.mp4")

        def script(video=video, step=step):
            read = _plate_reader()
            with av.open(video) as source:
                frames = itertools.islice(source.decode(video=0), 0, None, step)
                assert {*PLATES} <= {text for frame in frames for text in read(frame.to_ndarray(format="bgr24"))}

        def ours(video=video):
            assert [event["answer"] for event in replayed(folder, plate_models(), source=video).of("answer")] == PLATES

        yield Case(f"replay: plates in {name}.mp4, beside {10 // step} frames a second", Side(script), Side(ours))


def crops(folder):
    """A detector that always finds ten things, so that only the chain's own work differs."""
    boxes = [(0.02 + 0.095 * at, 0.2, 0.1 + 0.095 * at, 0.7) for at in range(10)]
    found = [
        np.float32([[(t, left, b, r) for left, t, r, b in boxes]]),
        np.zeros((1, 10), "f4"),
        np.full((1, 10), 0.9, "f4"),
        np.float32([10]),
    ]
    first = tflite.canned(folder / "ten.tflite", found, size=300)
    models = {"ten": {"file": first, "task": "detect", "decoder": "ssd"}, "tiny": {"file": scripts.TINY}}
    jpeg = cv2.imencode(".jpg", scripts.scene(1280, 720))[1]
    detect, classify = scripts.on_pictures(first), scripts.on_pictures(scripts.TINY)

    def script():
        frame = cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)
        detect(frame)
        json.dumps([str(classify(frame[144:504, int(box[0] * 1280) : int(box[2] * 1280)])) for box in boxes])

    stream = {"source": "mqtt:camera/+", "model": "ten", "then": "tiny", "motion": False, "regions": False, "fps": 1000}
    with ExitStack() as stack:
        broker, daemon = stack.enter_context(node(folder, models, streams={"s": stream}))
        bus = stack.enter_context(Bus(broker, [topic := f"{daemon.root}/streams/s"]))

        def ours():
            bus.messages[topic].clear()
            bus.publish("camera/a", jpeg.tobytes())
            while not bus.messages[topic]:
                time.sleep(0.001)

        yield Case(
            "stream: ten boxes of a 720p JPEG go on to a classifier",
            Side(script),
            Side(ours, [daemon.process.pid], False),
        )


GROUPS = gate, crops

"""Through `inferd.load`."""

import io
import wave

import cv2
import numpy as np
import soxr

import inferd
from benchmarks.interfaces import scripts
from benchmarks.interfaces.case import Case, Side
from benchmarks.speed.common import data


def pair(name, script, ours, given):
    return Case(name, Side(lambda: script(given)), Side(lambda: ours(given)))


def pictures(folder):
    for name, path, task in (("SSD", scripts.SSD, "detect"), ("a tiny model", scripts.TINY, "classify")):
        script, model = scripts.on_pictures(path), inferd.load(path, task=task)
        for width, height in ((640, 360), (1920, 1080)):
            yield pair(f"load: {height}p array, {name}", script, model.infer, scripts.scene(width, height))
        for kind, *how in (("PNG", ".png"), ("progressive JPEG", ".jpg", cv2.IMWRITE_JPEG_PROGRESSIVE, 1)):
            file = cv2.imencode(how[0], scripts.scene(1920, 1080), how[1:])[1].tobytes()
            shrink = 1 if kind == "PNG" else 2 if name == "SSD" else 8

            def from_file(file, script=script, shrink=shrink):
                return script(scripts.decoded(file, shrink))

            yield pair(f"load: 1080p {kind}, {name}", from_file, model.infer, file)


def rows(folder):
    bare, row = scripts.session(scripts.FOREST), np.array([[5.1, 3.5, 1.4, 0.2]], np.float32)
    yield pair("load: one row, a forest", lambda x: bare.run(None, {"X": x}), inferd.load(scripts.FOREST).infer, row)


def sound(folder):
    path = next(data("models").glob("*/yamnet_audio*.tflite"))
    (run, _), model = scripts.tflite(path), inferd.load(path)

    def script(file):
        with wave.open(io.BytesIO(file)) as clip:
            left, right = np.frombuffer(clip.readframes(clip.getnframes()), np.int16).reshape(-1, 2).T
        samples = soxr.resample((left.astype(np.float32) + right) / 65536, 44100, 16000)
        windows = np.pad(samples, (0, -len(samples) % 15600)).reshape(-1, 15600)
        return np.mean([run(window)[0] for window in windows], 0).argsort()[-5:]

    for windows in (1, 30):
        with wave.open(file := io.BytesIO(), "w") as clip:
            clip.setparams((2, 2, 44100, 0, "NONE", ""))
            clip.writeframes(np.random.default_rng(0).integers(-9000, 9000, (42990 * windows, 2), np.int16).tobytes())
        yield pair(f"load: {windows} s of 44.1 kHz stereo, YAMNet", script, model.infer, file.getvalue())


GROUPS = pictures, rows, sound

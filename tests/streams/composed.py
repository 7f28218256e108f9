"""Seeded scenes with known truth: walkers, cars, occluders, stalls and low frame rates.

usage: python -m tests.streams.composed [COUNT]    prints the share of scenes that are counted wholly right
"""

import functools
import os
import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from tests.support.data import real
from tests.support.replay import replayed

WIDTH, HEIGHT, LENGTH_S = 640, 360, 12
# A clip whose first frame is empty, and a moment at which one thing is wholly in view.
CUT_OUTS = {
    "person": (("cases/track-two-people-one-track/clip.mp4", 3), ("cases/track-two-people-one-track/clip.mp4", 11)),
    "car": (("jobs/safety/speed.mp4", 4), ("cases/track-fast-lone/clip.mp4", 1.8)),
}


@functools.cache
def frame_of(clip, at_s):
    with av.open(str(real(clip))) as video:
        return next(frame for frame in video.decode(video=0) if frame.time >= at_s).to_image()


@functools.cache
def cut_out(clip, at_s):
    change = np.array(ImageChops.difference(frame_of(clip, 0), picture := frame_of(clip, at_s).copy())).max(2) > 14
    mask = Image.fromarray(change.astype("u1") * 255)
    for step in (ImageFilter.MedianFilter(7), ImageFilter.MaxFilter(11), ImageFilter.MinFilter(11)):
        mask = mask.filter(step)
    picture.putalpha(mask)
    return picture.crop(mask.getbbox())


@dataclass
class Thing:
    label: str | None  # None for an occluder
    picture: Image.Image
    feet: float
    path: list[tuple[float, float]]  # seconds, and the place of its middle

    def draw(self, frame, at_s):
        left = round(np.interp(at_s, *zip(*self.path, strict=True)) * WIDTH - self.picture.width / 2)
        frame.paste(self.picture, (left, round(self.feet * HEIGHT) - self.picture.height), self.picture)


@dataclass
class Scene:
    fps: int
    line: float
    things: list[Thing] = field(default_factory=list)
    stall: tuple[float, float] = (0, 0)

    @property
    def truth(self):
        counts = Counter()
        for thing in (thing for thing in self.things if thing.label):
            counts[thing.label, "enter"] += 1
            start, end = thing.path[0][1] > self.line, thing.path[-1][1] > self.line
            counts[thing.label, "in" if end else "out"] += start != end
        return +counts


def _sized(chance, label, feet):
    picture = cut_out(*chance.choice(CUT_OUTS[label]))
    height = HEIGHT * (feet - 0.3) * (0.8 if label == "person" else 0.42) * chance.uniform(0.9, 1.1)
    return picture.resize((round(picture.width * height / picture.height), round(height)), Image.Resampling.LANCZOS)


def _board(chance, width, height):
    board = Image.new("RGBA", (round(width), round(height)), tuple(chance.randint(40, 220) for _ in "rgb"))
    for x in range(0, board.width, 14):
        ImageDraw.Draw(board).line((x, 0, x, board.height), "#303030")
    return board


def compose(seed):
    chance = random.Random(seed)
    scene = Scene(chance.choice([2, 3, 5, 5, 10]), chance.uniform(0.4, 0.6))
    for _ in range(chance.randint(1, 4)):
        label, feet = chance.choice(["person", "person", "car"]), chance.uniform(0.7, 0.97)
        lasts_s = chance.uniform(5, 9) if label == "person" else chance.uniform(2.5, 5)
        start_s, ends = chance.uniform(0.5, LENGTH_S - lasts_s - 0.5), (-0.25, 1.25)[:: chance.choice([1, -1])]
        picture = _sized(chance, label, feet)
        scene.things.append(Thing(label, picture, feet, [*zip((start_s, start_s + lasts_s), ends, strict=True)]))
    if chance.random() < 0.4:  # something stands near the line, and a board passes before it
        label, x = chance.choice(["person", "car"]), scene.line + chance.choice([-1, 1]) * chance.uniform(0.05, 0.2)
        scene.things.append(Thing(label, picture := _sized(chance, label, 0.68), 0.68, [(0, x)]))
        board = _board(chance, picture.width * chance.uniform(0.5, 2), picture.height * chance.uniform(0.4, 1.4))
        scene.things.append(Thing(None, board, 0.69, [(chance.uniform(2, 4), -0.3), (chance.uniform(8, 11), 1.3)]))
    if chance.random() < 0.3:  # a pillar
        x = chance.choice([chance.uniform(0.2, 0.33), chance.uniform(0.67, 0.8)])
        if all(len(thing.path) > 1 for thing in scene.things):
            scene.things.append(Thing(None, _board(chance, WIDTH * chance.uniform(0.05, 0.14), HEIGHT), 1, [(0, x)]))
    if chance.random() < 0.4:
        scene.stall = (start_s := chance.uniform(2, 9), start_s + chance.uniform(0.3, 1))
    return scene


def film(scene, path, background=None):
    background = (background or frame_of(CUT_OUTS["person"][0][0], 0)).resize((WIDTH, HEIGHT))
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", scene.fps, {"preset": "ultrafast", "crf": "20"}, width=WIDTH, height=HEIGHT)
        for number in range(LENGTH_S * scene.fps):
            if not scene.stall[0] < number / scene.fps < scene.stall[1]:
                picture = background.copy()
                for thing in sorted(scene.things, key=lambda thing: thing.feet):
                    thing.draw(picture, number / scene.fps)
                frame = av.VideoFrame.from_image(picture)
                frame.pts, frame.time_base = number, Fraction(1, scene.fps)
                file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def counted(scene, folder):
    model = {
        "file": real("models/yolo_copyleft/yolo11n_full_integer_quant_416.tflite"),
        "labels": real("labels/coco80.txt"),
    }
    keys = {
        "classes": ["person", "car"],
        "rename": {"truck": "car", "bus": "car"},
        "lines": {"l": [[scene.line, 0], [scene.line, 1]]},
    }
    done = replayed(folder, {"m": model}, source=film(scene, folder / "scene.mp4"), **keys)
    return Counter((event["label"], event.get("direction", "enter")) for event in done.of("enter") + done.of("cross"))


def _errors(seed):
    with tempfile.TemporaryDirectory() as folder:
        truth, found = (scene := compose(seed)).truth, counted(scene, Path(folder))
    return truth, {key: found[key] - truth[key] for key in {*found, *truth} if found[key] != truth[key]}


if __name__ == "__main__":
    seeds = range(first := int(os.environ.get("FIRST_SEED", 0)), first + int(sys.argv[1] if sys.argv[1:] else 200))
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        truths, errors = zip(*pool.map(_errors, seeds), strict=True)
    for seed, wrong in zip(seeds, errors, strict=True):
        if wrong:
            print(f"seed {seed}: {wrong}")
    for name, is_visit in (("visits", True), ("crossings", False)):
        off, true = (
            sum(abs(n) for one in each for (_, kind), n in one.items() if (kind == "enter") == is_visit)
            for each in (errors, truths)
        )
        print(f"{name} off by {off} of {true}")
    print(f"{errors.count({})} of {len(seeds)} scenes are wholly right: {errors.count({}) / len(seeds):.0%}")

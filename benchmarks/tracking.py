"""Tracking on PETS 2009, and what it costs: python -m benchmarks.tracking [pets] [crowd]

`pets` sets the tracker beside ByteTrack, from the `trackers` package, on the same boxes. Exits 1 if a target is missed.
"""

import asyncio
import contextlib
import itertools
import json
import math
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np

from inferd.core.appearance import Appearance
from inferd.manifest.loader import load_with_lines
from inferd.manifest.streams import SourceSpec
from inferd.offline.replay import Replay
from inferd.streams.findings import Filters
from inferd.streams.tracking.places import TrackRules
from inferd.streams.tracking.tracker import Tracker
from tests.streams import pets
from tests.support.data import DATA

VIDEO = DATA / pets.VIDEO
STREAM = {"source": VIDEO, "model": "m", "classes": ["person"], "lines": pets.LINES}
TARGETS = {"SSD MobileNet v1": (pets.SSD, 0.62, 3), "YOLO11n": (pets.YOLO, 0.80, 2)}  # IDF1, and crossings off


def replayed(folder, model, **keys):
    """The lines, the counters, and the seconds of CPU and of the clock. The model's loading is left out."""
    path, lines = folder / "inferd.yaml", []
    path.write_text(json.dumps({"version": 1, "models": {"m": model}, "streams": {"s": STREAM | keys}}, default=str))
    with contextlib.ExitStack() as stack:
        replay = Replay(load_with_lines(path)[0], "s", SourceSpec(url=str(VIDEO)), VIDEO, lines.append, stack)
        cpu_s, began = time.process_time(), time.perf_counter()
        asyncio.run(replay.run(None, lambda: None))
        return lines, replay, time.process_time() - cpu_s, time.perf_counter() - began


def byte_tracked(results):
    """With its default settings, but for the frame rate and the stream's own threshold."""
    import supervision
    from trackers import ByteTrackTracker

    tracker = ByteTrackTracker(frame_rate=5, track_activation_threshold=0.5, high_conf_det_threshold=0.5)
    scale, tracked = np.array(pets.SIZE * 2), {}
    for frame, found in results.items():
        boxes = np.array([one["box"] for one in found]).reshape(-1, 4) * scale
        given = tracker.update(supervision.Detections(boxes, confidence=np.array([one["score"] for one in found])))
        rows = zip(given.tracker_id, given.xyxy / scale, given.confidence, strict=True) if len(given) else ()
        tracked[frame] = {int(track): tuple(box) for track, box, score in rows if track >= 0 and score >= 0.5}
    return tracked


@contextlib.contextmanager
def every_box():
    """Collects each frame's boxes as the tracker gets them, the weak ones too."""
    boxes, see = [], Tracker.see

    def noting(self, sightings, *rest):
        boxes.append([{"box": one.box, "score": one.score} for one in sightings])
        return see(self, sightings, *rest)

    Tracker.see = noting
    try:
        yield boxes
    finally:
        Tracker.see = see


def on_pets(folder):
    truth, met = pets.people(), True
    print("| Model | Regions | IDF1 | ByteTrack's | Crossings off, of 32 | Runs a frame | CPU a frame | Speed |")
    for (name, (model, least, most_off)), regions in itertools.product(TARGETS.items(), (False, "auto")):
        with every_box() as boxes:
            lines, replay, cpu_s, took_s = replayed(folder, model, regions=regions)
        results = {line["frame"]: line["detections"] for line in lines if "event" not in line}
        tracked = {n: {one["track"]: one["box"] for one in found if one["track"]} for n, found in results.items()}
        ours, theirs = pets.idf1(truth, tracked), pets.idf1(truth, byte_tracked(dict(zip(results, boxes, strict=True))))
        off = pets.miscounted(line["direction"] for line in lines if "direction" in line)
        frames, speed = replay.counters.frames, replay.now_s / took_s
        runs = replay.counters.runs / frames
        costs = f"{runs:.2f} | {cpu_s / frames * 1000:.0f} ms | {speed:.1f}x"
        print(f"| {name} | {regions or 'off'} | {ours:.2f} | {theirs:.2f} | {off} | {costs} |", flush=True)
        met &= not regions or (ours >= least and off <= most_off and runs <= 4 and speed >= 3)
    return met


def _frame_ms(count):
    """From a worker's answer to the events, with a zone and a line. Objects shrink as they grow in number."""
    chance, side = random.Random(0), 0.25 / math.sqrt(count)
    looks = [Appearance(chance.randbytes(135), 0.6, 3.0) for _ in range(count)]
    rounds = [(chance.uniform(0.2, 0.8), chance.uniform(0.2, 0.8), chance.uniform(0, math.tau)) for _ in range(count)]
    rules = TrackRules(zones={"z": ((0.2, 0.2), (0.7, 0.3), (0.6, 0.8), (0.3, 0.7))}, lines=pets.LINES, proof_s=0.15)
    tracker, filters, took = Tracker(rules, itertools.count(1)), Filters(task="detect", threshold=0.5), []
    for frame in range(100):
        spots = [(x + 2 * side * math.cos(a + frame / 8), y + 2 * side * math.sin(a + frame / 8)) for x, y, a in rounds]
        found = [{"class": 0, "label": "person", "score": 0.8, "box": (x, y, x + side, y + 2 * side)} for x, y in spots]
        body, began = msgspec.json.encode({"detections": found}), time.thread_time()
        result = msgspec.json.decode(body)
        sightings = [one for one, _ in filters.sightings(result, filters.sift(result))]
        for sighting, look in zip(sightings, looks, strict=True):
            sighting.appearance = look
        tracker.expected(frame / 5)
        tracker.see(sightings, frame / 5)
        took.append(time.thread_time() - began)
    assert tracker.counts().total() > 0.9 * count
    return statistics.median(took) * 1000


def crowd(folder):
    few, many = _frame_ms(50), _frame_ms(500)
    print(f"50 objects: {few:.2f} ms a frame; 500: {many:.1f} ms, or {many / few:.1f} times that")
    return few < 2 and many <= 30 * few


def main():
    parts = {"pets": on_pets, "crowd": crowd}
    with tempfile.TemporaryDirectory() as folder:
        missed = [name for name in sys.argv[1:] or parts if not parts[name](Path(folder))]
    sys.exit(f"missed the target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()

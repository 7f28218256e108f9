"""Accuracy on the real evaluation sets. `infer` takes a picture file's bytes and gives a result."""

import csv
from collections import defaultdict

import numpy as np

from tests.support.data import real

# The settings that the reference mAP50 figures were measured with.
MAP_SETTINGS = {"threshold": 0.05, "iou": 0.45, "max_results": 100}


def iou(one, other):
    width = min(one[2], other[2]) - max(one[0], other[0])
    height = min(one[3], other[3]) - max(one[1], other[1])
    shared = max(0, width) * max(0, height)
    both = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (one, other)) - shared
    return shared / both if both > 0 else 0.0


def coco_pictures():
    """Each picture of coco_val128, with its true (label, box) pairs."""
    names = real("labels/coco80.txt").read_text().splitlines()
    for path in sorted(real("eval/coco_val128/images").iterdir()):
        notes = real(f"eval/coco_val128/labels/{path.stem}.txt")
        rows = [map(float, line.split()) for line in notes.read_text().splitlines()] if notes.exists() else []
        yield path, [(names[int(c)], (x - w / 2, y - h / 2, x + w / 2, y + h / 2)) for c, x, y, w, h in rows]


def map50(infer):
    """On coco_val128, matching by label."""
    return mean_average_precision((infer(path.read_bytes())["detections"], truth) for path, truth in coco_pictures())


def mean_average_precision(pictures):
    """101-point AP at IoU 0.5, averaged over the labels present, from each picture's (detections, truth)."""
    hits, totals = defaultdict(list), defaultdict(int)
    for detections, truth in pictures:
        unmatched = defaultdict(list)
        for label, box in truth:
            unmatched[label].append(box)
            totals[label] += 1
        for found in sorted(detections, key=lambda detection: -detection["score"]):
            boxes = unmatched[found["label"]]
            overlap, box = max(((iou(found["box"], box), box) for box in boxes), default=(0, None))
            if overlap >= 0.5:
                boxes.remove(box)
            hits[found["label"]].append((found["score"], overlap >= 0.5))
    return float(np.mean([_average_precision(hits[label], total) for label, total in totals.items()]))


def _average_precision(hits, total):
    right = np.cumsum([hit for _, hit in sorted(hits, key=lambda pair: -pair[0])])
    precision, recall = right / np.arange(1, len(right) + 1), right / total
    return np.mean([precision[recall >= level].max(initial=0) for level in np.linspace(0, 1, 101)])


def top1(infer):
    """How many of imagenet200 a 1001-class model gets right."""
    with real("eval/imagenet200/labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    best = (infer(real(f"eval/imagenet200/{row['file']}").read_bytes())["classes"][0]["class"] for row in rows)
    return sum(number == int(row["index_1001"]) for number, row in zip(best, rows, strict=True))

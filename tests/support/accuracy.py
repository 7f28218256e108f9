"""Accuracy on the real evaluation sets. `infer` takes a picture file's bytes and gives a result."""

import csv
import io
from collections import defaultdict

import numpy as np
from PIL import Image, ImageOps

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


def coco_view(number, wide):
    """Each picture's file and truth. View 0 is the picture itself, odd views are mirrored, later ones closer."""
    for path, truth in coco_pictures():
        if not (number or wide):
            yield path.read_bytes(), truth
            continue
        picture = Image.open(path).convert("RGB")
        width, height = (round(side * (1 - 0.015 * (number // 2))) for side in picture.size)
        if wide:
            width, height = min(width, round(height * 16 / 9)), min(height, round(width * 9 / 16))
        left, top = (picture.width - width) // 2, (picture.height - height) // 2
        part, file, kept = picture.crop((left, top, left + width, top + height)), io.BytesIO(), []
        (ImageOps.mirror(part) if number % 2 else part).save(file, "JPEG", quality=95)
        for label, box in truth:
            moved = (np.reshape(box, (2, 2)) * picture.size - (left, top)) / part.size
            if np.ptp(seen := moved.clip(0, 1), 0).prod() > 0.3 * np.ptp(moved, 0).prod():
                x0, y0, x1, y1 = seen.ravel().tolist()
                kept.append((label, (1 - x1, y0, 1 - x0, y1) if number % 2 else (x0, y0, x1, y1)))
        yield file.getvalue(), kept


def view_map50(infer, view, people=False):
    """With `people`, all that is found is taken for a person, and nothing else counts."""
    pictures = ((infer(file)["detections"], truth) for file, truth in view)
    if people:
        pictures = (
            ([each | {"label": "person"} for each in found], [each for each in truth if each[0] == "person"])
            for found, truth in pictures
        )
    return mean_average_precision(pictures)


def map50(infer):
    """On coco_val128, matching by label."""
    return view_map50(infer, coco_view(0, wide=False))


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

import io
from base64 import b64encode

import numpy as np
import pytest
from PIL import Image

from inferd.drawing import annotate

BLANK = Image.new("RGB", (400, 200))
CAT = {"class": 1, "label": "cat", "score": 0.9, "box": [0.25, 0.5, 0.5, 0.9]}


def inked(result, zones=None):
    return np.array(annotate(BLANK.copy(), result, zones)).any(axis=2)


def test_a_box_is_outlined_and_captioned_on_a_copy():
    ink = inked({"detections": [CAT]})
    assert ink[140, 100] and ink[179, 150] and ink[92, 105]
    assert not ink[140, 150] and not ink[:, 220:].any()
    assert BLANK.getbbox() is None


def test_a_cascades_answer_joins_the_caption():
    then = {"classes": [{"class": 0, "label": "Egyptian cat", "score": 0.7}]}
    assert inked({"detections": [CAT | {"then": then}]})[92].sum() > 2 * inked({"detections": [CAT]})[92].sum()


@pytest.mark.parametrize("encode", [bytes, lambda png: b64encode(png).decode()])
def test_a_mask_tints_all_but_the_background(encode):
    file = io.BytesIO()
    Image.fromarray(np.uint8([[0] * 10 + [3] * 10] * 10)).save(file, "PNG")
    segments = [{"class": number, "label": None, "fraction": 0.5} for number in (0, 3)]
    ink = inked({"segments": segments, "mask": encode(file.getvalue())})
    assert ink[150, 300] and not ink[150, 100]


def test_a_skeleton_joins_only_the_keypoints_that_were_seen():
    points = [("left_hip", 0.25, 0.9), ("left_knee", 0.5, 0.9), ("left_ankle", 0.75, 0.05)]
    ink = inked({"poses": [{"keypoints": [{"name": n, "x": x, "y": 0.5, "score": s} for n, x, s in points]}]})
    assert ink[100, 150] and not ink[100, 250]


def test_a_detections_keypoints_are_joined_too():
    points = [{"name": name, "x": x, "y": 0.2, "score": 0.9} for name, x in (("left_hip", 0.6), ("left_knee", 0.9))]
    assert inked({"detections": [CAT | {"keypoints": points}]})[40, 300]


def test_a_person_and_a_car_differ_in_colour():
    car, person = (annotate(BLANK.copy(), {"detections": [CAT | {"class": n}]}).getpixel((100, 140)) for n in (7, 15))
    assert np.abs(np.subtract(car, person)).sum() > 150


def test_zones_and_classes_show():
    ink = inked({"classes": [CAT]}, {"step": [[0.5, 0.5], [1, 0.5], [1, 1], [0.5, 1]]})
    assert ink[150, 300] and ink[15, 15] and not ink[150, 100]


@pytest.mark.parametrize(("mode", "size"), [("L", (1, 1)), ("P", (9, 300)), ("I;16", (30, 30)), ("CMYK", (300, 9))])
def test_odd_pictures_and_labels_are_drawn(mode, size):
    odd = [CAT | {"label": label, "box": [0, 0, 1, 1]} for label in (None, "two\nlines 猫" * 99)]
    drawn = annotate(Image.new(mode, size), {"detections": odd, "classes": [CAT | {"score": -7.0}]})
    assert (drawn.mode, drawn.size) == ("RGB", size)
    assert drawn.getbbox()

"""Covers, edges, stalls, jumps, crowds and speed: with real detectors, and on made-up boxes."""

import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest
import yaml
from PIL import Image

from inferd.core.appearance import Appearance
from inferd.streams.tracking.places import TrackRules
from inferd.streams.tracking.track import Sighting
from inferd.streams.tracking.tracker import Tracker
from inferd.util.homography import fitted
from tests.streams import composed
from tests.streams.scenes import SSD, seconds
from tests.streams.test_the_tracker_is_steady import thing
from tests.support.cameras import clip
from tests.support.data import real
from tests.support.jobs import speed_trap
from tests.support.replay import manifest, replayed, run

GATE = {"gate": ((0.5, 0), (0.5, 1))}


@pytest.mark.parametrize("detector", ["yolo", pytest.param("ssd", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("case", "truth"),
    [
        ("legs-hidden", {"visits": 1, "mat": 1}),
        ("parked-half-hidden", {"visits": 1}),
        ("parked-hidden-6s", {"visits": 1}),
        ("two-people-one-track", {"visits": 2, "l in": 1, "l out": 1}),
        ("line-short-of-edge", {"visits": 2, "full": 2, "drawn": 2, "full in": 2, "drawn in": 2}),
        ("fast-lone", {"visits": 6, "l in": 6}),
    ],
)
def test_each_case_gives_its_truth(tmp_path, case, truth, detector):
    folder = real(f"cases/track-{case}")
    given = yaml.safe_load((folder / "inferd.yaml").read_text())
    model = (
        {key: folder / path for key, path in given["models"]["m"].items()}
        if detector == "yolo"
        else {"file": real(SSD)}
    )
    done = replayed(tmp_path, {"m": model}, **given["streams"]["s"] | {"source": folder / "clip.mp4"})
    found = [event["zone"] or "visits" for event in done.of("enter")]
    assert Counter(found + [f"{event['line']} {event['direction']}" for event in done.of("cross")]) == truth
    assert ("Raise `fps`" in done.stderr) == (case == "fast-lone")


@pytest.mark.parametrize("seed", range(4))
def test_a_composed_scene_is_counted_wholly_right(tmp_path, seed):
    assert composed.counted(scene := composed.compose(seed), tmp_path) == scene.truth


def test_four_cars_are_timed_within_a_twentieth(tmp_path):
    models, stream = speed_trap()
    done, truth = replayed(tmp_path, models, **stream), [20, 35, 50, 50]
    assert [event["speed_kmh"] for event in done.of("leave")] == pytest.approx(truth, rel=0.05)
    near, far = ([event for event in done.of("cross") if event["line"] == line] for line in ("near", "far"))
    assert [event["speed_kmh"] for event in near + far] == pytest.approx(truth * 2, rel=0.05)
    timed = [
        7.68 * 3.6 / (seconds(late["time"]) - seconds(early["time"])) for early, late in zip(near, far, strict=True)
    ]
    assert timed == pytest.approx(truth, rel=0.05)


@pytest.mark.parametrize(
    ("points", "metres", "cause"),
    [
        ([[0, 0], [0.5, 0.5], [1, 1], [0, 1]], [[0, 0], [9, 0], [9, 9], [0, 9]], "three of its `points` on one line"),
        ([[0, 0], [1, 0], [1, 1], [0, 1]], [[0, 0], [9, 0], [0, 9], [9, 9]], "in the same order"),
        ([[0, 0], [1, 0], [1, 1], [0, 1]], [[0, 0], [9, 0], [3, 3], [0, 9]], "cannot be flat ground"),
        ([[0, 0], [1, 0], [1, 1], [0, 1], [0.5, 0.4]], [[0, 0], [9, 0], [9, 9], [0, 9]], "5 `points` and 4 `metres`"),
        (
            [[0, 0], [1, 0], [1, 1], [0, 1], [0.5, 0.4]],
            [[0, 0], [9, 0], [9, 9], [0, 9], [7, 6]],
            "does not fit one plane",
        ),
    ],
)
def test_points_that_are_no_plane_are_refused(tmp_path, models, points, metres, cause):
    stream = {"source": "mqtt:a", "model": "objects", "ground": {"points": points, "metres": metres}}
    assert cause in run("check", manifest(tmp_path, models, stream), exit_code=2).output


@pytest.mark.parametrize("seed", range(20))
def test_a_plane_in_perspective_is_recovered(seed):
    chance = random.Random(seed)
    height, pitch, origin = chance.uniform(3, 12), chance.uniform(0.2, 1), chance.choice([0, 5e6])

    def seen(x, y):
        depth = y * math.cos(pitch) + height * math.sin(pitch)
        return 0.5 + x / depth, 0.5 + (height * math.cos(pitch) - y * math.sin(pitch)) / depth

    spots = [(-3, 8), (3, 9), (4, 25), (-4, 22), (0, 12), (1, 18)][: chance.randint(4, 6)]
    plane = fitted([seen(*spot) for spot in spots], [(x + origin, y + origin) for x, y in spots])
    assert plane.of(*seen(2, 15)) == pytest.approx((2 + origin, 15 + origin), abs=1e-3)
    assert plane.of(0.5, 0.5 - math.tan(pitch) - 0.01) is None


def test_an_ssd_counts_past_its_ten_boxes_or_says_that_it_cannot(tmp_path):
    walker, crowd = composed.cut_out(*composed.CUT_OUTS["person"][0]), Image.new("RGB", (480, 480), "#b8b8b0")
    walker = walker.resize((walker.width * 140 // walker.height, 140))
    for row, column in itertools.product(range(3), range(6)):
        crowd.paste(walker, (12 + 78 * column, 10 + 158 * row), walker)
    keys = {"source": clip(tmp_path / "crowd.mp4", [np.array(crowd)] * 10, 5), "classes": ["person"], "threshold": 0.35}
    raised, plain = (replayed(tmp_path, {"m": {"file": real(SSD), "optimize": it}}, **keys) for it in (True, False))
    assert len(raised.of("enter")) > 12 and "counts may be low" not in raised.stderr
    assert len(plain.of("enter")) <= 10 and "has given all the boxes that it can" in plain.stderr


def play(frames, **rules):
    """Each frame is a time, its sightings, and perhaps more of what `see` takes."""
    tracker, changes = Tracker(TrackRules(proof_s=0.15, lines=GATE, **rules), itertools.count(1)), []
    for now, sightings, *more in frames:
        tracker.vacated(sightings)
        changes += tracker.see(sightings, now, *more)
        changes += tracker.expire(now + 0.04)
    return [change.direction or change.event for change in changes]


@pytest.mark.parametrize("stall_s", [0.3, 0.6, 1.2])
@pytest.mark.parametrize("at", range(6, 18, 3))
@pytest.mark.parametrize("is_late", [False, True])
def test_a_stall_and_a_flicker_do_not_split_a_walker(stall_s, at, is_late):
    """Frames are either lost in the stall, or come late."""
    places = [(n / 20, 0.1 + max(n - 5, 0) * 0.018) for n in range(50)]
    after = [(now + stall_s, x) for now, x in places[at:]] if is_late else places[at + round(stall_s * 20) :]
    frames = [(now, [thing(x)] * (n != at + at % 2)) for n, (now, x) in enumerate(places[:at] + after)]
    assert play(frames, leave_after_s=0.3) == ["enter", "in"]


def test_a_planned_stall_in_a_recording_splits_no_track(tmp_path, models):
    walker = composed.Thing("person", Image.new("RGBA", (128, 270), "red"), 1, [(1, 0.15), (2, 0.85)])
    plain = Image.new("RGB", (1, 1), "grey")  # this model takes anything red in a photograph for a person
    video = composed.film(composed.Scene(20, 0.5, [walker], stall=(1.2, 1.6)), tmp_path / "stall.mp4", plain)
    done = replayed(tmp_path, models, source=video, fps=20, leave_after_ms=300, classes=["person"], lines=GATE)
    assert [event["event"] for event in done.events] == ["enter", "cross", "leave"]
    assert seconds(done.events[1]["time"]) == pytest.approx(1.5, abs=0.03)


@pytest.mark.parametrize(("places", "motion_share"), [((0.2, 0.45, 0.7), 0.0), ((0.45,), 0.6)])
@pytest.mark.parametrize("jump", [0.07, 0.16])
def test_a_view_that_jumps_moves_nothing(places, motion_share, jump):
    if jump < 0.1:
        motion_share = 0.6  # so small a step is otherwise a movement
    frames = [
        (n / 5, [thing(x + jump * (n >= 10), width=0.08, top=0.55) for x in places], motion_share * (n >= 10))
        for n in range(40)
    ]
    assert play(frames) == ["enter"] * len(places)


@pytest.mark.parametrize(("sides", "told"), [(3, ["enter"]), (1, ["enter", "leave", "enter"])])
def test_what_stood_still_stays_only_while_its_place_is_covered(sides, told):
    looks = [[Appearance(bytes([60] * 135), float(n < 20 and at <= sides), 1.0) for at in range(5)] for n in range(100)]
    frames = [([thing(0.2)],)] * 10 + [([], 0.1, look) for look in looks] + [([thing(0.2)],)] * 5
    assert play([(n / 5, *frame) for n, frame in enumerate(frames)]) == told


def test_a_box_too_faint_to_stay_goes_although_nothing_moves():
    tracker, changes = Tracker(TrackRules(proof_s=0.15), itertools.count(1)), []
    for n in range(60):
        seen = thing(0.2) if n < 10 else Sighting("person", 0.3, thing(0.2).box, strong=False, faint=True)
        changes += tracker.unchanged(n / 5) if n > 10 and tracker.settled else tracker.see([seen], n / 5)
    assert [change.event for change in changes] == ["enter", "leave"]

"""`inferd replay`, and through it lines, dwell, filters and regions. Red is a person, green a cat and blue a bird."""

import json
from collections import Counter

import av
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from inferd.cli import inferd
from tests.streams import pets
from tests.streams.scenes import EMPTY, RIGHT, SIZE, person, seconds
from tests.support.cameras import clip
from tests.support.data import real
from tests.support.replay import manifest
from tests.support.replay import run as run_command
from tests.support.tflite import picture

GATE = {"gate": [[0.5, 0], [0.5, 1]]}
WALK = [EMPTY] * 2 + [person(left) for left in np.linspace(0.05, 0.75, 15)]


@pytest.fixture
def replay(tmp_path, models):
    def run(video, *arguments, model=models["objects"], exit_code=0, **keys):
        video = clip(tmp_path / "clip.mp4", video, 5, preset="ultrafast") if isinstance(video, list) else video
        path = manifest(tmp_path, {"m": model}, {"source": video, "model": "m"} | keys)
        done = run_command("replay", path, "s", *arguments, exit_code=exit_code)
        done.story = [(one["event"], one.get("direction", one["zone"])) for one in done.events]
        done.entered = [one["label"] for one in done.events if one["event"] == "enter" and not one["zone"]]
        done.runs = None if exit_code else float(done.stderr.rpartition(", or ")[2].partition(" ")[0])
        return done

    return run


def test_a_walk_gives_its_events_and_the_same_bytes_every_time(replay, tmp_path):
    video = WALK + WALK[-1:] * 10 + WALK[:1:-1] + [EMPTY] * 20
    keys = {"lines": GATE, "zones": {"Küche": RIGHT}, "dwell_s": 2}
    done = replay(video, **keys)
    assert Counter(done.story) == dict.fromkeys(
        [("enter", None), ("cross", "in"), ("cross", "out"), ("leave", None)]
        + [(event, "Küche") for event in ("enter", "dwell", "leave")],
        1,
    )
    by_kind = dict(zip(done.story, done.events, strict=True))
    left_zone, left = by_kind["leave", "Küche"], by_kind["leave", None]
    assert seconds(left_zone["time"]) - seconds(left_zone["seen_until"]) < 1
    assert sum(left_zone["box"][::2]) / 2 >= 0.5 and 2000 <= by_kind["dwell", "Küche"]["dwell_ms"] < 2300
    assert (left["reason"], left["dwell_ms"], left["seen_until"]) == ("gone", 7800, "1970-01-01T00:00:08.200Z")
    assert [result["detections"][0]["track"] for result in done.results[1:4]] == [None, 1, 1]
    assert (done.results[1]["frame"], done.results[1]["position_ms"]) == (2, 400)
    assert {len(line["model_sha"]) for line in done.results + done.events} == {8}
    assert "Entered zone Küche: person 1.\nCrossed gate: person 1 in, 1 out." in done.stderr

    assert replay(tmp_path / "clip.mp4", "--draw", tmp_path / "out", **keys).stdout == done.stdout
    with av.open(str(tmp_path / "out/clip.mp4")) as drawn:
        frames = [frame.to_ndarray(format="rgb24").astype(int) for frame in drawn.decode(video=0)]
    assert len(frames) == len(video) and frames[-1][200, SIZE[0] // 2, 0] > 170  # the line


def test_a_recording_stands_in_for_a_camera_at_the_streams_rate(replay, tmp_path):
    video = clip(tmp_path / "fast.mp4", [person(0.1)] * 20, 10)
    done = replay("rtsp://127.0.0.1:1/door", video, motion=False)
    assert [result["frame"] for result in done.results] == [*range(0, 20, 2)]
    assert [event.get("reason") for event in done.events] == [None, "stopped"]


def test_what_cannot_be_replayed_says_why(replay, tmp_path):
    assert "Give one as FILE" in replay("rtsp://127.0.0.1:1/door", exit_code=2).stderr
    (tmp_path / "page.mp4").write_text("<html>")
    assert "page.mp4" in replay(tmp_path / "page.mp4", exit_code=1).stderr
    assert "Did you mean `person`?" in replay([EMPTY], rename={"persn": "a"}, exit_code=1).stderr
    assert "would overwrite" in replay([EMPTY], "--draw", tmp_path, exit_code=2).stderr
    assert "can never give an event" in replay([EMPTY], crop=[0, 0, 0.4, 1], lines=GATE).stderr


THREE = [("red", (0.05, 0.3, 0.25, 0.9)), ((0, 180, 0), (0.4, 0.3, 0.6, 0.9)), ("blue", (0.8, 0.7, 0.9, 0.9))]


@pytest.mark.parametrize(
    ("keys", "labels"),
    [
        ({}, "bird cat person"),
        ({"crop": [0.3, 0, 1, 1]}, "bird cat"),
        ({"ignore": [[[0.3, 0.5], [0.7, 0.5], [0.7, 1], [0.3, 1]]]}, "bird person"),
        ({"min_area": 0.05}, "cat person"),
        ({"threshold": {"cat": 0.9}}, "bird person"),
        ({"rename": {"cat": "pet", "Bird": "pet"}, "classes": ["pet"]}, "pet pet"),
        ({"rename": {"cat": "pet", "bird": "pet"}, "threshold": {"pet": 0.9}}, "person pet"),
    ],
)
def test_filters_hold_for_results_and_events_alike(replay, keys, labels):
    done = replay([EMPTY] + [picture("grey", SIZE, THREE)] * 3, **keys)
    found = done.results[-1]["detections"]
    assert sorted(done.entered) == sorted(one["label"] for one in found) == labels.split()
    assert all(one["box"] == pytest.approx(THREE[one["class"]][1], abs=0.03) for one in found)


@pytest.mark.parametrize("keys", [{"crop": [0, 0, 0.5, 1]}, {"ignore": [RIGHT]}])
def test_motion_where_nothing_counts_wakes_nothing(replay, keys):
    video = [person(left) for left in np.linspace(0.52, 0.8, 10)]
    assert len(replay(video, **keys).results) == 1 and len(replay(video).results) == 10


def test_a_thing_that_outgrows_its_region_is_found_whole_in_the_next_frame(replay):
    small, large = (0.75, 0.5, 0.875, 0.75), (0.625, 0.25, 0.875, 0.875)
    video = [picture("grey", (640, 360), [("red", box)]) for box in [small] * 5 + [large] * 15]
    results = replay(video, motion=False).results
    assert len(results) == len(video) and not any("outgrown" in result for result in results)
    assert [[one["box"] for one in result["detections"]] for result in results[6:]] == [
        [pytest.approx(large, abs=0.04)]
    ] * 14


def test_a_small_thing_is_found_in_regions_with_one_result_a_frame(replay):
    boxes = [(0.3 + n * 0.004, 0.6, 0.305 + n * 0.004, 0.61) for n in range(10)]
    video = [picture("grey", (1280, 720))] + [picture("grey", (1280, 720), [((255, 0, 0), box)]) for box in boxes]
    assert replay(video, regions=False).entered == []
    done = replay(video, regions=2)
    assert done.entered == ["person"] and len({result["frame"] for result in done.results}) == len(done.results)
    assert done.results[-1]["detections"][0]["box"] == pytest.approx(boxes[-1], abs=0.003)


@pytest.mark.parametrize("weather", ["light", "rain", "pan"])
def test_light_rain_and_panning_do_not_multiply_the_work(replay, weather):
    random = np.random.default_rng(1)
    wall = np.asarray(Image.fromarray(random.integers(40, 200, (18, 64), np.uint8)).resize((1280, 360)))

    def frame(number):
        shown = wall[:, number * 8 * (weather == "pan") :][:, :640].copy()
        if weather == "light" and number // 10 % 2:
            shown = (shown * 0.4).astype(np.uint8)
        for x, y in random.integers(0, (636, 330), (40 * (weather == "rain"), 2)):
            shown[y : y + 30, x : x + 4] = 255
        return np.dstack([shown] * 3)

    assert 1 <= replay([*map(frame, range(60))], motion=False).runs < 1.5


def test_a_rotated_source_is_replayed_as_it_is_watched(tmp_path, models):
    video = clip(tmp_path / "side.mp4", [person(0.1)] * 2)
    manifest = {"version": 1, "models": models, "sources": {"side": {"url": "rtsp://127.0.0.1:1/a", "rotate": 90}}}
    manifest["streams"] = {"s": {"source": "side", "model": "objects"}}
    (tmp_path / "m.yaml").write_text(json.dumps(manifest, default=str))
    done = CliRunner().invoke(inferd, ["replay", str(tmp_path / "m.yaml"), "s", str(video)])
    assert json.loads(done.stdout.splitlines()[0])["image"] == {"width": SIZE[1], "height": SIZE[0]}


@pytest.mark.parametrize(
    ("scene", "label", "ways", "most_in_view"),
    [
        ("cross", "person", [["out"], ["in"]], 2),
        ("file5", "person", [["in"]] * 5, 2),
        ("pillar", "person", [["in"]], 1),
        ("traffic6", "car", [["in"]] * 6, 2),
        ("parked", "car", [[], []], 2),
        ("wide1080", "person", [[]], 1),
    ],
)
@pytest.mark.parametrize("model", [pets.YOLO, pets.SSD], ids=["yolo", "ssd"])
def test_each_scene_gives_its_truth(replay, scene, label, ways, most_in_view, model):
    lines = {"gate": [[0.6, 0], [0.6, 1]]}
    done = replay(real(f"video/scenes/{scene}.mp4"), model=model, classes=[label], lines=lines)
    tracks = {event["track"]: [] for event in done.events}
    for event in done.events:
        tracks[event["track"]] += [event["direction"]] if "line" in event else []
    assert sorted(tracks.values()) == sorted(ways)
    assert np.cumsum([{"enter": 1, "leave": -1, "cross": 0}[event] for event, _ in done.story]).max() == most_in_view


@pytest.mark.parametrize("regions", [False, True])
@pytest.mark.parametrize(
    "keys", [{"ignore": [[[0, 0], [0.7, 0], [0.7, 1], [0, 1]]]}, {"threshold": {"person": 1.0, "cat": 0.9}}]
)
def test_what_is_filtered_out_takes_no_place_under_max_results(replay, models, keys, regions):
    things = [((230, 0, 0), THREE[0][1]), THREE[1], ((0, 0, 150), THREE[2][1])]
    video = [EMPTY] + [picture("grey", SIZE, things)] * 3
    done = replay(video, model=models["objects"] | {"max_results": 1}, regions=regions, **keys)
    assert done.entered == ["bird"] and "max_results" not in done.stderr


def test_more_in_view_than_max_results_is_a_warning(replay, models):
    video = [EMPTY] + [picture("grey", SIZE, THREE)] * 3
    assert "max_results" not in replay(video, model=models["objects"] | {"max_results": 3}).stderr
    done = replay(video, model=models["objects"] | {"max_results": 2})
    assert len(done.entered) == len(done.results[-1]["detections"]) == 2
    assert "Warning: stream s: it has seen more objects at once than model m's `max_results`, 2" in done.stderr

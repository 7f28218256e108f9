"""The tracker's lines, zones and patience, and its assignment."""

import itertools
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferd._tracking import assign, overlaps
from inferd.core.appearance import Appearance, Motion
from inferd.core.jobs import Options
from inferd.streams.regions import RegionChooser
from inferd.streams.tracking.geometry import WHOLE, clipped
from inferd.streams.tracking.places import TrackRules
from inferd.streams.tracking.track import Expected, Sighting
from inferd.streams.tracking.tracker import Tracker
from inferd.tasks.regions import merged
from inferd.util.boxes import area
from tests.streams.test_the_tracker_is_steady import RIGHT, quick, thing

DOWN = {"gate": ((0.5, 0), (0.5, 1))}


def tracker(**rules):
    return Tracker(TrackRules(proof_s=0.15, **rules), itertools.count(1))


def play(following, frames, start_s=0):
    return [change for n, frame in enumerate(frames) for change in following.see(frame, start_s + n / 5)]


def walk(start, end, steps=10):
    return [[thing(start + (end - start) * n / steps)] for n in range(steps + 1)]


def ways(frames, lines=DOWN):
    return [change.direction for change in play(tracker(lines=lines), frames) if change.line]


@quick
@given(st.lists(st.floats(-0.02, 0.02), max_size=60), st.booleans())
def test_someone_who_hovers_on_a_line_counts_once_or_not_at_all(wavering, goes_on):
    frames = walk(0.3, 0.5) + [[thing(0.5 + off)] for off in wavering] + walk(0.5, 0.7 if goes_on else 0.3)
    assert ways(frames) == ["in"] * goes_on


def test_a_line_has_a_direction_and_two_ends():
    assert ways(walk(0.7, 0.3)) == ways(walk(0.3, 0.7), {"up": DOWN["gate"][::-1]}) == ["out"]
    assert ways(walk(0.3, 0.7), {"short": ((0.5, 0), (0.5, 0.6))}) == []  # feet pass at 0.7


def test_a_track_that_walks_out_leaves_at_once_and_one_that_is_hidden_waits():
    for end, events in ((0.96, ["enter", "leave"]), (0.6, ["enter"])):
        assert [change.event for change in play(tracker(), walk(end - 0.4, end) + [[]] * 4)] == events


def test_the_strong_one_of_two_boxes_on_an_object_is_its_own():
    grown = Sighting("person", 0.8, (0.42, 0.1, 0.6, 0.7))
    frames = [[thing(0.5)]] * 3 + [[grown, thing(0.5, strong=False)]] * 12
    assert len(play(tracker(), frames)) == 1 and grown.track == 1


def test_background_that_is_now_and_then_taken_for_an_object_is_no_visitor_but_a_steady_one_is():
    def bush():
        return [Sighting("person", 0.6, (0.4, 0.4, 0.5, 0.6), appearance=Appearance(bytes(135), 0.0, 1.0))]

    assert play(tracker(), [bush() if n % 12 < 3 else [] for n in range(300)]) == []
    assert [change.event for change in play(tracker(), [bush() for _ in range(10)])] == ["enter"]


def test_what_stands_still_outlasts_a_short_outage_and_what_moves_does_not():
    following = tracker()
    play(following, [[thing(0.8, "car"), thing(0.1 + n * 0.04)] for n in range(10)])
    assert [(one.sighting.label, one.reason) for one in following.lose(4)] == [("person", "source_lost")]
    assert play(following, [[thing(0.8, "car")]] * 5, start_s=6) == []
    assert [(one.sighting.label, one.reason) for one in following.lose(60)] == [("car", "source_lost")]


def test_one_empty_picture_from_a_slow_camera_is_enough_for_a_parked_thing_to_leave():
    following = tracker()
    for minute, frame in enumerate([[thing(0.8, "car")]] * 3 + [[]]):
        following.see(frame, minute * 60)
    assert [(one.event, one.reason) for one in following.expire(183)] == [("leave", "gone")]


def test_an_edited_zone_gives_events_only_where_the_answer_changes():
    following = tracker(zones={"bay": RIGHT, "old": RIGHT})
    play(following, [[thing(0.8, "car")]] * 10)
    changes = following.change_rules(TrackRules(zones={"bay": ((0.6, 0), (1, 0), (1, 1), (0.6, 1))}, proof_s=0.15))
    changes += play(following, [[thing(0.8, "car")]] * 10, start_s=2)
    assert [(one.event, one.zone, one.reason) for one in changes] == [("leave", "old", "stopped")]


def test_a_busy_node_takes_fewer_regions():
    known = [Expected((x, y, x + 0.02, y + 0.05), True) for x in (0.1, 0.8) for y in (0.1, 0.8)]
    chooser, runs = RegionChooser((300, 300), WHOLE, 4, 0.2), []
    for now, run_s in enumerate([0.01, 0.01, *[0.08] * 6, *[0.5] * 3]):
        chooser.took(1, run_s)
        runs.append(len(chooser.choose(Motion(1920, 1080, [], 0), known, now / 10, False)) or 1)
    assert (runs[1], runs[-1]) == (4, 1) and runs[1:] == sorted(runs[1:], reverse=True)


def test_a_box_is_cut_by_a_regions_edge_but_not_by_the_pictures():
    found = [{"class": 0, "score": 0.9, "box": box} for box in ((0.1, 0.6, 0.2, 1.0), (0.4, 0.6, 0.5, 0.8))]
    rounded = Options(regions=((0, 0.5, 0.5, 1 - 1e-12),))
    assert merged([{"detections": found}], rounded)["detections"] == found[:1]


@pytest.mark.parametrize("seed", range(3))
def test_assignment_is_optimal_and_overlaps_miss_no_pair(seed):
    chance = random.Random(seed)
    for _ in range(40):
        gains = {(a, b): chance.uniform(0.1, 9) for a in range(5) for b in range(5) if chance.random() < 0.5}
        chosen = assign([(*pair, gain) for pair, gain in gains.items()])
        best = max(sum(gains.get(pair, 0) for pair in enumerate(order)) for order in itertools.permutations(range(5)))
        assert math.isclose(sum(gains[pair] for pair in chosen), best)
        assert len({a for a, _ in chosen}) == len({b for _, b in chosen}) == len(chosen)

    corners = [(chance.random(), chance.random()) for _ in range(80)]
    boxes = [(x, y, x + chance.uniform(0.01, 0.3), y + chance.uniform(0.01, 0.3)) for x, y in corners]
    shared = {(a, b): area(clipped(boxes[a], boxes[b])) for a, b in itertools.combinations(range(80), 2)}
    ious = {(a, b): both / (area(boxes[a]) + area(boxes[b]) - both) for (a, b), both in shared.items() if both}
    assert {(a, b): iou for a, b, iou, _ in overlaps(boxes, boxes)} == pytest.approx(ious)


def test_three_regions_become_two_if_those_need_be_only_a_little_wider():
    def widths(xs):
        expected = [Expected((x - 0.005, 0.5, x + 0.005, 0.52), True) for x in xs]
        chooser = RegionChooser((300, 300), WHOLE, 4, 0.2)
        chooser.choose(Motion(1500, 1000, [], 0), [], 0, True)
        return [
            round((one[2] - one[0]) * 1500) for one in chooser.choose(Motion(1500, 1000, [], 0), expected, 1, False)
        ]

    assert widths([0.2, 0.4, 0.8]) == [345, 345]
    assert widths([0.2, 0.5, 0.8]) == [300, 300, 300]

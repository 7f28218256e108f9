"""The tracker's votes and the answers of zones, on made-up frames at 5 a second."""

import itertools
import random

import pytest

from inferd.streams.tracking.answers import Answers
from inferd.streams.tracking.places import TrackRules
from inferd.streams.tracking.track import Sighting
from inferd.streams.tracking.tracker import Tracker
from inferd.streams.tracking.votes import slimmed

BOX = 0.3, 0.3, 0.5, 0.8
SQUARE = ((0, 0), (1, 0), (1, 1), (0, 1))


def result(said):
    if isinstance(said, float):
        return {"values": {"0": said}, "value": said}
    return {"classes": [{"class": 0, "label": said, "score": 0.9}, {"class": 1, "label": "other", "score": 0.1}]}


def follow(frames, **rules):
    """A frame is what the chain would say, or None if nothing is there. Gives the changes, and the chain's runs."""
    tracker, changes, runs = Tracker(TrackRules(proof_s=0.15, **rules), itertools.count(1)), [], []
    for number, said in enumerate(frames):
        looks = said is not None and not tracker.answered([BOX], number / 5)
        runs += [number] * looks
        seen = [] if said is None else [Sighting("person", 0.9, BOX, then=result(said) if looks else None)]
        changes += tracker.see(seen, number / 5)
    return changes + tracker.clear(), runs


def answers(changes):
    return [(one.track, one.verdict.answer, one.verdict.settled) for one in changes if one.event == "answer"]


@pytest.mark.parametrize("seed", range(30))
def test_four_wrong_frames_in_25_change_neither_the_answer_nor_the_last_then(seed):
    frames = ["helmet"] * 4 + ["bare"] * 21
    if seed:
        random.Random(seed).shuffle(frames)
    changes, _ = follow(frames)
    assert answers(changes) == [(1, "bare", True)]
    assert (changes[-1].verdict.answer, changes[-1].sighting.then["classes"][0]["label"]) == ("bare", "bare")


def test_a_settled_track_is_looked_at_now_and_then_and_after_a_gap():
    _, runs = follow(["a"] * 20 + [None] + ["a"] * 5)
    assert runs == [0, 1, 2, 3, 4, 15, 21]


def test_a_short_or_split_vote_is_told_at_leave_as_unsettled():
    assert answers(follow(["a"] * 3)[0]) == [(1, "a", False)]
    changes, _ = follow(["a"] * 2 + ["b", "a"] * 6)
    assert answers(changes) == [(1, "a", False)] and [one.event for one in changes] == ["enter", "answer", "leave"]


def test_numbers_give_their_median():
    assert answers(follow([31.0, 90.0, 30.0, 29.0, 32.0, 70.0])[0]) == [(1, 31.0, True)]


def test_a_firm_change_is_another_object_with_its_own_zones_and_times():
    changes, _ = follow(["a"] * 10 + [None] * 7 + ["unknown"] * 10, zones={"step": SQUARE})
    assert answers(changes) == [(1, "a", True), (2, "unknown", True)]
    assert [(one.track, one.event) for one in changes if one.zone] == [
        (1, "enter"),
        (1, "leave"),
        (2, "enter"),
        (2, "leave"),
    ]
    assert [one.seen_until for one in changes if one.event == "leave"] == [1.8, 1.8, 5.2, 5.2]


def test_a_face_that_turns_away_in_plain_view_stays_one_visitor():
    assert answers(follow(["a"] * 10 + ["unknown"] * 15 + ["a"] * 10)[0]) == [(1, "a", True)]


def test_an_event_carries_no_tensors():
    nested = {"detections": [{"box": BOX, "then": {"outputs": {"y": [0] * 9}, "mask": "AAAA", "text": "x"}}]}
    assert slimmed(nested) == {"detections": [{"box": BOX, "then": {"text": "x"}}]}


def read(frames, gap_s=0.2):
    zone, changes = Answers(TrackRules(zones={"z": SQUARE}, proof_s=0.15), itertools.count(1), enters=False), []
    for number, said in enumerate(frames):
        changes += zone.see([] if said is None else [Sighting("", 0.9, zone="z", answer=said)], number * gap_s)
        changes += zone.expire(number * gap_s + 1.5, trusting=True) if gap_s > 1.5 else []
    return [change.verdict.answer for change in changes]


@pytest.mark.parametrize(
    ("frames", "told"),
    [
        (["shut"] * 10 + ["open"] * 4 + ["shut"] * 10, ["shut"]),
        (["shut"] * 10 + ["open", "open", "open", "shut"] * 1 + ["open"] * 3, ["shut", "open"]),
        (["shut"] * 10 + [None] * 12 + ["shut"] + ["unknown"] * 20 + ["open"] * 7, ["shut", "open"]),
        (["shut"] * 10 + [None] * 20 + ["open"] * 4 + [None] * 5, ["shut", None]),
        (["shut"] * 10 + [*"abc"] * 12, ["shut", None]),
        ([50.0, 50.1, 49.9] * 10 + [5.0] * 3 + [50.0] * 5 + [61.0, 60.0, 60.2] * 4, [50.0, 60.2]),
    ],
)
def test_a_zone_changes_only_for_what_holds(frames, told):
    assert read(frames) == told


def test_each_picture_of_a_slow_camera_counts():
    assert read(["016", "016", "017", None, "018"], gap_s=300) == ["016", "017", None, "018"]

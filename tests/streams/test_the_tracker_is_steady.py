"""One enter and one leave for each object and zone, whatever the model's flicker."""

import itertools
import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferd.core.model_info import ModelInfo
from inferd.manifest.models import ModelSpec
from inferd.manifest.streams import SourceSpec, StreamSpec
from inferd.streams.plan import make_plan
from inferd.streams.tracking.geometry import contains, foot
from inferd.streams.tracking.places import TrackRules
from inferd.streams.tracking.track import Sighting
from inferd.streams.tracking.tracker import MOST_TRACKS, Tracker

quick = settings(derandomize=True, deadline=None, database=None, max_examples=80)
RIGHT = ((0.5, 0), (1, 0), (1, 1), (0.5, 1))
LEFT = ((0, 0), (0.5, 0), (0.5, 1), (0, 1))
fractions = st.floats(0, 1)


def thing(x, label="person", width=0.1, top=0.3, bottom=0.7, strong=True):
    return Sighting(label, 0.9, (x - width / 2, top, x + width / 2, bottom), strong)


def tracker(zones=None):
    return Tracker(TrackRules(zones=zones or {}, proof_s=0.15), itertools.count(1))


def story(frames, zones=None):
    """What 5 frames a second give, followed by an empty scene."""
    following = tracker(zones)
    changes = [c for n, frame in enumerate([*frames, *[[]] * 20]) for c in following.see(frame, n / 5)]
    assert not following
    return [(change.event, change.track, change.zone) for change in changes]


ONCE = [("enter", 1, None), ("leave", 1, None)]
sightings = st.builds(thing, fractions, st.sampled_from("ab"), st.floats(0, 0.6), strong=st.booleans())
steps = st.tuples(
    st.floats(0, 2),
    st.lists(sightings, max_size=4) | st.sampled_from(["unchanged", "expire", "trust", "lose", "clear"]),
)


@quick
@given(st.lists(steps, max_size=40))
def test_events_pair_up_and_add_up_to_the_counts(script):
    following, now, inside, ever = tracker({"left": LEFT, "right": RIGHT}), 0.0, {}, set()
    for elapsed_s, step in [*script, (0, "clear")]:
        now += elapsed_s
        if isinstance(step, list):
            changes = following.see(step, now)
        else:
            arguments = {"trust": (now, True), "lose": (elapsed_s * 10,), "clear": ()}.get(step, (now,))
            changes = getattr(following, step.replace("trust", "expire"))(*arguments)
        for change in changes:
            place = change.track, change.zone
            if change.event == "enter":
                assert place not in inside
                assert (change.track, None) in inside if change.zone else change.track not in ever
                inside[place] = change.sighting.label
                ever.add(change.track)
            else:
                assert inside.pop(place) == change.sighting.label
                assert change.zone or all(track != change.track for track, _ in inside)
        for zone in (None, "left", "right"):
            assert following.counts(zone) == Counter(label for (_, at), label in inside.items() if at == zone)
    assert not inside


@quick
@given(st.lists(st.tuples(st.integers(0, 13), st.floats(-0.02, 0.02)), max_size=20))
def test_gaps_shorter_than_the_limit_and_jitter_on_a_border_make_no_events(flickers):
    frames = [[thing(0.52)]] * 2
    for gap, jitter in flickers:
        frames += [[thing(0.5 + jitter - 0.03)]] * (gap % 2) + [[]] * (gap - gap % 2) + [[thing(0.53 + jitter)]]
    assert story(frames, {"right": RIGHT}) == [ONCE[0], ("enter", 1, "right"), ("leave", 1, "right"), ONCE[1]]


@quick
@given(st.lists(st.integers(2, 9), max_size=10))
def test_what_shows_for_one_frame_at_a_time_never_enters(gaps):
    assert story([frame for gap in gaps for frame in [[thing(0.5)], *[[]] * gap]]) == []


@quick
@given(st.floats(0.01, 0.14), st.floats(0.02, 0.3))
def test_a_thing_that_crosses_the_picture_is_one_track_however_small(step, width):
    assert story([[thing(0.05 + n * step, width=width)] for n in range(int(0.9 / step))]) == ONCE


def test_two_people_who_pass_each_other_keep_their_tracks():
    following, tracks = tracker(), {}
    for n in range(21):
        following.see([thing(0.1 + n * 0.04), thing(0.9 - n * 0.04)][: 1 if n == 10 else 2], n / 5)
    for change in following.clear():
        tracks[change.track] = round(foot(change.sighting.box)[0], 2)
    assert tracks == {1: 0.9, 2: 0.1}


def test_someone_who_comes_as_another_walks_out_is_someone_else():
    frames = [[thing(0.95)]] * 3 + [[]] * 3 + [[thing(0.83)]] * 3
    assert [event for event, _, _ in story(frames)] == ["enter", "enter", "leave", "leave"]


def test_a_second_box_or_name_on_one_object_counts_only_if_it_lasts():
    whole, part, renamed = thing(0.5, width=0.3), thing(0.5, top=0.5), thing(0.5, "dog", width=0.3)
    assert story([[whole]] * 3 + ([[whole, part]] * 4 + [[whole]]) * 5 + [[renamed], [renamed], [whole]] * 9) == ONCE
    assert len(story([[whole]] * 3 + [[whole, part]] * 10)) == 4  # a child in front of a parent


def test_a_score_just_under_the_threshold_keeps_but_never_starts():
    info = ModelInfo(task="classify", takes="picture", labels=("cat",), threshold=0.0)
    plan = make_plan(
        StreamSpec(source="mqtt:a", model="m", threshold=0.6), SourceSpec(url="mqtt:a"), True, ModelSpec(), info
    )

    def seen(score):
        result = {"classes": [{"class": 0, "label": "cat", "score": score}] * (score >= plan.options.threshold)}
        found = plan.filters.sift(result)
        assert bool(result["classes"]) == (score >= 0.6)  # what the live result shows
        return [sighting for sighting, _ in plan.filters.sightings(result, found)]

    assert story([*map(seen, [0.59] * 30)]) == []
    assert story([*map(seen, [0.61, 0.61, *[0.52] * 30, 0.61, 0.61])]) == ONCE
    assert len(story([*map(seen, [0.61, 0.61, *[0.45] * 30, 0.61, 0.61])])) == 4


def test_frames_are_wanted_until_all_is_decided_and_a_still_object_then_stays():
    following = tracker()
    verdicts = [(following.see(frame, n / 5), following.settled)[1] for n, frame in enumerate([[thing(0.5)]] * 2)]
    assert verdicts == [False, True]
    following.unchanged(3600)
    assert following.see([], 3600.2) == [] and not following.settled and following.counts() == {"person": 1}


def test_tracks_are_bounded():
    following = tracker()
    for n in range(5):
        following.see([Sighting(f"{n} {each}", 0.9) for each in range(500)], n / 5)
        following.expire(n / 5, trusting=True)
    assert following.counts().total() == MOST_TRACKS


@quick
@given(st.tuples(fractions, fractions, fractions, fractions), st.floats(0.1, 0.9), st.floats(0.1, 0.9))
def test_zones_that_tile_the_picture_hold_each_box_once(box, x, y):
    corners = [(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]
    assert sum(contains([one, other, (x, y)], foot(box)) for one, other in itertools.pairwise(corners)) == 1


@quick
@given(st.floats(0, math.tau), st.floats(0, 0.5), st.booleans())
def test_a_round_zone_holds_what_is_within_its_radius(angle, distance, clockwise):
    ring = [(0.5 + 0.3 * math.cos(n * math.tau / 200), 0.5 + 0.3 * math.sin(n * math.tau / 200)) for n in range(200)]
    point = 0.5 + distance * math.cos(angle), 0.5 + distance * math.sin(angle)
    assert contains(ring[:: 1 if clockwise else -1], point) == (distance < 0.3) or distance == pytest.approx(
        0.3, abs=1e-3
    )

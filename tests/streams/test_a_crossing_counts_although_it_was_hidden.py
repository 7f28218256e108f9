"""Objects that are first seen, last seen, or not seen at all, near a line at 0.5."""

import pytest

from inferd.streams.tracking.track import Sighting
from tests.streams.test_lines_and_zones_count_once import DOWN, play, tracker, walk
from tests.streams.test_the_tracker_is_steady import thing

GONE = [[]] * 20


def told(frames):
    changes = play(tracker(lines=DOWN), frames + GONE)
    return [change.direction or change.event for change in changes if change.event != "leave"]


def confident(frames):
    return [[Sighting(one.label, one.score, one.box, confident=True) for one in frame] for frame in frames]


@pytest.mark.parametrize(
    ("frames", "ways"),
    [(walk(0.22, 0.52), ["in"]), (walk(0.205, 0.505), []), (walk(0.22, 0.52) + walk(0.52, 0.52), [])],
    ids=["walking", "on the line", "standing"],
)
def test_someone_who_goes_through_a_door_just_beyond_the_line_has_crossed_it(frames, ways):
    assert told(frames) == ["enter", *ways]


@pytest.mark.parametrize(
    ("glimpse", "ways"),
    [(thing(0.2), ["in"]), (thing(0.2, top=0.55), []), (thing(0.2, "dog"), []), (thing(0.45), [])],
    ids=["its own", "shorter", "another kind", "off its way"],
)
def test_a_glimpse_before_the_line_belongs_to_the_track_that_leads_back_to_it(glimpse, ways):
    assert told([[glimpse], *[[]] * 9, *walk(0.6, 0.88, 7)]) == ["enter", *ways]


def test_an_unseen_crossing_has_the_time_at_which_it_must_have_been():
    changes = play(tracker(lines=DOWN), [[thing(0.2)], *[[]] * 9, *walk(0.6, 0.88, 7)])
    assert [change.at for change in changes if change.line] == [pytest.approx(1.5, abs=0.02)]


@pytest.mark.parametrize(("before", "start", "ways"), [(1, 0.505, ["in"]), (1, 0.56, []), (0, 0.505, [])])
def test_what_is_first_seen_passing_over_the_line_counts_unless_the_stream_has_just_begun(before, start, ways):
    assert told([[]] * before + confident(walk(start, start + 0.3))) == ["enter", *ways]


def test_a_car_that_is_hidden_as_it_comes_in_is_known_again_by_the_speed_of_its_front():
    def car(front):
        return [Sighting("car", 0.9, (max(front - 0.25, 0), 0.5, front, 0.7))]

    fronts = [0.06 + 0.08 * step for step in range(12)]
    assert told([[] if 2 <= step < 7 else car(front) for step, front in enumerate(fronts)]) == ["enter", "in"]


def test_a_car_that_shows_on_both_sides_of_a_pillar_is_one_car():
    def parts(front):
        spans = (front - 0.35, min(front, 0.61)), (max(front - 0.35, 0.73), front)
        return [Sighting("car", 0.9, (left, 0.6, right, 0.9)) for left, right in spans if right - left > 0.07]

    assert told([parts(0.4 + 0.05 * step) for step in range(13)]) == ["enter", "in"]


def test_someone_who_came_nearer_while_unseen_keeps_their_track():
    far, near = thing(0.8, width=0.08, top=0.45, bottom=0.7), thing(0.78, width=0.13, top=0.38, bottom=0.83)
    assert told([[far]] * 8 + [[]] * 9 + [[near]] * 15) == ["enter"]

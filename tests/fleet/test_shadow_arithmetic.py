"""When two results agree, what a trial makes of that, and when it may take a worker."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferd.fleet.node.agreement import Agreement, Comparer
from inferd.fleet.node.shadow_tally import DefaultTally, ModelTally, Pacer
from inferd.manifest.models import ShadowSpec

LEFT, RIGHT = [0, 0, 0.4, 0.4], [0.5, 0.5, 1, 1]


def compare(old, new, threshold):
    return Comparer({None: threshold}, {None: threshold}).compare(old, new)


def only(label, score):
    return {"classes": [{"class": 1, "label": label, "score": score}]}


def read(text):
    car = boxes(("car", 0.9, LEFT))
    car["detections"][0]["then"] = {"text": text, "score": 0.9}
    return car


def classes(*labels):
    return {"classes": [{"class": n, "label": label, "score": 0.9 - n / 10} for n, label in enumerate(labels)]}


def boxes(*found):
    return {"detections": [{"class": 0, "label": label, "score": score, "box": box} for label, score, box in found]}


def tensor(*data):
    return {"outputs": {"y": {"dtype": "float32", "shape": [len(data)], "data": [*data]}}}


def pose(x):
    return {"poses": [{"keypoints": [{"name": "nose", "x": x, "y": 0.5}, {"name": "hip", "x": 0.5, "y": 0.9}]}]}


def area(fraction):
    return {"segments": [{"class": 1, "label": "cat", "fraction": fraction, "box": LEFT}]}


@pytest.mark.parametrize(
    ("old", "new", "share"),
    [
        (classes("cat", "dog"), classes("Cat", "fox"), 1),
        (classes("cat", "dog"), classes("dog", "cat"), 0),
        (classes("cat"), classes(), 0),
        (classes(), classes(), None),
        (only("fault", 0.02), only("fault", 0.98), 0),
        (only("fault", 0.02), only("fault", 0.2), 1),
        (read("AB12"), read("AB12"), 1),
        (read("AB12"), read("A812"), 0),
        ({"zones": {"a": classes("1"), "b": classes("2")}}, {"zones": {"a": classes("1"), "b": classes("7")}}, 0.5),
        ({"values": {"0": 400}}, {"values": {"0": -400}}, 0),
        ({"values": {"0": 400}}, {"values": {"0": 420}}, 1),
        (boxes(), boxes(), None),
        (boxes(("cat", 0.3, LEFT)), boxes(("dog", 0.4, RIGHT)), None),  # which only a tracker is shown
        (boxes(("cat", 0.9, LEFT)), boxes(("cat", 0.6, [0, 0, 0.4, 0.45])), 1),
        (boxes(("cat", 0.9, LEFT)), boxes(("cat", 0.9, RIGHT)), 0),
        (boxes(("cat", 0.9, LEFT), ("cat", 0.9, RIGHT)), boxes(("cat", 0.9, LEFT)), 2 / 3),
        (boxes(("cat", 0.9, LEFT)), classes("cat"), 0),
        (area(0.3), area(0.1), 0.5),
        (pose(0.5), pose(0.7), 0.5),
        ({"anomalous": False, "score": 1}, {"anomalous": True, "score": 1}, 0),
        ({"anomalous": None, "score": 10}, {"anomalous": None, "score": 11}, 1),
        ({"embedding": [1, 2]}, {"embedding": [2, 4.1]}, 1),
        ({"embedding": [1, 2]}, {"embedding": [2, -1]}, 0),
        (tensor(1, 2), tensor(1.01, 2), 1),
        (tensor(1, 2), tensor(1, None), 0),
        (tensor(1, 2), tensor(1, 2, 3), 0),
    ],
)
def test_each_task_has_its_measure(old, new, share):
    agreement = compare(old, new, 0.5)
    assert agreement is None if share is None else agreement.share == pytest.approx(share)


FOUND = st.lists(st.tuples(st.sampled_from("ab"), st.floats(0, 1), st.sampled_from([LEFT, RIGHT])), max_size=6)


@settings(derandomize=True, database=None, deadline=None)
@given(FOUND, FOUND)
def test_boxes_agree_with_themselves_and_by_a_share_with_any_others(one, other):
    assert (compare(boxes(*one), boxes(*one), 0.5) or Agreement(1)).share == 1
    agreement = compare(boxes(*one), boxes(*other), 0.5)
    assert agreement is None or 0 <= agreement.share <= 1


@pytest.mark.parametrize(("same", "other", "fails"), [(90, 10, False), (89, 11, True), (0, 11, True), (2, 1, False)])
def test_a_trial_fails_on_what_more_samples_could_not_mend(same, other, fails):
    tally = ModelTally(ShadowSpec(samples=100))
    for agreement in [Agreement(1)] * same + [Agreement(0, "cat became dog")] * other:
        tally.add(agreement)
    assert ("Commonest: cat became dog (11)" in (tally.fault() or "")) == fails == bool(tally.fault())


@pytest.mark.parametrize(
    ("same", "other", "verdict"),
    [(0, 4, None), (4, 1, "agrees"), (3, 2, "disagrees"), (58, 6, "agrees"), (56, 8, "disagrees")],
)
def test_the_default_trial_needs_five_inputs_and_a_marked_difference(same, other, verdict):
    tally = DefaultTally()
    for agreement in [Agreement(1)] * same + [Agreement(0, "cat became dog")] * other:
        tally.add(agreement)
    assert tally.figures(ended=True).verdict == verdict


def test_one_blind_camera_is_not_lost_among_many():
    tally = DefaultTally()
    for camera in range(20):
        for _ in range(6):
            tally.add(Agreement(bool(camera)), f"stream c{camera}")
    assert "for stream c0" in tally.fault()


def test_a_delayed_live_job_holds_the_trial_back_until_it_is_rare_or_the_node_is_quiet():
    pacer = Pacer(0)
    pacer.live_ended("m", 0, 0.01)
    pacer.spare_began()
    pacer.spare_ended(0.03)
    pacer.live_ended("m", 0.02, 0.04)
    assert not pacer.allows(0.05) and pacer.allows(2)
    for n in range(200):
        pacer.live_ended("m", 3 + n, 3.01 + n)
    assert pacer.allows(202.02)

import numpy as np
import pytest
from msgspec.structs import replace

from inferd.core.model_info import ModelInfo
from inferd.errors import SetupError
from inferd.manifest.models import ModelSpec
from inferd.manifest.streams import SourceSpec, StreamSpec
from inferd.streams.baselines import Baseline, Learnt
from inferd.streams.scores import Scores, Scoring, scoring_for
from tests.streams.scenes import Topics
from tests.support import tflite
from tests.support.home_assistant import film
from tests.support.tflite_graph import Graph
from tests.support.waiting import until


def applied(scores, results):
    return [(scores.apply(result, at), result) for at, result in enumerate(results)]


def test_a_class_scores_the_mean_of_its_last_windows_and_is_sure_only_of_a_whole_run():
    rows = np.random.default_rng(0).random((40, 4)).round(6)
    rows[rows < 0.4] = 0
    results = [{"classes": [{"class": n, "label": None, "score": s} for n, s in enumerate(row) if s]} for row in rows]
    for at, (is_sure, result) in enumerate(
        applied(Scores(Scoring(smooth=3, classifies=True, most_classes=2)), results)
    ):
        means = rows[max(at - 2, 0) : at + 1].mean(axis=0)
        best = [(item["class"], item["score"]) for item in result["classes"] if item["score"]]
        assert best == [(n, pytest.approx(means[n], abs=1e-6)) for n in np.argsort(-means)[:2] if means[n]]
        assert is_sure == (at >= 2)


def test_one_spike_is_no_anomaly_and_leaves_nothing_behind():
    errors = [9, 0, 0, 0, 9, 9, 1e30, 0, 0, 0, None, 0, 0, 0]
    results = [result for _, result in applied(Scores(Scoring(smooth=3, threshold=5)), [{"score": e} for e in errors])]
    assert [result["score"] for result in results[:6]] == [9, 4.5, 3, 0, 3, 6]
    assert [result["anomalous"] for result in results[:6]] == [None, False, False, False, False, True]
    assert results[10] == {"score": None, "anomalous": True}
    assert results[9] == results[13] == {"score": 0, "anomalous": False}


@pytest.mark.parametrize("kind", ["normal", "exponential", "lognormal"])
def test_a_learnt_threshold_is_seldom_reached_and_a_knock_does_not_deafen_it(kind):
    chance = np.random.default_rng(0)
    draw = {"normal": (10, 1), "exponential": (1,), "lognormal": (0, 0.4)}[kind]
    scores, later = (getattr(chance, kind)(*draw, size) for size in (20_000, 200_000))
    scores[5000:5050] = 1e6
    baseline = Baseline(learnt := Learnt(identity=""), 19_999, 0)
    for at, score in enumerate(scores):
        assert baseline.threshold is None
        baseline.learn(score, at)
    assert (later >= baseline.threshold).mean() < 2e-4 and baseline.threshold < 2 * later.max()
    assert len(learnt.scores) <= 2048


def test_only_time_with_windows_counts_by_the_clock_or_by_the_signal():
    def windows_needed(times, hop_s=0.0):
        baseline = Baseline(Learnt(identity=""), 100, hop_s)
        return next(count for count, at in enumerate(times, 1) if baseline.learn(1, at) or baseline.threshold)

    assert windows_needed([*range(20), *range(9000, 9999)]) == 92
    assert windows_needed([0] * 999, hop_s=2) == 50
    assert windows_needed(range(0, 99999, 600)) == 10


def test_a_baseline_lasts_until_its_scores_would_change():
    spec, model = StreamSpec(source="mqtt:a", model="m", baseline_s=5), ModelSpec(file="a")
    info = ModelInfo(task="anomaly", sha256="1")
    same = [(spec, model, info), (replace(spec, leave_after_ms=1), replace(model, file="b", threshold=3), info)]
    others = [(replace(spec, smooth=2), model, info), (spec, replace(model, features="mlperf_anomaly"), info)]
    others.append((spec, model, replace(info, sha256="2")))
    assert [len({scoring_for(*keys, None).identity for keys in some}) for some in (same, same + others)] == [1, 4]
    for keys, task in ((spec, "classify"), (replace(spec, baseline_s=None, smooth=2), "detect")):
        with pytest.raises(SetupError, match=f"task is {task}"):
            scoring_for(keys, model, replace(info, task=task), None)


def test_a_baseline_is_found_again_after_a_rollback_and_never_for_another_machine():
    old = Learnt(identity="old", threshold=2, scores=[1])  # as 0.2 stored it
    newer = replace(old.of("new", "pump"), threshold=7, scores=[6])
    assert old.of("new", "pump").threshold is None and newer.of("old", "pump").threshold == 2
    assert newer.of("old", "pump").of("new", "pump").threshold == 7 and newer.of("new", "fan").threshold is None
    spec, info = StreamSpec(source="s", model="m", baseline_s=5), ModelInfo(task="anomaly")
    urls = ("rtsp://a:1@cam/x", "rtsp://a:2@cam/x", "rtsp://a:1@other/x")
    assert len({scoring_for(spec, ModelSpec(), info, None, SourceSpec(url=url)).source for url in urls}) == 2


def test_a_dead_signal_teaches_no_threshold():
    scores = Scores(Scoring(baseline_s=20))
    applied(scores, [{"score": 0.0} for _ in range(99)])
    assert scores.state == {"learning": True, "threshold": None} and "dead signal" in scores.problem
    applied(scores, [{"score": 2.0} for _ in range(30)])
    assert scores.state == {"learning": False, "threshold": 2.1} and scores.problem is None
    assert Learnt(identity="m", threshold=1e-12, scores=[0]).of("m", "pump").threshold is None


def test_each_sender_learns_its_own_threshold_and_keeps_it_until_the_model_changes(serve, bus, tmp_path):
    def silencer(gain):
        graph = Graph()
        graph.output(graph.op("MUL", [graph.input("x", [1, 4]), graph.constant([gain])], [1, 4]))
        return {"m": {"file": graph.save(tmp_path / f"{gain}.tflite"), "task": "anomaly"}}

    def send(machine, level, windows):
        before = len(pumps.results)
        bus.publish(f"plant/{machine}", {"x": [level] * 4 * windows})
        return [result["anomalous"] for result in pumps.wait_results(before + windows)[before:]]

    stream = {"source": "mqtt:plant/+", "model": "m", "fields": ["x"], "sample_rate_hz": 4, "baseline_s": 12}
    node = serve(silencer(0), streams={"pumps": stream})
    pumps = Topics(node, "pumps")
    assert send("small", 1, 5) == [None] * 5 and pumps.state(sender="small")["learning"] is True
    assert len({result["time"] for result in pumps.results}) == 5
    assert send("small", 1, 8)[-2:] == send("large", 3, 13)[-2:] == [None, False]
    bus.latest(f"{pumps.root}/state/large", lambda state: state["learning"] is False and 9 < state["threshold"] < 10)
    until(lambda: len([*(node.state_dir / "baselines").glob("pumps*")]) == 2)
    node.kill()
    node.start()
    assert (send("large", 3, 1), send("small", 3, 1)) == ([False], [True])
    assert [(event["event"], event["sender"]) for event in pumps.wait_events(1)] == [("enter", "small")]
    node.reload(models=silencer(0.5))
    assert send("large", 30, 1) == [None]
    node.reload(models=silencer(0))
    assert send("large", 30, 1) == [True]


def test_a_smoothed_picture_classifier_settles_though_nothing_moves(serve, bus, models):
    node = serve(models, streams={"s": {"source": "mqtt:cam", "model": "colours", "smooth": 3, "fps": 100}})
    topics = Topics(node, "s")
    for colour in ("red", "blue"):
        picture = tflite.picture(colour)
        film(bus, "cam", picture, lambda: ("enter", colour, None) in topics.story)  # noqa: B023
    assert max(result["classes"][1]["score"] for result in topics.results if result["classes"][1:]) > 0.25

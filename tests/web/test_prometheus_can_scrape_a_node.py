import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from inferd.core.jobs import Outcome, Summary
from inferd.core.model_info import ModelInfo
from inferd.node.drift import Drift
from inferd.web.history import SPAN_S, History
from tests.support import tflite
from tests.support.data import need
from tests.support.docs import page
from tests.support.home_assistant import film
from tests.support.waiting import until
from tests.support.web import Site, scrape

FOUR = b"[[1, 2, 3, 4]]"


def test_promtool_finds_nothing_to_say(guarded):
    promtool = shutil.which("promtool", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    need(promtool, "promtool: make promtool")
    guarded.post("/infer/adder", FOUR)
    guarded.post("/infer/absent", FOUR)
    text = guarded.get("/metrics").text
    for name in re.findall(r"`(inferd_\w+)`", page("reference/http.md")):
        assert f"# TYPE {name} " in text
    checked = subprocess.run([promtool, "check", "metrics"], input=text, text=True, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_requests_count_whichever_way_they_came(guarded):
    before = scrape(guarded)
    total_ms = sum(
        reply["timing_ms"]["total"]
        for reply in (guarded.post("/infer/adder", FOUR).json(), guarded.daemon.ask("adder", FOUR))
    )
    guarded.post("/infer/adder", b"[1]")
    rise = {key: value - before.get(key, 0) for key, value in scrape(guarded).items()}
    assert rise["inferd_requests_total", "adder", "ok"] == 2
    assert rise["inferd_requests_total", "adder", "bad_request"] == 1
    assert rise["inferd_request_duration_seconds_count", "adder"] == 2
    assert 0 < rise["inferd_request_duration_seconds_sum", "adder"] <= total_ms / 1000 + 1e-5


def test_drift_counts_each_best_finding_and_each_empty_result(guarded):
    empty, red = (tflite.picture("grey", boxes=boxes) for boxes in ([], [("red", (0.25, 0.25, 0.75, 0.75))]))
    before = scrape(guarded)
    replies = [guarded.post("/infer/colours", scene).json() for scene in (red, red, empty, b"no picture")]
    guarded.post("/infer/adder", FOUR)
    rise = {key: value - before.get(key, 0) for key, value in scrape(guarded).items()}
    assert rise["inferd_best_label_total", "red", "colours"] == rise["inferd_best_score_count", "colours"] == 2
    assert rise["inferd_best_score_sum", "colours"] == pytest.approx(2 * replies[0]["detections"][0]["score"], 0.01)
    assert (rise["inferd_best_score_bucket", "0.9", "colours"], rise["inferd_empty_results_total", "colours"]) == (0, 1)
    assert ("inferd_best_score_count", "adder") not in rise


def test_drift_keeps_the_commonest_labels_and_takes_a_faint_box_for_nothing():
    drift, models = Drift(lambda _: ModelInfo(task="detect", threshold=0.5)), {"m": {}}
    findings = [(f"label {n}", 0.6) for n in range(20) for _ in range(n)] + [("faint", 0.3), ("odd", float("nan"))]
    for label, score in findings:
        drift.observe("m", Outcome("ok", summary=Summary(label, score, 1)), 1)
    drift.add_to(models)
    assert models["m"]["best_labels"] == {f"label {n}": n for n in range(10, 20)}
    assert (models["m"]["best_scores"]["counts"][5], models["m"]["best_scores"]["nothing"]) == (190, 2)


def test_a_stream_counts_its_frames_and_events(guarded):
    def sample(name, *labels):
        return scrape(guarded)[f"inferd_stream_{name}", *labels, "door"]

    assert (sample("up"), sample("events_total")) == (0, 0)
    person = tflite.picture("grey", boxes=[("red", (0.25, 0.25, 0.75, 0.75))])
    film(guarded.daemon.bus, "cameras/door", person, lambda: (sample("up"), sample("events_total")) == (1, 1))
    assert sample("frames_total", "answered") > 0 == sample("frames_total", "refused")
    guarded.daemon.bus.publish("cameras/door", bytes(2**20 + 1))
    until(lambda: sample("frames_total", "refused") == 1)


def test_made_up_names_add_no_series(guarded):
    guarded.post("/infer/absent", FOUR)
    before = scrape(guarded).keys()
    for number in range(5):
        guarded.post(f"/infer/stranger{number}", FOUR)
    assert scrape(guarded).keys() == before


def test_health_and_series_follow_the_models(serve, tmp_path):
    site, broken = Site(tmp_path), {"file": tflite.custom_operator(tmp_path / "broken.tflite")}
    node = serve({"adder": {"file": tflite.adder(tmp_path / "adder.tflite")}, "broken": broken}, http=site.section)
    site.post("/infer/adder", FOUR)
    health, samples = site.get("/healthz"), scrape(site)
    assert (health.status_code, health.json()) == (200, {"health": "degraded"})
    assert [samples["inferd_model_usable", name] for name in ("adder", "broken")] == [1, 0]
    assert samples["inferd_healthy",] == 0

    assert node.reload(models={"broken": broken})
    health = site.get("/healthz")
    assert (health.status_code, health.json()) == (503, {"health": "unavailable"})
    assert not any("adder" in key for key in scrape(site))


def test_history_keeps_whole_seconds_and_forgets_old_ones():
    now = 1000.2
    history = History(lambda: now)
    history.follow(["m"])
    for status, ms in (("ok", 1.0), ("ok", 4.0), ("overloaded", 0.0)):
        history.observe("m", Outcome(status), ms)
    assert not any(history.series()["m"]["good"])
    now += 2
    assert {key: values[-2:] for key, values in history.series()["m"].items()} == {
        "good": [2, 0],
        "failed": [1, 0],
        "mean_ms": [2.5, None],
    }
    now += SPAN_S
    assert history.series()["m"]["good"] == [0] * SPAN_S
    record = history.models["m"]
    assert (record.buckets[:4], record.total_s) == ([1, 0, 1, 0], pytest.approx(0.005))

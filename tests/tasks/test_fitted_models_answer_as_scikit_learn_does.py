"""Models as skl2onnx writes them, in requests, replays and evaluations."""

import json
import warnings

import numpy as np
import pytest
from click.testing import CliRunner
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, neighbors, neural_network, svm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import inferd
from inferd.cli import inferd as main
from inferd.core.jobs import Outcome
from inferd.protocol.replies import encode_brief, summarize
from tests.support.data import real

X = np.random.default_rng(0).normal([800, 230, 4], [300, 10, 1], (160, 3)).astype(np.float32)
NAMES = np.where(X[:, 0] > 1000, "fault", np.where(X[:, 1] > 230, "high", "ok"))
LIFE = 900 - X[:, 0] + X[:, 2]
FITTED = {
    "logistic": (linear_model.LogisticRegression(), NAMES, "classify"),
    "forest": (ensemble.RandomForestClassifier(9, random_state=0), (X[:, 0] > 900) * 5 + 2, "classify"),
    "perceptron": (neural_network.MLPClassifier([6], max_iter=50, random_state=0), NAMES, "classify"),
    "margins": (svm.SVC(), np.where(X[:, 0] > 900, "fault", "ok"), "classify"),
    "ridge": (linear_model.RidgeClassifier(), NAMES, "classify"),
    "neighbours": (neighbors.KNeighborsClassifier(), NAMES, "classify"),
    "boosted": (ensemble.GradientBoostingRegressor(n_estimators=9), LIFE, "regress"),
    "two values": (linear_model.Ridge(), np.c_[LIFE, X[:, 1]], "regress"),
    "isolation": (ensemble.IsolationForest(n_estimators=5, random_state=0), None, "anomaly"),
    "one class": (svm.OneClassSVM(), None, "anomaly"),
    "local outliers": (neighbors.LocalOutlierFactor(novelty=True), None, "anomaly"),
}


def run(*arguments, exit_code=0):
    done = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == exit_code, done.output
    return done


def manifest(folder, model, **stream):
    stream = {"source": "mqtt:tele/+", "model": "m", "fields": ["power", "voltage", "current"]} | stream
    content = {"version": 1, "node": {"state_dir": folder}, "models": {"m": model}, "streams": {"s": stream}}
    (path := folder / "inferd.yaml").write_text(json.dumps(content, default=str))
    return path


def table(path, header, rows):
    path.write_text("\n".join(",".join(map(str, row)) for row in (header, *rows)))
    return path


@pytest.mark.parametrize("name", FITTED)
def test_inspect_proposes_the_task_under_which_a_replay_gives_its_answers(name, tmp_path):
    estimator, truths, task = FITTED[name]
    with warnings.catch_warnings(action="ignore"):
        fitted = make_pipeline(StandardScaler(), estimator).fit(X[:120], truths if truths is None else truths[:120])
        options = {id(estimator): {"zipmap": False}} if task == "classify" and name != "margins" else None
        graph = to_onnx(fitted, X[:1], options=options, target_opset={"": 17, "ai.onnx.ml": 3})
    (file := tmp_path / "m.onnx").write_bytes(graph.SerializeToString())
    entry = json.loads(run("inspect", file, "--json").stdout)["manifest"]["models"]["m"]
    assert entry["task"] == task
    recording = table(tmp_path / "day.csv", ["current (A)", "voltage", "power"], X[120:, ::-1])
    lines = map(json.loads, run("replay", manifest(tmp_path, entry), "s", recording).stdout.splitlines())
    results = [line for line in lines if "event" not in line]
    if task == "classify":
        assert [one["classes"][0]["label"] for one in results] == [*map(str, fitted.predict(X[120:]))]
    elif task == "regress":
        given = [[*one["values"].values()] for one in results]
        np.testing.assert_allclose(given, fitted.predict(X[120:]).reshape(40, -1), atol=0.01)
    else:
        np.testing.assert_allclose([-one["score"] for one in results], fitted.decision_function(X[120:]), atol=1e-4)
        assert [one["anomalous"] for one in results] == (fitted.predict(X[120:]) == -1).tolist()


def test_a_default_one_hot_encoder_of_numbers_loads():
    gears = np.array([[3], [4], [5]] * 3, np.float32)
    fitted = make_pipeline(OneHotEncoder(), linear_model.LogisticRegression()).fit(gears, ["off", "on", "off"] * 3)
    with inferd.load(to_onnx(fitted, gears[:1]).SerializeToString(), task="classify") as model:
        assert [model.infer([[gear]])["classes"][0]["label"] for gear in (3, 4)] == ["off", "on"]


def test_the_shared_models_give_their_known_answers():
    def answer(name, task, data, **keys):
        with inferd.load(real(f"sensor/models/{name}.onnx"), task=task, **keys) as model:
            return model.infer(data)

    well, faulty = [[500, 230, 2.2]], [[1500, 200, 7.5]]
    for name in ("clf", "clf_v2", "clf_nozip"):
        assert [answer(name, "classify", row)["classes"][0]["label"] for row in (well, faulty)] == ["ok", "fault"]
    life = answer("rul", "regress", well, labels=["life"])
    assert life["value"] == life["values"]["life"] == pytest.approx(400, abs=1)
    assert json.loads(encode_brief(Outcome("ok", summary=summarize(life))))["value"] == life["value"]
    assert answer("iso", "anomaly", faulty) == {"score": pytest.approx(0.255, abs=0.001), "anomalous": True}
    assert answer("iso", "anomaly", well)["anomalous"] is False
    assert answer("pipe", "classify", {"temp": [90], "rpm": [1000], "kind": ["pump"]})["classes"][0]["label"] == "fault"


def test_a_table_of_readings_scores_each_task_and_gates_a_regressor(tmp_path):
    def score(name, header, rows):
        dataset = table(tmp_path / "val.csv", header, rows)
        summary = json.loads(run("eval", real(f"sensor/models/{name}.onnx"), dataset, "--json").stdout)
        return summary["metric"], round(summary["score"]), summary["count"]

    rows = [[500, 230, 2.2], [1500, 200, 7.5]]
    columns = ["power", "voltage", "current"]
    assert score("clf", ["state", *columns], [["ok", *rows[0]], ["fault", *rows[1]]]) == ("top1", 1, 2)
    assert score("iso", ["time", *columns, "y"], [[1, *rows[0], 1], [2, *rows[1], -1]]) == ("auc", 1, 2)
    assert score("pipe", ["kind", "rpm", "state", "temp"], [["pump", 1000, "fault", 90]]) == ("top1", 1, 1)
    assert score("rul", [*columns, "life"], [[*rows[0], 410], [*rows[0], 370]]) == ("mae", 20, 2)
    dataset = table(tmp_path / "val.csv", ["life", *columns[::-1]], [[430, *rows[0][::-1]]])
    for most, exit_code in ((40, 0), (20, 1)):
        entry = {"file": real("sensor/models/rul.onnx"), "task": "regress"}
        path = manifest(tmp_path, entry | {"evaluation": {"dataset": dataset, "max_error": most}})
        assert "mean absolute error" in run("check", path, exit_code=exit_code).output


def test_check_says_what_window_it_inferred(tmp_path):
    path = manifest(tmp_path, {"file": real("sensor/models/clf.onnx"), "task": "classify"}, fields=["voltage"])
    assert "a window of 3 readings in a row, of `voltage`" in run("check", path).output


def test_a_replay_takes_whole_messages_and_says_what_it_left_out(tmp_path):
    entry = {"file": real("sensor/models/clf.onnx"), "task": "classify"}
    path = manifest(tmp_path, entry, source="mqtt:esp/+/{field}", classes=["fault"])
    reports = [("a", 500), ("b", 1500), ("a", "nan"), ("a", 1500), ("b", 500)]
    values = [(s, *pair) for s, power in reports for pair in (("power", power), ("voltage", 230), ("current", 4.5))]
    lines = [json.dumps({"topic": f"esp/{sender}/{name}", "payload": value}) for sender, name, value in values]
    (recording := tmp_path / "day.jsonl").write_text("\n".join(lines))
    done = run("replay", path, "s", recording)
    events = [(one["event"], one["sender"]) for one in map(json.loads, done.stdout.splitlines()) if "event" in one]
    assert events == [("enter", "b"), ("enter", "a"), ("leave", "b")] and "readings are left out" in done.stderr
    assert run("replay", path, "s", recording).stdout == done.stdout
    assert (
        "has no `power`" in run("replay", path, "s", table(tmp_path / "x.csv", "abc", [[1, 2, 3]]), exit_code=1).output
    )

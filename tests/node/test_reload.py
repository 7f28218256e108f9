"""SIGHUP swaps models with no request dropped, or changes nothing."""

import pytest

from tests.support import tflite
from tests.support.bus import Bus

LABELS = ["red", "green", "blue"]


def answer(daemon, model="add"):
    return daemon.ask(model, [[0] * 4])["outputs"]["y"]["data"][0]


@pytest.fixture
def add(tmp_path):
    return lambda constant: {"file": tflite.adder(tmp_path / f"add{constant}.tflite", constant)}


def test_a_new_model_takes_over_with_no_request_dropped(serve, add):
    daemon = serve({"add": add(1)}, accelerators={"cpu": {"workers": 2}})
    daemon.write(models={"add": add(2)})
    daemon.process.send_signal(1)
    answers = []
    while answers.count(2) < 50:
        topics = [daemon.send("add", [[0] * 4]) for _ in range(10)]
        answers += [daemon.bus.latest(topic)["outputs"]["y"]["data"][0] for topic in topics]
    assert answers == sorted(answers) and set(answers) <= {1, 2}


def test_a_file_replaced_in_place_is_picked_up(serve, add):
    daemon = serve({"add": add(1)})
    tflite.adder(daemon.manifest["models"]["add"]["file"], 7)
    assert answer(daemon) == 1
    assert daemon.reload()
    assert answer(daemon) == 7


def test_a_bad_manifest_model_or_check_changes_nothing_and_is_reported(serve, add, tmp_path):
    daemon = serve({"add": add(1)})
    (tmp_path / "blue.jpg").write_bytes(tflite.picture("blue"))
    colour = {"file": tflite.colour_classifier(tmp_path / "colour.tflite", labels=LABELS)}
    check = {"input": tmp_path / "blue.jpg", "expect": "blue", "min_score": 0.9}
    faults = {
        "treshold": colour | {"treshold": 1},
        "Mystery": {"file": tflite.custom_operator(tmp_path / "custom.tflite")},
        "No such file": {"file": tmp_path / "absent.tflite"},
        "expected red": colour | {"checks": [check, check | {"expect": "red"}]},
        "max_latency_ms": colour | {"checks": [check | {"max_latency_ms": 0.0001}]},
    }
    for says, model in faults.items():
        assert not daemon.reload(models={"add": add(2), "other": model})
        info = daemon.info(lambda info, says=says: says in "".join(info["problems"]))
        assert (info["health"], list(info["models"]), answer(daemon)) == ("ok", ["add"], 1)
    assert daemon.reload(models={"add": add(2), "other": colour | {"checks": [check]}})
    daemon.info(lambda info: not info["problems"])
    assert answer(daemon) == 2


def test_a_model_that_fails_its_check_at_start_does_not_serve_nor_block_a_reload(serve, add, tmp_path):
    (tmp_path / "blue.jpg").write_bytes(tflite.picture("blue"))
    checks = [{"input": tmp_path / "blue.jpg", "expect": "red"}]
    wrong = {"file": tflite.colour_classifier(tmp_path / "colour.tflite", labels=LABELS), "checks": checks}
    daemon = serve({"add": add(1), "wrong": wrong})
    assert daemon.ask("wrong", tflite.picture("red"))["status"] == "model_error"
    assert daemon.reload(models={"add": add(2), "wrong": wrong})
    assert answer(daemon) == 2


def test_removed_models_lose_their_retained_topics_even_across_a_restart(serve, add, broker):
    daemon = serve({"a": add(1), "b": add(2), "c": add(3)})
    daemon.bus.wait(f"{daemon.root}/models/c")
    assert daemon.reload(models={"a": add(1), "b": add(2)})
    daemon.bus.wait(f"{daemon.root}/models/c", lambda message: not message.payload)
    assert daemon.ask("c", [[0] * 4])["status"] == "unknown_model"
    daemon.stop()
    daemon.write(models={"a": add(1)})
    daemon.start()
    daemon.bus.wait(f"{daemon.root}/models/b", lambda message: not message.payload)
    with Bus(broker, [f"{daemon.root}/models/#", "last"]) as newcomer:
        newcomer.publish("last", b".")
        newcomer.wait("last")
        assert list(newcomer.messages) in ([f"{daemon.root}/models/a", "last"], ["last", f"{daemon.root}/models/a"])


def test_a_change_that_needs_a_restart_says_so(serve, add):
    daemon = serve({"add": add(1)})
    assert daemon.reload(models={"add": add(2)}, limits={"queue_length": 3})
    assert daemon.info(lambda info: info["problems"])["problems"] == [
        "reloaded, but the change to `limits` needs a restart."
    ]
    assert answer(daemon) == 2

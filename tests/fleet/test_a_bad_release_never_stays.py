"""Whatever is wrong with a release, the nodes end on the old one, and say which way it went."""

import contextlib
import signal
import time

import psutil
import pytest

from tests.doubles.rig import Rig
from tests.doubles.traffic import Traffic
from tests.fleet import models
from tests.fleet.desk import history, status, stored
from tests.fleet.models import POISON, X, answer
from tests.support import tflite
from tests.support.waiting import until


def serving(daemon):
    reply = daemon.ask("m", X)
    return reply["release"], answer(reply)


def restart(daemon, probation_s):
    daemon.stop()
    daemon.manifest["fleet"]["probation_s"] = probation_s
    daemon.start()


@pytest.mark.parametrize("bad", [models.corrupt, models.wrong])
def test_the_operators_own_check_stops_it_before_anything_is_published(desk, tmp_path, bad):
    assert "release.yaml:" in desk.deploy(bad(tmp_path), exit_code=1).stderr
    assert desk.retained("inferd/#") == {}


def test_each_bad_model_stops_at_the_first_wave_and_leaves_every_node_on_the_old_release(
    nodes, desk, add, tmp_path, unchecked
):
    a, b, c = daemons = nodes("a", "b", "c")
    desk.deploy(add(1))
    restart(a, probation_s=600)
    cases = [
        (models.corrupt, "failed", "corrupt.tflite is a damaged"),
        (models.wrong, "failed", "on red.jpg failed: expected red"),
        (models.hanging, "rolled_back", "crashed or hung"),
    ]
    with Traffic(a, "m", X, clients=1):
        for number, (bad, state, says) in enumerate(cases, 2):
            result = desk.deploy(bad(tmp_path), "--waves", "1,100%", "--json", exit_code=1)
            first, *others = result.json["nodes"]
            assert (result.json["outcome"], first["state"], first["running"]) == ("halted", state, 1)
            assert says in first["error"] and [node["result"] for node in others] == ["waiting"] * 2
            assert [serving(daemon) for daemon in daemons] == [(1, 1)] * 3
            assert (("probation", number) in history(a)) == (state == "rolled_back")
    assert history(b)[-1] == history(c)[-1] == ("active", 1) and {wanted for _, wanted in history(b) + history(c)} == {
        0,
        1,
    }

    (newcomer,) = nodes("d")
    status(newcomer, state="active", running=1)
    assert {wanted for _, wanted in history(newcomer)} == {0, 1}
    newcomer.stop()

    # With no waves and no halt, every node meets each fault and saves itself.
    for daemon in (b, c):
        restart(daemon, probation_s=600)
    with Traffic(a, "m", X, clients=1), Traffic(b, "m", X, clients=1), Traffic(c, "m", X, clients=1):
        for bad, state, _ in cases:
            result = desk.deploy(bad(tmp_path), "--max-failures", "100%", "--json", exit_code=1)
            assert [node["state"] for node in result.json["nodes"]] == [state] * 3 + ["active"]
            assert [serving(daemon) for daemon in daemons] == [(1, 1)] * 3
    assert [release.number for release in desk.current().earlier] == [1]


def test_each_fault_in_probation_rolls_back_and_is_not_tried_again(nodes, desk, add, tmp_path):
    (a,) = nodes("a", probation_s=600)
    desk.publish(desk.order(1, models.broken(tmp_path, 5)))
    status(a, state="probation", running=1)
    assert a.ask("m", b"no request")["status"] == "bad_request" and serving(a) == (1, 5)
    assert a.ask("eye", tflite.picture("red"))["status"] == "model_error"
    assert "model_error" in status(a, state="rolled_back", running=0, wanted=1)["error"]
    assert serving(a) == (0, 0)

    second = desk.publish(desk.order(2, add(2, timeout_ms=2000)))
    status(a, state="probation", running=2)
    (worker,) = a.workers()
    worker.suspend()
    replies = [a.send("m", X) for _ in range(40)]
    a.metrics(lambda metrics: metrics["queue_depth"])
    worker.send_signal(signal.SIGSEGV)
    worker.resume()
    assert "crashed" in status(a, state="rolled_back", running=0, wanted=2)["error"]
    assert {a.bus.latest(topic)["status"] for topic in replies} == {"ok"}
    until(lambda: not stored(a))

    restart(a, probation_s=1)
    desk.publish(desk.order(2, add(2, timeout_ms=2000), revision=second.revision + 1))
    status(a, lambda report: report["seen"]["group:cameras"] == [2, 2], state="rolled_back")
    assert history(a).count(("fetching", 2)) == 1 and a.info(lambda info: info["health"] == "ok")


@pytest.mark.parametrize("packet_bytes", [16 << 20])
def test_no_sender_can_roll_a_release_back(nodes, desk, tmp_path):
    (a,) = nodes("a", probation_s=3, limits={"max_tensor_mb": 1})
    batches = {"batches": {"file": tflite.adder(tmp_path / "batches.tflite", shape=(-1, 4))}}
    desk.publish(desk.order(1, models.brittle(tmp_path, 5) | batches))
    status(a, state="probation", running=1)
    assert a.ask("m", POISON)["status"] == "model_error"
    assert a.ask("batches", X * 40_000)["status"] == "out_of_memory"
    assert status(a, lambda report: report["state"] != "probation")["state"] == "active" and serving(a) == (1, 5)


def test_a_request_that_hangs_two_workers_is_not_held_against_the_release(nodes, desk, tmp_path):
    (a,) = nodes("a", probation_s=2)
    desk.publish(desk.order(1, models.counting(tmp_path, timeout_ms=300)))
    status(a, state="probation", running=1)
    assert a.ask("m", [2_000_000_000])["status"] == "worker_failed"
    assert status(a, lambda report: report["state"] != "probation")["state"] == "active"


def test_one_slow_check_while_staging_is_not_final(nodes, desk, tmp_path):
    (a,) = nodes("a")
    (tmp_path / "x.json").write_text(str(X))
    checks = [{"input": tmp_path / "x.json", "max_latency_ms": 1000}]
    serving = set(a.workers())
    desk.publish(desk.order(1, {"m": {"file": tflite.slow(tmp_path / "slow.tflite", 200), "checks": checks}}))
    (checking,) = until(lambda: set(a.workers()) - serving)
    with contextlib.suppress(psutil.NoSuchProcess):  # it is stalled all through its life, so also in the check
        while True:
            checking.suspend()
            time.sleep(1.1)
            next_s = checking.cpu_times().user + 0.08
            checking.resume()
            until(lambda: checking.cpu_times().user > next_s)  # noqa: B023
    assert status(a, lambda report: report["state"] not in ("fetching", "checking"))["state"] != "failed"
    status(a, running=1)


def test_a_check_that_fails_only_in_probation_rolls_back(nodes, desk, tmp_path):
    (a,) = nodes("a", probation_s=1)
    (tmp_path / "x.json").write_text(str(X))
    checks = [{"input": tmp_path / "x.json", "max_latency_ms": 300}]
    (worker,) = a.workers()
    desk.publish(desk.order(1, {"m": {"file": tflite.slow(tmp_path / "slow.tflite", 25), "checks": checks}}))
    status(a, state="probation")

    def throttled():  # as a board that overheats would be
        worker.suspend()
        time.sleep(0.3)
        worker.resume()
        return status(a)["state"] != "probation"

    until(throttled)
    assert "max_latency_ms" in status(a, state="rolled_back", running=0)["error"]


def test_a_halt_takes_a_release_off_nodes_that_are_still_proving_it(nodes, desk, add):
    (a,) = nodes("a", probation_s=600)
    desk.publish(desk.order(1, add(1)))
    status(a, state="probation")
    desk.publish(desk.order(1, add(1), revision=2, stage="halted"))
    status(a, state="active", running=0)
    desk.publish(desk.order(1, add(1), revision=3))
    status(a, state="probation", running=1)
    desk.publish(desk.order(2, add(2)))
    status(a, state="probation", running=2)


def test_a_restart_in_probation_comes_up_on_the_old_release_and_three_crashes_end_the_new(nodes, desk, add):
    (a,) = nodes("a")
    desk.publish(desk.order(1, add(1)))
    status(a, state="active", running=1)
    restart(a, probation_s=600)
    desk.publish(desk.order(2, add(2)))
    reports = a.bus.messages[f"{a.root}/release/status"]
    for end in (a.kill, a.stop, a.kill, a.kill):  # a clean stop is not counted
        status(a, state="probation", running=2)
        end()
        a.bus.wait(f"{a.root}/status", lambda message: message.payload == b"offline")
        reports.clear()
        a.start()
        status(a)
        assert history(a)[0] == ("active", 1)
    assert "went down 3 times" in status(a, state="rolled_back", running=1, wanted=2)["error"]
    assert serving(a) == (1, 1)


def test_checks_run_on_the_accelerator_and_one_that_is_away_is_waited_for(serve, desk, add, tmp_path):
    colours = models.seeing(tmp_path)["colours"]
    colours["edgetpu_file"] = tflite.edgetpu(tmp_path / "tpu.tflite", 1, colours["file"])
    with Rig() as rig:
        a = serve(add(0), env=rig.env, **desk.node("a"))
        desk.publish(desk.order(1, {"colours": colours | {"run_on": ["edgetpu"]}}))
        assert "No Edge TPU is attached" in status(a, retrying=True, running=0)["error"]
        rig.plug_coral(open_ms=10)
        status(a, state="active", running=1)
        assert a.ask("colours", tflite.picture("red"))["accelerator"] == "edgetpu:usb/2-1"
        # Its CPU twin is sound, but the file for the TPU belongs to another model.
        other = tflite.edgetpu(tmp_path / "other.tflite", 2, tflite.adder(tmp_path / "adder.tflite"))
        desk.publish(desk.order(2, {"colours": colours | {"edgetpu_file": other}}))
        assert "edgetpu" in status(a, state="failed", running=1)["error"]
        a.stop()

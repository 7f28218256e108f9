import itertools
import os
import signal

from tests.doubles.traffic import Traffic, burst, wait_until_serving
from tests.support import tflite
from tests.support.waiting import until

RED = tflite.picture("red")
TPU = "edgetpu:usb/2-1"


def degraded_by(daemon, words):
    return daemon.info(lambda info: info["health"] == "degraded" and words in " ".join(info["problems"]))


def test_plug_abort_hang_unplug_and_replug_under_load(rig, serve, twins):
    daemon = serve({"colours": twins(timeout_ms=1500)})
    history = daemon.bus.messages[f"{daemon.root}/info"]
    faults = [
        (lambda: rig.fail("2-1", "run", "abort"), b"USB error"),
        (lambda: rig.fail("2-1", "run", "hang"), b"timeout_ms"),
        (lambda: os.kill(rig["2-1"]["owner"], signal.SIGSTOP), b"timeout_ms"),
        (lambda: rig.fail("2-1", "run", "error"), b"Failed to execute request"),
    ]
    with Traffic(daemon, "colours", RED, pause_s=0.04) as traffic:
        traffic.wait_for("cpu")
        degraded_by(daemon, "No Edge TPU is attached")
        rig.plug_coral(open_ms=100)
        traffic.wait_for(TPU)
        for strike, cause in faults:
            daemon.info(lambda info: info["health"] == "ok")
            told, heard, owner = len(history), len(traffic.heard), rig["2-1"]["owner"]
            strike()
            until(lambda owner=owner: rig["2-1"]["owner"] not in (None, owner), what=lambda: daemon.log)
            traffic.wait_for(TPU)
            assert any(b'"degraded"' in info.payload and cause in info.payload for info in history[told:])
            assert "cpu" in {reply["accelerator"] for _, reply in traffic.heard[heard:]}
        rig.unplug("2-1")
        traffic.wait_for("cpu")
        degraded_by(daemon, "No Edge TPU is attached")
        rig.plug_coral(open_ms=100)
        traffic.wait_for(TPU)
        daemon.info(lambda info: info["health"] == "ok")
    assert traffic.statuses() == {("ok",)}
    assert {reply["classes"][0]["label"] for _, reply in traffic.heard} == {"red"}
    assert (len(rig["2-1"]["opens"]), rig["2-1"]["second_openers"]) == (2 + len(faults), 0)


def pauses_between_opens(rig, count):
    until(lambda: len(rig["2-1"]["opens"]) >= count)
    return [later["time"] - earlier["time"] for earlier, later in itertools.pairwise(rig["2-1"]["opens"])]


def test_a_stick_that_never_opens_is_retried_ever_more_slowly_until_replugged(rig, serve, twins):
    rig.plug_coral(faults={"open": "error"}, always=True)
    daemon = serve({"colours": twins()})
    assert pauses_between_opens(rig, 4)[2] > 0.5
    degraded_by(daemon, "locked up")
    assert daemon.ask("colours", RED)["accelerator"] == "cpu"
    rig.unplug("2-1")
    degraded_by(daemon, "No Edge TPU is attached")
    rig.plug_coral()
    daemon.info(lambda info: info["health"] == "ok")
    assert daemon.ask("colours", RED)["accelerator"] == TPU


def test_a_segfault_at_load_names_the_likely_cause_and_is_no_tight_loop(rig, serve, twins):
    rig.plug_coral(faults={"apply": "segfault"}, always=True)
    daemon = serve({"colours": twins()})
    degraded_by(daemon, "libedgetpu and the TFLite runtime are mismatched")
    assert daemon.ask("colours", RED)["accelerator"] == "cpu"
    assert pauses_between_opens(rig, 3)[1] > 0.5


def test_each_reason_for_having_nowhere_to_run_is_its_own_error(rig, serve, twins, inferd, tmp_path):
    (tmp_path / "junk.tflite").write_text("<html>Not Found</html>")
    models = {"only_compiled": {"edgetpu_file": twins()["edgetpu_file"]}, "tpu_only": twins(run_on=["edgetpu"])}
    daemon = serve(models)
    for model in models:
        reply = daemon.ask(model, RED)
        assert reply["status"] == "unavailable"
        assert "No Edge TPU is attached" in reply["error"]
        assert "CPU twin as `file`" in reply["error"]

    daemon.write(models={name: {"edgetpu_file": tmp_path / f"{name}.tflite"} for name in ("missing", "junk")})
    checked = inferd("check", daemon.path)
    said = checked.stdout + checked.stderr
    assert checked.returncode != 0
    assert "missing.tflite does not exist" in said
    assert "a web page" in said
    assert "No Edge TPU" not in said


def test_work_goes_to_the_other_stick_before_the_cpu(rig, serve, twins):
    for port in ("2-1", "2-2"):
        rig.plug_coral(port, latency_ms=5)
    daemon = serve({"colours": twins(), "pinned": twins("pinned", run_on=[TPU])})
    wait_until_serving(daemon, "colours", RED, [TPU, "edgetpu:usb/2-2"])
    wait_until_serving(daemon, "pinned", RED, [TPU])
    rig.unplug("2-1")
    degraded_by(daemon, "No Edge TPU is attached at usb/2-1")
    assert {reply["accelerator"] for reply in burst(daemon, [("colours", RED)] * 8)} == {"edgetpu:usb/2-2"}
    assert daemon.ask("pinned", RED)["status"] == "unavailable"


def test_alternating_models_seldom_swap_the_cache_and_co_compiled_ones_never(rig, serve, twins):
    rig.plug_coral()
    models = {"a": twins("a", token=1), "beside_a": twins("beside_a", token=1), "b": twins("b", token=2)}
    daemon = serve(models)
    for model in ("b", "beside_a", "a"):
        wait_until_serving(daemon, model, RED, [TPU])

    def swaps(pair):
        before, owner = rig["2-1"]["swaps"], rig["2-1"]["owner"]
        os.kill(owner, signal.SIGSTOP)  # so that all are queued, however slowly they arrive
        topics = [daemon.send(model, RED) for model in pair * 24]
        assert daemon.ask("none", RED)["status"] == "unknown_model"
        os.kill(owner, signal.SIGCONT)
        assert {daemon.bus.latest(topic)["accelerator"] for topic in topics} == {TPU}
        return rig["2-1"]["swaps"] - before

    assert swaps(["a", "beside_a"]) == 0
    assert 0 < swaps(["a", "b"]) <= 48 / 4

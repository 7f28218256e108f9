"""The worker process: its order of answers, its memory, and how it lives and dies."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import psutil
import pytest

from inferd.core.devices import Device
from inferd.core.jobs import Form, Options
from inferd.files.bundles import close_bundle, open_bundle
from inferd.ipc.messages import Broken, Describe, EndSession, Load, ModelReport, Run, RunReport, Unload
from inferd.manifest.local import Accelerators, EdgeTpuSpec, Limits
from inferd.manifest.models import ModelSpec
from tests.support import tflite
from tests.support.data import ROOT
from tests.support.old_runtime import old_runtime
from tests.support.tensor_models import spreader, tiler
from tests.support.tflite_graph import Graph, options
from tests.support.waiting import until
from tests.support.worker import Worker


@pytest.fixture(scope="module", params=["ai-edge-litert", "tflite-runtime"])
def env(request, tmp_path_factory):
    """A CPU worker ignores `runtime_dir`, so the old runtime is put on its path under the new one's name."""
    if request.param == "ai-edge-litert":
        return None
    alias = tmp_path_factory.mktemp("runtime") / "ai_edge_litert"
    alias.mkdir()
    (alias / "__init__.py").write_text("from tflite_runtime import __version__")
    (alias / "interpreter.py").write_text("from tflite_runtime.interpreter import *")
    return os.environ | {"PYTHONPATH": f"{alias.parent}:{old_runtime()}"}


@pytest.fixture(scope="module")
def worker(env, tmp_path_factory):
    first = open_bundle("first", ModelSpec(file=str(tflite.adder(tmp_path_factory.mktemp("first") / "a.tflite"))))
    with Worker(limits=Limits(max_tensor_mb=64), env=env) as running:
        running.load(first)  # which imports the runtime
        assert ("/tflite_runtime/" in Path(f"/proc/{running.process.pid}/maps").read_text()) == bool(env)
        yield running
    close_bundle(first)


def test_a_burst_is_answered_in_order_whatever_fails(worker, bundle, tmp_path):
    model, broken = bundle(tflite.adder(tmp_path / "a.tflite")), bundle(tflite.custom_operator(tmp_path / "b.tflite"))
    runs = [(Run(model.id, Form.JSON), b"[%d,0,0,0]" % n if n % 7 else b"[oops") for n in range(200)]
    early = [(Run(model.id, Form.JSON), b"[1]"), (Describe(model), b""), (Load(broken), b""), (Load(model), b"")]
    worker.send(*early, *runs, (EndSession(10**9), b""), (Unload(model.id), b""))
    assert worker.answer()[0].status == "unavailable"
    described, failed, loaded = (worker.answer()[0] for _ in range(3))
    assert described.info == loaded.info
    assert (type(failed), failed.info, "Mystery" in failed.error) == (ModelReport, None, True)
    for n in range(200):
        done, body = worker.answer()
        assert (type(done), done.status) == (RunReport, "ok" if n % 7 else "bad_request")
        assert not n % 7 or msgspec.json.decode(body)["outputs"]["y"]["data"][0] == n + 1


def test_a_jobs_options_lie_beneath_the_requests_own(worker, bundle, tmp_path):
    model = bundle(tflite.adder(tmp_path / "a.tflite"), task="classify")
    worker.load(model)
    run = Run(model.id, Form.JSON, Options(max_results=1, threshold=2.5))
    for keys, classes in [({}, [3]), ({"max_results": 4}, [3, 2])]:
        _, body = worker.ask(run, msgspec.json.encode({"inputs": [[0, 1, 2, 3]]} | keys))
        assert [found["class"] for found in msgspec.json.decode(body)["classes"]] == classes


def test_a_bad_picture_does_not_keep_the_lent_buffer(worker, bundle, tmp_path):
    model = bundle(tflite.colour_classifier(tmp_path / "m.tflite", labels=tflite.COLOURS))
    worker.load(model)
    for bad in (b"<html>", tflite.picture("red")[:300], tflite.picture("red", format="PNG")[:60]):
        assert worker.run(model, bad).status == "bad_request"
        assert worker.run(model, tflite.picture("lime")).result()["classes"][0]["label"] == "green"


@pytest.mark.parametrize(
    ("graph", "fits", "too_much"),
    [
        (
            tiler,
            {"inputs": [[1, 2, 3, 4], [2]]},
            [{"inputs": [[1, 2, 3, 4], [n]]} for n in (10**7, 5 * 10**8, 2**31 - 1)],
        ),
        (spreader, [[1]] * 8, [[[1]] * n for n in (100, 4000, 100_000)]),
    ],
)
def test_past_the_memory_limit_is_out_of_memory_and_the_worker_lives(
    env, worker, bundle, tmp_path, graph, fits, too_much
):
    if env and graph is tiler:
        pytest.skip("tflite-runtime 2.14 crashes when it cannot grow a tensor in the middle of a run")
    model, process = bundle(graph().save(tmp_path / "m.tflite")), psutil.Process(worker.process.pid)
    worker.load(model)
    for request in too_much * 2:
        outcome = worker.run(model, request)
        assert (outcome.status, "max_tensor_mb" in outcome.error) == ("out_of_memory", True), outcome.error
        assert worker.run(model, fits).result()["outputs"]["y"]["shape"] == [8]
    assert process.memory_info().rss < 200 << 20


def test_a_large_batch_gives_its_memory_back(worker, bundle, tmp_path):
    model, process = bundle(spreader().save(tmp_path / "m.tflite")), psutil.Process(worker.process.pid)
    worker.load(model)
    before = process.memory_info().rss
    assert worker.run(model, [[1]] * 48).ok
    assert process.memory_info().rss - before < 16 << 20


def test_two_hundred_reloads_stay_flat(env, bundle, tmp_path):
    graph = Graph()
    layer = [graph.input("x", [1, 512]), graph.constant(np.ones((512, 512))), -1]
    graph.output(graph.op("FULLY_CONNECTED", layer, [1, 512], options=options("FullyConnected")), "y")
    model, sizes = bundle(graph.save(tmp_path / "megabyte.tflite")), []
    with Worker(env=env) as worker:
        process = psutil.Process(worker.process.pid)
        for _ in range(200):
            worker.load(model)
            assert worker.run(model, [1] * 512, session=1).ok
            sizes.append((process.memory_info().rss, process.num_fds()))
            worker.send((Unload(model.id), b""))
    assert sizes[-1][0] - sizes[10][0] < 3 << 20
    assert sizes[-1][1] == sizes[10][1]


def threads_of_a_plain_process():
    """One, and under qemu-user the emulator's own."""
    return len(subprocess.check_output(["ls", "/proc/self/task"]).split())


def test_it_outlives_the_groups_signals_and_ends_with_its_socket(env, bundle, tmp_path):
    with Worker(env=env) as worker:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            worker.process.send_signal(number)
        worker.load(bundle(tflite.adder(tmp_path / "a.tflite")))
        assert resource.prlimit(worker.process.pid, resource.RLIMIT_CORE) == (0, 0)
        assert int(Path(f"/proc/{worker.process.pid}/oom_score_adj").read_text()) >= 500
        assert psutil.Process(worker.process.pid).num_threads() == threads_of_a_plain_process()
    assert worker.process.returncode == 0


def test_it_dies_with_its_parent_even_when_it_reads_nothing():
    script = "from tests.support.worker import Worker; w = Worker(); print(w.process.pid, flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        worker.suspend()
        parent.kill()

    def gone():
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(gone)


def test_a_device_that_cannot_open_is_broken_and_the_worker_exits(tmp_path):
    device = Device(id="edgetpu:usb/9-9", kind="edgetpu", path=str(tmp_path / "9-9"))
    accelerators = Accelerators(edgetpu=EdgeTpuSpec(library=str(tmp_path / "none.so"), runtime_dir=str(tmp_path)))
    with Worker(device, accelerators, state_dir=tmp_path) as worker:
        assert isinstance(worker.opened, Broken)
        assert str(tmp_path) in worker.opened.problem
        assert worker.process.wait(30) == 1

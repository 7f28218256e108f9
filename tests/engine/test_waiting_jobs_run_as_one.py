import json
from types import SimpleNamespace

import numpy as np
import pytest

from inferd.core.devices import CPU
from inferd.core.jobs import Form
from inferd.engine import batches
from inferd.engine.engine import Engine
from inferd.files.bundles import close_bundle, open_bundle
from inferd.formats.description import Tensor
from inferd.ipc.messages import Open, Run
from inferd.manifest.local import Accelerators, Limits
from inferd.manifest.models import ModelSpec
from inferd.runtimes.base import Cpu
from tests.support import onnx_models
from tests.support.data import real

FOREST = "models/onnx/sklearn_randomforest.onnx"


class CountingCpu(Cpu):
    owns_process, runs = True, 0

    def submit(self, *arguments):
        self.runs += 1
        super().submit(*arguments)


@pytest.fixture
def loaded(monkeypatch, request):
    monkeypatch.setattr(batches, "_LEAST_GAIN", 0)

    def load(path, **keys):
        engine = Engine(CountingCpu(Open(CPU, Accelerators(), Limits(), "")))
        bundle = open_bundle("model", ModelSpec(file=str(path), **keys))
        request.addfinalizer(lambda: close_bundle(bundle))
        assert engine.load(bundle).error is None
        return engine, engine.models[bundle.id]

    return load


def test_each_gets_the_answer_that_it_would_alone_and_a_bad_one_spoils_no_other(loaded):
    engine, model = loaded(real(FOREST), task="classify")
    rows = np.random.default_rng(0).uniform(0, 7, (9, 4)).tolist()
    requests = [{"inputs": [[row]], "max_results": 1 + place % 3} for place, row in enumerate(rows)]
    requests[2:2] = [{"inputs": [[[1, 2]]]}, {"inputs": [rows[:3]], "outputs": [0]}]
    jobs = [(Run(model.bundle.id, Form.JSON), json.dumps(request).encode()) for request in requests]
    alone = [engine.run(*job) for job in jobs]
    engine.accelerator.runs = 0
    together = engine.run_together(jobs)
    assert [(report.status, body) for report, body in together] == [(report.status, body) for report, body in alone]
    assert [report.status for report, _ in together].count("ok") == 10 and len({body for _, body in together}) > 6
    assert engine.accelerator.runs == 2


@pytest.mark.parametrize(
    ("body", "joins"),
    [
        ("y = Tanh(x)", True),
        ("y = Softmax <axis = 0> (x)", False),
        ("zero = Constant <value_int = 0> ()\n y = CumSum(x, zero)", False),
        ("q, scale, zero = DynamicQuantizeLinear(x)\n y = DequantizeLinear(q, scale, zero)", False),
        ("y = ReduceMean <axes = [0]> (x)", False),
        ("y = Sub(x, x)", False),
    ],
    ids=["by row", "across rows", "along time", "with one scale", "to one row", "that shows nothing"],
)
def test_only_a_model_that_keeps_its_rows_apart_takes_several(loaded, tmp_path, body, joins):
    path = onnx_models.save(tmp_path / "m.onnx", f"m (float[N, 4] x) => (float[M, 4] y) {{ {body} }}")
    assert loaded(path, task="tensors")[1].batches == joins
    assert not loaded(path, task="tensors", optimize=False)[1].batches


def test_a_node_answers_a_burst_rightly(serve, tmp_path):
    daemon = serve({"m": {"file": onnx_models.adder(tmp_path / "m.onnx"), "task": "tensors"}})
    for _ in range(3):
        topics = [daemon.send("m", json.dumps([[number] * 4]).encode()) for number in range(40)]
        found = [daemon.bus.latest(topic)["outputs"]["y"]["data"][0] for topic in topics]
        assert found == [*range(1, 41)]


@pytest.mark.parametrize(("run_s", "resize_s", "joins"), [(9, 0, True), (6, 20, False), (0, 0, False)])
def test_a_batch_must_pay_for_each_change_of_its_size(monkeypatch, run_s, resize_s, joins):
    clock, sizes = [0.0], [1]

    def execute(rows):
        clock[0] += (run_s + len(rows) + resize_s * (len(rows) != sizes[-1])) * 1e-6
        sizes.append(len(rows))
        return rows

    monkeypatch.setattr(batches, "time", SimpleNamespace(process_time=lambda: clock[0]))
    assert batches.pays_and_keeps_rows_apart([Tensor(name="x", dtype="float32", shape=(1, 4))], execute) == joins

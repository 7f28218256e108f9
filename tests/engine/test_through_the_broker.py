"""Tensors through Mosquitto and a real daemon."""

import csv
import json

import yaml

from inferd.protocol.values import encode_request, to_python
from tests.support import tensor_models as models
from tests.support import tflite
from tests.support.data import real
from tests.support.docs import examples
from tests.support.waiting import SLOWDOWN

TABLE = models.table([[128, 130], [0, 255], [129, 127]], [1, 0.5, 2])


def test_every_real_model_equals_the_bare_interpreter_or_names_what_it_lacks(serve):
    paths = {path.stem[-60:].lstrip("_"): path for path in sorted(real("models").glob("*/*.tflite"))}
    del paths["textclassifier_en_embedding"]  # a table, with nothing to run
    entry = {"task": "tensors", "optimize": False, "timeout_ms": 10_000 * SLOWDOWN, "deadline_ms": 15_000 * SLOWDOWN}
    node = serve({name: entry | {"file": path} for name, path in paths.items()})
    same = 0
    for name, path in paths.items():
        if lacking := [word for part, word in models.UNRUNNABLE.items() if part in path.name]:
            reply = node.ask(name, [0])
            assert (reply["status"], lacking[0] in reply["error"]) == ("model_error", True), reply
            continue
        interpreter = models.bare(path)
        inputs = models.random_inputs(interpreter)
        reply = to_python(node.ask(name, encode_request(dict(enumerate(inputs)), dequantize=False)))
        models.assert_same(reply["outputs"], models.bare_run(interpreter, inputs))
        same += 1
    assert (same, len(paths)) == (56, 64)


def test_keyword_spotting_gets_902_of_1000(serve, bus):
    entry = {"file": real("models/mlperf_tiny/kws_ref_model.tflite"), "labels": real("labels/kws12.txt")}
    node = serve({"kws": entry | {"payload": "raw"}})
    rows = list(csv.reader(real("eval/kws01/y_labels.csv").read_text().splitlines()))
    right = 0
    for start in range(0, len(rows), 50):
        sent = [(node.send("kws", real(f"eval/kws01/{row[0]}").read_bytes()), row) for row in rows[start : start + 50]]
        right += sum(bus.latest(topic)["classes"][0]["class"] == int(row[2]) for topic, row in sent)
    assert (right, len(rows)) == (902, 1000)


def test_an_embedding_goes_on_to_its_head(serve, tmp_path):
    head = {"file": tflite.adder(tmp_path / "head.tflite", shape=(1, 2))}
    node = serve({"words": {"file": TABLE.save(tmp_path / "table.tflite"), "head": "head"}, "head": head})
    assert node.ask("words", [0, 2])["outputs"]["y"] == {"dtype": "float32", "shape": [1, 2], "data": [2, 1]}
    assert node.ask("words", [[1], [0, 2]])["outputs"]["y"]["data"] == [-63, 64.5, 2, 1]
    assert node.ask("words", [3])["status"] == "bad_request"


def test_the_examples_in_the_docs_hold(serve, tmp_path):
    graphs = {
        "pair.tflite": models.sum_and_product(),
        "echo.tflite": models.identity("int8", quant=(0.5, 0)),
        "total.tflite": models.running_total(),
        "table.tflite": TABLE,
    }
    entries = yaml.safe_load(examples("reference/tensors.md", "yaml")[0])["models"]
    for entry in entries.values():
        if "file" in entry:
            entry["file"] = graphs[entry["file"]].save(tmp_path / entry["file"])
    node, lines = serve(entries), "".join(examples("reference/tensors.md", "text")).splitlines()
    assert len(lines) > 20
    for asked, answered in zip(lines[::2], lines[1::2], strict=True):
        _, model, request = asked.split(" ", 2)
        reply, expected = node.ask(model, request), {"status": "ok"} | json.loads(answered[2:])
        assert {key: reply.get(key) for key in expected} == expected, reply

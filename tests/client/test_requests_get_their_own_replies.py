import json
import re
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest

import inferd
from tests.support.docs import examples
from tests.support.tensor_models import npy
from tests.support.tflite import picture
from tests.support.waiting import until

DOOR = picture(boxes=[((200, 0, 0), (0.25, 0.25, 0.75, 0.75))])


def status_of(call, *arguments):
    with pytest.raises(inferd.InferenceError) as caught:
        call(*arguments)
    return caught.value.status


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_threads_with_many_in_flight_each_get_their_own_answers(porch, tmp_path, version):
    config = tmp_path / "broker.yaml"
    config.write_text(f"mqtt: {{url: '{porch.url}', version: {version}, client_id: porch}}")
    with inferd.Client(config=config, node="porch") as node, ThreadPoolExecutor(4) as threads:
        futures = list(threads.map(lambda n: node.submit("adder", np.full((1, 4), n, np.float32)), range(200)))
        assert [future.result()["outputs"]["y"][0, 0] for future in futures] == list(range(1, 201))
    assert "no connection" not in porch.log


def test_a_picture_goes_as_bytes_or_a_path_with_or_without_options(node, tmp_path):
    (tmp_path / "door.jpg").write_bytes(DOOR)
    [found] = node.infer("objects", DOOR)["detections"]
    assert found["label"] == "red" and found["box"] == pytest.approx([0.25, 0.25, 0.75, 0.75], abs=0.05)
    assert node.infer("objects", tmp_path / "door.jpg", threshold=np.float32(0.6))["detections"] == [found]
    assert node.infer("objects", DOOR, threshold=0.95)["detections"] == []


@pytest.mark.parametrize(
    "data",
    [
        np.array([[2, -4, 6, 127]], np.int8),
        np.array([[2, 0, -4, 0, 6, 0, 127, 0]], np.int8)[:, ::2],
        np.array([[1, -2, 3, 63.5]]),
        [[1, -2, 3, 63.5]],
        {0: [[1, -2, 3, np.float32(63.5)]]},
        b"[[1, -2, 3, 63.5]]",
        npy(np.array([[2, -4, 6, 127]], np.int8)),
    ],
    ids=["array", "strided", "float64", "list", "position", "json", "npy"],
)
def test_arrays_hold_a_tensors_own_values_and_lists_real_ones(node, data):
    [real] = node.infer("int8", data)["outputs"].values()
    [stored] = node.infer("int8", data, dequantize=False)["outputs"].values()
    assert (real.dtype, real.tolist()) == (np.float32, [[1, -2, 3, 63.5]])
    assert (stored.dtype, stored.tolist()) == (np.int8, [[2, -4, 6, 127]])


def test_byte_order_infinity_strings_and_signatures_survive_the_trip(node):
    values = np.array([[1, np.inf, -np.inf, np.nan]], ">f4")
    np.testing.assert_array_equal(node.infer("adder", values)["outputs"]["y"], values + 1)
    [words] = node.infer("text", np.array(["héllo", ""]))["outputs"].values()
    assert words.tolist() == ["héllo", ""]
    outputs = node.infer("pair", {"a": [5, 7], "b": [1, 2]}, signature="sub")["outputs"]
    assert outputs["difference"].tolist() == [4, 5]


def test_failures_raise_with_the_replys_status(node):
    assert status_of(node.infer, "adder", np.zeros((1, 4), np.int32)) == "bad_request"
    assert status_of(node.infer, "absent", DOOR) == "unknown_model"
    assert status_of(node.infer, "adder/#", DOOR) == "unknown_model"
    assert status_of(node.describe, "absent") == "unknown_model"
    with pytest.raises(TypeError, match=r"pathlib\.Path"):
        node.infer("objects", "door.jpg")
    node.close()
    assert status_of(node.infer, "objects", DOOR) == "unavailable"


@pytest.mark.parametrize("target", [{}, {"pool": "vision"}], ids=["only node", "pool"])
def test_a_node_need_not_be_named(porch, target):
    with inferd.Client(porch.url, **target) as client:
        assert client.infer("objects", DOOR)["node"] == "porch"
        assert client.describe("adder")["inputs"][0]["shape"] == [1, 4]


def test_a_callback_that_waits_is_refused_rather_than_hung(node):
    caught = Future()

    def wait_inside(_):
        if threading.current_thread() is not threading.main_thread() and not caught.done():
            with pytest.raises(RuntimeError) as error:
                node.infer("objects", DOOR)
            caught.set_result(str(error.value))

    until(lambda: node.submit("objects", DOOR).add_done_callback(wait_inside) or caught.done())
    assert "Use `submit`" in caught.result()


def test_a_picture_needs_neither_numpy_nor_a_runtime(porch):
    program = f"""
import inferd, json, sys
with inferd.Client({porch.url!r}, node="porch") as node:
    node.infer("objects", {DOOR!r}, threshold=0.5)
print(json.dumps(list(sys.modules)))
"""
    modules = json.loads(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout)
    assert not {"numpy", "PIL", "ai_edge_litert", "inferd._native", "click"} & set(modules)


@pytest.mark.parametrize("example", examples("reference/python.md", "python"), ids=lambda example: "example")
def test_the_documented_examples_print_what_they_say(porch, example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "door.jpg").write_bytes(DOOR)
    (tmp_path / "objects.tflite").symlink_to(porch.files["objects"])
    exec(example.replace("mqtt://broker", porch.url), {})
    promised = re.findall(r"print\(.*\)  # (.*)", example)
    assert capsys.readouterr().out.splitlines()[-len(promised) :] == promised

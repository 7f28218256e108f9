"""The Open Inference Protocol, with NVIDIA's own client at its defaults."""

import base64
import json

import numpy as np
import pytest
import tritonclient.http as triton
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from inferd.core.model_info import ModelInfo, TensorInfo
from inferd.errors import InferenceError
from inferd.runtimes.onnx import onnx_runtime
from inferd.web.open_tensors import read_request
from tests.support import onnx_models, tflite
from tests.support.data import real
from tests.support.web import TOKEN, site

LOGIN = {"Authorization": f"Bearer {TOKEN}"}
YOLO, MOBILENET = "models/yolo_copyleft/yolov8n_int8.onnx", "models/classify/mobilenet_v1_0.25_128_quant.tflite"
SCENE = tflite.picture("grey", boxes=[("red", (0.25, 0.25, 0.75, 0.75))])


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("v2")
    words = "m (string[N] t, float[1] x) => (string[N] u, float[1] y) { u = Identity(t) y = Neg(x) }"
    models = {
        "yolo": {"file": real(YOLO), "optimize": False},
        "mobilenet": {"file": real(MOBILENET), "optimize": False},
        "colours": {"file": tflite.colour_detector(folder / "d.tflite", labels=tflite.COLOURS)},
        "total": {"file": tflite.accumulator(folder / "total.tflite")},
        "adder": {"file": tflite.adder(folder / "adder.tflite")},
        "words": {"file": onnx_models.save(folder / "words.onnx", words)},
    }
    with site(folder, models, TOKEN, limits={"max_payload_mb": 2}) as served:
        yield served


@pytest.fixture
def client(node):
    with triton.InferenceServerClient(f"127.0.0.1:{node.port}") as made:
        yield made


def infer(client, model, arrays, binary=True, **options):
    inputs = [
        triton.InferInput(name, values.shape, np_to_triton_dtype(values.dtype)).set_data_from_numpy(values, binary)
        for name, values in arrays.items()
    ]
    return client.infer(model, inputs, headers=dict(LOGIN), **options)  # which it adds to


@pytest.mark.parametrize("binary", [True, False])
def test_a_quantised_model_gives_the_bare_interpreters_tensor(client, binary):
    bare = Interpreter(str(real(MOBILENET)))
    bare.allocate_tensors()
    (given,), (taken,) = bare.get_input_details(), bare.get_output_details()
    bare.set_tensor(given["index"], pixels := np.random.default_rng(0).integers(0, 256, given["shape"], np.uint8))
    bare.invoke()
    asked = None if binary else [triton.InferRequestedOutput(taken["name"], binary_data=False)]
    answer = infer(client, "mobilenet", {given["name"]: pixels}, binary, outputs=asked).as_numpy(taken["name"])
    assert answer.dtype == np.uint8 and np.array_equal(answer, bare.get_tensor(taken["index"]))


def test_a_detector_gives_the_bare_runtimes_tensor_and_describes_itself(client):
    (side,) = client.get_model_metadata("yolo", headers=LOGIN)["inputs"]
    pixels = np.random.default_rng(0).random(side["shape"], np.float32)
    (bare,) = onnx_runtime().InferenceSession(real(YOLO)).run(None, {side["name"]: pixels})
    answer = infer(client, "yolo", {side["name"]: pixels}, request_id="7")
    assert np.allclose(answer.as_numpy("output0"), bare, atol=1e-3) and answer.get_response()["id"] == "7"
    config = client.get_model_config("yolo", headers=LOGIN)
    assert (
        config["input"][0]["data_type"] == "TYPE_FP32"
        and "0: 'person'" in config["parameters"]["metadata"]["string_value"]
    )
    assert client.is_server_ready(LOGIN) and client.is_model_ready("yolo", headers=LOGIN)
    assert not client.is_model_ready("absent", headers=LOGIN) and not client.is_server_live()


def test_a_picture_gets_its_tasks_result_as_bytes_and_as_base64(client, node):
    answer = infer(client, "colours", {"image": np.array([SCENE], object)}).as_numpy("result")
    assert json.loads(answer[0])["detections"][0]["label"] == "red"
    text = {"name": "image", "datatype": "BYTES", "shape": [1], "data": [base64.b64encode(SCENE).decode()]}
    (output,) = node.post("/v2/models/colours/infer", json={"inputs": [text]}).json()["outputs"]
    assert json.loads(output["data"][0]) == json.loads(answer[0])


def test_strings_nested_lists_and_bare_bytes(client, node):
    answer = infer(client, "words", {"t": np.array(["é", ""], object), "x": np.ones(1, np.float32)})
    assert answer.as_numpy("u").tolist() == ["é".encode(), b""] and answer.as_numpy("y") == -1
    nested = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [[0, 1, 2, 3]]}]}
    assert node.post("/v2/models/adder/versions/1/infer", json=nested).json()["outputs"][0]["data"] == [1, 2, 3, 4]
    bare = node.post("/v2/models/adder/infer", bytes(16), headers=LOGIN | {"Inference-Header-Content-Length": "0"})
    assert np.frombuffer(bare.content[-16:], np.float32).tolist() == [1] * 4


def test_sequences_keep_their_own_state(client):
    (side,), (out,) = (client.get_model_metadata("total", headers=LOGIN)[key] for key in ("inputs", "outputs"))

    def step(number, **ends):
        ones = {side["name"]: np.ones(side["shape"], np.float32)}
        return infer(client, "total", ones, sequence_id=number, **ends).as_numpy(out["name"]).flat[0]

    starts = [step(1, sequence_start=True), step(1), step(2, sequence_start=True), step(1, sequence_end=True)]
    assert [*starts, step(2, sequence_start=True)] == [1, 2, 1, 3, 1]
    with pytest.raises(InferenceServerException, match="is not open"):
        step(1)


def test_mistakes_are_named(client):
    four = np.zeros((1, 4), np.float32)
    for model, arrays, options, says in (
        ("ader", {"x": four}, {}, "adder"),
        ("adder", {"x": four.astype(np.int8)}, {}, "float32"),
        ("adder", {"x": np.zeros(2**20, np.float32)}, {}, "max_payload_mb"),
        ("adder", {"x": four}, {"outputs": [triton.InferRequestedOutput("y", class_count=2)]}, "classification"),
    ):
        with pytest.raises(InferenceServerException, match=says):
            infer(client, model, arrays, **options)


@settings(derandomize=True, database=None, deadline=None)
@given(st.sampled_from(["BYTES", "FP32", "x"]), st.none() | st.integers(-1, 12) | st.text(), st.binary(max_size=10))
def test_any_body_is_read_or_refused(datatype, size, tail):
    parameters = {} if size is None else {"binary_data_size": size}
    header = json.dumps({"inputs": [{"name": "x", "datatype": datatype, "shape": [1], "parameters": parameters}]})
    info = ModelInfo(task="detect", inputs=(TensorInfo("x", "float32", (1,)),))
    try:
        keys = read_request(header.encode() + tail, len(header), info, False).keys
    except InferenceError as error:
        assert error.status == "bad_request"
    else:
        assert keys["image"] == tail[4:] if datatype == "BYTES" else keys["inputs"]["x"]["data"] == tail

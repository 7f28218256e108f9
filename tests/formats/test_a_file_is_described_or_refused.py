import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given, settings
from hypothesis import strategies as st

from inferd.core.model_info import TensorInfo
from inferd.errors import InferenceError
from inferd.formats import describe, read_model
from inferd.formats.description import from_tensors
from tests.support import tflite
from tests.support.data import real
from tests.support.tflite_graph import Graph


def refusal(data):
    with pytest.raises(InferenceError) as caught:
        describe(data, "m.tflite")
    assert caught.value.status == "model_error"
    return str(caught.value)


def test_every_real_model_is_described_as_the_runtime_sees_it():
    paths = sorted(real("models").glob("*/*.tflite"))
    assert len(paths) >= 58
    for path in paths:
        model, runtime = describe(path.read_bytes()), Interpreter(str(path))
        sides = (model.inputs, runtime.get_input_details()), (model.outputs, runtime.get_output_details())
        for ours, theirs in sides:
            for tensor, details in zip(ours, theirs, strict=True):
                assert (tensor.name, tensor.index) == (details["name"], details["index"])
                assert tensor.dtype == np.dtype(details["dtype"]).name.replace("bytes", "string")
                if details["shape"].size:
                    assert list(tensor.info().shape) == details["shape_signature"].tolist()
                quant = tensor.quantization
                assert ((quant.scale, quant.zero_point) if quant else (0, 0)) == details["quantization"]
        signatures = {
            key: {"inputs": sorted(each.inputs), "outputs": sorted(each.outputs)}
            for key, each in model.signatures.items()
        }
        assert signatures == runtime.get_signature_list()
        assert model.edgetpu == (path.parent.name == "edgetpu")


def test_real_metadata_tokens_and_tables_are_read():
    def model(name):
        return describe(real(f"models/{name}.tflite").read_bytes())

    assert model("edgetpu/mobilenet_v1_0.25_128_quant_edgetpu").cache_token == 0x6D146C3F97D6648C
    assert model("audio/yamnet_audio_classifier_with_metadata").inputs[0].metadata.sample_rate_hz == 16000
    assert model("segment/selfie_segmentation").inputs[0].metadata.std == (255,)
    ssd = model("detect/coco_ssd_mobilenet_v1_1.0_quant_2018_06_29")
    assert [tensor.shape for tensor in ssd.outputs] == [(1, 10, 4), (1, 10), (1, 10), (1,)]
    table = model("embed/textclassifier_en_embedding").constants
    assert [(each.tensor.shape, len(each.data)) for each in table] == [((20000, 12), 240000), ((20000, 1), 80000)]


def test_state_operators_tokens_and_packed_files_are_found(tmp_path):
    def model(build, **keys):
        return describe(build(tmp_path / "m.tflite", **keys).read_bytes())

    assert not model(tflite.adder).stateful
    assert model(tflite.accumulator).variables == 1
    assert model(tflite.accumulator, state="resource").resources == 1
    assert model(tflite.custom_operator).custom_operators == ("Mystery",)
    assert model(tflite.edgetpu, token=2**64 - 3).cache_token == 2**64 - 3
    assert model(tflite.adder, shape=(-1, 4)).inputs[0].info().shape == (-1, 4)
    assert model(tflite.colour_classifier, labels="abc").packed == {"labels.txt": b"a\nb\nc\n"}


def test_bare_tensors_make_a_description():
    inputs = [TensorInfo("image", "uint8", (-1, 8, 8, 4))]
    model = from_tensors(inputs, [TensorInfo("scores", "float32", (1, 3, 1, 1))])
    assert [tensor.info() for tensor in model.inputs] == inputs
    assert model.outputs[0].shape == (1, 3, 1, 1)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00", "git lfs pull"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (b"PK\x03\x04\x14\0\0\0", "zip"),
        (b"\x1f\x8b\x08\0", "gzip"),
        (b"\x89HDF\r\n", "Keras"),
        (b"just some words", "starts with b'just some"),
        (b"\xff\xff\xff\xffTFL3", "damaged"),
    ],
)
def test_what_is_no_model_is_named(data, words):
    assert words in refusal(data)
    assert "m.tflite" in refusal(data)


def test_a_missing_file_and_a_folder_differ(tmp_path):
    with pytest.raises(InferenceError, match="does not exist"):
        read_model(tmp_path / "none.tflite")
    with pytest.raises(InferenceError, match="Is a directory"):
        read_model(tmp_path)


def test_a_download_cut_short_is_refused():
    for name in ("classify/mobilenet_v1_0.25_224_quant", "mlperf_tiny/vww_96_int8", "detect/traffic_model"):
        data = real(f"models/{name}.tflite").read_bytes()
        for share in (0.001, 0.1, 0.5, 0.9):
            assert "incomplete" in refusal(data[: int(len(data) * share)])


def test_packed_files_are_limited(monkeypatch):
    monkeypatch.setattr("inferd.formats.tflite.MAX_PACKED_MB", 1)
    assert "more than 1 MB" in refusal(Graph().bytes({"big": bytes(2 << 20)}))


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    path = tmp_path_factory.mktemp("samples") / "m.tflite"
    return [
        tflite.colour_classifier(path, labels="abc").read_bytes(),
        tflite.edgetpu(path, 7).read_bytes(),
        tflite.accumulator(path, "resource").read_bytes(),
        tflite.post_processor(path, [(0, 0.9, (0, 0, 1, 1))], 3).read_bytes(),
    ]


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.randoms(use_true_random=True), st.integers(0, 8), st.booleans())
def test_damage_gives_a_description_or_a_model_error(samples, random, changes, cut):
    data = bytearray(random.choice(samples))
    for _ in range(changes):
        data[random.randrange(8, len(data))] = random.choice([0, 127, 128, 255, random.randrange(256)])
    try:
        model = describe(bytes(data[: random.randrange(len(data))] if cut else data))
    except InferenceError as error:
        assert error.status == "model_error"
        assert changes or cut
    else:
        assert all(isinstance(tensor.info().name, str) for tensor in model.inputs + model.outputs)


def test_describing_imports_no_runtime(tmp_path):
    code = (
        "import sys; from inferd.formats import *; describe(read_model(sys.argv[1]));"
        "assert not {'ai_edge_litert', 'tflite_runtime', 'PIL'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tflite.adder(tmp_path / "m.tflite")], check=True)

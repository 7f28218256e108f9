"""The tensor contract: types, forms, names, shapes and batches."""

import base64
import json
import math

import msgspec
import numpy as np
import pytest

from inferd.engine.local import describe
from inferd.errors import InferenceError
from inferd.manifest.local import Limits
from tests.support import tflite
from tests.support.tensor_models import identity, npy, sum_and_product
from tests.support.tflite_graph import Graph


@pytest.fixture
def model(local, tmp_path):
    return lambda graph, **keys: local(graph.save(tmp_path / "model.tflite"), **{"task": "tensors"} | keys)


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("uint8", [0, 1, 128, 255]),
        ("int8", [-128, -1, 0, 127]),
        ("int16", [-32768, -1, 0, 32767]),
        ("int32", [-(2**31), -1, 0, 2**31 - 1]),
        ("int64", [-(2**63), -1, 2**53 + 1, 2**63 - 1]),
        ("float16", [-65504.0, 0.5, 0.0, 2.0]),
        ("float32", [-1.5, 0.25, 0.0, 2.0**100]),
        ("bool", [True, False, False, True]),
    ],
)
def test_every_type_comes_back_unchanged_from_every_form(model, dtype, values):
    served, array = model(identity(dtype), payload="raw"), np.array([values], dtype)
    typed = {"dtype": dtype, "shape": [1, 4]}
    expected = typed | {"data": values}
    for request in (
        array.tobytes(),
        {"inputs": {"x": [values]}},
        {"inputs": [typed | {"data": values}]},
        {"inputs": [typed | {"data": base64.b64encode(array.tobytes()).decode()}]},
        msgspec.msgpack.encode({"inputs": [typed | {"data": array.tobytes()}]}),
        msgspec.msgpack.encode({"inputs": {"0": [values]}}),
    ):
        assert served.output(request) == expected
    served = model(identity(dtype))
    for request in ([values], values, npy(array), npy(array.astype(array.dtype.newbyteorder(">")))):
        assert served.output(request) == expected


def test_strings_and_scalars(model):
    served, words = model(identity("string", (-1,))), ["naïve", "", "a,b"]
    for request in (words, npy(np.array(words)), {"inputs": [{"dtype": "string", "data": words}]}):
        assert served.output(request) == {"dtype": "string", "shape": [3], "data": words}
    assert "is string, but numbers came" in served.refusal([1])
    for word in ("one", ""):
        assert model(identity("string", ())).output({"inputs": [word]}) == {
            "dtype": "string",
            "shape": [],
            "data": [word],
        }
    assert model(identity(shape=())).output({"inputs": [2.5]}) == {"dtype": "float32", "shape": [], "data": [2.5]}
    quantised = model(identity("int8", (), (0.5, 1)))
    assert quantised.output({"inputs": [2.5]}) == {"dtype": "float32", "shape": [], "data": [2.5]}


def test_a_fortran_ordered_npy_keeps_its_meaning(model):
    array = np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3))
    assert model(identity(shape=(2, 3))).output(npy(array))["data"] == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("request_", "said"),
    [
        ([[1, 2, 3]], "`x` has shape [1, 4], but [1, 3] came"),
        ([1, 2, 3, 4, 5, 6, 7, 8], "but [8] came"),
        ([], "but [0] came"),
        ([[1, 2, 3, 4], [1]], "lists of both 1 and 4 items"),
        ([1, 2, 3, None], "got `null`"),
        ([1, 2, 3, "4"], "got `str`"),
        ([1, 2, 3, 4.5], "is int32, which cannot hold 4.5"),
        ([1, 2, 3, 2**31], "cannot hold 2147483648"),
        ([1, 2, 3, 2**70], "too large for 64 bits"),
        ({"inputs": [{"dtype": "int8", "data": [1, 2, 3, 4]}]}, "`x` is int32, but int8 came"),
        ({"inputs": [{"dtype": "int32", "shape": [1, 4], "data": "AAAA"}]}, "takes 16 bytes, but 3 came"),
        ({"inputs": [{"dtype": "int32", "shape": [1, 4], "data": [1]}]}, "takes 4 values, but 1 came"),
        ({"inputs": [{"dtype": "int", "data": [1]}]}, "unknown dtype"),
        ({"inputs": [[1], [2]]}, "takes 1 input (`x` int32 [1, 4]), but 2 came"),
        ({"inputs": {"X": [1]}}, "Did you mean `x`?"),
        ({"inputs": {"x": [1, 2, 3, 4], "0": [1, 2, 3, 4]}}, "twice"),
        ({}, "nothing came for `x`"),
        ({"inputs": [[1, 2, 3, 4]], "outputs": ["z"]}, "no output 'z'"),
        ({"inputs": [[1, 2, 3, 4]], "signature": "z"}, "no signature 'z'"),
        ({"inputs": [[1, 2, 3, 4]], "invoke": False}, "belong to a session"),
        (b"\x01" * 16, "`payload: raw`"),
        (b"", "`payload: raw`"),
    ],
)
def test_a_wrong_tensor_is_named_with_what_was_expected_and_what_came(model, request_, said):
    served = model(identity("int32"))
    assert said in served.refusal(request_)
    assert served.output([1, 2, 3, 4])["data"] == [1, 2, 3, 4]


def test_raw_bytes_must_be_exactly_one_input(model):
    served = model(identity("int16", (-1, 4)), payload="raw")
    for size in (0, 7, 9, 16):
        assert f"takes 8 bytes, but {size} came" in served.refusal(b"\x01" * size)
    assert "takes 2 inputs" in model(sum_and_product(), payload="raw").refusal(b"\x01" * 8)


def test_real_values_are_rounded_and_clamped_with_a_warning_when_most_saturate(model):
    served = model(identity("int8", quant=(0.5, 10)))
    result = served.result({"inputs": [[0.2, 0.3, -0.3, 1e300]], "dequantize": False})
    assert result == {"outputs": {"x": {"dtype": "int8", "shape": [1, 4], "data": [10, 11, 9, 127]}}}
    result = served.result([-100, 100, 100, 1])
    assert result["outputs"]["x"]["data"] == [-69, 58.5, 58.5, 1]
    assert "3 of the 4 values of input `x` lie outside -69 to 58.5" in result["warnings"][0]
    assert "NaN" in served.refusal(npy(np.full(4, np.nan)))


def test_nan_and_infinity_are_null_in_json_and_themselves_in_messagepack(model):
    served, odd = model(identity()), [math.nan, math.inf, -math.inf, 1.0]
    body = served.run(npy(np.array(odd, np.float32))).body
    assert json.loads(body, parse_constant=pytest.fail)["outputs"]["x"]["data"] == [None, None, None, 1.0]
    np.testing.assert_array_equal(served.output(msgspec.msgpack.encode({"inputs": [odd]}))["data"], odd)


@pytest.mark.parametrize("count", [65536 + 3, 65536 + 100, 2 * 65536])
def test_a_long_output_is_one_flat_list(model, count):
    served, values = model(identity("int32", (-1,))), list(range(count))
    assert served.output(values)["data"] == values
    assert served.output(msgspec.msgpack.encode({"inputs": [values]}))["data"] == values


def test_a_reply_too_long_for_the_limit_is_refused(model):
    served = model(identity("uint8", (-1,)), limits=Limits(max_tensor_mb=1))
    assert "max_tensor_mb" in served.refusal(npy(np.zeros(100_000, np.uint8)), "out_of_memory")


def test_signatures_have_their_own_names(model):
    served, inputs = model(sum_and_product()), {"a": [5, 1], "b": [2, 2]}

    def data(**keys):
        return {name: t["data"] for name, t in served.result({"inputs": inputs} | keys)["outputs"].items()}

    assert data() == {"Call:0": [7, 3], "Call:1": [10, 2]}
    assert data(signature="both") == {"product": [10, 2], "sum": [7, 3]}
    assert data(signature="sub") == {"difference": [3, -1]}
    assert data(signature="sub", inputs=[[1], [5]]) == {"difference": [-4]}
    assert data(outputs=["sum", 1]) == {"sum": [7, 3], "Call:1": [10, 2]}
    assert [tensor.name for tensor in served.info.signatures["both"].inputs] == ["a", "b"]


def test_the_manifest_renames_hides_and_requantises(model):
    served = model(
        sum_and_product(),
        inputs={"left": {"tensor": "serving_a:0"}, "right": {"tensor": 0}},
        outputs={"total": {"tensor": "sum", "dtype": "uint8", "scale": 0.5, "zero_point": 4}},
    )
    request = {"inputs": {"left": [1, 1000], "right": [2, 0]}}
    assert served.result(request | {"dequantize": False})["outputs"] == {
        "total": {"dtype": "uint8", "shape": [1, 2], "data": [10, 255]}
    }
    assert served.output(request | {"signature": "both"})["data"] == [3, 125.5]
    for hidden in ("Call:1", "product", 1):
        assert "no output" in served.refusal(request | {"outputs": [hidden]})
    assert [tensor.name for tensor in served.info.inputs] == ["right", "left"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"inputs": {"a": {"tensor": "serving_a"}}}, "Did you mean `serving_a:0`"),
        ({"outputs": {"a": {"tensor": 2}}}, "none of the model's outputs"),
        ({"inputs": {"a": {"tensor": 0}, "b": {"tensor": 0}}}, "two names"),
        ({"inputs": {"serving_a:0": {"tensor": 0}}}, "another tensor's name"),
        ({"outputs": {"a": {"tensor": 0, "dtype": "uint8"}}}, "`scale` above 0"),
        ({"state": {"Call:0": "nothing"}}, "`state` names 'nothing'"),
    ],
)
def test_a_wrong_name_in_the_manifest_is_an_error_at_load(model, keys, said):
    with pytest.raises(InferenceError, match=said):
        model(sum_and_product(), **keys)


def test_variable_outputs_are_never_shown(model):
    graph = identity()
    graph.output(graph.op("NEG", [0], [1, 4]), "lstm_variable_output")
    served = model(graph)
    assert list(served.result([1, 2, 3, 4])["outputs"]) == [tensor.name for tensor in served.info.outputs] == ["x"]


@pytest.mark.parametrize("shape", [(-1, 2), (1, 2)])
def test_outputs_follow_the_batch_up_and_down(model, shape):
    served = model(sum_and_product(shape))
    for size in (3, 1, 5, 2, 1):
        a = np.arange(size * 2).reshape(size, 2)
        total = served.output({"inputs": [a.tolist(), (a + 1).tolist()], "outputs": [0]})
        assert (total["shape"], total["data"]) == ([size, 2], (2 * a + 1).ravel().tolist())
    assert "3 for `serving_b:0`, 1 for `serving_a:0`" in served.refusal({"inputs": [[[1, 2]] * 3, [[1, 2]]]})


def test_rows_are_bounded_in_number_and_in_time(model, local, tmp_path):
    assert "at most 4096" in model(identity()).refusal([[1, 2, 3, 4]] * 4097, "too_large")
    hurried = local(tflite.adder(tmp_path / "adder.tflite"), timeout_ms=0.001)
    assert "`timeout_ms`" in hurried.refusal([[1, 2, 3, 4]] * 1000, "too_large")


@pytest.mark.parametrize(
    ("wanted", "came", "becomes"),
    [
        ((-1, 3, 2, 1), (3, 2), [1, 3, 2, 1]),
        ((-1, 3, 2, 1), (4, 3, 2), [4, 3, 2, 1]),
        ((1, 3, 2, 1), (6,), [1, 3, 2, 1]),
        ((1, -1, 3), (5, 3), [1, 5, 3]),
        ((1, -1, 3), (6,), [1, 2, 3]),
        ((6,), (1, 6), [6]),
    ],
)
def test_axes_of_length_one_may_be_left_out(model, wanted, came, becomes):
    assert model(identity(shape=wanted)).output(np.ones(came).tolist())["shape"] == becomes


def test_a_picture_can_go_into_a_tensors_model(local, tmp_path):
    served = local(tflite.colour_classifier(tmp_path / "m.tflite"), task="tensors")
    assert served.output(tflite.picture("red", format="PNG"))["data"] == pytest.approx([1, 0, 0], abs=0.01)


def test_a_classifier_refuses_a_batch_unless_asked_for_outputs(model):
    served = model(identity(), task="classify")
    assert served.result([0, 0, 1, 0])["classes"][0]["class"] == 2
    assert "batch of 2" in served.refusal([[0, 0, 1, 0]] * 2)
    assert served.output({"inputs": [[[0, 0, 1, 0]] * 2], "outputs": [0]})["shape"] == [2, 4]


def test_files_of_the_wrong_kind_and_twins_that_differ_are_refused_by_name(bundle, tmp_path):
    plain, other = tflite.adder(tmp_path / "plain.tflite"), tflite.adder(tmp_path / "other.tflite", shape=(1, 5))
    compiled = tflite.edgetpu(tmp_path / "compiled.tflite", token=77, twin=plain)
    assert describe(bundle(plain, edgetpu_file=compiled)).cache_token == 77
    assert describe(bundle(kneron_file=plain)) is None
    for keys, said in [
        ({"file": compiled}, "compiled.tflite is compiled for the Edge TPU"),
        ({"edgetpu_file": plain}, "plain.tflite is not compiled"),
        ({"file": other, "edgetpu_file": compiled}, r"input 0 is float32 \[1, 5\] in one and float32 \[1, 4\]"),
    ]:
        with pytest.raises(InferenceError, match=said):
            describe(bundle(**keys))


@pytest.mark.parametrize(
    ("operator", "said"), [("Mystery", "custom operator Mystery"), ("FlexErf", "Flex"), ("SignalRfft", "TFLite Micro")]
)
def test_a_missing_operator_is_named(local, tmp_path, operator, said):
    with pytest.raises(InferenceError, match=f"odd.tflite needs .*{said}") as caught:
        local(tflite.custom_operator(tmp_path / "odd.tflite", operator))
    assert operator in str(caught.value)
    assert "/proc/" not in str(caught.value)


def test_values_that_the_model_rejects_are_the_senders_fault(model):
    graph = Graph()
    graph.output(graph.op("GATHER", [graph.constant([5.0, 6.0]), graph.input("ids", [1], "int32")], [1]), "y")
    served = model(graph)
    assert "out of bounds" in served.refusal([7])
    assert served.output([1])["data"] == [6]

"""Reading requests: what is accepted, and that anything else is refused quickly, by name, and never by a crash.

INFERD_FUZZ=100 runs a hundred times as many cases.
"""

import base64
import os
import pickle
import random
import tracemalloc

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from inferd.core.jobs import Form
from inferd.core.model_info import Quantization
from inferd.errors import InferenceError
from inferd.inputs.tensors import dequantize, quantize, to_array
from inferd.protocol.requests import read_request
from inferd.protocol.routing import read_routing
from tests.support import tflite
from tests.support.tensor_models import identity, npy, sum_and_product, table

EFFORT = int(os.environ.get("INFERD_FUZZ", "1"))
PROPERTY = settings(derandomize=True, database=None, deadline=None, max_examples=100 * EFFORT)


def read(request):
    payload = request if isinstance(request, bytes) else msgspec.json.encode(request)
    form, body, _ = read_routing(payload)
    return read_request(form, memoryview(body))


@pytest.mark.parametrize(
    ("request_", "said"),
    [
        ({"treshold": 1}, "unknown key, 'treshold'. Did you mean `threshold`?"),
        ({"Image": ""}, "Did you mean `image`?"),
        ({"url": "x"}, "unknown key, 'url'"),
        ({"crop": [0, 0, 1, 1]}, "unknown key, 'crop'"),
        ({"inputs": [{"dtype": "int8", "data": "", "shap": []}]}, "Did you mean `shape`?"),
        ({"image": "file:///cat.jpg"}, "opens no file or URL"),
        ({"image": "https://example.invalid/cat.jpg"}, "opens no file or URL"),
        ({"image": {"path": "cat.jpg", "offset": 0, "width": 2, "height": 2}}, "`image` has a wrong value"),
        ({"image": "", "inputs": []}, "both"),
        ({"iou": 2}, "$.iou"),
        ({"max_results": 0}, "$.max_results"),
        ({"box_format": "xywh"}, "$.box_format"),
        (msgspec.msgpack.encode({"threshold": float("nan")}), "$.threshold"),
        (b"[1, 2", "not valid JSON"),
        (b"[" * 9 + b"1" + b"]" * 9, "more than 8 deep"),
        (b"[1," + b"[" * 100_000, "wrong value"),
    ],
)
def test_a_mistake_is_named(request_, said):
    with pytest.raises(InferenceError) as caught:
        read(request_)
    assert (caught.value.status, said in str(caught.value)) == ("bad_request", True), caught.value


def test_the_routing_keys_are_known():
    keys = {"deadline_ms": 5, "session": "s", "open": True, "close": False, "client": "c", "step": 3}
    assert read(keys | {"threshold": 0.5}).options.threshold == 0.5


def test_base64_is_read_as_tools_write_it():
    data = bytes(range(256)) * 2 + b"\xff\xfe"
    plain, wrapped = base64.b64encode(data).decode(), base64.encodebytes(data).decode()
    safe = base64.urlsafe_b64encode(data).decode().rstrip("=")
    for text in (plain, wrapped, wrapped.replace("\n", "\r\n"), f"data:image/jpeg;base64,{plain}", safe):
        assert read({"image": text}).picture == data
    assert read(b'\xef\xbb\xbf\r\n{\r\n "image": "%b"}\r\n' % plain.replace("/", "\\/").encode()).picture == data


def packed_list(count, item):
    return b"\xdd" + count.to_bytes(4) + item * count


@pytest.mark.parametrize(
    "make",
    [
        lambda: b"[" + b"[]," * 2_000_000 + b"[]]",
        lambda: b"[" + b"0," * 4_000_001 + b"0]",
        lambda: b"\x81\xa6inputs" + packed_list(6_000_000, b"\x90"),
        lambda: b"\x81\xa6inputs\x91" + packed_list(6_000_000, b"\x90"),
        lambda: b"\x81\xa6inputs\x91" + packed_list(6_000_000, b"\xe0"),
        lambda: b"\x81\xa6inputs\x91\x92\x91\x00" + packed_list(6_000_000, b"\xe0"),
        lambda: b"\x81\xa6inputs\xdf" + (3_000_000).to_bytes(4) + b"\xa0\x00" * 3_000_000,
        lambda: b"\x81\xa7classes" + packed_list(6_000_000, b"\xe0"),
        lambda: b"\x81\xa7outputs" + packed_list(6_000_000, b"\xe0"),
    ],
)
def test_an_enormous_list_is_refused_without_being_built(make):
    payload = make()
    tracemalloc.start()
    try:
        with pytest.raises(InferenceError):
            read(payload)
        assert tracemalloc.get_traced_memory()[1] < len(payload) * 1.5
    finally:
        tracemalloc.stop()


def test_a_large_regular_list_is_read_in_messagepack():
    values = np.arange(150_000.0).reshape(50, 1000, 3)
    (given_,) = read(msgspec.msgpack.encode({"inputs": [values.tolist()]})).inputs
    np.testing.assert_array_equal(to_array(given_, "x"), values)


def test_a_npy_file_is_never_unpickled(monkeypatch):
    file = npy(np.array([{}], object), allow_pickle=True)
    for name in ("load", "loads"):
        monkeypatch.setattr(pickle, name, pytest.fail)
    with pytest.raises(InferenceError, match="nothing is ever unpickled"):
        to_array(read(file).inputs[0], "x")


@PROPERTY
@given(
    arrays.arrays(
        st.sampled_from(["?", "u1", "i2", "i8", "f2", "f4"]), arrays.array_shapes(min_dims=0, max_dims=4, max_side=3)
    )
)
def test_an_array_survives_every_form(array):
    typed = {"dtype": array.dtype.name, "shape": array.shape, "data": array.tobytes()}
    requests = [npy(array), {"inputs": [typed]}, msgspec.msgpack.encode({"inputs": [array.tolist()]})]
    if np.isfinite(array).all():
        requests.append({"inputs": [array.tolist()]})
    for request in requests:
        came = to_array(read(request).inputs[0], "x")
        assert came.shape == array.shape
        np.testing.assert_array_equal(came, array)


@PROPERTY
@given(
    st.sampled_from(["uint8", "int8", "int16"]),
    st.floats(1e-6, 1e3),
    st.integers(0, 127),
    arrays.arrays("f8", 8, elements=st.floats(allow_nan=False) | st.floats(-300, 300)),
)
def test_quantising_gives_the_nearest_step_in_range(dtype, scale, zero_point, real):
    quantization, bounds = Quantization(scale, zero_point), np.iinfo(dtype)
    stored, clamped = quantize(real, quantization, np.dtype(dtype))
    low, high = ((bound - zero_point) * scale for bound in (bounds.min, bounds.max))
    assert np.abs((stored - float(zero_point)) * scale - real.clip(low, high)).max() <= scale * 0.500001
    assert np.sum((real < low - scale) | (real > high + scale)) <= clamped <= np.sum((real < low) | (real > high))
    np.testing.assert_array_equal(quantize(dequantize(stored, quantization), quantization, stored.dtype)[0], stored)


def mutated(chance, data):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data) + 1)
        patch = chance.choice(
            [b"", bytes([chance.randrange(256)]), bytes([chance.choice(b'[]{}",-.e019')]), b"\xff" * 4]
        )
        data[at : at + chance.randint(0, 2)] = patch
    return bytes(data)


def odd_value(chance, depth=0):
    kind = chance.randrange(10 if depth < 3 else 5)
    if kind < 5:
        return chance.choice([0, 1, 2, -1, 2**40, 2**64 - 1, 0.5, 1e300, True, None, "", "a", "AAAAAA==", b"\0" * 8])
    if kind == 5:
        shape = [chance.choice([0, 1, 2, 4, 2**31 - 1]) for _ in range(chance.randrange(5))]
        dtype = chance.choice(["float32", "int8", "int64", "bool", "string"])
        return {"dtype": dtype, "shape": shape, "data": odd_value(chance, depth + 1)}
    if kind == 6:
        return {
            chance.choice(["a", "b", "0", "ids", "boxes", "scores"]): odd_value(chance, depth + 1) for _ in range(2)
        }
    return [odd_value(chance, depth + 1)] * chance.choice([0, 1, 2, 2, 4]) + [odd_value(chance, 3)] * (kind == 7)


def test_no_request_is_blamed_on_the_model_or_breaks_the_next(local, tmp_path):
    graphs = [
        sum_and_product((-1, 2)),
        identity("int8", (1, 2), (0.5, 0)),
        identity("string", (-1,)),
        table([[1]], [1]),
    ]
    models = [local(graph.save(tmp_path / "m.tflite")) for graph in graphs] + [local(task="nms")]
    models.append(local(tflite.adder(tmp_path / "m.tflite"), task="anomaly", threshold=1))
    pair = {"a": [[1.5, 2]], "b": {"dtype": "float32", "shape": [1, 2], "data": b"\0" * 8}}
    seeds = [{"inputs": pair, "signature": "both", "outputs": ["sum"]}, {"inputs": [[[1, 2]]], "classes": [1]}]
    seeds = [form.encode(seed) for seed in seeds for form in (msgspec.json, msgspec.msgpack)]
    seeds += [b"[[1, 2]]", npy(np.ones((1, 2), "i1")), npy(np.array(["ab"]))]
    keys = ["inputs"] * 12 + ["image", "signature", "outputs", "classes", "threshold", "max_results", "invoke"]
    chance, statuses = random.Random(0), set()
    for _ in range(6000 * EFFORT):
        if chance.random() < 0.5:
            payload = mutated(chance, chance.choice(seeds))
        else:
            request = {key: odd_value(chance) for key in chance.sample(keys, 2)}
            payload = chance.choice([msgspec.json, msgspec.msgpack]).encode(request)
        outcome = chance.choice(models).run(payload)
        assert outcome.status in ("ok", "bad_request", "too_large"), (payload, outcome.error)
        assert len(outcome.error or "") < 700
        statuses.add(outcome.status)
        outcome.result()
    assert statuses >= {"ok", "bad_request"}
    assert models[0].output(seeds[0])["data"] == [1.5, 2]


def test_a_frame_cannot_be_sent_as_a_request():
    frame = msgspec.msgpack.encode({"path": "frames", "offset": 0, "width": 2, "height": 2})
    assert read_request(Form.FRAME, frame).picture.path == "frames"
    with pytest.raises(InferenceError, match="unknown key, 'path'"):
        read(frame)


@given(
    st.recursive(
        st.integers(-(2**63), 2**64 - 1)
        | st.floats(allow_nan=False, allow_infinity=False)
        | st.booleans()
        | st.just("a"),
        lambda inner: st.lists(inner, max_size=3),
    ),
    st.sampled_from([(Form.JSON, msgspec.json.encode), (Form.MSGPACK, msgspec.msgpack.encode)]),
)
@settings(derandomize=True, max_examples=150, deadline=None)
def test_a_bare_table_is_read_as_one_beside_other_keys_is(values, codec):
    def read(inputs, **keys):
        try:
            return repr(read_request(codec[0], codec[1]({"inputs": inputs, **keys})))
        except InferenceError as error:
            return str(error)

    for inputs in (values, [values], [[values]], [[[values]]]):
        assert read(inputs) == read(inputs, reset=False)

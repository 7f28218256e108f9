import numpy as np
import pytest

import inferd
from inferd.formats import describe
from inferd.optimize.respelling import respell
from inferd.runtimes.onnx import onnx_runtime, open_session, session_options
from tests.support import onnx_models
from tests.support.data import real


def by_the_rules(model, x):
    """Each operator as it is written, with nothing fused."""
    options = session_options()
    options.graph_optimization_level = onnx_runtime().GraphOptimizationLevel.ORT_DISABLE_ALL
    return open_session(model, options).run(None, {"x": x})


@pytest.mark.parametrize("seed", range(12))
def test_the_passes_change_no_value(tmp_path, seed):
    random, dtype = np.random.default_rng(seed), ("int8", "uint8")[seed % 2]
    shown = "stored" if seed % 3 == 0 else "y"  # an output in 8 bits keeps its type
    graph = f"""m (float[4, 30] x) => (float[A, B] y, {dtype if shown == "stored" else "float"}[A, B] also) {{
        a = QuantizeLinear(x, scale, zero)
        turned = Transpose(a)
        b = DequantizeLinear(turned, scale, zero)
        limit = DequantizeLinear(limits, other, zero)
        c = Min(b, limit)
        d = QuantizeLinear(c, scale, zero)
        e = DequantizeLinear(d, scale, zero)
        f = Relu(e)
        g = QuantizeLinear(f, scale, zero)
        h = DequantizeLinear(g, scale, zero)
        i = Pad(h, margins)
        stored = QuantizeLinear(i, scale, zero)
        y = DequantizeLinear(stored, scale, zero)
        also = Identity({shown})
    }}"""
    least = np.iinfo(dtype).min
    weights = {"scale": np.float32(0.05), "other": np.float32(0.07), "margins": np.array([1, 0, 0, 2])}
    weights |= {
        "zero": np.array(least + seed // 4 * 50, dtype),
        "limits": (least + random.integers(110, 256, 4)).astype(dtype),
    }
    model = onnx_models.save(tmp_path / "m.onnx", graph, weights).read_bytes()
    x = random.normal(2, 5, (4, 30)).astype("f4")
    assert "Relu" not in describe(respell(model)).operator_names
    for theirs, ours in zip(by_the_rules(model, x), by_the_rules(respell(model), x), strict=True):
        assert theirs.dtype == ours.dtype and np.array_equal(theirs, ours) and len(np.unique(ours)) > 3


@pytest.mark.usefixtures("always_faster")
def test_a_real_classifier_keeps_its_answers_and_a_float_model_is_left_alone():
    path = real("models/onnx/mobilenet_v2_1.0_224_int8_per_tensor.onnx")
    models = [inferd.load(path, optimize=optimize) for optimize in (False, True)]
    assert [model._model.info.optimized for model in models] == [False, True]
    pictures = sorted(real("eval/imagenet200").glob("*.JPEG"))[::10]
    best = [[model.infer(picture)["classes"][0]["class"] for picture in pictures] for model in models]
    assert np.mean(np.equal(*best)) >= 0.9
    assert respell(real("models/onnx/yolox_nano.onnx").read_bytes()) is None


@pytest.mark.parametrize("optimize", [False, True])
def test_8_bit_sums_never_saturate_even_where_layers_share_their_weights(tmp_path, optimize):
    graph = """m (float[1, 16, 4, 4] x) => (float[1, 16, 4, 4] y, float[1, 16, 4, 4] z) {
        stored = QuantizeLinear(x, one, zero)
        real = DequantizeLinear(stored, one, zero)
        real_w = DequantizeLinear(w, one, signed_zero)
        real_v = DequantizeLinear(w, one, signed_zero)
        a = Conv(real, real_w)
        b = Conv <strides = [1, 1]> (real, real_v)
        stored_a = QuantizeLinear(a, wide, zero)
        stored_b = QuantizeLinear(b, wide, zero)
        y = DequantizeLinear(stored_a, wide, zero)
        z = DequantizeLinear(stored_b, wide, zero)
    }"""
    weights = {"one": np.float32(1), "wide": np.float32(16 * 127), "zero": np.uint8(0), "signed_zero": np.int8(0)}
    path = onnx_models.save(tmp_path / "m.onnx", graph, weights | {"w": np.full((16, 16, 1, 1), 127, np.int8)})
    outputs = inferd.load(path, task="tensors", optimize=optimize).infer(np.full((1, 16, 4, 4), 255, "f4"))["outputs"]
    assert {*outputs["y"].flat, *outputs["z"].flat} == {16 * 127 * 255}

"""The passes that move a split or an enlargement past a float ONNX convolution."""

import numpy as np
import pytest

from inferd.optimize import onnx, trial
from inferd.optimize.channels import convolve_before_enlarging, split_weights
from tests.support import onnx_models

SHAPE = (1, 4, 8, 12)
SILU = "s = Sigmoid(c)  a = Mul(c, s)"
HALVES = "p, q = Split<axis = 1>(a, sizes)  y = Concat<axis = 1>(q, p)"
SMALL = "small = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)"
JOINED = "j = Concat<axis = 1>(large, x)"
DOUBLED = f"{SMALL}  large = Resize(small, , scales)  {JOINED}"


def rewritten(tmp_path, step, body):
    """Whether the pass changed the model, and the operators that are left. The outputs must be what they were."""
    random = np.random.default_rng(0).standard_normal
    shapes = {"w": (6, 4, 3, 3), "grouped": (6, 2, 3, 3), "b": 6, "mix": (6, 8, 1, 1), "wide": (6, 8, 3, 3)}
    constants = {name: random(shape, np.float32) for name, shape in (shapes | {"gain": (1, 6, 1, 1)}).items()}
    constants |= {"sizes": [2, 4], "scales": np.float32([1, 1, 2, 2]), "whole": SHAPE}
    text = f"m (float{[*SHAPE]} x) => (float[1, C, H, W] y) {{ {body} }}"
    original = onnx.read(onnx_models.save(tmp_path / "m.onnx", text, constants).read_bytes(), [SHAPE])
    graph, probe = original.part(original.inputs, original.outputs), trial.probes(original)[0]
    changed = step(graph)
    assert np.allclose(trial.Variant(graph)(probe), trial.Variant(original)(probe), atol=1e-4)
    return changed, graph.part(graph.inputs, graph.outputs)


@pytest.mark.parametrize(
    "layer",
    [f"c = Conv(x, w, b)  {SILU}", "c = Conv(x, w)  s = Sigmoid(c)  a = Mul(s, c)",
     "a = Conv<strides = [2, 2]>(x, w, b)", "c = Conv<pads = [1, 1, 1, 1]>(x, w)  a = LeakyRelu<alpha = 0.3>(c)"],
)  # fmt: skip
def test_a_split_layer_becomes_a_layer_for_each_part(tmp_path, layer):
    changed, graph = rewritten(tmp_path, split_weights, f"{layer}  {HALVES}")
    assert changed and not graph.named("Split")
    assert [graph.shape(conv.inputs[1])[0] for conv in graph.named("Conv")] == [2, 4]


@pytest.mark.parametrize(
    "body",
    [f"c = Conv<group = 2>(x, grouped)  {SILU}  {HALVES}", f"c = Conv(x, w)  a = Mul(c, gain)  {HALVES}",
     f"c = Conv(x, w)  a = Softmax<axis = 1>(c)  {HALVES}",
     "a = Conv(x, w)  p, q = Split<axis = 2>(a, sizes)  y = Concat<axis = 2>(q, p)",
     f"c = Conv(x, w)  {SILU}  p, q = Split<axis = 1>(a, sizes)  y = Concat<axis = 1>(q, a)"],
)  # fmt: skip
def test_a_split_stays_where_channels_mix_or_the_whole_map_is_read_too(tmp_path, body):
    assert not rewritten(tmp_path, split_weights, body)[0]


@pytest.mark.parametrize(
    "neck", [DOUBLED, f'{SMALL}  large = Resize<mode = "linear">(small, , , whole)  {JOINED}'], ids=["scales", "sizes"]
)
def test_an_enlarged_map_is_convolved_while_it_is_small(tmp_path, neck):
    changed, graph = rewritten(tmp_path, convolve_before_enlarging, f"{neck}  y = Conv(j, mix, b)")
    assert changed and not graph.named("Concat")
    assert [graph.cells(conv.inputs[0]) for conv in graph.named("Conv")] == [(4, 6), (8, 12)]


@pytest.mark.parametrize(
    "conv", ["<pads = [1, 1, 1, 1]>(j, wide)", "<strides = [2, 2]>(j, mix)", "<pads = [1, 1, 1, 1]>(j, mix)"]
)
def test_it_is_enlarged_first_for_a_convolution_that_moves_cells(tmp_path, conv):
    assert not rewritten(tmp_path, convolve_before_enlarging, f"{DOUBLED}  y = Conv{conv}")[0]

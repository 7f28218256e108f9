"""Each pass beside the model that it was given, on the real runtime, and the verdict on what they make."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferd.optimize import rewrite as rewriting
from inferd.optimize import trial
from inferd.optimize.artifact import unpack
from inferd.optimize.narrow import pair_outputs
from inferd.optimize.post_process import cut_post_process
from inferd.optimize.rewrite import rewrite
from inferd.optimize.signed import to_int8
from inferd.optimize.simplify import convert_by_table, join_depthwise, join_slices, pair_pixels, pool_by_mean
from inferd.optimize.tflite import read
from tests.support import quantized_models as models
from tests.support import tflite
from tests.support.data import real
from tests.support.tflite_graph import Graph, options

quick = settings(max_examples=20, deadline=None, derandomize=True, database=None)
YOLO = "models/yolo_copyleft/yolo11n_full_integer_quant_416.tflite"


def outputs(graph, probes):
    variant = trial.Variant(graph)
    return np.stack([variant(probe)[0] for probe in probes])


def steps_apart(graph, step):
    """The most that a pass moves the first output, or None if it leaves the graph alone."""
    probes = trial.probes(graph)
    before = outputs(graph, probes)
    if not step(graph):
        return None
    after = outputs(graph, probes)
    assert (after.dtype, after.shape) == (before.dtype, before.shape)
    assert len(np.unique(before)) > 3
    return np.abs(after.astype(int) - before).max()


def signed(legacy):
    graph = read(legacy.bytes())
    assert to_int8(graph)
    return graph


@quick
@given(st.integers(0, 999), st.sampled_from([127, 155]), st.sampled_from([None, 5, 16]), st.sampled_from([1, 3]))
def test_int8_weights_are_exact_where_they_fit_and_close_where_not(seed, spread, channels, size):
    legacy = models.Legacy(16, seed, spread)
    legacy.output(legacy.conv(legacy.picture, channels, size))
    assert steps_apart(read(legacy.bytes()), to_int8) <= (0 if spread == 127 else 1)


@pytest.mark.parametrize("side", [11, 12])
@pytest.mark.parametrize("padding", [models.SAME, models.VALID])
@pytest.mark.parametrize(
    ("size", "margins"), [(3, None), (5, None), (3, (1, 1)), (3, (0, 1)), (6, (2, 2)), (7, (3, 3))]
)
def test_pairing_pixels_changes_nothing(side, padding, size, margins):
    legacy = models.Legacy(side)
    source = legacy.picture
    if margins:
        wide = side + sum(margins)
        source = legacy.same(
            "PAD", [source, legacy.constant([(0, 0), margins, margins, (0, 0)], "int32")], [1, wide, wide, 3]
        )
    legacy.output(legacy.conv(source, 8, size, 2, padding=padding))
    applies = side % 2 == 0 and (padding == models.VALID if margins else size == 3)
    assert steps_apart(signed(legacy), pair_pixels) == (0 if applies else None)


@pytest.mark.usefixtures("always_faster")
@pytest.mark.parametrize("padding", [models.SAME, models.VALID])
@pytest.mark.parametrize("channels", [None, 5, 8, 9])
def test_pairing_outputs_changes_nothing(channels, padding):
    for side, size, stride in itertools.product((11, 12, 13, 14), (1, 2, 3, 5), (1, 2)):
        legacy = models.Legacy(side)
        legacy.output(output := legacy.conv(legacy.picture, channels, size, stride, padding=padding))
        applies = channels != 9 and size > 1 and legacy.shape(output)[2] % 2 == 0
        assert steps_apart(signed(legacy), pair_outputs) == (0 if applies else None)


def test_outputs_are_not_paired_where_that_is_no_faster(monkeypatch):
    monkeypatch.setattr(trial, "speedup", lambda *_: 1.0)
    assert not pair_outputs(signed(models.classifier()))


def test_a_table_converts_types_exactly_and_a_mean_pools_within_rounding():
    assert steps_apart(signed(models.classifier()), convert_by_table) == 0
    assert steps_apart(signed(models.classifier()), pool_by_mean) <= 2


def test_a_depthwise_convolution_spelled_by_channel_is_joined_exactly():
    graph = read(real(YOLO).read_bytes())
    join = max(graph.named("CONCATENATION"), key=lambda operator: len(operator.inputs))
    assert steps_apart(graph.part(graph.inputs, join.outputs), join_depthwise) == 0


@pytest.mark.parametrize(
    ("runs", "apart"),
    [(((0, 3), (3, 8)), 0), (((3, 8), (0, 3)), None), (((0, 3), (3, 7)), None), (((0, 4), (3, 8)), None)],
)
def test_only_slices_that_make_up_their_map_are_joined(runs, apart):
    graph, quant = Graph(), (0.1, 0)
    whole, parts = graph.input("x", (1, 6, 6, 8), "int8", quant), []
    for start, stop in runs:
        bounds = [graph.constant(each, "int32") for each in ([0, 0, 0, start], [1, 6, 6, stop], [1, 1, 1, 1])]
        shape = (1, 6, 6, stop - start)
        parts.append(graph.op("STRIDED_SLICE", [whole, *bounds], shape, "int8", quant, options("StridedSlice")))
    shape = (1, 6, 6, 8 + sum(stop - start for start, stop in runs))
    graph.output(graph.op("CONCATENATION", [*parts, whole], shape, "int8", quant, options("Concatenation", axis=3)))
    assert steps_apart(read(graph.bytes()), join_slices) == apart


@pytest.mark.usefixtures("always_faster")
def test_a_legacy_model_is_rewritten_behind_the_same_tensors():
    model = models.classifier(spread=155).bytes()
    artifact = rewrite(model)
    assert unpack(artifact).passes == ["to_int8", "pair_pixels", "pair_outputs", "pool_by_mean", "convert_by_table"]
    original, rewritten = read(model), read(artifact)
    theirs, ours = ([each.tensors[index] for index in each.inputs + each.outputs] for each in (original, rewritten))
    assert theirs == ours


@pytest.mark.usefixtures("always_faster")
def test_what_is_not_understood_runs_as_it_is(tmp_path):
    assert "not understood: MAXIMUM" in unpack(rewrite(models.classifier(odd_operator="MAXIMUM").bytes())).declined
    for path, why in [
        (tflite.custom_operator(tmp_path / "custom"), "custom operators"),
        (tflite.accumulator(tmp_path / "variable"), "a variable"),
        (tflite.accumulator(tmp_path / "resource", "resource"), "several subgraphs"),
        (tflite.adder(tmp_path / "adder"), "nothing to gain"),
    ]:
        assert why in unpack(rewrite(path.read_bytes())).declined


@pytest.mark.usefixtures("always_faster")
@pytest.mark.parametrize("build", [models.classifier, models.ssd])
def test_a_faulty_pass_is_caught_by_the_probes(build, monkeypatch):
    def swap_channels(graph):
        weights = graph.tensors[graph.named("CONV_2D")[0].inputs[1]]
        weights.values = weights.values[::-1]
        return True

    monkeypatch.setitem(rewriting._PASSES, "tflite", (to_int8, swap_channels))
    assert "disagrees" in unpack(rewrite(build().bytes())).declined


def test_a_rewrite_that_is_not_clearly_faster_is_declined(monkeypatch):
    monkeypatch.setattr(trial, "speedup", lambda *_: 1.03)
    assert "1.03 times its speed" in unpack(rewrite(models.classifier().bytes())).declined


@pytest.mark.usefixtures("always_faster")
def test_rows_that_the_post_process_leaves_unwritten_are_no_disagreement():
    assert "cut_tail" in unpack(rewrite(models.ssd(least_score=0.999).bytes())).passes


def test_an_ssd_in_stages_gives_every_box_that_reaches_the_floor():
    graph = signed(models.ssd())
    whole, staged = trial.Variant(graph), trial.Variant(*cut_post_process(graph.part(graph.inputs, graph.outputs)))
    for probe in trial.probes(graph):
        expected = whole(probe)
        assert expected[2].min() > 0.1
        for floor in (-math.inf, 0.0, 0.01, *expected[2][0].tolist(), 1.0):
            *lists, count = staged(probe, floor)
            found = [rows[:, : int(count.item())] for rows in lists]
            for theirs, ours in zip(expected[:3], found, strict=True):
                assert np.array_equal(theirs[expected[2] >= floor], ours[found[2] >= floor][: theirs.shape[1]])

"""The kernels that read a model's outputs agree with plain numpy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferd import _native
from tests.native import references
from tests.native.references import NO_QUANT, assert_same_detections, corners, quantise, quick

randoms = st.integers(0, 2**32).map(np.random.default_rng)
dtypes = st.sampled_from([np.uint8, np.int8, np.float32])
thresholds = st.sampled_from([0.0, 0.25, 0.5, 0.9, 2.0])
filters = st.none() | st.lists(st.booleans(), max_size=6).map(bytes)
caps = st.sampled_from([0, 1, 7, 100])
hard = st.tuples(thresholds, st.sampled_from([0.0, 0.3, 0.5, 1.0]), st.just(0.0), caps, filters)
soft = st.tuples(st.sampled_from([0.001, 0.25]), st.just(0.5), st.sampled_from([0.05, 0.5, 3.0]), caps, filters)


def random_boxes(rng, count, size=0.4):
    return (rng.random((count, 4)) * [1, 1, size, size]).astype(np.float32)


def best_only(scores, allowed, first=0):
    """Each row's best allowed score, with NaN for the rest."""
    flags = [n >= first and (allowed is None or any(allowed[n : n + 1])) for n in range(scores.shape[1])]
    scores = np.where(flags, scores, np.nan)
    return np.where(np.arange(len(flags)) == np.nan_to_num(scores, nan=-9).argmax(1)[:, None], scores, np.nan)


@quick
@given(randoms, dtypes, st.integers(0, 1200), caps, thresholds, filters)
def test_top_k(rng, dtype, count, k, threshold, allowed):
    stored, quant, real = quantise(rng.random((1, count)) ** 4, dtype, 1 / 128)
    ranked = [(n, float(real[0, n])) for n in np.argsort(-real[0], kind="stable") if real[0, n] >= threshold]
    expected = [(n, score) for n, score in ranked if allowed is None or any(allowed[n : n + 1])]
    assert _native.top_k(stored, quant, k, threshold, allowed) == expected[: k or None]


@quick
@given(randoms, st.integers(0, 300), st.integers(1, 4), hard, st.booleans())
def test_nms_with_ties_and_empty_boxes(rng, count, classes, selection, center):
    given_boxes = np.round(random_boxes(rng, count) * 16) / 16
    boxes, scores = corners(given_boxes), np.round(rng.random((count, classes), np.float32) * 20) / 20
    found = _native.nms(given_boxes if center else boxes, scores, selection, center)
    assert_same_detections(found, boxes, references.nms(boxes, scores, selection))


@quick
@given(randoms, st.integers(0, 200), st.integers(1, 3), soft)
def test_soft_nms(rng, count, classes, selection):
    boxes, scores = corners(random_boxes(rng, count)), rng.random((count, classes), np.float32)
    assert_same_detections(_native.nms(boxes, scores, selection), boxes, references.nms(boxes, scores, selection))


@pytest.mark.parametrize("sigma", [0.0, 0.5])
def test_what_is_not_a_number_is_never_reported(sigma):
    boxes = np.array([[0, 0, 1, 1], [0, 0, np.nan, 1], [0, 0, np.inf, 1], [0, 0, 1, 1]], np.float32)
    scores = np.array([[np.nan], [0.9], [0.8], [0.5]], np.float32)
    assert _native.nms(boxes, scores, (0.0, 0.5, sigma, 0, None)) == [(0, 0.5, (0, 0, 1, 1), 3)]
    assert _native.top_k(scores, NO_QUANT, 0, -np.inf) == _native.top_k(scores, NO_QUANT, 3, 0)


@pytest.mark.parametrize("sigma", [0.0, 0.5])
def test_a_cap_on_a_whole_yolo_output_gives_the_head_of_the_full_list(sigma):
    rng = np.random.default_rng(1)
    boxes, scores = corners(random_boxes(rng, 25200, 0.1)), rng.random((25200, 80), np.float32)
    found = _native.nms(boxes, scores, (0.0, 0.5, sigma, 100, None))
    assert_same_detections(found, boxes, references.nms(boxes, scores, (0.9995, 0.5, sigma, 100, None)))


@pytest.mark.parametrize(("sigma", "same_place", "kept"), [(0, False, 200_000), (0, True, 1), (0.5, True, 200_000)])
def test_a_crowd_that_would_take_billions_of_comparisons_is_served(sigma, same_place, kept):
    cells = np.stack(np.divmod(np.arange(200_000), 500), 1) * (not same_place)
    boxes, scores = np.hstack([cells, cells + 1]).astype(np.float32), np.full((200_000, 1), 0.5, np.float32)
    assert len(_native.nms(boxes, scores, (0.0, 0.5, sigma, 0, None))) == kept


@quick
@given(randoms, dtypes, st.integers(1, 150), st.integers(1, 40), hard, st.booleans(), st.booleans())
def test_yolo(rng, dtype, count, classes, selection, channels_first, objectness):
    values = np.hstack([random_boxes(rng, count), rng.random((count, objectness + classes))])
    stored, quant, real = quantise(values, dtype, 1 / 128)
    scores = best_only(real[:, 4 + objectness :], selection[4]) * (real[:, 4:5] if objectness else 1)
    output = np.ascontiguousarray(stored.T if channels_first else stored)[None]
    found = _native.yolo(output, quant, selection, channels_first, objectness)
    assert_same_detections(found, corners(real), references.nms(corners(real), scores, selection))


@quick
@given(randoms, dtypes, st.integers(1, 150), st.integers(2, 40), hard)
def test_ssd_with_raw_anchors(rng, dtype, count, classes, selection):
    *scores, real_scores = quantise(rng.random((count, classes)), dtype, 1 / 128)
    *offsets, real_offsets = quantise(rng.normal(0, 0.2, (count, 4)), dtype, 1 / 64)
    *anchors, real = quantise(corners(random_boxes(rng, count)), dtype, 1 / 128)
    boxes = real + real_offsets * np.tile(real[:, 2:] - real[:, :2], 2)
    expected = references.nms(boxes, best_only(real_scores, selection[4], first=1), selection)
    assert_same_detections(_native.ssd_anchors(*scores, *offsets, *anchors, selection), boxes, expected)


@quick
@given(randoms, dtypes, st.integers(1, 150), st.integers(0, 6), hard)
def test_blazeface(rng, dtype, count, keypoints, selection):
    *logits, real_logits = quantise(rng.normal(0, 2, (count, 1)), dtype, 1 / 8)
    *regressors, real = quantise(rng.uniform(-5, 40, (count, 4 + 2 * keypoints)), dtype, 1 / 4)
    centers = rng.random((count, 2), np.float32)
    pairs = real.reshape(count, -1, 2) / np.float32([128, 64])
    boxes = corners(np.hstack([pairs[:, 0] + centers, pairs[:, 1]]))
    expected = references.nms(boxes, (1 / (1 + np.exp(-real_logits.astype(float)))).astype(np.float32), selection)
    found = _native.blazeface(*logits, *regressors, centers, 128, 64, selection)
    assert len(found) == len(expected)
    for (_, score, box, points), (_, expected_score, row) in zip(found, expected, strict=True):
        assert [score, *box] == pytest.approx([expected_score, *boxes[row]])
        assert np.array_equal(np.reshape(points, (-1, 2)), pairs[row, 2:] + centers[row])


@quick
@given(randoms, dtypes, st.integers(1, 20), st.integers(1, 20), st.sampled_from([1, 2, 21, 256]))
def test_argmax_and_its_segments(rng, dtype, width, height, classes):
    stored, quant, real = quantise(rng.normal(0.3, 0.3, (1, height, width, classes)), dtype, 1 / 16)
    mask = np.full((height, width), 99, np.uint8)
    _native.argmax(stored, quant, mask, 0.25)
    assert np.array_equal(mask, real[0].argmax(-1) if classes > 1 else real[0, ..., 0] >= 0.25)
    places = {label: np.nonzero(mask == label) for label in np.unique(mask)}
    expected = [(label, len(x), (x.min(), y.min(), x.max() + 1, y.max() + 1)) for label, (y, x) in places.items()]
    assert _native.segments(mask, width) == expected


@quick
@given(randoms, st.integers(1, 600), st.integers(1, 50))
def test_embedding_mean(rng, size, count):
    table, scales = rng.integers(0, 256, (30, size), np.uint8), rng.random((30, 1), np.float32)
    ids, out = rng.integers(0, 30, count), np.empty(size, np.float32)
    _native.embedding_mean(table, scales, ids, out)
    np.testing.assert_allclose(out, ((table[ids] - 128.0) * scales[ids]).mean(0), rtol=1e-6, atol=1e-9)


def test_an_id_outside_the_table_is_named():
    table, scales, out = np.zeros((30, 4), np.uint8), np.ones(30, np.float32), np.empty(4, np.float32)
    for bad in (-1, 30, 2**62):
        with pytest.raises(IndexError, match=f"^{bad}$"):
            _native.embedding_mean(table, scales, np.array([3, bad]), out)
    with pytest.raises(ValueError, match="empty"):
        _native.embedding_mean(table, scales, np.array([], np.int64), out)


@quick
@given(randoms, dtypes, st.sampled_from([0.0, 0.5, 0.99, 2.0]), st.booleans(), st.integers(0, 2))
def test_candidates_are_the_rows_with_a_class_at_the_threshold(rng, dtype, threshold, channels_first, first):
    stored, quant, real = quantise(rng.random((rng.integers(1, 200), rng.integers(3, 9))), dtype, 1 / 190)
    expected = np.flatnonzero((real[:, first:] >= np.float32(threshold)).any(1)).tolist()
    stored = stored.T.copy() if channels_first else stored
    assert _native.candidates(stored, quant, threshold, channels_first, first) == expected


@quick
@given(randoms, dtypes, st.booleans())
def test_cells_are_copied_to_their_slots_and_nowhere_else(rng, dtype, planar):
    channels, count = int(rng.integers(1, 9)), int(rng.integers(0, 7))
    source, target = (rng.integers(0, 100, (cells, channels)).astype(dtype) for cells in (35, 6))
    cells, slots, expected = rng.integers(0, 35, count).tolist(), rng.permutation(6)[:count].tolist(), target.copy()
    expected[slots] = source[cells]
    source, target, expected = (each.T.copy() if planar else each for each in (source, target, expected))
    _native.copy_cells(source, cells, target, slots, channels, planar)
    assert np.array_equal(target, expected)
    for cell, slot in ((35, 0), (0, 6), (-1, 0)):
        with pytest.raises((ValueError, OverflowError)):
            _native.copy_cells(source, [cell], target, [slot], channels, planar)

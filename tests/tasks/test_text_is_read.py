"""From a reader's scores to its text."""

import re

import numpy as np
import pytest

import inferd
from inferd.tasks.readings_of_text import Alphabet, best_text
from tests.support import tflite
from tests.support.data import real

LETTERS = "0123456789ABO"


def steps(text, characters):
    rows = np.full((len(text), len(characters)), 0.001, np.float32)
    rows[np.arange(len(text)), [*map(characters.index, text)]] = 1
    return rows / rows.sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("text", "order", "labels", "read"),
    [
        ("-AA-AB--11---2---", f"-{LETTERS}", LETTERS, "AAB12"),
        ("-AA-AB--11---2---", f"{LETTERS}-", LETTERS, "AAB12"),
        ("AAB11__", f"{LETTERS}_", f"{LETTERS}_", "AAB11"),
    ],
)
def test_ctc_with_either_blank_and_slots(tmp_path, text, order, labels, read):
    file = tflite.canned(tmp_path / "m.tflite", [steps(text, order)[None]])
    with inferd.load(file, task="text", labels=[*labels]) as model:
        assert model.infer(tflite.picture())["text"] == read


def test_a_pattern_picks_the_best_reading_that_fits_or_none():
    rows, alphabet = steps("AB-O1", f"-{LETTERS}"), Alphabet(["", *LETTERS], merges=True)
    rows[3, [1, -1]] = 0.3, 0.69
    assert best_text(rows, alphabet, None)[0] == "ABO1"
    text, score = best_text(rows, alphabet, re.compile("[A-Z]{2}[0-9]{2}"))
    assert text == "AB01" and 0.5 < score < 0.85
    assert best_text(rows, alphabet, re.compile("[0-9]{9}")) == (None, 0)


@pytest.mark.parametrize("seed", range(20))
def test_whatever_is_read_fits_its_pattern(seed):
    rows = np.random.default_rng(seed).dirichlet([0.2] * 14, 6).astype(np.float32)
    text, score = best_text(rows, Alphabet(["", *LETTERS], merges=True), pattern := re.compile("[A-Z][0-9]{2,4}"))
    assert (text is None or pattern.fullmatch(text)) and 0 <= score <= 1


def test_the_real_reader_needs_no_key():
    with inferd.load(real("jobs/plates/ch_PP-OCRv4_rec_infer.onnx")) as reader:
        assert reader.infer(real("jobs/plates/plate_AB12CDE_rectified.png"))["text"] == "AB12CDE"

"""What holds for every entry point. `test_other_builds.py` runs these again where a stray byte is fatal.

For a longer fuzz: INFERD_FUZZ_ROUNDS=20000 pytest tests/native/test_other_builds.py -k sanitizers
"""

import contextlib
import os
import sys
import tracemalloc

import numpy as np
import pytest

from inferd import _native
from inferd.errors import InferenceError
from tests.native.calls import JPEGS, OTHER_FILES, pick, sound_calls
from tests.native.references import NO_QUANT, fitted

ROUNDS = int(os.environ.get("INFERD_FUZZ_ROUNDS", "150"))
REFUSALS = (ValueError, TypeError, IndexError, OverflowError)
ODD_FLOATS = (np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-42, 0.0, -1.0)

pytestmark = pytest.mark.timeout(180 + ROUNDS)


def spoil(rng, value):
    if isinstance(value, tuple):
        at = rng.integers(len(value))
        return (*value[:at], spoil(rng, value[at]), *value[at + 1 :])
    if rng.random() < 0.05:
        return pick(rng, None, "text", (), b"", 1.5, np.float32(1), np.empty((0, 4), np.float32))
    if isinstance(value, np.ndarray):
        if value.dtype == np.float32 and rng.random() < 0.6:
            return np.where(rng.random(value.shape) < 0.3, rng.choice(ODD_FLOATS, value.shape), value).astype("f")
        shapes = (value[1:], value[..., 1:], value[..., :0], value.T, value.ravel(), value.view(np.uint8))
        return pick(rng, value[::-1], value.astype(np.float64), *(shape.copy() for shape in shapes))
    if isinstance(value, int):
        return pick(rng, value - 1, value + 1, 0, -1, 2**31 - 1, -(2**31), 2**63 - 1, 2**70)
    return pick(rng, *ODD_FLOATS, 1e300)


def damage(rng, file):
    data = np.frombuffer(file, np.uint8).copy()
    reach = pick(rng, 40, 200, 700, len(data))  # headers are the richest target
    for at in rng.integers(2, min(reach, len(data)), pick(rng, 1, 1, 2, 8)):
        data[at] = pick(
            rng, 0, 1, 0x11, 0x14, 0x22, 0x31, 0xFF, data[at] ^ 1 << int(rng.integers(8)), rng.integers(256)
        )
    if rng.random() < 0.2:
        data = np.delete(data, slice(*np.sort(rng.integers(3, len(data), 2))))
    return data.data


def test_spoilt_arguments_are_served_or_refused():
    rng, served, refused = np.random.default_rng(1), set(), set()
    for _ in range(ROUNDS):
        for function, arguments in sound_calls(rng):
            for _ in range(3):
                try:
                    function(*spoil(rng, arguments))
                    served.add(function.__name__)
                except REFUSALS:
                    refused.add(function.__name__)
    functions = {name for name in dir(_native) if name.islower() and not name.startswith("_")}
    assert served == refused == functions - {"use_vectors", "use_reduced_decoder"} | {"moved"}


@pytest.mark.filterwarnings("ignore:.*:UserWarning:PIL")
def test_damaged_files_are_decoded_or_refused():
    rng, statuses = np.random.default_rng(2), set()
    for _ in range(ROUNDS * 15):
        file = damage(rng, pick(rng, *JPEGS, *JPEGS, *OTHER_FILES))
        width, height = pick(rng, 5, 15, 25, 60), pick(rng, 5, 12, 25)
        try:
            fitted(file, width, height, pick(rng, 1, 3), crop=pick(rng, None, (0.4, 0.5, 0.9, 0.8)), max_megapixels=0.2)
            statuses.add("ok")
        except InferenceError as error:
            statuses.add(error.status)
    assert statuses == {"ok", "bad_request", "too_large"}


def test_vector_code_gives_the_same_bits_as_portable_code():
    def outcomes(seed):
        return [
            (function(*arguments), [a.tobytes() for a in arguments if isinstance(a, np.ndarray)])
            for function, arguments in sound_calls(np.random.default_rng(seed))
            if function is not _native.decode_jpeg  # whose result only `fit_decoded` can read
        ]

    try:
        for seed in range(60):
            assert _native.use_vectors(False) == "portable"
            portable = outcomes(seed)
            _native.use_vectors(True)
            assert outcomes(seed) == portable
    finally:
        _native.use_vectors(True)


def test_no_call_keeps_a_reference_or_leaks_an_object():
    rng = np.random.default_rng(3)
    calls = [call for _ in range(2) for call in sound_calls(rng)]
    calls += [(function, spoil(rng, arguments)) for function, arguments in calls * 4]
    calls += [(_native.fit_jpeg, (file, *calls[0][1][1:4], 1000)) for file in (JPEGS[0], JPEGS[0][:50])]
    held = [
        value for _, arguments in calls for value in arguments if isinstance(value, np.ndarray | tuple) and len(value)
    ]

    def run():
        for function, arguments in calls:
            with contextlib.suppress(*REFUSALS):
                function(*arguments)
        return tracemalloc.get_traced_memory()[0]

    counts = list(map(sys.getrefcount, held))
    tracemalloc.start()
    try:
        memory = np.zeros(10)
        for n in range(10):
            memory[n] = run()
    finally:
        tracemalloc.stop()
    assert list(map(sys.getrefcount, held)) == counts
    assert np.median(np.diff(memory)) <= 0


@pytest.mark.parametrize(
    ("scores", "quant", "words"),
    [
        (np.zeros(4), NO_QUANT, "must be uint8, int8 or float32"),
        (np.zeros(4, ">f4"), NO_QUANT, "must be uint8, int8 or float32"),
        (np.zeros(8, np.float32)[::2], NO_QUANT, "contiguous"),
        (np.frombuffer(bytes(9), np.float32, offset=1), NO_QUANT, "aligned"),
        (np.zeros(4, np.uint8), (-1.0, 0), "scale"),
    ],
)
def test_a_buffer_that_would_be_misread_is_refused(scores, quant, words):
    with pytest.raises(REFUSALS, match=words):
        _native.top_k(scores, quant, 1, 0)


def test_a_read_only_buffer_is_never_written():
    with pytest.raises(ValueError, match="writable"):
        _native.argmax(np.ones((4, 2), np.float32), NO_QUANT, bytes(4))

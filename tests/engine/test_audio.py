"""WAV files of any format, rate, channel count and length."""

import random
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferd.errors import InferenceError
from inferd.files.signals import read_wav
from inferd.inputs.wav import Clip
from tests.support.tflite_graph import Graph, options

FORMATS = ["u1", "i2", "i3", "i4", "f4", "f8"]


def clip(file):
    return Clip(*read_wav(file))


def wav(samples, rate=16000, kind="i2", extensible=False, size=None, coding=None):
    """`samples` are [length] or [length, channels], with full scale at 1; or the bytes of one channel."""
    width = int(kind[1])
    if isinstance(samples, bytes):
        data, channels = samples, 1
    else:
        samples = np.reshape(samples, (len(samples), -1))
        channels = samples.shape[1]
        whole = np.rint(samples * 2.0 ** (8 * width - 1)).astype("<i8").reshape(-1, 1) + (128 if kind == "u1" else 0)
        data = (samples.astype(f"<{kind}") if kind[0] == "f" else whole.view("u1")[:, :width]).tobytes()
    coding, stride = coding or (3 if kind[0] == "f" else 1), channels * width
    form = struct.pack("<HHIIHH", 0xFFFE if extensible else coding, channels, rate, rate * stride, stride, 8 * width)
    form += struct.pack("<HHIH14x", 22, 8 * width, 0, coding) if extensible else b""
    chunks = b"LIST\3\0\0\0odd\0fmt " + struct.pack("<I", len(form)) + form
    chunks += b"data" + struct.pack("<I", len(data) if size is None else size) + data
    return b"RIFF" + struct.pack("<I", len(chunks) + 4) + b"WAVE" + chunks


def tone(hz, rate, count):
    return 0.5 * np.sin(2 * np.pi * hz * np.arange(count) / rate)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.sampled_from(FORMATS), st.integers(4000, 96000), st.integers(1, 6), st.booleans())
def test_a_tone_is_the_same_tone_whatever_the_file(kind, rate, channels, extensible):
    samples = np.repeat(tone(100, rate, rate // 4)[:, None], channels, axis=1)
    heard = clip(wav(samples, rate, kind, extensible)).stretch(1000, 2000, 16000)[0]
    # A stretch starts on a whole sample of the file, so it may be early or late by one.
    assert np.abs(heard - tone(100, 16000, 3000)[1000:]).max() < 0.01 + 0.5 * 2 * np.pi * 100 / rate


def test_what_the_model_cannot_hear_is_filtered_rather_than_folded_down():
    assert np.abs(clip(wav(tone(15000, 44100, 44100), 44100)).stretch(4000, 4000, 16000)[0]).max() < 0.005


def test_channels_are_averaged_and_silence_follows_the_end():
    assert clip(wav(np.array([[0.5, -0.25]] * 2))).stretch(0, 3, 16000)[0].tolist() == [0.125, 0.125, 0]


@pytest.mark.parametrize(
    ("coding", "codes", "levels"),
    [(7, b"\xff\x80\x00\xe7", [0, 32124, -32124, 260]), (6, b"\xd5\x55\xaa\x2a", [8, -8, 32256, -32256])],
)
def test_telephone_codings_follow_g711(coding, codes, levels):
    assert (clip(wav(codes, kind="u1", coding=coding)).stretch(0, 4, 16000)[0] * 32768).tolist() == levels


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF])
def test_a_file_written_to_a_pipe_is_read_to_its_end(size):
    assert clip(wav(np.zeros(100), size=size)).length == 100


def test_a_damaged_file_is_read_or_refused():
    chance, read = random.Random(0), 0
    for _ in range(1500):
        file = bytearray(wav(tone(100, 8000, 40), 8000, chance.choice(FORMATS), chance.random() < 0.5))
        for _ in range(chance.randint(1, 3)):
            file[chance.randrange(90)] = chance.choice([0, 1, 255, chance.randrange(256)])
        try:
            samples = clip(bytes(file[: chance.choice([None, chance.randrange(90)])])).stretch(0, 64, 16000)[0]
        except InferenceError as error:
            assert error.status == "bad_request"
        else:
            assert samples.shape == (64,) and np.isfinite(samples).all()
            read += 1
    assert 100 < read < 1400


@pytest.fixture
def meter(local, tmp_path):
    """Class 0 is the mean of a window of 100 ms, and class 1 is its negative."""
    graph = Graph()
    layer = [graph.input("sound", [1, 1600]), graph.constant(np.full((2, 1600), [[1], [-1]]) / 1600), -1]
    graph.output(graph.op("FULLY_CONNECTED", layer, [1, 2], options=options("FullyConnected")), "scores")
    graph.metadata([{"sample_rate_hz": 16000}], [{}])
    return local(graph.save(tmp_path / "meter.tflite"), task="classify", labels=["up", "down"], max_results=1)


@pytest.mark.parametrize("rate", [16000, 44100])
def test_each_window_has_its_result_and_the_whole_their_mean(meter, rate):
    result = meter.result(wav(np.repeat([0.5, 0.5, -0.2, -0.2, 0.4], rate // 20), rate))
    windows = [
        (each["start_ms"], each["classes"][0]["label"], each["classes"][0]["score"]) for each in result["windows"]
    ]
    near = [pytest.approx(score, abs=0.005) for score in (0.5, 0.2, 0.2, (0.5 - 0.2 + 0.2 / 2) / 2.5)]
    assert windows == [(0, "up", near[0]), (100, "down", near[1]), (200, "up", near[2])]
    assert result["classes"] == [{"class": 0, "label": "up", "score": near[3]}]


def test_the_shortest_and_the_longest_clips(meter):
    assert len(meter.result(wav(np.array([0.5]), 48000))["windows"]) == 1
    assert "over this model's limit of 410 s" in meter.refusal(wav(bytes(500_000), 1000, "u1"), "too_large")
    assert "no samples" in meter.refusal(wav(b""))
    assert "compressed" in meter.refusal(wav(b"\0\0", coding=0x55))
    assert "windows" not in meter.result([0.5] * 1600)

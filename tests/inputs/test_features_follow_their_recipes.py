"""Features against their makers' values. `against_librosa.py` compares many more recipes, and is slow."""

import re

import msgspec
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from pymicro_features import MicroFrontend

from inferd import _micro
from inferd.errors import InferenceError
from inferd.formats.description import Tensor
from inferd.inputs.features import FeatureInput
from inferd.inputs.spectra import FrameMemory, FrontEnd
from inferd.manifest.features import PRESETS, Features, recipe_faults
from tests.support.data import real
from tests.support.docs import examples, page
from tests.support.sound import keyword_clips, pcm_of

quick = settings(derandomize=True, deadline=None, database=None, max_examples=60)
MICRO = replace(PRESETS["micro_wake_word"], std=1.0)


def samples_of(path):
    return np.frombuffer(pcm_of(path), "<i2")[None] / np.float32(32768)


def test_mfccs_are_mlperfs_to_one_step():
    front = FrontEnd(PRESETS["mlperf_kws"])
    for path, _, official in keyword_clips():
        samples = samples_of(path)
        steps = front(np.pad(samples, ((0, 0), (0, 16000 - samples.size)))).ravel() / 0.584703 + 83
        apart = (np.rint(steps) - np.fromfile(official, np.int8) + 128) % 256 - 128  # the official ones wrap round
        assert abs(apart).max() <= 1, path


def test_log_mel_is_mlperfs_to_a_hundredth_of_a_decibel():
    official = np.fromfile(real("sensor/normal_id_01_00000000_hist_librosa.bin"), "<f4").reshape(200, 128)
    samples, recipe = samples_of(real("audio/toycar/normal_id_01_00000000.wav")), PRESETS["mlperf_anomaly"]
    assert abs(FrontEnd(recipe)(samples)[0, 49:249] - official).max() < 0.01
    assert abs(FrontEnd(replace(recipe, padding="reflect"))(samples)[0, 50:250] - official).max() < 0.01


def test_the_micro_front_end_gives_the_published_values_exactly():
    published = np.loadtxt(real("audio/micro_frontend/speech_features.csv"), delimiter=",")
    assert (FrontEnd(MICRO)(samples_of(real("audio/micro_frontend/speech.wav")))[0, :297] == published).all()


@quick
@given(st.integers(0, 99), st.sampled_from([0, 1, 30, 3000, 10**5, 10**7]), st.floats(0, 3), st.floats(0, 1))
def test_the_micro_front_end_agrees_with_its_makers_on_any_sound(seed, level, pitch, noise):
    wave = np.sin(np.arange(3200) * pitch) + noise * np.random.default_rng(seed).normal(size=3200)
    pcm, theirs = (wave * level).clip(-32768, 32767).astype("<i2"), MicroFrontend()
    frames = [theirs.process_samples(part.tobytes()).features for part in pcm.reshape(-1, 160)]
    assert (FrontEnd(MICRO)(pcm[None] / 32768)[0] == np.rint(np.array(frames[2:]) * 25.6)).all()


def test_the_micro_front_end_refuses_buffers_that_do_not_fit():
    plan, noise, two = _micro.plan(16000, 480, 512, 40, 125, 7500), np.zeros(40, "u4"), np.zeros((2, 40), "f4")
    for samples, hop, estimate in ((639, 160, noise), (640, 0, noise), (640, 160, noise[1:])):
        with pytest.raises(ValueError, match="do not fit"):
            _micro.frames(plan, np.zeros(samples, "i2"), hop, estimate, two)
    with pytest.raises(ValueError, match="cannot work"):
        _micro.plan(16000, 480, 500, 40, 125, 7500)


recipes = st.builds(
    Features,
    kind=st.sampled_from(["spectrum", "log_mel", "mfcc"]),
    sample_rate_hz=st.just(8000),
    frame_length=st.sampled_from([99, 128]),
    frame_hop=st.sampled_from([32, 50, 200]),
    fft_length=st.sampled_from([128, 255]),
    padding=st.sampled_from(["none", "zeros", "reflect"]),
    scaling=st.sampled_from(["none", "peak"]),
    preemphasis=st.sampled_from([0.0, 0.97]),
    remove_mean=st.booleans(),
    relative=st.booleans(),
)


@quick
@given(recipes, st.integers(300, 700), st.lists(st.integers(0, 5), min_size=1, max_size=5), st.booleans())
def test_remembered_frames_change_no_window(recipe, length, steps, off_grid):
    front, memory, start = FrontEnd(recipe), FrameMemory(), 0
    signal = np.random.default_rng(length).normal(size=(2, 6000)).astype("f4")
    for step in [0, *steps]:
        start += step * front.hop + off_grid
        window = signal[:, start : start + length]
        np.testing.assert_allclose(front(window, start, memory), front(window), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("preset", PRESETS)
def test_overlapping_windows_compute_each_frame_once(preset, monkeypatch):
    front, memory, computed = FrontEnd(recipe := PRESETS[preset]), FrameMemory(), []
    signal = np.random.default_rng(0).normal(0, 0.1, (1, recipe.window + 20 * front.hop)).astype("f4")
    whole, linear = front(signal), front._linear
    monkeypatch.setattr(front, "_linear", lambda *args: computed.extend(range(*args[1:3])) or linear(*args))
    for start in range(0, 21 * front.hop, 2 * front.hop):
        last = front(signal[:, start : start + recipe.window], start, memory)
    assert len(computed) == whole.shape[1]
    assert recipe.scaling == "peak" or np.allclose(last, whole[:, 20:], atol=1e-3)


def fitted(shape, dynamic=(), **keys):
    recipe = Features(**{"kind": "spectrum", "frame_length": 8} | keys)
    return FeatureInput(recipe, Tensor(name="x", dtype="float32", shape=shape, dynamic=dynamic))


@pytest.mark.parametrize(
    ("shape", "keys", "order"),
    [
        ((1, 4, 5), {}, (0, 1, 2)),
        ((1, 5, 4, 1), {}, (0, 2, 1)),
        ((1, 60), {"axes": 3}, (0, 1, 2)),
        ((1, 3, 20), {"axes": 3}, (0, 1, 2)),
        ((1, 5, 4, 3), {"axes": 3}, (2, 1, 0)),
        ((1, 5, 5), {"order": ("values", "frames")}, (0, 2, 1)),
        ((1, 5, 1), {"dynamic": (0, 2), "window": 32}, (0, 2, 1)),
    ],
)
def test_features_follow_the_inputs_shape(shape, keys, order):
    features = fitted(shape, **keys)
    signal = np.random.default_rng(0).normal(size=(keys.get("axes", 1), features.window))
    spectra = abs(np.fft.rfft(signal.reshape(len(signal), -1, 8) * np.hanning(9)[:8])) ** 2
    np.testing.assert_allclose(features.inputs(signal, 0, None).ravel(), spectra.transpose(order).ravel(), 1e-3)


@pytest.mark.parametrize(
    ("shape", "keys", "cause"),
    [
        ((1, 5, 5), {}, "Add `features.order`"),
        ((1, 10, 2), {}, r"\[4, 5\], but the model takes \[1, 10, 2\]"),
        ((1, 21), {}, r"\[4, 5\], but the model takes \[1, 21\]"),
        ((1, 4, 5), {"order": ("values", "frames")}, r"\[5, 4\], but"),
        ((1, 1, 5), {"dynamic": (1,)}, "Add `features.window`"),
        ((1, 5), {"std": (1.0, 2.0)}, "one number, or 5"),
    ],
)
def test_a_recipe_that_does_not_fill_the_input_is_refused(shape, keys, cause):
    with pytest.raises(InferenceError, match=cause):
        fitted(shape, **keys)


@pytest.mark.parametrize(
    "change",
    [
        {"high_hz": 8001},
        {"fft_length": 256},
        {"hop": 500},
        {"window": 400},
        {"coefficients": 41},
        {"std": (1.0, 0.0)},
        {"order": ("frames", "frames")},
        {"sample_rate_hz": None},
    ],
)
def test_a_recipes_own_mistake_names_its_key(change):
    assert not any([*recipe_faults(preset, None)] for preset in PRESETS)
    assert [key for key, _ in recipe_faults(replace(PRESETS["mlperf_kws"], **change), None)] == [*change]
    assert [key for key, _ in recipe_faults(replace(MICRO, log="ln"), 8000)] == ["log", "sample_rate_hz"]


def test_the_page_on_features_has_each_preset_and_each_key():
    presets, others = (
        msgspec.convert(yaml.safe_load(text), dict[str, Features]) for text in examples("reference/features.md", "yaml")
    )
    assert presets == PRESETS and not any([*recipe_faults(recipe, None)] for recipe in others.values())
    rows = dict(re.findall(r"^\| `(\w+)` \|([^|]*)\|", page("reference/features.md").split("## Keys")[1], re.MULTILINE))
    assert [*rows] == [*Features.__struct_fields__]
    for field in msgspec.structs.fields(Features):
        assert field.required or field.default is None or yaml.safe_load(rows[field.name].strip(" `")) == field.default

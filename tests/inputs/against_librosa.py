"""Recipes against librosa itself, which takes too long to start for the quick tests. `make test-sound` runs it."""

import librosa
import msgspec
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from inferd.inputs.spectra import FrontEnd
from inferd.manifest.features import Features
from tests.support.docs import examples


def noise(length):
    return (np.random.default_rng(length).normal(0, 0.1, length) * np.linspace(0, 1, length) ** 4).astype("f4")


def test_the_documented_recipe_is_librosas_default():
    recipe = msgspec.convert(yaml.safe_load(examples("reference/features.md", "yaml")[1])["librosa"], Features)
    signal = noise(recipe.window)
    theirs = librosa.feature.mfcc(y=signal, sr=22050, n_mfcc=20)
    np.testing.assert_allclose(FrontEnd(recipe)(signal[None])[0].T, theirs, atol=0.01)


@pytest.mark.filterwarnings("ignore:Empty filters")
@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(
    st.sampled_from([(512, 512), (512, 400), (400, 400), (255, 255), (512, 255), (255, 200)]),
    st.sampled_from([100, 160, 256]),
    st.sampled_from(["none", "zeros", "reflect"]),
    st.sampled_from(["hann", "hamming"]),
    st.sampled_from([1, 2]),
    st.tuples(st.booleans(), st.booleans(), st.booleans(), st.sampled_from([None, 40.0])),
    st.integers(3000, 3400),
)
def test_log_mel_is_librosas(lengths, hop, padding, taper, power, choices, samples):
    (fft_length, length), (htk, peaks, relative, range_db), signal = lengths, choices, noise(samples)
    length = fft_length if padding == "none" else length
    bands = librosa.feature.melspectrogram(
        y=signal,
        sr=16000,
        n_fft=fft_length,
        win_length=length,
        hop_length=hop,
        window=taper,
        center=padding != "none",
        pad_mode="reflect" if padding == "reflect" else "constant",
        power=power,
        n_mels=32,
        fmin=50,
        fmax=7000,
        htk=htk,
        norm=None if peaks else "slaney",
    )
    to_db = librosa.power_to_db if power == 2 else librosa.amplitude_to_db
    recipe = Features(
        kind="log_mel",
        sample_rate_hz=16000,
        fft_length=fft_length,
        frame_length=length,
        frame_hop=hop,
        taper=taper,
        padding=padding,
        power=power,
        bands=32,
        low_hz=50,
        high_hz=7000,
        mel="htk" if htk else "slaney",
        triangles="hz" if peaks else "unit_area",
        relative=relative,
        range_db=range_db,
    )
    theirs = to_db(bands, ref=np.max if relative else 1.0, amin=1e-10, top_db=range_db)
    np.testing.assert_allclose(FrontEnd(recipe)(signal[None])[0].T, theirs, atol=0.01)

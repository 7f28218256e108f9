"""A sound model's own Fourier transform, respelled."""

import numpy as np
import pytest

import inferd
from inferd.formats import describe
from inferd.optimize import trial
from inferd.optimize.spectra import spectrum_by_products
from inferd.optimize.tflite import read
from tests.support.data import real
from tests.support.tflite_graph import Graph

YAMNET = "models/audio/yamnet_audio_classifier_with_metadata.tflite"


def spectrum(shape, lengths):
    graph, bins = Graph(), [*shape[:-2], lengths[0], lengths[1] // 2 + 1]
    transform = graph.op("RFFT2D", [graph.input("x", shape), graph.constant(lengths, "int32")], bins, "complex64")
    graph.output(graph.op("COMPLEX_ABS", [transform], bins))
    return read(graph.bytes())


@pytest.mark.parametrize("length", [2**power for power in range(4, 13)])
@pytest.mark.parametrize("front", [(), (7,), (2, 3)])
def test_the_magnitudes_are_numpys(length, front):
    graph = spectrum([*front, 1, length], [1, length])
    assert spectrum_by_products(graph) and not graph.part(graph.inputs, graph.outputs).named("RFFT2D")
    frames = np.random.default_rng(length).standard_normal((*front, 1, length), np.float32)
    run, expected = trial.Variant(graph), np.abs(np.fft.rfft(frames.astype(float)))
    assert np.abs(run([frames])[0] - expected).max() < 2e-6 * expected.max()
    assert not run([np.zeros_like(frames)])[0].any()


@pytest.mark.parametrize(("shape", "lengths"), [([3, 1, 400], [1, 512]), ([3, 2, 64], [2, 64]), ([3, 1, 8], [1, 8])])
def test_any_other_transform_is_left_alone(shape, lengths):
    assert not spectrum_by_products(spectrum(shape, lengths))


@pytest.mark.usefixtures("always_faster")
def test_yamnet_hears_what_the_file_hears_and_as_tensors_it_is_the_file():
    with inferd.load(real(YAMNET)) as ours, inferd.load(real(YAMNET), optimize=False) as theirs:
        assert (ours._model.info.optimized, theirs._model.info.optimized) == (True, False)
        for name in ("speech.wav", "meow_16k.wav", "noise_1000ms.wav", "yes_1000ms.wav"):
            a, b = (model.infer(real(f"audio/{name}"), outputs=[0])["outputs"].popitem()[1] for model in (ours, theirs))
            assert np.abs(a - b).max() <= 0.05 and a.max() > 0.3
    with inferd.load(real(YAMNET), task="tensors") as plain:
        assert not plain._model.info.optimized


def test_only_a_size_that_comes_with_a_request_can_grow():
    def grows(margins):
        graph = Graph()
        graph.output(graph.op("PAD", [graph.input("x", [1, 4]), margins(graph)], [1, 6]))
        return describe(graph.bytes()).grows

    assert not grows(lambda graph: graph.constant([[0, 0], [1, 1]], "int32"))
    assert grows(lambda graph: graph.input("margins", [2, 2], "int32"))

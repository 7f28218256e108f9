from array import array

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferd.core.jobs import Form
from inferd.core.model_info import ModelInfo, TensorInfo
from inferd.core.signals import FLOAT, MU_LAW, Encoding, SignalInput
from inferd.errors import SetupError
from inferd.files.signals import wav_file, window_file
from inferd.inputs.tensors import to_array
from inferd.manifest.streams import StreamSpec
from inferd.protocol.requests import read_request
from inferd.streams.feeds.signals import Sound
from inferd.streams.feeds.windows import LONGEST_BURST_S, MOST_WAITING_BYTES, PATIENCE_S, Windows, windowing_for
from tests.support.sound import wav

quick = settings(derandomize=True, deadline=None, database=None, max_examples=80)


def windowing(shape, rate_hz=None, signal=None, **keys):
    signal = signal or (SignalInput(shape[0], shape[0]) if rate_hz else None)
    takes = "audio" if rate_hz and signal.axes == 1 else "tensors"
    tensors = (TensorInfo("x", "float32", shape),)
    info = ModelInfo(task="tensors", inputs=tensors, takes=takes, sample_rate_hz=rate_hz, signal=signal)
    return windowing_for(StreamSpec(source="mqtt:a", model="m", **keys), info)


def values_of(payload):
    return to_array(read_request(Form.WINDOW, payload).inputs[0], "x").tolist()


@quick
@given(
    st.integers(1, 9),
    st.integers(1, 12),
    st.lists(st.tuples(st.integers(1, 20), st.floats(0, 1), st.integers(0, 5)), max_size=12),
)
def test_each_window_is_taken_whole_and_fresh_or_counted_as_skipped(length, hop, script):
    windows, total, now, passed, ends = Windows(length, hop), 0, 0.0, 0, []
    for size, elapsed_s, takes in [*script, (1, 0, 1000)]:
        passed += windows.add(bytes(range(total, total + size)), now)
        ends.append((total + size, now))
        total, now = total + size, now + elapsed_s
        for _ in range(takes):
            if windows:
                window, _, number, skipped = windows.take(now)
                start = (passed + skipped) * hop
                assert window == bytes(range(start, start + length)) and number == passed + skipped
                arrived = next(at for end, at in ends if end >= start + length)
                assert now - arrived <= PATIENCE_S or not windows
                assert not skipped or now > PATIENCE_S
                passed += skipped + 1
    assert passed == len(range(0, total - length + 1, hop))


def test_a_burst_of_any_size_is_bounded():
    windows = Windows(1000, 1000)
    assert windows.add(bytes(20_000_000), 0) + len(windows) == 20_000 and len(windows) <= MOST_WAITING_BYTES / 1000 + 1


def test_sound_is_cut_by_time_whatever_its_rate_and_wrapping():
    sound = Sound(windowing((16000,), 16000, sample_rate_hz=8000, hop=2000))
    assert sound.parse(b"\1\0").data == b"\1\0" and sound.span() == (16000, 4000)
    assert sound.parse(wav([1, 2], 48000, 2)).data == b"\1\0\2\0" and sound.span() == (192_000, 48_000)
    assert window_file(sound.request(b"\1\0\2\0")) == (wav([1, 2], 48000, 2), "audio/wav")
    assert [sound.parse(bad).bad for bad in (b"odd", wav([1], 8000)[:30], wav([1], 10), wav([], 8000))] == [1] * 4
    bare = Sound(windowing((1, 2), sample_rate_hz=8000))
    assert values_of(bare.request(array("h", [16384, -32768]).tobytes())) == [0.5, -1]


@pytest.mark.parametrize(
    ("encoding", "data", "fed"),
    [
        (Encoding(FLOAT, 4, 2, 8000), array("f", [0.5, 0, -1, -1]).tobytes(), [0.25, -1]),
        (Encoding(MU_LAW, 1, 1, 8000), b"\x80\xff", [32124 / 32768, 0]),
    ],
)
def test_a_stream_takes_the_wav_files_that_a_request_does(encoding, data, fed):
    sound = Sound(windowing((1, 2), sample_rate_hz=8000))
    assert sound.parse(wav_file(encoding, data)) == (data, 0, None) and sound.span() == (len(data), len(data))
    assert values_of(sound.request(data)) == fed


def times(windows, now):
    return [round(windows.take(now).at, 3) for _ in range(len(windows))]


def test_each_window_of_a_message_has_its_own_time():
    paced, unpaced = Windows(10, 10, bytes_a_second=20), Windows(10, 10)
    paced.add(bytes(35), 100)
    unpaced.add(bytes(30), 100)
    assert (times(paced, 100), times(unpaced, 100)) == ([98.75, 99.25, 99.75], [99.998, 99.999, 100])
    paced.add(bytes(15), 103)
    unpaced.add(bytes(30), 103)
    assert (times(paced, 103), times(unpaced, 103)) == ([102.5, 103], [101, 102, 103])


@quick
@given(st.sampled_from([0, 50]), st.lists(st.tuples(st.integers(1, 90), st.floats(0.02, 3)), min_size=1, max_size=9))
def test_times_only_go_forward_and_never_pass_the_present(bytes_a_second, messages):
    windows, now, seen = Windows(10, 5, bytes_a_second), 0.0, []
    for size, gap_s in messages:
        windows.add(bytes(size), now := now + gap_s)
        seen += [windows.take(now).at for _ in range(len(windows))]
        assert max(seen, default=0) <= now + 0.0011
    assert (np.diff(seen) > 0).all()


def test_sound_that_comes_in_a_burst_has_as_long_as_it_lasts():
    def skipped(messages, now):
        windows = Windows(10, 10, bytes_a_second=100)
        return sum(windows.add(bytes(100), 0) for _ in range(messages)) + windows.take(now).skipped

    assert skipped(5, PATIENCE_S + 0.9) == 0 and skipped(5, PATIENCE_S + 2.1) == 20
    assert skipped(50, PATIENCE_S + LONGEST_BURST_S + 0.1) == 499


def test_a_streams_keys_are_fitted_to_a_models_features():
    keywords, shaking = SignalInput(16000, 16000, 1, 320), SignalInput(256, 256, 3, 256)
    assert windowing((1,), 16000, keywords, hop=12000, sample_rate_hz=48000).hop == 3840
    assert windowing((1,), 16000, keywords, hop=1, window=16000).hop == 320
    for signal, keys, cause in (
        (keywords, {"window": 8000}, "windows of 16000 samples"),
        (shaking, {"fields": ("x", "y")}, "3 axes"),
        (shaking, {}, "Add `fields`"),
        (shaking, {"fields": ("x", "y", "z"), "sample_rate_hz": 100}, "16000 readings a second"),
        (SignalInput(0, 0), {}, "Add `window`"),
    ):
        with pytest.raises(SetupError, match=cause):
            windowing((1,), 16000, signal, **keys)

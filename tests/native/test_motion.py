"""The motion gate passes a small moving thing, and neither noise, flicker nor slowly changing light."""

import io

import numpy as np
import pytest
from PIL import Image

from inferd._native import MotionGate
from tests.native.references import encode, scene

STILL = scene(640, 360)[..., 0] * 0.6 + np.indices((360, 640)).sum(0) // 9 % 2 * 30
NOISE = np.random.default_rng(0).standard_normal((460, 640), np.float32)


def verdicts(frames, noise=4):
    """What the gate says of each frame after the first, which always passes."""
    gate = MotionGate()
    noisy = ((frame + noise * NOISE[n * 7 % 100 :][:360]).clip(0, 255) for n, frame in enumerate(frames))
    first, *rest = (gate.moved(frame.astype(np.uint8), 640, 360, 640) for frame in noisy)
    assert first
    return rest


def with_thing(left, side=12):
    frame = STILL.copy()
    frame[100 : 100 + side, left : left + side] += 50
    return frame


@pytest.mark.parametrize("noise", [0, 4, 15])
def test_sensor_noise_is_not_motion(noise):
    assert not any(verdicts([STILL] * 20, noise))


def test_slow_light_and_flicker_are_not_motion():
    assert not any(verdicts(STILL * (1 + n / 150) + n % 2 * 5 for n in range(25)))


def test_changing_compression_is_not_motion():
    files = (encode(STILL.astype(np.uint8), quality=quality) for quality in (90, 30, 60, 25, 80))
    assert not any(verdicts(np.asarray(Image.open(io.BytesIO(file))) for file in files))


def test_a_trembling_camera_is_not_motion():
    frame = STILL + (np.arange(640) // 100 % 2) * 90
    assert not any(verdicts([frame, (frame + np.roll(frame, 1, 1)) / 2] * 3, noise=1))


def test_a_small_thing_is_motion_while_it_comes_moves_and_goes():
    frames = [STILL, with_thing(50), with_thing(56), with_thing(62), with_thing(62), with_thing(62), STILL]
    assert verdicts(frames) == [True, True, True, False, False, True]


def test_a_change_too_slow_to_see_between_frames_adds_up():
    assert any(verdicts(STILL + (with_thing(50) - STILL) * n / 50 for n in range(25)))


def test_a_light_switched_on_or_a_turned_camera_is_motion():
    assert verdicts([STILL, STILL + 50, STILL + 50, STILL[:, ::-1] + 50]) == [True, False, True]


def test_row_padding_is_ignored_and_a_new_size_starts_afresh():
    gate, rng = MotionGate(), np.random.default_rng(0)
    frames = [np.hstack([np.zeros((40, 50), np.uint8), rng.integers(0, 256, (40, 14), np.uint8)]) for _ in range(2)]
    assert [gate.moved(frame, 50, 40, 64) for frame in frames] == [True, False]
    assert gate.moved(frames[0], 40, 40, 64)

"""Pictures of any origin land in a tensor where, and as, a numpy reference puts them."""

import io
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from inferd import _native
from inferd.core.jobs import Frame
from inferd.errors import InferenceError
from inferd.inputs.pictures import PictureInput
from tests.native.references import bilinear, difference, encode, fitted, quick, scene

sides = st.integers(1, 70)


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@quick
@given(sides, sides, sides, sides, st.integers(1, 8), st.sampled_from(["L", "RGB"]), st.sampled_from([1, 3]))
def test_stretching_is_plain_bilinear_in_every_orientation(w, h, width, height, orientation, mode, channels):
    file = encode(noise(h, w, 3), "PNG", mode, orientation)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    expected = bilinear(upright.convert("RGB"), width, height)
    if channels == 1:
        expected = expected @ [[0.299], [0.587], [0.114]]
    out, geometry = fitted(file, width, height, channels)
    assert (geometry.width, geometry.height, geometry.orientation) == (*upright.size, orientation)
    assert difference(out, expected).max() <= 1.51


@quick
@given(st.integers(1, 150), st.floats(1, 14), st.integers(0, 5), st.sampled_from(["L", "RGB"]), st.sampled_from([3, 4]))
def test_a_row_is_bilinear_from_its_own_size_to_many_times_that(width, times, spare, mode, channels):
    for w in (width, round(width * times) + spare):
        file = encode(noise(5, w, 3), "PNG", mode)
        out, _ = fitted(file, width, 5, channels)
        assert difference(out[..., :3], bilinear(Image.open(io.BytesIO(file)).convert("RGB"), width, 5)).max() <= 1.01
        assert (out[..., 3:] == 255).all()


@quick
@given(st.integers(1, 8), st.integers(0, 19), st.integers(0, 19), st.integers(1, 20), st.integers(1, 20))
def test_a_crop_is_the_same_as_cutting_first(orientation, left, top, width, height):
    file = encode(noise(40, 50, 3), "PNG", orientation=orientation)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    crop = tuple(np.divide([left, top, left + width, top + height], upright.size * 2))
    out, geometry = fitted(file, 17, 13, crop=crop)
    assert difference(out, bilinear(np.asarray(upright)[top:, left:][:height, :width], 17, 13)).max() <= 1.01
    assert geometry.box((0, 0, 1, 1)) == pytest.approx(crop)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_letterbox_has_grey_bars_and_maps_back(orientation, planar):
    pixels = noise(30, 60, 3)
    stored = np.rot90(pixels, {1: 0, 3: 2, 6: 1}[orientation])
    out, geometry = fitted(encode(stored, "PNG", orientation=orientation), 60, 61, resize="letterbox", planar=planar)
    expected = np.pad(pixels, ((15, 16), (0, 0), (0, 0)), constant_values=114)
    assert np.array_equal(out.transpose(1, 2, 0) if planar else out, expected)
    assert geometry.window(60, 61) == (0, 15, 60, 45)
    assert geometry.box((0.25, 30 / 61, 2, 1)) == pytest.approx((0.25, 0.5, 1, 1))


def test_resizing_by_crop_keeps_the_middle():
    pixels = noise(30, 60, 3)
    out, geometry = fitted(encode(pixels, "BMP"), 30, 30, resize="crop")
    assert np.array_equal(out, pixels[:, 15:45])
    assert geometry.box((0, 0, 1, 1)) == pytest.approx((0.25, 0, 0.75, 1))


def test_an_empty_crop_is_one_pixel_and_a_senseless_one_is_refused():
    pixels = noise(9, 9, 3)
    assert (fitted(encode(pixels, "BMP"), 4, 4, crop=(1, 1, 1, 1))[0] == pixels[-1, -1]).all()
    for crop in [(0.9, 0, 0.1, 1), (0, 0, float("nan"), 1)]:
        with pytest.raises(InferenceError, match="crop must be"):
            fitted(encode(pixels, "BMP"), 4, 4, crop=crop)


@pytest.mark.parametrize(
    ("dtype", "options", "expected"),
    [
        (np.uint8, {"quant": (0.5, 9)}, lambda x: x),
        (np.int8, {"quant": (0.5, 9)}, lambda x: x - 128),
        (np.float32, {}, lambda x: x),
        (np.float32, {"mean": (10, 20, 30), "std": (2, 4, 8)}, lambda x: (x - [10, 20, 30]) / [2, 4, 8]),
        (np.int8, {"mean": 100, "std": 4, "quant": (0.125, 3)}, lambda x: np.clip((x - 100) * 2 + 3, -128, 127)),
        (np.uint8, {"std": 255, "quant": (1 / 255, 0)}, lambda x: x),
    ],
)
def test_levels_are_normalised_and_quantised(dtype, options, expected):
    pixels = noise(20, 37, 3)
    out, _ = fitted(encode(pixels, "BMP"), 37, 20, dtype=dtype, **options)
    assert np.array_equal(out, expected(pixels.astype(float)))


def test_rgba_is_opaque_even_in_the_bars():
    pixels = noise(4, 8, 3)
    out, _ = fitted(encode(pixels, "BMP"), 8, 8, 4, resize="letterbox")
    assert np.array_equal(out[2:6, :, :3], pixels)
    assert (out[..., 3] == 255).all()


@pytest.mark.parametrize("options", [{"std": 0}, {"mean": (1, 2)}, {"dtype": np.int64}, {"channels": 2}])
def test_an_input_that_cannot_take_pictures_is_the_operators_fault(options):
    with pytest.raises(InferenceError) as caught:
        PictureInput(8, 8, **{"channels": 3, "dtype": np.float32, **options})
    assert caught.value.status == "model_error"


def write_frame(path, rgb, full_range=False, bt709=False):
    red, blue = (0.2126, 0.0722) if bt709 else (0.299, 0.114)
    height, width = rgb.shape[:2]
    y = rgb @ [red, 1 - red - blue, blue]
    chroma = np.stack([(rgb[..., 2] - y) / (2 - 2 * blue), (rgb[..., 0] - y) / (2 - 2 * red)])
    chroma = np.pad(chroma, ((0, 0), (0, height % 2), (0, width % 2)), "edge")
    chroma = chroma.reshape(2, (height + 1) // 2, 2, -1, 2).mean((2, 4))
    planes = (y, chroma + 128) if full_range else (y * 219 / 255 + 16, chroma * 224 / 255 + 128)
    path.write_bytes(bytes(5000) + b"".join(np.rint(plane).astype(np.uint8).tobytes() for plane in planes))
    return Frame(path=str(path), offset=5000, width=width, height=height, full_range=full_range, bt709=bt709)


@pytest.mark.parametrize("bt709", [False, True])
@pytest.mark.parametrize("full_range", [False, True])
def test_video_frames_get_their_colours_back(tmp_path, full_range, bt709):
    rgb = scene(321, 181)
    frame = write_frame(tmp_path / "ring", rgb, full_range, bt709)
    out, grey = np.empty((50, 60, 3), np.uint8), np.empty((50, 60), np.uint8)
    PictureInput(60, 50, 3, np.uint8).from_frame(msgspec.msgpack.encode(frame), out)
    PictureInput(60, 50, 1, np.uint8).from_frame(frame, grey)
    assert difference(out, bilinear(rgb, 60, 50)).max() < 4  # a level of chroma is two of blue
    assert difference(grey, out @ ([0.2126, 0.7152, 0.0722] if bt709 else [0.299, 0.587, 0.114])).max() < 1.5


def test_a_replaced_ring_is_read_afresh_and_never_stays_mapped(tmp_path):
    ring, out, door = tmp_path / "ring", np.empty((4, 4, 3), np.uint8), PictureInput(4, 4, 3, np.uint8)
    for level in (0, 255):
        frame = write_frame(ring, np.full((8, 8, 3), level))
        door.from_frame(frame, out)
        assert (out == level).all()
        assert str(ring) not in Path("/proc/self/maps").read_text()
        ring.unlink()
    for spoil in (lambda: None, lambda: ring.write_bytes(bytes(5010))):
        spoil()
        with pytest.raises(InferenceError) as caught:
            door.from_frame(frame, out)
        assert caught.value.status == "unavailable"


@pytest.mark.parametrize(("width", "height"), [(2, 2), (38, 6), (130, 4)])
def test_planes_for_an_encoder_are_those_of_bt_601(width, height):
    pixels = np.random.default_rng(0).choice([0, 255, *range(256)], (height, width, 4)).astype(np.uint8)
    red, green, blue, _ = np.moveaxis(pixels / 255, 2, 0)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    chroma = [(blue - luma) / 1.772, (red - luma) / 1.402]
    halved = [128 + 224 * each.reshape(height // 2, 2, -1, 2).mean((1, 3)) for each in chroma]
    _native.to_planes(pixels, width, height, planes := np.empty(width * height * 3 // 2, np.uint8))
    assert np.abs(planes - np.concatenate([16 + 219 * luma, *halved], None)).max() < 0.52

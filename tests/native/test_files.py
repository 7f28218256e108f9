"""Picture files as cameras send them decode as Pillow decodes them, and broken ones say what is wrong."""

import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from inferd.errors import InferenceError
from tests.native.references import bilinear, difference, encode, fitted, quick, scene
from tests.support.data import real

SCENE = scene(328, 250)
JPEG = encode(SCENE, quality=90)
KINDS = {
    "420": {},
    "422": {"subsampling": 1},
    "444": {"subsampling": 0},
    "own tables": {"optimize": True},
    "restarts": {"restart_marker_blocks": 3},
    "progressive": {"progressive": True},
    "grey": {"mode": "L"},
    "cmyk": {"mode": "CMYK"},
    "rgb": {"keep_rgb": True, "subsampling": 0},
}


def by_pillow(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if image.mode == "I;16":
        image = Image.fromarray((np.asarray(image) // 256).astype(np.uint8))
    return image.convert("RGBA").convert("RGB")


def refusal(payload, status="bad_request", size=32, **options):
    with pytest.raises(InferenceError) as caught:
        fitted(payload, size, size, **options)
    assert caught.value.status == status
    return str(caught.value)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_jpeg_decodes_at_every_scale(kind):
    file = encode(SCENE, quality=95, **KINDS[kind])
    full = by_pillow(file)
    for width, height in [(w, h) for w in (20, 80, 160) for h in (15, 60, 120)] + [(328, 250), (400, 30)]:
        expected = bilinear(full, width, height)
        assert difference(fitted(file, width, height)[0], expected).mean() < 1.6
        assert difference(fitted(file, width, height, 1)[0][..., 0], expected @ [0.299, 0.587, 0.114]).mean() < 1


@quick
@given(st.sampled_from([1, 2, 4]), st.sampled_from([1, 2, 4]), st.integers(5, 100), st.booleans(), st.integers(0, 5))
def test_reduced_decoding_keeps_each_blocks_low_frequencies(across, down, quality, optimize, restarts):
    """Noise fills blocks to their last coefficient and uses the longest codes, where a skip is likeliest to slip."""
    pixels = np.random.default_rng(quality).integers(70, 186, (48, 64), np.uint8)
    file = encode(pixels, quality=quality, optimize=optimize, restart_marker_blocks=restarts)

    def shrink(side):
        def waves(points):
            return np.cos(np.outer(np.arange(side), np.arange(points) + 0.5) * np.pi / points)

        return waves(side).T @ np.diag([1 / 8] + [1 / 4] * (side - 1)) @ waves(8)

    blocks = np.asarray(Image.open(io.BytesIO(file)), float).reshape(6, 8, 8, 8)
    reduced = np.einsum("ay,iyjx,bx->iajb", shrink(down), blocks, shrink(across)).reshape(6 * down, 8 * across)
    size = 6 * across, 4 * down  # for which blocks of just that shape are decoded
    assert difference(fitted(file, *size, 1)[0][..., 0], bilinear(reduced, *size)).max() < 2


@quick
@given(st.sampled_from(list(KINDS)), st.integers(1, 8), st.integers(0, 5), st.integers(0, 5), st.integers(8, 130))
def test_a_jpegs_crop_is_taken_from_the_upright_picture(kind, orientation, x, y, size):
    file = encode(SCENE[:240, :320], orientation=orientation, quality=95, **KINDS[kind])
    upright, crop = by_pillow(file), (x / 10, y / 10, x / 10 + 0.5, y / 10 + 0.5)
    fitted(encode(255 - SCENE), 300, 200)  # so that rows left undecoded would not be right by luck
    out, geometry = fitted(file, size, size, crop=crop)
    assert (geometry.width, geometry.height) == upright.size
    part = upright.crop(tuple(np.rint(np.multiply(crop, upright.size * 2))))
    assert difference(out, bilinear(part, size, size)).mean() < 2


def without_huffman_tables(file):
    while (at := file.find(b"\xff\xc4")) >= 0:
        file = file[:at] + file[at + 2 + int.from_bytes(file[at + 2 : at + 4]) :]
    return file


@pytest.mark.parametrize("size", [30, 100, 300])
def test_what_cameras_add_or_leave_out_changes_nothing(size):
    expected = fitted(JPEG, size, size)[0]
    broken_exif = b"\xff\xe1\x00\x10Exif\0\0II*\0\xff\xff\xff\xff"
    for file in [
        JPEG + bytes(5000),
        JPEG + b"\r\n--boundary\r\n",
        JPEG + JPEG[:900],
        JPEG[:-2] + b"\xff\xff\xff\xd9",
        JPEG[:2] + broken_exif + JPEG[2:],
        without_huffman_tables(JPEG),
        memoryview(b"x" + JPEG)[1:],
    ]:
        fitted(encode(SCENE, optimize=True), size, size)  # another camera's tables must not linger
        assert np.array_equal(fitted(file, size, size)[0], expected)


def test_ycck_is_cmyk_with_its_inks_as_luma_and_chroma():
    stored = np.dstack([Image.fromarray(SCENE).convert("YCbCr"), np.full(SCENE.shape[:2], 200, np.uint8)])
    file = io.BytesIO()
    Image.frombytes("CMYK", (328, 250), (255 - stored).tobytes()).save(file, "JPEG", quality=95)
    ycck = bytearray(file.getvalue())
    ycck[ycck.index(b"Adobe") + 11] = 2
    assert difference(fitted(bytes(ycck), 328, 250)[0], by_pillow(ycck)).mean() < 1


def test_every_sample_picture_matches_pillow():
    paths = [path for path in sorted(real("images").rglob("*.*")) if path.is_file()]
    assert len(paths) > 50
    for path in paths:
        file = path.read_bytes()
        expected = by_pillow(file)
        out, geometry = fitted(file, *expected.size)
        assert (geometry.width, geometry.height) == expected.size, path
        is_jpeg = file.startswith(b"\xff\xd8")
        assert difference(out[::3, ::3], np.asarray(expected)[::3, ::3]).mean() <= (1 if is_jpeg else 0), path
        if is_jpeg and min(expected.size) > 400:
            small = expected.resize((expected.width // 4, expected.height // 4), Image.Resampling.LANCZOS)
            plain = expected.transform(small.size, Image.Transform.EXTENT, (0, 0, *expected.size), Image.BILINEAR)
            assert difference(fitted(file, *small.size)[0], small).mean() < difference(plain, small).mean() + 1.5, path


def test_all_eight_orientations_match_their_upright_twin():
    results = [fitted(real(f"images/exif/Landscape_{n}.jpg").read_bytes(), 300, 200) for n in range(1, 9)]
    for out, geometry in results:
        assert (geometry.width, geometry.height) == (1800, 1200)
        assert difference(out, results[0][0]).mean() < 4


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "I;16"])
def test_no_pixel_format_breaks_the_input_shape(mode):
    pixels = SCENE[:40, :50]
    file = encode(pixels[..., 0].astype(np.uint16) * 257, "PNG") if mode == "I;16" else encode(pixels, "PNG", mode)
    assert np.array_equal(fitted(file, 50, 40)[0], by_pillow(file))


@pytest.mark.parametrize(
    ("payload", "words"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE HTML><title>401</title>", "HTML page"),
        (b"<html><body>Unauthorized", "HTML page"),
        (b"\0\1\2\3", "not a JPEG, PNG"),
        (encode(SCENE[:8, :8], "TIFF"), "not a JPEG, PNG"),
        (b"\xff\xd8\xff\xd9", "JPEG is damaged"),
    ],
    ids=["empty", "doctype", "html", "bytes", "tiff", "no picture"],
)
def test_what_is_no_picture_is_named(payload, words):
    assert words in refusal(payload)


@pytest.mark.parametrize("size", [20, 300])
@pytest.mark.parametrize("kind", KINDS)
def test_half_a_jpeg_is_an_error_that_says_so(kind, size):
    file = encode(SCENE, **KINDS[kind])
    half = file[: len(file) // 2]
    for payload in (file[:3], file[:100], half, half + bytes(len(file)), half + b"\xff\xd9", file[:-9]):
        assert "JPEG is cut short" in refusal(payload, size=size)
    assert "JPEG is cut short" in refusal(half, size=size, crop=(0, 0, 1, 0.1))


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "BMP", "GIF"])
def test_half_of_any_other_file_is_too(kind):
    file = encode(SCENE[:60, :60], kind)
    for length in (14, len(file) // 2):
        assert f"{kind} is cut short" in refusal(file[:length])


def test_a_picture_past_the_limit_is_refused_from_its_header():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    at = JPEG.index(b"\xff\xc0") + 5
    side = (60000).to_bytes(2, "little")
    for header in [
        JPEG[:at] + struct.pack(">HH", 60000, 60000) + JPEG[at + 4 : 700],
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">IIB4x", 60000, 60000, 8)) + chunk(b"IDAT"),
        b"GIF89a" + side * 2,
        b"RIFF\0\0\0\0WEBPVP8X" + bytes(8) + (59999).to_bytes(3, "little") * 2,
        b"BM" + struct.pack("<I4xIIiiHH24x", 0, 54, 40, 60000, 60000, 1, 24),
    ]:
        assert "60000 x 60000" in refusal(header, "too_large")
    assert "max_megapixels" in refusal(JPEG, "too_large", max_megapixels=0.08)


@pytest.mark.parametrize(("subsampling", "channels"), [(0, 3), (2, 1)])
@pytest.mark.parametrize("quality", [20, 75, 98])
def test_a_thumbnail_of_a_progressive_jpeg_is_that_of_its_baseline_twin(quality, subsampling, channels):
    twins = [encode(SCENE, quality=quality, subsampling=subsampling, progressive=it) for it in (False, True)]
    assert np.array_equal(*(fitted(file, 20, 15, channels)[0] for file in twins))


@quick
@given(st.floats(0.15, 0.8))
def test_a_progressive_jpeg_that_is_cut_in_a_scan_which_a_thumbnail_skips_is_still_refused(share):
    file = encode(SCENE, quality=90, progressive=True)
    start = file.index(b"\xff\xda", file.index(b"\xff\xda") + 2)
    end = start + round(share * (file.index(b"\xff\xc4", start) - start))
    assert "cut short" in refusal(file[:end] + b"\xff\xd9", size=16)


def test_a_jpeg_of_endless_scans_is_refused():
    file = encode(SCENE, progressive=True)
    first = file.index(b"\xff\xda")
    scan = file[first : file.index(b"\xff\xc4", first)]
    assert "more than 100 scans" in refusal(file[:first] + scan * 200 + b"\xff\xd9")


def test_threads_do_not_share_working_memory():
    jobs = [(encode(SCENE, **options), size, size) for options in KINDS.values() for size in (30, 100, 260)]
    alone = [fitted(*job)[0] for job in jobs]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda job: fitted(*job)[0], jobs * 3))
    assert all(map(np.array_equal, together, alone * 3))

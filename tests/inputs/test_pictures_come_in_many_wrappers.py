import base64
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from inferd.errors import InferenceError
from inferd.files.pictures import unwrapped
from tests.native.references import encode, fitted, quick, scene
from tests.native.test_files import JPEG, KINDS, SCENE, refusal


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "GIF"])
def test_base64_and_data_urls_are_pictures(kind):
    file = encode(SCENE[:40, :41], kind)
    letters = base64.b64encode(file)
    for text in [
        letters,
        base64.encodebytes(file).replace(b"\n", b"\r\n"),
        base64.urlsafe_b64encode(file).rstrip(b"="),
        b"\xef\xbb\xbf " + letters + b"\n",
        json.dumps(letters.decode()).encode(),
        memoryview(b"data:image/x;base64," + letters),
    ]:
        assert np.array_equal(fitted(text, 20, 20)[0], fitted(file, 20, 20)[0])
    assert "base64 is cut short or damaged" in refusal(letters[:50] + b"!" + letters[50:])


@quick
@given(st.sampled_from([b"", b"data:,", b"/9j/4AAQSkZJRgAB", b'"']), st.binary(max_size=40))
def test_any_bytes_are_unwrapped_or_refused(start, rest):
    try:
        assert len(unwrapped(start + rest)) <= len(start + rest)
    except InferenceError as error:
        assert error.status == "bad_request"


@pytest.mark.parametrize("size", [20, 300])
@pytest.mark.parametrize("kind", KINDS)
def test_a_jpeg_needs_neither_its_end_marker_nor_a_clean_start(kind, size):
    file = encode(SCENE, **KINDS[kind])
    for crop in (None, (0, 0.2, 1, 0.5)):
        whole = fitted(file, size, size, crop=crop)[0].astype(int)
        for damaged in (file[:-2], file[:-1], file[:-2] + bytes(900), b"\0" + file, b"\r\n" + file[:-2]):
            assert np.abs(fitted(damaged, size, size, crop=crop)[0] - whole).mean() < 1.5


def test_a_jpeg_that_stops_between_two_scans_is_cut_short():
    file = encode(SCENE, progressive=True)
    assert "cut short" in refusal(file[: file.rindex(b"\xff\xc4")])


@pytest.mark.parametrize(
    ("head", "words"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "a HEIC picture"),
        (base64.b64encode(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"), "a HEIC picture"),
        (b"\0\0\0\x1cftypavif\0\0\0\0", "an AVIF picture"),
        (b"\0\0\0\x20ftypisom", "a video"),
        (b"%PDF-1.7", "a PDF"),
        (b"\0\1\xfe", "save it as"),
        (b"camera offline", "'camera offline'"),
    ],
)
def test_a_file_of_another_kind_gets_a_sentence_for_a_person(head, words):
    assert words in refusal(head)
    assert "\\x" not in refusal(head)


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_an_animated_webp_gives_its_first_picture(mode, lossless):
    first, file = Image.fromarray(scene(40, 30)).convert(mode), io.BytesIO()
    first.putpixel((9, 9), (0, 0, 0, 200)[: len(mode)])
    first.save(file, "WEBP", save_all=True, append_images=[first.rotate(180)], lossless=lossless)
    assert np.array_equal(fitted(file.getvalue(), 40, 30)[0], Image.open(file).convert("RGB"))


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_blue_can_come_first_and_the_picture_lie_in_the_corner(dtype, planar):
    keys = {"dtype": dtype, "planar": planar, "resize": "corner", "fill": 7, "bgr": True}
    out, geometry = fitted(JPEG, 82, 100, **keys)
    out = out.transpose(1, 2, 0) if planar else out
    assert np.array_equal(out[:62, :, ::-1], fitted(JPEG, 82, 62)[0])
    assert (out[62:] == 7).all()
    assert geometry.point(0.5, 0.31) == pytest.approx((0.5, 0.5))

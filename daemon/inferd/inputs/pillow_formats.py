"""PNG, WebP, BMP and GIF, decoded to the packed pixels that the native fit takes."""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import BmpImagePlugin, GifImagePlugin, Image, ImageFile, PngImagePlugin

from inferd._native import PictureError, PictureTooLarge
from inferd.inputs import Array
from inferd.util.buffers import Payload

# Going straight to a format's reader keeps strangers' bytes from Pillow's other decoders.
_READERS: dict[str, type[ImageFile.ImageFile]] = {
    "PNG": PngImagePlugin.PngImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
    "GIF": GifImagePlugin.GifImageFile,
}
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, IndexError, TypeError, struct.error)
_ORIENTATION = 0x0112
_STRIP_PIXELS = 1 << 18  # converted at a time, so that no whole copy is made on the way
# What Pillow keeps for a pixel of each mode, and what the packed copy adds.
_BYTES_A_PIXEL = {"1": 2, "L": 2, "I;16": 3, "P": 5, "RGB": 4, "RGBA": 4}
_MOST_BYTES_A_PIXEL = 7


class Header(NamedTuple):
    width: int
    height: int
    needed_bytes: int
    decode: Callable[[], tuple[Array, int]]  # gives the pixels as [height, width, 1, 3 or 4], and the EXIF orientation


@contextmanager
def opened(payload: Payload, kind: str, max_pixels: int) -> Iterator[Header]:
    """A file's first picture, not yet decoded. Damage that shows within the block becomes a `PictureError`."""
    try:
        if kind == "GIF":  # its reader sets memory aside as soon as it opens
            _check_size(int.from_bytes(payload[6:8], "little"), int.from_bytes(payload[8:10], "little"), max_pixels)
        header = _webp_header(payload) if kind == "WEBP" else _header(_READERS[kind](io.BytesIO(payload)))
        _check_size(header.width, header.height, max_pixels)
        yield header
    except PictureTooLarge:
        raise
    except (*_DAMAGE, Image.DecompressionBombError) as error:
        raise PictureError(f"the {kind} is cut short or damaged ({error}); send the whole file") from None


def _check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise PictureTooLarge(width, height)


def _header(image: Image.Image) -> Header:
    needed = image.width * image.height * _BYTES_A_PIXEL.get(image.mode, _MOST_BYTES_A_PIXEL)
    return Header(*image.size, needed, partial(_decode, image))


def _webp_header(payload: Payload) -> Header:
    from inferd.inputs.webp import WebpFile

    file = WebpFile(memoryview(payload))

    def exif() -> Image.Exif:
        tags = Image.Exif()
        tags.load(file.exif)
        return tags

    width, height = file.size
    return Header(width, height, width * height * file.bytes_a_pixel, lambda: (file.pixels(), _orientation(exif)))


def _decode(image: Image.Image) -> tuple[Array, int]:
    """Alpha is dropped, as the loaders that models are trained with drop it."""
    try:
        if image.mode in ("RGB", "RGBA"):  # Pillow keeps four bytes for such a pixel, and can be given the memory
            pixels = np.zeros((image.height, image.width, 4), np.uint8)
            image.im = own = Image.frombuffer("RGBA", image.size, pixels, "raw", "RGBA", 0, 1).im
            image.load()
            if image.im is own:
                return pixels, _orientation(image.getexif)
        image.load()
        image.info.pop("transparency", None)
        deep = image.mode.startswith("I")  # 16-bit grey, which `convert` would clip rather than scale
        mode = "L" if deep or image.mode in ("1", "L", "LA") else "RGB"
        pixels = np.empty((image.height, image.width, len(mode)), np.uint8)
        rows = max(1, _STRIP_PIXELS // image.width)
        for top in range(0, image.height, rows):
            strip = image.crop((0, top, image.width, min(top + rows, image.height)))
            levels = (
                np.asarray(strip) >> 8 if deep else np.asarray(strip if strip.mode == mode else strip.convert(mode))
            )
            pixels[top : top + rows] = levels.reshape(strip.height, strip.width, -1)
        return pixels, _orientation(image.getexif)
    finally:
        image.close()


def _orientation(exif: Callable[[], Image.Exif]) -> int:
    """Damaged EXIF does not spoil a sound picture."""
    try:
        value = exif().get(_ORIENTATION)
    except _DAMAGE:
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1

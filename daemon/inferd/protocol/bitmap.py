"""Bare RGB pixels as a picture file, without numpy or Pillow: an uncompressed BMP, which any node reads."""

import struct

from inferd.util.buffers import Payload

_HEADER = struct.Struct("<2sI4xI IiiHH24x")


def bitmap(rgb: Payload, width: int, height: int, planar: bool = False) -> bytes:
    """`rgb` is rows of pixels from the top, or with `planar` a red, a green and a blue plane."""
    levels, count = bytes(rgb), width * height
    if planar:
        bgr = bytearray(len(levels))
        bgr[0::3], bgr[1::3], bgr[2::3] = levels[2 * count :], levels[count : 2 * count], levels[:count]
    else:
        bgr = bytearray(levels)
        bgr[0::3], bgr[2::3] = levels[2::3], levels[0::3]
    if padding := bytes(-3 * width % 4):  # each row fills a whole number of words
        rows = (bgr[start : start + 3 * width] for start in range(0, len(bgr), 3 * width))
        bgr = bytearray(padding).join([*rows, b""])
    return _HEADER.pack(b"BM", _HEADER.size + len(bgr), _HEADER.size, 40, width, -height, 1, 24) + bgr

"""A sound call of every entry point, with seeded sizes and contents, for tests that apply to them all."""

import numpy as np

from inferd import _native
from tests.native.references import encode, scene

_PIXELS = np.clip(scene(75, 53) + np.random.default_rng(0).normal(0, 12, (53, 75, 3)), 0, 255).astype(np.uint8)
JPEGS = [
    encode(_PIXELS, orientation=6),
    encode(_PIXELS, subsampling=0, optimize=True, quality=98),
    encode(_PIXELS, subsampling=1, restart_marker_blocks=2),
    encode(_PIXELS, progressive=True),
    encode(_PIXELS, mode="L"),
    encode(_PIXELS, mode="CMYK"),
]
OTHER_FILES = [encode(_PIXELS[:20, :20], kind) for kind in ("BMP", "GIF")]
OTHER_FILES += [encode(_PIXELS[:20, :20], kind, orientation=3) for kind in ("PNG", "WEBP")]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def sound_calls(rng):
    """(function, arguments) pairs. Results come back, or are written to arguments."""
    dtype = pick(rng, np.uint8, np.int8, np.float32)

    def values(*shape, dtype=dtype):
        return rng.random(shape, np.float32) if dtype == np.float32 else rng.integers(0, 256, shape).astype(dtype)

    w, h, width, height, rows, classes = (int(n) for n in rng.integers(1, [90, 90, 50, 50, 150, 40]))
    channels, depth, turned = pick(rng, 1, 3, 3, 4), pick(rng, 1, 3), pick(rng, False, True)
    table = pick(rng, values(channels, 256), np.tile(np.arange(256), channels).astype(dtype))
    target = (width, height, channels, pick(rng, False, False, True), pick(rng, 0, 1, 2, 3), 114, table, turned)
    crop = pick(rng, None, tuple(np.sort(rng.uniform(-0.1, 1.1, 4)).tolist()))
    quant = (1 / 256, -128 if dtype == np.int8 else 0)
    allowed = pick(rng, None, values(classes // 2, dtype=np.uint8).tobytes())
    selection = (pick(rng, 0.0, 0.6), pick(rng, 0.0, 0.5), pick(rng, 0.0, 0.5), pick(rng, 0, 5), allowed)

    def fit():
        return target, values(height, width, channels), crop

    def tensor(*shape):
        return values(*shape), quant

    def floats(*shape):
        return values(*shape, dtype=np.float32)

    def octets(*shape):
        return values(*shape, dtype=np.uint8)

    fields = (classes + 5, rows) if turned else (rows, classes + 5)
    gate = _native.MotionGate()
    jpeg, crops = np.frombuffer(pick(rng, *JPEGS), np.uint8).copy(), (crop, (0.5, 0.5, 0.6, 0.7))
    return [
        (_native.fit_jpeg, (np.frombuffer(pick(rng, *JPEGS), np.uint8).copy(), *fit(), 10**6)),
        (_native.jpeg_size, (jpeg, target, 10**6)),
        (_native.encode_jpeg, (octets(h, w, 3), w, h, pick(rng, 1, 80, 100))),
        (_native.to_planes, (octets(2 * h, 2 * w, 4), 2 * w, 2 * h, octets(3 * h, 2 * w))),
        (_native.decode_jpeg, (jpeg, target, crops, 10**6)),
        (_native.fit_decoded, (_native.decode_jpeg(jpeg, target, crops, 10**6), *fit())),
        (_native.fit_pixels, (octets(h, w, depth), w, h, depth, int(rng.integers(1, 9)), *fit())),
        (_native.fit_frame, (octets(w * h + 2 * ((w + 1) // 2) * ((h + 1) // 2)), w, h, turned, depth == 1, *fit())),
        (_native.top_k, (*tensor(rows), selection[3], selection[0], allowed)),
        (_native.nms, (floats(rows, 4), floats(rows, classes % 4 + 1), selection, turned)),
        (_native.yolo, (*tensor(*fields), selection, turned, depth == 1)),
        (_native.ssd_anchors, (*tensor(rows, classes + 1), *tensor(rows, 4), *tensor(rows, 4), selection)),
        (_native.blazeface, (*tensor(rows, 1), *tensor(rows, 16), floats(rows, 2), w, h, selection)),
        (_native.candidates, (*tensor(*fields), selection[0], turned, depth)),
        (_native.copy_cells, (values(h, w, classes), [0, h * w - 1], values(2, classes), [1, 0], classes, turned)),
        (_native.argmax, (*tensor(rows, classes), octets(rows), 0.5)),
        (_native.segments, (octets(h, w) // 64, w)),
        (_native.outlines, (floats(h, w) - 0.5, 0.2)),
        (_native.embedding_mean, (octets(rows, w), floats(rows), rng.integers(0, rows, h), floats(w))),
        *[(gate.moved, (octets(h, w), w, h, w)) for _ in range(2)],
    ]

"""The hot path, in C: pictures into tensors, and tensors into results.

Tensors are C-contiguous buffers, such as numpy arrays, of uint8, int8 or float32, read and written in place. No buffer
is held after a call returns. Leading axes of length 1 are ignored. A wrong type or shape is a `ValueError` or a
`TypeError`. Every function releases the GIL while it works, and may be called from several threads at once.
"""

from typing import Any, Protocol, final

class _Array(Protocol):
    @property
    def __array_interface__(self) -> Any: ...

_Buffer = bytes | bytearray | memoryview | _Array
_Box = tuple[float, float, float, float]  # left, top, right, bottom

# (scale, zero point): real = (stored - zero point) * scale. A scale of 0 means none. Ignored for float32.
_Quant = tuple[float, int]

# (threshold, iou, sigma, max_results, allowed).
# - A score counts when it is at least `threshold`. NaN scores, and boxes that are not finite, never count.
# - With sigma 0, a box goes when its IoU with a better one of its class is above `iou`. With sigma above 0, `iou` plays
#   no part: the score is multiplied by exp(-IoU² / sigma), and the box goes when that falls below `threshold`.
#   A negative score is left as it is.
# - `max_results` 0 is no cap.
# - `allowed` has one byte a class, zero for a class to leave out; None allows all. Classes past its end are left out.
_Selection = tuple[float, float, float, int, bytes | None]

# (class, score, box, row of the tensor). Lists come best first; ties go to the lower row, then the lower class.
_Found = tuple[int, float, _Box, int]

# (width, height, channels, planar, resize, fill, table, bgr). `channels` is 1, 3, or 4 for RGBA with A = 255; `planar`
# is CHW; `resize` is 0 to stretch, 1 to letterbox with the grey level `fill`, 2 to crop, 3 to letterbox at top left,
# 4 to do that without enlarging. `table` is [channels, 256]: what to store for each level, in the tensor's type.
# A last pair moves a letterboxed picture that far left and up from the centre, if it has the room.
_Target = (
    tuple[int, int, int, bool, int, int, _Buffer, bool]
    | tuple[int, int, int, bool, int, int, _Buffer, bool, tuple[int, int]]
)

# (upright width, upright height, x scale, x offset, y scale, y offset, EXIF orientation): a fraction of the tensor,
# times the scale, plus the offset, is a fraction of the upright picture.
_Placement = tuple[int, int, float, float, float, float, int]

class PictureError(ValueError):
    """A JPEG is damaged, cut short or of a kind that cannot be decoded."""

class PictureTooLarge(PictureError):
    """Its arguments are the width and the height that the header gave."""

class PictureNeedsRoom(PictureError):
    """Its arguments are the width, the height, and the bytes that decoding would take, which are over `max_bytes`."""

def fit_jpeg(
    jpeg: _Buffer, target: _Target, out: _Buffer, crop: _Box | None, max_pixels: int, max_bytes: int = ..., /
) -> _Placement:
    """Decode as little of a JPEG as `target` needs, upright by its EXIF orientation, and write the tensor to `out`."""

def jpeg_size(jpeg: _Buffer, target: _Target, max_pixels: int, max_bytes: int = ..., /) -> tuple[int, int]:
    """The upright width and height, from the header."""

def decode_jpeg(
    jpeg: _Buffer, target: _Target, crops: tuple[_Box, ...], max_pixels: int, max_bytes: int = ..., /
) -> object:
    """Decode as much of a JPEG as all of `crops` need, for `fit_decoded`."""

def fit_decoded(decoded: object, target: _Target, out: _Buffer, crop: _Box | None, /) -> _Placement:
    """As `fit_jpeg`, for one of the crops that `decode_jpeg` was given."""

def fit_pixels(
    pixels: _Buffer,
    width: int,
    height: int,
    channels: int,
    orientation: int,
    target: _Target,
    out: _Buffer,
    crop: _Box | None,
    /,
) -> _Placement:
    """The same from packed grey (1 channel), RGB (3) or RGBX (4) bytes, stored in EXIF `orientation` 1 to 8."""

def fit_frame(
    planes: _Buffer,
    width: int,
    height: int,
    full_range: bool,
    bt709: bool,
    target: _Target,
    out: _Buffer,
    crop: _Box | None,
    /,
) -> _Placement:
    """The same from Y, Cb and Cr planes at 4:2:0, one after another. Odd sizes round the chroma planes up."""

def encode_jpeg(pixels: _Buffer, width: int, height: int, quality: int, /) -> bytes:
    """Packed RGB bytes as a baseline 4:2:0 JPEG."""

def to_planes(pixels: _Buffer, width: int, height: int, planes: _Buffer, /) -> None:
    """Packed RGBX bytes of even sides to Y, Cb and Cr at 4:2:0, one after another, in BT.601's limited range."""

def top_k(
    scores: _Buffer, quant: _Quant, k: int, threshold: float, allowed: bytes | None = None, /
) -> list[tuple[int, float]]:
    """The best `k` (class, real score) of a tensor read flat, at or above `threshold`. `k` 0 is all of them."""

def nms(boxes: _Buffer, scores: _Buffer, selection: _Selection, center: bool = False, /) -> list[_Found]:
    """Class-by-class suppression of float32 boxes [n, 4] with scores [n, classes]. Every class of a box competes.

    With `center`, boxes are cx, cy, w, h. Results are corners in the caller's units, unclamped.
    """

def yolo(
    output: _Buffer, quant: _Quant, selection: _Selection, channels_first: bool, objectness: bool, classes: int = 0, /
) -> list[_Found]:
    """Decode and suppress [n, fields], or [fields, n] with `channels_first`.

    The fields are cx, cy, w, h, objectness (YOLOv5 only), and a score a class. A row stands for its best allowed
    class, times its objectness, which must reach the threshold by itself too. Boxes are corners in the model's own
    units, be they fractions or pixels. With `classes`, any fields after that many scores are left unread.
    """

def ssd_anchors(
    scores: _Buffer,
    scores_quant: _Quant,
    offsets: _Buffer,
    offsets_quant: _Quant,
    anchors: _Buffer,
    anchors_quant: _Quant,
    selection: _Selection,
    /,
) -> list[_Found]:
    """Decode and suppress scores [n, classes], offsets [n, 4] and corner anchors [n, 4].

    A corner is the anchor's, plus its offset times the anchor's width or height. A row stands for its best allowed
    class; class 0 is the background, and is never reported.
    """

def blazeface(
    logits: _Buffer,
    logits_quant: _Quant,
    regressors: _Buffer,
    regressors_quant: _Quant,
    centers: _Buffer,
    width: int,
    height: int,
    selection: _Selection,
    /,
) -> list[tuple[int, float, _Box, list[tuple[float, float]]]]:
    """Decode and suppress logits [n, 1] and regressors [n, 4 + 2 * keypoints], in pixels of a `width` x `height` input.

    `centers` is float32 [n, 2]: each anchor's x and y as fractions. Gives (class, score, box, keypoints as x and y),
    in fractions of the input.
    """

def candidates(scores: _Buffer, quant: _Quant, threshold: float, channels_first: bool, first: int, /) -> list[int]:
    """Rows of `scores` [n, classes], or columns of [classes, n], where a class from `first` on reaches `threshold`."""

def copy_cells(
    source: _Buffer, cells: list[int], target: _Buffer, slots: list[int], channels: int, planar: bool, /
) -> None:
    """Copy each of a map's `cells`, counted row by row, to its own of the `slots` of another map."""

def argmax(scores: _Buffer, quant: _Quant, mask: _Buffer, threshold: float = 0.5, /) -> None:
    """Write each pixel's best class of `scores` [..., classes] to the uint8 `mask`, which has one byte a pixel.

    There are at most 256 classes. With one class, a pixel is 1 when its score is at least `threshold`, else 0.
    """

def segments(mask: _Buffer, width: int, /) -> list[tuple[int, int, tuple[int, int, int, int]]]:
    """(class, pixels, box) for each class in a uint8 mask, by class. Boxes are pixel edges."""

def outlines(field: _Buffer, tolerance: float, /) -> list[list[tuple[float, float]]]:
    """The outer edge of each patch above zero in the float32 `field` [height, width], as x and y, clockwise.

    A cell's value holds at its centre, (column + 0.5, row + 0.5), and the edge runs where a line between two cells'
    values meets zero. Points within `tolerance` cells of a straight run are left out.
    """

def embedding_mean(table: _Buffer, scales: _Buffer, ids: _Buffer, out: _Buffer, /) -> None:
    """Write the mean of (table[id] - 128) * scales[id] to the float32 `out` [size].

    `table` is uint8 [buckets, size], `scales` float32 with one value a bucket, and `ids` int64. An id outside the
    table is an `IndexError` whose argument is that id, and no ids at all a `ValueError`.
    """

@final
class MotionGate:
    """Tells a change in the scene from noise, flicker and changing light. One for each camera, on one thread."""

    def __new__(cls) -> MotionGate: ...
    def moved(self, luma: _Buffer, width: int, height: int, stride: int, watched: bytes | None = None, /) -> bool:
        """Look at the next frame's full-size Y plane. True for the first frame, and when the size changes.

        `watched` is 128 x 128 bytes over the picture, with 0 where motion does not count.
        """

def use_reduced_decoder(enabled: bool, /) -> None:
    """With False, libjpeg-turbo's scaled decoding takes every JPEG."""

def use_vectors(enabled: bool, /) -> str:
    """Choose between vector and portable kernels, which give the same bits. Returns "avx2", "neon" or "portable"."""

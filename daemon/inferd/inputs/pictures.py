"""The one door from a payload to a filled input tensor."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, TypeVar, get_args

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import DTypeLike

from inferd import _native
from inferd.core.jobs import Box, Frame
from inferd.errors import InferenceError, bad_request, model_error, too_large
from inferd.files.pictures import JPEG, unwrapped, why_no_picture
from inferd.files.pictures import picture_format as picture_format
from inferd.inputs import Array, Buffer
from inferd.inputs.frame_memory import frame_planes
from inferd.inputs.picture_memory import UNASKED_BYTES, room_for
from inferd.protocol.requests import Pixels, SharedPicture
from inferd.util.buffers import Payload

# "corner" is a letterbox with the picture at top left, and "pad" is one that never enlarges it.
Resize = Literal["stretch", "letterbox", "crop", "corner", "pad"]

Picture = Payload | SharedPicture | Frame | Pixels

T = TypeVar("T")
_GRID = 32  # pixels of a detector's largest cells. On a canvas, a picture keeps the place in them that it has otherwise
_WHOLE = 0.0, 0.0, 1.0, 1.0
_TURNED = (5, 6, 7, 8)  # EXIF orientations that swap width and height
_frame_decoder = msgspec.msgpack.Decoder(Frame)


class _Picture(msgspec.Struct):
    width: int  # upright
    height: int
    fit: Callable[..., Any]  # takes a target, the tensor to fill and a crop, and gives the fields of a `Geometry`


class Geometry(msgspec.Struct, frozen=True, gc=False):
    """The whole upright picture's size, and the way back from fractions of the tensor to fractions of that picture."""

    width: int
    height: int
    x_scale: float = 1.0
    x_offset: float = 0.0
    y_scale: float = 1.0
    y_offset: float = 0.0
    orientation: int = 1  # the EXIF value that was applied
    warp: tuple[float, ...] = ()  # a matrix of 3 x 3 from there on to the picture, for a crop that was straightened

    def point(self, x: float, y: float) -> tuple[float, float]:
        """A point of the tensor in the picture, within 0 to 1."""
        x, y = (
            min(1.0, max(0.0, x * self.x_scale + self.x_offset)),
            min(1.0, max(0.0, y * self.y_scale + self.y_offset)),
        )
        if self.warp:
            across, down, depth = (self.warp[at] * x + self.warp[at + 1] * y + self.warp[at + 2] for at in (0, 3, 6))
            return min(1.0, max(0.0, across / depth)), min(1.0, max(0.0, down / depth))
        return x, y

    def box(self, box: Sequence[float]) -> Box:
        """Left, top, right and bottom in the picture, within 0 to 1."""
        if self.warp:
            xs, ys = zip(*(self.point(box[x], box[y]) for x in (0, 2) for y in (1, 3)), strict=True)
            return min(xs), min(ys), max(xs), max(ys)
        return self.point(box[0], box[1]) + self.point(box[2], box[3])

    def placed(self) -> Box:
        """The picture's box on the tensor, in fractions of that."""
        left, top = 0 - self.x_offset / self.x_scale, 0 - self.y_offset / self.y_scale
        return left, top, left + 1 / self.x_scale, top + 1 / self.y_scale

    def window(self, width: int, height: int) -> tuple[int, int, int, int]:
        """The left, top, right and bottom of the picture in a `width` x `height` output, without any bars."""
        left, right = _span(self.x_scale, self.x_offset, width)
        top, bottom = _span(self.y_scale, self.y_offset, height)
        return left, top, right, bottom


def _span(scale: float, offset: float, size: int) -> tuple[int, int]:
    start = min(size - 1, max(0, round(-offset / scale * size)))
    return start, max(start + 1, min(size, round((1 - offset) / scale * size)))


class PictureInput:
    """How pictures go into one input tensor. Immutable, so threads may share it.

    A level 0..255 is stored as (level - mean) / std, quantised by `quant` (scale, zero point) for an 8-bit tensor.
    With neither `mean` nor `std`, it is stored as it is, less 128 for int8. `channels` is 1, 3, or 4 for RGBA;
    `planar` is CHW rather than HWC; `fill` is the grey level of a letterbox's bars. With `bgr` blue comes first, in
    the tensor and in `mean` and `std`.
    """

    def __init__(
        self,
        width: int,
        height: int,
        channels: int,
        dtype: DTypeLike,
        *,
        resize: Resize = "stretch",
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        quant: tuple[float, int] = (0.0, 0),
        planar: bool = False,
        fill: int = 114,
        bgr: bool = False,
        max_megapixels: float = 50,
    ) -> None:
        table = _level_table(channels, np.dtype(dtype), mean, std, quant)
        self._target = (width, height, channels, planar, get_args(Resize).index(resize), fill, table, bgr)
        self._max_pixels = int(min(max_megapixels, 1e6) * 1e6)
        self.span = float(table.min()), float(table.max())
        self.pads = resize not in ("stretch", "crop")

    def resized(self, width: int, height: int) -> "PictureInput":
        """The same, stretched to another size."""
        other = copy.copy(self)
        other._target = (width, height, *self._target[2:4], 0, *self._target[5:])
        return other

    def fill(self, picture: Picture, out: Buffer, crop: Box | None) -> Geometry:
        if isinstance(picture, Frame):
            return self.from_frame(picture, out, crop)
        if isinstance(picture, Pixels):
            return self.from_pixels(picture, out, crop)
        if isinstance(picture, SharedPicture):
            return self.from_shared(picture, out, crop)
        return self.from_file(picture, out, crop)

    def opened(self, picture: Picture, crop: Box | None) -> tuple[Picture, tuple[int, int]]:
        """The picture, ready to give any part of itself as finely as this input needs `crop`; and its upright size."""
        if isinstance(picture, Frame | Pixels):
            return picture, (picture.width, picture.height)
        shared = picture if isinstance(picture, SharedPicture) else SharedPicture(picture, (crop or _WHOLE,))
        if shared.decoded is None:
            shared.crops = (_WHOLE, *shared.crops)
            self._decode(shared)
        return shared, (shared.decoded.width, shared.decoded.height)

    def from_file(self, payload: Payload, out: Buffer, crop: Box | None = None) -> Geometry:
        """Fill `out` from a picture file's bytes. Raises `InferenceError`: `bad_request` or `too_large`."""
        if payload[:3] != JPEG and (payload := unwrapped(payload))[:3] != JPEG:
            with self._decoded(payload) as picture:
                geometry = self._fill(picture, out, crop)
                del picture  # with its pixels, before the next large picture has its turn
            return geometry
        size = self._of_jpeg(_native.jpeg_size, payload, self._target) if callable(out) else (0, 0)
        return self._fill(_Picture(*size, partial(self._of_jpeg, _native.fit_jpeg, payload)), out, crop)

    def from_shared(self, picture: SharedPicture, out: Buffer, crop: Box | None) -> Geometry:
        """As `from_file`, for one of the picture's `crops`."""
        _check_crop(crop)
        if picture.decoded is None:
            self._decode(picture)
        return self._fill(picture.decoded, out, crop)

    def _decode(self, picture: SharedPicture) -> None:
        if (file := unwrapped(picture.file))[:3] == JPEG:
            decoded = self._of_jpeg(_native.decode_jpeg, file, self._target, picture.crops)
            size = self._of_jpeg(_native.jpeg_size, file, self._target)
            picture.decoded = _Picture(*size, partial(_native.fit_decoded, decoded))
        else:
            with self._decoded(file) as picture.decoded:
                pass

    def from_pixels(self, pixels: Pixels, out: Buffer, crop: Box | None = None) -> Geometry:
        size = pixels.width, pixels.height
        if math.prod(size) > self._max_pixels:
            raise self._refusal(_native.PictureTooLarge(*size))
        return self._fill(_Picture(*size, partial(_native.fit_pixels, pixels.data, *size, 3, 1)), out, crop)

    def from_frame(self, frame: Frame | Payload, out: Buffer, crop: Box | None = None) -> Geometry:
        """Fill `out` from a video frame in shared memory: a `Frame`, or the payload of a `Form.FRAME` job."""
        if not isinstance(frame, Frame):
            frame = _frame_decoder.decode(frame)
        fit = partial(_native.fit_frame, frame_planes(frame), frame.width, frame.height, frame.full_range, frame.bt709)
        return self._fill(_Picture(frame.width, frame.height, fit), out, crop)

    def _fill(self, picture: _Picture, out: Buffer, crop: Box | None) -> Geometry:
        _check_crop(crop)
        if not callable(out):
            return Geometry(*picture.fit(self._target, out, crop))
        left, top, right, bottom = [min(max(side, 0), 1) for side in crop] if crop else _WHOLE
        canvas = out(max((right - left) * picture.width, 1) / max((bottom - top) * picture.height, 1))
        whole_width, whole_height, channels, planar, *rest = self._target
        height, width = canvas.shape[2:] if planar else canvas.shape[1:3]
        lead = -(whole_width - width) // 2 % _GRID, -(whole_height - height) // 2 % _GRID
        fitted = Geometry(*picture.fit((width, height, channels, planar, *rest, lead), canvas, crop))
        return replace(
            fitted, x_scale=fitted.x_scale * whole_width / width, y_scale=fitted.y_scale * whole_height / height
        )

    def _of_jpeg(self, decode: Callable[..., T], *arguments: Any) -> T:
        try:
            try:
                return decode(*arguments, self._max_pixels, UNASKED_BYTES)
            except _native.PictureNeedsRoom as need:
                with room_for(*need.args):
                    return decode(*arguments, self._max_pixels)
        except _native.PictureError as error:
            raise self._refusal(error) from None

    @contextmanager
    def _decoded(self, payload: Payload) -> Iterator[_Picture]:
        kind = picture_format(payload)
        if kind is None:
            raise bad_request(why_no_picture(payload))
        from inferd.inputs.pillow_formats import opened  # a camera's worker never pays for Pillow

        try:
            with (
                opened(payload, kind, self._max_pixels) as (width, height, needed, decode),
                room_for(width, height, needed),
            ):
                pixels, orientation = decode()
                yield _Picture(
                    *((height, width) if orientation in _TURNED else (width, height)),
                    partial(_native.fit_pixels, pixels, width, height, pixels.shape[2], orientation),
                )
                del pixels
        except _native.PictureError as error:
            raise self._refusal(error) from None

    def _refusal(self, error: Exception) -> InferenceError:
        if not isinstance(error, _native.PictureTooLarge):
            return bad_request(str(error))
        width, height = error.args
        return too_large(
            f"the picture is {width} x {height}, over the limit of {self._max_pixels / 1e6:g} megapixels; "
            "send a smaller one, or raise limits.max_megapixels"
        )


def _check_crop(crop: Box | None) -> None:
    if crop is not None and not (all(map(math.isfinite, crop)) and crop[0] <= crop[2] and crop[1] <= crop[3]):
        raise bad_request(f"crop must be left, top, right and bottom as fractions of the picture, not {crop}")


def _level_table(
    channels: int,
    dtype: np.dtype[Any],
    mean: float | Sequence[float] | None,
    std: float | Sequence[float] | None,
    quant: tuple[float, int],
) -> Array:
    """What the tensor stores for each of a channel's 256 levels."""
    if dtype not in (np.uint8, np.int8, np.float32):
        raise model_error(f"a picture goes into a uint8, int8 or float32 input, not {dtype}; use task: tensors")
    if channels not in (1, 3, 4):
        raise model_error(f"a picture has 1, 3 or 4 channels, not {channels}; use task: tensors")
    levels = np.tile(np.arange(256.0), (channels, 1))
    if dtype != np.uint8 or quant[0]:  # plain bytes are RGBA. Any other fourth channel is an earlier mask, or a depth
        levels[3:] = 0
    if mean is None and std is None:
        levels[:3] -= 128 if dtype == np.int8 else 0
        levels[3:] += quant[1]
        return levels.astype(dtype)
    spread = _per_channel("std", 1.0 if std is None else std, channels)
    if not spread.all():
        raise model_error("normalize.std cannot be 0")
    colours = min(channels, 3)
    levels[:colours] = (levels[:colours] - _per_channel("mean", mean or 0.0, channels)) / spread
    if dtype != np.float32:
        scale, zero_point = quant
        bounds = np.iinfo(dtype)
        levels = np.clip(np.rint(levels / (scale or 1.0)) + zero_point, bounds.min, bounds.max)
    return levels.astype(dtype)


def _per_channel(key: str, value: float | Sequence[float], channels: int) -> Array:
    column = np.asarray(value, np.float64).reshape(-1, 1)
    if len(column) not in (1, min(channels, 3)):
        raise model_error(f"normalize.{key} has {len(column)} values; give one, or one for each of {min(channels, 3)}")
    return column

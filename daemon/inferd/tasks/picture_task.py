"""What the tasks that look at pictures share: reading the input's layout, and choosing how pictures go into it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from inferd.core.jobs import Box
from inferd.errors import InferenceError, model_error
from inferd.formats.description import SCORE_PER_LOGIT, Tensor, real_span
from inferd.inputs import Array, Buffer
from inferd.inputs.pictures import Geometry, Picture, PictureInput
from inferd.inputs.tensors import dequantize
from inferd.protocol.requests import Request
from inferd.tasks.base import ModelContext, Result, Task
from inferd.tasks.recipes import ULTRALYTICS, UNIT, UNKNOWN_RECIPE, PictureRecipe, settled

_NATIVE_DTYPES = ("uint8", "int8", "float32")
_SMALLEST_SIDE = 8
_SIZED_SIDE = 1024  # enough for any input that a task sizes itself
_COARSEST_STEP = 0.25  # of a score


class Canvas(NamedTuple):
    """The picture that an input tensor holds."""

    width: int
    height: int
    channels: int
    planar: bool = False


def canvas_of(tensor: Tensor) -> Canvas | None:
    """How a picture would lie in `tensor`, if one can."""
    if tensor.dtype not in _NATIVE_DTYPES or tensor.metadata.content == "audio":
        return None
    match tensor.shape:
        case (1, height, width, 1 | 3 | 4 as channels):
            canvas = Canvas(width, height, channels)
        case (1, 1 | 3 as channels, height, width):
            canvas = Canvas(width, height, channels, planar=True)
        case (1, height, width):
            canvas = Canvas(width, height, 1)
        case _:
            return None
    return canvas if min(canvas.width, canvas.height) > 1 else None


def hears(model: ModelContext) -> bool:
    """Whether the entry says that the model takes a signal."""
    return bool(model.bundle.spec.sample_rate_hz or model.bundle.spec.features)


def takes_pictures(model: ModelContext, tensor: Tensor) -> bool:
    """Whether `tensor` is meant for pictures. One channel may as well be a spectrogram or a sensor's readings."""
    canvas, spec = canvas_of(tensor), model.bundle.spec
    if canvas is None or hears(model):
        return False
    if tensor.metadata.content == "image" or spec.normalize or spec.resize:
        return True
    short, long = sorted((canvas.width, canvas.height))
    return short >= _SMALLEST_SIDE and (canvas.channels > 1 or (tensor.dtype != "float32" and long < 1.5 * short))


def require_size(model: ModelContext) -> None:
    """Refuses pictures for a model that leaves their size open, and whose entry does too."""
    match model.inputs[0].info().shape if model.inputs else ():
        case (1 | -1, 1 | 3, -1, _) | (1 | -1, 1 | 3, _, -1) | (1 | -1, -1, -1, 1 | 3) if not canvas_of(
            model.inputs[0]
        ):
            raise model_error(
                "the model leaves the size of its pictures open; add `size: [WIDTH, HEIGHT]`, such as `[640, 640]`"
            )


def core_shape(tensor: Tensor) -> tuple[int, ...]:
    """A shape without its axes of length 1."""
    return tuple(size for size in tensor.shape if size != 1)


def quant_of(tensor: Tensor) -> tuple[float, int]:
    return (tensor.quantization.scale, tensor.quantization.zero_point) if tensor.quantization else (0.0, 0)


def readable(array: Array, tensor: Tensor) -> tuple[Array, tuple[float, int]]:
    """An output in a type that `_native` reads, and its scale and zero point."""
    if array.dtype.char not in "Bbf":
        array = dequantize(array, tensor.quantization).astype(np.float32, copy=False)
    return array, quant_of(tensor)


def span_of(tensor: Tensor) -> tuple[float, float] | None:
    """The least and the most that an output can be, if it passes through 8 bits."""
    return real_span(tensor.quantization, tensor.dtype) if tensor.quantization else tensor.span


def check_steps(tensor: Tensor, *, logits: bool = False, mixed: bool = False) -> None:
    """Refuses an output whose scores are rounded away. In a `mixed` one, parts with no scores may be coarse."""
    low, high = span_of(tensor) or (0, 0)
    step = max((high - low) / 255, 0 if mixed else tensor.step)
    if step * (SCORE_PER_LOGIT if logits else 1) > _COARSEST_STEP:
        raise model_error(
            f"the output {tensor} is quantised in steps of {step:.3g}, which rounds its scores to 0, a half or 1. "
            "That comes of sharing one scale with boxes in pixels, class numbers or a few huge logits; export it with "
            "boxes in fractions or a float output, run `inferd quantize` on the float model, or use `task: tensors`"
        )


def misfit(task: str, needs: str, outputs: Sequence[Tensor]) -> InferenceError:
    has = ", ".join(map(str, outputs[:8])) or "none"
    return model_error(
        f"`task: {task}` needs {needs}, but this model's outputs are {has}; "
        "choose another `task`, or use `task: tensors` and decode them yourself"
    )


class PictureTask(Task):
    """A task whose input may be a picture. With `optional` it may be anything else, too."""

    def __init__(self, model: ModelContext, recipe: PictureRecipe = UNKNOWN_RECIPE, *, optional: bool = False) -> None:
        super().__init__(model)
        inputs, outputs = model.inputs, model.outputs
        if recipe is UNKNOWN_RECIPE and "task" in model.file.ultralytics:
            recipe = ULTRALYTICS if model.file.ultralytics["task"] == "semantic" else UNIT
        self._picture: PictureInput | None = None
        self._refusal: str | None = None
        self._canvas = canvas = canvas_of(inputs[0]) if inputs else None
        needed = not optional or (canvas is not None and takes_pictures(model, inputs[0]))
        if canvas is None:
            if needed:
                require_size(model)
                raise model_error(_no_canvas(inputs))
        elif len(inputs) > 1 + len(self.fixed_inputs):
            if needed:
                raise model_error(_further_inputs(inputs[1:], outputs))
        else:
            try:
                self._picture = _picture_input(model, inputs[0], canvas, recipe)
            except InferenceError as error:
                if needed:
                    raise
                self._refusal = str(error)
        self.takes = "picture" if needed else "tensors"
        if self._picture:
            self.span, self.letterboxed = self._picture.span, self.letterboxed and self._picture.pads

    def prepare(self, request: Request, buffer: Buffer) -> Geometry:
        if self._picture is None:
            require_size(self.model)
            if self._refusal:
                raise model_error(self._refusal)
            super().prepare(request, buffer)
        assert self._picture is not None and request.picture is not None
        if any(request.options.outlines) and self.model.bundle.spec.align:
            picture, crop, _, straightened = self._source(request)
            return straightened(self._picture.fill(picture, buffer, crop))
        return self._picture.fill(request.picture, buffer, request.options.crop)

    def sized(self, request: Request) -> tuple[Array, Geometry]:
        assert self._picture is not None and self._canvas is not None
        picture, crop, size, straightened = self._source(request)
        (width, height), padded_width = self._size_for(*size)
        _, _, channels, planar = self._canvas
        buffer = np.empty(
            (1, channels, height, width) if planar else (1, height, width, channels), self.model.inputs[0].dtype
        )
        geometry = straightened(self._picture.resized(width, height).fill(picture, buffer, crop))
        spare = [(0, (padded_width - width) * (axis == 2 + planar)) for axis in range(4)]
        return np.pad(buffer, spare, constant_values=sum(self.span) / 2) if padded_width > width else buffer, geometry

    def _size_for(self, width: float, height: float) -> tuple[tuple[int, int], int]:
        """For a task that `sizes_itself`: what a picture of this size is stretched to, and the width with padding."""
        raise NotImplementedError

    def _source(
        self, request: Request
    ) -> tuple[Picture, Box | None, tuple[float, float], Callable[[Geometry], Geometry]]:
        """The picture to fit, its part, that part's size in pixels, and the way on to the request's own picture."""
        assert self._canvas is not None and request.picture is not None
        crop, (outline, *_) = request.options.crop, request.options.outlines or (None,)
        least = (_SIZED_SIDE, _SIZED_SIDE) if self.sizes_itself else (self._canvas.width, self._canvas.height)
        colours = PictureInput(*least, 3, np.uint8, max_megapixels=self.model.limits.max_megapixels)
        picture, size = colours.opened(request.picture, crop)
        if outline is not None and self.model.bundle.spec.align:
            from inferd.inputs.straightening import corners_for, straightened  # and Pillow with it

            def cut(box: Box, out: Array) -> Geometry:
                return colours.resized(out.shape[1], out.shape[0]).fill(picture, out, box)

            if (corners := corners_for(outline, size, self._canvas.width / self._canvas.height)) is not None:
                pixels, warp = straightened(cut, corners, size, least)
                whole = partial(replace, width=size[0], height=size[1], warp=tuple(warp.ravel().tolist()))
                return pixels, None, (pixels.width, pixels.height), whole
        left, top, right, bottom = crop or (0, 0, 1, 1)
        return picture, crop, (max((right - left) * size[0], 1), max((bottom - top) * size[1], 1)), lambda same: same


AS_GIVEN = Geometry(0, 0)  # stands in when a request brought the input tensor rather than a picture


def result(geometry: Geometry | None, key: str, value: object) -> Result:
    if geometry is None:
        return {key: value}
    image = {"width": geometry.width, "height": geometry.height}
    if geometry.orientation != 1:
        image["orientation"] = geometry.orientation
    return {"image": image, key: value}


def placed(box: Sequence[float], geometry: Geometry) -> list[float]:
    """A box in fractions of the tensor, as a reply gives it. Four places are under a pixel of a 4K picture."""
    left, top, right, bottom = geometry.box(box)
    return [round(left, 4), round(top, 4), round(right, 4), round(bottom, 4)]


def _picture_input(model: ModelContext, tensor: Tensor, canvas: Canvas, recipe: PictureRecipe) -> PictureInput:
    recipe = settled(recipe, model.bundle.spec, tensor)
    if canvas.channels == 4 and tensor.dtype == "uint8" and tensor.quantization is None:
        recipe = recipe._replace(mean=None, std=None)  # a Kneron takes RGBA bytes, and applies `normalize` itself
    elif canvas.channels == 1 and model.bundle.spec.channels == "bgr":
        raise model_error("the model takes grey pictures, which have no order of channels; remove `channels`")
    return PictureInput(
        canvas.width,
        canvas.height,
        canvas.channels,
        tensor.dtype,
        resize=recipe.resize,
        mean=recipe.mean,
        std=recipe.std,
        bgr=recipe.bgr,
        quant=quant_of(tensor),
        planar=canvas.planar,
        fill=recipe.fill,
        max_megapixels=model.limits.max_megapixels,
    )


def _no_canvas(inputs: Sequence[Tensor]) -> str:
    has = f"{inputs[0].dtype} {list(inputs[0].info().shape)}" if inputs else "missing"
    return (
        "this task needs a picture input of a fixed size, uint8, int8 or float32 [1, height, width, channels], "
        f"but the model's is {has}; use `task: tensors`"
    )


def _further_inputs(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> str:
    spare, pairs = list(outputs), []
    for tensor in inputs:
        twin = next((other for other in spare if (other.shape, other.dtype) == (tensor.shape, tensor.dtype)), None)
        if twin is not None:
            spare.remove(twin)
        pairs.append(f'"{twin.name if twin else "OUTPUT"}": "{tensor.name}"')
    return (
        "the model has inputs besides the picture; if its outputs feed them from one frame to the next, add "
        f"`state: {{{', '.join(pairs)}}}`, and otherwise use `task: tensors`"
    )

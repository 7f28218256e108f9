"""A class for each pixel: how much of the picture each class covers, and the mask itself."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from inferd import _native
from inferd.errors import model_error
from inferd.inputs import Array
from inferd.inputs.pictures import Geometry
from inferd.inputs.tensors import dequantize
from inferd.protocol.requests import Request
from inferd.tasks.base import ModelContext, Result
from inferd.tasks.picture_task import AS_GIVEN, PictureTask, misfit, placed, readable, result
from inferd.tasks.selection import Selector, is_allowed

_SLACK = 0.25  # how far quantising and scaling can take a probability past 0 or 1
_MOST_CLASSES = 256  # a mask has one byte a pixel


class MaskLayout(NamedTuple):
    width: int
    height: int
    channels: int  # scores a pixel; 0 when the model gives class numbers
    planar: bool = False


def mask_layout(model: ModelContext) -> MaskLayout | None:
    inputs, outputs = model.inputs, model.outputs
    if len(outputs) != 1 or not inputs:
        return None
    output = outputs[0]
    numbers = "int" in output.dtype and output.quantization is None
    match output.shape:
        case (1, height, width) | (1, height, width, 1) | (1, 1, height, width):
            layout = MaskLayout(width, height, 0 if numbers else 1)
        case (1, first, middle, last):
            # A mask has the proportions of the picture, which tells its sides from its channels.
            _, rows, columns, *_ = inputs[0].shape if inputs[0].shape[-1] <= 4 else (1, *inputs[0].shape[-2:])
            planar = abs(middle * columns - last * rows) < abs(first * columns - middle * rows)
            layout = MaskLayout(last, middle, first, True) if planar else MaskLayout(middle, first, last)
        case _:
            return None
    classes = output.classes or layout.channels
    return layout if min(layout.width, layout.height) > 1 and classes <= _MOST_CLASSES else None


class Segment(PictureTask):
    def __init__(self, model: ModelContext) -> None:
        super().__init__(model)
        layout = mask_layout(model)
        if layout is None:
            needs = f"one output with each pixel's class, or its scores for up to {_MOST_CLASSES} classes"
            raise misfit("segment", needs, model.outputs)
        if model.file.ultralytics.get("task") == "depth":
            raise model_error("the model's metadata says that it gives depths, which are no mask; use `task: tensors`")
        self._layout, self._logits = layout, False
        binary = layout.channels == 1
        classes = 2 if binary else layout.channels or model.outputs[0].classes
        self._selector = Selector(model, classes, threshold=0.5, max_results=0, background=binary or None)
        self.labels, self.threshold = self._selector.labels, self._selector.threshold if binary else None

    def verify(self, outputs: Sequence[Array]) -> None:
        """One channel is a probability or its logit, unless the entry's `threshold` makes a mask of something else."""
        if self._layout.channels == 1 and self.model.bundle.spec.threshold is None:
            values = dequantize(outputs[0], self.model.outputs[0].quantization)
            self._logits = bool(values.min() < -_SLACK)
            if not self._logits and values.max() > 1 + _SLACK:
                raise model_error(
                    f"the model's map reaches {values.max():.3g}, so it holds no probabilities; "
                    "add `threshold: 0` if they are logits, or use `task: tensors`"
                )

    def finish(self, request: Request, outputs: Sequence[Array], context: Geometry | None) -> Result:
        threshold, _, _, most, allowed = self._selector.selection(request.options)
        width, height, *_ = self._layout
        geometry = context or AS_GIVEN
        mask = self._mask(outputs[0], 0.0 if self._logits and request.options.threshold is None else threshold)
        left, top, right, bottom = geometry.window(width, height)
        seen = np.ascontiguousarray(mask[top:bottom, left:right])
        segments = []
        for number, pixels, (x0, y0, x1, y1) in sorted(_native.segments(seen, right - left), key=lambda s: -s[1]):
            if is_allowed(number, allowed):
                box = ((left + x0) / width, (top + y0) / height, (left + x1) / width, (top + y1) / height)
                segments.append(
                    {
                        "class": number,
                        "label": self._selector.label(number),
                        "fraction": round(pixels / seen.size, 6),
                        "box": placed(box, geometry),
                    }
                )
        return result(context, "segments", segments[: most or None]) | {"mask": _png(mask, geometry)}

    def _mask(self, output: Array, threshold: float) -> Array:
        width, height, channels, planar = self._layout
        if not channels:
            return output.astype(np.uint8).reshape(height, width)
        if planar:
            output = np.ascontiguousarray(output.reshape(channels, -1).T)
        mask = np.empty((height, width), np.uint8)
        _native.argmax(*readable(output.reshape(-1, channels), self.model.outputs[0]), mask, threshold)
        return mask


def _png(mask: Array, geometry: Geometry) -> bytes:
    """The mask over the whole picture: without a letterbox's bars, and with class 0 where a crop did not look."""
    from PIL import Image  # choosing a task imports this module, and a detector's worker has no use for Pillow

    image = Image.fromarray(mask)
    spans = [
        (side / scale, -offset * side / scale)  # the picture's length and start, in the mask's pixels
        for side, scale, offset in zip(
            image.size, (geometry.x_scale, geometry.y_scale), (geometry.x_offset, geometry.y_offset), strict=True
        )
    ]
    (width, left), (height, top) = spans
    if (width, height, left, top) != (*image.size, 0, 0):
        size = (max(1, min(round(width), 2 * image.width)), max(1, min(round(height), 2 * image.height)))
        image = image.transform(size, Image.Transform.EXTENT, (left, top, left + width, top + height))
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()

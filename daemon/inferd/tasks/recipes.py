"""How pictures go into a model: what its entry says, else what its file says, else what its family does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from inferd.errors import model_error
from inferd.formats.description import Tensor, real_span
from inferd.inputs.pictures import Resize
from inferd.manifest.models import ModelSpec

PerChannel = float | Sequence[float]


class PictureRecipe(NamedTuple):
    """How the models of a family were trained to see. `mean` and `std` are in the order of the channels."""

    resize: Resize = "stretch"
    fill: int = 0
    mean: PerChannel | None = None
    std: PerChannel | None = None
    bgr: bool = False


UNKNOWN_RECIPE = PictureRecipe()
UNIT = PictureRecipe(mean=0, std=255)
ULTRALYTICS = PictureRecipe("letterbox", 114, 0, 255)
_IMAGENET_MEAN, _IMAGENET_STD, _IMAGENET_SPAN = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375), (-2.118, 2.64)
IMAGENET = PictureRecipe(mean=_IMAGENET_MEAN, std=_IMAGENET_STD)

_FIND = "`inferd eval --find` picks the best on labelled pictures"
ADD_NORMALIZE = (
    "add `normalize: {mean: 127.5, std: 127.5}` for -1 to 1, `{mean: 0, std: 255}` for 0 to 1, or `{mean: 0, std: 1}` "
    f"for 0 to 255. {_FIND}"
)


def settled(recipe: PictureRecipe, spec: ModelSpec, tensor: Tensor) -> PictureRecipe:
    """The recipe in force for the input `tensor`. Without `mean` and `std`, that gets the picture's bytes."""
    notes = tensor.metadata
    if tensor.dtype == "float32" and notes.mean and notes.std:  # some 8-bit files' figures would saturate their input
        recipe = recipe._replace(mean=notes.mean, std=notes.std, bgr=False)
    if spec.channels and recipe.bgr != (spec.channels == "bgr"):
        recipe = recipe._replace(mean=_reversed(recipe.mean), std=_reversed(recipe.std), bgr=not recipe.bgr)
    recipe = recipe._replace(resize=spec.resize or recipe.resize)
    if spec.normalize:
        return recipe._replace(mean=spec.normalize.mean, std=spec.normalize.std)
    if tensor.dtype == "float32":
        if not recipe.std:
            raise model_error(_unknown_range(tensor))
        if not notes.std:
            _check_span(recipe, tensor.span)
        return recipe
    span = tensor.quantization and real_span(tensor.quantization, tensor.dtype)
    if recipe.std and span:
        _check_span(recipe, span)
        if _is_wider(span, _range(recipe)):
            return recipe
    return recipe._replace(mean=None, std=None)


def _reversed(values: PerChannel | None) -> PerChannel | None:
    return values[::-1] if isinstance(values, Sequence) else values


def _range(recipe: PictureRecipe) -> tuple[float, float]:
    ends = (np.array([[0], [255]]) - np.array(recipe.mean or 0)) / np.array(recipe.std)
    return float(ends.min()), float(ends.max())


def _is_wider(span: tuple[float, float], wanted: tuple[float, float]) -> bool:
    """Whether an 8-bit input was calibrated on other values than its family's, and has room for those.

    Bytes are right for one that spans just that range. They are also right for one that spans so much more, 0 to 255
    for 0 to 1, that the model must scale them itself.
    """
    step = (span[1] - span[0]) / 255
    spare = (wanted[0] - span[0], span[1] - wanted[1])
    return min(spare) > -8 * step and max(spare) > 2 * step and wanted[1] - wanted[0] > 16 * step


def _check_span(recipe: PictureRecipe, span: tuple[float, float] | None) -> None:
    low, high = _range(recipe)
    if span and min(high, span[1]) - max(low, span[0]) < (high - low) / 4:
        raise model_error(
            f"models of this family take {low:.3g} to {high:.3g}, but this one's input was quantised for "
            f"{span[0]:.3g} to {span[1]:.3g}; quantise it again on real pictures or, if it was trained so, "
            + ADD_NORMALIZE
        )


def _unknown_range(tensor: Tensor) -> str:
    start = "the model takes float pictures, and its file does not say in what range; "
    if tensor.span and np.allclose(tensor.span, _IMAGENET_SPAN, atol=0.05):
        return (
            f"{start}it was calibrated on ImageNet's, so try "
            f"`normalize: {{mean: {list(_IMAGENET_MEAN)}, std: {list(_IMAGENET_STD)}}}`. {_FIND}"
        )
    return start + ADD_NORMALIZE

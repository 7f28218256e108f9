"""A recipe fitted to a model's input: how long a window is, and where each of its values goes."""

import math
from itertools import accumulate, permutations
from operator import mul

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from inferd.errors import model_error
from inferd.formats.description import Tensor
from inferd.inputs import Array
from inferd.inputs.spectra import FrameMemory, FrontEnd
from inferd.manifest.features import Axis, Features, recipe_faults

_NATURAL: tuple[Axis, ...] = ("axes", "frames", "values")
STRETCH = 1 << 17  # samples of a long clip that are read at once
_MOST_VALUES = 1 << 24  # in a window's frames, or in a table


class FeatureInput:
    """Raises `model_error` if the recipe does not fill the tensor."""

    def __init__(self, recipe: Features, tensor: Tensor, model_rate_hz: int | None = None) -> None:
        for key, fault in recipe_faults(recipe, model_rate_hz):
            raise model_error(f"`features.{key}` {fault}")
        front = self.front_end = FrontEnd(recipe)
        for key in ("mean", "std"):
            if np.size(getattr(recipe, key)) not in (1, front.values):
                raise model_error(
                    f"`features.{key}` needs one number, or {front.values}: one for each value of a frame."
                )
        open_axes = [axis for axis in tensor.dynamic if axis]
        if open_axes and recipe.window is None:
            raise model_error(f"the model takes {list(tensor.info().shape)}, which is open. Add `features.window`.")
        held = math.prod(tensor.shape) // (recipe.axes * front.values or 1)
        self.frames = front.frames_in(recipe.window) if recipe.window else max(held, 1)
        self.window = recipe.window or front.samples_for(self.frames)
        self.hop = recipe.hop or max(self.frames, self.window // front.hop * bool(recipe.window)) * front.hop
        sizes = dict(zip(_NATURAL, (recipe.axes, self.frames, front.values), strict=True))
        self.shape = _closed(tensor.shape, open_axes, sizes)
        self._order = [_NATURAL.index(axis) + 1 for axis in _order(recipe, sizes, self.shape, tensor)]
        if not self.window or recipe.axes * self.frames * (recipe.fft_length or front.length) > _MOST_VALUES:
            raise model_error(f"a window's frames must hold 1 to {_MOST_VALUES:,} samples. Change `features.window`.")

    def inputs(self, samples: Array, start: int, memory: FrameMemory | None) -> Array:
        """[windows, *shape] for [axes, samples]. Only a recipe that is local takes more than one window at a time."""
        features = self.front_end(samples, start, memory)
        if features.shape[1] == self.frames:
            windows = features[None]
        else:
            sliding = sliding_window_view(features, self.frames, axis=1)[:, :: self.hop // self.front_end.hop]
            windows = sliding.transpose(1, 0, 3, 2)
        return windows.transpose(0, *self._order).reshape(-1, *self.shape)

    def windows_at_once(self) -> int:
        front = self.front_end
        return max(STRETCH // (max(self.hop, self.window // 4) * front.recipe.axes), 1) if front.is_local else 1


def _closed(shape: tuple[int, ...], open_axes: list[int], sizes: dict[Axis, int]) -> tuple[int, ...]:
    """One open axis takes up what the others leave."""
    if len(open_axes) != 1:
        return shape
    rest = math.prod(size for axis, size in enumerate(shape) if axis not in open_axes)
    return tuple(math.prod(sizes.values()) // rest if axis in open_axes else size for axis, size in enumerate(shape))


def _order(recipe: Features, sizes: dict[Axis, int], shape: tuple[int, ...], tensor: Tensor) -> tuple[Axis, ...]:
    long = [axis for axis in _NATURAL if sizes[axis] > 1]
    core = [size for size in shape if size != 1]
    if recipe.order is not None:
        orders = [tuple(axis for axis in (*(set(_NATURAL) - {*recipe.order}), *recipe.order) if axis in long)]
    else:
        orders = [order for order in permutations(long) if [sizes[axis] for axis in order] == core] or [tuple(long)]
    gives = f"`features` gives {' x '.join(f'{sizes[axis]} {axis}' for axis in orders[0]) or '1 value'}"
    takes = f"the model takes {list(tensor.info().shape)}"
    if len(orders) > 1:
        raise model_error(f"{gives}, and {takes}, which leaves their order open. Add `features.order`.")
    # A model may take dimensions joined into one, but never cut differently.
    steps = [*accumulate((sizes[axis] for axis in orders[0]), mul)]
    if math.prod(core) != math.prod(sizes.values()) or not {*accumulate(core, mul)} <= {*steps}:
        shown = [sizes[axis] for axis in orders[0]]
        raise model_error(f"{gives}, {shown}, but {takes}. Use the recipe that the model was trained with.")
    return (*(axis for axis in _NATURAL if axis not in long), *orders[0])

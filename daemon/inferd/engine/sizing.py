"""Gives a model the shapes that its task needs, where its file leaves them open or fixes a batch."""

import math
from pkgutil import resolve_name

from msgspec.structs import replace

from inferd.core.bundles import Bundle
from inferd.errors import InferenceError, model_error
from inferd.formats.description import Description, Tensor
from inferd.inputs.tensors import DTYPES
from inferd.manifest.local import Limits
from inferd.runtimes import RUNTIMES

_TEXT_SIZE = 320, 48  # PP-OCR's
_probed: dict[tuple[str, tuple[int, ...]], list[tuple[int, ...]]] = {}  # the last answer: describing precedes loading


def picture_axes(tensor: Tensor) -> tuple[int, int] | None:
    """The axes of the width and the height, if the tensor has a picture's layout."""
    match tensor.info().shape:
        case (_, _, _, 1 | 3 | 4):
            return 2, 1
        case (_, 1 | 3, _, _):
            return 3, 2
    return None


def needs_size(file: Description) -> bool:
    axes = picture_axes(file.inputs[0]) if file.inputs else None
    return any(axis in file.inputs[0].dynamic and file.inputs[0].shape[axis] == 1 for axis in axes or ())


def with_size(file: Description, bundle: Bundle, limits: Limits) -> Description:
    """The description with a picture's open sides fixed, and with the outputs' shapes as a run then gives them."""
    axes = picture_axes(file.inputs[0]) if file.inputs else None
    if axes is None and bundle.spec.size:
        raise model_error("`size` is for a picture input, and this model's first input is none. Remove it.")
    usual = _usual_size(file, bundle, axes) if axes and file.format == "onnx" and needs_size(file) else None
    if axes and (size := bundle.spec.size or usual):
        file = replace(
            _resized(file, dict(zip(axes, size, strict=True))), has_open_width=axes[0] in file.inputs[0].dynamic
        )
    check_size(file, limits)
    unknown = any(tensor.open or (file.format == "onnx" and not tensor.shape) for tensor in file.outputs)
    settled = not needs_size(file) if axes else bundle.spec.task != "tensors" and not any(t.open for t in file.inputs)
    if not (file.resized or (unknown and settled)):
        return file
    shapes = _output_shapes(file, bundle, axes)
    outputs = (_with_shape(tensor, shape) for tensor, shape in zip(file.outputs, shapes, strict=False))
    return replace(file, outputs=tuple(outputs) or file.outputs)


def check_size(file: Description, limits: Limits) -> None:
    """Before anything is allocated."""
    tensors = (tensor for tensor in (*file.inputs, *file.outputs) if tensor.dtype in DTYPES)
    size_mb = sum(math.prod(tensor.shape) * DTYPES[tensor.dtype].itemsize for tensor in tensors) / 2**20
    if size_mb > limits.max_tensor_mb:
        raise model_error(
            f"the model's inputs and outputs take {size_mb:.4g} MB, over the limit of {limits.max_tensor_mb:g}. "
            f"{'Give a smaller `size`' if file.resized else 'Export it smaller'}, or raise `limits.max_tensor_mb`."
        )


def fixed_batch(file: Description) -> int:
    """How many rows a file insists on, in all of its inputs and outputs."""
    tensors = (*file.inputs, *file.outputs)
    if not file.inputs or file.stateful or any(len(tensor.shape) < 2 or 0 in tensor.dynamic for tensor in file.inputs):
        return 1
    batches = {tensor.shape[:1] for tensor in tensors}
    return file.inputs[0].shape[0] if len(batches) == 1 else 1


def one_row(file: Description) -> Description:
    inputs, outputs = (tuple(replace(t, shape=(1, *t.shape[1:])) for t in side) for side in (file.inputs, file.outputs))
    return replace(file, inputs=inputs, outputs=outputs, signatures={})


def _usual_size(file: Description, bundle: Bundle, axes: tuple[int, int]) -> tuple[int, int] | None:
    task, picture = bundle.spec.task, file.inputs[0]
    if task == "text" or (task is None and file.characters):
        return _TEXT_SIZE[0], _TEXT_SIZE[1] if axes[1] in picture.dynamic else picture.shape[axes[1]]
    match file.ultralytics.get("imgsz"):
        case [height, width] if min(height, width) > 1 and max(height, width) <= 4096:
            return width, height
    from inferd.tasks.decoders import usual_size

    return usual_size(file, task)


def _resized(file: Description, sides: dict[int, int]) -> Description:
    picture = file.inputs[0]
    if any(axis not in picture.dynamic and picture.shape[axis] != side for axis, side in sides.items()):
        raise model_error(
            f"`size` is {list(sides.values())}, but the model's input is fixed at {list(picture.info().shape)}. "
            "Remove `size`, or export the model at that size."
        )
    shape = tuple(sides.get(axis, side) for axis, side in enumerate(picture.shape))
    fixed = replace(picture, shape=shape, dynamic=tuple(axis for axis in picture.dynamic if axis not in sides))
    return replace(file, inputs=(fixed, *file.inputs[1:]), resized=shape != picture.shape)


def _output_shapes(file: Description, bundle: Bundle, axes: tuple[int, int] | None) -> list[tuple[int, ...]]:
    source, shape = bundle.files["file"], file.inputs[0].shape
    if (source.sha256, shape) not in _probed:
        try:
            shapes = resolve_name(RUNTIMES[file.format]).bare(source, file)()
        except InferenceError as error:
            if not (file.resized and axes) or "pip install" in str(error):
                return []  # loading says what is wrong
            raise model_error(
                f"{source.name} does not run at {shape[axes[0]]} x {shape[axes[1]]}. Give another `size`: most models "
                f"need multiples of 32. Or remove `size` and use `task: tensors`. The runtime says: {error}"
            ) from None
        _probed.clear()
        _probed[source.sha256, shape] = shapes
    return _probed[source.sha256, shape]


def _with_shape(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    dynamic = tensor.dynamic if len(shape) == len(tensor.shape) else tuple(range(len(shape)))
    return replace(tensor, shape=tuple(max(side, 1) for side in shape), dynamic=dynamic, sized=True)

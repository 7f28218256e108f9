"""The task of a model whose manifest entry names none.

A task is chosen on evidence: the file's metadata, the operator behind an output, a known family's shapes, or labels.
A model that shows none is served as `tensors`, unless it plainly could be one of two things, and then we ask.
"""

from inferd.errors import model_error
from inferd.formats.labels import packed_labels
from inferd.tasks.anomaly import is_one_class
from inferd.tasks.base import ModelContext
from inferd.tasks.classify import has_own_labels, holds_probabilities, score_output
from inferd.tasks.decoders import YOLO_TASKS, find_decoder
from inferd.tasks.picture_task import canvas_of, core_shape, hears, takes_pictures
from inferd.tasks.pose import BODY, fits_pose
from inferd.tasks.segment import mask_layout

_FEWEST_KEYPOINTS = 5


def choose_task(model: ModelContext) -> str:
    spec, inputs, outputs = model.bundle.spec, model.inputs, model.outputs
    if spec.pattern or spec.decoder in ("ctc", "slots") or (model.file.characters and not spec.decoder):
        return "text"
    if spec.decoder:
        return "detect"
    if not inputs:
        return "embedding_table" if model.file.constants else "tensors"
    said = model.file.ultralytics.get("task")
    if said and said not in (*YOLO_TASKS, "classify"):  # such as a depth map, whose one "class" is no class
        return "segment" if said == "semantic" else "tensors"
    labelled = spec.labels is not None or has_own_labels(model)
    task = None
    if takes_pictures(model, inputs[0]):
        task = _picture_task(model, labelled)
    elif _counted(model) == 1 and (place := score_output(outputs)) is not None:
        sound = (hears(model) or inputs[0].metadata.content == "audio") and holds_probabilities(outputs[place])
        task = "classify" if labelled or sound else None
    if task is None and spec.labels is not None:
        has = ", ".join(map(str, outputs[:8]))
        raise model_error(f"`labels` fits no task known for the outputs {has}; add `task`, or leave `labels` out")
    return task or "tensors"


def proposed_task(model: ModelContext) -> str | None:
    """For a fitted model that is served as `tensors`, since programs may read its `outputs`."""
    if any(tensor.names for tensor in model.outputs):
        return "classify"
    if is_one_class(model):
        return "anomaly"
    estimates = [tensor.name for tensor in model.outputs] == ["variable"]  # a transformer's output has that name too
    regressors = any("Regressor" in name for name in model.file.operator_names)
    return (
        "regress" if model.file.fitted and estimates and (regressors or model.outputs[0].shape[-1:] == (1,)) else None
    )


def _counted(model: ModelContext) -> int:
    """How many inputs there are, without a scalar for the sample rate."""
    return sum(bool(tensor.shape) or not hears(model) for tensor in model.inputs)


def _picture_task(model: ModelContext, labelled: bool) -> str | None:
    inputs, outputs = model.inputs, model.outputs
    if fits_pose(outputs):
        return "pose"
    if len(inputs) == 1 and _is_mask(model, labelled):
        return _task_of_maps(model, labelled) or "segment"
    if find_decoder(model):
        return "detect"
    if not labelled and _heatmaps(model) == len(BODY):
        return "pose"
    place = score_output(outputs)
    if place is None or len(inputs) > 1 or (len(outputs) > 1 and not (labelled or holds_probabilities(outputs[place]))):
        return None
    scores = outputs[place]
    if not labelled and packed_labels(model.file):  # they do not fit it, as one label and a score for each anchor
        return None
    if not labelled and not core_shape(scores) and any(map(core_shape, outputs)):  # whether landmarks were found
        return None
    if labelled or holds_probabilities(scores):
        return "classify"
    if scores.role == "pooled":
        return "embed"
    if not core_shape(scores):
        return None
    raise model_error(
        f"the model's file does not say whether its output, {scores}, is class scores or an embedding; "
        "add `task: classify`, `task: embed` or `task: tensors`"
    )


def _heatmaps(model: ModelContext) -> int:
    """How many maps the output has that are coarser than the picture, and that do not share a pixel among them."""
    maps, canvas = mask_layout(model), canvas_of(model.inputs[0])
    if maps is None or canvas is None or not 2 <= canvas.width / maps.width <= 8:
        return 0
    shared = model.outputs[0].role == "probabilities" and "Sigmoid" not in model.file.operator_names
    return 0 if shared or "Softmax" in model.file.operator_names else maps.channels


def _task_of_maps(model: ModelContext, labelled: bool) -> str | None:
    """Of a model whose output has a mask's shape, if it is something else."""
    maps = _heatmaps(model)
    if maps == len(BODY) and not labelled:
        return "pose"
    if find_decoder(model):
        return "detect"
    if maps >= _FEWEST_KEYPOINTS and not labelled and "Sigmoid" in model.file.operator_names:
        raise model_error(
            f"the model's file does not say whether its output, {model.outputs[0]}, is heatmaps of keypoints or masks, "
            "and no `decoder` fits it; add `task: pose`, `task: segment` or `task: tensors`"
        )
    return None


def _is_mask(model: ModelContext, labelled: bool) -> bool:
    """Tell a mask from what has its shape: a depth map, a restyled picture, a map of features."""
    mask, canvas = mask_layout(model), canvas_of(model.inputs[0])
    if mask is None or canvas is None:
        return False
    whole = (mask.width, mask.height) == (canvas.width, canvas.height)
    scaled = abs(mask.width / canvas.width - mask.height / canvas.height) < 0.02 and mask.width * 8 >= canvas.width
    evidence = labelled or mask.channels == 0 or (mask.channels != 3 and holds_probabilities(model.outputs[0]))
    return (scaled and evidence) or (whole and mask.channels not in (1, 3, 4))

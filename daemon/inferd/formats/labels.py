"""Lines labels up with a model's classes.

A file is often out by one, or made for another model, and either gives plausible wrong answers. So a file is used only
when its last label falls on the model's last class.
"""

from inferd.errors import model_error
from inferd.formats.description import Description
from inferd.formats.label_files import NAME_HEADING, UNUSED, Reading, heading
from inferd.formats.ultralytics import PACKED_FILES

Labels = tuple[str | None, ...]  # by class; None for a class without a name

MAX_CLASSES = 1_000_000
_BACKGROUND = {"background", "__background__", "_background_", "unlabeled", "unlabelled"}


def fit_labels(readings: list[Reading], source: str, classes: int | None, background: bool | None = None) -> Labels:
    """Labels by class. `classes` is None when the model does not say; `background` is whether class 0 is that."""
    if not readings[0].names:
        raise model_error(f"{source} holds no labels; write one a line, or leave `labels` out")
    if classes is None and len(readings) > 1:
        raise model_error(
            f"{source} has blank lines, comments or numbers that may be part of the names, and the model does not say "
            "how many classes it has; write each line as `CLASS LABEL`, counting from 0"
        )
    for names, from_one in readings:
        if not names:
            continue
        count, first = max(names) + 1, names.get(0, "").casefold()
        placeholder = first in UNUSED | _BACKGROUND
        if from_one and background is False:
            shift = -1
        elif classes is None:
            shift = -1 if background is False and 0 in names and placeholder else 0
        elif count == classes + 1 and (placeholder or NAME_HEADING.fullmatch(heading(first))):
            shift = -1
        else:
            shift = 1 if background and count == classes - 1 and not placeholder else 0
        if classes in (None, count + shift) and count <= MAX_CLASSES:
            found = (names.get(number - shift, "") for number in range(count + shift))
            return tuple(None if name.casefold() in UNUSED else name for name in found)
    raise model_error(_misfit(readings[0].names, source, classes))


OPEN_HEAD = "open_head.json"  # packed in a head that may answer `unknown`, with the version of its format


def packed_labels(model: Description) -> str | None:
    """The name of the packed file that holds the labels."""
    named = [tensor.metadata.label_file for tensor in model.outputs]
    likely = [name for name in model.packed if "label" in name.lower() or name in PACKED_FILES]
    return next((name for name in named + likely if name in model.packed), None)


def _misfit(names: dict[int, str], source: str, classes: int | None) -> str:
    count = max(names) + 1
    if classes is None or count > MAX_CLASSES:
        return f"{source} has the id {count - 1}, which is too large for a class; correct it"
    has = f"{count} labels" if count == len(names) else f"ids up to {count - 1}"
    fix = "set `labels` to the list that the model was trained with"
    if count == classes - 1:
        fix += (
            ", or add a first line `background` if class 0 is that, or a last line `???` if the spare class is the "
            "last, as an RF-DETR's may be. `inferd eval` shows which"
        )
    elif (count, classes) == (80, 90):
        fix += ": this model numbers COCO's 80 classes with gaps, so it needs the list of 90"
    return f"{source} has {has}, but the model has {classes} classes; {fix}"

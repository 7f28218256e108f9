"""Label files, and lining them up with a model's classes.

A file is often out by one, or made for another model, and either gives plausible wrong answers. So a file is used only
when its last label falls on the model's last class.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from inferd.errors import excerpt, model_error
from inferd.formats.description import Description
from inferd.formats.ultralytics import PACKED_FILES, literal, yaml_names

Labels = tuple[str | None, ...]  # by class; None for a class without a name

MAX_LABEL_FILE_MB = 4
MAX_CLASSES = 1_000_000
_UNUSED = {"", "???", "n/a"}
_BACKGROUND = {"background", "__background__", "_background_", "unlabeled", "unlabelled"}
_NUMBERED = re.compile(r"([0-9]{1,9})(?:\s*[:,;]|\s)\s*(.*)")
_PBTXT_START = re.compile(r"^[ \t]*item[ \t]*:?\s*\{", re.MULTILINE)
_PBTXT_TOKEN = re.compile(r"""#.*|[{}]|(\w+)(?:\s*:\s*("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|\w+))?""")


class Reading(NamedTuple):
    """One way to read a file."""

    names: dict[int, str]
    from_one: bool = False  # the format keeps id 0 for the background, and leaves it out


def parse_labels(data: bytes, source: str) -> list[Reading]:
    """The ways to read a label file, the likeliest first. Only the model's class count can choose among them."""
    if len(data) > MAX_LABEL_FILE_MB << 20:
        raise model_error(f"{source} is over {MAX_LABEL_FILE_MB} MB, too large for a label file; correct `labels`")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise model_error(f"{source} is not UTF-8 text; save the labels as UTF-8, one a line")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if (value := literal(text)) is not None or (value := yaml_names(text, source)) is not None:
        return [_from_literal(value, source)]
    if _PBTXT_START.search(text):
        return [Reading(_by_id(_pbtxt_items(text, source), source), from_one=True)]
    return _from_lines([line.strip() for line in text.rstrip().split("\n")], source)


def listed_labels(names: Sequence[str]) -> list[Reading]:
    return [Reading(dict(enumerate(names)))]


def fit_labels(readings: list[Reading], source: str, classes: int | None, background: bool | None = None) -> Labels:
    """Labels by class. `classes` is None when the model does not say; `background` is whether class 0 is that."""
    if not readings[0].names:
        raise model_error(f"{source} holds no labels; write one a line, or leave `labels` out")
    if classes is None and len(readings) > 1:
        raise model_error(
            f"{source} has blank lines, or numbers that may be part of the names, and the model does not say how many "
            "classes it has; write each line as `CLASS LABEL`, counting from 0"
        )
    for names, from_one in readings:
        if not names:
            continue
        count, first = max(names) + 1, names.get(0, "").casefold()
        placeholder = first in _UNUSED | _BACKGROUND
        if from_one and background is False:
            shift = -1
        elif classes is None:
            shift = -1 if background is False and 0 in names and placeholder else 0
        elif count == classes + 1 and placeholder:
            shift = -1
        else:
            shift = 1 if background and count == classes - 1 and not placeholder else 0
        if classes in (None, count + shift) and count <= MAX_CLASSES:
            found = (names.get(number - shift, "") for number in range(count + shift))
            return tuple(None if name.casefold() in _UNUSED else name for name in found)
    raise model_error(_misfit(readings[0].names, source, classes))


def packed_labels(model: Description) -> str | None:
    """The name of the packed file that holds the labels."""
    named = [tensor.metadata.label_file for tensor in model.outputs]
    likely = [name for name in model.packed if "label" in name.lower() or name in PACKED_FILES]
    return next((name for name in named + likely if name in model.packed), None)


def ultralytics_task(model: Description) -> str | None:
    """What an Ultralytics export says that it does."""
    return model.ultralytics.get("task")


def _misfit(names: dict[int, str], source: str, classes: int | None) -> str:
    count = max(names) + 1
    if classes is None or count > MAX_CLASSES:
        return f"{source} has the id {count - 1}, which is too large for a class; correct it"
    has = f"{count} labels" if count == len(names) else f"ids up to {count - 1}"
    fix = "set `labels` to the list that the model was trained with"
    if count == classes - 1:
        fix += ", or add a first line `background` if class 0 is that"
    elif (count, classes) == (80, 90):
        fix += ": this model numbers COCO's 80 classes with gaps, so it needs the list of 90"
    return f"{source} has {has}, but the model has {classes} classes; {fix}"


def _from_lines(lines: list[str], source: str) -> list[Reading]:
    filled = [line for line in lines if line]
    matches = [match for line in filled if (match := _NUMBERED.fullmatch(line))]
    readings = []
    if matches and len(matches) == len(filled):
        pairs = [(int(match[1]), match[2]) for match in matches]
        if min(pairs)[0] <= 1:
            return [Reading(_by_id(pairs, source))]
        if len(dict(pairs)) == len(pairs):
            readings.append(Reading(dict(pairs)))  # or else they are names, such as "30 km/h"
    readings += listed_labels(filled)
    if filled and len(filled) < len(lines):
        # A blank line may also stand for an unused class, or part the labels from a note.
        readings += listed_labels(lines) + listed_labels(lines[: lines.index("")])
    return readings


def _by_id(pairs: Iterable[tuple[int, str]], source: str) -> dict[int, str]:
    names: dict[int, str] = {}
    for number, name in pairs:
        if names.setdefault(number, name) != name:
            raise model_error(
                f"{source} gives the id {number} to both {excerpt(names[number])} and {excerpt(name)}; remove one"
            )
    return names


def _from_literal(value: Any, source: str) -> Reading:
    if isinstance(value, dict):
        value = value.get("names", value)
    pairs = list(value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()))
    if not all(_is_id(str(number)) and isinstance(name, str | int) for number, name in pairs):
        raise model_error(f"{source} must be a list of labels, or map each class number to a label; correct `labels`")
    return Reading(_by_id(((int(number), str(name)) for number, name in pairs), source))


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 9


def _pbtxt_items(text: str, source: str) -> Iterable[tuple[int, str]]:
    depth = 0
    item: dict[str, str] = {}
    for token in _PBTXT_TOKEN.finditer(text):
        if token[0] == "{":
            depth += 1
        elif token[0] == "}":
            depth -= 1
            if depth == 0:
                name = item.get("display_name", item.get("name"))
                if name is None or not _is_id(item.get("id", "")):
                    raise model_error(f"an item in {source} lacks its id or its name: {excerpt(item)}; add it")
                yield int(item["id"]), name
                item = {}
        elif depth == 1 and token[2]:
            item[token[1]] = re.sub(r"\\(.)", r"\1", token[2][1:-1]) if token[2][0] in "'\"" else token[2]
    if depth:
        raise model_error(f"the braces in {source} do not pair up; the file may be cut short")

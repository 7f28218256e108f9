"""A data set of boxes in YOLO's text files, as Ultralytics, Darknet and the labelling tools lay them out."""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from inferd.errors import SetupError, excerpt
from inferd.evaluation.class_names import is_number
from inferd.evaluation.dataset import BOX_LAYOUTS, HELD_OUT, TRAINING, Dataset, Example, TrueBox, read_text, split_note
from inferd.evaluation.listed_files import ListedFiles
from inferd.util.folders import child, input_files, walk

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_SPLITS = (*HELD_OUT, *TRAINING)
_NO_LABELS = (*NAME_FILES, *(f"{split}.txt" for split in _SPLITS))
_SLACK = 1.05  # labelling tools let a box stray a little past the picture


def read_yolo(root: Path, description: Path | None) -> Dataset:
    """`description` is Ultralytics' YAML or Darknet's `.data`."""
    settings, dataset = _settings(description) if description else {}, Dataset([])
    places = _places(root, description, settings, dataset)
    label_files: dict[Path, Path | None] = {}  # by picture
    for place in places:
        label_files |= _in_folder(place, dataset) if place.is_dir() else _in_list(root, place, dataset)
    if not (folders := [*dict.fromkeys(file.parent for file in label_files.values() if file)]):
        where = ", ".join(map(str, places))
        raise SetupError(f"no picture in {where} has a label file of the same name. {BOX_LAYOUTS}")
    names = _names(description, settings) if "names" in settings else _listed_names(root, *folders, folders[0].parent)
    for picture, file in label_files.items():
        try:  # a picture with no label file shows nothing, as Ultralytics has it
            dataset.samples.append(Example(picture, boxes=_boxes(file, names, "kpt_shape" in settings) if file else ()))
        except (SetupError, OSError) as error:
            dataset.unreadable[picture] = str(error)
    if names:
        dataset.numberings.append({name: number for number, name in names.items()})
    return dataset


def _in_folder(folder: Path, dataset: Dataset) -> dict[Path, Path | None]:
    labels = _labels_folder(folder)
    texts = {_stem(path, labels): path for path in walk(labels) if path.suffix.lower() == ".txt"}
    pictures = [path for path in input_files(folder) if path.suffix.lower() not in (".json", ".labels")]
    stems = {_stem(picture, folder) for picture in pictures}
    for stem, text in texts.items():
        if stem not in stems and text.name.lower() not in _NO_LABELS and not stem.startswith(("readme", "licen")):
            dataset.unreadable[text] = "it labels a picture that is not there."
    return {picture: texts.get(_stem(picture, folder)) for picture in pictures}


def _in_list(root: Path, listing: Path, dataset: Dataset) -> dict[Path, Path | None]:
    """A picture is a list of itself."""
    files, found = ListedFiles(listing.parent, input_files(root)), {}
    folders: dict[Path, dict[Path, Path | None]] = {}
    for line in _lines(listing) if listing.suffix.lower() in (".txt", ".list") else [listing.name]:
        if picture := files.find(line):
            if picture.parent not in folders:
                folders[picture.parent] = _in_folder(picture.parent, Dataset([]))
            found[picture] = folders[picture.parent].get(picture)
        else:
            dataset.unreadable[listing.parent / line] = f"{listing.name} lists it, but there is no such file."
    return found


def _stem(path: Path, folder: Path) -> str:
    return str(path.relative_to(folder).with_suffix("")).casefold()


def _settings(description: Path) -> dict[str, Any]:
    if description.suffix.lower() == ".data":
        keys: dict[str, Any] = dict(re.findall(r"(?m)^\s*(\w+)\s*=\s*(.*\S)", read_text(description)))
        if "names" in keys and (file := child(description.parent, Path(keys.pop("names")).name.lower())):
            keys["names"] = _lines(file)
        return keys
    try:  # with every value as text, so that a class called `no` stays that
        settings = yaml.load(read_text(description), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise SetupError(f"{description} is not valid YAML. Correct it: {error}") from None
    if not isinstance(settings, dict):
        raise SetupError(f"{description} does not describe a data set. Give it `val` and `names`.")
    return settings


def _places(root: Path, description: Path | None, settings: dict[str, Any], dataset: Dataset) -> list[Path]:
    """The folders of the pictures to score on, or the files that list them."""
    splits = {key.lower(): given for key, given in settings.items() if given not in ("", [], "null", "~")}
    if split := next((each for each in _SPLITS if each in splits), None):
        dataset.notes.append(split_note(split))
        written = splits[split] if isinstance(splits[split], list) else [splits[split]]
        return [_place(root, f"{description} has `{split}: {each}`", settings, str(each)) for each in written]
    folder = child(root, *HELD_OUT) or root
    folder = child(folder, "images") or folder
    folder = child(folder, *HELD_OUT) or folder
    if split := next((part for part in folder.relative_to(root).parts if part.lower() in HELD_OUT), None):
        dataset.notes.append(split_note(split))
    elif training := child(folder, *TRAINING):
        dataset.notes.append(split_note(training.name))
        folder = child(training, "images") or training
    return [folder]


def _place(root: Path, said: str, settings: dict[str, Any], written: str) -> Path:
    """`path` is often where the data set was made. Roboflow starts a split with a needless ../, and CVAT with data/."""
    written = written.replace("\\", "/")
    places = [root / str(settings.get("path", "")) / written, root / written]
    places += (root / written.removeprefix(start) for start in ("../", "data/"))
    if not (place := next((each for each in places if each.exists()), None)):
        raise SetupError(f"{said}, which is not a folder or a file. Name the pictures' folder, or a list of them.")
    return place


def _labels_folder(pictures: Path) -> Path:
    """The folder whose path has `labels` in place of `images`, or else the pictures' own."""
    pictures = pictures.absolute()
    for above in (pictures, *pictures.parents):
        if above.name.lower() == "images" and (labels := child(above.parent, "labels")):
            return labels / pictures.relative_to(above) if (labels / pictures.relative_to(above)).is_dir() else labels
    return child(pictures, "labels") or pictures


def _names(description: Path | None, settings: dict[str, Any]) -> dict[int, str]:
    given = settings["names"]
    pairs = given.items() if isinstance(given, dict) else enumerate(given) if isinstance(given, list) else [("", "")]
    names = {str(number): name for number, name in pairs}
    if not all(is_number(number) and isinstance(name, str) for number, name in names.items()):
        raise SetupError(f"`names` in {description} must list the classes, or map each number to one. Correct it.")
    return {int(number): name.strip() for number, name in names.items()}


def _listed_names(*folders: Path) -> dict[int, str]:
    file = next(filter(None, (child(folder, *NAME_FILES) for folder in folders)), None)
    return dict(enumerate(_lines(file))) if file else {}


def _lines(file: Path) -> list[str]:
    return [*filter(None, map(str.strip, read_text(file).splitlines()))]


def _boxes(file: Path, names: dict[int, str], keypoints: bool) -> tuple[TrueBox, ...]:
    boxes = []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if line.strip() and not line.startswith("#"):
            try:
                boxes.append(_box(line, names, keypoints))
            except ValueError as error:
                raise SetupError(f"line {number} of {file}, {excerpt(line)}, {error}") from None
    return tuple(dict.fromkeys(boxes))


def _box(line: str, names: dict[int, str], keypoints: bool) -> TrueBox:
    try:
        first, *values = map(float, re.split(r"\s*[,;]\s*|\s+", line.strip()))
    except ValueError:
        first, values = 0, []
    if len(values) < 4 or not all(map(math.isfinite, values)) or not first.is_integer() or first < 0:
        raise ValueError("is not CLASS X Y WIDTH HEIGHT. Correct it.")
    outline = len(values) >= 6 and len(values) % 2 == 0 and not keypoints  # of an instance, or a turned box
    if not all(-0.5 <= value <= (1.5 if outline else _SLACK) for value in (values if outline else values[:4])):
        raise ValueError("is not in fractions of the picture. Divide pixels by its size, and write decimal points.")
    if names and int(first) not in names:
        raise ValueError(f"has a class that the data set does not name. Its classes end at {max(names)}.")
    if outline:
        corners = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    else:
        x, y, width, height = values[:4]
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return TrueBox(names.get(int(first), str(int(first))), corners)

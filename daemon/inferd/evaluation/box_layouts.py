"""Data sets of boxes: YOLO's text files and COCO's JSON."""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import Struct

from inferd.errors import SetupError, excerpt
from inferd.evaluation.class_names import is_number
from inferd.evaluation.dataset import HELD_OUT, Dataset, Example, TrueBox, read_text
from inferd.util.folders import child, entries, input_files, walk

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_LAYOUTS = "Give a folder with images/ and labels/, an Ultralytics data.yaml, or a COCO .json."
_SLACK = 1.05  # labelling tools let a box stray a little past the picture


def has_boxes(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() in (".json", ".yaml", ".yml")
    return bool(_description(path) or child(path, "labels", "annotations", *_NAME_FILES) or _coco_files(path))


def read_boxes(path: Path) -> Dataset:
    if not path.is_dir():
        if path.suffix.lower() == ".json":
            return _read_coco(path)
        if path.suffix.lower() in (".yaml", ".yml"):
            return _read_yolo(path.parent, path)
        raise SetupError(f"a detector is scored on boxes, and {path} holds none. {_LAYOUTS}")
    description = _description(path)
    if not description and not child(path, "labels") and (found := _coco_files(path)):
        if len(found) > 1:
            raise SetupError(f"{path} has several COCO files: {', '.join(map(str, found[:5]))}. Name one.")
        return _read_coco(found[0])
    return _read_yolo(path, description)


def _description(folder: Path) -> Path | None:
    found = [path for path in entries(folder) if path.suffix.lower() in (".yaml", ".yml")]
    return next((path for path in found if re.search(r"(?m)^\W?names\W?:", read_text(path))), None)


def _coco_files(folder: Path) -> list[Path]:
    places = filter(None, (folder, child(folder, "annotations"), child(folder, *HELD_OUT)))
    found = (path for place in places if place.is_dir() for path in entries(place) if path.suffix.lower() == ".json")
    return [path for path in found if '"annotations"' in read_text(path)]


def _read_yolo(root: Path, description: Path | None) -> Dataset:
    settings = _settings(description) if description else {}
    folder, dataset = _pictures_folder(root, description, settings), Dataset([])
    if (split := next((part for part in folder.parts[-2:] if part.lower() in HELD_OUT), None)) and folder != root:
        dataset.notes.append(f"The data set has splits, and {split}/ is used.")
    labels = _labels_folder(folder)
    names = _names(description, settings) if "names" in settings else _listed_names(root, labels)
    texts = {_stem(path, labels): path for path in walk(labels) if path.suffix.lower() == ".txt"}
    pictures = [path for path in input_files(folder) if path.suffix.lower() not in (".json", ".labels")]
    stems = {_stem(picture, folder) for picture in pictures}
    if stems.isdisjoint(texts):
        raise SetupError(f"no picture in {folder} has a label file of the same name in {labels}. {_LAYOUTS}")
    for picture in pictures:
        try:  # a picture with no label file shows nothing, as Ultralytics has it
            text = texts.get(_stem(picture, folder))
            boxes = _boxes(text, names, "kpt_shape" in settings) if text else ()
            dataset.samples.append(Example(picture, boxes=boxes))
        except (SetupError, OSError) as error:
            dataset.unreadable[picture] = str(error)
    for stem, text in texts.items():
        if stem not in stems and text.name.lower() not in _NAME_FILES and not stem.startswith(("readme", "licen")):
            dataset.unreadable[text] = "it labels a picture that is not there."
    if names:
        dataset.numberings.append({name: number for number, name in names.items()})
    return dataset


def _stem(path: Path, folder: Path) -> str:
    return str(path.relative_to(folder).with_suffix("")).casefold()


def _settings(description: Path) -> dict[str, Any]:
    try:  # with every value as text, so that a class called `no` stays that
        settings = yaml.load(read_text(description), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise SetupError(f"{description} is not valid YAML. Correct it: {error}") from None
    if not isinstance(settings, dict):
        raise SetupError(f"{description} does not describe a data set. Give it `val` and `names`.")
    return settings


def _pictures_folder(root: Path, description: Path | None, settings: dict[str, Any]) -> Path:
    for split in (*HELD_OUT, "train"):
        if isinstance(given := settings.get(split), str) and given:
            # `path` is often where the data set was made, and Roboflow starts each split with a needless "../".
            given = given.replace("\\", "/")
            places = (root / str(settings.get("path", "")) / given, root / given, root / given.removeprefix("../"))
            if not (folder := next((place for place in places if place.is_dir()), None)):
                raise SetupError(
                    f"{description} has `{split}: {given}`, which is not a folder. Name that of the pictures."
                )
            return folder
    folder = child(root, *HELD_OUT) or root
    folder = child(folder, "images") or folder
    return child(folder, *HELD_OUT) or folder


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
    file = next(filter(None, (child(folder, *_NAME_FILES) for folder in folders)), None)
    return dict(enumerate(filter(None, map(str.strip, read_text(file).splitlines())))) if file else {}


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


class _CocoImage(Struct):
    id: int | str
    file_name: str
    width: float
    height: float


class _CocoAnnotation(Struct):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool = 0


class _CocoCategory(Struct):
    id: int
    name: str


class _Coco(Struct):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]
    categories: list[_CocoCategory]


def _read_coco(path: Path) -> Dataset:
    try:
        coco = msgspec.json.decode(read_text(path), type=_Coco, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise SetupError(f"{path} is not a COCO file of boxes: {error}. {_LAYOUTS}") from None
    names = {category.id: category.name for category in sorted(coco.categories, key=lambda category: category.id)}
    found = defaultdict(list)
    for annotation in coco.annotations:
        found[annotation.image_id].append(annotation)
    if strays := found.keys() - {image.id for image in coco.images}:
        raise SetupError(f"{path} has boxes for pictures that it does not list: {excerpt(list(strays))}. Add them.")
    if unnamed := {annotation.category_id for annotation in coco.annotations} - names.keys():
        raise SetupError(f"{path} has boxes of categories that it does not list: {excerpt(list(unnamed))}. Add them.")
    here = path.absolute().parent
    roots = [here, here.parent] if here.name.lower() == "annotations" else [here]
    folders = [root / name for root in roots for name in ("", "images", "data", path.stem.rpartition("_")[2])]
    folders += [root / "images" / path.stem.rpartition("_")[2] for root in roots]
    ids = {name: number for number, name in names.items()}
    # A model counts COCO's categories in order, or keeps their ids and gaps, with or without a background.
    dataset = Dataset([], [{name: place for place, name in enumerate(ids)}, {n: i - 1 for n, i in ids.items()}, ids])
    for image in coco.images:
        name = Path(image.file_name.replace("\\", "/"))
        file = next(
            (place for folder in folders for place in (folder / name, folder / name.name) if place.is_file()), None
        )
        if file is None or min(image.width, image.height) <= 0:
            fault = "there is no such file beside it or in images/" if file is None else "with no width or height"
            dataset.unreadable[file or path.parent / name] = f"{path.name} lists it, but {fault}."
            continue
        boxes = []
        for annotation in found[image.id]:
            left, top, width, height = annotation.bbox
            corners = (
                left / image.width,
                top / image.height,
                (left + width) / image.width,
                (top + height) / image.height,
            )
            boxes.append(TrueBox(names[annotation.category_id], corners, bool(annotation.iscrowd)))
        dataset.samples.append(Example(file, boxes=tuple(boxes)))
    return dataset

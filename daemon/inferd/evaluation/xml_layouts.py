"""Data sets of boxes in XML: Pascal VOC's file for each picture, and CVAT's one file for all."""

import math
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from PIL import Image

from inferd.errors import SetupError, excerpt
from inferd.evaluation.dataset import HELD_OUT, TRAINING, Dataset, Example, TrueBox, in_fractions, read_text, split_note
from inferd.evaluation.listed_files import ListedFiles
from inferd.util.folders import child, input_files, walk

_MASKS = ("segmentationclass", "segmentationobject")  # VOC's folders of pictures that only label others


def xml_files(path: Path) -> list[Path]:
    return [file for file in (walk(path) if path.is_dir() else [path]) if file.suffix.lower() == ".xml"]


def read_xml(path: Path) -> Dataset:
    root, dataset = path if path.is_dir() else path.parent, Dataset([])
    if root.name.lower() == "annotations":
        root = root.parent
    elif path.is_dir() and (split := child(root, *HELD_OUT, *TRAINING)) and split.is_dir():
        dataset.notes.append(split_note(split.name))
        path = root = split
    pictures = ListedFiles(root, [file for file in input_files(root) if file.parent.name.lower() not in _MASKS])
    for file in _of_one_split(root, xml_files(path), dataset):
        try:
            tree = ElementTree.fromstring(read_text(file))
            examples = _from_cvat(tree, pictures) if tree.tag == "annotations" else [_from_voc(file, tree, pictures)]
            dataset.samples += [*examples]
        except ElementTree.ParseError as error:
            dataset.unreadable[file] = f"it is not valid XML: {error}."
        except (SetupError, OSError) as error:
            dataset.unreadable[file] = str(error)
    names = sorted(dataset.names())  # as VOC's own are numbered, with or without a background
    dataset.numberings = [{name: number for number, name in enumerate(names, first)} for first in (0, 1)]
    return dataset


def _of_one_split(root: Path, files: list[Path], dataset: Dataset) -> list[Path]:
    lists = (sets := child(root, "imagesets")) and child(sets, "main")
    listing = lists and child(lists, *(f"{split}.txt" for split in (*HELD_OUT, *TRAINING)))
    if not listing:
        return files
    dataset.notes.append(split_note(listing.stem))
    by_name = {file.stem: file for file in files}
    names = [line.strip().rpartition("/")[2] for line in read_text(listing).splitlines() if line.strip()]
    for name in (name for name in names if name not in by_name):
        dataset.unreadable[root / f"{name}.xml"] = f"{listing.name} lists it, but there is no such file."
    return [by_name[name] for name in names if name in by_name]


def _from_voc(file: Path, tree: Element, pictures: ListedFiles) -> Example:
    """A file that was renamed with its picture still has the old name inside, so its own name comes first."""
    if tree.tag != "annotation":
        raise SetupError("it is neither Pascal VOC's XML nor CVAT's.")
    if any(each.find("bndbox") is None for each in tree.iterfind("object")):
        raise SetupError("it has an object without `bndbox`, as LabelMe's XML has. Export it as Pascal VOC or COCO.")
    names = (f"{file.parent.name}/{file.stem}", file.stem, tree.findtext("filename") or "")
    if not (picture := next(filter(None, map(pictures.find, names)), None)):
        raise SetupError("it labels a picture that is not there.")
    size = _size(picture, tree.findtext("size/width"), tree.findtext("size/height"))
    boxes = (
        _box(
            each.findtext("name"),
            [each.findtext(f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")],
            size,
            (each.findtext("difficult") or "").strip() == "1",
        )
        for each in tree.iterfind("object")
    )
    return Example(picture, boxes=tuple(boxes))


def _from_cvat(tree: Element, pictures: ListedFiles) -> Iterator[Example]:
    if tree.find("track") is not None:
        raise SetupError("it labels a video. Export it as CVAT for images.")
    for image in tree.iterfind("image"):
        if not (picture := pictures.find(image.get("name", ""))):
            raise SetupError(f"it labels {excerpt(image.get('name'))}, which is not there.")
        size, boxes = _size(picture, image.get("width"), image.get("height")), []
        for shape in image:
            if shape.tag == "box":
                boxes.append(_box(shape.get("label"), [*map(shape.get, ("xtl", "ytl", "xbr", "ybr"))], size))
            elif shape.tag == "polygon":
                points = [_number(each) for each in shape.get("points", "").replace(";", ",").split(",")]
                sides = [str(end(points[axis::2], default="")) for end in (min, max) for axis in (0, 1)]
                boxes.append(_box(shape.get("label"), [*sides], size))
        yield Example(picture, boxes=tuple(boxes))


def _size(picture: Path, width: str | None, height: str | None) -> tuple[float, float]:
    """Some tools write none, or 0."""
    if min(size := (_number(width or "0"), _number(height or "0"))) > 0:
        return size
    with Image.open(picture) as image:
        return image.size


def _box(name: str | None, sides: list[str | None], size: tuple[float, float], difficult: bool = False) -> TrueBox:
    left, top, right, bottom = map(_number, sides)
    if not (name and name.strip()):
        raise SetupError("it has a box without a name. Add one.")
    return TrueBox(name.strip(), in_fractions((left, top, right, bottom), *size), difficult)


def _number(text: str | None) -> float:
    try:
        if math.isfinite(number := float(text or "")):
            return number
    except ValueError:
        pass
    raise SetupError(f"it has {excerpt(text)} where a number of pixels belongs. Correct it.")

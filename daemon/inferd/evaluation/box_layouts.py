"""Tells the layouts of a data set of boxes apart."""

import re
from pathlib import Path

from inferd.errors import SetupError
from inferd.evaluation.coco_layout import read_coco
from inferd.evaluation.dataset import BOX_LAYOUTS, HELD_OUT, Dataset, read_text
from inferd.evaluation.xml_layouts import read_xml, xml_files
from inferd.evaluation.yolo_layout import NAME_FILES, read_yolo
from inferd.util.folders import child, entries

_DESCRIPTIONS = (".yaml", ".yml", ".data")


def has_boxes(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() in (".json", ".xml", *_DESCRIPTIONS)
    named = child(path, "labels", "annotations", *NAME_FILES)
    return bool(named or _description(path) or _coco_files(path) or xml_files(path))


def read_boxes(path: Path) -> Dataset:
    if not path.is_dir():
        if not has_boxes(path):
            raise SetupError(f"a detector is scored on boxes, and {path} holds none. {BOX_LAYOUTS}")
        if path.suffix.lower() in _DESCRIPTIONS:
            return read_yolo(path.parent, path)
        return read_coco(path) if path.suffix.lower() == ".json" else read_xml(path)
    description = _description(path)
    if not description and not child(path, "labels"):
        if len(found := _coco_files(path)) > 1:
            raise SetupError(f"{path} has several COCO files: {', '.join(map(str, found[:5]))}. Name one.")
        if found or xml_files(path):
            return read_coco(found[0]) if found else read_xml(path)
    return read_yolo(path, description)


def _description(folder: Path) -> Path | None:
    found = [path for path in entries(folder) if path.suffix.lower() in _DESCRIPTIONS and path.is_file()]
    return next((path for path in found if re.search(r"(?m)^\W?names\W?[:=]", read_text(path))), None)


def _coco_files(folder: Path) -> list[Path]:
    places = filter(None, (folder, child(folder, "annotations"), child(folder, *HELD_OUT)))
    found = (path for place in places if place.is_dir() for path in entries(place) if path.suffix.lower() == ".json")
    return [path for path in found if '"annotations"' in read_text(path)]

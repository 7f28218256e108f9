"""Labelled files, whatever layout they came in."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from inferd.errors import SetupError

Corners = tuple[float, float, float, float]  # left, top, right and bottom, in fractions of the picture
BOX_LAYOUTS = "Give a folder with images/ and labels/, an Ultralytics data.yaml, a COCO .json or Pascal VOC's XML."
MAX_LABEL_FILE_MB = 512
HELD_OUT = ("val", "valid", "validation", "test")  # the splits to score on, in order of preference
TRAINING = ("train", "training", "trainval")


class TrueBox(NamedTuple):
    name: str
    corners: Corners
    crowd: bool = False  # a region of many, or a difficult object, in which a detection is neither right nor wrong


class Example(NamedTuple):
    path: Path
    name: str = ""  # its class, as the data set writes it: a label or a number
    boxes: tuple[TrueBox, ...] = ()
    request: bytes | None = None  # of a row of a table, whose path names its line
    values: tuple[float, ...] = ()  # that a regressor should give


@dataclass
class Dataset:
    samples: list[Example]
    # Where the data set numbers its classes as well as naming them: each convention that a model may follow.
    numberings: list[dict[str, int]] = field(default_factory=list)
    unreadable: dict[Path, str] = field(default_factory=dict)  # files that are left out, and why
    notes: list[str] = field(default_factory=list)  # choices that the reader made
    unit: str = "files"  # or "rows"

    def names(self) -> list[str]:
        named = (name for sample in self.samples for name in (sample.name, *(box.name for box in sample.boxes)))
        return list(filter(None, dict.fromkeys(named)))


def split_note(split: str) -> str:
    if split.lower() in TRAINING:
        return f"The data set has no split but {split}. If the model was trained on that, the score is too high."
    return f"The data set has splits, and {split}/ is used."


def in_fractions(corners: Corners, width: float, height: float) -> Corners:
    return corners[0] / width, corners[1] / height, corners[2] / width, corners[3] / height


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_LABEL_FILE_MB << 20:
        raise SetupError(f"{path} is over {MAX_LABEL_FILE_MB} MB. Score the model on a part of the data set.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise SetupError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text

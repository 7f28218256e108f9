"""Data sets with one class for each file: a folder for each class, a CSV, or `normal/` and `anomalous/`."""

import re
from pathlib import Path

from inferd.errors import SetupError, excerpt
from inferd.evaluation.class_names import ClassNames
from inferd.evaluation.class_tables import read_class_table
from inferd.evaluation.dataset import HELD_OUT, Dataset, Example, split_note
from inferd.streams.readings.values import number
from inferd.util.folders import child, entries, input_files

NORMAL, ANOMALOUS = "normal", "anomalous"
_CONDITIONS = dict.fromkeys((NORMAL, "good"), NORMAL) | dict.fromkeys((ANOMALOUS, "anomaly", "abnormal"), ANOMALOUS)
_TABLE_SUFFIXES = (".csv", ".tsv")


def read_classes(path: Path, names: ClassNames, column: str | None = None) -> Dataset:
    if not path.is_dir():
        return read_class_table(path, names, column)
    tables = [entry for entry in entries(path) if entry.suffix.lower() in _TABLE_SUFFIXES]
    if len(tables) == 1 and (column or not any(entry.is_dir() and names.meant(entry.name) for entry in entries(path))):
        return read_class_table(tables[0], names, column)
    if len(tables) > 1 and not any(entry.is_dir() for entry in entries(path)):
        raise SetupError(f"{path} holds several tables: {', '.join(table.name for table in tables)}. Name one.")
    return read_class_folders(path)


def read_class_folders(path: Path, splits: tuple[str, ...] = HELD_OUT) -> Dataset:
    """Where `path` holds `train/` and `val/` rather than classes, the first of `splits` that it has is read."""
    if not path.is_dir():
        raise SetupError(f"{path} is not a folder. Give one that holds a folder for each class.")
    folders = [entry for entry in entries(path) if entry.is_dir()]
    split = child(path, *splits)
    if split and {folder.name.lower() for folder in folders} <= {"train", *HELD_OUT} and _has_folders(split):
        dataset = read_class_folders(split, ())
        dataset.notes.append(split_note(split.name))
        return dataset
    dataset = Dataset([Example(file, folder.name) for folder in folders for file in input_files(folder)])
    if not dataset.samples:
        raise SetupError(f"{path} has no files in folders. Make a folder for each class, such as cat/ and dog/.")
    if empty := sorted({folder.name for folder in folders}.difference(dataset.names())):
        dataset.notes.append(f"These folders are empty: {', '.join(empty)}.")
    if loose := [file.name for file in input_files(path) if file.parent == path]:
        dataset.notes.append(f"These files are in no class's folder, and are not used: {', '.join(loose[:10])}.")
    return dataset


def _has_folders(folder: Path) -> bool:
    return folder.is_dir() and any(entry.is_dir() for entry in entries(folder))


def has_conditions(path: Path) -> bool:
    return path.is_dir() and {_CONDITIONS.get(entry.name.lower()) for entry in entries(path)} >= {NORMAL, ANOMALOUS}


def read_conditions(path: Path) -> Dataset:
    dataset = read_class_folders(path)
    if other := [name for name in dataset.names() if name.lower() not in _CONDITIONS]:
        raise SetupError(
            f"an anomaly model is scored on the folders normal/ and anomalous/, but {path} has "
            f"{', '.join(other[:10])}. Move each into one of the two."
        )
    dataset.samples = [sample._replace(name=_CONDITIONS[sample.name.lower()]) for sample in dataset.samples]
    return dataset


def read_estimates(path: Path, column: str | None) -> Dataset:
    """Files with a number in place of a class."""
    dataset = read_classes(path, ClassNames((), None), column)
    for sample in dataset.samples:
        if number(sample.name) is None:
            raise SetupError(
                f"a regressor's answers are numbers, but {sample.path} has {excerpt(sample.name)}. Correct it."
            )
    dataset.samples = [sample._replace(values=(number(sample.name) or 0.0,)) for sample in dataset.samples]
    return dataset


def read_texts(path: Path, column: str | None) -> Dataset:
    """Files with their text in place of a class, or named after it. `AB12CDE_2.jpg` is a second picture."""
    listed = entries(path) if path.is_dir() else []
    if not listed or any(entry.is_dir() or entry.suffix.lower() in _TABLE_SUFFIXES for entry in listed):
        return read_classes(path, _AnyText((), None), column)
    dataset = Dataset([Example(file, re.sub(r"_[0-9]{1,3}$", "", file.stem)) for file in input_files(path)])
    dataset.notes.append("Each file's name is taken as its text.")
    return dataset


class _AnyText(ClassNames):
    def meant(self, name: str) -> list[int]:
        return [hash(name)] if name else []

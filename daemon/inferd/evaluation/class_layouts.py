"""Data sets with one class for each file: a folder for each class, a CSV, or `normal/` and `anomalous/`."""

import csv
import io
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from inferd.errors import SetupError, excerpt
from inferd.evaluation.class_names import ClassNames, folded
from inferd.evaluation.dataset import HELD_OUT, Dataset, Example, read_text
from inferd.util.folders import child, entries, input_files
from inferd.util.spelling import suggestion

NORMAL, ANOMALOUS = "normal", "anomalous"
_CONDITIONS = dict.fromkeys((NORMAL, "good"), NORMAL) | dict.fromkeys((ANOMALOUS, "anomaly", "abnormal"), ANOMALOUS)
_TABLE_SUFFIXES = (".csv", ".tsv")
_CLASS_HEADINGS = ("label", "labels", "class", "class name", "category", "target", "truth", "y")
_FILE_NAME = re.compile(r"\w\.[A-Za-z][A-Za-z0-9]{1,3}$")
_ROWS_TRIED = 200
_Columns = dict[str, list[str]]  # by heading, or by position from 1


def read_classes(path: Path, names: ClassNames, column: str | None = None) -> Dataset:
    if not path.is_dir():
        return _read_table(path, names, column)
    tables = [entry for entry in entries(path) if entry.suffix.lower() in _TABLE_SUFFIXES]
    if len(tables) == 1 and (column or not any(entry.is_dir() and names.meant(entry.name) for entry in entries(path))):
        return _read_table(tables[0], names, column)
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
        dataset.notes.append(f"The data set has splits, and {split.name}/ is used.")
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


def _read_table(path: Path, names: ClassNames, wanted: str | None) -> Dataset:
    text, files = read_text(path), _Files(path.parent)
    found, _, separator, at = max(_file_columns(path, text, files), default=(0, 0, "", 0))
    if not found:
        raise SetupError(
            f"no line of {path} has a file and its class. Write FILE,LABEL, with paths from {path.parent}."
        )
    rows = list(_rows(path, text, separator))
    width = max(map(len, rows))
    rows = [row + [""] * (width - len(row)) for row in rows]
    # Titles may stand above the headings. A row below them names a file, even if that is missing.
    start = next(place for place, row in enumerate(rows) if files.find(row[at]) or _FILE_NAME.search(row[at]))
    headings, rows = rows[start - 1] if start else [""] * width, rows[start:]
    columns = {
        heading or str(place + 1): [row[place] for row in rows] for place, heading in enumerate(headings) if place != at
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    heading = _class_column(path, columns, names, wanted)
    dataset = Dataset([])
    if len(columns) > 1 and wanted is None:
        dataset.notes.append(f"The classes are read from column `{heading}` of {path.name}.")
    classes: dict[Path, str] = {}
    for row, name in zip(rows, map(_whole, columns[heading]), strict=True):
        if not (file := files.find(row[at])):
            dataset.unreadable[path.parent / row[at]] = f"{path.name} lists it, but there is no such file."
        elif not name:
            dataset.unreadable[file] = f"{path.name} gives it no class."
        elif classes.setdefault(file, name) != name:
            dataset.unreadable[file] = (
                f"{path.name} gives it two classes, {excerpt(classes[file])} and {excerpt(name)}."
            )
    dataset.samples = [Example(file, name) for file, name in classes.items() if file not in dataset.unreadable]
    return dataset


def _rows(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    try:
        for cells in csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True):
            if any(row := [cell.strip() for cell in cells]) and not row[0].startswith("#"):
                yield row
    except csv.Error as error:
        raise SetupError(f"{path} is not a table: {error}. Write a line for each file, as FILE,LABEL.") from None


def _file_columns(path: Path, text: str, files: "_Files") -> Iterator[tuple[int, int, str, int]]:
    """Each way to read the table: how many files it finds, its place among equals, its separator, and their column."""
    for rank, separator in enumerate(" |,;\t"):
        rows = itertools.islice(_rows(path, text, separator), _ROWS_TRIED)
        found = Counter(place for row in rows if len(row) > 1 for place, cell in enumerate(row) if files.find(cell))
        for place, count in found.most_common(1):
            yield count, rank, separator, place


def _whole(cell: str) -> str:
    """A spreadsheet may write class 3 as 3.0."""
    return re.sub(r"^([0-9]+)[.,]0+$", r"\1", cell)


def _class_column(path: Path, columns: _Columns, names: ClassNames, wanted: str | None) -> str:
    if wanted is not None:
        if not (heading := next((each for each in columns if folded(each) == folded(wanted)), None)):
            raise SetupError(f"{path} has no column {excerpt(wanted)}. {suggestion(wanted, columns)}")
        return heading
    if not columns:
        raise SetupError(f"{path} has no column of classes. Write a line for each file, as FILE,LABEL.")
    meanings = {heading: [names.meant(_whole(cell)) for cell in cells] for heading, cells in columns.items()}
    fitting = [heading for heading, meant in meanings.items() if 2 * sum(map(bool, meant)) > len(meant)] or [*columns]
    varied = [heading for heading in fitting if len(set(columns[heading])) > 1]
    named = [heading for heading in fitting if folded(heading) in _CLASS_HEADINGS]
    # ImageNet's classes are numbered with and without a background, so a table may give both.
    sized = [
        heading for heading in fitting if re.search(rf"(?<![0-9]){names.count}$", heading) and not heading.isdigit()
    ]
    choices = named or sized or varied or fitting
    if any(meanings[heading] != meanings[choices[0]] for heading in choices):
        raise SetupError(f"the class may be in any of {path}'s columns {', '.join(choices)}. Name one with `--column`.")
    return choices[0]


class _Files:
    """The files that a table names: by their path from the table, or by a name that only one file beneath it has."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._by_name: dict[str, Path | None] = {}
        for file in input_files(folder):
            for name in {file.name.casefold(), str(file.relative_to(folder)).casefold()}:
                self._by_name[name] = None if name in self._by_name else file

    def find(self, cell: str) -> Path | None:
        name = cell.replace("\\", "/")
        return self._folder / name if os.path.isfile(self._folder / name) else self._by_name.get(name.casefold())  # noqa: PTH113 (Path's raises for a long name)

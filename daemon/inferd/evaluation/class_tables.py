"""A table that gives each file its class, as a label, a number or a 1 in that class's column."""

import csv
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from inferd.errors import SetupError, excerpt
from inferd.evaluation.class_names import ClassNames, folded
from inferd.evaluation.dataset import HELD_OUT, TRAINING, Dataset, Example, read_text, split_note
from inferd.evaluation.listed_files import ListedFiles
from inferd.util.spelling import suggestion

_CLASS_HEADINGS = ("label", "labels", "class", "class name", "category", "choice", "target", "truth", "y")
_FILE_NAME = re.compile(r"\w\.[A-Za-z][A-Za-z0-9]{1,3}$")
_ROWS_TRIED = 200

_Columns = dict[str, list[str]]  # by heading, or by position from 1


def read_class_table(path: Path, names: ClassNames, wanted: str | None) -> Dataset:
    text, files = read_text(path), ListedFiles(path.parent)
    found, *_, separator, at = max(_file_columns(path, text, files), default=(0, False, 0, 0, "", 0))
    if not found:
        named = re.search(r"[^\s,;|\"]+\.(?:jpe?g|png|bmp|webp|wav|npy)\b", text, re.IGNORECASE)
        missed = f", such as {excerpt(named[0], 200)}," if named else ""
        raise SetupError(
            f"no line of {path} has a file{missed} that is there, and its class. "
            f"Write FILE,LABEL, with paths from {path.parent}."
        )
    rows = list(_rows(path, text, separator))
    width = max(map(len, rows))
    rows = [row + [""] * (width - len(row)) for row in rows]
    # Titles may stand above the headings. A row below them names a file, even if that is missing.
    start = next(place for place, row in enumerate(rows) if files.find(row[at]) or _FILE_NAME.search(row[at]))
    headings, rows = rows[start - 1] if start else [""] * width, rows[start:]
    dataset = Dataset([])
    rows = _held_out(rows, dataset)
    columns = {
        heading or str(place + 1): [row[place] for row in rows] for place, heading in enumerate(headings) if place != at
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    if wanted is not None or not (written := _one_hot(columns, names)):
        written = columns[heading := _class_column(path, columns, names, wanted)]
        if len(columns) > 1 and wanted is None:
            dataset.notes.append(f"The classes are read from column `{heading}` of {path.name}.")
        elif wanted is not None and _one_hot(columns, names):
            raise SetupError(f"{path} has a column for each class, so `{heading}` is only one. Leave `--column` out.")
    classes: dict[Path, str] = {}
    for row, name in zip(rows, map(_whole, written), strict=True):
        if not (file := files.find(row[at])):
            dataset.unreadable[path.parent / row[at]] = f"{path.name} lists it, but there is no such file."
        elif not name:
            dataset.unreadable[file] = f"{path.name} gives it no single class."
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


def _file_columns(path: Path, text: str, files: ListedFiles) -> Iterator[tuple[int, bool, int, int, str, int]]:
    """Each way to read the table: how many files it finds, its rank among equals, its separator, and their column."""
    for rank, separator in enumerate(" |,;\t"):
        found: defaultdict[int, dict[Path, str]] = defaultdict(dict)
        for row in itertools.islice(_rows(path, text, separator), _ROWS_TRIED):
            for place, cell in enumerate(row if len(row) > 1 else ()):
                if file := files.find(cell):
                    found[place][file] = cell
        for place, cells in found.items():  # a column of class numbers may happen to name 1.jpg and 2.jpg too
            yield len(cells), any(map(_FILE_NAME.search, cells.values())), rank, -place, separator, place


def _held_out(rows: list[list[str]], dataset: Dataset) -> list[list[str]]:
    """Where a column gives each row's split, the rows of one split, with that column blank."""
    for place, cells in enumerate(zip(*rows, strict=True)):
        splits = {cell.lower() for cell in cells}
        if splits <= {*HELD_OUT, *TRAINING, "unassigned"} and len(rows[0]) > 2:
            split = next((each for each in (*HELD_OUT, *TRAINING) if each in splits), "unassigned")
            dataset.notes.append(split_note(split))
            return [[*row[:place], "", *row[place + 1 :]] for row in rows if row[place].lower() == split]
    return rows


def _one_hot(columns: _Columns, names: ClassNames) -> list[str] | None:
    """Each row's class, if the headings are classes. It is empty for a row that marks none, or several."""
    marks = {"0": False, "1": True, "false": False, "true": True, "": False}
    flags = {
        heading: [marks[_whole(cell).lower()] for cell in cells]
        for heading, cells in columns.items()
        if all(_whole(cell).lower() in marks for cell in cells)
    }
    if len(flags) < 2 or any(folded(heading) in _CLASS_HEADINGS for heading in columns):
        return None
    marked = [[*itertools.compress(flags, row)] for row in zip(*flags.values(), strict=True)]
    labelled = any(map(names.labelled, flags)) or (len(flags) == len(columns) and {*map(len, marked)} == {1})
    return [each[0] if len(each) == 1 else "" for each in marked] if labelled else None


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

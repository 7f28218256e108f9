"""A table whose rows are a model's inputs, each with its right answer."""

import csv
import math
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from inferd.core.model_info import ModelInfo
from inferd.errors import SetupError, excerpt
from inferd.evaluation.class_layouts import ANOMALOUS, NORMAL
from inferd.evaluation.class_names import folded
from inferd.evaluation.dataset import Dataset, Example, read_text
from inferd.manifest.streams import StreamSpec
from inferd.streams.readings.csv_messages import Names, columns_of, split_lines, with_point
from inferd.streams.readings.layout import layout_for
from inferd.streams.readings.values import number, text
from inferd.util.spelling import suggestion

_ANSWERS = ("label", "labels", "class", "target", "truth", "y", "anomalous", "anomaly")
_ASIDES = re.compile(r"|unnamed: 0|index|id|time|timestamp|date|datetime|ts|sender|device")
_FILE_NAME = re.compile(r"\w\.[A-Za-z][A-Za-z0-9]{1,3}$")
_NORMAL = ("normal", "good", "ok", "inlier", "false", "no", "0")
_ANOMALOUS = ("anomalous", "anomaly", "abnormal", "fault", "outlier", "true", "yes", "1", "-1")

_Column = int | tuple[float | str]  # a place in the table, or a constant


def has_readings(path: Path, info: ModelInfo) -> bool:
    """As against a table that lists files."""
    if not path.is_file() or path.suffix.lower() not in (".csv", ".tsv", ".txt") or info.takes != "tensors":
        return False
    return not any(_FILE_NAME.search(cell) for row in _lines(path)[1][-1:] for cell in row)


def read_readings(path: Path, info: ModelInfo, streams: Sequence[StreamSpec], column: str | None) -> Dataset:
    """The `fields` of the model's `streams` say which columns feed it, unless its inputs' names or their order must."""
    separator, lines = _lines(path)
    start = next((at for at, line in enumerate(lines) if len(line) > 1 and _has_number(line, separator)), len(lines))
    if start and start < len(lines) and len(lines[start - 1]) < len(lines[start]) - 1:
        lines, start = lines[start:], 0
    if not (rows := lines[start:]):
        raise SetupError(f"{path} has no row of readings. Give each a line, with its right answer.")
    header = lines[start - 1] if start else [str(at + 1) for at in range(len(rows[0]))]
    fed, answers = _columns(path, header, rows[0], info, streams, column)
    shown = ", ".join(header[one] if isinstance(one, int) else repr(one[0]) for one in fed)
    dataset = Dataset([], unit="rows")
    dataset.notes.append(
        f"The model is fed {shown}, in that order. The answer is {', '.join(header[at] for at in answers)}."
    )
    is_text = [tensor.dtype == "string" for tensor in info.inputs for _ in range(abs(math.prod(tensor.shape)))]
    for count, row in enumerate(rows, 1):
        where = Path(f"{path} row {count}")
        if len(row) != len(header) and row[len(header) :] != [""]:
            dataset.unreadable[where] = f"it has {len(row)} values, not {len(header)}."
            continue
        cells = [row[one] if isinstance(one, int) else str(one[0]) for one in fed]
        values = [
            text(cell) if is_it else number(with_point(cell, separator))
            for cell, is_it in zip(cells, is_text, strict=True)
        ]
        truths = [number(with_point(row[at], separator)) for at in answers]
        name = row[answers[0]].removesuffix(".0")
        if None in values or not name or (info.task == "regress" and None in truths):
            dataset.unreadable[where] = f"a value is missing, or no number: {excerpt(separator.join(row), 60)}."
        else:
            taken = iter(values)
            inputs = [[next(taken) for _ in range(abs(math.prod(tensor.shape)))] for tensor in info.inputs]
            request, known = msgspec.json.encode({"inputs": inputs}), tuple(one for one in truths if one is not None)
            dataset.samples.append(Example(where, name, (), request, known))
    return _as_conditions(path, dataset) if info.task == "anomaly" else dataset


def _lines(path: Path) -> tuple[str, list[list[str]]]:
    try:
        return split_lines(read_text(path))
    except csv.Error as error:
        raise SetupError(f"{path} is no table: {error}. Save it as CSV.") from None


def _has_number(line: Sequence[str], separator: str) -> bool:
    return any(number(with_point(cell, separator)) is not None for cell in line)


def _columns(
    path: Path, header: list[str], row: list[str], info: ModelInfo, streams: Sequence[StreamSpec], column: str | None
) -> tuple[Sequence[_Column], list[int]]:
    size = sum(abs(math.prod(tensor.shape)) for tensor in info.inputs)
    fed = _by_name(header, info, streams, size)
    spare = [at for at in range(len(header)) if at not in fed and not _ASIDES.fullmatch(header[at].casefold())]
    count = sum(abs(math.prod(tensor.shape)) for tensor in info.outputs) if info.task == "regress" else 1
    named = columns_of(header, [(str(label),) for label in info.labels]) if info.task == "regress" else []
    if column is not None:
        is_place = column.isdecimal() and 0 < int(column) <= len(header)
        answers = [int(column) - 1] if is_place else columns_of(header, [(column,)])
        if isinstance(answers, str):
            raise SetupError(f"{path} has no column {excerpt(column)}. {suggestion(column, header)}")
    elif named and not isinstance(named, str):
        answers = named
    else:
        usual = [at for at in spare if folded(header[at]) in _ANSWERS]
        words = [at for at in spare if at < len(row) and number(row[at].replace(",", ".")) is None]
        answers = next((its for its in (usual, words) if len(its) == count), spare[-count:])
        if len(spare) != count + size * (not fed) and len(usual) != count:
            answers = []
    rest = fed or [at for at in spare if at not in answers]
    if len(rest) != size or len(answers) != count:
        raise SetupError(
            f"the model takes {size} values and gives {count}, but {path} has the columns "
            f"{excerpt(', '.join(header), 200)}. "
            "Keep only those and the answer, or name them in the `fields` of a stream and with `--column`."
        )
    return rest, answers


def _by_name(header: list[str], info: ModelInfo, streams: Sequence[StreamSpec], size: int) -> list[_Column]:
    for spec in streams:
        layout = layout_for(spec, "mqtt:table", info.inputs)
        fields = [field for topics in layout.topics for field in topics.fields]
        places = columns_of(header, [(field.path, field.name) for field in fields])
        if len(layout.names) == size and not isinstance(places, str):
            by_place = dict(zip((field.place for field in fields), places, strict=True))
            return [by_place[at] if at in by_place else (layout.constants[at],) for at in range(size)]
    wanted: list[Names] = [(tensor.name,) for tensor in info.inputs]
    places = columns_of(header, wanted) if len(wanted) == size > 1 else ""
    return [] if isinstance(places, str) else [*places]


def _as_conditions(path: Path, dataset: Dataset) -> Dataset:
    """scikit-learn writes 1 for what is normal, and -1 for what is not."""
    names = {name.lower() for name in dataset.names()}
    normal = ("1",) if names == {"1", "-1"} else _NORMAL
    if other := sorted(names.difference(_NORMAL, _ANOMALOUS)):
        raise SetupError(
            f"an anomaly model's answers are normal and anomalous, or 0 and 1, but {path} has {excerpt(other[0])}."
        )
    dataset.samples = [
        one._replace(name=NORMAL if one.name.lower() in normal else ANOMALOUS) for one in dataset.samples
    ]
    return dataset

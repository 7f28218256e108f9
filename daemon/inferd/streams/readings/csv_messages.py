"""Readings as lines of CSV. A header picks the columns, in a sender's later messages too."""

import csv
import re
from collections.abc import Sequence

from inferd.errors import excerpt
from inferd.streams.readings.rows import ABSENT, Dialect, RowReader
from inferd.streams.readings.values import Parsed, number

Names = tuple[str, ...]  # under which a column may stand, the likeliest first
_UNIT = re.compile(r" ?(\([^()]{0,40}\)|\[[^\[\]]{0,40}\])")
_BINARY = re.compile(r"[\x00-\x08\x0e-\x1f]")
_QUOTED = re.compile(r'"[^"]*"')
_WORDS = re.compile(r"[^\W_]+")
_SENSOR = re.compile(r"^(accel|acc|gyro|gyr|mag|[agm])(?=[xyz]$)")  # before an axis
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_NO_VALUES = ("", "nan", "null", "none", "inf", "-inf", "n/a", "na", "-", "unavailable", "unknown")


def read_csv(reader: RowReader, payload: bytes, dialect: Dialect, now: float) -> Parsed:
    """A new header goes in `dialect`."""
    parsed, text = Parsed(), payload.decode(errors="replace")
    try:
        separator, lines = split_lines(text)
    except csv.Error:
        lines = []
    if _BINARY.search(text) or not lines:
        cause = f"a message is neither JSON nor CSV in UTF-8: {excerpt(payload, 40)}."
        return parsed.leave_out(f"{cause} For binary numbers, add `packed`.")
    wanted = [(field.path, field.name) for field in reader.fields] + ([(reader.time,)] if reader.time else [])
    start = next((at for at, line in enumerate(lines) if _is_header(line, wanted)), 0)  # titles may stand above it
    start *= not any(_has_values(line) and len(line) >= len(wanted) for line in lines[:start])
    columns = columns_of(dialect.header, wanted) if dialect.header else None
    for at, line in enumerate(lines[start:], start):
        if _is_header(line, wanted) or _is_other_header(line, wanted, lines[at + 1 : at + 2]):
            dialect.header, columns = line, columns_of(line, wanted)
            if isinstance(columns, str):
                parsed.problem = parsed.problem or columns
        elif isinstance(columns, str):
            parsed.leave_out(columns)
        elif columns is None and reader.time:
            parsed.leave_out(f"no header has said which column is `{reader.time}`. Send one first, or remove `time`.")
        elif not _fits(line, width := len(dialect.header or wanted), dialect.header):
            parsed.leave_out(
                f"a line has {len(line)} values, not {width}: {excerpt(separator.join(line), 40)}. Send one "
                "for each of `fields`, or first a header that names them. For binary numbers, add `packed`."
            )
        else:
            cells = [line[column] if column < len(line) else "" for column in columns or range(width)]
            stamp = with_point(cells.pop(), separator) if reader.time else ABSENT
            pairs = zip(reader.fields, cells, strict=True)
            reader.add(
                parsed, [cell if field.is_text else with_point(cell, separator) for field, cell in pairs], stamp, now
            )
    return parsed


def split_lines(text: str) -> tuple[str, list[list[str]]]:
    """The separator, and each line's cells. Raises `csv.Error`."""
    lines = [line for line in (line.strip(" ") for line in text.splitlines()) if line.strip(" \t,;|")]
    ends = [_QUOTED.sub("", line) for line in lines[-2:]]  # a title above may have any mark in it
    marks = (mark for mark in "\t;|," if ends and mark in ends[-1].rstrip("\t"))
    separator = next(marks, None) or next((mark for mark in "\t;|," if mark in text), " ")
    if separator == " ":
        lines = [_UNIT.sub(lambda unit: unit[1].replace(" ", ""), line) for line in lines]
    rows = (next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines)
    return separator, [[cell.strip() for cell in row] for row in rows]


def columns_of(header: Sequence[str], wanted: Sequence[Names]) -> list[int] | str:
    """The place of each field, or why that cannot be told. A heading may have a unit, or be a path's last key."""
    whole = [cell.casefold().lstrip("# ") for cell in header]
    bare = [_UNIT.sub("", cell).strip() for cell in whole]
    columns: list[int] = []
    for names in wanted:
        keys = [name.casefold() for name in (*names, names[0].rpartition(".")[2])]
        places = ([at for at, cell in enumerate(cells) if cell == key] for key in keys for cells in (whole, bare))
        if len(found := next(filter(None, places), [])) != 1 or found[0] in columns:
            has = "has no one column that is" if found else "has no"
            return f"its header, {excerpt(', '.join(header), 80)}, {has} `{names[0]}`. Name its columns in `fields`."
        columns += found
    return columns


def with_point(cell: str, separator: str) -> str:
    """Between commas, a quoted "1,234" may as well be thousands, and is left to be refused."""
    is_decimal = (
        "," in cell and _DECIMAL_COMMA.fullmatch(cell) and not (separator == "," and _THOUSANDS.fullmatch(cell))
    )
    return cell.replace(",", ".") if is_decimal else cell


def _fits(line: list[str], width: int, header: list[str]) -> bool:
    """Either the line or the header may end in a spare separator."""
    return len(line) == width or line[width:] == [""] or (len(line) == width - 1 and header[-1:] == [""])


def _has_values(line: Sequence[str]) -> bool:
    return any(number(cell.replace(",", ".")) is not None for cell in line)


def _is_header(line: Sequence[str], wanted: Sequence[Names]) -> bool:
    return any(number(cell) is None for cell in line) and not isinstance(columns_of(line, wanted), str)


def _is_other_header(line: Sequence[str], wanted: Sequence[Names], following: Sequence[Sequence[str]]) -> bool:
    """One that names the columns otherwise, after which their order is not known. A device's error is none."""
    if (
        len(line) < max(len(wanted), 2)
        or _has_values(line)
        or any(cell.lower() in _NO_VALUES for cell in line[1:-1] or line)
    ):
        return False
    words = {word for cell in line for word in _WORDS.findall(cell.casefold())}
    names = {word for its in wanted for word in _WORDS.findall(" ".join(its).casefold())}
    is_alike = not names.isdisjoint(words | {_SENSOR.sub("", word) for word in words})
    return len(set(line)) > 1 and (is_alike or any(len(row) == len(line) and _has_values(row) for row in following))

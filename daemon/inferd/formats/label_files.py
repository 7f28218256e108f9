"""The ways to read a label file: lines, a table, JSON, YAML or a label map. `labels.py` chooses among them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from inferd.errors import excerpt, model_error
from inferd.formats.ultralytics import literal, yaml_names

MAX_LABEL_FILE_MB = 4
UNUSED = {"", "???", "n/a"}
# Of a column of labels, without spaces or marks, the surest first.
NAME_HEADING = re.compile(
    r"(displayname)|(commonname)|((?:class|label|category|sign)?names?)|(labels?|class(?:es)?|category)"
)
_ID_HEADING = re.compile(r"(class|label|category)?(id|idx|index|number|no|num)|label|class|")
_LISTS = ("names", "id2label", "label2id", "labels", "classes", "class_names", "categories", "label_list")  # in JSON

_NUMBERED = re.compile(r"([0-9]{1,9})(?:\s*[:,;|=]|\s)\s*(.*)")
_NUMBER_LAST = re.compile(r"(.*?[^\s:,;|=])(?:\s*([:,;|=\t])\s*| +)([0-9]{1,9})")
_CODE = re.compile(r"/[a-z]/\w+|n[0-9]{2,8}")  # a class in Freebase or WordNet
# How one writes an empty row, and perhaps the class 3 as the first or last cell.
_SPREADSHEET = re.compile(r"^[,;]+$|^([0-9]+)\.0+(?=[,;\t])|(?<=[,;\t])([0-9]+)\.0+$", re.MULTILINE)
_CVAT_LINE = re.compile(r"([^:]+):(?:[0-9]+,[0-9]+,[0-9]+)?:[^:]*:[^:]*")  # a label, its colour, parts and actions
_MOST_TITLES = 4
_PBTXT_START = re.compile(r"^[ \t]*item[ \t]*:?\s*\{", re.MULTILINE)
_PBTXT_TOKEN = re.compile(r"""#.*|[{}]|(\w+)(?:\s*:\s*("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|\w+))?""")


class Reading(NamedTuple):
    """One way to read a file."""

    names: dict[int, str]
    from_one: bool = False  # the format keeps id 0 for the background, and leaves it out


def parse_labels(data: bytes, source: str) -> list[Reading]:
    """The ways to read a label file, the likeliest first. Only the model's class count can choose among them."""
    if len(data) > MAX_LABEL_FILE_MB << 20:
        raise model_error(f"{source} is over {MAX_LABEL_FILE_MB} MB, too large for a label file; correct `labels`")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise model_error(f"{source} is not UTF-8 text; save the labels as UTF-8, one a line")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if (value := literal(text)) is not None or (value := yaml_names(text, source)) is not None:
        return [_from_literal(value, source)]
    if _PBTXT_START.search(text):
        return [Reading(_by_id(_pbtxt_items(text, source), source), from_one=True)]
    text = _SPREADSHEET.sub(r"\1\2", text)
    lines = [line.strip() for line in text.rstrip().split("\n")]
    if (mapped := [_CVAT_LINE.fullmatch(line) for line in lines if line and not line.startswith("#")]) and all(mapped):
        return listed_labels([match[1] for match in filter(None, mapped)])
    return _from_table(lines, source) or _from_lines(lines, source)


def listed_labels(names: Sequence[str]) -> list[Reading]:
    return [Reading(dict(enumerate(names)))]


def heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _from_table(lines: list[str], source: str) -> list[Reading] | None:
    """Labels may hold commas themselves, so it takes headings, a column of codes or quotes to make a table."""
    text = "\n".join(lines)
    for separator in (each for each in ",;\t|" if each in text):
        try:
            cells = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
            rows = [[cell.strip() for cell in row] for row in cells if "".join(row).strip()]
        except csv.Error:
            continue
        for start in range(min(_MOST_TITLES, len(rows) - 1), 0, -1):
            if names := _under_headings(rows[start - 1], rows[start:], source):
                return [Reading(names)]
        if rows and all(
            len(row) == 2 and (_CODE.fullmatch(row[0]) or (row[0] == row[1] and len(rows) > 1)) for row in rows
        ):
            return listed_labels([name for _, name in rows])  # as Open Images describes its classes
        columns = [column for column in zip(*rows, strict=False) if any(column)]
        ids = [column for column in columns if all(map(_is_id, column))]
        texts = [column for column in columns if column not in ids and not all(map(_CODE.fullmatch, column))]
        marked = len(columns) > 2 or f'{separator}"' in text or not any(row[-1] for row in rows)
        if marked and len({*map(len, rows)}) == len(ids) == len(texts) == 1:
            return [Reading(_by_id(zip(map(int, ids[0]), texts[0], strict=True), source))]
    return None


def _under_headings(first: list[str], rows: list[list[str]], source: str) -> dict[int, str] | None:
    headings = [*map(heading, first)]
    if sum(map(bool, first)) + (not first[0]) < 2 or any(map(_is_id, first)) or {*map(len, rows)} != {len(first)}:
        return None
    columns = dict(zip(headings, zip(*rows, strict=True), strict=True))
    ids = [title for title, cells in columns.items() if _ID_HEADING.fullmatch(title) and all(map(_is_id, cells))]
    named = [(found.lastindex, found[0]) for title in columns if (found := NAME_HEADING.fullmatch(title))]
    titles = [title for _, title in sorted(named) if title not in ids]
    titles = titles or [title for title in columns if ids and title not in ids and len(columns) == 2]
    if not titles:
        return None
    numbers = map(int, columns[max(ids, key=bool)]) if ids else range(len(rows))  # pandas' own index has no heading
    return _by_id(zip(numbers, columns[titles[0]], strict=True), source)


def _from_lines(lines: list[str], source: str) -> list[Reading]:
    filled = [line for line in lines if line]
    if pairs := _numbered([line for line in filled if not line.startswith("#")]):
        if min(pairs)[0] <= 1:
            return [Reading(_by_id(pairs, source))]
        if len(dict(pairs)) == len(pairs):  # or else they are names, such as "30 km/h"
            return [Reading(dict(pairs)), *listed_labels(filled)]
    if filled and all(line.startswith("- ") for line in filled):
        filled = lines = [line[2:].strip() for line in filled]
    readings = listed_labels([*map(_unquoted, filled)])
    if filled and len(filled) < len(lines):
        # A blank line may also stand for an unused class, or part the labels from a note or a title.
        gap = lines.index("")
        readings += listed_labels(lines) + listed_labels(lines[:gap])
    if any(line.startswith("# ") for line in filled):
        readings += listed_labels([line for line in filled if not line.startswith("#")])
    return readings


def _numbered(lines: list[str]) -> list[tuple[int, str]]:
    """Each line's class and label, if every line has a number that is no part of its name."""
    if all(first := [_NUMBERED.fullmatch(line) for line in lines]):
        pairs = [(int(match[1]), _unquoted(match[2])) for match in filter(None, first)]
        spaced = all(line == f"{number} {name}" for line, (number, name) in zip(lines, pairs, strict=True))
        return [] if spaced and _are_quantities(pairs) else pairs
    last = [*filter(None, map(_NUMBER_LAST.fullmatch, lines))]
    pairs = [(int(match[3]), _unquoted(match[1])) for match in last]
    numbers, marked = sorted(number for number, _ in pairs), all(match[2] for match in last)
    counted = numbers == [*range(len(lines))] or (marked and numbers == [*range(1, len(lines) + 1)])
    return pairs if counted and len({name for _, name in pairs}) == len(lines) > 1 else []


def _are_quantities(pairs: list[tuple[int, str]]) -> bool:
    """As in `1 finger`, `2 fingers`: without their numbers, most classes would share a name."""
    plurals = [number for number, _ in pairs] != [*range(len(pairs))]  # a plain list may well have `bolt` and `bolts`
    names = Counter(name.removesuffix("s") if plurals else name for _, name in pairs if name.casefold() not in UNUSED)
    return 2 * sum(count for count in names.values() if count > 1) > names.total()


def _unquoted(name: str) -> str:
    match = re.fullmatch(r""""([^"]+)",?|'([^']+)',?""", name)
    return (match[1] or match[2]) if match else name


def _by_id(pairs: Iterable[tuple[int, str]], source: str) -> dict[int, str]:
    names: dict[int, str] = {}
    for number, name in pairs:
        if names.setdefault(number, name) != name:
            raise model_error(
                f"{source} gives the id {number} to both {excerpt(names[number])} and {excerpt(name)}. Remove one "
                "or, if the numbers are part of the names, write the file as a JSON list"
            )
    return names


def _from_literal(value: Any, source: str) -> Reading:
    if isinstance(value, dict):
        value = next((value[key] for key in _LISTS if isinstance(value.get(key), list | dict)), value)
    pairs: list[tuple[Any, Any]] = list(value.items() if isinstance(value, dict) else enumerate(value))
    if all(isinstance(name, str) and type(number) is int for name, number in pairs):  # as Keras' `class_indices`
        pairs = [(number, name) for name, number in pairs]
    pairs = [_id_and_name(*pair) for pair in pairs]
    if isinstance(value, str) or not all(_is_id(str(number)) and isinstance(name, str | int) for number, name in pairs):
        raise model_error(f"{source} must be a list of labels, or map each class number to a label; correct `labels`")
    return Reading(_by_id(((int(number), str(name)) for number, name in pairs), source))


def _id_and_name(key: Any, value: Any) -> tuple[Any, Any]:
    match value:
        case [str(code), name] if _CODE.fullmatch(code):
            return key, name
        case {"display_name": name} | {"name": name} | {"label": name}:
            return value.get("id", key), name
    return key, value


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 9


def _pbtxt_items(text: str, source: str) -> Iterable[tuple[int, str]]:
    depth = 0
    item: dict[str, str] = {}
    for token in _PBTXT_TOKEN.finditer(text):
        if token[0] == "{":
            depth += 1
        elif token[0] == "}":
            depth -= 1
            if depth == 0:
                name = item.get("display_name", item.get("name"))
                if name is None or not _is_id(item.get("id", "")):
                    raise model_error(f"an item in {source} lacks its id or its name: {excerpt(item)}; add it")
                yield int(item["id"]), name
                item = {}
        elif depth == 1 and token[2]:
            item[token[1]] = re.sub(r"\\(.)", r"\1", token[2][1:-1]) if token[2][0] in "'\"" else token[2]
    if depth:
        raise model_error(f"the braces in {source} do not pair up; the file may be cut short")
